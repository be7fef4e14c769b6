// Which of the compiled kernels this processor can run.
#pragma once

#include <string>
#include <vector>

#include "kernels.hpp"

namespace tabmkit {

struct InstructionSet {
    std::string name;
    const Kernels* kernels;
};

// From the baseline up.
std::vector<InstructionSet> supported_instruction_sets();
const Kernels& kernels_named(const std::string& name);

// Intel's AVX-512 bfloat16 products are slower than its float32 ones, and AMD's are faster.
bool is_amd();

// Zeroes denormal numbers on this thread while it lives. The moments of dead neurons decay into
// them, and x86 processors take a hundred times longer over each.
class FlushDenormals {
  public:
    FlushDenormals();
    ~FlushDenormals();
    FlushDenormals(const FlushDenormals&) = delete;

  private:
    [[maybe_unused]] unsigned saved_ = 0;
};

}  // namespace tabmkit
