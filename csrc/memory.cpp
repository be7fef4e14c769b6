#include "memory.hpp"

#include <cstring>

namespace tabmkit {
namespace {

using Quad = float __attribute__((vector_size(16)));

Quad zip_low(Quad a, Quad b) { return Quad{a[0], b[0], a[1], b[1]}; }
Quad zip_high(Quad a, Quad b) { return Quad{a[2], b[2], a[3], b[3]}; }

TABMKIT_INLINE void transpose_four(const float* x, Index x_stride, float* out, Index out_stride) {
    Quad rows[4];
    for (Index i = 0; i < 4; i++) std::memcpy(&rows[i], x + i * x_stride, sizeof(Quad));
    const Quad low_even = zip_low(rows[0], rows[2]), low_odd = zip_low(rows[1], rows[3]);
    const Quad high_even = zip_high(rows[0], rows[2]), high_odd = zip_high(rows[1], rows[3]);
    const Quad columns[4] = {zip_low(low_even, low_odd), zip_high(low_even, low_odd),
                             zip_low(high_even, high_odd), zip_high(high_even, high_odd)};
    for (Index j = 0; j < 4; j++) std::memcpy(out + j * out_stride, &columns[j], sizeof(Quad));
}

}  // namespace

void transpose(Matrix<const float> x, Matrix<float> out) {
    const Index rows = x.rows / 4 * 4, columns = x.columns / 4 * 4;
    for (Index band = 0; band < rows; band += kLineFloats)
        for (Index j = 0; j < columns; j += 4)
            for (Index i = band; i < smaller(band + kLineFloats, rows); i += 4)
                transpose_four(&x(i, j), x.stride, &out(j, i), out.stride);
    for (Index i = 0; i < x.rows; i++)
        for (Index j = i < rows ? columns : 0; j < x.columns; j++) out(j, i) = x(i, j);
}

void mirror_upper(Matrix<float> square, Index n_rows) {
    for (Index i = 0; i < n_rows; i += kLineFloats) {
        const Index next = i + kLineFloats, rest = square.rows - next;
        transpose(square.slice_rows(i, kLineFloats).slice_columns(next, rest),
                  square.slice_rows(next, rest).slice_columns(i, kLineFloats));
    }
}

}  // namespace tabmkit
