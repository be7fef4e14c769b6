// Clipping, AdamW, Muon and the running average of the weights.
#pragma once

#include <deque>
#include <vector>

#include "muon.hpp"
#include "thread_pool.hpp"

namespace tabmkit {

// Muon takes the first `muon_rows` rows of each of a tensor's matrices, and AdamW the others.
struct Treatment {
    float muon_decay;
    Index muon_rows;
    float adamw_decay;
};

struct OptimizerSettings {
    std::vector<Treatment> treatments;  // one for each of the layout's tensors
    float learning_rate, gradient_clip;
    Index average_steps;
    std::vector<Round> muon_rounds;
    float muon_rate_ratio;
};

class Optimizer {
  public:
    Optimizer(const Network& network, Slots slots, OptimizerSettings settings, ThreadPool& pool);

    // Takes step number `step`, counted from 0, and uses up the gradients.
    void run(Index step, float rate_factor);

  private:
    // Some parameters of one tensor. They are cut by the layout alone, so sums over them are too.
    struct Piece {
        Index offset, size;
        float weight_decay;
        bool is_muon;
        double square = 0;  // of the norm of its gradient, and then of Muon's direction
    };
    struct MuonMatrix {
        Index rows, columns, first_piece, end_piece;
    };

    void add_pieces(Index offset, Index size, float weight_decay, bool is_muon);
    Slots slots_at(Index offset, Index size) const;
    float norm(Index first_piece, Index end_piece) const;
    Orthogonaliser& orthogonaliser(const MuonMatrix& matrix, Index place);
    void run_stage(const MuonMatrix& matrix, Orthogonaliser& orthogonaliser, Index stage, Part part,
                   Update update);
    void share_matrices(Span<const MuonMatrix> matrices, Update update, Index n_threads);

    const Kernels& kernels_;
    const Slots slots_;
    const OptimizerSettings settings_;
    ThreadPool& pool_;
    std::vector<Piece> pieces_;
    std::vector<MuonMatrix> matrices_;
    std::deque<std::deque<Orthogonaliser>> orthogonalisers_;  // by seat, or by shared matrix
};

}  // namespace tabmkit
