// The matrix product: a panel of the right operand stays in the first cache while tiles of the
// result, sized to the registers, are summed.
//
// Operands are read as 32-bit words. A word is one float32 or, with TABMKIT_BFLOAT16, two
// neighbours along the summed axis.
#pragma once

#ifdef __AVX512BF16__
#include <immintrin.h>
#endif

#include "../kernels.hpp"
#include "simd.hpp"

namespace tabmkit {
namespace {

#if TABMKIT_LANES == 16 || defined(__aarch64__)
constexpr int kTileRows = 6, kTileVectors = 4;  // 32 registers
#else
constexpr int kTileRows = 6, kTileVectors = 2;  // 16 registers
#endif
constexpr Index kPanelColumns = kTileVectors * kLanes;
constexpr Index kPanelWords = kLanes == 16 ? 128 : 256;
constexpr Index kBlockRows = 256;

// Word (row, k) is at data[row * row_step + k * word_step].
struct LeftOperand {
    const float* data;
    Index row_step, word_step;
};

#ifdef TABMKIT_BFLOAT16
constexpr Index kValuesPerWord = 2;
static_assert(kPanelWords * (kPanelColumns + kBlockRows) <= kProductScratchFloats);

TABMKIT_INLINE Bits to_bfloat16(Vector x) {
    const Bits bits = Bits(x);
    return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;  // to nearest, ties to even
}

TABMKIT_INLINE Vector multiply_add(Vector sum, const float* left, Vector right) {
    const Bits pair = Bits{} + load<std::uint32_t>(left);
#ifdef __AVX512BF16__
    return _mm512_dpbf16_ps(sum, (__m512bh)right, (__m512bh)pair);
#else  // The same sum, with which tests run this file on any processor.
    return sum + Vector(pair & 0xffff0000) * Vector(Bits(right) & 0xffff0000) +
           Vector(pair << 16) * Vector(Bits(right) << 16);
#endif
}

// Rows 2k and 2k + 1 become row k.
Matrix<const float> pack_rows(Matrix<const float> x, float* scratch) {
    const Index width = x.columns = padded(x.columns);
    for (Index k = 0; k < x.rows; k += 2)
        for (Index j = 0; j < width; j += kLanes) {
            const Bits second = k + 1 < x.rows ? to_bfloat16(load(&x(k + 1, j))) : Bits{};
            store(scratch + k / 2 * width + j, to_bfloat16(load(&x(k, j))) | second << 16);
        }
    return {scratch, divide_up(x.rows, 2), x.columns, width};
}

LeftOperand pack_left(Matrix<const float> x, bool is_transposed, float* scratch) {
    if (is_transposed) return {scratch, 1, pack_rows(x, scratch).stride};
    using Halves = std::uint16_t __attribute__((vector_size(2 * kLanes)));
    const Index words = padded(x.columns) / 2;
    for (Index i = 0; i < x.rows; i++)
        for (Index k = 0; k < x.columns; k += kLanes) {
            const Mask is_inside = Mask(lane_numbers()) < std::int32_t(x.columns - k);
            const Bits values = to_bfloat16(zero_unless(is_inside, load(&x(i, k))));
            store(scratch + i * words + k / 2, __builtin_convertvector(values, Halves));
        }
    return {scratch, words, 1};
}
#else
constexpr Index kValuesPerWord = 1;

TABMKIT_INLINE Vector multiply_add(Vector sum, const float* left, Vector right) {
    return sum + *left * right;
}

// Rows that lie a power of two apart would compete for the same few places in the cache.
Matrix<const float> pack_rows(Matrix<const float> x, float* scratch) {
    for (Index k = 0; k < x.rows; k++)
#pragma GCC unroll 4
        for (Index j = 0; j < kPanelColumns; j += kLanes)
            if (j < x.columns) store(scratch + k * x.columns + j, load(&x(k, j)));
    return {scratch, x.rows, x.columns, x.columns};
}

LeftOperand pack_left(Matrix<const float> x, bool is_transposed, float*) {
    return is_transposed ? LeftOperand{x.data, 1, x.stride} : LeftOperand{x.data, x.stride, 1};
}
#endif

template <int Rows, int Vectors>
TABMKIT_INLINE void multiply_tile(const LeftOperand& left, Index first_row,
                                  const Matrix<const float>& panel, const Matrix<float>& out,
                                  bool accumulate) {
    const Index row_step = left.row_step, word_step = left.word_step, out_stride = out.stride;
    const float *a = left.data + first_row * row_step, *b = panel.data;
    float* const result = &out(first_row, 0);
    Vector sums[Rows][Vectors];
#pragma GCC unroll 8
    for (int i = 0; i < Rows; i++)
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; j++)
            sums[i][j] = accumulate ? load(result + i * out_stride + j * kLanes) : Vector{};
#pragma GCC unroll 2
    for (Index k = panel.rows; k > 0; k--, a += word_step, b += panel.stride)
#pragma GCC unroll 8
        for (int i = 0; i < Rows; i++)
#pragma GCC unroll 4
            for (int j = 0; j < Vectors; j++)
                sums[i][j] = multiply_add(sums[i][j], a + i * row_step, load(b + j * kLanes));
#pragma GCC unroll 8
    for (int i = 0; i < Rows; i++)
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; j++) store(result + i * out_stride + j * kLanes, sums[i][j]);
}

