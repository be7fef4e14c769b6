"""Warnings for a batch whose columns look unlike those of training."""

import warnings
from collections.abc import Sequence

import numpy as np

from tabmkit.io.names import the_columns
from tabmkit.tables.kinds.base import Column
from tabmkit.tables.kinds.category import CategoryColumn
from tabmkit.tables.kinds.number import NumberColumn
from tabmkit.tables.typed import UNSEEN, TypedTable

# With fewer rows, anything may be chance.
ROWS_TO_JUDGE = 20
# Training's range leaves out this many values at either end, if they are 1% or less. So a wild
# cell hides nothing, and a warning, which needs more values than this, never meets training's own.
N_TRIMMED = 10
FAR_WIDTHS = 3  # beyond that range, in widths of the middle 80% of the values
FAR_SHARE = 0.2
MOST_JUDGED_ROWS = 1000
NO_FENCES = (-np.inf, np.inf, 0.0)


def fit_fences(columns: Sequence[Column], table: TypedTable) -> np.ndarray:
    """For each number, (3): the lowest, the highest and the nearest to zero that is not far out.

    Zeros play no part, as a change of unit leaves them alone. Dates have no fences, since new rows
    are expected to be later.
    """
    fences = np.tile(NO_FENCES, (table.numbers.shape[1], 1))
    for column in columns:
        if isinstance(column, NumberColumn):
            fences[column.numbers[0]] = _fences(table.numbers[:, column.numbers[0]])
    return fences


def _fences(values: np.ndarray) -> tuple[float, float, float]:
    ordered = np.sort(values[np.abs(values) > 0])
    if (n := len(ordered)) < ROWS_TO_JUDGE:
        return NO_FENCES
    trimmed = min(N_TRIMMED, n // 100)
    low, high = float(ordered[trimmed]), float(ordered[-1 - trimmed])
    width = float(ordered[-1 - n // 10]) - float(ordered[n // 10]) or high - low or abs(high)
    around_zero = ordered[max(ordered.searchsorted(0) - trimmed - 1, 0) :][: 2 * trimmed + 2]
    # Values of both signs come arbitrarily near to zero.
    least = 0.0 if low < 0 < high else np.sort(np.abs(around_zero))[trimmed] / 2
    return low - FAR_WIDTHS * width, high + FAR_WIDTHS * width, least


def warn_of_drift(columns: Sequence[Column], fences: np.ndarray | None, table: TypedTable) -> None:
    if len(table) < ROWS_TO_JUDGE:
        return
    missing = [c.name for c in columns if is_sudden(_share(c.is_missing(table)), c.missing_share)]
    unseen = [
        c.name
        for c in columns
        if isinstance(c, CategoryColumn)
        and is_sudden(_share(table.codes[:, c.codes[0]] == UNSEEN), c.single_share)
    ]
    for names, state in ((missing, "missing"), (unseen, "unseen or missing")):
        if names:
            warnings.warn(
                f"Most values in {the_columns(names)} are {state}, unlike in training. "
                "Check that the table was prepared in the same way.",
                stacklevel=3,
            )
    far = set() if fences is None else _far_numbers(fences, table.numbers)
    if names := [column.name for column in columns if far.intersection(column.numbers)]:
        warnings.warn(
            f"Many values in {the_columns(names)} lie far outside the range of training. Check "
            "that the unit is the same: 7% is 0.07, and cents are not dollars.",
            stacklevel=3,
        )


def _share(is_counted: np.ndarray) -> float:
    return np.count_nonzero(is_counted) / len(is_counted)


def is_sudden(share: float, training_share: float) -> bool:
    return share > max(0.5, training_share + 0.4)


def _far_numbers(fences: np.ndarray, numbers: np.ndarray) -> set[int]:
    (low, high, least), judged = fences.T, numbers[:: 1 + len(numbers) // MOST_JUDGED_ROWS]
    sizes = np.abs(judged)
    is_judged = sizes > 0
    n_far = (is_judged & ((judged < low) | (judged > high) | (sizes < least))).sum(0)
    return set(np.flatnonzero(n_far > np.maximum(N_TRIMMED, FAR_SHARE * is_judged.sum(0))).tolist())
