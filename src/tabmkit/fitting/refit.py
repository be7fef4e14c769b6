"""Learning from every row: a network that validation has stopped goes on with its held-out rows.

Its scores and held-out predictions stay those from before it saw these rows.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tabmkit.backends.interface import EncodedRows
from tabmkit.fitting.config import Config
from tabmkit.fitting.cross_validation import CrossValidation
from tabmkit.fitting.dataset import Dataset, Fold
from tabmkit.fitting.network import (
    Encoded,
    TrainedNetwork,
    as_pipeline,
    checkpoint_of,
    encode,
    open_training,
    train_encoded,
    train_network,
)
from tabmkit.fitting.resources import Resources
from tabmkit.network.parameters import Weights
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.training.budget import Budget
from tabmkit.training.history import Epoch, Outcome
from tabmkit.training.loop import Trainer

EVERY_ROW = Fold(None, np.empty(0, np.intp))


class Refit(NamedTuple):
    schedule: str
    # For each epoch up to the best: if validation had stalled, and if `max_epochs` came first.
    epochs: tuple[float, float]
    share_of_time: float
    # A refit that time cuts short is kept if it took this many steps for each one up to the best.
    least_steps: float


# From the best epoch on, with the same encoder.
FINISH = Refit("cooling", epochs=(0.35, 0.5), share_of_time=0.3, least_steps=0)
# Later rows bring levels and ranges that the first encoder cannot express.
ANEW = Refit("adaptive", epochs=(1.5, 1.5), share_of_time=0.6, least_steps=0.5)


def train_and_refit(
    cv: CrossValidation,
    resources: Resources,
    fold: Fold,
    config: Config,
    seed: int,
    *,
    budget: Budget,
    on_epoch: Callable[[Epoch], None],
) -> TrainedNetwork:
    """Refits if `config` says so. If that fails or is interrupted, the first network stays."""
    if not config.refit:
        return train_network(cv, resources, fold, config, seed, budget=budget, on_epoch=on_epoch)
    dataset = cv.dataset
    is_alike = dataset.validation is None and dataset.times is None and not dataset.is_streamed
    refit = FINISH if is_alike else ANEW
    encoded = encode(cv, dataset.training_rows(fold), config, seed)
    first, weights = train_encoded(
        cv,
        resources,
        fold,
        encoded,
        replace(config, schedule="plateau") if config.schedule == "adaptive" else config,
        seed,
        budget=budget.reserve_fraction(refit.share_of_time),
        on_epoch=on_epoch,
    )
    before = first.outcome
    if before.stopped_by == "interrupt":
        return first
    if before.stopped_by == "time_limit":
        # A resumed fit goes on with the first part, and then has other weights to start from.
        resources = replace(resources, checkpoints=None)
    if resources.checkpoints is None and budget.is_spent(resources.group):
        return replace(first, outcome=replace(before, stopped_by="time_limit"))

    n_epochs = math.ceil(refit.epochs[before.stopped_by == "max_epochs"] * before.best_epoch)
    config = replace(config, schedule=refit.schedule, max_epochs=n_epochs, patience=0)
    try:
        if is_alike:
            encoded = _with_held_out(encoded, dataset, fold)
        else:
            del encoded
            encoded, weights = encode(cv, dataset.every_row(), config, seed), {}
        pipeline, after, n_rows = _train(dataset, resources, encoded, weights, config, seed, budget)
    except KeyboardInterrupt:
        return replace(first, outcome=replace(before, stopped_by="interrupt"))

    reason = before.stopped_by if after.stopped_by == "max_epochs" else after.stopped_by
    outcome = replace(before, n_steps=before.n_steps + after.n_steps, stopped_by=reason)
    n_steps_to_best = before.n_steps * before.best_epoch / len(before.epochs)
    if after.stopped_by in ("interrupt", "divergence") or (
        after.n_steps < refit.least_steps * n_steps_to_best
    ):
        return replace(first, outcome=outcome)
    return replace(first, pipeline=pipeline, outcome=outcome, n_refit_rows=n_rows)


def _with_held_out(encoded: Encoded, dataset: Dataset, fold: Fold) -> Encoded:
    assert fold.train is not None
    others = dataset.sample.take(np.setdiff1d(fold.validation, fold.train))
    pairs = zip(encoded.rows, encoded.preprocessing.transform(others), strict=True)
    rows = EncodedRows._make(
        None if seen is None or more is None else np.concatenate([seen, more])
        for seen, more in pairs
    )
    return encoded._replace(rows=rows)


def _train(
    dataset: Dataset,
    resources: Resources,
    encoded: Encoded,
    weights: Weights,
    config: Config,
    seed: int,
    budget: Budget,
) -> tuple[Pipeline, Outcome, int]:
    """Without validation, from `weights` if there are any. Also returns the number of rows."""
    seed += 1  # for other batches, and a checkpoint of its own
    opened = open_training(dataset, resources, EVERY_ROW, encoded, config, seed, weights)
    with opened as (_, step, disk_rows):
        checkpoint = checkpoint_of(resources, seed)
        trainer = Trainer(step, None, budget=budget, disk_rows=disk_rows, checkpoint=checkpoint)
        outcome = trainer.run()
        return as_pipeline(encoded, step.weights(), config), outcome, trainer.n_rows
