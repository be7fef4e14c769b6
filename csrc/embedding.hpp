// Numeric features to embedded columns, forward and backward.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels.hpp"
#include "layout.hpp"

namespace tabmkit {

using Bin = std::uint16_t;

// Where a value lies in a piecewise embedding. Within a bin, that is base + rise * share.
struct Place {
    std::int32_t bin;
    float share;  // (x - the left edge) / the width
};

// Some rows' numeric features on their way through the embedding.
struct EmbeddingTile {
    EmbeddingTile(const Layout& layout, Index most_rows);

    Buffer x;                   // each feature d_embedding times, unless it is piecewise
    std::vector<Place> places;  // (rows, features), if it is
    std::vector<Bin> bins;      // one row's
    Buffer out;
};

class Embedding {
  public:
    Embedding(const Layout& layout, Span<const float> values, const Kernels& kernels);

    bool has_bins() const { return layout_.most_bins > 0; }
    void find_bins(Span<const float> x, Span<Bin> bins) const;
    void refresh(Part part);  // after the values have changed

    // Takes the rows of x with these numbers. `bins` are all of x's, or empty if not yet found.
    Matrix<const float> forward(Matrix<const float> x, Span<const Index> rows,
                                Matrix<const Bin> bins, EmbeddingTile& tile) const;

    // A cosine embedding's gradients, as the four rows of `sums`; and adding them to the others.
    void differentiate_waves(const EmbeddingTile& tile, Matrix<const float> gradient,
                             Matrix<float> sums) const;
    void add_waves(Matrix<const float> sums, Span<float> gradients) const;

    // A piecewise embedding's gradients, for a part of the features. They are summed for each
    // base and rise. `finish_lines` turns the sums into the parameters' gradients.
    Buffer new_lines() const;  // (features, bins * [base, rise] * d_embedding)
    void add_to_lines(const std::vector<Place>& places, Matrix<const float> gradient, Part part,
                      Matrix<float> sums) const;
    void finish_lines(Matrix<const float> sums, Part part, Span<float> gradients) const;

  private:
    struct Interval {
        float left, inverse_width;
    };

    Waves waves() const;

    const Layout& layout_;
    Span<const float> values_;
    const Kernels& kernels_;
    std::vector<Interval> intervals_;  // (features, bins)
    std::vector<float> left_edges_;    // (features, bins); NaN where a feature has no such bin
    Buffer lines_, is_wave_;
};

}  // namespace tabmkit
