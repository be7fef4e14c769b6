#include "muon.hpp"

#include <cmath>

namespace tabmkit {
namespace {

// Rows of a square's upper half, with about as many entries in each part.
Range upper_rows(Part part, Index side) {
    const auto start_of = [&](Index number) {
        const double share = 1 - std::sqrt(1 - double(number) / double(part.count));
        return std::lround(share * double(side / kLineFloats)) * kLineFloats;
    };
    return {start_of(part.number), start_of(part.number + 1) - start_of(part.number)};
}

}  // namespace

Orthogonaliser::Orthogonaliser(const Kernels& kernels, const std::vector<Round>& rounds, Index rows,
                               Index columns)
    : kernels_(kernels), rounds_(rounds), rows_(rows), columns_(columns) {
    const Index side = padded(std::min(rows, columns)), length = std::max(rows, columns);
    for (Buffer& tall : tall_) tall = {length, side};
    gram_ = {side, side};
    factor_ = {side, side};
    constexpr float kMargin = 1.05f;  // for rounding, and for what lies between the points tried
    float largest = 1;
    for (const auto& [a, b, c] : rounds) {
        float factor = 0, next = 0;
        for (int i = 0; i <= 256; i++) {
            const float v = largest * float(i) / 256, size = std::abs(a + v * v * (b + c * v * v));
            factor = std::max(factor, size), next = std::max(next, v * size);
        }
        bounds_.push_back({kMargin * largest, kMargin * factor});
        largest = next;
    }
}

// A round is X <- X (a I + b G + c G G), with G = X.T X over the shorter side: three stages.
// G and G G are symmetric, so only their upper halves are multiplied.
void Orthogonaliser::run(Index stage, Part part, Matrix<float> matrix, float norm) {
    const bool is_wide = rows_ < columns_;
    const Index n_rounds = Index(rounds_.size()), round = (stage - 1) / 3;
    // X before each round. A tall matrix is its own first and last.
    const auto x_before = [&](Index i) {
        return !is_wide && i % n_rounds == 0 ? matrix : tall_[i % 2].all();
    };
    if (stage == 0 || round == n_rounds) {
        const auto [first, n] = part.of(rows_, kLineFloats);
        const auto own = matrix.slice_rows(first, n);
        if (stage == 0) kernels_.blend(0, own, 1 / std::max(norm, 1e-12f), own);
        if (!is_wide) return;
        const auto turned = x_before(round).slice_columns(first, n);
        return stage == 0 ? transpose(own.slice_columns(0, columns_), turned)
                          : transpose(turned, own);
    }

    const auto x = x_before(round), gram = gram_.all(), factor = factor_.all();
    const float scale =
        round + 1 == n_rounds && is_wide ? std::sqrt(float(columns_) / float(rows_)) : 1;
    const Bounds bound = bounds_[round];
    if (stage % 3 == 0) {
        const auto [first, n] = part.of(x.rows, kLineFloats);
        if (n > 0)
            kernels_.multiply_roughly(x.slice_rows(first, n), factor,
                                      x_before(round + 1).slice_rows(first, n), 0,
                                      product_scratch(), bound.x, scale * bound.factor);
        return;
    }
    const auto [first, n] = upper_rows(part, gram.rows);
    const auto from_diagonal = [first = first](Matrix<float> square) {
        return square.slice_rows(first, square.rows - first)
            .slice_columns(first, square.rows - first);
    };
    const bool is_gram = stage % 3 == 1;
    const auto operand = is_gram ? x : gram, out = from_diagonal(is_gram ? gram : factor);
    const float largest = is_gram ? bound.x : bound.x * bound.x;
    kernels_.multiply_roughly(operand.slice_columns(first, n),
                              operand.slice_columns(first, out.columns), out.slice_rows(0, n),
                              kTransposeLeft | kUpperOnly, product_scratch(), largest, largest);
    if (!is_gram) {
        const auto [a, b, c] = rounds_[round];
        for (Index i = 0; i < n; i += kLineFloats) {
            const auto band = [i](Matrix<float> square) {
                return square.slice_rows(i, kLineFloats).slice_columns(i, square.columns - i);
            };
            kernels_.blend(scale * b, band(from_diagonal(gram)), scale * c, band(out));
        }
        for (Index i = 0; i < n; i++) out(i, i) += scale * a;
    }
    mirror_upper(out, n);
}

}  // namespace tabmkit
