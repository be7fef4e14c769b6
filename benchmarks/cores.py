"""One network's training steps on more cores: measured on two, and simulated on up to 64.

The simulation cuts a step into the tasks that so many threads would get, times each on one
thread, and replays them. It knows nothing of memory bandwidth or of caches that cores do not
share, so it is an upper estimate. Its figure for two cores stands beside the measured one.
Run it on a quiet machine. The share of the product rate is one thread's: the blocks' and the
head's operations, counted as if dense, over the whole step's time and NumPy's rate.
"""

import argparse
import heapq
import time
from collections.abc import Callable

import numpy as np

from benchmarks.machine import describe, product_rate
from benchmarks.tables import markdown
from tabmkit.backends.interface import EncodedRows
from tabmkit.backends.native.backend import NativeStep
from tabmkit.backends.native.core import choose_isa, core
from tabmkit.fitting.presets import Config
from tabmkit.objectives.objective import get_objective

N_ROWS, N_COLUMNS, WARM_STEPS = 2**14, 30, 20
CORES = (2, 4, 8, 16, 32, 64)
STAGE_SECONDS = 5e-6  # assumed: for all threads to take up a stage, and to be seen to finish it
RECIPE = {"optimizer": "muon", "dropout": 0.0, "share_batches": False, "average_steps": 50}
RECIPE |= {"n_bins": 128, "frequency_scale": 0.7, "loss": "mse", "metric": ""}
# k, blocks, width, batch size, embedding and its width
NETWORKS = [
    (2, 3, 128, 256, "cosine", 8),
    (2, 3, 160, 512, "piecewise", 4),
    (2, 3, 160, 1024, "piecewise", 4),
    (4, 2, 128, 256, "piecewise", 4),
    (4, 3, 128, 512, "piecewise", 4),
    (8, 3, 192, 512, "piecewise", 4),
    (8, 3, 256, 1024, "cosine", 8),
]


class Training:
    """A network some steps into its training, since the zeros of its ReLUs decide its speed."""

    def __init__(self, *shape: object) -> None:
        names = ("k", "n_blocks", "d_block", "batch_size", "embedding", "d_embedding")
        self.config = config = Config(**RECIPE, **dict(zip(names, shape, strict=True)))
        rng = np.random.default_rng(0)
        x = rng.normal(size=(N_ROWS, N_COLUMNS)).astype(np.float32)
        y = np.sin(2 * x[:, :1]) + x[:, 1:2] * x[:, 2:3] + rng.normal(size=(N_ROWS, 1))
        self.rows = EncodedRows(x, np.empty((N_ROWS, 0), np.int32), y.astype(np.float32), None)
        self.orders = np.array([rng.permutation(N_ROWS) for _ in range(config.k)], np.int32)
        self.network = config.spec(config.fit_embedding(x), (), 1).untrained(0)
        warm = self.open(1)
        for i in range(WARM_STEPS):
            warm.train(self.orders, i * config.batch_size % N_ROWS, i, [1], np.inf)
        self.network.weights.update(warm.weights())

    def open(self, n_threads: int) -> NativeStep:
        objective, pool = get_objective("mse", "regression"), core.ThreadPool(n_threads)
        step = NativeStep(self.network, self.rows, objective, self.config, 0, choose_isa(), pool)
        self.seconds(step, 1)  # It allocates its memory here.
        return step

    def seconds(self, step: NativeStep, n_steps: int, clock: Callable = time.perf_counter) -> float:
        """Of one step. At a rate of zero, every call does the same work."""
        started = clock()
        step.train(self.orders, 0, 0, [0] * n_steps, np.inf)
        return (clock() - started) / n_steps

    def record(self, step: NativeStep) -> tuple[list[list[float]], float]:
        """The seconds of each stage's tasks in one step, and those outside any task."""
        step.pool.record = []
        total, stages = self.seconds(step, 1), step.pool.record
        return stages, total - sum(map(sum, stages))


def replay(records: list[tuple[list[list[float]], float]], n_cores: int) -> float:
    """A step's seconds, if each task takes its least time and goes to the first free core."""
    total = min(outside for _, outside in records)
    for repeats in zip(*(stages for stages, _ in records), strict=True):
        ends = [0.0] * n_cores
        for seconds in np.min(repeats, axis=0):
            heapq.heapreplace(ends, ends[0] + seconds)
        total += max(ends) + STAGE_SECONDS * (n_cores > 1 and len(repeats[0]) > 1)
    return total


def measure(shape: tuple, n_turns: int) -> list[str]:
    training = Training(*shape)
    config, one, two = training.config, training.open(1), training.open(2)
    n_steps = int(np.clip(0.05 / training.seconds(one, 1), 1, N_ROWS // config.batch_size))
    turns = [[training.seconds(step, n_steps) for step in (one, two)] for _ in range(2 * n_turns)]
    alone, together = np.median(turns, axis=0)
    operations = 6 * training.network.spec.multiply_adds * config.batch_size
    busy = np.median([training.seconds(one, n_steps, time.thread_time) for _ in range(n_turns)])
    cells = [f"{operations / busy / product_rate():.0%}", f"{alone / together:.2f}"]
    for n_cores in CORES:
        many = training.open(n_cores)
        turns = [(training.record(one), training.record(many)) for _ in range(n_turns)]
        records_of_one, records = map(list, zip(*turns, strict=True))
        cells.append(
            f"{replay(records_of_one, 1) / replay(records, n_cores):.{2 if n_cores == 2 else 1}f}"
        )
    return ["k={}, {}x{}, batch {}, {}".format(*shape), *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=5)
    n_turns = parser.parse_args().turns
    header = ["Network", "Share of the product rate", "2 cores", *(f"Simulated {n}" for n in CORES)]
    print(describe(), markdown(header, [measure(shape, n_turns) for shape in NETWORKS]), sep="\n\n")


if __name__ == "__main__":
    main()
