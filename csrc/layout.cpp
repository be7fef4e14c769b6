#include "layout.hpp"

#include <cstdint>

namespace tabmkit {
namespace {

bool is_count(Index n, Index least) { return least <= n && n <= INT32_MAX; }

}  // namespace

Layout::Layout(Architecture architecture) : Architecture(std::move(architecture)) {
    require(is_count(k, 1) && is_count(d_out, 1) && !blocks.empty(),
            "A network needs at least one member, block and output.");
    require(is_count(n_numeric, 0) && is_count(d_embedding, 1) && is_count(d_embedded(), 0),
            "The embedding's shape is out of range.");
    add_embedding();

    Index d_in = d_embedded();
    for (const Index cardinality : cardinalities) {
        require(is_count(cardinality, 0) && is_count(d_in + cardinality, 0),
                "A cardinality is out of range.");
        first_level_rows.push_back(d_in);
        d_in += cardinality;
    }
    for (const BlockShape& shape : blocks) {
        require(is_count(shape.width, 1), "A block's width is out of range.");
        const std::string name = "blocks." + std::to_string(layers.size());
        const Index n_weights = shape.has_member_weights ? k : 1;
        layers.push_back({
            add(name + ".weight", n_weights, d_in, shape.width),
            add(name + ".bias", shape.has_member_biases ? k : 1, 1, shape.width),
            add(name + ".r", shape.has_r ? k : 0, 1, d_in),
            add(name + ".s", shape.has_s ? k : 0, 1, shape.width),
            layers.empty() ? d_embedded() : d_in,
            shape.width,
        });
        d_in = shape.width;
        widest = std::max(widest, shape.width);
    }
    head_weight = add("head.weight", k, d_out, d_in);
    head_bias = add("head.bias", k, 1, d_out);
}

void Layout::add_embedding() {
    const bool has_bins = embedding == EmbeddingKind::piecewise;
    require(Index(edges.size()) == (has_bins ? n_numeric : 0),
            "Piecewise embeddings, and no others, need edges for each feature.");
    for (const auto& feature : edges) {
        require(2 <= feature.size() && feature.size() <= UINT16_MAX,
                "A feature has too few or too many edges.");
        most_bins = std::max(most_bins, Index(feature.size()) - 1);
    }
    const auto per_column = [&](const char* name) { return add(name, 1, 1, d_embedded()); };
    switch (embedding) {
        case EmbeddingKind::none:
            require(d_embedding == 1, "Without an embedding, each feature is one column.");
            break;
        case EmbeddingKind::piecewise:
            embedding_weight = per_column("embedding.weight");
            embedding_bias = per_column("embedding.bias");
            steps = add("embedding.steps", 1, n_numeric, most_bins * d_embedding);
            break;
        case EmbeddingKind::cosine:
            embedding_weight = per_column("embedding.weight");
            embedding_bias = per_column("embedding.bias");
            frequency = per_column("embedding.frequency");
            phase = per_column("embedding.phase");
            break;
    }
}

Tensor Layout::add(std::string name, Index copies, Index rows, Index columns) {
    const Tensor tensor{std::move(name), size, copies, rows, columns};
    size = checked_size(size + checked_size(checked_size(copies, rows), padded(columns)), 1);
    if (tensor.exists()) tensors.push_back(tensor);
    return tensor;
}

}  // namespace tabmkit
