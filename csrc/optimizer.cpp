#include "optimizer.hpp"

#include <cmath>

namespace tabmkit {
namespace {

constexpr Index kPiece = 1 << 12;
constexpr Index kLeastSharedParameters = 1 << 14;
constexpr double kPartsPerThread = 2;
constexpr Index kMostFloatsInWave = 1 << 20;

}  // namespace

Optimizer::Optimizer(const Network& network, Slots slots, OptimizerSettings settings,
                     ThreadPool& pool)
    : kernels_(network.kernels), slots_(slots), settings_(std::move(settings)), pool_(pool) {
    const Layout& layout = network.layout;
    for (const auto& array : {slots.value, slots.gradient, slots.mean, slots.square, slots.average})
        require(array.size == layout.size, "An optimizer's array does not have the layout's size.");
    require(settings_.treatments.size() == layout.tensors.size(),
            "Each tensor needs one treatment.");
    require(settings_.muon_rounds.size() >= 2, "Muon needs at least two rounds.");

    for (std::size_t i = 0; i < layout.tensors.size(); i++) {
        const Tensor& tensor = layout.tensors[i];
        const auto [decay, rows] = settings_.treatments[i];
        require(0 <= rows && rows <= tensor.rows, "Muon's share of a tensor is out of range.");
        if (rows == 0) {
            add_pieces(tensor.offset, tensor.size(), decay, false);
            continue;
        }
        const Index width = padded(tensor.columns);
        for (Index copy = 0; copy < tensor.copies; copy++) {
            const Index offset = tensor.offset + copy * tensor.rows * width;
            const auto first_piece = Index(pieces_.size());
            add_pieces(offset, rows * width, decay, true);
            if (rows > 0)
                matrices_.push_back({rows, tensor.columns, first_piece, Index(pieces_.size())});
            add_pieces(offset + rows * width, (tensor.rows - rows) * width, decay, false);
        }
    }
}

void Optimizer::add_pieces(Index offset, Index size, float weight_decay, bool is_muon) {
    for (Index start = 0; start < size; start += kPiece)
        pieces_.push_back({offset + start, smaller(kPiece, size - start), weight_decay, is_muon});
}

Slots Optimizer::slots_at(Index offset, Index size) const {
    const auto cut = [&](Span<float> all) { return all.slice(offset, size); };
    return {cut(slots_.value), cut(slots_.gradient), cut(slots_.mean), cut(slots_.square),
            cut(slots_.average)};
}

float Optimizer::norm(Index first_piece, Index end_piece) const {
    double square = 0;
    for (Index i = first_piece; i < end_piece; i++) square += pieces_[i].square;
    return float(std::sqrt(square));
}

Orthogonaliser& Optimizer::orthogonaliser(const MuonMatrix& matrix, Index place) {
    if (place == Index(orthogonalisers_.size())) orthogonalisers_.emplace_back();
    for (Orthogonaliser& known : orthogonalisers_[place])
        if (known.fits(matrix.rows, matrix.columns)) return known;
    return orthogonalisers_[place].emplace_back(kernels_, settings_.muon_rounds, matrix.rows,
                                                matrix.columns);
}

void Optimizer::run(Index step, float rate_factor) {
    const Index n_threads = slots_.value.size > kLeastSharedParameters ? pool_.fair_share() : 1;
    const Index n_pieces = Index(pieces_.size()),
                n_parts = n_threads > 1 ? smaller(4 * n_threads, n_pieces) : 1;
    const auto for_each_piece = [&](auto work) {
        pool_.run(n_parts, [&](Index task, Index) {
            const Range own = Part{task, n_parts}.of(n_pieces);
            for (Index i = own.start; i < own.start + own.size; i++)
                work(pieces_[i], slots_at(pieces_[i].offset, pieces_[i].size));
        });
    };
    const auto measure = [&](Piece& piece, const Slots& slots) {
        piece.square = kernels_.dot(slots.gradient, slots.gradient);
    };

    const double count = double(step) + 1;
    Update common{};
    common.gradient_scale = 1;
    if (settings_.gradient_clip > 0) {
        for_each_piece(measure);
        common.gradient_scale = 1 / std::max(norm(0, n_pieces) / settings_.gradient_clip, 1.f);
    }
    common.rate = rate_factor * settings_.learning_rate;
    common.mean_correction = float(1 / (1 - std::pow(kAdamBeta1, count)));
    common.square_correction = float(1 / (1 - std::pow(kAdamBeta2, count)));
    // The horizon starts short, so that the average soon forgets the untrained weights.
    if (settings_.average_steps > 0)
        common.average_share = float(1 / std::min(double(settings_.average_steps), 1 + count / 5));

    for_each_piece([&](Piece& piece, const Slots& slots) {
        Update update = common;
        update.weight_decay = piece.weight_decay;
        if (!piece.is_muon) return kernels_.adamw(update, slots);
        kernels_.muon_direction(update, slots);
        measure(piece, slots);
    });

    // Matrices go through their stages together where there are threads to keep busy, and memory.
    common.rate *= settings_.muon_rate_ratio;
    for (std::size_t first = 0, end = 0; first < matrices_.size(); first = end) {
        Index n_floats = 0;
        do n_floats += matrices_[end].rows * matrices_[end].columns;
        while (++end < matrices_.size() && n_threads > 1 && n_floats < kMostFloatsInWave);
        run_muon({&matrices_[first], Index(end - first)}, common, n_threads);
    }
}

void Optimizer::run_muon(Span<const MuonMatrix> matrices, Update update, Index n_threads) {
    struct Task {
        const MuonMatrix& matrix;
        Orthogonaliser& orthogonaliser;
        Part part;
    };
    const auto cost = [](const MuonMatrix& m) {
        return double(m.rows * m.columns) * double(smaller(m.rows, m.columns));
    };
    double total = 0;
    for (Index i = 0; i < matrices.size; i++) total += cost(matrices[i]);
    std::vector<Task> tasks;
    for (Index i = 0; i < matrices.size; i++) {
        const double wanted =
            n_threads > 1 ? kPartsPerThread * double(n_threads) * cost(matrices[i]) / total : 1;
        const Index n_parts = std::clamp<Index>(Index(std::ceil(wanted)), 1,
                                                divide_up(matrices[i].rows, kLineFloats));
        for (Index part = 0; part < n_parts; part++)
            tasks.push_back({matrices[i], orthogonaliser(matrices[i], i), {part, n_parts}});
    }
    const Index n_stages = tasks[0].orthogonaliser.n_stages();
    for (Index stage = 0; stage < n_stages; stage++)
        pool_.run(Index(tasks.size()), [&](Index task, Index) {
            const auto& [matrix, orthogonaliser, part] = tasks[task];
            const Piece& piece = pieces_[matrix.first_piece];
            const Index width = padded(matrix.columns);
            orthogonaliser.run(stage, part,
                               {&slots_.gradient[piece.offset], matrix.rows, width, width},
                               norm(matrix.first_piece, matrix.end_piece));
            if (stage + 1 < n_stages) return;
            const auto [first, n] = part.of(matrix.rows, kLineFloats);
            Update own = update;
            own.weight_decay = piece.weight_decay;
            kernels_.muon_apply(own, slots_at(piece.offset + first * width, n * width));
        });
}

}  // namespace tabmkit
