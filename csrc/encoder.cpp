#include "encoder.hpp"

#include <cmath>

namespace tabmkit {
namespace {

// Columns are read one at a time, which is quick only while their rows stay in the cache.
constexpr Index kBlockRows = 128, kTogether = 8;

// The last of the first n values that is at most x, or the first if none is.
template <class T>
Index last_at_most(const std::vector<T>& sorted, Index n, T x) {
    Index at = 0;
    for (; n > 1; n -= n / 2) at += (n / 2) & -Index(sorted[at + n / 2] <= x);
    return at;
}

double argument(const Curve& curve, Span<const double> numbers) {
    const double a = numbers[curve.columns.front()], b = numbers[curve.columns.back()];
    if (curve.columns.size() == 1) return a;
    if (curve.balance == 0) return a - b;
    const double top = a < 0 ? 0 : a;  // which keeps a NaN
    return top / (top + curve.balance * (b < 0 ? 0 : b));
}

// The rows' searches take their steps together, so that none waits for its last.
void follow(const Curve& curve, Matrix<const double> numbers, Matrix<float> out) {
    const double *knots = curve.knots.data(), *values = curve.values.data();
    const Index last = Index(curve.knots.size()) - 1;
    for (Index start = 0; start < numbers.rows; start += kTogether) {
        const Index n_rows = smaller(kTogether, numbers.rows - start);
        double x[kTogether] = {};
        Index at[kTogether] = {};
        for (Index i = 0; i < n_rows; i++) x[i] = argument(curve, numbers.row(start + i));
        for (Index n = last; n > 1; n -= n / 2)
            for (Index i = 0; i < kTogether; i++)
                at[i] += (n / 2) & -Index(knots[at[i] + n / 2] <= x[i]);
        for (Index i = 0; i < n_rows; i++) {
            const Index j = at[i];
            const double slope = (values[j + 1] - values[j]) / (knots[j + 1] - knots[j]);
            // A knot has its own value, even where the slope overflows.
            const double value = std::isnan(x[i])      ? curve.if_missing
                                 : x[i] >= knots[last] ? values[last]
                                 : x[i] <= knots[j]    ? values[j]
                                                       : slope * (x[i] - knots[j]) + values[j];
            out(start + i, 0) = float(value);
        }
    }
}

const float* look_up(const Lookup& lookup, Span<const Code> codes) {
    std::uint64_t key = 0;
    for (const Index column : lookup.columns)
        key = (key << 32) + std::uint64_t(std::int64_t{codes[column]} + 1);
    const Index n_keys = Index(lookup.keys.size());
    const Index i = last_at_most(lookup.keys, n_keys, std::int64_t(key));
    return lookup.values.data() + (lookup.keys[i] == std::int64_t(key) ? i : n_keys) * lookup.width;
}

}  // namespace

void Encoder::add(Curve curve) {
    require(curve.knots.size() >= 2 && curve.values.size() == curve.knots.size(),
            "A curve needs at least two knots, and a value for each.");
    require(!curve.columns.empty(), "A curve needs a column.");
    curves_.push_back(std::move(curve));
    n_numeric_++;
}

void Encoder::add(Lookup lookup) {
    require(!lookup.keys.empty() && lookup.width >= 0 &&
                Index(lookup.values.size()) ==
                    checked_size(Index(lookup.keys.size()) + 1, lookup.width),
            "A lookup needs a row for each key, and one for unknown keys.");
    lookups_.push_back(std::move(lookup));
    n_numeric_ += lookups_.back().width;
}

void Encoder::add(Flag flag) { flags_.push_back(flag); }

void Encoder::add(Levels levels) {
    require(!levels.codes.empty(), "A category needs a code for unseen levels.");
    levels_.push_back(std::move(levels));
}

void Encoder::transform(Matrix<const double> numbers, Matrix<const Code> codes,
                        Matrix<float> numeric, Matrix<Code> categorical) const {
    constexpr const char* kNoColumn = "The encoder reads a column that the table lacks.";
    require(codes.rows == numbers.rows && numeric.rows == numbers.rows &&
                categorical.rows == numbers.rows && numeric.columns == n_numeric_ &&
                categorical.columns == Index(flags_.size() + levels_.size()),
            "The table or the inputs do not have the encoder's shape.");
    for (Index start = 0; start < numbers.rows; start += kBlockRows) {
        const Index end = smaller(start + kBlockRows, numbers.rows);
        Index place = 0;
        for (const Curve& curve : curves_) {
            for (const Index column : curve.columns)
                checked_index(column, numbers.columns, kNoColumn);
            follow(curve, numbers.slice_rows(start, end - start),
                   numeric.slice_rows(start, end - start).slice_columns(place++, 1));
        }
        for (const Lookup& lookup : lookups_) {
            for (const Index column : lookup.columns)
                checked_index(column, codes.columns, kNoColumn);
            for (Index i = start; i < end; i++)
                std::copy_n(look_up(lookup, codes.row(i)), lookup.width,
                            numeric.row(i).slice(place, lookup.width).data);
            place += lookup.width;
        }
        place = 0;
        for (const Flag& flag : flags_) {
            const Index column = checked_index(flag.column, numbers.columns, kNoColumn);
            for (Index i = start; i < end; i++) {
                const double x = numbers(i, column);
                categorical(i, place) = flag.codes[std::isnan(x) ? 2 : x > flag.threshold];
            }
            place++;
        }
        for (const Levels& levels : levels_) {
            const Index column = checked_index(levels.column, codes.columns, kNoColumn);
            const Index size = Index(levels.codes.size());
            for (Index i = start; i < end; i++) {
                const Index code = codes(i, column) == -1 ? size - 1 : codes(i, column);
                categorical(i, place) =
                    levels.codes[checked_index(code, size, "A level is out of range.")];
            }
            place++;
        }
    }
}

}  // namespace tabmkit
