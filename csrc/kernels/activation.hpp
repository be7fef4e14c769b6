// What lies between two matrix products: adapters, bias, ReLU and dropout, forward and backward.
#pragma once

#include "../kernels.hpp"
#include "simd.hpp"

namespace tabmkit {
namespace {

void adapt(Matrix<const float> x, Span<const float> r, Matrix<float> out) {
    for (Index i = 0; i < x.rows; i++)
        for (Index j = 0; j < x.columns; j += kLanes)
            store(&out(i, j), load(&x(i, j)) * load(&r[j]));
}

void adapt_backward(Matrix<const float> x, Span<const float> r, Matrix<float> gradient,
                    Span<float> r_gradient) {
    for (Index i = 0; i < x.rows; i++)
        for (Index j = 0; j < x.columns; j += kLanes) {
            const Vector g = load(&gradient(i, j));
            add_to(&r_gradient[j], g * load(&x(i, j)));
            store(&gradient(i, j), g * load(&r[j]));
        }
}

void activate(const Activation& activation, Matrix<float> z) {
    const Activation a = activation;
    for (Index i = 0; i < z.rows; i++)
        for (Index j = 0; j < z.columns; j += kLanes) {
            const Vector y = load(&z(i, j)) * load(&a.s[j]) + load(&a.bias[j]);
            store(&z(i, j), zero_unless(~(y <= 0), y) * load(&a.next_r[j]));  // NaN passes
        }
}

// Uniform on 31 bits. Being a function of a counter, it has no state to save or share.
TABMKIT_INLINE Mask uniform(Bits counter) {
    Bits x = counter * 0x9e3779b1;
    x = (x ^ x >> 15) * 0x85ebca6b;
    x = (x ^ x >> 13) * 0xc2b2ae35;
    return Mask(x >> 1);
}

template <bool HasDropout>
TABMKIT_INLINE void activate_and_mark(Activation a, Matrix<float> z, Matrix<float> out) {
    const float factor = 1 / (1 - a.dropout);
    const auto threshold = std::int32_t(double(a.dropout) * 0x7fffffff);
    Bits counter = a.noise + lane_numbers();
    for (Index i = 0; i < z.rows; i++)
        for (Index j = 0; j < z.columns; j += kLanes, counter += kLanes) {
            const Vector product = load(&z(i, j));
            Vector y = product * load(&a.s[j]) + load(&a.bias[j]);
            Mask is_off = y <= 0;
            if constexpr (HasDropout) {
                is_off |= uniform(counter) < threshold;
                y *= factor;
            }
            store(&z(i, j), Mask(product) | is_off);  // all ones is a NaN
            store(&out(i, j), zero_unless(~is_off, y) * load(&a.next_r[j]));
        }
}

void activate_for_training(const Activation& activation, Matrix<float> z, Matrix<float> out) {
    if (activation.dropout > 0) return activate_and_mark<true>(activation, z, out);
    activate_and_mark<false>(activation, z, out);
}

void activate_backward(const Activation& activation, Matrix<const float> gradient, Matrix<float> z,
                       Matrix<float> sums) {
    constexpr Index kPerLine = kLineFloats / kLanes;
    const float boost = 1 / (1 - activation.dropout);
    for (Index line = 0; line < z.columns; line += kLineFloats) {
        Vector factor[kPerLine], plain[kPerLine] = {}, times_z[kPerLine] = {};
        for (Index v = 0, j = line; v < kPerLine; v++, j += kLanes)
            factor[v] = load(&activation.s[j]) * load(&activation.next_r[j]) * boost;
        for (Index i = 0; i < z.rows; i++)
#pragma GCC unroll 4
            for (Index v = 0; v < kPerLine; v++) {
                const Index j = line + v * kLanes;
                const Vector product = load(&z(i, j));
                const Mask is_on = product == product;
                const Vector g = zero_unless(is_on, load(&gradient(i, j)));
                plain[v] += g;
                times_z[v] += g * zero_unless(is_on, product);
                store(&z(i, j), g * factor[v]);
            }
        for (Index v = 0, j = line; v < kPerLine; v++, j += kLanes) {
            store(&sums(0, j), plain[v] * boost);
            store(&sums(1, j), times_z[v] * boost);
        }
    }
}

}  // namespace
}  // namespace tabmkit
