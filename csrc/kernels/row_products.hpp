// Products too thin for tiles: a head of few outputs, and one-hot columns.
#pragma once

#include "../kernels.hpp"
#include "simd.hpp"

namespace tabmkit {
namespace {

TABMKIT_INLINE float dot_of(Span<const float> x, Span<const float> y) {
    constexpr Index kPerLine = kLineFloats / kLanes;
    Vector sums[kPerLine] = {};
    for (Index i = 0; i < x.size; i += kLineFloats)
        for (Index j = 0; j < kPerLine; j++)
            sums[j] += load(&x[i + j * kLanes]) * load(&y[i + j * kLanes]);
    for (Index j = 1; j < kPerLine; j++) sums[0] += sums[j];
    return sum_of_lanes(sums[0]);
}

float dot(Span<const float> x, Span<const float> y) {
    // In pieces, since one long float32 sum would lose its small terms.
    constexpr Index kPiece = 512;
    double total = 0;
    for (Index i = 0; i < x.size; i += kPiece) {
        const Index n = smaller(kPiece, x.size - i);
        total += dot_of(x.slice(i, n), y.slice(i, n));
    }
    return float(total);
}

void multiply_narrow(Matrix<const float> left, Matrix<const float> right, Matrix<float> out) {
    for (Index i = 0; i < left.rows; i++)
        for (Index j = 0; j < right.rows; j++) out(i, j) = dot_of(left.row(i), right.row(j));
}

template <int Vectors = 8>
void add_rows_from(Index column, Matrix<const float> table, Span<const std::int32_t> rows,
                   Span<const float> scales, Span<float> out) {
    for (; column + Vectors * kLanes <= out.size; column += Vectors * kLanes) {
        Vector sums[Vectors];
#pragma GCC unroll 8
        for (int j = 0; j < Vectors; j++) sums[j] = load(&out[column + j * kLanes]);
        for (Index i = 0; i < rows.size; i++) {
            const float* const row = &table(rows[i], column);
            const float scale = scales.size > 0 ? scales[rows[i]] : 1;
#pragma GCC unroll 8
            for (int j = 0; j < Vectors; j++) sums[j] += scale * load(row + j * kLanes);
        }
#pragma GCC unroll 8
        for (int j = 0; j < Vectors; j++) store(&out[column + j * kLanes], sums[j]);
    }
    if constexpr (Vectors > 1)
        if (column < out.size) add_rows_from<Vectors / 2>(column, table, rows, scales, out);
}

void add_rows(Matrix<const float> table, Span<const std::int32_t> rows, Span<const float> scales,
              Span<float> out) {
    add_rows_from(0, table, rows, scales, out);
}

template <int Vectors = 8>
Vector add_rows_backward_from(Index column, Matrix<const float> gradient,
                              Span<const std::int32_t> rows, float scale, Span<const float> row,
                              Span<float> total) {
    Vector products = {};
    for (; column + Vectors * kLanes <= total.size; column += Vectors * kLanes) {
        Vector sums[Vectors] = {};
        for (Index i = 0; i < rows.size; i++) {
            const float* const g = &gradient(rows[i], column);
#pragma GCC unroll 8
            for (int j = 0; j < Vectors; j++) sums[j] += load(g + j * kLanes);
        }
#pragma GCC unroll 8
        for (int j = 0; j < Vectors; j++) {
            add_to(&total[column + j * kLanes], scale * sums[j]);
            products += sums[j] * load(&row[column + j * kLanes]);
        }
    }
    if constexpr (Vectors > 1)
        if (column < total.size)
            products +=
                add_rows_backward_from<Vectors / 2>(column, gradient, rows, scale, row, total);
    return products;
}

float add_rows_backward(Matrix<const float> gradient, Span<const std::int32_t> rows, float scale,
                        Span<const float> row, Span<float> total) {
    return sum_of_lanes(add_rows_backward_from(0, gradient, rows, scale, row, total));
}

}  // namespace
}  // namespace tabmkit
