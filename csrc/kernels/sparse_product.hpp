// The matrix product for a left operand that is mostly zeros, as a ReLU's output and its
// gradient are. Each row of the result sums only the rows of the right operand that it needs.
// The sums run in the dense product's order, so both give the same bits.
#pragma once

#include "../kernels.hpp"
#include "dense_product.hpp"

namespace tabmkit {
namespace {

constexpr Index kMaskBits = 64;
constexpr int kSparseVectors = 14;  // all the registers but two
constexpr Index kLeastSparseColumns = 32;
constexpr Index kSparseRows = 256;

// Bit k of masks[i] says that x(i, k) is not zero. Returns how many are set.
Index find_nonzeros_in_rows(Matrix<const float> x, std::uint64_t* masks) {
    const std::uint64_t inside = ~std::uint64_t{0} >> (kMaskBits - x.columns);
    Index count = 0;
    for (Index i = 0; i < x.rows; i++) {
        std::uint64_t mask = 0;
#pragma GCC unroll 8
        for (Index k = 0; k < kMaskBits; k += kLanes)
            if (k < x.columns)
                mask |= std::uint64_t(_mm256_movemask_ps(Vector(load(&x(i, k)) != 0))) << k;
        masks[i] = mask & inside;
        count += __builtin_popcountll(masks[i]);
    }
    return count;
}

// Bit k of masks[i] says that x(k, i) is not zero.
Index find_nonzeros_in_columns(Matrix<const float> x, std::uint64_t* masks) {
    Index count = 0;
    for (Index i = 0; i < x.columns; i += kLanes) {
        Bits halves[2] = {};
        for (Index half = 0; half < 2; half++)
            for (Index k = smaller(32 * half + 32, x.rows) - 1; k >= 32 * half; k--)
                halves[half] = halves[half] + halves[half] - Bits(load(&x(k, i)) != 0);
        for (Index lane = 0; lane < smaller(kLanes, x.columns - i); lane++) {
            masks[i + lane] = halves[0][lane] | std::uint64_t(halves[1][lane]) << 32;
            count += __builtin_popcountll(masks[i + lane]);
        }
    }
    return count;
}

template <int Vectors, bool IsTransposed>
void multiply_sparse_panel(Matrix<const float> left, const std::uint64_t* masks,
                           Matrix<const float> right, Matrix<float> out, bool accumulate,
                           float* panel) {
    constexpr Index kColumns = Vectors * kLanes;
    if constexpr (Vectors > 2)
        if (right.columns < kColumns)
            return multiply_sparse_panel<Vectors - 2, IsTransposed>(left, masks, right, out,
                                                                    accumulate, panel);
    for (Index k = 0; k < right.rows; k++)
#pragma GCC unroll 16
        for (int j = 0; j < Vectors; j++)
            store(panel + k * kColumns + j * kLanes, load(&right(k, j * kLanes)));
    alignas(64) static constexpr float kZeros[kColumns] = {};
    for (Index i = 0; i < out.rows; i++) {
        const float* const factors = IsTransposed ? &left(0, i) : &left(i, 0);
        float* const result = &out(i, 0);
        const float* start = accumulate ? result : kZeros;
        __asm__("" : "+r"(start));  // a branch here would cost a copy of each sum
        Vector sums[Vectors];
#pragma GCC unroll 16
        for (int j = 0; j < Vectors; j++) sums[j] = load(start + j * kLanes);
        for (std::uint64_t mask = masks[i]; mask; mask &= mask - 1) {
            const Index k = Index(_tzcnt_u64(mask));
            const float factor = factors[IsTransposed ? k * left.stride : k];
            const float* row = panel + k * kColumns;
            __asm__("" : "+r"(row));  // one register addresses the row, which is quicker than two
#pragma GCC unroll 16
            for (int j = 0; j < Vectors; j++) sums[j] += factor * load(row + j * kLanes);
        }
#pragma GCC unroll 16
        for (int j = 0; j < Vectors; j++) store(result + j * kLanes, sums[j]);
    }
}

void multiply_sparse(Matrix<const float> left, Matrix<const float> right, Matrix<float> out,
                     unsigned flags, float* scratch) {
    const bool is_transposed = flags & kTransposeLeft;
    std::uint64_t masks[kSparseRows];
    for (Index i = 0; i < out.rows; i += kSparseRows)
        for (Index k = 0; k < right.rows; k += kMaskBits) {
            const Index rows = smaller(kSparseRows, out.rows - i);
            const Index depth = smaller(kMaskBits, right.rows - k);
            const auto block = is_transposed ? left.slice_rows(k, depth).slice_columns(i, rows)
                                             : left.slice_rows(i, rows).slice_columns(k, depth);
            const Index n_nonzeros = is_transposed ? find_nonzeros_in_columns(block, masks)
                                                   : find_nonzeros_in_rows(block, masks);
            const auto strip = right.slice_rows(k, depth);
            const auto result = out.slice_rows(i, rows);
            const unsigned block_flags = flags | (k > 0 ? kAccumulate : 0u);
            if (3 * n_nonzeros > 2 * rows * depth) {
                multiply_dense(Float32{}, block, strip, result, block_flags, scratch);
                continue;
            }
            const auto multiply_panel = is_transposed
                                            ? multiply_sparse_panel<kSparseVectors, true>
                                            : multiply_sparse_panel<kSparseVectors, false>;
            Index n_panels = divide_up(out.columns, kSparseVectors * kLanes);
            for (Index j = 0, columns; j < out.columns; j += columns) {
                columns = padded((out.columns - j) / n_panels--);
                multiply_panel(block, masks, strip.slice_columns(j, columns),
                               result.slice_columns(j, columns), block_flags & kAccumulate,
                               scratch);
            }
        }
}

}  // namespace
}  // namespace tabmkit
