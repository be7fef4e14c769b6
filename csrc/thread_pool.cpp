#include "thread_pool.hpp"

#include <algorithm>

#include "instruction_sets.hpp"
#include "memory.hpp"

namespace tabmkit {
namespace {

using Clock = std::chrono::steady_clock;

// Whether the condition comes true within about the time that sleeping and waking would take.
template <class Condition>
bool comes_soon(Condition condition) {
    if (condition()) return true;
    for (const auto end = Clock::now() + std::chrono::microseconds(100); Clock::now() < end;) {
#ifdef __x86_64__
        __builtin_ia32_pause();
#endif
        if (condition()) return true;
    }
    return false;
}

}  // namespace

ThreadPool::ThreadPool(Index size, std::function<void()> poll)
    : size_(size), poll_(std::move(poll)) {
    require(1 <= size && size <= 4096, "A thread pool has from 1 to 4096 threads.");
    try {
        for (Index i = 1; i < size; i++) helpers_.emplace_back([this] { help(); });
    } catch (...) {
        close();
        throw;
    }
}

ThreadPool::~ThreadPool() { close(); }

void ThreadPool::close() {
    {
        const std::lock_guard lock(mutex_);
        is_stopping_ = true;
    }
    wake_.notify_all();
    for (auto& helper : helpers_) helper.join();
    helpers_.clear();
}

void ThreadPool::occupy(Index n_cores) {
    const std::lock_guard lock(mutex_);
    n_busy_ += n_cores, n_occupied_ += n_cores;
}

std::unique_lock<std::mutex> ThreadPool::lock() {
    std::unique_lock held(mutex_, std::defer_lock);
    if (!comes_soon([&] { return held.try_lock(); })) held.lock();
    return held;
}

void ThreadPool::run(Index n_tasks, const Task& task, bool is_worth_sharing) {
    if (record) return run_recorded(n_tasks, task, is_worth_sharing);
    Job job{task, n_tasks};
    Index n_wanted = 0;
    if (is_worth_sharing && n_tasks > 1) {
        const auto held = lock();
        n_wanted = std::min({n_tasks - 1, size_ - 1, size_ - n_busy_});
        if (n_wanted > 0) jobs_.push_back(&job);
    }
    if (n_wanted > 0) n_jobs_posted_++;
    for (Index i = 0; i < n_wanted; i++) wake_.notify_one();
    work_on(job, 0);
    if (n_wanted > 0) {
        const auto is_done = [&] { return job.n_helpers == 0; };
        comes_soon(is_done);
        auto held = lock();
        jobs_.erase(std::find(jobs_.begin(), jobs_.end(), &job));
        job.done.wait(held, is_done);
    }
    if (job.error) std::rethrow_exception(job.error);
}

void ThreadPool::run_recorded(Index n_tasks, const Task& task, bool is_worth_sharing) {
    const FlushDenormals flushing;
    for (Index i = 0; i < n_tasks; i++) {
        if (i == 0 || !is_worth_sharing) record->emplace_back();
        const auto began = Clock::now();
        task(i, 0);
        record->back().push_back(std::chrono::duration<double>(Clock::now() - began).count());
    }
}

void ThreadPool::work_on(Job& job, Index seat) {
    const FlushDenormals flushing;
    try {
        for (Index task; (task = job.next++) < job.n_tasks;) {
            throw_if_interrupted();
            job.task(task, seat);
        }
    } catch (...) {
        job.next = job.n_tasks;
        const std::lock_guard lock(mutex_);
        // The caller's error comes first: it may be the cause of a helper's `Interrupted`.
        if (!job.error || seat == 0) job.error = std::current_exception();
    }
}

ThreadPool::Job* ThreadPool::open_job() const {
    if (n_busy_ >= size_) return nullptr;
    for (Job* job : jobs_)
        if (job->next < job->n_tasks && job->n_seats < size_) return job;
    return nullptr;
}

void ThreadPool::help() {
    auto held = lock();
    while (!is_stopping_) {
        if (Job* const job = open_job()) {
            const Index seat = job->n_seats++;
            job->n_helpers++, n_busy_++;
            held.unlock();
            work_on(*job, seat);
            held = lock();
            n_busy_--;
            if (--job->n_helpers == 0) job->done.notify_one();
            continue;
        }
        const Index n_seen = n_jobs_posted_;
        const bool has_core = n_busy_ < size_;
        held.unlock();
        const bool has_news = has_core && comes_soon([&] { return n_jobs_posted_ != n_seen; });
        held = lock();
        if (!has_news && !is_stopping_ && !open_job()) wake_.wait(held);
    }
}

void ThreadPool::throw_if_interrupted() {
    if (is_interrupted_) throw Interrupted();
    if (std::this_thread::get_id() != creator_) return;
    const auto now = std::chrono::steady_clock::now();
    if (now - last_poll_ < std::chrono::milliseconds(100)) return;
    last_poll_ = now;
    try {
        poll_();
    } catch (...) {
        interrupt();
        throw;
    }
}

}  // namespace tabmkit
