"""Training one stored network further, in rounds that go on while held-out rows gain from them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tabmkit.backends.interface import EncodedRows
from tabmkit.features.encoder import widen_encoder
from tabmkit.fitting.config import Config
from tabmkit.fitting.cross_validation import CrossValidation
from tabmkit.fitting.encoding import Preprocessing, as_training
from tabmkit.fitting.labels import Labeller
from tabmkit.fitting.network import Encoded, as_pipeline, open_training
from tabmkit.fitting.refit import EVERY_ROW
from tabmkit.fitting.resources import Resources
from tabmkit.fitting.updating.weights import config_of, trainable
from tabmkit.network.parameters import Weights
from tabmkit.runtime import Predictor
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.training.budget import Budget
from tabmkit.training.loop import Trainer

# The first round's length, as a share of the fit's epochs. Each further one is twice as long.
FIRST_LENGTH, LEAST_STEPS, MOST_ROUNDS = 0.12, 16, 4
# Shares of the fit's learning rate. A later round has something new to learn.
FIRST_RATE, LATER_RATE = 0.1, 1.0
LAST_RATES = (0.05, 0.2)  # after one round, and after more
LEAST_GAIN = 0.03  # of the held-out error, for another round
# The held-out rows are learnt last, each with this many others, lest the network forget those.
OTHERS_PER_HELD_OUT_ROW = 4
LAST_SHARE_OF_TIME = 0.15


@dataclass(frozen=True)
class Start:
    """What the networks of one update share."""

    predictor: Predictor  # with the schema that knows the new levels
    config: Config
    n_fit_epochs: int
    renews_statistics: bool


@dataclass
class Updated:
    pipeline: Pipeline
    # For each round that was kept: the epochs so far, the training loss, the held-out prediction
    # and the seconds.
    rounds: list[tuple[int, float, np.ndarray, float]] = field(default_factory=list)
    report: dict[str, Any] = field(default_factory=dict)
    n_steps: int = 0
    is_cut_short: bool = False


def update_network(
    cv: CrossValidation,
    resources: Resources,
    start: Start,
    old: Pipeline,
    seed: int,
    *,
    budget: Budget,
    on_epoch: Callable[..., None],
) -> Updated:
    """`cv` has one fold, and a metric that is positive and lower if better."""
    dataset, config = cv.dataset, config_of(old.network, start.config)
    held_out = dataset.validation_rows(cv.folds[0])
    encoded, weights, has_changed = _encode(cv, start, old, config, seed)

    def pipeline_of(weights: Weights) -> Pipeline:
        trained = as_pipeline(encoded, weights, config)
        return replace(old, encoder=trained.encoder, network=trained.network)

    def judge(pipeline: Pipeline) -> tuple[np.ndarray, float]:
        alone = replace(pipeline, member_weights=old.member_weights / old.member_weights.sum())
        y_pred = replace(start.predictor, parts=(alone,)).average_output(held_out.table)
        return y_pred, cv.error(y_pred)

    def train(
        rows: EncodedRows, n_epochs: int, rate: float, budget: Budget
    ) -> tuple[Weights, float]:
        changes: dict[str, Any] = {"schedule": "cooling", "patience": 0, "average_steps": 0}
        cooling = replace(
            config, max_epochs=n_epochs, learning_rate=rate * config.learning_rate, **changes
        )
        arguments = encoded._replace(rows=rows), cooling, seed + updated.n_steps, weights
        with open_training(dataset, resources, EVERY_ROW, *arguments) as (backend, step, _):
            outcome = Trainer(step, None, budget=budget).run()
            if outcome.stopped_by == "interrupt":
                raise KeyboardInterrupt
            updated.n_steps += outcome.n_steps
            updated.is_cut_short |= outcome.stopped_by == "time_limit"
            updated.report = {
                "n_parameters": encoded.spec.n_parameters,
                "step": step.name,
                **backend.report,
            }
            trained = step.weights()
        if not all(np.isfinite(trained[name]).all() for name in weights):
            raise ValueError(
                "The update diverged. Check the rows for extreme targets, or fit anew."
            )
        return {name: trained[name] for name in weights}, outcome.epochs[-1].train_loss

    updated = Updated(pipeline_of(weights))
    _, error = judge(updated.pipeline)
    steps_per_epoch = math.ceil(len(encoded.rows.target) / config.batch_size)
    n_epochs = max(round(FIRST_LENGTH * start.n_fit_epochs), -(-LEAST_STEPS // steps_per_epoch))
    for_rounds = budget.reserve_fraction(LAST_SHARE_OF_TIME)
    for number in range(MOST_ROUNDS):
        rate = LATER_RATE if number else FIRST_RATE
        trained, loss = train(encoded.rows, n_epochs * 2**number, rate, for_rounds)
        y_pred, new_error = judge(pipeline := pipeline_of(trained))
        # The first round always counts: it alone has shown the network every row.
        if number and not new_error < error:
            break
        weights, updated.pipeline = trained, pipeline
        updated.rounds.append((n_epochs * (2 ** (number + 1) - 1), loss, y_pred, budget.elapsed))
        has_gained = new_error < (1 - LEAST_GAIN) * error
        if updated.is_cut_short or not (has_gained or (has_changed and not number)):
            break
        error = new_error
    if cv.folds[0].train is not None:
        rows, rate = _last_rows(cv, encoded, seed), LAST_RATES[len(updated.rounds) > 1]
        updated.pipeline = pipeline_of(train(rows, n_epochs, rate, budget)[0])
    return updated


def _encode(
    cv: CrossValidation, start: Start, old: Pipeline, config: Config, seed: int
) -> tuple[Encoded, Weights, bool]:
    dataset, train = cv.dataset, cv.dataset.training_rows(cv.folds[0])
    labeller = Labeller.fit(dataset, train, cv.objective, old.encoder.ramps)
    offset, scale = old.target_offset, old.target_scale
    if n := len(cv.objective.quantiles):
        # Each quantile's scaling holds a correction, which the loss must not see.
        offset, scale = offset[[n // 2] * n], scale[[n // 2] * n]
    labeller = replace(labeller, scaling=(offset, scale))
    both = (as_training(dataset, rows, labeller, config, seed) for rows in (train, dataset.sample))
    wide = widen_encoder(old.encoder, *both, left_out=0 if start.renews_statistics else 1)
    preprocessing = Preprocessing(wide.encoder, labeller, wide.further)
    rows = EncodedRows(*wide.inputs, *labeller.labels(train))
    network = trainable(old, wide.encoder)
    return Encoded(preprocessing, rows, network.spec), network.weights, wide.has_changed


def _last_rows(cv: CrossValidation, encoded: Encoded, seed: int) -> EncodedRows:
    sample, train = cv.dataset.sample, cv.folds[0].train
    assert train is not None
    left_out = sample.take(np.setdiff1d(np.arange(len(sample)), train))
    others = np.random.default_rng(seed).permutation(len(train))
    others = others[: OTHERS_PER_HELD_OUT_ROW * len(left_out)]
    pairs = zip(encoded.rows, encoded.preprocessing.transform(left_out), strict=True)
    return EncodedRows._make(
        None if a is None else np.concatenate([a[others], b]) for a, b in pairs
    )
