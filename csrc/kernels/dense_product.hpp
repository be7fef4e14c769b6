// The matrix product: a panel of the right operand stays in the first cache while tiles of the
// result, sized to the registers, are summed.
#pragma once

#include "../kernels.hpp"
#include "formats.hpp"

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

static_assert(kPanelWords * (kPanelColumns + kBlockRows + kLineFloats) <= kProductScratchFloats);

// Rows 2k and 2k + 1 become row k.
template <class Format>
Matrix<const float> pair_rows(Format format, bool is_left, Matrix<const float> x, float* scratch) {
    x.columns = padded(x.columns);
    const Index stride = is_left ? x.columns | kLineFloats : x.columns;
    for (Index k = 0; k < x.rows; k += 2)
        for (Index j = 0; j < x.columns; j += kLanes) {
            const Bits second =
                k + 1 < x.rows ? format.encode(load(&x(k + 1, j)), is_left) : Bits{};
            store(scratch + k / 2 * stride + j,
                  format.encode(load(&x(k, j)), is_left) | second << 16);
        }
    return {scratch, divide_up(x.rows, 2), x.columns, stride};
}

template <class Format>
LeftOperand pack_left(Format format, Matrix<const float> x, bool is_transposed, float* scratch) {
    if (is_transposed) return {scratch, 1, pair_rows(format, true, x, scratch).stride};
    const Index words = padded(x.columns) / 2;
    const Mask lanes = Mask(lane_numbers());
    for (Index i = 0; i < x.rows; i++)
        for (Index k = 0; k < x.columns; k += kLanes) {
            const Vector values = zero_unless(lanes < std::int32_t(x.columns - k), load(&x(i, k)));
            store(scratch + i * words + k / 2, low_halves(format.encode(values, true)));
        }
    return {scratch, words, 1};
}

template <class Format>
Matrix<const float> pack_panel(Format format, Matrix<const float> x, Index, float* scratch) {
    return pair_rows(format, false, x, scratch);
}

[[maybe_unused]] LeftOperand pack_left(Float32, Matrix<const float> x, bool is_transposed, float*) {
    return is_transposed ? LeftOperand{x.data, 1, x.stride} : LeftOperand{x.data, x.stride, 1};
}

// Rows that lie a power of two apart would compete for the same few places in the cache.
[[maybe_unused]] Matrix<const float> pack_panel(Float32, Matrix<const float> x, Index n_uses,
                                                float* scratch) {
    if (n_uses <= 4 * kTileRows) return x;
    for (Index k = 0; k < x.rows; k++)
#pragma GCC unroll 4
        for (Index j = 0; j < kPanelColumns; j += kLanes)
            if (j < x.columns) store(scratch + k * x.columns + j, load(&x(k, j)));
    return {scratch, x.rows, x.columns, x.columns};
}

template <int Rows, int Vectors, class Format>
TABMKIT_INLINE void multiply_tile(const Format& format, const LeftOperand& left, Index first_row,
                                  const Matrix<const float>& panel, const Matrix<float>& out,
                                  bool accumulate) {
    const Index row_step = left.row_step, word_step = left.word_step, out_stride = out.stride;
    const float *a = left.data + first_row * row_step, *b = panel.data;
    float* const result = &out(first_row, 0);
    typename Format::Sum sums[Rows][Vectors];
#pragma GCC unroll 8
    for (int i = 0; i < Rows; i++)
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; j++)
            sums[i][j] = format.start(result + i * out_stride + j * kLanes, accumulate);
#pragma GCC unroll 2
    for (Index k = panel.rows; k > 0; k--, a += word_step, b += panel.stride)
#pragma GCC unroll 8
        for (int i = 0; i < Rows; i++)
#pragma GCC unroll 4
            for (int j = 0; j < Vectors; j++)
                sums[i][j] =
                    Format::multiply_add(sums[i][j], a + i * row_step, load(b + j * kLanes));
#pragma GCC unroll 8
    for (int i = 0; i < Rows; i++)
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; j++) {
            float* const place = result + i * out_stride + j * kLanes;
            store(place, format.finish(sums[i][j], place, accumulate));
        }
}

// Covers out's rows from `first_row` with tiles of `Rows`, and what remains with lower ones.
template <int Rows, int Vectors, class Format>
void multiply_panel(const Format& format, LeftOperand left, Matrix<const float> panel,
                    Matrix<float> out, bool accumulate, Index first_row = 0) {
    if constexpr (Vectors * kLanes > kLineFloats)
        if (panel.columns < Vectors * kLanes)
            return multiply_panel<Rows, Vectors - 1>(format, left, panel, out, accumulate,
                                                     first_row);
    for (; first_row + Rows <= out.rows; first_row += Rows) {
        // Two tiles of four keep the processor busier than one of six and one of two.
        if (Rows > 4 && out.rows - first_row == 8) break;
        multiply_tile<Rows, Vectors>(format, left, first_row, panel, out, accumulate);
    }
    if constexpr (Rows > 1)
        if (first_row < out.rows)
            multiply_panel<Rows - 1, Vectors>(format, left, panel, out, accumulate, first_row);
}

template <class Format>
void multiply_dense(const Format& format, Matrix<const float> left, Matrix<const float> right,
                    Matrix<float> out, unsigned flags, float* scratch) {
    const bool is_transposed = flags & kTransposeLeft;
    const Index n_chunks = divide_up(right.rows, kPanelWords * Format::kValuesPerWord);
    const Index chunk = padded(divide_up(right.rows, n_chunks));
    for (Index i = 0; i < out.rows; i += kBlockRows)
        for (Index k = 0; k < right.rows; k += chunk) {
            const Index rows = smaller(kBlockRows, out.rows - i);
            const Index depth = smaller(chunk, right.rows - k);
            const auto block = is_transposed ? left.slice_rows(k, depth).slice_columns(i, rows)
                                             : left.slice_rows(i, rows).slice_columns(k, depth);
            const auto operand =
                pack_left(format, block, is_transposed, scratch + kPanelWords * kPanelColumns);
            for (Index j = flags & kUpperOnly ? i : 0; j < out.columns; j += kPanelColumns) {
                const Index columns = smaller(kPanelColumns, out.columns - j);
                const Index height =
                    flags & kUpperOnly ? smaller(rows, padded(j + columns - i)) : rows;
                const auto panel = right.slice_rows(k, depth).slice_columns(j, columns);
                multiply_panel<kTileRows, kTileVectors>(
                    format, operand, pack_panel(format, panel, out.rows, scratch),
                    out.slice_rows(i, height).slice_columns(j, columns),
                    k > 0 || flags & kAccumulate);
            }
        }
}

}  // namespace
}  // namespace tabmkit
