"""Which way of multiplying matrices is the quickest on this processor.

The answer comes from its instructions and never from a timing, so one seed gives one model.
"""

from functools import cache

import torch


def gains_from_bfloat16() -> bool:
    """Intel's AVX-512 bf16 has half its float32 rate, so there only AMX is worth using."""
    return _has("amx_bf16") or (_is_amd() and _has("avx512_bf16"))


@cache
def prefers_onednn() -> bool:
    """torch multiplies float32 with MKL, which runs at about half speed on AMD processors."""
    return _is_amd() and _has("avx512_f")


def _is_amd() -> bool:
    return _has("sse4a")  # only AMD has these instructions


def _has(instructions: str) -> bool:
    """Whether oneDNN can use them. A torch that cannot tell gets plain float32."""
    capabilities: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    return torch.backends.mkldnn.is_available() and capabilities.get(instructions, False)
