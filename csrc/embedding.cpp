#include "embedding.hpp"

#include <cmath>
#include <cstring>
#include <type_traits>

namespace tabmkit {
namespace {

using Quad = float __attribute__((vector_size(16)));

template <class T>
T read(const float* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

template <class T>
void write(float* to, T value) {
    std::memcpy(to, &value, sizeof value);
}

// Calls work(piece, e), where `piece` has the type in which to take e columns: four at a time if
// they allow it. The commonest widths become constants.
template <class Work>
void in_pieces(Index e, Work work) {
    if (e == 4) return work(Quad{}, std::integral_constant<Index, 4>{});
    if (e == 8) return work(Quad{}, std::integral_constant<Index, 8>{});
    if (e % 4 == 0) return work(Quad{}, e);
    work(float{}, e);
}

template <class T>
constexpr Index kFloatsIn = sizeof(T) / sizeof(float);

}  // namespace

EmbeddingTile::EmbeddingTile(const Layout& layout, Index most_rows) {
    if (layout.most_bins > 0) {
        places.resize(std::size_t(most_rows * layout.n_numeric));
        bins.resize(std::size_t(layout.n_numeric));
    } else {
        x = {most_rows, layout.d_embedded()};
    }
    if (layout.embedding != EmbeddingKind::none) out = {most_rows, layout.d_embedded()};
}

Embedding::Embedding(const Layout& layout, Span<const float> values, const Kernels& kernels)
    : layout_(layout), values_(values), kernels_(kernels) {
    intervals_.assign(std::size_t(layout.n_numeric * layout.most_bins), {0, 1});
    left_edges_.assign(intervals_.size(), NAN);
    lines_ = new_lines();
    for (Index j = 0; j < Index(layout.edges.size()); j++) {
        const auto& edges = layout.edges[j];
        std::copy(edges.begin(), edges.end() - 1, &left_edges_[j * layout.most_bins]);
        for (Index t = 0; t + 1 < Index(edges.size()); t++)
            intervals_[j * layout.most_bins + t] = {edges[t], 1 / (edges[t + 1] - edges[t])};
    }
    if (layout.embedding == EmbeddingKind::cosine) {
        is_wave_ = {1, layout.d_embedded()};
        for (Index c = 0; c < layout.d_embedded(); c++)
            is_wave_.row(0)[c] = c % layout.d_embedding != 0;
    }
}

// A value's bin is how many of the inner edges it has reached. The features' searches take their
// steps together, so that none waits for its last, and without branches, which would mispredict.
void Embedding::find_bins(Span<const float> x, Span<Bin> bins) const {
    const Index most_bins = layout_.most_bins;
    const auto search = [&](Index first, auto count) {
        const float* edges = left_edges_.data() + first * most_bins;
        Index at[count] = {};
        for (Index n = most_bins; n > 1; n -= n / 2)
            for (Index j = 0; j < count; j++)
                at[j] += (n / 2) & -Index(edges[j * most_bins + at[j] + n / 2] <= x[first + j]);
        for (Index j = 0; j < count; j++) bins[first + j] = Bin(at[j]);
    };
    Index first = 0;
    for (; first + 4 <= x.size; first += 4) search(first, std::integral_constant<Index, 4>{});
    for (; first < x.size; first++) search(first, std::integral_constant<Index, 1>{});
}

Buffer Embedding::new_lines() const {
    return {has_bins() ? layout_.n_numeric : 0, layout_.most_bins * 2 * layout_.d_embedding};
}

void Embedding::refresh(Part part) {
    if (layout_.embedding != EmbeddingKind::piecewise) return;
    const Range features = part.of(layout_.n_numeric);
    in_pieces(layout_.d_embedding, [&](auto piece, auto e) {
        using T = decltype(piece);
        for (Index j = features.start; j < features.start + features.size; j++) {
            const Span<const float> edges{layout_.edges[j].data(), Index(layout_.edges[j].size())};
            const auto steps = layout_.steps.in(values_).row(j);
            const auto lines = lines_.row(j);
            for (Index c = 0; c < e; c += kFloatsIn<T>) {
                const T weight = read<T>(&layout_.embedding_weight.in(values_)(0, j * e + c));
                T below = read<T>(&layout_.embedding_bias.in(values_)(0, j * e + c));
                for (Index t = 0; t + 1 < edges.size; t++) {
                    const T step = read<T>(&steps[t * e + c]);
                    write(&lines[2 * t * e + c], below + weight * edges[t]);
                    write(&lines[(2 * t + 1) * e + c], step + weight * (edges[t + 1] - edges[t]));
                    below += step;
                }
            }
        }
    });
}

Waves Embedding::waves() const {
    const auto row = [&](const Tensor& tensor) { return tensor.in(values_).row(0); };
    return {is_wave_.row(0), row(layout_.frequency), row(layout_.phase),
            row(layout_.embedding_weight), row(layout_.embedding_bias)};
}

Matrix<const float> Embedding::forward(Matrix<const float> x, Span<const Index> rows,
                                       Matrix<const Bin> bins, EmbeddingTile& tile) const {
    const Index m = layout_.n_numeric, most_bins = layout_.most_bins;
    const auto lines = lines_.all();
    const auto out = (has_bins() ? tile.out : tile.x).top(rows.size);
    in_pieces(layout_.d_embedding, [&, m, most_bins, lines, intervals = intervals_.data()](
                                       auto piece, auto e) {
        using T = decltype(piece);
        for (Index i = 0; i < rows.size; i++) {
            const auto values = x.row(rows[i]);
            const auto embedded = out.row(i);
            if (most_bins == 0) {
                for (Index j = 0; j < m; j++)
                    for (Index c = 0; c < e; c += kFloatsIn<T>)
                        write(&embedded[j * e + c], values[j] - piece);
                continue;
            }
            if (bins.rows == 0) find_bins(values, {tile.bins.data(), m});
            const auto found =
                bins.rows > 0 ? bins.row(rows[i]) : Span<const Bin>{tile.bins.data(), m};
            const Span<Place> places{&tile.places[i * m], m};
            for (Index j = 0; j < m; j++) {
                const Index bin = found[j];
                const Interval interval = intervals[j * most_bins + bin];
                const float share = (values[j] - interval.left) * interval.inverse_width;
                places[j] = {std::int32_t(bin), share};
                for (Index c = 0; c < e; c += kFloatsIn<T>) {
                    const float* const line = &lines(j, 2 * bin * e + c);
                    write(&embedded[j * e + c], read<T>(line) + read<T>(line + e) * share);
                }
            }
        }
    });
    if (layout_.embedding != EmbeddingKind::cosine) return out;
    kernels_.embed_waves(waves(), out, tile.out.top(rows.size));
    return tile.out.top(rows.size);
}

void Embedding::differentiate_waves(const EmbeddingTile& tile, Matrix<const float> gradient,
                                    Matrix<float> sums) const {
    kernels_.embed_waves_backward(waves(), tile.x.top(gradient.rows), gradient,
                                  {sums.row(0), sums.row(1), sums.row(2), sums.row(3)});
}

void Embedding::add_waves(Matrix<const float> sums, Span<float> gradients) const {
    Index i = 0;
    for (const Tensor* tensor :
         {&layout_.frequency, &layout_.phase, &layout_.embedding_weight, &layout_.embedding_bias})
        kernels_.blend(1, sums.slice_rows(i++, 1), 1, tensor->in(gradients));
}

void Embedding::add_to_lines(const std::vector<Place>& places, Matrix<const float> gradient,
                             Part part, Matrix<float> sums) const {
    constexpr Index kTogether = 4;  // features, whose sums then stay in the first cache
    const Range features = part.of(sums.rows);
    in_pieces(layout_.d_embedding, [=, all = places.data()](auto piece, auto e) {
        using T = decltype(piece);
        const Index end = features.start + features.size;
        for (Index first = features.start; first < end; first += kTogether)
            for (Index i = 0; i < gradient.rows; i++)
                for (Index j = first; j < smaller(first + kTogether, end); j++) {
                    const Place place = all[i * sums.rows + j];
                    for (Index c = 0; c < e; c += kFloatsIn<T>) {
                        const T g = read<T>(&gradient(i, j * e + c));
                        float* const line = &sums(j, 2 * place.bin * e + c);
                        write(line, read<T>(line) + g);
                        write(line + e, read<T>(line + e) + g * place.share);
                    }
                }
    });
}

void Embedding::finish_lines(Matrix<const float> sums, Part part, Span<float> gradients) const {
    const Range features = part.of(sums.rows);
    in_pieces(layout_.d_embedding, [&](auto piece, auto e) {
        using T = decltype(piece);
        for (Index j = features.start; j < features.start + features.size; j++) {
            const Span<const float> edges{layout_.edges[j].data(), Index(layout_.edges[j].size())};
            const auto steps = layout_.steps.in(gradients).row(j);
            const auto lines = sums.row(j);
            for (Index c = 0; c < e; c += kFloatsIn<T>) {
                T above = {}, weight = {};
                for (Index t = edges.size - 2; t >= 0; t--) {
                    const T base = read<T>(&lines[2 * t * e + c]),
                            rise = read<T>(&lines[(2 * t + 1) * e + c]);
                    write(&steps[t * e + c], rise + above);
                    weight += base * edges[t] + rise * (edges[t + 1] - edges[t]);
                    above += base;
                }
                write(&layout_.embedding_weight.in(gradients)(0, j * e + c), weight);
                write(&layout_.embedding_bias.in(gradients)(0, j * e + c), above);
            }
        }
    });
}

}  // namespace tabmkit
