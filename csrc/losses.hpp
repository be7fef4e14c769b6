// The built-in losses of one member on one row, each with its gradient.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "matrix.hpp"

namespace tabmkit {

// A classifier has `classes` (rows), and a regressor or a multilabel one `values` (rows, targets).
struct Targets {
    Span<const std::int64_t> classes;
    Matrix<const float> values;
};

// Shifts and ramps move the last `n_moved` outputs before the loss sees them: see head.py.
// With a head, a row of `values` is its targets or its class, then its shifts, then its ramps.
struct Head {
    Index n_moved = 0, n_ramps = 0;

    Index n_terms() const { return n_moved + n_ramps; }
    Index n_slopes() const { return n_moved * n_ramps; }
};

class Loss {
  public:
    // `power` is that of a deviance: 1 for Poisson's, and 2 for the gamma distribution's.
    Loss(const std::string& name, std::vector<float> quantiles, float power, Head head);

    void check(const Targets& targets, Index n_rows, Index d_out) const;
    // Returns the row's loss, and replaces its outputs by the loss's gradient.
    float differentiate(Span<float> outputs, const Targets& targets, Index row) const;

  private:
    float differentiate_plain(Span<float> outputs, const Targets& targets, Index row) const;

    float (*of_class_)(Span<float> outputs, Index true_class) = nullptr;
    float (*of_value_)(float& output, float target, float quantile_or_power) = nullptr;
    float (*of_row_)(Span<float> outputs, Span<const float> labels) = nullptr;
    std::vector<float> quantiles_;  // if any, each output is one of them, of a single target
    float power_;
    Head head_;
};

}  // namespace tabmkit
