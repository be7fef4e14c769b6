"""The step on a GPU: captured once as a CUDA graph, checked, and then replayed.

Rows, batches, rates and counters all lie on the device, so a replay needs nothing from the host.
Several networks train at once, each from its own thread and on its own stream. PyTorch allows
one capture at a time, so the threads take turns to capture and launch, but not to copy or wait.
"""

import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tabmkit.backends.torch.devices import first_sentence, turn
from tabmkit.backends.torch.folded import FoldedStep

MOST_STEPS_AT_ONCE = 128
# How far a replay may be from the plain step, as a share of the norm. Sums are made in any order,
# and the optimizers magnify the rounding of small gradients.
GRADIENT_TOLERANCE, UPDATE_TOLERANCE = 0.01, 0.2

# PyTorch deals out a few streams in a circle, so a new one might be another network's.
_idle_streams: dict[torch.device, list[Any]] = defaultdict(list)


@dataclass(frozen=True)
class Signals:
    """What the steps of one fit share."""

    interrupted: threading.Event = field(default_factory=threading.Event)
    capture_failed: threading.Event = field(default_factory=threading.Event)


@contextmanager
def own_stream(device: torch.device) -> Iterator[None]:
    with turn:
        idle = _idle_streams[device]
        stream = idle.pop() if idle else torch.cuda.Stream(device)
        stream.wait_stream(torch.cuda.current_stream(device))
    try:
        # Otherwise the backward passes of all networks would share one further thread.
        with torch.cuda.stream(stream), torch.autograd.set_multithreading_enabled(False):
            yield
    finally:
        idle.append(stream)


class GraphStep(FoldedStep):
    """Has a graph for each size of batch that it meets."""

    name = "cuda-graph"

    def __init__(self, *args: Any, signals: Signals, **keywords: Any) -> None:
        super().__init__(*args, **keywords)
        self.signals, self.step_seconds = signals, 0.0
        self.generator = torch.Generator(self.device).manual_seed(self.seed + 1)
        self.replays: dict[int, Callable[[], None]] = {}
        shape = MOST_STEPS_AT_ONCE, self.n_orders, min(self.settings.batch_size, self.n_rows)
        self.batches = torch.zeros(shape, dtype=torch.int64, device=self.device)
        self.schedules = self.optimizer.schedule.repeat(MOST_STEPS_AT_ONCE, 1)
        self.losses = self.values.new_zeros(MOST_STEPS_AT_ONCE)
        self.position = self.batches.new_zeros(1)  # among those three

    def shuffled_rows(self, n_rows: int, seed: list[int]) -> Tensor:
        """On the device, since the host would take about as long as the epoch."""
        number = int(np.random.default_rng(seed).integers(2**63))
        with turn:
            generator = torch.Generator(self.device).manual_seed(number)
            draw = partial(torch.randperm, generator=generator, dtype=torch.int32)
            return torch.stack([draw(n_rows, device=self.device) for _ in range(self.n_orders)])

    def train(
        self,
        orders: Any,
        start: int,
        first_step: int,
        rate_factors: Sequence[float],
        seconds: float,
    ) -> list[float]:
        if self.signals.interrupted.is_set():
            raise KeyboardInterrupt
        # A short last batch is left to the next call.
        size = min(self.settings.batch_size, orders.shape[1] - start)
        n_steps = min(len(rate_factors), (orders.shape[1] - start) // size, MOST_STEPS_AT_ONCE)
        # Queued steps cannot be called back, so their time is foreseen.
        n_affordable = seconds / self.step_seconds if self.step_seconds else 1
        n_steps = max(int(min(n_steps, n_affordable)), 1)
        with turn:
            indices = torch.as_tensor(orders[:, start : start + n_steps * size])
            self.batches[:n_steps, :, :size] = indices.unflatten(1, (-1, size)).transpose(0, 1)
            self.schedules[:n_steps] = self._schedules(first_step, rate_factors[:n_steps])
            self.position.zero_()
            if size not in self.replays:
                self.replays[size] = self._checked_replay(size)
        started = time.perf_counter()
        for _ in range(n_steps):
            with turn:
                self.replays[size]()
        losses = self.losses[:n_steps].tolist()
        self.step_seconds = (time.perf_counter() - started) / n_steps
        return losses

    def predict(self, table: Any) -> np.ndarray:
        with turn:
            return super().predict(table)

    def close(self) -> None:
        """Frees the graphs' memory, which PyTorch would keep from the next network's capture."""
        with turn:
            self.replays.clear()
            if not self.signals.capture_failed.is_set():  # The allocator may think it under way.
                torch.cuda.empty_cache()

    def advance(self, size: int) -> None:
        """The step at `position`: all that a graph holds."""
        torch.index_select(self.schedules, 0, self.position, out=self.optimizer.schedule[None])
        loss = self.update(self.batches[..., :size].index_select(0, self.position)[0])
        self.losses.index_copy_(0, self.position, loss[None])
        self.position += 1

    def _checked_replay(self, size: int) -> Callable[[], None]:
        """The graph's replay if it does what the plain step does, and else the plain step."""

        def plain() -> None:
            with self._own_noise():
                self.advance(size)

        if not self.signals.capture_failed.is_set():
            expected, noise = self._try_out(plain), self.generator.get_state()
            try:
                with self._own_noise():
                    replay = self._capture(partial(self.advance, size))
                found = self._try_out(replay)
                tolerances = [GRADIENT_TOLERANCE] * 2 + [UPDATE_TOLERANCE] * (len(found) - 2)
                if all(map(_is_close, found, expected, tolerances)):
                    return replay
                reason = "its result differs from the plain step's"
            except RuntimeError as error:
                reason = first_sentence(error)
            # A capture that breaks off leaves its generator unusable.
            self.generator = torch.Generator(self.device).set_state(noise)
            self.signals.capture_failed.set()
            warnings.warn(
                f"The training step cannot run as a CUDA graph ({reason}). The fit goes on "
                "without one, more slowly.",
                stacklevel=2,
            )
        self.replays.clear()
        self.name = "plain"
        return plain

    def _try_out(self, step: Callable[[], None]) -> list[Tensor]:
        """Takes a step back again, and returns its loss, its gradients and all that it changed."""
        state = [self.values, *self.running.values(), self.position]
        before, noise = [tensor.clone() for tensor in state], self.generator.get_state()
        results = self.losses, self.parameters.gradients
        try:
            for tensor in results:
                tensor.zero_()
            step()
            changes = [new - old for new, old in zip(state, before, strict=True)]
            return [tensor.clone() for tensor in results] + changes
        finally:
            self.generator.set_state(noise)
            for tensor, old in zip(state, before, strict=True):
                tensor.copy_(old)

    def _capture(self, step: Callable[[], None]) -> Callable[[], None]:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(capture_error_mode="thread_local")  # the others may wait meanwhile
        try:
            step()
        except BaseException:
            with suppress(RuntimeError):  # It would hide the cause.
                graph.capture_end()
            raise
        graph.capture_end()
        return graph.replay

    @contextmanager
    def _own_noise(self) -> Iterator[None]:
        """Dropout can only draw from the device's generator, which is lent this network's state."""
        shared = torch.cuda.default_generators[self.device.index]
        before = shared.graphsafe_get_state()
        shared.graphsafe_set_state(self.generator)
        try:
            yield
        finally:
            shared.graphsafe_set_state(before)


def _is_close(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    """A network that has diverged is left for the training loop to report."""
    size = expected.double().norm()
    return bool(((found - expected).double().norm() <= tolerance * size) | ~size.isfinite())
