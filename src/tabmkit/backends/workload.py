"""How long a fit would take on a back end, judged by a few steps on random rows."""

import math
import time
from dataclasses import dataclass

import numpy as np

from tabmkit.backends.interface import Backend, EncodedRows
from tabmkit.backends.settings import TrainingSettings
from tabmkit.network.spec import NetworkSettings
from tabmkit.objectives.objective import get_objective

EPOCHS_WITH_EARLY_STOPPING = 30
TRIAL_STEPS, TRIAL_SECONDS = 16, 0.05


@dataclass(frozen=True)
class Workload:
    network: NetworkSettings
    training: TrainingSettings
    n_networks: int
    n_rows: int
    n_numeric: int
    cardinalities: tuple[int, ...]
    d_out: int
    n_bytes: int  # of the rows that are held at once

    @property
    def n_steps(self) -> int:
        n_epochs = self.training.max_epochs
        if self.training.patience:
            n_epochs = min(n_epochs, EPOCHS_WITH_EARLY_STOPPING)
        return self.n_networks * n_epochs * math.ceil(self.n_rows / self.training.batch_size)

    @property
    def batch_size(self) -> int:
        return min(self.training.batch_size, self.n_rows)

    @property
    def multiply_adds(self) -> int:
        forward = self.network.multiply_adds(self.n_numeric, len(self.cardinalities), self.d_out)
        return 3 * forward * self.batch_size * self.n_steps  # and twice that back

    def seconds_on(self, backend: Backend) -> float:
        rng, size = np.random.default_rng(0), self.batch_size
        rows = EncodedRows(
            rng.standard_normal((size, self.n_numeric), np.float32),
            (rng.random((size, len(self.cardinalities))) * self.cardinalities).astype(np.int32),
            rng.standard_normal((size, self.d_out), np.float32),
        )
        embedding = self.network.fit_embedding(rows.numeric)
        network = self.network.spec(embedding, self.cardinalities, self.d_out).untrained(0)
        table, objective = backend.load(rows), get_objective("mse", "regression")
        with backend.open_step(network, table, objective, self.training, 0) as step:
            orders, times = step.shuffled_rows(size, [0]), list[float]()
            # The first step sets everything up.
            while len(times) <= TRIAL_STEPS and sum(times[1:]) < TRIAL_SECONDS:
                started = time.perf_counter()
                step.train(orders, 0, len(times), [1.0], 0)
                times.append(time.perf_counter() - started)
        return min(times) * self.n_steps
