"""The "best" preset: bags with different settings, weighted by greedy selection."""

import math
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from tabmkit.estimators.assembly import Selection
from tabmkit.estimators.bagging import Bag, held_out_score, train_bag
from tabmkit.estimators.config import Config
from tabmkit.estimators.parts import Job
from tabmkit.estimators.presets import draw_variation
from tabmkit.estimators.progress import Monitor
from tabmkit.estimators.workers import Task
from tabmkit.training.loop import Diverged

N_CANDIDATES_WITHOUT_TIME_LIMIT = 16
MAX_KEPT_CANDIDATES = 64
N_PICKS = 16
# The share of the time that is left for selecting and assembling.
RESERVE = 0.03


def train_best(
    job: Job, config: Config, chosen: dict[str, Any], seed: int, deadline: float, monitor: Monitor
) -> Selection:
    """Trains `config`, then variations of all but the `chosen` settings while time lasts."""
    candidates = _candidates(config, job.problem.target.task, chosen, seed)
    if math.isinf(deadline):
        candidates = islice(candidates, N_CANDIDATES_WITHOUT_TIME_LIMIT)
    else:
        deadline -= RESERVE * (deadline - monitor.started)
    finished: dict[int, Bag] = {}

    def tasks() -> Iterator[Task]:
        for number, candidate in enumerate(candidates):
            if finished and job.team.is_past(deadline):
                return
            train = partial(train_bag, config=candidate, seed=seed + number)
            yield Task(number, train, deadline, partial(monitor.on_epoch, candidate))

    stopped_by = "max_networks" if math.isinf(deadline) else "time_limit"
    try:
        for number, finish in job.workers.run(job, tasks()):
            monitor.label = f"network {number + 1}, "
            with suppress(Diverged) if number else nullcontext():
                bag = finish()
                _keep(job, finished, number, bag)
                if bag.interrupted:
                    raise KeyboardInterrupt
    except KeyboardInterrupt:
        if not finished:
            raise
        stopped_by = "interrupt"
    bags = [finished[number] for number in sorted(finished)]
    weights = _select(job, [bag.prediction for bag in bags])
    order = [at for at in np.argsort(-weights, kind="stable") if weights[at]]
    return Selection([bags[at] for at in order], weights[order].tolist(), stopped_by)


def _keep(job: Job, finished: dict[int, Bag], number: int, bag: Bag) -> None:
    """A bag that lacks folds cannot be compared with others, and is kept only as the sole one."""
    finished[number] = bag
    whole = [at for at, own in finished.items() if len(own.trained) == len(job.folds)]
    if len(whole) > MAX_KEPT_CANDIDATES:
        whole.remove(max(whole, key=lambda at: _error(job, finished[at].prediction)))
    for at in finished.keys() - (whole or [min(finished)]):
        del finished[at]


def _candidates(config: Config, task: str, chosen: dict[str, Any], seed: int) -> Iterator[Config]:
    yield config
    rng = np.random.default_rng(seed)
    while True:
        yield replace(config, **draw_variation(config, task, rng) | chosen)


def _error(job: Job, prediction: np.ndarray) -> float:
    return job.metric.as_error(held_out_score(job, prediction))


def _select(job: Job, predictions: list[np.ndarray]) -> np.ndarray:
    """Weights from a fixed number of greedy picks with replacement (Caruana et al., 2004).

    Unlike pruning, it starts from the better few and goes on when a pick does not help:
    both keep it from fitting the noise of the held-out rows.
    """
    counts = np.zeros(len(predictions))
    ranked = np.argsort([_error(job, prediction) for prediction in predictions], kind="stable")
    counts[ranked[: min(math.ceil(len(ranked) / 3), 8)]] = 1
    total = sum(predictions[at] for at in np.flatnonzero(counts))
    for _ in range(N_PICKS if len(predictions) > 1 else 0):
        errors = [_error(job, (total + own) / (counts.sum() + 1)) for own in predictions]
        pick = int(np.argmin(errors))
        counts[pick] += 1
        total = total + predictions[pick]
    return counts / counts.sum()
