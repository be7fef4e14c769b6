// The forward pass of a tile of rows, which training and prediction share.
#pragma once

#include <cstdint>
#include <vector>

#include "network.hpp"
#include "thread_pool.hpp"

namespace tabmkit {

// Which neurons drop out is a function of these, the member and the block.
struct Dropout {
    float rate = 0;
    std::uint64_t seed = 0, step = 0;
    Index first_row = 0;  // the tile's place in its batch
};

// It holds the activations, so each thread needs its own.
class Forward {
  public:
    // Training keeps every block's activations for the backward pass; prediction overwrites them.
    enum class Purpose { training, prediction };

    Forward(const Network& network, Purpose purpose, Index most_rows, Index most_members = 1);

    // Takes the rows with these numbers. `bins` are all the inputs', or empty if not yet found.
    void embed(const Inputs& inputs, Span<const Index> rows, Matrix<const Bin> bins = {});
    // The raw outputs for the embedded rows, (members * rows, d_out). Members that go through a
    // product together read its weight once.
    Matrix<float> run(Index first_member, Index n_members, const Dropout& dropout = {});

    // What `embed` and `run` leave behind. A block's z is NaN where its neuron is off.
    EmbeddingTile embedding;
    OneHot one_hot;
    Matrix<const float> embedded{};
    std::vector<Matrix<const float>> x;  // the input of each block, then of the head
    std::vector<Matrix<float>> z;

  private:
    Matrix<const float> adapt(Index first_member, Index n_members);

    const Network& network_;
    const Purpose purpose_;
    Buffer adapted_, outputs_;
    std::vector<Buffer> activations_;
};

// The members' raw outputs, (rows, k * d_out). Without a pool, on the calling thread.
void predict(const Network& network, const Inputs& inputs, Matrix<float> out, ThreadPool* pool);

}  // namespace tabmkit
