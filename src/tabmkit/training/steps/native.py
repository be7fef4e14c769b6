"""The native step: runs of whole steps in the compiled core, without the interpreter's lock."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tabmkit.backends.native.core import core
from tabmkit.backends.native.network import NativeLayout, NativeNetwork
from tabmkit.objectives.objective import Objective
from tabmkit.training.disk_rows import EncodedRows
from tabmkit.training.settings import MUON_ROUNDS, TrainingSettings, count_lookup_features
from tabmkit.training.steps.base import Arrays, Step


class NativeStep(Step):
    """Trains from `weights` on `rows`, whose arrays it reads in place."""

    name = "native"

    def __init__(
        self,
        weights: Arrays,
        cardinalities: Sequence[int],
        edges: Sequence[np.ndarray],
        rows: EncodedRows,
        objective: Objective,
        settings: TrainingSettings,
        *,
        dropout: float,
        seed: int,
        isa: str,
        pool: Any,
    ) -> None:
        self.settings, self.seed, self.n_rows = settings, seed, len(rows.numeric)
        self.layout = layout = NativeLayout(weights, cardinalities, edges)
        self.n_orders = 1 if settings.share_batches else layout.k
        self.n_parameters = sum(array.size for array in weights.values())
        (self.values,), state = layout.zeros(1), layout.zeros(4)
        self.gradients, average = state[0], state[3]
        self.running = {"mean": state[1], "square": state[2]}
        layout.write(self.values, weights)
        if settings.average_steps:
            self.running["average"], average[:] = average, self.values
        self.network = self.trained = NativeNetwork(layout, self.values, isa)
        self.average = NativeNetwork(
            layout, average if settings.average_steps else self.values, isa
        )

        first_weight = weights["blocks.0.weight"]
        n_looked_up = 0 if first_weight.ndim == 3 else count_lookup_features(cardinalities)
        looked_up = cardinalities[len(cardinalities) - n_looked_up :]
        is_class, is_muon = rows.target.ndim == 1, settings.optimizer == "muon"
        given = objective.head
        head = core.Head(given.n_moved, given.n_ramps) if given else core.Head(0, 0)
        self.trainer = core.Trainer(
            self.trained.compiled,
            state,
            core.Rows(
                np.ascontiguousarray(rows.numeric),
                np.ascontiguousarray(rows.categorical),
                classes=np.ascontiguousarray(rows.target, np.int64) if is_class else None,
                targets=None if is_class else np.ascontiguousarray(rows.target),
                weights=rows.weight,
            ),
            core.Loss(objective.name, objective.quantiles, objective.power, head),
            dropout,
            seed,
            core.OptimizerSettings(
                learning_rate=settings.learning_rate,
                weight_decay=settings.weight_decay,
                bin_decay=settings.bin_decay,
                gradient_clip=settings.gradient_clip,
                average_steps=settings.average_steps,
                muon_rounds=MUON_ROUNDS[settings.muon_rounds] if is_muon else [],
                muon_rate_ratio=settings.muon_rate_ratio,
                first_muon_rows=first_weight.shape[-2] - sum(looked_up),
            ),
            pool,
        )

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

    def weights(self) -> Arrays:
        return self.layout.read(self.network.values)

    def load_weights(self, weights: Arrays) -> None:
        self.layout.write(self.values, weights)
        self.trained.refresh()

    def state(self) -> dict[str, Arrays]:
        return {name: self.layout.read(flat) for name, flat in self.running.items()}

    def load_state(self, state: dict[str, Arrays]) -> None:
        for name, flat in self.running.items():
            self.layout.write(flat, state[name])
