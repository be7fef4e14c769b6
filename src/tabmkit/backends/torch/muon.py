"""Muon: momentum whose singular values are all pushed towards one (Jordan et al., 2024)."""

from itertools import groupby

import torch
from torch import Tensor

from tabmkit.backends.settings import MUON_ROUNDS, TrainingSettings

MOMENTUM = 0.95
# A bfloat16 product takes as long to set up as this many float32 multiplications take.
LEAST_LOWERED_PRODUCT = 1_500_000


def orthogonalise(stack: Tensor, dtype: torch.dtype, n_rounds: int = 4) -> Tensor:
    """Newton-Schulz iteration on matrices (n, rows, columns), in the precision `dtype`."""
    is_wide = stack.shape[1] <= stack.shape[2]
    norm = torch.linalg.vector_norm(stack, dim=(1, 2), keepdim=True).clamp_(min=1e-12)
    x = (stack / norm).to(dtype)
    for a, b, c in MUON_ROUNDS[n_rounds]:
        gram = x @ x.mT if is_wide else x.mT @ x
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.baddbmm(x, *((factor, x) if is_wide else (x, factor)), beta=a)
    return x


class Muon:
    """Updates the matrices that lie one after another in `values`."""

    def __init__(
        self,
        values: Tensor,
        gradients: Tensor,
        momentum: Tensor,
        shapes: list[tuple[int, ...]],
        settings: TrainingSettings,
        dtype: torch.dtype,
    ) -> None:
        self.values, self.gradients = values, gradients
        self.weight_decay, self.n_rounds = settings.weight_decay, settings.muon_rounds
        self.momentum, self.dtype = momentum, dtype
        self.direction = torch.empty_like(values)
        # Neighbours of one shape are orthogonalised as a single stack.
        self.stacks = []
        start = 0
        for shape, run in groupby(shapes):
            size = torch.Size(shape).numel() * len(list(run))
            if size:
                self.stacks.append(self.direction[start : start + size].view(-1, *shape[-2:]))
            start += size

    def step(self, rate: Tensor, gradient_divisor: Tensor | None) -> None:
        if gradient_divisor is not None:
            self.gradients.div_(gradient_divisor)
        self.momentum.lerp_(self.gradients, 1 - MOMENTUM)
        torch.lerp(self.gradients, self.momentum, MOMENTUM, out=self.direction)
        for stack in self.stacks:
            _, d_in, d_out = stack.shape
            is_small = stack.is_cpu and stack.numel() * min(d_in, d_out) < LEAST_LOWERED_PRODUCT
            even = orthogonalise(stack, stack.dtype if is_small else self.dtype, self.n_rounds)
            stack.copy_(even).mul_(max(1, d_out / d_in) ** 0.5)
        self.direction.add_(self.values, alpha=self.weight_decay)
        self.values.addcmul_(self.direction, rate, value=-1)
