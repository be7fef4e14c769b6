// The number formats that the dense product multiplies in.
//
// It reads its operands as 32-bit words. A word is one float32, or two 16-bit neighbours along
// the summed axis.
#pragma once

#include "simd.hpp"

namespace tabmkit {
namespace {

struct Float32 {
    static constexpr Index kValuesPerWord = 1;
    using Sum = Vector;

    static TABMKIT_INLINE Sum multiply_add(Sum sum, const float* left, Vector right) {
        return sum + *left * right;
    }
    TABMKIT_INLINE Sum start(const float* result, bool accumulate) const {
        return accumulate ? load(result) : Vector{};
    }
    TABMKIT_INLINE Vector finish(Sum sum, const float*, bool) const { return sum; }
};

struct Bfloat16 : Float32 {
    static constexpr Index kValuesPerWord = 2;

    // Rounds to nearest, ties to even.
    TABMKIT_INLINE Bits encode(Vector x, bool) const {
        const Bits bits = Bits(x);
        return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
    }
    static TABMKIT_INLINE Sum multiply_add(Sum sum, const float* left, Vector right) {
        const Bits pair = Bits{} + load<std::uint32_t>(left);
#ifdef __AVX512BF16__
        return _mm512_dpbf16_ps(sum, (__m512bh)right, (__m512bh)pair);
#else  // The same sum, with which tests run this format on any processor.
        return sum + Vector(pair & 0xffff0000) * Vector(Bits(right) & 0xffff0000) +
               Vector(pair << 16) * Vector(Bits(right) << 16);
#endif
    }
};

#ifdef TABMKIT_FIXED16
// Whole multiples of a unit. AVX2 multiplies twice as many of them at once as of float32.
// With rows and columns no longer than 2^15 units, Cauchy-Schwarz keeps each sum within 2^30.
struct Fixed16 {
    static constexpr Index kValuesPerWord = 2;
    using Sum = Bits;

    Fixed16(float left_bound, float right_bound)
        : left_scale(INT16_MAX / left_bound),
          right_scale(INT16_MAX / right_bound),
          unit(1 / (left_scale * right_scale)) {}

    TABMKIT_INLINE Bits encode(Vector x, bool is_left) const {
        return Bits(_mm256_cvtps_epi32(x * (is_left ? left_scale : right_scale))) & 0xffff;
    }
    static TABMKIT_INLINE Sum multiply_add(Sum sum, const float* left, Vector right) {
        sum += Bits(_mm256_madd_epi16(_mm256_set1_epi32(load<int>(left)), __m256i(right)));
        __asm__("" : "+x"(sum));  // or the compiler reorders the sums, and runs out of registers
        return sum;
    }
    TABMKIT_INLINE Sum start(const float*, bool) const { return Bits{}; }
    TABMKIT_INLINE Vector finish(Sum sum, const float* result, bool accumulate) const {
        return _mm256_cvtepi32_ps(__m256i(sum)) * unit + (accumulate ? load(result) : Vector{});
    }

    float left_scale, right_scale, unit;
};
#endif

}  // namespace
}  // namespace tabmkit
