"""What is learnt from held-out errors, once, when a model's networks are final.

Held-out rows were predicted before any refit, by other weights than the model keeps. So each
correction here is measured on the final networks, and takes from the validated ones only how much
worse unseen rows fare than seen ones.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tabmkit.fitting.dataset import Fold, Sample
from tabmkit.fitting.forward import with_errors
from tabmkit.fitting.plan import Plan
from tabmkit.objectives.metrics import get_metric
from tabmkit.objectives.objective import LOG, default_objective
from tabmkit.runtime import Predictor
from tabmkit.runtime.conformal import Calibration, calibrate_classes
from tabmkit.runtime.noise import (
    PROPORTIONAL_NOISE,
    fit_noise,
    interval_basis,
    noise_features,
    noise_scales,
)
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables import TypedTable
from tabmkit.tables.profile import sample_rows

# Learning interval widths takes time in proportion to rows times targets.
MAX_HELD_OUT_CELLS, MIN_HELD_OUT_ROWS = 10_000, 1000
MOST_ROWS_FOR_QUANTILES, MOST_ROWS_FOR_TOTALS = 10_000, 200_000
# Where quantiles cross, they are sorted, so moving one changes the share of another.
N_ROUNDS = 4
N_PERIODS, LEAST_ROWS_IN_PERIOD = 16, 10
N_MIXED_ROWS, LEAST_ERROR_RATIO = 256, 0.5


class Validated(NamedTuple):
    """The networks of one fold, as validation left them."""

    fold: Fold
    predictor: Predictor
    is_refitted: bool


def without_bias(plan: Plan, final: Predictor, validated: Sequence[Validated]) -> Predictor:
    """Quantiles that have the right share of rows below them, or means that add up to the total."""
    if plan.left_out:  # These rows are too few, or too one-sided, to speak for all.
        return final
    if plan.objective.quantiles:
        return _moved(final, _quantile_moves(plan, final, validated))
    if not plan.objective.power:
        return final
    # Steps of even size heed a rare large target too little, and leave the means too low.
    sample = plan.dataset.sample
    rows = sample.take(sample_rows(len(sample), MOST_ROWS_FOR_TOTALS))
    predicted = np.average(final.average_output(rows.table), 0, rows.weights)
    return _moved(final, np.log(np.average(rows.y, 0, rows.weights).clip(min=1e-300) / predicted))


def _moved(model: Predictor, moves: np.ndarray) -> Predictor:
    """Adds to each output, or to its logarithm under the log link. The heads' biases take it up,
    so that an update goes on from the corrected network."""

    def moved(part: Pipeline) -> Pipeline:
        bias, scale = part.network.weights["head.bias"].copy(), part.target_scale
        bias[:, : len(moves)] += moves / (1 if is_log else np.where(scale, scale, np.inf))
        weights = part.network.weights | {"head.bias": bias}
        return replace(part, network=replace(part.network, weights=weights))

    is_log = model.objective.link == LOG
    return replace(model, parts=tuple(map(moved, model.parts)))


def _quantile_moves(plan: Plan, final: Predictor, validated: Sequence[Validated]) -> np.ndarray:
    """Each member's own noise widens its quantiles. Averaging removes the noise but keeps the
    width, and a network's quantiles lie too close to the rows that it has seen."""
    dataset, levels = plan.dataset, np.array(plan.objective.quantiles)
    offset = np.mean([part.target_offset[0] for part in final.parts])

    def errors(model: Predictor, rows: Sample, most: int) -> tuple[np.ndarray, np.ndarray]:
        rows = rows.take(sample_rows(len(rows), most))
        values = rows.y, model.average_output(rows.table)
        if (trend := dataset.schema.trend) and trend.is_log:
            size = dataset.schema.offsets.size(rows.table)
            values = values[0] / size, values[1] / size
        if plan.objective.link == LOG:
            values = np.log((values[0] - offset).clip(min=1e-300)), np.log(values[1] - offset)
        weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        times = None if model is final or dataset.validation else rows.times
        return _without_drift(values[0] - values[1], times), weights

    def pooled(of_fold: list[Sample]) -> tuple[np.ndarray, np.ndarray]:
        most = MOST_ROWS_FOR_QUANTILES // len(validated)
        each = (errors(v.predictor, rows, most) for v, rows in zip(validated, of_fold, strict=True))
        found, weights = map(np.concatenate, zip(*each, strict=True))
        return found, weights

    unseen, weights = pooled([dataset.validation_rows(each.fold) for each in validated])
    if _is_final(validated) and (dataset.sample.times is None or dataset.validation):
        return _moves_to_levels(unseen, weights, levels)
    for_seen = _moves_to_levels(*pooled([dataset.training_rows(v.fold) for v in validated]), levels)
    wider = _moves_to_levels(unseen - for_seen, weights, levels)
    trained_on = (
        dataset.every_row()
        if validated[0].is_refitted
        else dataset.training_rows(validated[0].fold)
    )
    own = _moves_to_levels(*errors(final, trained_on, MOST_ROWS_FOR_QUANTILES), levels)
    return own + np.where(wider * (levels - 0.5) > 0, wider, 0)


