"""The step on PyTorch: autograd, the optimizer, the running average and the process group."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from tabmkit.backends.interface import SINGLE_PROCESS, EncodedRows, ProcessGroup, Step
from tabmkit.backends.settings import TrainingSettings
from tabmkit.backends.torch.losses import combine, loss_function, per_member
from tabmkit.backends.torch.optimizer import Optimizer
from tabmkit.backends.torch.parameters import FlatParameters
from tabmkit.backends.torch.rows import Rows
from tabmkit.network.parameters import Weights
from tabmkit.network.spec import NetworkSpec
from tabmkit.objectives.objective import Objective

FLUSH_EVERY = 100
GPU_VALUES_AT_ONCE = 2**26  # in a layer, while predicting


class TorchStep(Step):
    """Trains any module that maps (numeric, categorical) to (batch, k, d_out). A module that sets
    `takes_indices` is also told which rows it is given. Muon's products are made in `dtype`.
    """

    name = "plain"

    def __init__(
        self,
        module: nn.Module,
        rows: Rows,
        objective: Objective,
        settings: TrainingSettings,
        dtype: torch.dtype,
        seed: int,
        group: ProcessGroup = SINGLE_PROCESS,
        spec: NetworkSpec | None = None,
    ) -> None:
        self.module, self.rows, self.objective, self.group = module, rows, objective, group
        self.settings, self.dtype, self.seed = settings, dtype, seed
        self.device, self.n_rows = rows.numeric.device, len(rows)
        self.loss = loss_function(objective, self.device)
        self.parameters = FlatParameters(module, spec, muon=settings.optimizer == "muon")
        self.optimizer = optimizer = Optimizer(self.parameters, settings, dtype)
        self.values = self.parameters.values
        self.running = {"mean": optimizer.mean, "square": optimizer.square}
        if optimizer.average is not None:
            self.running["average"] = optimizer.average
        self.n_orders = 1 if settings.share_batches or spec is None else spec.k
        self.generator = torch.default_generator  # which dropout draws from
        self.n_predicted_at_once = max(settings.batch_size, 256)
        if self.device.type == "cuda":
            self.generator = torch.cuda.default_generators[self.device.index]
            if spec is not None:
                self.n_predicted_at_once = rows_at_once(spec)

    def train(
        self,
        orders: np.ndarray,
        start: int,
        first_step: int,
        rate_factors: Sequence[float],
        seconds: float,
    ) -> list[float]:
        # Each process has its own clock, so a group meets again after every step.
        until = time.monotonic() + seconds if self.group.size == 1 else 0
        size, losses = self.settings.batch_size, []
        indices = torch.from_numpy(orders[:, start : start + size * len(rate_factors)])
        batches = indices.to(self.device).split(size, dim=1)
        schedules = self._schedules(first_step, rate_factors).to(self.device)
        for count, (batch, now) in enumerate(zip(batches, schedules, strict=True), first_step + 1):
            self.optimizer.schedule.copy_(now)
            losses.append(self.update(batch))
            if count % FLUSH_EVERY == 0:
                self.optimizer.flush_vanishing()
            if time.monotonic() > until:
                break
        return torch.stack(losses).tolist()

    def _schedules(self, first_step: int, rate_factors: Sequence[float]) -> Tensor:
        """The optimizer's `schedule` for each step."""
        counts = first_step + np.arange(len(rate_factors))
        horizons = np.minimum(max(self.settings.average_steps, 1), 1 + (counts + 1) / 5)
        return torch.from_numpy(np.stack([rate_factors, counts, 1 / horizons], 1, dtype=np.float32))

    def update(self, indices: Tensor) -> Tensor:
        """One optimisation step on the rows `indices` (n_orders, batch); returns the loss."""
        is_alone = self.group.size == 1
        loss = self.compute_gradients(indices) if is_alone else self._compute_together(indices)
        self.optimizer.step()
        return loss

    def _compute_together(self, indices: Tensor) -> Tensor:
        shard = indices[:, self.group.shard(indices.shape[1])]
        share = shard.shape[1] / indices.shape[1]
        # A process that gets no row of a short batch still draws its dropout, to stay in step.
        loss = self.compute_gradients(shard if share else indices[:, :1])
        for tensor in (self.parameters.gradients, loss):
            self.group.all_reduce(tensor.mul_(share))
        return loss

    def compute_gradients(self, indices: Tensor) -> Tensor:
        """Overwrites every parameter's gradient, and returns the loss."""
        assert self.rows.target is not None
        self.module.train()
        with torch.enable_grad():
            outputs = self._forward(self.rows, indices)
            losses = per_member(self.loss, outputs, self.rows.target[indices])
            if self.rows.weight is not None:
                losses = losses * self.rows.weight[indices]
            loss = losses.mean()
            self._backward(loss)
        return loss.detach()

    @torch.no_grad()
    def predict(self, table: Rows) -> np.ndarray:
        assert table.target is not None
        self.module.eval()
        head, means = self.objective.head, []
        for batch in torch.arange(len(table), device=self.device).split(self.n_predicted_at_once):
            outputs = self._forward(table, batch[None])
            if head is not None:
                outputs = combine(head, outputs, table.target[batch, -head.n_terms :])
            means.append(self.objective.link.torch_inverse(outputs).mean(0))
        return torch.cat(means).cpu().numpy()

    def _forward(self, rows: Rows, indices: Tensor) -> Tensor:
        """Outputs (k, batch, d_out) for the rows `indices` (n_orders, batch)."""
        batch = indices[0] if len(indices) == 1 else indices.T
        is_told = self.module.training and getattr(self.module, "takes_indices", False)
        extra = {"indices": batch} if is_told else {}
        return self.module(rows.numeric[batch], rows.categorical[batch], **extra).transpose(0, 1)

    def _backward(self, loss: Tensor) -> None:
        self.parameters.gradients.zero_()
        loss.backward()

    def load_rows(self, rows: EncodedRows) -> None:
        self.rows.overwrite(*rows)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        if "average" not in self.running:
            yield
            return
        current = self.values.clone()
        self.values.copy_(self.running["average"])
        try:
            yield
        finally:
            self.values.copy_(current)

    def weights(self) -> Weights:
        return _to_numpy(self.parameters.by_name(self.values) | self._statistics())

    def load_weights(self, weights: Weights) -> None:
        _copy_from(self.parameters.by_name(self.values) | self._statistics(), weights)

    def _statistics(self) -> dict[str, Tensor]:
        """What a baseline's batch normalisation learns beside its parameters."""
        return {name: b for name, b in self.module.named_buffers() if "running_" in name}

    def state(self) -> dict[str, Weights]:
        by_name = self.parameters.by_name
        state = {name: _to_numpy(by_name(flat)) for name, flat in self.running.items()}
        return state | {"noise": {self.device.type: self.generator.get_state().numpy()}}

    def load_state(self, state: dict[str, Weights]) -> None:
        for name, flat in self.running.items():
            _copy_from(self.parameters.by_name(flat), state[name])
        if (noise := state.get("noise", {}).get(self.device.type)) is not None:
            self.generator.set_state(torch.from_numpy(noise))


def rows_at_once(spec: NetworkSpec) -> int:
    """How many rows a GPU predicts in one pass."""
    return max(GPU_VALUES_AT_ONCE // (spec.k * max(spec.d_in, spec.d_block, spec.d_out)), 256)


def _to_numpy(tensors: dict[str, Tensor]) -> Weights:
    return {name: tensor.to("cpu", copy=True).numpy() for name, tensor in tensors.items()}


def _copy_from(tensors: dict[str, Tensor], arrays: Weights) -> None:
    for name, tensor in tensors.items():
        tensor.copy_(torch.from_numpy(arrays[name]))
