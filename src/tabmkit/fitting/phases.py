"""The phases of a fit and of an update: which rows each trains on, from where, and how long."""

import math
from dataclasses import replace

import numpy as np

from tabmkit.fitting.calibration import usual_error
from tabmkit.fitting.driver import Job, Phase, Trained
from tabmkit.fitting.encoding import Encoded, encode, extend, widen
from tabmkit.fitting.plan import Plan
from tabmkit.fitting.presets import Config
from tabmkit.network.parameters import Weights
from tabmkit.network.spec import Network
from tabmkit.network.widening import widened, without_inputs
from tabmkit.runtime.pipeline import Pipeline

# A refit's epochs for each one up to the best: if validation stalled, and if it was still gaining.
REFIT_LENGTHS = 0.35, 0.5
SHARES_OF_TIME_FOR_REFIT = 0.3, 0.5  # and if it may have to catch up
# Later rows are caught up with if their error is this many times that of the training rows.
LEAST_SURPRISE, CHECKED_SHARE, MOST_CHECKED_ROWS = 2, 0.2, 2000
# Later rows bring levels and ranges that the network has yet to learn.
LEAST_STEPS_FOR_NEW_INPUTS = 200
# An update's shares of the fit's learning rate: while validation gains, and if it never did.
UPDATE_RATE, GENTLE_RATE = 0.3, 0.05
MOST_UNCHECKED_EPOCHS = 10
LEAST_GENTLE_STEPS, STALLED_STEPS, LEAST_UPDATE_STEPS = 16, 40, 600


def from_scratch(job: Job, plan: Plan, before: Trained | None) -> Phase:
    encoded, config = training_rows(job, plan), job.config
    spec = config.spec(config.fit_embedding(encoded.rows.numeric), *encoded.shape)
    network, sample = spec.untrained(job.seed), plan.dataset.sample
    if encoded.relevance is not None and "blocks.0.r" in network.weights:
        network.weights["blocks.0.r"] *= encoded.relevance.repeat(spec.feature_widths)
    if (start := plan.objective.start) is not None:
        rows = slice(None) if job.fold.train is None else job.fold.train
        weights = None if sample.weights is None else sample.weights[rows]
        network.weights["head.bias"] += start(sample.y[rows], weights, spec.d_out)
    return _validated(job, plan, encoded, network, config)


def catch_up(job: Job, plan: Plan, before: Trained | None) -> Phase | None:
    """Later rows may differ so much that they stopped the network at random, or that a refit is
    too short to learn them. Then it trains on them while that helps a sample that it leaves out.
    """
    assert before is not None
    dataset, config, seed, old = plan.dataset, job.config, job.encoder_seed, before.pipeline
    if not config.refit or _is_alike(plan):
        return None
    seen, later = dataset.training_rows(job.fold), dataset.validation_rows(job.fold)
    seen = seen.take(np.arange(0, len(seen), math.ceil(len(seen) / MOST_CHECKED_ROWS)))
    usual = usual_error(plan, seen, plan.predictor([old]).average_output(seen.table))
    if usual_error(plan, later, before.prediction) < LEAST_SURPRISE * usual:
        return None
    unchecked, held = _checked_apart(job, plan)
    if not len(held):
        return None
    rows = dataset.every_row().take(np.append(unchecked, held))
    train, checked = map(rows.take, np.split(np.arange(len(rows)), [len(unchecked)]))
    encoded = job.tables.get((seed, "later"), lambda: widen(old, plan, train, rows, config, seed))
    network, config = _widened(job, old, encoded)[0], replace(config, schedule="plateau")
    return Phase(encoded, network, config, checked, may_keep_start=True, time_for_later=0.4)


def refit(job: Job, plan: Plan, before: Trained | None) -> Phase | None:
    """Goes on from the best epoch with the validation rows too, while the rate falls to zero."""
    if not job.config.refit:
        return None
    assert before is not None
    config, outcome, n_epochs = job.config, before.outcome, before.outcome.best_epoch
    has_caught_up = before.n_later_epochs is not None and not plan.dataset.is_streamed
    n_epochs += (before.n_later_epochs or 0) * has_caught_up
    encoded, network = _with_every_row(job, plan, before.pipeline, has_caught_up)
    if job.old is not None:
        config = _for_update(config, plan, UPDATE_RATE if outcome.best_epoch else GENTLE_RATE)
    n_epochs = math.ceil(REFIT_LENGTHS[outcome.stopped_by == "max_epochs"] * n_epochs)
    least_steps = 1 if _is_alike(plan) or job.old else LEAST_STEPS_FOR_NEW_INPUTS
    n_epochs = max(n_epochs, _epochs_for(least_steps, encoded, config))
    return Phase(encoded, network, _cooling(config, n_epochs))


def _with_every_row(
    job: Job, plan: Plan, old: Pipeline, has_caught_up: bool
) -> tuple[Encoded, Network]:
    """Only rows that are unlike all of the last phase's need new inputs."""
    config, seed = job.config, job.encoder_seed

    def with_new_inputs() -> Encoded:
        rows = plan.dataset.every_row()
        return widen(old, plan, rows, rows, config, seed)

    def with_same_inputs() -> Encoded:
        rows = plan.dataset.every_row()
        first = job.tables.made[seed, "later"] if has_caught_up else training_rows(job, plan)
        if plan.absent_share and (train := job.fold.train) is not None:
            rows = rows.take(np.append(train, np.setdiff1d(np.arange(len(rows)), train)))
        return extend(first, plan, rows, config, seed)

    if has_caught_up or _is_alike(plan) or job.old:
        return job.tables.get((seed, "all"), with_same_inputs), old.network
    wide = job.tables.get((seed, "wide"), with_new_inputs)
    return wide, _widened(job, old, wide)[0]


