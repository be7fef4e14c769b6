// The inner loops, which kernels/ defines once for each instruction set.
//
// Unless noted, the widths of matrices and spans are multiples of kLineFloats.
#pragma once

#include <cstdint>

#include "matrix.hpp"

namespace tabmkit {

enum ProductFlag : unsigned {
    kTransposeLeft = 1,  // out = left.T @ right
    kAccumulate = 2,     // out += ...
    kSparseLeft = 4,     // left has been through a ReLU, so skipping its zeros may pay
    kUpperOnly = 8,      // the result is symmetric: what lies below the diagonal may be left out
};
constexpr Index kProductScratchFloats = 72 * 1024;

// One member's share of a block: relu(z * s + bias) * dropout * next_r.
struct Activation {
    Span<const float> s, bias, next_r;
    float dropout;
    std::uint32_t noise;  // dropout is a function of this key and of the position alone
};

// A cosine embedding, column by column: weight * wave + bias, where the wave is
// cos(2 pi (frequency * x + phase)) if is_wave is 1, and x itself if it is 0.
struct Waves {
    Span<const float> is_wave, frequency, phase, weight, bias;
};
struct WaveGradients {
    Span<float> frequency, phase, weight, bias;
};

constexpr double kAdamBeta1 = 0.9, kAdamBeta2 = 0.999;

// Parameters with all that the optimizer keeps for them. `square` is unused by Muon.
struct Slots {
    Span<float> value, gradient, mean, square, average;
};
struct Update {
    float gradient_scale;  // from clipping
    float rate, weight_decay;
    float mean_correction, square_correction;  // Adam's 1 / (1 - beta^t)
    float average_share;                       // 0: there is no running average
};

struct Kernels {
    bool skips_zeros;  // whether kSparseLeft does anything
    // out = left @ right. The summed axis is right's rows, and may have any length. Each entry
    // is summed in order, so it does not depend on how many rows are multiplied with it.
    void (*multiply)(Matrix<const float> left, Matrix<const float> right, Matrix<float> out,
                     unsigned flags, float* scratch);
    // The same to about four digits of the bounds, which may be quicker. No row of the left
    // operand, as it is multiplied, and no column of the right one may be longer than its bound.
    void (*multiply_roughly)(Matrix<const float> left, Matrix<const float> right, Matrix<float> out,
                             unsigned flags, float* scratch, float left_bound, float right_bound);
    // out = left @ right.T, for a right of few rows. Out may have any width.
    void (*multiply_narrow)(Matrix<const float> left, Matrix<const float> right, Matrix<float> out);
    // out += the sum of scales[rows[i]] * table[rows[i]]. Without scales, they are ones.
    void (*add_rows)(Matrix<const float> table, Span<const std::int32_t> rows,
                     Span<const float> scales, Span<float> out);
    // With g the sum of gradient[rows[i]]: total += scale * g. Returns the dot of g and `row`.
    float (*add_rows_backward)(Matrix<const float> gradient, Span<const std::int32_t> rows,
                               float scale, Span<const float> row, Span<float> total);

    void (*adapt)(Matrix<const float> x, Span<const float> r, Matrix<float> out);
    // Turns the gradient at x * r into that at x, and adds to r's.
    void (*adapt_backward)(Matrix<const float> x, Span<const float> r, Matrix<float> gradient,
                           Span<float> r_gradient);
    void (*activate)(const Activation& activation, Matrix<float> z);
    // Also sets z to NaN where the neuron is off, for the backward pass.
    void (*activate_for_training)(const Activation& activation, Matrix<float> z, Matrix<float> out);
    // Replaces z by the gradient at it. With g the gradient at the output where the neuron is on,
    // the two rows of `sums` become the columns' sums of g and of g * z, over 1 - dropout.
    void (*activate_backward)(const Activation& activation, Matrix<const float> gradient,
                              Matrix<float> z, Matrix<float> sums);
    void (*embed_waves)(const Waves& waves, Matrix<const float> x, Matrix<float> out);
    void (*embed_waves_backward)(const Waves& waves, Matrix<const float> x,
                                 Matrix<const float> gradient, const WaveGradients& sums);

    // y = a * x + b * y
    void (*blend)(float a, Matrix<const float> x, float b, Matrix<float> y);
    float (*dot)(Span<const float> x, Span<const float> y);
    void (*adamw)(const Update& update, const Slots& slots);
    // Updates the momentum, and replaces the gradient by Nesterov's direction.
    void (*muon_direction)(const Update& update, const Slots& slots);
    // Steps along the direction that the gradient's place holds.
    void (*muon_apply)(const Update& update, const Slots& slots);
};

}  // namespace tabmkit
