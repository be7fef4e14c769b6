"""A plain fit of tabmkit, and how a fit is measured."""

import time
from collections.abc import Callable
from dataclasses import replace

from benchmarks.boosters import Predict
from benchmarks.datasets import Dataset
from benchmarks.problems import Problem
from tabmkit import TabMClassifier, TabMRegressor
from tabmkit.fitting.plan import FitOptions

Fit = Callable[[Dataset, int, int], Predict]  # given the rows, a seed and the number of threads


def fit_tabmkit(
    train: Dataset, seed: int, threads: int, *, changes: dict | None = None, **arguments
) -> Predict:
    """A plain fit. `changes` overrides what the preset resolved, even what is not public."""

    class ChangedOptions(FitOptions):
        def config(self, shape, searched=None):
            return replace(super().config(shape, searched), **changes or {})

    class Changed(TabMClassifier if train.n_classes else TabMRegressor):
        def _options(self, *given):
            return ChangedOptions(**vars(super()._options(*given)))

    model = Changed(random_state=seed, n_jobs=threads, **{"device": "cpu"} | arguments)
    model.fit(train.X, train.y, groups=train.groups, times=train.times)
    return model.predict_proba if train.n_classes else model.predict


def measure(fit: Fit, problem: Problem, threads: int) -> dict:
    """The test error, and the time of the whole fit: on the clock, and summed over its threads."""
    started, cpu_started = time.perf_counter(), time.process_time()
    predict = fit(problem.train, problem.seed, threads)
    seconds, cpu_seconds = time.perf_counter() - started, time.process_time() - cpu_started
    error = problem.error(predict(problem.test.X))
    return {"error": error, "seconds": seconds, "cpu_seconds": cpu_seconds}
