"""Muon: momentum whose singular values are all pushed towards one (Jordan et al., 2024)."""

from itertools import groupby

import torch
from torch import Tensor

from tabmkit.backends.settings import MUON_ROUNDS, TrainingSettings
from tabmkit.backends.torch import devices

MOMENTUM = 0.95
# A bfloat16 product takes as long to set up as this many float32 multiplications take.
LEAST_LOWERED_PRODUCT = 1_500_000
MOST_PADDING = 4  # times a matrix's rows


def orthogonalise(stack: Tensor, dtype: torch.dtype, n_rounds: int = 4) -> Tensor:
    """Newton-Schulz iteration on matrices (n, rows, columns), in the precision `dtype`."""
    is_wide = stack.shape[1] <= stack.shape[2]
    norm = torch.linalg.vector_norm(stack, dim=(1, 2), keepdim=True).clamp_(min=1e-12)
    x = torch.div(stack, norm, out=torch.empty_like(stack, dtype=dtype))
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
        self.momentum, self.settings, self.dtype = momentum, settings, dtype
        self.direction = torch.empty_like(values)
        # Neighbours of one shape are orthogonalised as a single stack.
        runs, start = [], 0
        for shape, run in groupby(shapes):
            size = torch.Size(shape).numel() * len(list(run))
            if size:
                runs.append(self.direction[start : start + size].view(-1, *shape[-2:]))
            start += size
        # A GPU's time goes by the number of products, so there all matrices are one stack, unless
        # the first is far larger. Rows of zeros change nothing.
        self.groups = [[run] for run in runs]
        if devices.is_gpu(values.device) and runs[-1].shape[1] <= MOST_PADDING * runs[0].shape[1]:
            self.groups = [runs]
        self.stacks = [_room_for(group) for group in self.groups]

    def step(self, rate: Tensor, gradient_divisor: Tensor | None) -> None:
        """`rate` is AdamW's."""
        if gradient_divisor is not None:
            self.gradients.div_(gradient_divisor)
        self.momentum.lerp_(self.gradients, 1 - MOMENTUM)
        torch.lerp(self.gradients, self.momentum, MOMENTUM, out=self.direction)
        for runs, stack in zip(self.groups, self.stacks, strict=True):
            for run, place in _places(runs, stack):
                place.copy_(run)
            is_small = stack.is_cpu and stack.numel() * min(stack.shape[1:]) < LEAST_LOWERED_PRODUCT
            dtype = stack.dtype if is_small else self.dtype
            for run, even in _places(runs, orthogonalise(stack, dtype, self.settings.muon_rounds)):
                _, d_in, d_out = run.shape
                torch.mul(even, max(1, d_out / d_in) ** 0.5, out=run)
        self.direction.add_(self.values, alpha=self.settings.weight_decay)
        self.values.addcmul_(self.direction, rate, value=-self.settings.muon_rate_ratio)


def _room_for(runs: list[Tensor]) -> Tensor:
    d_in = max(run.shape[1] for run in runs)
    d_in += devices.padding(d_in, runs[0].device)
    return runs[0].new_zeros(sum(map(len, runs)), d_in, runs[0].shape[2])


def _places(runs: list[Tensor], stack: Tensor) -> list[tuple[Tensor, Tensor]]:
    parts = stack.split([len(run) for run in runs])
    return [(run, part[:, : run.shape[1]]) for run, part in zip(runs, parts, strict=True)]
