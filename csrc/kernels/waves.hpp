// The cosine embedding, forward and backward.
#pragma once

#include "../kernels.hpp"
#include "simd.hpp"

namespace tabmkit {
namespace {

constexpr float kTwoPi = 6.283185307179586f;

// What is left of an angle, in turns, after the nearest whole turn: within [-1/2, 1/2].
TABMKIT_INLINE Vector fraction(Vector turns) {
    constexpr float kRounder = 12582912;  // 1.5 * 2^23: adding it leaves no bits for a fraction
    return turns - ((turns + kRounder) - kRounder);
}

// cos(2 pi t) = sin(2 pi (1/4 - |t|)), by the sine's Taylor series to within 1e-7.
TABMKIT_INLINE Vector cos_of_fraction(Vector t) {
    const Vector x = kTwoPi * (0.25f - Vector(Bits(t) & 0x7fffffff)), square = x * x;
    Vector series = square * (-1.f / 39916800) + 1.f / 362880;
    series = series * square - 1.f / 5040;
    series = series * square + 1.f / 120;
    series = series * square - 1.f / 6;
    return series * square * x + x;
}

void embed_waves(const Waves& waves, Matrix<const float> x, Matrix<float> out) {
    const Waves w = waves;
    for (Index i = 0; i < x.rows; i++)
        for (Index j = 0; j < x.columns; j += kLanes) {
            const Vector value = load(&x(i, j));
            const Vector t = fraction(load(&w.frequency[j]) * value + load(&w.phase[j]));
            const Vector wave = select(load(&w.is_wave[j]) != 0, cos_of_fraction(t), value);
            store(&out(i, j), load(&w.weight[j]) * wave + load(&w.bias[j]));
        }
}

void embed_waves_backward(const Waves& waves, Matrix<const float> x, Matrix<const float> gradient,
                          const WaveGradients& sums) {
    for (Index j = 0; j < x.columns; j += kLanes) {
        const Vector frequency = load(&waves.frequency[j]), phase = load(&waves.phase[j]);
        const Vector is_wave = load(&waves.is_wave[j]);
        Vector by_frequency = {}, by_phase = {}, by_weight = {}, by_bias = {};
        for (Index i = 0; i < x.rows; i++) {
            const Vector value = load(&x(i, j)), g = load(&gradient(i, j));
            const Vector t = fraction(frequency * value + phase);
            const Vector slope = g * cos_of_fraction(fraction(t + 0.25f));  // g * -sin
            by_frequency += slope * value;
            by_phase += slope;
            by_weight += g * select(is_wave != 0, cos_of_fraction(t), value);
            by_bias += g;
        }
        const Vector factor = kTwoPi * is_wave * load(&waves.weight[j]);
        store(&sums.frequency[j], factor * by_frequency);
        store(&sums.phase[j], factor * by_phase);
        store(&sums.weight[j], by_weight);
        store(&sums.bias[j], by_bias);
    }
}

}  // namespace
}  // namespace tabmkit
