"""What every training step offers the loop, and the plain step that the others answer to."""

from abc import ABC, abstractmethod
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from tabmkit.training.data import Rows
from tabmkit.training.losses import Loss
from tabmkit.training.optimizer import Optimizer
from tabmkit.training.settings import TrainingSettings


class Step(ABC):
    """Trains `module` on `rows`, with matrix products in `dtype`."""

    name: str

    def __init__(
        self,
        module: nn.Module,
        rows: Rows,
        loss: Loss,
        settings: TrainingSettings,
        dtype: torch.dtype,
        generator: torch.Generator,
    ) -> None:
        self.module, self.rows, self.loss = module, rows, loss
        self.settings, self.dtype, self.generator = settings, dtype, generator
        self.device = rows.numeric.device
        self.optimizer = Optimizer(module, settings, dtype)
        self.n_orders = 1 if settings.share_batches else getattr(module, "k", 1)

    def update(self, indices: Tensor) -> Tensor:
        """One optimisation step on the rows `indices` (n_orders, batch); returns the loss."""
        loss = self.compute_gradients(indices)
        self.optimizer.step()
        return loss

    @abstractmethod
    def compute_gradients(self, indices: Tensor) -> Tensor:
        """Overwrite every parameter's gradient, and return the loss."""

    @abstractmethod
    def outputs(self, rows: Rows) -> Iterator[Tensor]:
        """The members' outputs without dropout, (k, d_out, batch) for one batch after another."""


class PlainStep(Step):
    """Autograd on any module that maps (numeric, categorical) to (batch, k, d_out).

    A module that sets `takes_indices` is also told which training rows it is given.
    """

    name = "plain"

    def compute_gradients(self, indices: Tensor) -> Tensor:
        assert self.rows.target is not None
        self.module.train()
        self.optimizer.parameters.gradients.zero_()
        batch = indices[0] if len(indices) == 1 else indices.T
        extra = {"indices": batch} if getattr(self.module, "takes_indices", False) else {}
        with torch.enable_grad():
            outputs = self._forward(self.rows, batch, **extra)
            losses = self.loss.per_member(outputs.transpose(0, 1), self.rows.target[indices])
            if self.rows.weight is not None:
                losses = losses * self.rows.weight[indices]
            loss = losses.mean()
            loss.backward()
        return loss.detach()

    @torch.no_grad()
    def outputs(self, rows: Rows) -> Iterator[Tensor]:
        self.module.eval()
        size = max(self.settings.batch_size, 256)
        for start in range(0, len(rows), size):
            yield self._forward(rows, slice(start, start + size)).permute(1, 2, 0)

    def _forward(self, rows: Rows, batch: Tensor | slice, **extra: Tensor) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16, self.dtype == torch.bfloat16):
            outputs = self.module(rows.numeric[batch], rows.categorical[batch], **extra)
        return outputs.to(rows.numeric.dtype)
