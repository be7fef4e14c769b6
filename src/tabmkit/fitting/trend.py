"""Finds a table's series and their trend, and keeps it if that predicts the latest rows better.

The networks then learn what is left: the season and the other columns' effects. Here a rough
additive model stands in for them.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tabmkit.fitting.dataset import Dataset, Sample
from tabmkit.fitting.presets import Config
from tabmkit.fitting.smoothing import LATEST_SHARE, Periods, Settings, period_ends
from tabmkit.objectives.objective import Objective
from tabmkit.runtime import Predictor
from tabmkit.tables import Schema, TypedTable
from tabmkit.tables.new_levels import without_new_levels
from tabmkit.tables.trend import MOST_KEY_COLUMNS, Trend, series_keys

LEAST_PERIODS, MOST_ROWS, MOST_ROWS_TO_REFINE = 8, 10_000, 200_000
# Of the error on the latest rows. Networks gain more than the rough model from seeing each series
# as it is, so a small gain here is often a loss for them.
LEAST_GAIN = 0.25
LEAST_PRESENCE = 0.2  # the share of the times at which the mean series has a row
LEAST_SURPRISE = 2  # in usual errors
N_BINS, MOST_LEVELS, MOST_GROUPINGS = 24, 60, 8
MEMORY_OF_SEASON = 0.2  # as a share of the time that training spans
# Until the year has come round twice, it cannot be told from the trend.
LEAST_DAYS_FOR_YEAR = 700


class _Candidate(NamedTuple):
    error: float  # on the latest rows
    error_without: float
    trend: Trend
    periods: Periods


def with_trend(dataset: Dataset, config: Config) -> Dataset:
    """For a single regression target under a built-in loss, without offsets or groups."""
    time, schema = dataset.time_column, replace(dataset.schema, trend=None)
    dataset = replace(dataset, schema=schema) if dataset.schema.trend else dataset
    if (
        time is None
        or dataset.sample.groups is not None
        or schema.offsets
        or time in dataset.directions
    ):
        return dataset
    rows = dataset.every_row() if config.refit else dataset.sample
    if dataset.target.task != "regression" or rows.y.shape[1] > 1 or callable(config.loss):
        return dataset
    rows = rows.take(np.flatnonzero(~np.isnan(rows.table.numbers[:, time])))
    columns, can_log = _series_columns(rows.table, time), rows.y.min() >= 0 and rows.y.any()
    # Only factors suit a log link, or series of any size at once.
    can_add = dataset.target.domain == "real" and not (columns and can_log)
    forms, found = [True] * int(can_log) + [False] * can_add, list[_Candidate]()
    for by in (columns, [])[: 1 + bool(columns)]:  # Short series may still share a trend.
        fits = (_fit(rows, schema, time, by, is_log, dataset.min_support) for is_log in forms)
        found = found or list(filter(None, fits))
    best = min(found, key=lambda each: each.error, default=None)
    if not best or best.error >= (1 - LEAST_GAIN) * min(each.error_without for each in found):
        return dataset
    return replace(dataset, schema=replace(schema, trend=best.trend), periods=best.periods)


def refined(dataset: Dataset, model: Predictor, is_refitted: bool) -> Dataset:
    """Draws the trend again through what the networks leave, which holds less noise than what the
    rough model left."""
    trend, periods = dataset.schema.trend, dataset.periods
    if trend is None or periods is None or len(dataset.sample) > MOST_ROWS_TO_REFINE:
        return dataset
    rows = dataset.every_row() if is_refitted else dataset.sample
    rows = rows.take(np.flatnonzero(rows.table.numbers[:, trend.time] <= trend.end))
    if rows.table.numbers[:, trend.time].max() < trend.end:  # The refit did not happen.
        return dataset
    keys, series = np.unique(series_keys(rows.table.codes, trend.columns), return_inverse=True)
    errors, weights = _errors(model, rows.table, rows.y, series), rows.relative_weights
    values = trend.level(rows.table) + errors - _effects(errors, [series], weights, 1e-9)
    given = series, rows.table.numbers[:, trend.time], values, weights, np.ones(len(rows))
    periods = Periods.of(periods.ends, dataset.min_support, *given)
    trend = replace(trend, **periods.drawn(periods.best_settings(), keys, trend.is_log))
    return replace(dataset, schema=replace(dataset.schema, trend=trend), periods=periods)


def continued(old: Predictor, dataset: Dataset, objective: Objective) -> Dataset:
    """For an update without the old rows, for which the old trend's knots stand in."""
    trend, rows, floor = old.schema.trend, dataset.sample, dataset.min_support
    assert trend is not None
    table, at = without_new_levels(rows.table, old.schema), len(old.quantiles) // 2
    times, level = trend.locate(table)[1], trend.level(table)
    knots = trend.knots[1 : trend.knots.searchsorted(trend.end) + 1]
    step, end = np.median(np.diff(knots)), max(times.max(), trend.end)
    ends = np.r_[knots[:-1], np.arange(knots[-2] + step, end - step / 4, step), end]
    own = series_keys(rows.table.codes, trend.columns)
    keys, series = np.unique(np.append(trend.keys, own), return_inverse=True)
    former, series = np.split(series, [len(trend.keys)])
    errors = _errors(old, table, rows.y, series)
    # Even a right prediction is not the mean of the logarithms, nor is a quantile the mean.
    cells = _indices(series * len(ends) + ends.searchsorted(times))
    noise = (errors - _effects(errors, [cells], rows.relative_weights, 1e-9))[:, None]
    usual = objective.constant_prediction(np.exp(noise) if trend.is_log else noise, rows.weights)[
        at
    ]
    errors += np.log(usual) if trend.is_log else usual
    sizes = trend.rows_per_knot * np.diff(knots, prepend=knots[0] - step) / step
    before = former[:, None], knots, trend.levels[:-1, 1 : 1 + len(knots)], sizes, floor
    pairs = zip(
        np.broadcast_arrays(*before),
        (series, times, level + errors, rows.relative_weights, np.ones(len(rows))),
        strict=True,
    )
    periods = Periods.of(ends, floor, *(np.append(*pair) for pair in pairs))
    settings = trend.settings
    expected = trend.usual_error(table)[:, 0] / (np.exp(level) if trend.is_log else 1)
    if np.median(np.abs(errors) / expected) > LEAST_SURPRISE:  # The level has moved.
        settings = [[min(memory, step / 2), *rest] for memory, *rest in settings]
    drawn = periods.drawn(settings, keys, trend.is_log)
    # What is settled stays as it was, where smoothing it again would blur it.
    place = drawn["keys"].searchsorted(trend.keys)
    drawn["levels"][place, : len(knots) - 1] = trend.levels[:-1, : len(knots) - 1]
    drawn["errors"] *= np.median(trend.errors[:-1])
    drawn["errors"][np.append(place, -1)] = trend.errors
    schema = replace(dataset.schema, trend=replace(trend, **drawn))
    return replace(dataset, schema=schema, periods=periods)


