#include "backpropagation.hpp"

namespace tabmkit {
namespace {

// Tiles run in waves, of as many for each thread as these limits allow, and at least one.
constexpr Index kMostTilesPerThread = 8, kMostFloatsInWave = Index{1} << 22;
// Below this many multiplications, waking a thread takes longer than the work it would take on.
constexpr double kLeastSharedWork = 2e6;
// With fewer inputs, the first weight's gradient gains nothing from the zeros in G.
constexpr Index kLeastSparseInputs = 48;

}  // namespace

// What a thread needs while it runs a tile.
struct Backpropagation::Workspace {
    Workspace(const Network& network, Index n_rows)
        : pass(network, Forward::Purpose::training, n_rows),
          gradient(n_rows, network.layout.widest) {
        const Block& first = network.layout.layers[0];
        if (network.kernels.skips_zeros && first.d_dense >= kLeastSparseInputs)
            turned = {first.width, first.d_dense};
    }

    Forward pass;
    Buffer gradient;  // at a block's output
    Buffer turned;    // the transpose of the first weight's gradient
};

// Some of one member's batch, and its share of the gradient.
struct Backpropagation::Tile {
    Tile(const Layout& layout, Index most_rows)
        : head_weight(layout.d_out, layout.layers.back().width),
          head_bias(1, layout.d_out),
          first_r(1, layout.d_embedded()),
          waves(layout.embedding == EmbeddingKind::cosine ? 4 : 0, layout.d_embedded()),
          at_embedded(most_rows, layout.d_embedded()),
          at_first_z(layout.cardinalities.empty() ? 0 : most_rows, layout.layers[0].width),
          places(std::size_t(layout.most_bins > 0 ? most_rows * layout.n_numeric : 0)) {
        for (const Block& block : layout.layers) {
            weights.emplace_back(block.d_dense, block.width);
            sums.emplace_back(2, block.width);
        }
    }

