"""A bag: one set of settings, trained once on each fold."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tabmkit.estimators.config import Config
from tabmkit.estimators.parts import Job, TrainedPart, train_part
from tabmkit.estimators.workers import Task
from tabmkit.runtime.network import Part
from tabmkit.training.loop import Epoch

# Told the fold's number and each epoch that ends on it.
OnEpoch = Callable[[int, Epoch], None]


@dataclass(frozen=True)
class Bag:
    config: Config
    trained: list[TrainedPart]
    # On the problem's held-out rows, each from the parts that validated on it; NaN if none did.
    prediction: np.ndarray
    interrupted: bool

    def parts(self, weight: float = 1.0) -> list[Part]:
        share = weight / len(self.trained)
        return [replace(t.part, member_weights=t.part.member_weights * share) for t in self.trained]


def train_bag(
    job: Job, config: Config, seed: int, *, deadline: float = math.inf, on_epoch: OnEpoch
) -> Bag:
    """Shares the time among the folds. It ends early, with fewer parts, if none is left."""
    trained: dict[int, TrainedPart] = {}

    def tasks() -> Iterator[Task]:
        for number, fold in enumerate(job.folds):
            if trained and job.team.is_past(deadline):
                return
            own_config = replace(config, **config.alternate) if number % 2 else config
            train = partial(train_part, fold=fold, config=own_config, seed=fold_seed(seed, number))
            now, n_turns = time.monotonic(), math.ceil((len(job.folds) - number) / job.workers.size)
            yield Task(number, train, now + (deadline - now) / n_turns, partial(on_epoch, number))

    interrupted = False
    try:
        for number, finish in job.workers.run(job, tasks()):
            trained[number] = finish()
            if trained[number].outcome.stopped_by == "interrupt":
                raise KeyboardInterrupt
    except KeyboardInterrupt:
        if not trained:
            raise
        interrupted = True

    numbers = sorted(trained)
    totals = np.zeros((len(job.problem.held_out), trained[numbers[0]].prediction.shape[1]))
    counts = np.zeros((len(totals), 1))
    for number in numbers:
        totals[job.folds[number].validation] += trained[number].prediction
        counts[job.folds[number].validation] += 1
    prediction = totals / np.where(counts, counts, np.nan)
    return Bag(config, [trained[number] for number in numbers], prediction, interrupted)


def fold_seed(seed: int, fold: int) -> int:
    return int(np.random.SeedSequence([seed, fold]).generate_state(1)[0])


def held_out_score(job: Job, prediction: np.ndarray) -> float:
    """The metric on the held-out rows that have a prediction."""
    held, rows = job.problem.held_out, ~np.isnan(prediction[:, 0])
    weights = None if held.weights is None else held.weights[rows]
    return job.metric(held.truth[rows], prediction[rows], weights)
