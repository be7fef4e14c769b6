#include "network.hpp"

namespace tabmkit {
namespace {

// Up to here, dot products are quicker than a product padded to a whole line.
constexpr Index kMostNarrowOutputs = 7;

}  // namespace

float* product_scratch() {
    thread_local const Buffer scratch(1, kProductScratchFloats);
    return scratch.all().data;
}

Network::Network(const Layout& shape, Span<float> flat, const Kernels& table)
    : layout(shape), values(flat), kernels(table), embedding(layout, flat, table) {
    require(values.size == layout.size, "The values do not have the layout's size.");
    ones_ = {1, layout.widest};
    fill(ones_.all(), 1);
    if (layout.d_out > kMostNarrowOutputs)
        for (Index member = 0; member < layout.k; member++)
            heads_.emplace_back(padded(layout.layers.back().width), layout.d_out);
    refresh();
}

void Network::refresh(Part part) {
    embedding.refresh(part);
    for (Index member = part.number; member < Index(heads_.size()); member += part.count)
        transpose(layout.head_weight.in(values, member), heads_[member].all());
}

void Network::check(const Inputs& inputs) const {
    require(inputs.numeric.columns == layout.n_numeric &&
                inputs.codes.columns == Index(layout.cardinalities.size()) &&
                inputs.numeric.rows == inputs.codes.rows,
            "The inputs do not have the network's shape.");
}

void Network::multiply(Matrix<const float> left, Matrix<const float> right, Matrix<float> out,
                       unsigned flags) const {
    kernels.multiply(left, right, out, flags, product_scratch());
}

Matrix<const float> Network::dense_weight(Index depth, Index member) const {
    const Block& block = layout.layers[depth];
    return block.weight.in(values, member).slice_rows(0, block.d_dense);
}

Activation Network::activation(Index depth, Index member) const {
    const auto or_ones = [&](const Tensor* adapter) {
        return adapter && adapter->exists() ? adapter->in(values, member).row(0) : ones_.row(0);
    };
    const Block& block = layout.layers[depth];
    const bool is_last = depth + 1 == Index(layout.layers.size());
    return {or_ones(&block.s), block.bias.in(values, member).row(0),
            or_ones(is_last ? nullptr : &layout.layers[depth + 1].r), 0, 0};
}

void Network::apply_head(Matrix<const float> hidden, Index member, Matrix<float> out) const {
    if (heads_.empty())
        kernels.multiply_narrow(hidden, layout.head_weight.in(values, member), out);
    else
        multiply(hidden, heads_[member].all(), out, kSparseLeft);
    const auto bias = layout.head_bias.in(values, member).row(0);
    for (Index i = 0; i < out.rows; i++)
        for (Index j = 0; j < layout.d_out; j++) out(i, j) += bias[j];
}

}  // namespace tabmkit
