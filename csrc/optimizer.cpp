#include "optimizer.hpp"

#include <cmath>

namespace tabmkit {
namespace {

constexpr Index kPiece = 1 << 12;
constexpr Index kLeastSharedParameters = 1 << 14;
constexpr double kPartsPerThread = 2;  // where matrices of several shapes must even out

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
        const auto [muon_decay, rows, adamw_decay] = settings_.treatments[i];
        require(0 <= rows && rows <= tensor.rows, "Muon's share of a tensor is out of range.");
        if (rows == 0) {
            add_pieces(tensor.offset, tensor.size(), adamw_decay, false);
            continue;
        }
        const Index width = padded(tensor.columns);
        for (Index copy = 0; copy < tensor.copies; copy++) {
            const Index offset = tensor.offset + copy * tensor.rows * width;
            const auto first_piece = Index(pieces_.size());
            add_pieces(offset, rows * width, muon_decay, true);
            if (rows > 0)
                matrices_.push_back({rows, tensor.columns, first_piece, Index(pieces_.size())});
            add_pieces(offset + rows * width, (tensor.rows - rows) * width, adamw_decay, false);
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

    // Matrices of one shape go to the threads whole, as long as there is one for each thread.
    common.rate *= settings_.muon_rate_ratio;
    std::vector<MuonMatrix> whole, shared;
    for (auto first = matrices_.begin(), end = first; first != matrices_.end(); first = end) {
        end = std::find_if(first, matrices_.end(), [&](const MuonMatrix& other) {
            return other.rows != first->rows || other.columns != first->columns;
        });
        whole.insert(whole.end(), first + (end - first) % n_threads, end);
        shared.insert(shared.end(), first, first + (end - first) % n_threads);
    }
    orthogonalisers_.resize(
        std::max({orthogonalisers_.size(), std::size_t(pool_.size()), shared.size()}));
    pool_.run(
        Index(whole.size()),
        [&](Index task, Index seat) {
            Orthogonaliser& own = orthogonaliser(whole[task], seat);
            for (Index stage = 0; stage < own.n_stages(); stage++)
                run_stage(whole[task], own, stage, {}, common);
        },
        n_threads > 1);
    if (!shared.empty()) share_matrices({shared.data(), Index(shared.size())}, common, n_threads);
}

void Optimizer::run_stage(const MuonMatrix& matrix, Orthogonaliser& orthogonaliser, Index stage,
                          Part part, Update update) {
    pool_.throw_if_interrupted();
    const Piece& piece = pieces_[matrix.first_piece];
    const Index width = padded(matrix.columns);
    orthogonaliser.run(stage, part, {&slots_.gradient[piece.offset], matrix.rows, width, width},
                       norm(matrix.first_piece, matrix.end_piece));
    if (stage + 1 < orthogonaliser.n_stages()) return;
    const auto [first, n] = part.of(matrix.rows, kLineFloats);
    update.weight_decay = piece.weight_decay;
    kernels_.muon_apply(update, slots_at(piece.offset + first * width, n * width));
}

// The matrices go through their stages together, each cut into parts by its share of the work.
void Optimizer::share_matrices(Span<const MuonMatrix> matrices, Update update, Index n_threads) {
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
        const double wanted = double(n_threads) * cost(matrices[i]) / total *
                              (matrices.size > 1 ? kPartsPerThread : 1);
        const Index n_parts = std::clamp<Index>(Index(std::ceil(wanted)), 1,
                                                divide_up(matrices[i].rows, kLineFloats));
        for (Index part = 0; part < n_parts; part++)
            tasks.push_back({matrices[i], orthogonaliser(matrices[i], i), {part, n_parts}});
    }
    for (Index stage = 0; stage < tasks[0].orthogonaliser.n_stages(); stage++)
        pool_.run(Index(tasks.size()), [&](Index i, Index) {
            run_stage(tasks[i].matrix, tasks[i].orthogonaliser, stage, tasks[i].part, update);
        });
}

}  // namespace tabmkit
