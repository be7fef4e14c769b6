// The vector type of the instruction set being compiled. The build defines TABMKIT_LANES.
#pragma once

#include <cstdint>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "../matrix.hpp"

namespace tabmkit {
namespace {

constexpr Index kLanes = TABMKIT_LANES;

using Vector = float __attribute__((vector_size(4 * kLanes)));
using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes)));
// Comparisons give all ones where they hold.
using Mask = std::int32_t __attribute__((vector_size(4 * kLanes)));

template <class V = Vector>
TABMKIT_INLINE V load(const void* from) {
    V vector;
    __builtin_memcpy(&vector, from, sizeof vector);
    return vector;
}

template <class V>
TABMKIT_INLINE void store(void* to, V vector) {
    __builtin_memcpy(to, &vector, sizeof vector);
}

TABMKIT_INLINE void add_to(float* to, Vector vector) { store(to, load(to) + vector); }
TABMKIT_INLINE Vector zero_unless(Mask mask, Vector x) { return Vector(Mask(x) & mask); }
TABMKIT_INLINE Vector select(Mask mask, Vector a, Vector b) {
    return Vector((Mask(a) & mask) | (Mask(b) & ~mask));
}

TABMKIT_INLINE float sum_of_lanes(Vector x) {
    using Quad = float __attribute__((vector_size(16)));
    Quad quads[kLanes / 4];
    store(quads, x);
    for (Index i = 1; i < kLanes / 4; i++) quads[0] += quads[i];
    return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

// Of lanes below 2^16.
TABMKIT_INLINE auto low_halves(Bits x) {
#if defined(__AVX2__) && TABMKIT_LANES == 8
    return _mm_packus_epi32(_mm256_castsi256_si128(__m256i(x)),
                            _mm256_extracti128_si256(__m256i(x), 1));
#else
    using Halves = std::uint16_t __attribute__((vector_size(2 * kLanes)));
    return __builtin_convertvector(x, Halves);
#endif
}

TABMKIT_INLINE Bits lane_numbers() {
    constexpr std::uint32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load<Bits>(numbers);
}

}  // namespace
}  // namespace tabmkit