    Index member = 0, n_rows = 0, rows[kMostTileRows];
    double loss = 0;
    std::vector<Buffer> weights, sums;  // by block; the sums are t and q
    Buffer head_weight, head_bias, first_r, waves;
    // Bins and levels are too many to have a share in each tile, so their gradients are taken
    // straight from these, row by row.
    Buffer at_embedded, at_first_z;
    std::vector<Place> places;
    RowsByColumn levels;
};

Backpropagation::Backpropagation(Network& network, Span<float> gradients, TrainingRows rows,
                                 Loss loss, float dropout, std::uint64_t seed, ThreadPool& pool)
    : network_(network),
      layout_(network.layout),
      gradients_(gradients),
      rows_(rows),
      loss_(std::move(loss)),
      dropout_(dropout),
      seed_(seed),
      pool_(pool),
      line_sums_(network.embedding.new_lines()),
      workspaces_(std::size_t(pool.size())) {
    const Index n_rows = rows.inputs.numeric.rows;
    network.check(rows.inputs);
    loss_.check(rows.targets, n_rows, layout_.d_out);
    require(rows.weights.size == 0 || rows.weights.size == n_rows, "Each row needs one weight.");
    require(gradients.size == layout_.size, "The gradients do not have the layout's size.");
    require(0 <= dropout && dropout < 1, "Dropout must be at least 0 and below 1.");

    for (const Block& block : layout_.layers) {
        n_weights_ += block.d_dense * block.width;
        auto& copies = transposed_.emplace_back();
        for (Index i = 0; i < block.weight.copies; i++)
            copies.emplace_back(padded(block.width), block.d_dense);
    }
    if (network.embedding.has_bins()) bins_.reset(new Bin[std::size_t(n_rows * layout_.n_numeric)]);
    note_new_rows();
}

Backpropagation::~Backpropagation() = default;

void Backpropagation::note_new_rows() {
    if (!bins_) return;
    const auto numeric = rows_.inputs.numeric;
    const Index m = numeric.columns, size = divide_up(100'000, m);
    pool_.run(divide_up(numeric.rows, size), [&](Index task, Index) {
        for (Index i = task * size; i < smaller((task + 1) * size, numeric.rows); i++)
            network_.embedding.find_bins(numeric.row(i), {&bins_[i * m], m});
    });
}

Backpropagation::Workspace& Backpropagation::workspace(Index seat) {
    if (!workspaces_[seat]) workspaces_[seat] = std::make_unique<Workspace>(network_, capacity_);
    return *workspaces_[seat];
}

void Backpropagation::prepare(Part part) {
    network_.refresh(part);
    const Range features = part.of(line_sums_.all().rows);
    fill(line_sums_.all().slice_rows(features.start, features.size), 0);
    const auto [start, size] = part.of(gradients_.size, kLineFloats);
    fill(gradients_.slice(start, size), 0);
    for (Index depth = 0; depth < Index(transposed_.size()); depth++)
        for (Index i = 0; i < Index(transposed_[depth].size()); i++) {
            const auto weight = network_.dense_weight(depth, i);
            const auto [first, n] = part.of(weight.columns, kLineFloats);
            transpose(weight.slice_columns(first, n),
                      transposed_[depth][i].all().slice_rows(first, n));
        }
}

float Backpropagation::run(Matrix<const std::int32_t> batch, std::uint64_t step) {
    require(batch.rows == 1 || batch.rows == layout_.k, "Give one batch, or one for each member.");
    require(batch.columns > 0, "A batch needs at least one row.");
    const Index per_member = divide_up(batch.columns, network_.tile_rows());
    const Index n_tiles = layout_.k * per_member, size = divide_up(batch.columns, per_member);
    const bool is_small = double(n_weights_) * double(batch.columns * layout_.k) < kLeastSharedWork;
    const Index n_threads = is_small ? 1 : pool_.fair_share();
    const Index tile_floats = 1 + n_weights_ + size * (layout_.d_embedded() + layout_.widest);
    const Index per_thread =
        std::clamp<Index>(kMostFloatsInWave / tile_floats / n_threads, 1, kMostTilesPerThread);
    const Index wave = n_threads > 1 ? smaller(n_threads * per_thread, n_tiles) : 1;
    if (size > capacity_) {
        for (auto& workspace : workspaces_) workspace.reset();
        tiles_.clear();
        capacity_ = size;
    }
    while (Index(tiles_.size()) < wave)
        tiles_.push_back(std::make_unique<Tile>(layout_, capacity_));
    pool_.run(n_threads, [&](Index task, Index) { prepare({task, n_threads}); });

    const Index n_rows = rows_.inputs.numeric.rows, m = layout_.n_numeric;
    double loss = 0;
    for (Index first = 0; first < n_tiles; first += wave) {
        const Tiles tiles{tiles_.data(), smaller(wave, n_tiles - first)};
        pool_.run(tiles.size, [&](Index task, Index seat) {
            Tile& tile = *tiles[task];
            tile.member = (first + task) / per_member;
            const Index start = (first + task) % per_member * size;
            tile.n_rows = smaller(size, batch.columns - start);
            const Span<Index> rows{tile.rows, tile.n_rows};
            for (Index i = 0; i < rows.size; i++)
                rows[i] = checked_index(batch(batch.rows > 1 ? tile.member : 0, start + i), n_rows,
                                        "A row number is out of range.");
            Forward& pass = workspace(seat).pass;
            pass.embed(rows_.inputs, rows, {bins_.get(), bins_ ? n_rows : 0, m, m});
            const auto outputs = pass.run(tile.member, 1, {dropout_, seed_, step, start});
            differentiate_loss(tile, batch.columns, outputs);
            backward(tile, outputs, workspace(seat));
        });
        add_up(tiles, first + wave >= n_tiles, n_threads);
        for (Index i = 0; i < tiles.size; i++) loss += tiles[i]->loss;
    }
    return float(loss / double(layout_.k * batch.columns));
}

void Backpropagation::differentiate_loss(Tile& tile, Index batch_size,
                                         Matrix<float> outputs) const {
    const auto bias_gradient = tile.head_bias.row(0);
    const float share = 1 / float(layout_.k * batch_size);
    fill(bias_gradient, 0);
    tile.loss = 0;
    const Span<const Index> rows{tile.rows, tile.n_rows};
    const auto [classes, values] = rows_.targets;
    fetch(values, rows), fetch(Matrix<const std::int64_t>{classes.data, classes.size, 1, 1}, rows);
    for (Index i = 0; i < outputs.rows; i++) {
        const Index row = tile.rows[i];
        const auto own = outputs.row(i).slice(0, layout_.d_out);
        const float weight = rows_.weights.size ? rows_.weights[row] : 1;
        tile.loss += weight * loss_.differentiate(own, rows_.targets, row);
        for (Index j = 0; j < own.size; j++) bias_gradient[j] += own[j] *= weight * share;
    }
}

// The gradient at each block's z takes that z's place.
void Backpropagation::backward(Tile& tile, Matrix<const float> outputs,
                               Workspace& workspace) const {
    const Forward& pass = workspace.pass;
    const Index n = outputs.rows, last = Index(layout_.layers.size()) - 1;
    const auto at_output = [&](Index depth) {
        return workspace.gradient.corner(n, layout_.layers[depth].width);
    };
    network_.multiply(outputs, pass.x.back(), tile.head_weight.all(), kTransposeLeft);
    network_.multiply(outputs, layout_.head_weight.in(network_.values, tile.member),
                      at_output(last));
    for (Index depth = last;; depth--) {
        Activation activation = network_.activation(depth, tile.member);
        activation.dropout = dropout_;
        network_.kernels.activate_backward(activation, at_output(depth), pass.z[depth],
                                           tile.sums[depth].all());
        if (depth == 0) return backward_input(tile, workspace);
        const auto& transposed = transposed_[depth];
        network_.multiply(pass.x[depth], pass.z[depth], tile.weights[depth].all(),
                          kTransposeLeft | kSparseLeft);
        network_.multiply(pass.z[depth], transposed[tile.member % transposed.size()].all(),
                          at_output(depth - 1), kSparseLeft);
    }
}

void Backpropagation::backward_input(Tile& tile, Workspace& workspace) const {
    Forward& pass = workspace.pass;
    const Block& block = layout_.layers[0];
    const auto at_z = pass.z[0], at_embedded = tile.at_embedded.top(at_z.rows);
    if (const auto turned = workspace.turned.all(); turned.rows > 0) {
        network_.multiply(at_z, pass.x[0], turned, kTransposeLeft | kSparseLeft);
        transpose(turned.slice_columns(0, block.d_dense), tile.weights[0].all());
    } else {
        network_.multiply(pass.x[0], at_z, tile.weights[0].all(), kTransposeLeft);
    }
    if (!layout_.cardinalities.empty()) {
        pass.one_hot.sort_into(tile.levels);
        for (Index i = 0; i < at_z.rows; i++) copy(at_z.row(i), tile.at_first_z.row(i));
    }
    if (layout_.embedding == EmbeddingKind::none && !block.r.exists()) return;
    network_.multiply(at_z, transposed_[0][tile.member % block.weight.copies].all(), at_embedded,
                      kSparseLeft);
    if (block.r.exists()) {
        fill(tile.first_r.all(), 0);
        network_.kernels.adapt_backward(pass.embedded,
                                        block.r.in(network_.values, tile.member).row(0),
                                        at_embedded, tile.first_r.row(0));
    }
    if (tile.waves.all().rows > 0)
        network_.embedding.differentiate_waves(pass.embedding, at_embedded, tile.waves.all());
    tile.places.swap(pass.embedding.places);
}

// Each kind of parameter is cut into parts, and a task adds every tile's share of one part.
void Backpropagation::add_up(Tiles tiles, bool is_last, Index n_parts) {
    enum Kind { kLevels, kLines, kWeights, kVectors };
    const Embedding& embedding = network_.embedding;
    const auto add = [&](Index task, Index) {
        const auto kind = Kind(smaller(task / n_parts, kVectors));
        const Part part{task - kind * n_parts, n_parts};
        for (Index i = 0; i < tiles.size; i++) {
            const Tile& tile = *tiles[i];
            if (kind == kLevels)
                tile.levels.add_gradients(layout_, network_.values, network_.kernels, tile.member,
                                          tile.at_first_z.all(), part, gradients_);
            if (kind == kLines)
                embedding.add_to_lines(tile.places, tile.at_embedded.top(tile.n_rows), part,
                                       line_sums_.all());
            if (kind == kWeights) add_up_weights(tile, part);
            if (kind == kVectors) add_up_vectors(tile, part.number);
        }
        if (kind == kLines && is_last) embedding.finish_lines(line_sums_.all(), part, gradients_);
    };
    pool_.run(kVectors * n_parts + Index(layout_.layers.size()), add, n_parts > 1);
}

void Backpropagation::add_up_weights(const Tile& tile, Part part) {
    const auto add = [&](const Buffer& share, const Tensor& tensor) {
        const auto total = tensor.in(gradients_, tile.member);
        const auto [first, n] = part.of(share.all().rows);
        network_.kernels.blend(1, share.all().slice_rows(first, n), 1, total.slice_rows(first, n));
    };
    for (std::size_t depth = 0; depth < tile.weights.size(); depth++)
        add(tile.weights[depth], layout_.layers[depth].weight);
    add(tile.head_weight, layout_.head_weight);
    add(tile.head_bias, layout_.head_bias);
}

void Backpropagation::add_up_vectors(const Tile& tile, Index depth) {
    const auto gradient_of = [&](const Tensor& tensor) {
        return tensor.exists() ? tensor.in(gradients_, tile.member).data : nullptr;
    };
    const Block& block = layout_.layers[depth];
    const Activation a = network_.activation(depth, tile.member);
    const auto t = tile.sums[depth].row(0), q = tile.sums[depth].row(1);
    float* const bias = gradient_of(block.bias);
    for (Index j = 0; j < block.width; j++) bias[j] += a.next_r[j] * t[j];
    if (float* const s = gradient_of(block.s))
        for (Index j = 0; j < block.width; j++) s[j] += a.next_r[j] * q[j];
    if (depth + 1 < Index(layout_.layers.size()))
        if (float* const r = gradient_of(layout_.layers[depth + 1].r))
            for (Index j = 0; j < block.width; j++) r[j] += a.s[j] * q[j] + a.bias[j] * t[j];
    if (depth > 0) return;
    if (float* const r = gradient_of(block.r))
        for (Index j = 0; j < block.d_dense; j++) r[j] += tile.first_r.row(0)[j];
    if (tile.waves.all().rows > 0) network_.embedding.add_waves(tile.waves.all(), gradients_);
}

}  // namespace tabmkit
