#include "forward.hpp"

#include <numeric>
#include <optional>

#include "instruction_sets.hpp"

namespace tabmkit {
namespace {

std::uint32_t noise_key(const Dropout& dropout, Index member, Index depth, Index width) {
    std::uint64_t key = dropout.seed;
    for (const auto part : {dropout.step, std::uint64_t(member), std::uint64_t(depth)}) {
        key = (key + part) * 0x9e3779b97f4a7c15;
        key ^= key >> 32;
    }
    return std::uint32_t(key) + std::uint32_t(dropout.first_row * width);
}

}  // namespace

Forward::Forward(const Network& network, Purpose purpose, Index most_rows, Index most_members)
    : embedding(network.layout, most_rows),
      one_hot(network.layout, network.values, network.kernels),
      x(network.layout.layers.size() + 1),
      z(network.layout.layers.size()),
      network_(network),
      purpose_(purpose),
      adapted_(most_members * most_rows, network.layout.d_embedded()),
      outputs_(most_members * most_rows, network.layout.d_out) {
    activations_.resize(purpose == Purpose::training ? 2 * z.size() : 2);
    for (Buffer& buffer : activations_) buffer = {most_members * most_rows, network.layout.widest};
}

void Forward::embed(const Inputs& inputs, Span<const Index> rows, Matrix<const Bin> bins) {
    fetch(inputs.numeric, rows), fetch(inputs.codes, rows), fetch(bins, rows);
    if (inputs.codes.columns > 0) one_hot.take(inputs.codes, rows);
    embedded = network_.embedding.forward(inputs.numeric, rows, bins, embedding);
}

Matrix<const float> Forward::adapt(Index first_member, Index n_members) {
    const Tensor& r = network_.layout.layers[0].r;
    if (!r.exists() && n_members == 1) return embedded;
    const Index n = embedded.rows;
    for (Index i = 0; i < n_members; i++) {
        const auto out = adapted_.all().slice_rows(i * n, n);
        if (r.exists())
            network_.kernels.adapt(embedded, r.in(network_.values, first_member + i).row(0), out);
        else
            for (Index row = 0; row < n; row++) copy(embedded.row(row), out.row(row));
    }
    return adapted_.top(n_members * n);
}

Matrix<float> Forward::run(Index first_member, Index n_members, const Dropout& dropout) {
    const Layout& layout = network_.layout;
    const Index n = embedded.rows, n_blocks = Index(z.size());
    const bool is_training = purpose_ == Purpose::training;
    const auto rows_of = [n](auto stack, Index i) { return stack.slice_rows(i * n, n); };

    x[0] = adapt(first_member, n_members);
    for (Index depth = 0; depth < n_blocks; depth++) {
        const Block& block = layout.layers[depth];
        const auto buffer = [&](Index i) {
            return activations_[i].corner(n_members * n, block.width);
        };
        z[depth] = buffer(is_training ? 2 * depth : depth % 2);
        const auto hidden = is_training ? buffer(2 * depth + 1) : z[depth];
        const unsigned flags = depth > 0 ? kSparseLeft : 0u;
        if (block.weight.copies == 1)
            network_.multiply(x[depth], network_.dense_weight(depth, 0), z[depth], flags);
        for (Index i = 0, member = first_member; i < n_members; i++, member++) {
            const auto own = rows_of(z[depth], i);
            if (block.weight.copies > 1)
                network_.multiply(rows_of(x[depth], i), network_.dense_weight(depth, member), own,
                                  flags);
            if (depth == 0 && !layout.cardinalities.empty()) one_hot.forward(member, own);
            Activation activation = network_.activation(depth, member);
            if (!is_training) {
                network_.kernels.activate(activation, own);
                continue;
            }
            activation.dropout = dropout.rate;
            activation.noise = noise_key(dropout, member, depth, own.columns);
            network_.kernels.activate_for_training(activation, own, rows_of(hidden, i));
        }
        x[depth + 1] = hidden;
    }
    for (Index i = 0; i < n_members; i++)
        network_.apply_head(rows_of(x.back(), i), first_member + i, rows_of(outputs_.all(), i));
    return outputs_.top(n_members * n);
}

void predict(const Network& network, const Inputs& inputs, Matrix<float> out, ThreadPool* pool) {
    network.check(inputs);
    const Index n_rows = inputs.numeric.rows, k = network.layout.k, d_out = network.layout.d_out;
    require(out.rows == n_rows && out.columns == k * d_out,
            "The outputs do not have the network's shape.");
    if (n_rows == 0) return;
    const Index size = smaller(network.tile_rows(), n_rows);
    const Index n_stacked = smaller(network.tile_rows() / size, k);
    std::vector<std::optional<Forward>> passes(pool ? pool->size() : 1);
    const auto predict_tile = [&](Index task, Index seat) {
        if (!passes[seat])
            passes[seat].emplace(network, Forward::Purpose::prediction, size, n_stacked);
        const Index start = task * size, n = smaller(size, n_rows - start);
        Index rows[kMostTileRows];
        std::iota(rows, rows + n, start);
        passes[seat]->embed(inputs, {rows, n});
        for (Index first = 0; first < k; first += n_stacked) {
            const auto outputs = passes[seat]->run(first, smaller(n_stacked, k - first));
            for (Index member = 0; member * n < outputs.rows; member++)
                for (Index i = 0; i < n; i++)
                    copy(outputs.row(member * n + i).slice(0, d_out),
                         out.row(start + i).slice((first + member) * d_out, d_out));
        }
    };
    if (pool) return pool->run(divide_up(n_rows, size), predict_tile);
    const FlushDenormals flushing;
    for (Index task = 0; task < divide_up(n_rows, size); task++) predict_tile(task, 0);
}

}  // namespace tabmkit
