// Aligned memory, checks that raise Python errors, and moving matrices about.
#pragma once

#include <algorithm>
#include <memory>
#include <new>
#include <stdexcept>

#include "matrix.hpp"

namespace tabmkit {

inline void require(bool condition, const char* message) {
    if (!condition) throw std::invalid_argument(message);
}

inline Index checked_index(Index index, Index size, const char* message) {
    if (index < 0 || index >= size) throw std::out_of_range(message);
    return index;
}

// A count of floats. The limit is far above any memory, and far below an overflow.
inline Index checked_size(Index a, Index b) {
    constexpr Index kMost = Index{1} << 44;
    if (a > kMost || b > kMost || (b > 0 && a > kMost / b)) throw std::bad_alloc();
    return a * b;
}

struct Range {
    Index start, size;
};

// One of several about equal parts of some work.
struct Part {
    Index number = 0, count = 1;

    // Its share of n things, cut at multiples of `unit`.
    Range of(Index n, Index unit = 1) const {
        const auto start = [&](Index i) {
            return smaller(divide_up(n, unit) * i / count * unit, n);
        };
        return {start(number), start(number + 1) - start(number)};
    }
};

// A matrix of zeros that owns its memory, with padded rows.
class Buffer {
  public:
    Buffer() = default;
    // An odd number of cache lines from row to row spreads a column over the whole cache.
    Buffer(Index rows, Index columns)
        : view_{nullptr, rows, padded(columns), padded(columns) | kLineFloats} {
        const auto size = std::size_t(checked_size(rows, view_.stride) + kLineFloats);
        memory_ = std::make_unique<float[]>(size);
        void* start = memory_.get();
        std::size_t room = size * sizeof(float);
        view_.data = static_cast<float*>(std::align(kLineFloats * sizeof(float), 0, start, room));
    }

    Matrix<float> all() const { return view_; }
    Matrix<float> top(Index rows) const { return view_.slice_rows(0, rows); }
    Matrix<float> corner(Index rows, Index columns) const {
        return top(rows).slice_columns(0, padded(columns));
    }
    Span<float> row(Index i) const { return view_.row(i); }

  private:
    std::unique_ptr<float[]> memory_;
    Matrix<float> view_{};
};

template <class From, class To>
void copy(Span<From> x, Span<To> out) {
    std::copy_n(x.data, x.size, out.slice(0, x.size).data);
}

inline void fill(Span<float> x, float value) { std::fill_n(x.data, x.size, value); }

inline void fill(Matrix<float> x, float value) {
    for (Index i = 0; i < x.rows; i++) fill(x.row(i), value);
}

// Brings rows that lie anywhere in a large table into the cache, many at a time. It reads them,
// since processors drop prefetches that come this fast.
template <class T>
void fetch(Matrix<const T> table, Span<const Index> rows) {
    constexpr Index kPerLine = kLineFloats * sizeof(float) / sizeof(T);
    if (table.rows == 0 || table.columns == 0) return;
    for (Index i = 0; i < rows.size; i++) {
        const volatile T* const row = table.row(rows[i]).data;
        for (Index j = 0; j < table.columns - 1; j += kPerLine) static_cast<void>(T(row[j]));
        static_cast<void>(T(row[table.columns - 1]));
    }
}

// Writes x.T into the top left corner of out.
void transpose(Matrix<const float> x, Matrix<float> out);

// Copies what lies right of the diagonal lines in a padded square's first rows to below them.
void mirror_upper(Matrix<float> square, Index n_rows);

}  // namespace tabmkit
