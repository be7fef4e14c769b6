#include "backpropagation.hpp"

namespace tabmkit {
namespace {

constexpr Index kMostGroups = 16;
constexpr Index kMostFloatsInGroups = Index{1} << 23;
// Below this many multiplications, waking a thread takes longer than the work it would take on.
constexpr Index kLeastSharedWork = 2'000'000;

void add_matrix(const Kernels& kernels, Matrix<const float> x, Matrix<float> total) {
    for (Index i = 0; i < x.rows; i++) kernels.blend(1, x.row(i), 1, total.row(i));
}

}  // namespace

struct Backpropagation::Group {
    Index first_member, end_member;
    // By block. The first group, and members with weights of their own, need no `weights`.
    std::vector<Buffer> weights{}, biases{};
    Buffer embedding{};
    double loss = 0;
};

struct Backpropagation::Workspace {
    Workspace(const Network& network, Index n_rows)
        : pass(network, Forward::Purpose::training, n_rows),
          one_hot(network.layout, network.values, network.kernels),
          input_gradient(n_rows, network.layout.d_embedded()),
          gradient{{n_rows, network.layout.widest}, {n_rows, network.layout.widest}},
          rows(std::size_t(n_rows)) {
        for (const Block& block : network.layout.layers) sums.emplace_back(2, block.width);
    }

