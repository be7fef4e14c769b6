#include "one_hot.hpp"

#include <utility>

namespace tabmkit {

void OneHot::forward(Span<const Code> codes, Index member, Span<float> z) {
    const Block& first = layout_.layers[0];
    rows_.resize(std::size_t(codes.size));
    scales_.resize(std::size_t(codes.size), 1);
    Index n = 0;
    bool is_valid = true;
    const Index *sizes = layout_.cardinalities.data(), *firsts = layout_.first_level_rows.data();
    // Without branches, which flags that are set at random would mispredict.
    for (Index feature = 0; feature < codes.size; feature++) {
        const Index code = codes[feature];
        is_valid &= std::size_t(code + 1) <= std::size_t(sizes[feature]);
        rows_[n] = std::int32_t(firsts[feature] + code);
        n += code >= 0;
    }
    if (!is_valid) throw std::out_of_range("A code is out of range.");
    if (first.r.exists()) {
        const auto r = first.r.in(values_, member).row(0);
        for (Index i = 0; i < n; i++) scales_[i] = r[rows_[i]];
    }
    kernels_.add_rows(first.weight.in(values_, member), {rows_.data(), n}, {scales_.data(), n}, z);
}

void OneHot::backward(Index feature, Matrix<const Code> codes, Span<const Index> rows, Index member,
                      Matrix<const float> z_gradient, Span<float> gradients) {
    const Block& first = layout_.layers[0];
    const Index n_levels = layout_.cardinalities[feature];
    if (Index(last_row_of_level_.size()) <= n_levels)
        last_row_of_level_.resize(std::size_t(n_levels + 1), -1);
    for (auto* list : {&previous_row_, &rows_, &levels_}) list->resize(std::size_t(rows.size));

    // Chains the rows of each level together, so that each level's gradient is written once.
    // The chains are indexed by code + 1.
    Index n_met = 0;
    for (Index i = 0; i < rows.size; i++) {
        const Index chain = checked_index(Index{codes(rows[i], feature)} + 1, n_levels + 1,
                                          "A code is out of range.");
        previous_row_[i] = std::exchange(last_row_of_level_[chain], std::int32_t(i));
        levels_[n_met] = std::int32_t(chain - 1);
        n_met += (previous_row_[i] < 0) & (chain > 0);
    }
    last_row_of_level_[0] = -1;

    const auto weight = first.weight.in(values_, member);
    const auto total = first.weight.in(gradients, member);
    for (Index i = 0; i < n_met; i++) {
        Index n = 0;
        for (auto row = std::exchange(last_row_of_level_[levels_[i] + 1], -1); row >= 0;
             row = previous_row_[row])
            rows_[n++] = row;
        const Index place = layout_.first_level_rows[feature] + levels_[i];
        const float r = first.r.exists() ? first.r.in(values_, member)(0, place) : 1;
        const float at_r = kernels_.add_rows_backward(z_gradient, {rows_.data(), n}, r,
                                                      weight.row(place), total.row(place));
        if (first.r.exists()) first.r.in(gradients, member)(0, place) += at_r;
    }
}

}  // namespace tabmkit
