"""The compiled module, if the installation has it, and which of its instruction sets to use."""

import os
from importlib import import_module
from typing import Any

ISA_VARIABLE = "TABMKIT_ISA"
INSTRUCTION_SETS = ("baseline", "avx2", "avx512", "avx512-bf16")

core: Any
try:
    core, why_missing = import_module("tabmkit.backends.native._core"), ""
except ModuleNotFoundError:
    core, why_missing = None, "it was installed without a C++17 compiler (GCC or Clang)"
except ImportError as error:
    core, why_missing = None, f"its compiled module does not load ({error})"


def choose_isa(precision: str = "float32") -> str | None:
    """The best instruction set for `precision`; None if that is bfloat16 and none has it.

    The answer comes from the processor's flags and never from a timing, so one seed gives one
    model.
    """
    supported, cap = core.instruction_sets(), os.environ.get(ISA_VARIABLE) or INSTRUCTION_SETS[-1]
    if cap not in INSTRUCTION_SETS:
        raise ValueError(f"{ISA_VARIABLE} is {cap!r}. Use one of: {', '.join(INSTRUCTION_SETS)}.")
    allowed = INSTRUCTION_SETS[: INSTRUCTION_SETS.index(cap) + 1]
    *others, best = (name for name in allowed if name in supported)
    if not best.endswith("bf16"):
        return None if precision == "bfloat16" else best
    # Intel's AVX-512 bfloat16 products are slower than its float32 ones.
    is_wanted = precision == "bfloat16" or (precision == "auto" and core.is_amd())
    return best if is_wanted else others[-1]
