"""Clipping, AdamW and Muon on flat parameters, with no read-back from the device."""

import torch
from torch import Tensor

from tabmkit.backends.settings import TrainingSettings
from tabmkit.backends.torch.muon import Muon
from tabmkit.backends.torch.parameters import FlatParameters


class AdamW:
    def __init__(
        self, values: Tensor, gradients: Tensor, mean: Tensor, square: Tensor, weight_decay: float
    ) -> None:
        self.values, self.gradients, self.weight_decay = values, gradients, weight_decay
        self.mean, self.square = mean, square

    def step(self, rate: Tensor, count: Tensor, gradient_divisor: Tensor | None) -> None:
        # The kernel behind torch.optim.AdamW(fused=True). That class takes seconds to import
        # its compiler support, and more time per call than a small network's update. The kernel
        # is private, so a test holds this call to that class.
        torch._fused_adamw_(
            [self.values],
            [self.gradients],
            [self.mean],
            [self.square],
            [],
            [count],
            lr=rate,
            beta1=0.9,
            beta2=0.999,
            weight_decay=self.weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
            grad_scale=gradient_divisor,
        )


class Optimizer:
    """Steps at `rate_factor`, which the loop fills in place, times the settings' rates."""

    def __init__(
        self, flat: FlatParameters, settings: TrainingSettings, dtype: torch.dtype
    ) -> None:
        self.settings, self.parameters = settings, flat
        self.rate_factor = torch.ones((), dtype=torch.float32, device=flat.values.device)
        self.count = torch.zeros_like(self.rate_factor)
        # Muon keeps its momentum in `mean`.
        self.mean, self.square = torch.zeros_like(flat.values), torch.zeros_like(flat.values)
        decays = [
            (flat.decayed, settings.weight_decay),
            (flat.bins, settings.weight_decay + settings.bin_decay),
            (flat.undecayed, 0.0),
        ]
        self.adamws = [
            AdamW(
                flat.values[span], flat.gradients[span], self.mean[span], self.square[span], decay
            )
            for span, decay in decays
            if span.stop > span.start
        ]
        self.muon = None
        if flat.matrices.stop:
            tensors = (tensor[flat.matrices] for tensor in (flat.values, flat.gradients, self.mean))
            values, gradients, momentum = tensors
            self.muon = Muon(values, gradients, momentum, flat.matrix_shapes, settings, dtype)

    @torch.no_grad()
    def step(self) -> None:
        divisor = None
        if self.settings.gradient_clip:
            norm = torch.dot(self.parameters.gradients, self.parameters.gradients).sqrt_()
            divisor = norm.div_(self.settings.gradient_clip).clamp_(min=1).float()
        self.count += 1
        rate = self.rate_factor * self.settings.learning_rate
        for adamw in self.adamws:
            adamw.step(rate, self.count, divisor)
        if self.muon is not None:
            self.muon.step(rate * self.settings.muon_rate_ratio, divisor)

    def flush_vanishing(self) -> None:
        """Zero what decays for ever in dead neurons, before it turns denormal and slow."""
        for tensor in (self.mean, self.square, self.parameters.values):
            torch.hardshrink(tensor, 1e-30, out=tensor)
