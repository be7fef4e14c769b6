#include "trainer.hpp"

#include <chrono>

namespace tabmkit {
namespace {

Slots slots_of(const Network& network, Matrix<float> state) {
    require(state.rows == 4, "The optimizer's state needs four rows.");
    return {network.values, state.row(0), state.row(1), state.row(2), state.row(3)};
}

}  // namespace

Trainer::Trainer(Network& network, Matrix<float> state, TrainingRows rows, Loss loss, float dropout,
                 std::uint64_t seed, OptimizerSettings settings, ThreadPool& pool)
    : backpropagation(network, slots_of(network, state).gradient, rows, std::move(loss), dropout,
                      seed, pool),
      optimizer_(network, slots_of(network, state), std::move(settings), pool) {}

std::vector<float> Trainer::run(Matrix<const std::int32_t> orders, Index start, Index batch_size,
                                Index first_step, const std::vector<float>& rate_factors,
                                double seconds) {
    require(batch_size > 0 && start >= 0 && first_step >= 0, "A count is out of range.");
    const auto began = std::chrono::steady_clock::now();
    std::vector<float> losses;
    for (const float rate_factor : rate_factors) {
        checked_index(start, orders.columns, "There are more rates than batches.");
        const Index step = first_step + Index(losses.size());
        const auto batch = orders.slice_columns(start, smaller(batch_size, orders.columns - start));
        losses.push_back(backpropagation.run(batch, std::uint64_t(step)));
        optimizer_.run(step, rate_factor);
        start += batch.columns;
        if (std::chrono::steady_clock::now() - began > std::chrono::duration<double>(seconds))
            break;
    }
    return losses;
}

}  // namespace tabmkit