def _errors(model: Predictor, table: TypedTable, y: np.ndarray, series: np.ndarray) -> np.ndarray:
    """On the scale of the model's trend. Of several quantiles, the middle one counts."""
    y, y_pred = y[:, 0], model.explained_output(table)[:, len(model.quantiles) // 2]
    if not model.schema.offsets.multiplies(False):
        return y - y_pred
    size = model.schema.offsets.size(table)[:, 0]
    lift = _lifts(y, series, size)
    return np.log((y.clip(min=0) + lift) / (y_pred.clip(0.02 * size) + lift))


def _series_columns(table: TypedTable, time: int) -> list[int]:
    """The fewest categories that leave nearly one row for each time."""
    latest = np.argsort(table.numbers[:, time])[-5 * MOST_ROWS :]
    codes, ranks = table.codes[latest], _indices(table.numbers[latest, time])

    def repeats(columns: list[int]) -> float:
        series = _indices(series_keys(codes, columns))
        n_distinct = len(np.unique(series * len(ranks) + ranks))
        least = max(LEAST_PRESENCE * (ranks.max() + 1), 4) * (series.max() + 1)
        return 1 - n_distinct / len(ranks) if n_distinct >= least else 1

    columns: list[int] = []
    while repeats(columns) > 0.05:
        if len(columns) == min(MOST_KEY_COLUMNS, codes.shape[1]):
            return []
        columns.append(min(range(codes.shape[1]), key=lambda at: repeats([*columns, at])))
    return columns


def _fit(
    rows: Sample, schema: Schema, time: int, columns: list[int], is_log: bool, floor: int
) -> _Candidate | None:
    table, y, times = rows.table, rows.y[:, 0], rows.table.numbers[:, time]
    keys, series = np.unique(series_keys(table.codes, columns), return_inverse=True)
    ends = period_ends(times, len(keys), floor)
    is_early = times < np.quantile(times, 1 - LATEST_SHARE)
    if len(ends) < LEAST_PERIODS or np.bincount(series).max() < floor or not is_early.any():
        return None
    lift = _lifts(y, series, y) if is_log else np.zeros(len(y))
    weights, values, span = (
        rows.relative_weights,
        np.log(y + lift) if is_log else y,
        float(np.ptp(times)),
    )
    recent = weights * np.exp((times - ends[-1]) / (MEMORY_OF_SEASON * span))
    groupings = _groupings(table, schema, time, series, columns)
    numbers = _numbers(table.numbers[:, _other_numbers(schema, time)], is_log)
    others = np.zeros(len(y))
    # Backfitting, from a stiff trend that leaves the season alone.
    settings: Settings = [[span / 3, span / 3, 100 * span, 0, 0]]
    fixed: dict[str, Any] = {
        "time": time,
        "columns": columns,
        "is_log": is_log,
        "growth": [span, 1],
    }
    for stage in range(3):
        periods = Periods.of(ends, floor, series, times, values - others, weights, np.ones(len(y)))
        settings = periods.best_settings() if stage else settings
        drawn = periods.drawn(settings, keys, is_log)
        trend = Trend(rows_per_knot=len(y) / np.count_nonzero(periods.weights), **fixed, **drawn)
        if stage < 2:
            left = values - trend.level(table)
            season = _effects(left, groupings, recent)
            others = season + _linear(numbers, left - season, np.ones(len(y), bool))
    # Effects that had seen the latest rows would favour the trend that they were fitted with.
    others += _effects(left, groupings, weights * is_early) - season
    late = np.flatnonzero(~is_early)[:: 1 + int(LATEST_SHARE * len(y)) // MOST_ROWS]
    levels, distances = periods.forward(trend, table.take(late))[:2]
    # Without a trend, other columns may still carry the level, as lags do.
    plain = _effects(values - season, [series], weights * is_early, 1e-9)
    plain += _effects(values - plain, groupings, weights * is_early)
    for x in numbers.T if columns else ():
        x -= _effects(x, [series], is_early, 1e-9)
    # Like a network, it is flat beyond the values that were known when the forecast was made.
    order = np.argsort(times)
    last = (times[order].searchsorted(times[late] - distances, "right") - 1).clip(min=0)
    for x in numbers.T:
        x[late] = x[late].clip(*(f.accumulate(x[order])[last] for f in (np.minimum, np.maximum)))
    found = np.array(
        [others[late] + levels, (plain + _linear(numbers, values - plain, is_early))[late]]
    )
    errors = np.abs(
        (np.exp(found.clip(max=values.max() + 1)) if is_log else found) - (y + lift)[late]
    )
    with_it, without = errors @ weights[late]
    return _Candidate(with_it, without, trend, periods)


def _lifts(y: np.ndarray, series: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """What lets a series with zeros have a logarithm."""
    means = (np.bincount(series, sizes) / np.bincount(series).clip(1))[series]
    return 0.2 * (np.bincount(series, y <= 0) > 0)[series] * means.clip(1e-4 * sizes.mean())


def _groupings(
    table: TypedTable, schema: Schema, time: int, series: np.ndarray, columns: list[int]
) -> list[np.ndarray]:
    """Rows that may share an effect: by their place in a cycle, or by a column of few values."""
    column = next(c for c in schema.used if time in c.numbers)
    is_short = np.ptp(table.numbers[:, time]) < LEAST_DAYS_FOR_YEAR
    cycles = dict(zip(getattr(column, "cycles", ()), column.numbers[1:], strict=True))
    slots = [at for name, at in cycles.items() if not (is_short and name == "day_of_year")]
    exact = [_indices(table.numbers[:, at]) for at in reversed(slots)]
    others = [x for at, x in enumerate(table.codes.T) if at not in columns]
    others += [table.numbers[:, at] for at in _other_numbers(schema, time)]
    others = [x for x in others if len(np.unique(x[:: 1 + len(x) // 1000])) <= MOST_LEVELS]
    few = [each * N_BINS // (each.max() + 1) for each in exact]
    few += map(_indices, others[:MOST_GROUPINGS])
    return few + exact + [series * (each.max() + 1) + each for each in few if columns]


def _other_numbers(schema: Schema, time: int) -> list[int]:
    return [c.numbers[0] for c in schema.used if c.kind == "number" and time not in c.numbers]


def _numbers(x: np.ndarray, is_log: bool) -> np.ndarray:
    """Without gaps, and of about unit size."""
    is_size = is_log & (np.fmin.reduce(x) > 0)
    x[:, is_size] = np.log(x[:, is_size])
    usual = np.ma.median(np.ma.masked_invalid(x[:: 1 + len(x) // 1000]), 0).filled(0)
    x = np.where(np.isnan(x), 0, x - usual)
    return x / x[:: 1 + len(x) // MOST_ROWS].std(0).clip(min=np.abs(x).max(0) / 100 + 1e-300)


def _effects(
    values: np.ndarray, groupings: list[np.ndarray], weights: np.ndarray, prior: float = 1
) -> np.ndarray:
    """The sum of each grouping's shrunken means of what the ones before it leave."""
    total, prior = np.zeros(len(values)), prior * weights.mean()
    for group in groupings:
        sums = np.bincount(group, weights * (values - total))
        total += (sums / (np.bincount(group, weights) + prior))[group]
    return total


def _linear(x: np.ndarray, y: np.ndarray, is_seen: np.ndarray) -> np.ndarray:
    """Ridge regression."""
    rows = np.flatnonzero(is_seen)[:: 1 + len(y) // MOST_ROWS]
    x = x - x[rows].mean(0)
    return x @ np.linalg.solve(x[rows].T @ x[rows] + np.eye(x.shape[1]), x[rows].T @ y[rows])


def _indices(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]
