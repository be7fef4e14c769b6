// Threads that help whichever network has tasks to spare. They sleep when idle, after watching
// for a moment: a step has some twenty stages, and many are shorter than waking a thread takes.
//
// A pool lives for one fit, so a forked child inherits none. Each network has a Python thread of
// its own, which occupies one of the pool's cores; helpers run only on the cores left over.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "matrix.hpp"

namespace tabmkit {

struct Interrupted : std::exception {};

class ThreadPool {
  public:
    // Among the threads working on one call of `run`, each has a `seat` below size().
    using Task = std::function<void(Index task, Index seat)>;

    // `poll` is called now and then on the creating thread, and throws to interrupt the pool.
    ThreadPool(Index size, std::function<void()> poll);
    ~ThreadPool();

    void close();  // ends the helpers; `run` then does all the work itself
    Index size() const { return size_; }
    void occupy(Index n_cores);  // negative to give them back
    // How many threads a caller can expect, itself included. No result may depend on it.
    Index fair_share() const { return divide_up(size_, std::max<Index>(n_occupied_, 1)); }
    void run(Index n_tasks, const Task& task, bool is_worth_sharing = true);

    // For simulations: from now on `run` works alone, and notes each task's seconds here.
    std::optional<std::vector<std::vector<double>>> record;

    void interrupt() { is_interrupted_ = true; }
    void throw_if_interrupted();

  private:
    struct Job {
        const Task& task;
        Index n_tasks;
        std::atomic<Index> next{0}, n_helpers{0};
        Index n_seats = 1;
        std::exception_ptr error{};
        std::condition_variable done{};
    };

    std::unique_lock<std::mutex> lock();
    void run_recorded(Index n_tasks, const Task& task, bool is_worth_sharing);
    void work_on(Job& job, Index seat);
    Job* open_job() const;
    void help();

    const Index size_;
    const std::function<void()> poll_;
    const std::thread::id creator_ = std::this_thread::get_id();
    std::chrono::steady_clock::time_point last_poll_ = std::chrono::steady_clock::now();
    std::atomic<bool> is_interrupted_{false};

    std::atomic<Index> n_occupied_{0}, n_jobs_posted_{0};

    std::mutex mutex_;
    std::condition_variable wake_;
    std::vector<Job*> jobs_;
    Index n_busy_ = 0;
    bool is_stopping_ = false;
    std::vector<std::thread> helpers_;
};

}  // namespace tabmkit
