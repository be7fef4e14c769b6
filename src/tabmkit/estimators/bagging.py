"""A bag: one set of settings, trained once on each fold."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tabmkit.estimators.config import Config
from tabmkit.estimators.parts import Job, TrainedPart, train_part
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
    trained: list[TrainedPart] = []
    interrupted = False
    for number, fold in enumerate(job.folds):
        now = time.monotonic()
        if trained and (interrupted or now > deadline):
            break
        own_deadline = now + (deadline - now) / (len(job.folds) - number)
        own_seed = fold_seed(seed, number)
        own_config = replace(config, **config.alternate) if number % 2 else config
        try:
            own = train_part(
                job,
                fold,
                own_config,
                own_seed,
                deadline=own_deadline,
                on_epoch=partial(on_epoch, number),
            )
        except KeyboardInterrupt:
            if not trained:
                raise
            interrupted = True
        else:
            trained.append(own)
            interrupted = own.outcome.stopped_by == "interrupt"

    totals = np.zeros((len(job.problem.held_out), trained[0].prediction.shape[1]))
    counts = np.zeros((len(totals), 1))
    for fold, own in zip(job.folds, trained, strict=False):
        totals[fold.validation] += own.prediction
        counts[fold.validation] += 1
    return Bag(config, trained, totals / np.where(counts, counts, np.nan), interrupted)


def fold_seed(seed: int, fold: int) -> int:
    return int(np.random.SeedSequence([seed, fold]).generate_state(1)[0])


def held_out_score(job: Job, prediction: np.ndarray) -> float:
    """The metric on the held-out rows that have a prediction."""
    held, rows = job.problem.held_out, ~np.isnan(prediction[:, 0])
    weights = None if held.weights is None else held.weights[rows]
    return job.metric(held.truth[rows], prediction[rows], weights)
