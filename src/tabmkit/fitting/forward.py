"""Errors made forward in time. A trend has seen the validation rows, so wherever they judge a
model, its level is replaced by the one that earlier periods forecast."""

from dataclasses import replace
from itertools import product

import numpy as np

from tabmkit.fitting.plan import Plan
from tabmkit.tables import TypedTable
from tabmkit.tables.trend import Trend

PRIOR_ROWS = 20  # of ordinary error, that a series' own is averaged with


def as_forecast(plan: Plan, y_pred: np.ndarray) -> np.ndarray:
    """A prediction of `plan.validated`, as made at the end of each fold's training rows."""
    dataset, trend = plan.dataset, plan.dataset.schema.trend
    assert trend is not None and dataset.periods is not None
    result = y_pred.copy()
    for fold in plan.folds:
        table = dataset.validation_rows(fold).table
        rows = plan.validated.searchsorted(fold.validation)
        start = trend.locate(dataset.training_rows(fold).table)[1].max()
        result[rows] = _moved(
            trend, table, y_pred[rows], dataset.periods.forward(trend, table, start)[0]
        )
    return result


def with_errors(
    plan: Plan, table: TypedTable, y_true: np.ndarray, y_pred: np.ndarray
) -> tuple[Trend, np.ndarray]:
    """The trend with its errors' size and growth, which these held-out rows show when each is
    forecast from some distance; and those errors, scaled to the rows' `usual_error`."""
    trend, periods = plan.dataset.schema.trend, plan.dataset.periods
    assert trend is not None and periods is not None
    (levels, distances, jumps), series = periods.forward(trend, table), trend.locate(table)[0]
    levels += jumps  # One such event says little of how often the next will come.
    errors = np.abs(y_true - _moved(trend, table, y_pred, levels))[:, 0]
    errors = errors.clip(min=1e-100) / (np.exp(levels) if trend.is_log else 1)
    counts = np.bincount(series, minlength=len(trend.errors)) + PRIOR_ROWS

    def fitted(reach: float, power: float) -> tuple[float, list[float], np.ndarray, np.ndarray]:
        growth = np.sqrt(1 + (distances / reach) ** power)
        left = errors / growth
        sizes = (np.bincount(series, left, len(counts)) + PRIOR_ROWS * np.median(left)) / counts
        scales = growth * sizes[series]
        return np.mean(errors / scales + np.log(scales)), [reach, power], sizes, errors / scales

    reaches = np.ptp(periods.ends) * np.geomspace(1e-3, 1, 16)
    _, growth, sizes, ratios = min(
        (fitted(*each) for each in product(reaches.tolist(), (1, 1.5, 2))), key=lambda each: each[0]
    )
    # An unknown series may be as large as any.
    sizes[-1] = max(sizes[-1], trend.levels[:-1, len(periods.ends)].std())
    trend = replace(trend, growth=growth, errors=sizes)
    return trend, ratios[:, None] * trend.usual_error(table)


def _moved(trend: Trend, table: TypedTable, y_pred: np.ndarray, levels: np.ndarray) -> np.ndarray:
    moves = (levels - trend.level(table))[:, None]
    return y_pred * np.exp(moves) if trend.is_log else y_pred + moves
