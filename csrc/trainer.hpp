// Runs of whole training steps: a batch's gradients, then the optimizer.
#pragma once

#include "backpropagation.hpp"
#include "optimizer.hpp"

namespace tabmkit {

class Trainer {
  public:
    // `state` has four rows: the gradients, Adam's two moments (Muon's in the first), the average.
    Trainer(Network& network, Matrix<float> state, TrainingRows rows, Loss loss, float dropout,
            std::uint64_t seed, OptimizerSettings settings, ThreadPool& pool);

    // A step for each rate factor, on the batches from column `start` of `orders` on, until
    // `seconds` have passed. Returns each step's loss.
    std::vector<float> run(Matrix<const std::int32_t> orders, Index start, Index batch_size,
                           Index first_step, const std::vector<float>& rate_factors,
                           double seconds);

    Backpropagation backpropagation;

  private:
    Optimizer optimizer_;
};

}  // namespace tabmkit
