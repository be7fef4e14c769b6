"""Dropout masks of zeros and ones."""

import torch
from torch import Tensor

POOL_SLACK = 2**16


class MaskPool:
    """Cuts masks from one long strip at random places, since drawing costs more than a layer."""

    def __init__(self, p: float, size: int, dtype: torch.dtype, generator: torch.Generator) -> None:
        self.p, self.generator = p, generator
        self.strip = torch.empty(size + POOL_SLACK, dtype=dtype)
        self.starts: list[int] = []

    def apply(self, hidden: Tensor) -> None:
        if not self.starts:
            self.strip.copy_(torch.rand(len(self.strip), generator=self.generator) >= self.p)
            self.starts = torch.randperm(POOL_SLACK, generator=self.generator)[:2048].tolist()
        hidden.mul_(self.strip.as_strided(hidden.shape, hidden.stride(), self.starts.pop()))


class FreshMasks:
    """Draws each mask on the device, which a replayed CUDA graph does anew each time."""

    def __init__(self, p: float) -> None:
        self.p = p

    def apply(self, hidden: Tensor) -> None:
        hidden.mul_(torch.empty_like(hidden).bernoulli_(1 - self.p))
