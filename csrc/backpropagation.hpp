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
// A task is a tile: some rows of one member's batch, cut by the batch's size alone. It leaves its
// share of the gradient in memory of its own. Other tasks, each for some of the parameters, then
// add up the shares in the tiles' order. So the result depends neither on the number of threads,
// nor on how many tiles run between two such sums.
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
    struct Workspace;
    struct Tile;
    using Tiles = Span<const std::unique_ptr<Tile>>;

    Workspace& workspace(Index seat);
    void prepare(Part part);
    void differentiate_loss(Tile& tile, Index batch_size, Matrix<float> outputs) const;
    void backward(Tile& tile, Matrix<const float> outputs, Workspace& workspace) const;
    void backward_input(Tile& tile, Workspace& workspace) const;
    void add_up(Tiles tiles, bool is_last, Index n_parts);
    void add_up_weights(const Tile& tile, Part part);
    void add_up_vectors(const Tile& tile, Index depth);

    Network& network_;
    const Layout& layout_;
    const Span<float> gradients_;
    const TrainingRows rows_;
    const Loss loss_;
    const float dropout_;
    const std::uint64_t seed_;
    ThreadPool& pool_;

    Index n_weights_ = 0;                          // that a member's products read
    std::unique_ptr<Bin[]> bins_;                  // (rows, features), found once
    std::vector<std::vector<Buffer>> transposed_;  // by block and copy: the dense weight's
    Buffer line_sums_;                             // see Embedding::add_to_lines
    Index capacity_ = 0;                           // the rows that these two have room for
    std::vector<std::unique_ptr<Tile>> tiles_;
    std::vector<std::unique_ptr<Workspace>> workspaces_;  // by seat
};

}  // namespace tabmkit
