"""Summaries of the training rows, with which new rows are compared.

Fences bound each number, for a quick look at every batch. In a profile, every column's rows
fall into bins: up to `N_BINS` around typical numbers or for the commonest levels, and then
`OTHER`, `UNSEEN_LEVEL` and `MISSING`. Dates and text only use the last three.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tabmkit.io.names import the_columns
from tabmkit.objectives.objective import standard_scaling
from tabmkit.tables.kinds.base import Column
from tabmkit.tables.kinds.category import CategoryColumn
from tabmkit.tables.kinds.number import NumberColumn
from tabmkit.tables.typed import UNSEEN, TypedTable
from tabmkit.threads import run_all

N_BINS = 32
OTHER, UNSEEN_LEVEL, MISSING = range(N_BINS, N_BINS + 3)
COUNTED_ROWS, PREDICTED_ROWS = 20_000, 1000
# The ends get bins of their own, so that a rare flag has one.
_QUANTILES = np.array([0, *np.linspace(0.01, 0.99, N_BINS - 2), 1])

# With fewer rows, anything may be chance.
ROWS_TO_JUDGE = 20
# Training's range leaves out this many values at either end, if they are 1% or less. So a wild
# cell hides nothing, and a warning, which needs more values than this, never meets training's own.
N_TRIMMED = 10
FAR_WIDTHS = 3  # beyond that range, in widths of the middle 80% of the values
FAR_SHARE = 0.2
MOST_JUDGED_ROWS = 1000
NO_FENCES = (-np.inf, np.inf, 0.0)


@dataclass(frozen=True)
class Profile:
    n_rows: int
    centres: np.ndarray  # float64 (used columns, N_BINS): rising numbers or codes, and then NaN
    shares: np.ndarray  # float64 (used columns, N_BINS + 3): of the rows in each bin
    prediction: np.ndarray  # float64 (2, outputs): its mean and its standard deviation

    def to_stored(self) -> tuple[dict[str, int], dict[str, np.ndarray]]:
        arrays = dict(vars(self))
        return {"n_rows": arrays.pop("n_rows")}, arrays

    def fits(self, used: Sequence[Column], n_outputs: int) -> bool:
        n = len(used)
        shapes = [array.shape for array in (self.centres, self.shares, self.prediction)]
        if shapes != [(n, N_BINS), (n, N_BINS + 3), (2, n_outputs)] or self.n_rows < 1:
            return False
        pairs = zip(used, self.centres, strict=True)
        is_wrong = (((codes < 0) | (codes >= c.n_levels[0])).any() for c, codes in pairs if c.codes)
        return bool((self.shares >= 0).all()) and not any(is_wrong)

    def carried(self, before: np.ndarray, after: np.ndarray) -> Self:
        """For changed networks, given what the old and the new ones predict for the same rows."""
        (mean, deviation), old, new = self.prediction, moments(before), moments(after)
        ratio = np.divide(new[1], old[1], np.ones(len(mean)), where=old[1] > 0)
        return replace(
            self, prediction=np.array([new[0] + (mean - old[0]) * ratio, deviation * ratio])
        )

    def followed_by(self, used: Sequence[Column], table: TypedTable, y_pred: np.ndarray) -> Self:
        """With further rows counted into the same bins."""
        sizes, rows = [self.n_rows, len(table)], sampled(table, COUNTED_ROWS)
        added = [shares_of(binned(*pair, rows)) for pair in zip(used, self.centres, strict=True)]
        return replace(
            self,
            n_rows=sum(sizes),
            shares=np.average([self.shares, np.reshape(added, self.shares.shape)], 0, sizes),
            prediction=np.average([self.prediction, moments(y_pred)], 0, sizes),
        )


def fit_profile(
    used: Sequence[Column],
    table: TypedTable,
    y_pred: np.ndarray,
    groups: np.ndarray | None,
    floor: int,
) -> Profile:
    """Each bin and centre has at least `floor` rows, or groups, behind it."""
    centres = np.full((len(used), N_BINS), np.nan)
    shares = np.zeros((len(centres), N_BINS + 3))
    chosen = sample_rows(len(table), COUNTED_ROWS)
    rows, their_groups = table.take(chosen), None if groups is None else groups[chosen]
    for at, column in enumerate(used):
        is_rare = np.zeros(len(rows), bool)
        if isinstance(column, CategoryColumn):
            support = count_support(table.codes[:, column.codes[0]] + 1, groups)
            # Left out of training, a row of such a level would have found it unseen.
            is_rare = support[rows.codes[:, column.codes[0]] + 1] <= floor
            codes = rows.codes[~is_rare & ~column.is_missing(rows), column.codes[0]]
            counts = np.bincount(codes[codes != UNSEEN])
            found = np.sort(
                np.argsort(-counts, kind="stable")[: min(N_BINS, np.count_nonzero(counts))]
            )
            centres[at, : len(found)] = found
        elif isinstance(column, NumberColumn):
            found = _typical_numbers(rows.numbers[:, column.numbers[0]], their_groups, floor)
            centres[at, : len(found)] = found
        bins = binned(column, centres[at], rows)
        bins[is_rare & (bins != MISSING)] = UNSEEN_LEVEL
        shares[at] = shares_of(bins[count_support(bins, their_groups)[bins] >= floor])
    return Profile(len(table), centres, shares, moments(y_pred))


def binned(column: Column, centres: np.ndarray, table: TypedTable) -> np.ndarray:
    centres, bins = centres[~np.isnan(centres)], np.full(len(table), OTHER)
    if isinstance(column, CategoryColumn):
        bin_of = np.append(np.full(len(column.levels), OTHER), UNSEEN_LEVEL)
        bin_of[centres.astype(int)] = np.arange(len(centres))
        bins = bin_of[table.codes[:, column.codes[0]]]
    elif len(centres):
        bins = _nearest(centres, table.numbers[:, column.numbers[0]])
    return np.where(column.is_missing(table), MISSING, bins)


def shares_of(bins: np.ndarray) -> np.ndarray:
    return np.bincount(bins, minlength=N_BINS + 3) / max(len(bins), 1)


def moments(y_pred: np.ndarray) -> np.ndarray:
    return np.array(standard_scaling(y_pred, None))


def sample_rows(n_rows: int, max_rows: int, seed: int | None = 0) -> np.ndarray:
    return np.sort(np.random.default_rng(seed).choice(n_rows, min(n_rows, max_rows), replace=False))


def sampled(table: TypedTable, max_rows: int = PREDICTED_ROWS) -> TypedTable:
    return table if len(table) <= max_rows else table.take(sample_rows(len(table), max_rows))


def _typical_numbers(values: np.ndarray, groups: np.ndarray | None, floor: int) -> np.ndarray:
    """Each is the mean of `floor` neighbours, so that no single row's value can be read back."""
    is_present = ~np.isnan(values)
    values, groups = values[is_present], None if groups is None else groups[is_present]
    # Complex numbers sort by their real part, so this counts a group's repeated value once.
    pairs = np.sort(values) if groups is None else np.unique(values + 1j * groups)
    ordered, groups = pairs.real, None if groups is None else pairs.imag.astype(np.int64)
    if len(ordered) < floor:
        return np.empty(0)
    starts = (_QUANTILES * (len(ordered) - floor)).astype(int)
    windows = ordered[starts[:, None] + np.arange(floor)]
    centres = np.unique(windows[:, 0] + (windows - windows[:, :1]).mean(axis=1))
    support = count_support(_nearest(centres, ordered), groups)
    return centres[np.flatnonzero(support >= floor)]


