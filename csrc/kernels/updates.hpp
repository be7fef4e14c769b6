// The optimizer's elementwise work, each a single pass over the parameters.
#pragma once

#include "../kernels.hpp"
#include "simd.hpp"

namespace tabmkit {
namespace {

TABMKIT_INLINE Vector square_root(Vector x) {
    float lanes[kLanes];
    store(lanes, x);
#pragma GCC unroll 1  // as a loop, it becomes one instruction
    for (float& lane : lanes) lane = __builtin_sqrtf(lane);
    return load(lanes);
}

void blend(float a, Matrix<const float> x, float b, Matrix<float> y) {
    for (Index i = 0; i < y.rows; i++)
        for (Index j = 0; j < y.columns; j += kLanes)
            store(&y(i, j), a * load(&x(i, j)) + b * load(&y(i, j)));
}

TABMKIT_INLINE void descend(const Update& u, const Slots& slots, Index i, Vector direction) {
    const Vector value = load(&slots.value[i]) * (1 - u.rate * u.weight_decay) - u.rate * direction;
    store(&slots.value[i], value);
    if (u.average_share > 0)
        add_to(&slots.average[i], u.average_share * (value - load(&slots.average[i])));
}

void adamw(const Update& update, const Slots& all) {
    const Update u = update;
    const Slots slots = all;
    for (Index i = 0; i < slots.value.size; i += kLanes) {
        const Vector g = u.gradient_scale * load(&slots.gradient[i]);
        const Vector mean = float(kAdamBeta1) * load(&slots.mean[i]) + float(1 - kAdamBeta1) * g;
        const Vector square =
            float(kAdamBeta2) * load(&slots.square[i]) + float(1 - kAdamBeta2) * g * g;
        store(&slots.mean[i], mean);
        store(&slots.square[i], square);
        descend(u, slots, i,
                u.mean_correction * mean / (square_root(u.square_correction * square) + 1e-8f));
    }
}

void muon_direction(const Update& update, const Slots& all) {
    constexpr float kMomentum = 0.95f;
    const float scale = update.gradient_scale * (1 - kMomentum);
    const Slots slots = all;
    for (Index i = 0; i < slots.value.size; i += kLanes) {
        const Vector g = scale * load(&slots.gradient[i]);
        const Vector mean = kMomentum * load(&slots.mean[i]) + g;
        store(&slots.mean[i], mean);
        store(&slots.gradient[i], kMomentum * mean + g);
    }
}

void muon_apply(const Update& update, const Slots& all) {
    const Update u = update;
    const Slots slots = all;
    for (Index i = 0; i < slots.value.size; i += kLanes)
        descend(u, slots, i, load(&slots.gradient[i]));
}

}  // namespace
}  // namespace tabmkit
