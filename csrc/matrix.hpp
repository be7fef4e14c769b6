// Views of memory that carry their extents, and check them unless NDEBUG is defined.
#pragma once

#include <cassert>
#include <cstddef>

// The kernels are compiled once for each instruction set. What they share with the other files
// must be inlined, or the linker could hand an AVX-512 copy to a processor without it.
#define TABMKIT_INLINE inline __attribute__((always_inline))

namespace tabmkit {

using Index = std::ptrdiff_t;

// One cache line, and the widest vector. Rows are padded to it, so no kernel has a ragged end.
constexpr Index kLineFloats = 16;

TABMKIT_INLINE Index divide_up(Index a, Index b) { return (a + b - 1) / b; }
TABMKIT_INLINE Index padded(Index n) { return divide_up(n, kLineFloats) * kLineFloats; }
TABMKIT_INLINE Index smaller(Index a, Index b) { return a < b ? a : b; }

TABMKIT_INLINE Index within(Index start, [[maybe_unused]] Index n, [[maybe_unused]] Index size) {
    assert(0 <= start && 0 <= n && start + n <= size);
    return start;
}

template <class T>
struct Span {
    T* data;
    Index size;

    TABMKIT_INLINE T& operator[](Index i) const { return data[within(i, 1, size)]; }
    TABMKIT_INLINE Span slice(Index start, Index n) const {
        return {data + within(start, n, size), n};
    }
    TABMKIT_INLINE operator Span<const T>() const { return {data, size}; }
};

template <class T>
struct Matrix {
    T* data;
    Index rows, columns, stride;

    TABMKIT_INLINE Span<T> row(Index i) const {
        return {data + within(i, 1, rows) * stride, columns};
    }
    TABMKIT_INLINE T& operator()(Index i, Index j) const { return row(i)[j]; }
    TABMKIT_INLINE Matrix slice_rows(Index start, Index n) const {
        return {data + within(start, n, rows) * stride, n, columns, stride};
    }
    TABMKIT_INLINE Matrix slice_columns(Index start, Index n) const {
        return {data + within(start, n, columns), rows, n, stride};
    }
    TABMKIT_INLINE operator Matrix<const T>() const { return {data, rows, columns, stride}; }
};

}  // namespace tabmkit
