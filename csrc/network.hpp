// A network over values that Python owns: its weights as the passes read them.
#pragma once

#include <vector>

#include "embedding.hpp"
#include "one_hot.hpp"

namespace tabmkit {

constexpr Index kMostTileRows = 256;

struct Inputs {
    Matrix<const float> numeric;
    Matrix<const Code> codes;
};

float* product_scratch();  // this thread's

class Network {
  public:
    Network(const Layout& layout, Span<float> values, const Kernels& kernels);
    Network(const Network&) = delete;

    // Call it when the values have changed. The const methods may then run in several threads.
    void refresh(Part part = {});
    void check(const Inputs& inputs) const;

    void multiply(Matrix<const float> left, Matrix<const float> right, Matrix<float> out,
                  unsigned flags = 0) const;
    Matrix<const float> dense_weight(Index depth, Index member) const;
    Activation activation(Index depth, Index member) const;
    void apply_head(Matrix<const float> hidden, Index member, Matrix<float> out) const;

    // As many rows as keep one member's activations in the second cache.
    Index tile_rows() const { return layout.widest > 256 ? kMostTileRows : 128; }

    const Layout layout;
    const Span<float> values;
    const Kernels& kernels;
    Embedding embedding;

  private:
    Buffer ones_;                // in the place of an absent adapter
    std::vector<Buffer> heads_;  // each member's as (width, d_out), when d_out is large
};

}  // namespace tabmkit
