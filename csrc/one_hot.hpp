// The first product's share from categorical features, forward and backward. A one-hot column
// that is set picks one row of the weight, so the columns themselves are never written out.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels.hpp"
#include "layout.hpp"

namespace tabmkit {

using Code = std::int32_t;  // below a feature's cardinality, or -1 for none of its levels

// It holds scratch memory, so each thread needs its own.
class OneHot {
  public:
    OneHot(const Layout& layout, Span<const float> values, const Kernels& kernels)
        : layout_(layout), values_(values), kernels_(kernels) {}

    // z += the sum over one row's features of r[level] * weight[level].
    void forward(Span<const Code> codes, Index member, Span<float> z);

    // Adds to the gradients of one feature's weight rows and adapters. `z_gradient` has a row for
    // each of `rows`, which number those of `codes`.
    void backward(Index feature, Matrix<const Code> codes, Span<const Index> rows, Index member,
                  Matrix<const float> z_gradient, Span<float> gradients);

  private:
    const Layout& layout_;
    Span<const float> values_;
    const Kernels& kernels_;
    std::vector<std::int32_t> rows_, last_row_of_level_, previous_row_, levels_;
    std::vector<float> scales_;
};

}  // namespace tabmkit
