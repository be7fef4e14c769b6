// Muon's orthogonalisation: Newton-Schulz rounds that push every singular value towards one.
#pragma once

#include <array>
#include <vector>

#include "network.hpp"

namespace tabmkit {

// A round maps a singular value v to a v + b v^3 + c v^5.
using Round = std::array<float, 3>;

// Replaces a padded matrix by its orthogonal factor, times sqrt(max(1, columns / rows)).
//
// The work is a row of stages. The parts of a stage may run side by side, and how many there are
// changes no bit. It holds scratch memory, so matrices that are under way together need one each.
class Orthogonaliser {
  public:
    Orthogonaliser(const Kernels& kernels, const std::vector<Round>& rounds, Index rows,
                   Index columns);

    bool fits(Index rows, Index columns) const { return rows == rows_ && columns == columns_; }
    Index n_stages() const { return 2 + 3 * Index(rounds_.size()); }
    // The last stage of a part finishes the rows `part.of(rows, kLineFloats)`.
    void run(Index stage, Part part, Matrix<float> matrix, float norm);

  private:
    // The largest singular values that a round's matrix and its factor can have.
    struct Bounds {
        float x, factor;
    };

    const Kernels& kernels_;
    const std::vector<Round>& rounds_;
    std::vector<Bounds> bounds_;
    Index rows_, columns_;
    Buffer tall_[2], gram_, factor_;
};

}  // namespace tabmkit
