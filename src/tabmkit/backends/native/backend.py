"""The native back end: runs of whole steps in the compiled core, without the interpreter's lock."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tabmkit.backends.interface import Backend, EncodedRows, Step
from tabmkit.backends.native.core import NativeLayout, NativeNetwork, core
from tabmkit.backends.settings import MUON_ROUNDS, TrainingSettings
from tabmkit.network.parameters import Weights
from tabmkit.network.spec import Network
from tabmkit.objectives.objective import Objective

MOST_OUTPUTS_AT_ONCE = 2**20


class NativeBackend(Backend):
    """Its networks share one pool of threads, which lends each the cores that are left over."""

    def __init__(self, isa: str, n_threads: int) -> None:
        self.isa, self.pool = isa, core.ThreadPool(n_threads)
        self.n_side_by_side = self.pool.size
        precision = "bfloat16" if isa.endswith("bf16") else "float32"
        self.report = {"device": "cpu", "precision": precision, "isa": isa}

    def load(self, rows: EncodedRows) -> EncodedRows:
        return EncodedRows(*map(np.ascontiguousarray, rows.arrays))

    @contextmanager
    def open_step(
        self,
        network: Network,
        table: EncodedRows,
        objective: Objective,
        settings: TrainingSettings,
        seed: int,
    ) -> Iterator[Step]:
        self.pool.occupy(1)
        try:
            yield NativeStep(network, table, objective, settings, seed, self.isa, self.pool)
        finally:
            self.pool.occupy(-1)

    def interrupt(self) -> None:
        self.pool.interrupt()

    def close(self) -> None:
        """Ends the threads, so that a process that forks later has none."""
        self.pool.close()


class NativeStep(Step):
    """Reads the arrays of `rows` in place."""

    name = "native"

    def __init__(
        self,
        network: Network,
        rows: EncodedRows,
        objective: Objective,
        settings: TrainingSettings,
        seed: int,
        isa: str,
        pool: Any,
    ) -> None:
        self.settings, self.seed, self.n_rows = settings, seed, len(rows.numeric)
        self.objective, self.pool = objective, pool
        self.layout = layout = NativeLayout(network.spec)
        self.n_orders = 1 if settings.share_batches else network.k

        (self.values,), state = layout.zeros(1), layout.zeros(4)
        self.gradients, average = state[0], state[3]
        self.running = {"mean": state[1], "square": state[2]}
        layout.write(self.values, network.weights)
        if settings.average_steps:
            self.running["average"], average[:] = average, self.values
        self.network = self.trained = NativeNetwork(layout, self.values, isa)
        self.average = NativeNetwork(
            layout, average if settings.average_steps else self.values, isa
        )

        is_class = rows.target.ndim == 1
        given = objective.head
        head = core.Head(given.n_moved, given.n_ramps) if given else core.Head(0, 0)
        self.trainer = core.Trainer(
            self.trained.compiled,
            state,
            core.Rows(
                rows.numeric,
                rows.categorical,
                classes=np.asarray(rows.target, np.int64) if is_class else None,
                targets=None if is_class else rows.target,
                weights=rows.weight,
            ),
            core.Loss(objective.name, objective.quantiles, objective.power, head),
            settings.dropout,
            seed,
            core.OptimizerSettings(
                treatments=[self._treatment(name) for name in layout.tensors],
                learning_rate=settings.learning_rate,
                gradient_clip=settings.gradient_clip,
                average_steps=settings.average_steps,
                muon_rounds=MUON_ROUNDS[settings.muon_rounds],
                muon_rate_ratio=settings.muon_rate_ratio,
            ),
            pool,
        )

    def _treatment(self, name: str) -> Any:
        parameter, settings = self.layout.parameters[name], self.settings
        decay = 0.0 if parameter.role == "undecayed" else settings.weight_decay
        decay += settings.bin_decay if parameter.role == "bins" else 0.0
        if parameter.role != "matrix" or settings.optimizer != "muon":
            return core.Treatment(decay, 0, decay)
        is_first = name == "blocks.0.weight"
        muon_rows = self.layout.spec.d_dense if is_first else parameter.shape[-2]
        return core.Treatment(decay, muon_rows, decay + settings.level_decay)

    def train(
        self,
        orders: np.ndarray,
        start: int,
        first_step: int,
        rate_factors: Sequence[float],
        seconds: float,
    ) -> list[float]:
        batch_size = min(self.settings.batch_size, self.n_rows)
        return self.trainer.run(orders, start, batch_size, first_step, rate_factors, seconds)

    def predict(self, table: EncodedRows) -> np.ndarray:
        spec, head, means = self.layout.spec, self.objective.head, []
        size = max(1, MOST_OUTPUTS_AT_ONCE // (spec.k * spec.d_out))
        for start in range(0, len(table.numeric), size):
            rows = table.take(slice(start, start + size))
            outputs = self.network.predict(rows.numeric, rows.categorical, self.pool)
            with np.errstate(all="ignore"):  # The loop reports a network that has diverged.
                if head is not None:
                    outputs = head.combine(outputs, rows.target[:, -head.n_terms :])
                means.append(np.einsum("rko->ro", self.objective.link.inverse(outputs)) / spec.k)
        return np.concatenate(means)

    def load_rows(self, rows: EncodedRows) -> None:
        self.trainer.note_new_rows()

    @contextmanager
    def averaged(self) -> Iterator[None]:
        self.network = self.average
        self.network.refresh()
        try:
            yield
        finally:
            self.network = self.trained

    def weights(self) -> Weights:
        return self.layout.read(self.network.values)

    def load_weights(self, weights: Weights) -> None:
        self.layout.write(self.values, weights)
        self.trained.refresh()

    def state(self) -> dict[str, Weights]:
        return {name: self.layout.read(flat) for name, flat in self.running.items()}

    def load_state(self, state: dict[str, Weights]) -> None:
        for name, flat in self.running.items():
            self.layout.write(flat, state[name])
