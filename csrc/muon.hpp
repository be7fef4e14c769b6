// Muon's orthogonalisation: Newton-Schulz rounds that push every singular value towards one.
#pragma once

#include <array>
#include <vector>

#include "network.hpp"
#include "thread_pool.hpp"

namespace tabmkit {

// A round maps a singular value v to a v + b v^3 + c v^5.
using Round = std::array<float, 3>;

// For matrices of one shape. It holds scratch memory, so each thread needs its own.
class Orthogonaliser {
  public:
    Orthogonaliser(Index rows, Index columns);

    bool fits(Index rows, Index columns) const { return rows == rows_ && columns == columns_; }
    // Replaces a padded matrix by its orthogonal factor, times sqrt(max(1, columns / rows)).
    void run(const Network& network, const std::vector<Round>& rounds, Matrix<float> matrix,
             ThreadPool& pool);

  private:
    Index rows_, columns_;
    Buffer tall_[2], gram_, factor_;
};

}  // namespace tabmkit
