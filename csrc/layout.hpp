// A network's shape, and where each of its tensors lies in one flat array of floats.
//
// Values, gradients and the optimizer's moments all have this layout. Rows are padded with
// zeros, which stay zeros in training because their gradients are.
#pragma once

#include <string>
#include <vector>

#include "memory.hpp"

namespace tabmkit {

enum class EmbeddingKind { none, piecewise, cosine };

struct BlockShape {
    Index width;
    bool has_r, has_s, has_member_weights, has_member_biases;
};

struct Architecture {
    Index k, n_numeric;
    EmbeddingKind embedding;
    Index d_embedding;
    std::vector<std::vector<float>> edges;  // of each feature's bins, the outer ones included
    std::vector<Index> cardinalities;
    std::vector<BlockShape> blocks;
    Index d_out;
};

// `copies` matrices, one after another: one for each member, or one that they share, or none.
struct Tensor {
    std::string name;
    Index offset = 0, copies = 0, rows = 0, columns = 0;

    bool exists() const { return copies > 0; }
    Index size() const { return copies * rows * padded(columns); }

    template <class T>
    Matrix<T> in(Span<T> flat, Index member = 0) const {
        const Index width = padded(columns);
        return {flat.data + offset + (copies > 1 ? member : 0) * rows * width, rows, width, width};
    }
};

struct Block {
    Tensor weight, bias, r, s;
    // The rows of `weight` that a product reads. The first block's others are one-hot columns.
    Index d_dense, width;
};

struct Layout : Architecture {
    explicit Layout(Architecture architecture);

    Index d_embedded() const { return n_numeric * d_embedding; }

    Tensor embedding_weight, embedding_bias, steps, frequency, phase;
    std::vector<Block> layers;
    Tensor head_weight, head_bias;  // the weight is (d_out, width)
    std::vector<Tensor> tensors;    // all that exist

    std::vector<Index> first_level_rows;  // each categorical feature's place in the first weight
    Index most_bins = 0, widest = 0, size = 0;

  private:
    Tensor add(std::string name, Index copies, Index rows, Index columns);
    void add_embedding();
};

}  // namespace tabmkit
