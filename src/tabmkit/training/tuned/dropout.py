"""Dropout masks of zeros and ones."""

import torch
from torch import Tensor

POOL_SLACK = 2**16


class MaskPool:
    """Cuts masks from one long strip at random places, since drawing costs more than a layer."""

    def __init__(self, p: float, size: int, dtype: torch.dtype, generator: torch.Generator) -> None:
        self.p, self.generator = p, generator
        self.strip = torch.empty(size + POOL_SLACK, dtype=dtype)
        self._draw()

    def apply(self, hidden: Tensor) -> None:
        if not self.starts:
            self._draw()
        hidden.mul_(self.strip.as_strided(hidden.shape, hidden.stride(), self.starts.pop()))

    def state(self) -> tuple[Tensor, int]:
        return self.drawn_from, len(self.starts)

    def restore(self, drawn_from: Tensor, n_left: int) -> None:
        self.generator.set_state(drawn_from)
        self._draw()
        del self.starts[n_left:]

    def _draw(self) -> None:
        self.drawn_from = self.generator.get_state()
        self.strip.copy_(torch.rand(len(self.strip), generator=self.generator) >= self.p)
        self.starts = torch.randperm(POOL_SLACK, generator=self.generator)[:2048].tolist()


class FreshMasks:
    """Draws each mask on the device, which a replayed CUDA graph does anew each time."""

    def __init__(self, p: float) -> None:
        self.p = p

    def apply(self, hidden: Tensor) -> None:
        hidden.mul_(torch.empty_like(hidden).bernoulli_(1 - self.p))