def _nearest(centres: np.ndarray, values: np.ndarray) -> np.ndarray:
    return (centres[:-1] / 2 + centres[1:] / 2).searchsorted(values)


def count_support(index: np.ndarray, groups: np.ndarray | None, n: int = 0) -> np.ndarray:
    """For each of `n` or more things, how many entries of `index` name it, or how many groups."""
    if groups is not None:
        index = np.unique(index.astype(np.int64) << 32 | groups) >> 32
    return np.bincount(index, minlength=n)


def fit_fences(columns: Sequence[Column], table: TypedTable) -> np.ndarray:
    """For each number, (3): the lowest, the highest and the nearest to zero that is not far out.

    Zeros play no part, as a change of unit leaves them alone. Dates have no fences, since new rows
    are expected to be later.
    """
    fences = np.tile(NO_FENCES, (table.numbers.shape[1], 1))
    slots = [column.numbers[0] for column in columns if isinstance(column, NumberColumn)]
    found = run_all(lambda at: _fences(table.numbers[:, at]), slots, table.numbers.size)
    fences[slots] = np.reshape(found, (-1, 3))
    return fences


def _fences(values: np.ndarray) -> tuple[float, float, float]:
    is_judged = (values < 0) | (values > 0)
    values = values if is_judged.all() else values[is_judged]
    if (n := len(values)) < ROWS_TO_JUDGE:
        return NO_FENCES
    # A sample serves for the middle, and leaves few values to sort for the ends, which are exact.
    some, trimmed = np.sort(values[:: 1 + n // COUNTED_ROWS]), min(N_TRIMMED, n // 100)
    lower, upper = values[values < some[trimmed]], values[values > some[-1 - trimmed]]
    low = float(np.sort(lower)[trimmed] if len(lower) > trimmed else some[trimmed])
    high = float(np.sort(upper)[-1 - trimmed] if len(upper) > trimmed else some[-1 - trimmed])
    tenth = len(some) // 10
    width = float(some[-1 - tenth]) - float(some[tenth]) or high - low or abs(high)
    # Values of both signs come arbitrarily near to zero.
    least = 0.0 if low < 0 < high else np.partition(np.abs(values), trimmed)[trimmed] / 2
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
