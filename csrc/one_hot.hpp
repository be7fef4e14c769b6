// The first product's share from categorical features, forward and backward. A one-hot column
// that is set picks one row of the weight, so the columns themselves are never written out.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels.hpp"
#include "layout.hpp"

namespace tabmkit {

using Code = std::int32_t;  // below a feature's cardinality, or -1 for none of its levels

// Lists of numbers, one after another.
struct Lists {
    Span<const std::int32_t> operator[](Index i) const {
        return {items.data() + starts[i], starts[i + 1] - starts[i]};
    }

    std::vector<std::int32_t> items;
    std::vector<Index> starts;
};

// The one-hot columns that are set in a tile, and for each the rows where it is.
struct RowsByColumn {
    // Adds to the gradients of a part of the first weight's rows, and of their adapters.
    void add_gradients(const Layout& layout, Span<const float> values, const Kernels& kernels,
                       Index member, Matrix<const float> z_gradient, Part part,
                       Span<float> gradients) const;

    std::vector<std::int32_t> columns;
    Lists rows;
};

// It holds a tile's columns, so each thread needs its own.
class OneHot {
  public:
    OneHot(const Layout& layout, Span<const float> values, const Kernels& kernels)
        : layout_(layout), values_(values), kernels_(kernels) {}

    void take(Matrix<const Code> codes, Span<const Index> rows);
    // z += the sum over each row's features of r[level] * weight[level].
    void forward(Index member, Matrix<float> z) const;
    // So that each level's gradient is written once.
    void sort_into(RowsByColumn& sorted);

  private:
    const Layout& layout_;
    Span<const float> values_;
    const Kernels& kernels_;
    Lists columns_;              // by row
    std::vector<Index> counts_;  // by column; zeros between calls
};

}  // namespace tabmkit
