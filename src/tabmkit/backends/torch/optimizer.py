"""Clipping, AdamW and Muon on flat parameters, with no read-back from the device."""

import torch
from torch import Tensor

from tabmkit.backends.settings import TrainingSettings
from tabmkit.backends.torch import devices
from tabmkit.backends.torch.muon import Muon
from tabmkit.backends.torch.parameters import FlatParameters

# A GPU gives a tensor of up to 65,536 values to one of its processors, so it is handed several.
GPU_PIECES = 32


class AdamW:
    def __init__(self, tensors: list[Tensor], weight_decay: float) -> None:
        """`tensors` are the values, their gradients, and the gradients' mean and mean square."""
        n_pieces = GPU_PIECES if devices.is_gpu(tensors[0].device) else 1
        self.pieces = [tensor.chunk(n_pieces) for tensor in tensors]
        self.weight_decay = weight_decay

    def step(self, rate: Tensor, count: Tensor, gradient_divisor: Tensor | None) -> None:
        # The kernel behind torch.optim.AdamW(fused=True). That class takes seconds to import
        # its compiler support, and more time per call than a small network's update. The kernel
        # is private, so a test holds this call to that class.
        values, gradients, mean, square = self.pieces
        torch._fused_adamw_(
            values,
            gradients,
            mean,
            square,
            [],
            [count] * len(values),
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
    """Follows `schedule`, which the step fills in place: the factor on the settings' rates, the
    number of steps so far, and the new weights' share in the running average.
    """

    def __init__(
        self, flat: FlatParameters, settings: TrainingSettings, dtype: torch.dtype
    ) -> None:
        self.settings, self.parameters = settings, flat
        self.schedule = torch.tensor([1, 0, 1], dtype=torch.float32, device=flat.values.device)
        self.rate_factor, self.count, self.new_share = (self.schedule[at] for at in range(3))
        self.average = flat.values.clone() if settings.average_steps else None
        # Muon keeps its momentum in `mean`.
        self.mean, self.square = torch.zeros_like(flat.values), torch.zeros_like(flat.values)
        decays = [
            (flat.levels, settings.weight_decay + settings.level_decay),
            (flat.decayed, settings.weight_decay),
            (flat.bins, settings.weight_decay + settings.bin_decay),
            (flat.undecayed, 0.0),
        ]
        tensors = flat.values, flat.gradients, self.mean, self.square
        self.adamws = [
            AdamW([tensor[span] for tensor in tensors], decay)
            for span, decay in decays
            if span.stop > span.start
        ]
        self.muon = None
        if flat.matrices.stop:
            values, gradients, momentum, _ = (tensor[flat.matrices] for tensor in tensors)
            self.muon = Muon(values, gradients, momentum, flat.matrix_shapes, settings, dtype)

    @torch.no_grad()
    def step(self) -> None:
        divisor = None
        if self.settings.gradient_clip:
            norm = torch.linalg.vector_norm(self.parameters.gradients)
            divisor = norm.div_(self.settings.gradient_clip).clamp_(min=1).float()
        self.count += 1
        rate = self.rate_factor * self.settings.learning_rate
        for adamw in self.adamws:
            adamw.step(rate, self.count, divisor)
        if self.muon is not None:
            self.muon.step(rate, divisor)
        if self.average is not None:
            self.average.lerp_(self.parameters.values, self.new_share)

    def flush_vanishing(self) -> None:
        """Zero what decays for ever in dead neurons, before it turns denormal and slow."""
        for tensor in (self.mean, self.square, self.parameters.values):
            torch.hardshrink(tensor, 1e-30, out=tensor)