def learn_new_inputs(job: Job, plan: Plan, before: Trained | None) -> Phase | None:
    """Old rows that are not given have no say in weights that they never reached."""
    encoded = training_rows(job, plan)
    if job.old is None or not (plan.left_out and encoded.has_changed):
        return None
    network, is_new = _widened(job, job.old, encoded)
    # Statistics of the target are the exception: every row reads them, also an old one.
    features = encoded.encoder.giving("numeric")
    is_statistic = np.repeat([f.knows_targets for f in features], [f.width for f in features])
    is_new = without_inputs(network.spec, is_new, np.flatnonzero(is_statistic))
    config = replace(_for_update(job.config, plan, 2), average_steps=0)
    n_epochs = max(_epochs_for(LEAST_UPDATE_STEPS, encoded, config), 3)
    if _spares_no_row(job, plan):
        config = _cooling(config, min(n_epochs, MOST_UNCHECKED_EPOCHS))
        return Phase(encoded, network, config, movable=is_new, time_for_later=0.6)
    # Rare new levels are soon learnt by heart.
    patience = _epochs_for(2 * STALLED_STEPS, encoded, config)
    config = replace(config, schedule="adaptive", max_epochs=n_epochs, patience=patience)
    rows = plan.dataset.validation_rows(job.fold)
    return Phase(encoded, network, config, rows, True, is_new, time_for_later=0.6)


def from_old_weights(job: Job, plan: Plan, before: Trained | None) -> Phase:
    assert job.old is not None
    encoded = training_rows(job, plan)
    network = before.pipeline.network if before else _widened(job, job.old, encoded)[0]
    if _spares_no_row(job, plan):
        config = _for_update(job.config, plan, GENTLE_RATE)
        config = _cooling(config, _epochs_for(LEAST_GENTLE_STEPS, encoded, config))
        return Phase(encoded, network, config, plan.dataset.validation_rows(job.fold))
    config = replace(
        _for_update(job.config, plan, UPDATE_RATE),
        schedule="adaptive",
        patience=_epochs_for(STALLED_STEPS, encoded, job.config),
        max_epochs=max(_epochs_for(LEAST_UPDATE_STEPS, encoded, job.config), 8),
    )
    return replace(_validated(job, plan, encoded, network, config), may_keep_start=True)


FIT = from_scratch, catch_up, refit
UPDATE = learn_new_inputs, from_old_weights, refit


def _spares_no_row(job: Job, plan: Plan) -> bool:
    return job.fold.train is None and plan.dataset.validation is None


def _is_alike(plan: Plan) -> bool:
    """Whether the validation rows are a random part of the table, which one encoder serves."""
    dataset = plan.dataset
    return dataset.validation is None and dataset.sample.times is None and not dataset.is_streamed


def _checked_apart(job: Job, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """Positions in `every_row`: to catch up with, and a sample of the later ones to check on."""
    n_rows, given = len(plan.dataset.sample), plan.dataset.validation
    later = np.random.default_rng(job.encoder_seed).permutation(job.fold.validation)
    checked = later[: min(int(CHECKED_SHARE * len(later)), MOST_CHECKED_ROWS)]
    if given:
        checked, n_rows = n_rows + checked, n_rows + len(given)
    return np.setdiff1d(np.arange(n_rows), checked), checked


def _validated(job: Job, plan: Plan, encoded: Encoded, network: Network, config: Config) -> Phase:
    if config.refit and config.schedule == "adaptive":
        config = replace(config, schedule="plateau")  # the refit does the cooling
    later = SHARES_OF_TIME_FOR_REFIT[not _is_alike(plan)] * config.refit
    return Phase(
        encoded, network, config, plan.dataset.validation_rows(job.fold), time_for_later=later
    )


def training_rows(job: Job, plan: Plan) -> Encoded:
    def make() -> Encoded:
        dataset, train = plan.dataset, plan.dataset.training_rows(job.fold)
        if job.old is None:
            return encode(dataset, train, plan.objective, job.config, job.encoder_seed, job.fold)
        return widen(job.old, plan, train, dataset.sample, job.config, job.encoder_seed)

    return job.tables.get(job.encoder_seed, make)


def _widened(job: Job, old: Pipeline, encoded: Encoded) -> tuple[Network, Weights]:
    fresh = job.config.spec(job.config.fit_embedding(encoded.rows.numeric), *encoded.shape)
    n_outputs, ramps = len(old.target_scale), encoded.origins["ramps"]
    # The outputs are followed by each moved output's slopes, one for each ramp.
    n_old, head = len(old.encoder.ramps), encoded.labeller.objective.head
    starts = n_outputs + n_old * np.arange(head.n_moved if head else 0)[:, None]
    slopes = np.where(ramps < 0, -1, starts + ramps).ravel()
    outputs = {"output": np.append(np.arange(n_outputs), slopes), "alike": slopes[slopes >= 0]}
    return widened(old.network, fresh, encoded.origins | outputs, job.seed)


def _for_update(config: Config, plan: Plan, rate: float) -> Config:
    config = replace(config, learning_rate=rate * config.learning_rate)
    # Decay would erode what only the absent rows can uphold.
    return replace(config, weight_decay=0.0, bin_decay=0.0) if plan.left_out else config


def _cooling(config: Config, n_epochs: int) -> Config:
    return replace(config, schedule="cooling", max_epochs=n_epochs, patience=0)


def _epochs_for(n_steps: int, encoded: Encoded, config: Config) -> int:
    return math.ceil(n_steps / math.ceil(len(encoded.rows.target) / config.batch_size))
