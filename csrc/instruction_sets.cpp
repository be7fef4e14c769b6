#include "instruction_sets.hpp"

#include <stdexcept>

#ifdef __x86_64__
#include <cpuid.h>
#include <xmmintrin.h>
#endif

namespace tabmkit {

extern const Kernels baseline_kernels, avx2_kernels, avx512_kernels, avx512_bf16_kernels;
extern const Kernels emulated_avx512_kernels, emulated_avx512_bf16_kernels;

#ifdef __x86_64__
namespace {

struct Registers {
    unsigned a = 0, b = 0, c = 0, d = 0;
};

Registers cpuid(unsigned leaf, unsigned subleaf = 0) {
    Registers r;
    __get_cpuid_count(leaf, subleaf, &r.a, &r.b, &r.c, &r.d);
    return r;
}

bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

// Which registers the operating system saves when it switches threads.
unsigned saved_registers() {
    if (!has_all(cpuid(1).c, bit_OSXSAVE)) return 0;
    unsigned low, high;
    __asm__("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

std::vector<InstructionSet> find_vector_sets() {
    constexpr unsigned kSavesYmm = 0x6, kSavesZmm = 0xe6, kBfloat16 = 1 << 5;
    std::vector<InstructionSet> sets;
    if (!has_all(saved_registers(), kSavesYmm) || !has_all(cpuid(1).c, bit_FMA | bit_POPCNT) ||
        !has_all(cpuid(7).b, bit_AVX2 | bit_BMI))
        return sets;
    sets.push_back({"avx2", &avx2_kernels});
    if (!has_all(saved_registers(), kSavesZmm) ||
        !has_all(cpuid(7).b, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL))
        return sets;
    sets.push_back({"avx512", &avx512_kernels});
    if (cpuid(7).a >= 1 && has_all(cpuid(7, 1).a, kBfloat16))
        sets.push_back({"avx512-bf16", &avx512_bf16_kernels});
    return sets;
}

}  // namespace

bool is_amd() { return cpuid(0).b == signature_AMD_ebx; }

FlushDenormals::FlushDenormals() : saved_(_mm_getcsr()) {
    constexpr unsigned kFlushResults = 0x8000, kFlushOperands = 0x40;
    _mm_setcsr(saved_ | kFlushResults | kFlushOperands);
}
FlushDenormals::~FlushDenormals() { _mm_setcsr(saved_); }
#else
static std::vector<InstructionSet> find_vector_sets() { return {}; }
bool is_amd() { return false; }
FlushDenormals::FlushDenormals() {}
FlushDenormals::~FlushDenormals() {}
#endif

std::vector<InstructionSet> supported_instruction_sets() {
    auto sets = find_vector_sets();
    sets.insert(sets.begin(), {"baseline", &baseline_kernels});
#ifdef TABMKIT_EMULATE
    sets.push_back({"emulated-avx512", &emulated_avx512_kernels});
    sets.push_back({"emulated-avx512-bf16", &emulated_avx512_bf16_kernels});
#endif
    return sets;
}

const Kernels& kernels_named(const std::string& name) {
    static const auto sets = supported_instruction_sets();
    for (const auto& set : sets)
        if (set.name == name) return *set.kernels;
    throw std::invalid_argument("This processor cannot run the instruction set " + name + ".");
}

}  // namespace tabmkit