// Covers out's rows from `first_row` with tiles of `Rows`, and what remains with lower ones.
template <int Rows, int Vectors>
void multiply_panel(LeftOperand left, Matrix<const float> panel, Matrix<float> out, bool accumulate,
                    Index first_row = 0) {
    if constexpr (Vectors > 1)
        if (panel.columns < Vectors * kLanes)
            return multiply_panel<Rows, Vectors - 1>(left, panel, out, accumulate, first_row);
    for (; first_row + Rows <= out.rows; first_row += Rows) {
        // Two tiles of four keep the processor busier than one of six and one of two.
        if (Rows > 4 && out.rows - first_row == 8) break;
        multiply_tile<Rows, Vectors>(left, first_row, panel, out, accumulate);
    }
    if constexpr (Rows > 1)
        if (first_row < out.rows)
            multiply_panel<Rows - 1, Vectors>(left, panel, out, accumulate, first_row);
}

void multiply_dense(Matrix<const float> left, Matrix<const float> right, Matrix<float> out,
                    unsigned flags, float* scratch) {
    const bool is_transposed = flags & kTransposeLeft;
    const bool is_worth_packing = kValuesPerWord > 1 || out.rows > 4 * kTileRows;
    const Index n_chunks = divide_up(right.rows, kPanelWords * kValuesPerWord);
    const Index chunk = padded(divide_up(right.rows, n_chunks));
    for (Index i = 0; i < out.rows; i += kBlockRows)
        for (Index k = 0; k < right.rows; k += chunk) {
            const Index rows = smaller(kBlockRows, out.rows - i);
            const Index depth = smaller(chunk, right.rows - k);
            const auto block = is_transposed ? left.slice_rows(k, depth).slice_columns(i, rows)
                                             : left.slice_rows(i, rows).slice_columns(k, depth);
            const auto operand =
                pack_left(block, is_transposed, scratch + kPanelWords * kPanelColumns);
            for (Index j = flags & kUpperOnly ? i : 0; j < out.columns; j += kPanelColumns) {
                const Index columns = smaller(kPanelColumns, out.columns - j);
                const Index height = flags & kUpperOnly ? smaller(rows, j + columns - i) : rows;
                const auto panel = right.slice_rows(k, depth).slice_columns(j, columns);
                multiply_panel<kTileRows, kTileVectors>(
                    operand, is_worth_packing ? pack_rows(panel, scratch) : panel,
                    out.slice_rows(i, height).slice_columns(j, columns),
                    k > 0 || flags & kAccumulate);
            }
        }
}

}  // namespace
}  // namespace tabmkit
