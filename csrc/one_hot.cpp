#include "one_hot.hpp"

#include <utility>

namespace tabmkit {

void OneHot::take(Matrix<const Code> codes, Span<const Index> rows) {
    columns_.items.resize(std::size_t(rows.size * codes.columns));
    columns_.starts.resize(std::size_t(rows.size + 1));
    const Index *sizes = layout_.cardinalities.data(), *firsts = layout_.first_level_rows.data();
    Index n = 0;
    bool is_valid = true;
    for (Index i = 0; i < rows.size; columns_.starts[++i] = n)
        // Without branches, which flags that are set at random would mispredict.
        for (Index feature = 0; feature < codes.columns; feature++) {
            const Index code = codes(rows[i], feature);
            is_valid &= std::size_t(code + 1) <= std::size_t(sizes[feature]);
            columns_.items[n] = std::int32_t(firsts[feature] + code);
            n += code >= 0;
        }
    if (!is_valid) throw std::out_of_range("A code is out of range.");
}

void OneHot::forward(Index member, Matrix<float> z) const {
    const Block& first = layout_.layers[0];
    const auto r = first.r.exists() ? first.r.in(values_, member).row(0) : Span<const float>{};
    const auto weight = first.weight.in(values_, member);
    for (Index i = 0; i < z.rows; i++) kernels_.add_rows(weight, columns_[i], r, z.row(i));
}

// A counting sort, over the columns that are met.
void OneHot::sort_into(RowsByColumn& sorted) {
    const Index n_rows = Index(columns_.starts.size()) - 1, n_set = columns_.starts.back();
    counts_.resize(std::size_t(layout_.layers[0].weight.rows));
    sorted.columns.resize(std::size_t(n_set));
    sorted.rows.items.resize(std::size_t(n_set));
    sorted.rows.starts.reserve(std::size_t(n_set + 1));  // Nothing may throw while counts are set.
    std::size_t n_met = 0;
    for (Index i = 0; i < n_set; i++) {
        const auto column = sorted.columns[n_met] = columns_.items[i];
        n_met += counts_[column]++ == 0;
    }
    sorted.columns.resize(n_met);
    auto& starts = sorted.rows.starts;
    starts.assign(1, 0);
    for (const auto column : sorted.columns)
        starts.push_back(starts.back() + std::exchange(counts_[column], starts.back()));
    for (Index row = 0; row < n_rows; row++) {
        const auto set = columns_[row];
        for (Index i = 0; i < set.size; i++)
            sorted.rows.items[counts_[set[i]]++] = std::int32_t(row);
    }
    for (const auto column : sorted.columns) counts_[column] = 0;
}

void RowsByColumn::add_gradients(const Layout& layout, Span<const float> values,
                                 const Kernels& kernels, Index member,
                                 Matrix<const float> z_gradient, Part part,
                                 Span<float> gradients) const {
    const Block& first = layout.layers[0];
    const auto weight = first.weight.in(values, member);
    const auto total = first.weight.in(gradients, member);
    for (Index i = 0; i < Index(columns.size()); i++) {
        const auto column = columns[i];
        if (part.count > 1 && column % std::int32_t(part.count) != part.number) continue;
        const float r = first.r.exists() ? first.r.in(values, member)(0, column) : 1;
        const float at_r = kernels.add_rows_backward(z_gradient, rows[i], r, weight.row(column),
                                                     total.row(column));
        if (first.r.exists()) first.r.in(gradients, member)(0, column) += at_r;
    }
}

}  // namespace tabmkit
