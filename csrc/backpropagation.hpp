// The loss of a batch and its gradient.
//
// Member i's block computes U' = relu((U W) * s + b) * M * r', where U is its input after the
// adapter r, M is the dropout mask over 1 - p, and r' is the next block's adapter. With Z = U W,
// and G the gradient at U' set to zero wherever the neuron is off, two sums over the batch,
//
//     t = sum(G) / (1 - p)    and    q = sum(G * Z) / (1 - p),
//
// give the gradients of all three vectors: db = r' t, ds = r' q and dr' = s q + b t.
//
// Members are dealt into groups by the network's shape alone. A group is one task, and sums the
// gradients of what members share in memory of its own. The groups' sums are then added in
// order, so the result does not depend on the number of threads.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "forward.hpp"
#include "losses.hpp"

namespace tabmkit {

struct TrainingRows {
    Inputs inputs;
    Targets targets;
    Span<const float> weights;  // empty: all one
};

class Backpropagation {
  public:
    Backpropagation(Network& network, Span<float> gradients, TrainingRows rows, Loss loss,
                    float dropout, std::uint64_t seed, ThreadPool& pool);
    ~Backpropagation();

    void note_new_rows();  // after the rows have been overwritten in place

    // Overwrites the gradients, and returns the loss. `batch` holds row numbers: one list for
    // all members, or one for each. Dropout depends on the seed and `step` alone.
    float run(Matrix<const std::int32_t> batch, std::uint64_t step);

  private:
    struct Group;
    struct Workspace;
    struct Tile;

    void prepare(Index batch_size);
    Workspace& workspace(Index seat);
    void run_member(Index member, Span<const std::int32_t> batch, std::uint64_t step, Group& group,
                    Workspace& workspace);
    Matrix<float> forward(const Tile& tile, std::uint64_t step, Workspace& workspace);
    double differentiate_loss(const Tile& tile, Index batch_size, Workspace& workspace) const;
    void backward(const Tile& tile, Group& group, Workspace& workspace);
    void finish_vectors(Index member, Group& group, Workspace& workspace);
    void add_up_block(Index depth);
    void add_up_embedding();
    void add_up_levels(Index first_feature, Index end_feature, Index batch_size, OneHot& one_hot);

    Network& network_;
    const Layout& layout_;
    const Span<float> gradients_;
    const TrainingRows rows_;
    const Loss loss_;
    const float dropout_;
    const std::uint64_t seed_;
    ThreadPool& pool_;

    std::vector<Bin> bins_;                        // (rows, features), found once
    std::vector<std::vector<Buffer>> transposed_;  // by block and copy: the dense weight's
    std::vector<Group> groups_;
    std::vector<std::unique_ptr<Workspace>> workspaces_;  // by seat
    // What the one-hot columns' gradients need of every member's batch.
    Index capacity_ = 0;
    Buffer first_z_gradient_;        // (k * capacity, width)
    std::vector<Code> batch_codes_;  // (k, features, capacity)
};

}  // namespace tabmkit