    Forward pass;
    OneHot one_hot;
    Matrix<float> outputs{};
    Buffer input_gradient, gradient[2];
    std::vector<Buffer> sums;  // by block: t and q
    std::vector<Index> rows;
};

// Some of one member's batch. The row numbers are in the workspace.
struct Backpropagation::Tile {
    Index member, start, size;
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
      workspaces_(std::size_t(pool.size())) {
    const Index n_rows = rows.inputs.numeric.rows;
    network.check(rows.inputs);
    loss_.check(rows.targets, n_rows, layout_.d_out);
    require(rows.weights.size == 0 || rows.weights.size == n_rows, "Each row needs one weight.");
    require(gradients.size == layout_.size, "The gradients do not have the layout's size.");
    require(0 <= dropout && dropout < 1, "Dropout must be at least 0 and below 1.");
    require(layout_.embedding != EmbeddingKind::lines, "A stored embedding cannot be trained.");

    Index n_shared = 1 + 2 * layout_.steps.size();
    for (const Block& block : layout_.layers) {
        if (block.weight.copies == 1) n_shared += block.d_dense * block.width;
        auto& copies = transposed_.emplace_back();
        for (Index i = 0; i < block.weight.copies; i++)
            copies.emplace_back(padded(block.width), block.d_dense);
    }
    const Index most_groups = std::clamp<Index>(kMostFloatsInGroups / n_shared, 2, kMostGroups);
    const Index group_size = divide_up(layout_.k, most_groups);
    for (Index first = 0; first < layout_.k; first += group_size) {
        Group& group = groups_.emplace_back(Group{first, smaller(first + group_size, layout_.k)});
        for (const Block& block : layout_.layers) {
            const bool is_needed = first > 0 && block.weight.copies == 1;
            group.weights.emplace_back(is_needed ? block.d_dense : 0, block.width);
            group.biases.emplace_back(1, block.width);
        }
        group.embedding = network.embedding.new_sums();
    }
    note_new_rows();
}

Backpropagation::~Backpropagation() = default;

void Backpropagation::note_new_rows() {
    if (!network_.embedding.has_bins()) return;
    const auto numeric = rows_.inputs.numeric;
    const Index m = numeric.columns, size = divide_up(100'000, m);
    bins_.resize(std::size_t(numeric.rows * m));
    pool_.run(divide_up(numeric.rows, size), [&](Index task, Index) {
        for (Index i = task * size; i < smaller((task + 1) * size, numeric.rows); i++)
            network_.embedding.find_bins(numeric.row(i), {bins_.data() + i * m, m});
    });
}

Backpropagation::Workspace& Backpropagation::workspace(Index seat) {
    if (!workspaces_[seat])
        workspaces_[seat] =
            std::make_unique<Workspace>(network_, smaller(capacity_, network_.tile_rows()));
    return *workspaces_[seat];
}

void Backpropagation::prepare(Index batch_size) {
    if (batch_size > capacity_) {
        if (const auto n_features = Index(layout_.cardinalities.size())) {
            const Index n_rows = checked_size(layout_.k, batch_size);
            first_z_gradient_ = {n_rows, layout_.layers[0].width};
            batch_codes_.resize(std::size_t(checked_size(n_rows, n_features)));
        }
        for (auto& workspace : workspaces_) workspace.reset();
        capacity_ = batch_size;
    }
    network_.refresh();
    for (Index depth = 0; depth < Index(transposed_.size()); depth++)
        for (Index i = 0; i < Index(transposed_[depth].size()); i++)
            transpose(network_.dense_weight(depth, i), transposed_[depth][i].all());
}

float Backpropagation::run(Matrix<const std::int32_t> batch, std::uint64_t step) {
    require(batch.rows == 1 || batch.rows == layout_.k, "Give one batch, or one for each member.");
    require(batch.columns > 0, "A batch needs at least one row.");
    prepare(batch.columns);

    Index n_weights = 0;
    for (const Block& block : layout_.layers) n_weights += block.d_dense * block.width;
    const auto run_group = [&](Index number, Index seat) {
        Group& group = groups_[number];
        group.loss = 0;
        fill(group.embedding.all(), 0);
        for (const Buffer& bias : group.biases) fill(bias.all(), 0);
        for (Index member = group.first_member; member < group.end_member; member++)
            run_member(member, batch.row(batch.rows > 1 ? member : 0), step, group,
                       workspace(seat));
    };
    pool_.run(Index(groups_.size()), run_group,
              double(n_weights) * double(batch.columns * layout_.k) > kLeastSharedWork);

    const Index n_features = Index(layout_.cardinalities.size()), n_blocks = layout_.layers.size();
    // Features share no gradient, so how they are divided does not change the result.
    const Index n_shares = smaller(n_features, 2 * pool_.size());
    const auto add_up = [&](Index task, Index seat) {
        if (task == 0) return add_up_embedding();
        if (task <= n_blocks) return add_up_block(task - 1);
        const Index share = n_blocks + n_shares - task;  // the largest features come last
        add_up_levels(n_features * share / n_shares, n_features * (share + 1) / n_shares,
                      batch.columns, workspace(seat).one_hot);
    };
    const Index n_added = n_weights * Index(groups_.size()) +
                          n_features * layout_.k * batch.columns * layout_.layers[0].width;
    pool_.run(1 + n_blocks + n_shares, add_up, 4 * n_added > kLeastSharedWork);

    double loss = 0;
    for (const Group& group : groups_) loss += group.loss;
    return float(loss / double(layout_.k * batch.columns));
}

void Backpropagation::run_member(Index member, Span<const std::int32_t> batch, std::uint64_t step,
                                 Group& group, Workspace& workspace) {
    for (const Buffer& sums : workspace.sums) fill(sums.all(), 0);
    if (layout_.layers[0].r.exists()) fill(layout_.layers[0].r.in(gradients_, member), 0);
    fill(layout_.head_bias.in(gradients_, member), 0);

    const Index size = divide_up(batch.size, divide_up(batch.size, network_.tile_rows()));
    for (Index start = 0; start < batch.size; start += size) {
        pool_.throw_if_interrupted();
        const Tile tile{member, start, smaller(size, batch.size - start)};
        for (Index i = 0; i < tile.size; i++)
            workspace.rows[i] = checked_index(batch[start + i], rows_.inputs.numeric.rows,
                                              "A row number is out of range.");
        workspace.outputs = forward(tile, step, workspace);
        group.loss += differentiate_loss(tile, batch.size, workspace);
        backward(tile, group, workspace);
    }
    finish_vectors(member, group, workspace);
}

Matrix<float> Backpropagation::forward(const Tile& tile, std::uint64_t step, Workspace& workspace) {
    const auto [numeric, codes] = rows_.inputs;
    Code* const kept = batch_codes_.data() + tile.member * codes.columns * capacity_;
    for (Index i = 0; i < tile.size; i++)
        for (Index j = 0; j < codes.columns; j++)
            kept[j * capacity_ + tile.start + i] = codes(workspace.rows[i], j);
    const Index m = numeric.columns;
    workspace.pass.embed(rows_.inputs, {workspace.rows.data(), tile.size},
                         {bins_.data(), bins_.empty() ? 0 : numeric.rows, m, m});
    return workspace.pass.run(tile.member, 1, {dropout_, seed_, step, tile.start});
}

double Backpropagation::differentiate_loss(const Tile& tile, Index batch_size,
                                           Workspace& workspace) const {
    const auto bias_gradient = layout_.head_bias.in(gradients_, tile.member).row(0);
    const float share = 1 / float(layout_.k * batch_size);
    double total = 0;
    for (Index i = 0; i < tile.size; i++) {
        const Index row = workspace.rows[i];
        const auto outputs = workspace.outputs.row(i).slice(0, layout_.d_out);
        const float weight = rows_.weights.size ? rows_.weights[row] : 1;
        total += weight * loss_.differentiate(outputs, rows_.targets, row);
        for (Index j = 0; j < outputs.size; j++) bias_gradient[j] += outputs[j] *= weight * share;
    }
    return total;
}

void Backpropagation::backward(const Tile& tile, Group& group, Workspace& workspace) {
    const Kernels& kernels = network_.kernels;
    const Index n = tile.size, member = tile.member, last = Index(layout_.layers.size()) - 1;
    const auto gradient_after = [&](Index depth) {
        if (depth == 0 && !batch_codes_.empty())
            return first_z_gradient_.all().slice_rows(member * capacity_ + tile.start, n);
        return workspace.gradient[depth % 2].corner(n, layout_.layers[depth].width);
    };
    const unsigned after_first_tile = tile.start > 0 ? kAccumulate : 0u;

    const auto outputs = workspace.outputs;
    network_.multiply(outputs, workspace.pass.x.back(), layout_.head_weight.in(gradients_, member),
                      kTransposeLeft | after_first_tile);
    network_.multiply(outputs, layout_.head_weight.in(network_.values, member),
                      gradient_after(last));

    for (Index depth = last; depth >= 0; depth--) {
        const Block& block = layout_.layers[depth];
        const auto gradient = gradient_after(depth);
        Activation activation = network_.activation(depth, member);
        activation.dropout = dropout_;
        kernels.activate_backward(activation, workspace.pass.z[depth], gradient,
                                  workspace.sums[depth].all());

        const bool is_shared = block.weight.copies == 1;
        const auto weight_gradient =
            is_shared && group.first_member > 0
                ? group.weights[depth].all()
                : block.weight.in(gradients_, member).slice_rows(0, block.d_dense);
        const unsigned flags = kTransposeLeft | after_first_tile |
                               (is_shared && member > group.first_member ? kAccumulate : 0u);
        const auto transposed = transposed_[depth][is_shared ? 0 : member].all();
        if (depth > 0) {
            network_.multiply(workspace.pass.x[depth], gradient, weight_gradient,
                              flags | kSparseLeft);
            network_.multiply(gradient, transposed, gradient_after(depth - 1), kSparseLeft);
            continue;
        }
        network_.multiply(workspace.pass.x[0], gradient, weight_gradient, flags);
        if (layout_.embedding == EmbeddingKind::none && !block.r.exists()) return;
        const auto input_gradient = workspace.input_gradient.top(n);
        network_.multiply(gradient, transposed, input_gradient, kSparseLeft);
        if (block.r.exists())
            kernels.adapt_backward(workspace.pass.embedded,
                                   block.r.in(network_.values, member).row(0), input_gradient,
                                   block.r.in(gradients_, member).row(0));
        network_.embedding.backward(workspace.pass.embedding, input_gradient,
                                    group.embedding.all());
    }
}

void Backpropagation::finish_vectors(Index member, Group& group, Workspace& workspace) {
    const Index n_blocks = Index(layout_.layers.size());
    const float factor = 1 / (1 - dropout_);
    const auto gradient_of = [&](const Tensor& tensor) {
        return tensor.exists() ? tensor.in(gradients_, member).data : nullptr;
    };
    for (Index depth = 0; depth < n_blocks; depth++) {
        const Block& block = layout_.layers[depth];
        const Activation a = network_.activation(depth, member);
        const auto t = workspace.sums[depth].row(0), q = workspace.sums[depth].row(1);
        if (block.bias.copies == 1)
            for (Index j = 0; j < block.width; j++)
                group.biases[depth].row(0)[j] += factor * a.next_r[j] * t[j];
        else if (float* const bias = gradient_of(block.bias))
            for (Index j = 0; j < block.width; j++) bias[j] = factor * a.next_r[j] * t[j];
        if (float* const s = gradient_of(block.s))
            for (Index j = 0; j < block.width; j++) s[j] = factor * a.next_r[j] * q[j];
        if (float* const r =
                depth + 1 < n_blocks ? gradient_of(layout_.layers[depth + 1].r) : nullptr)
            for (Index j = 0; j < block.width; j++)
                r[j] = factor * (a.s[j] * q[j] + a.bias[j] * t[j]);
    }
}

void Backpropagation::add_up_block(Index depth) {
    const Block& block = layout_.layers[depth];
    if (block.bias.copies == 1) fill(block.bias.in(gradients_), 0);
    for (const Group& group : groups_) {
        add_matrix(network_.kernels, group.weights[depth].all(), block.weight.in(gradients_));
        if (block.bias.copies == 1)
            add_matrix(network_.kernels, group.biases[depth].all(), block.bias.in(gradients_));
    }
}

void Backpropagation::add_up_embedding() {
    const auto total = groups_[0].embedding.all();
    for (std::size_t i = 1; i < groups_.size(); i++)
        add_matrix(network_.kernels, groups_[i].embedding.all(), total);
    network_.embedding.finish(total, gradients_);
}

void Backpropagation::add_up_levels(Index first_feature, Index end_feature, Index batch_size,
                                    OneHot& one_hot) {
    const Tensor& weight = layout_.layers[0].weight;
    for (Index copy = 0; copy < weight.copies; copy++)
        for (Index j = first_feature; j < end_feature; j++)
            fill(weight.in(gradients_, copy)
                     .slice_rows(layout_.first_level_rows[j], layout_.cardinalities[j]),
                 0);
    const Index n_features = Index(layout_.cardinalities.size());
    for (Index member = 0; member < layout_.k; member++) {
        pool_.throw_if_interrupted();
        const auto z_gradient = first_z_gradient_.all().slice_rows(member * capacity_, batch_size);
        for (Index j = first_feature; j < end_feature; j++)
            one_hot.backward(j, {&batch_codes_[(member * n_features + j) * capacity_], batch_size},
                             member, z_gradient, gradients_);
    }
}

}  // namespace tabmkit