def _is_final(validated: Sequence[Validated]) -> bool:
    return len(validated) == 1 and not validated[0].is_refitted


def held_out_moves(plan: Plan, y_pred: np.ndarray) -> np.ndarray:
    """What to add to the validated networks' own quantiles."""
    rows, y_pred = plan.predicted(y_pred)
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    return _moves_to_levels(rows.y - y_pred, weights, np.array(plan.objective.quantiles))


def _without_drift(errors: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """A change of level that surprised the validated network will not surprise the refitted one."""
    if times is None:
        return errors
    n_periods = np.clip(len(times) // LEAST_ROWS_IN_PERIOD, 1, N_PERIODS)
    for rows in np.array_split(np.argsort(times, kind="stable"), n_periods):
        errors[rows] -= np.median(errors[rows].mean(1))
    return errors


def _moves_to_levels(errors: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """What to add to each quantile. It stays 0 where chance explains the share below it."""
    moves, weights = np.zeros(len(levels)), weights / weights.sum()
    chance = np.sqrt(levels * (1 - levels) * np.square(weights).sum()) + weights.max()
    for _ in range(N_ROUNDS):
        left = -np.sort(moves - errors)
        for at in np.flatnonzero(np.abs(weights @ (left < 0) - levels) > chance):
            moves[at] += np.quantile(
                left[:, at], levels[at], weights=weights, method="inverted_cdf"
            )
    return moves


def with_intervals(
    plan: Plan, final: Predictor, validated: Sequence[Validated], y_pred: np.ndarray
) -> Predictor:
    """Approximate intervals or sets. `y_pred` is the validated networks' on `plan.validated`."""
    held_out, y_pred = plan.predicted(y_pred)
    if plan.objective.covers_with != "intervals" or not len(held_out):
        return calibrated_on(final, held_out.table, held_out.y, y_pred)
    most = _most_rows(final) // len(validated)
    samples = [plan.dataset.validation_rows(each.fold) for each in validated]
    samples = [rows.take(sample_rows(len(rows), most)) for rows in samples]
    pairs = zip(validated, samples, strict=True)
    y_pred, spread = np.concatenate(
        [v.predictor.mean_and_spread(s.table) for v, s in pairs], axis=1
    )
    table, y_true = samples[0].table, np.concatenate([rows.y for rows in samples])
    for rows in samples[1:]:
        table = table.followed_by(rows.table)
    if final.schema.trend:
        return _with_forward_noise(plan, final, table, y_true, y_pred)
    if plan.dataset.sample.times is not None:
        # All new rows lie beyond these in time, where chance would decide their width.
        latest = np.fmax.reduce(plan.dataset.training_rows(validated[0].fold).table.numbers)
        is_time = (table.numbers >= latest).all(0) & (table.numbers > latest).any(0)
        table = replace(table, numbers=np.where(is_time, 0, table.numbers))
    final = _with_noise(final, table, y_true, y_pred, spread)
    if _is_final(validated):
        return final
    assert final.calibration is not None
    centre, _ = interval_basis(y_pred, spread, final.quantiles)
    errors, spread = np.abs(y_true - centre).mean(0), _per_target(spread, final).mean(0)
    scores = final.calibration.scores * _final_over_validated(
        plan, final, validated, errors, spread
    )
    return replace(final, calibration=replace(final.calibration, scores=scores))


def _with_forward_noise(
    plan: Plan, model: Predictor, table: TypedTable, y_true: np.ndarray, y_pred: np.ndarray
) -> Predictor:
    """Few rows are each forecast from several distances, and then get no trees."""
    rows = np.tile(np.arange(len(table)), n := max(MIN_HELD_OUT_ROWS // len(table), 1))
    table, centre = table.take(rows), interval_basis(y_pred, y_pred, model.quantiles)[0][rows]
    trend, errors = with_errors(plan, table, y_true[rows], centre)
    model = replace(model, schema=replace(model.schema, trend=trend))
    if n == 1:
        return _with_noise(model, table, centre + errors, y_pred, y_pred)
    scores = np.sort(errors / trend.usual_error(table), axis=0)
    return replace(model, calibration=Calibration(scores, False, (PROPORTIONAL_NOISE,)))


def _final_over_validated(
    plan: Plan,
    final: Predictor,
    validated: Sequence[Validated],
    error: np.ndarray,
    spread: np.ndarray,
) -> np.ndarray:
    """How the final model's scores on unseen rows compare with the validated networks', whose
    mean `error` and members' `spread` on held-out rows are given for each target.

    The better of two models errs independently of their difference (Hausman, 1978), so its squared
    error is the other's less that difference's. No row is unseen by now, but the difference needs
    no targets. It is measured on made-up rows, relative to the members' spread there.
    """
    assert final.calibration is not None
    rng, seen = np.random.default_rng(0), plan.dataset.training_rows(validated[0].fold).table
    own, other = (seen.take(rng.integers(len(seen), size=N_MIXED_ROWS)) for _ in range(2))
    is_own = rng.random(own.numbers.shape) < 0.5
    for first, length in final.schema.vectors.items():
        is_own[:, first : first + length] = is_own[:, first, None]
    numbers = np.where(is_own, own.numbers, other.numbers)
    codes = np.where(rng.random(own.codes.shape) < 0.5, own.codes, other.codes)
    mixed = replace(own, numbers=numbers, codes=codes)

    def measured(model: Predictor) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mean, members = model.mean_and_spread(mixed)
        centre, basis = interval_basis(mean, members, final.quantiles)
        return centre, _per_target(members, final), noise_scales(noise, centre, basis, mixed)

    noise = final.calibration.noise
    centre, _, scale = measured(final)
    centres, spreads, scales = map(
        np.array, zip(*(measured(v.predictor) for v in validated), strict=True)
    )
    difference, usual = (
        np.median(each, axis=(0, 1)) for each in (np.abs(centres - centre), spreads)
    )
    difference = np.divide(difference * spread, usual, out=difference, where=usual > 0)
    ratio = np.sqrt(
        (1 - np.square(difference / error.clip(min=1e-300))).clip(min=LEAST_ERROR_RATIO**2)
    )
    # The widths follow the spread, which the refit has changed too.
    return ratio * np.exp(np.log(scales / scale).mean(axis=(0, 1)))


def _per_target(spread: np.ndarray, model: Predictor) -> np.ndarray:
    return spread.mean(1, keepdims=True) if model.quantiles else spread


def calibrated_on(
    model: Predictor, table: TypedTable, y_true: np.ndarray, y_pred: np.ndarray
) -> Predictor:
    """A copy calibrated, without the guarantee, on rows that it has not seen."""
    if len(y_true) == 0 or model.objective.covers_with is None:
        return replace(model, calibration=None)
    rows = sample_rows(len(y_true), _most_rows(model))
    if model.objective.has_classes:
        return replace(
            model, calibration=calibrate_classes(y_true[rows], y_pred[rows], guaranteed=False)
        )
    table = table.take(rows)
    return _with_noise(model, table, y_true[rows], *model.mean_and_spread(table))


def rescaled(model: Predictor, validated: Predictor, rows: Sample) -> Predictor:
    """Too few unseen rows to learn intervals from can still show that all must be wider or
    narrower. Sets stay as they are."""
    calibration = model.calibration
    if calibration is None or not calibration.noise or len(rows) < 2:
        return model
    mean, spread = validated.mean_and_spread(rows.table)
    centre, spread = interval_basis(mean, spread, model.quantiles)
    scores = np.abs(rows.y - centre) / noise_scales(calibration.noise, centre, spread, rows.table)
    ratios = scores / calibration.scores.mean(0).clip(min=1e-300)
    is_clear = np.abs(ratios.mean(0) - 1) > 2 * ratios.std(0) / np.sqrt(len(rows))
    scores = calibration.scores * np.where(is_clear, ratios.mean(0), 1)
    return replace(model, calibration=replace(calibration, scores=scores))


def usual_error(plan: Plan, rows: Sample, y_pred: np.ndarray) -> float:
    """By the objective's own metric, which is positive and lower if better."""
    objective = plan.objective
    if objective.function is not None:
        objective = default_objective(objective.task)
    metric = get_metric(objective.default_metric, objective.task, objective.quantiles)
    return float(metric(rows.y, y_pred.astype(np.float64), rows.weights))


def _with_noise(
    model: Predictor, table: TypedTable, y_true: np.ndarray, y_pred: np.ndarray, spread: np.ndarray
) -> Predictor:
    centre, spread = interval_basis(y_pred, spread, model.quantiles)
    scores, models, start = np.abs(y_true - centre), [], None
    if trend := model.schema.trend:
        spread, start = trend.usual_error(table), PROPORTIONAL_NOISE
        # Errors at one time are alike by chance, which says nothing of later ones.
        table = replace(
            table, numbers=table.numbers * (np.arange(table.numbers.shape[1]) != trend.time)
        )
    for target in range(scores.shape[1]):
        features = noise_features(spread[:, target], centre[:, target], table)
        noise, scales = fit_noise(features, scores[:, target], table.codes.shape[1], start)
        scores[:, target] /= scales
        models.append(noise)
    calibration = Calibration(np.sort(scores, axis=0), guaranteed=False, noise=tuple(models))
    return replace(model, calibration=calibration)


def _most_rows(model: Predictor) -> int:
    return max(MIN_HELD_OUT_ROWS, MAX_HELD_OUT_CELLS // len(model.target.names))
