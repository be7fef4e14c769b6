"""Summaries of the training rows, with which new rows are compared.

Every column's rows fall into bins: up to `N_BINS` around typical numbers or for the commonest
levels, and then `OTHER`, `UNSEEN_LEVEL` and `MISSING`. Dates and text only use the last three.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tabmkit.objectives.objective import standard_scaling
from tabmkit.tables.kinds.base import Column
from tabmkit.tables.kinds.category import CategoryColumn
from tabmkit.tables.kinds.number import NumberColumn
from tabmkit.tables.schema import Schema
from tabmkit.tables.typed import UNSEEN, TypedTable

N_BINS = 32
OTHER, UNSEEN_LEVEL, MISSING = range(N_BINS, N_BINS + 3)
COUNTED_ROWS, PREDICTED_ROWS = 20_000, 1000
# The ends get bins of their own, so that a rare flag has one.
_QUANTILES = np.array([0, *np.linspace(0.01, 0.99, N_BINS - 2), 1])


@dataclass(frozen=True)
class Profile:
    n_rows: int
    centres: np.ndarray  # float64 (used columns, N_BINS): rising numbers or codes, and then NaN
    shares: np.ndarray  # float64 (used columns, N_BINS + 3): of the rows in each bin
    prediction: np.ndarray  # float64 (2, outputs): its mean and its standard deviation

    def to_stored(self) -> tuple[dict[str, int], dict[str, np.ndarray]]:
        arrays = dict(vars(self))
        return {"n_rows": arrays.pop("n_rows")}, arrays

    def fits(self, schema: Schema, n_outputs: int) -> bool:
        n = len(schema.used)
        shapes = [array.shape for array in (self.centres, self.shares, self.prediction)]
        if shapes != [(n, N_BINS), (n, N_BINS + 3), (2, n_outputs)] or self.n_rows < 1:
            return False
        pairs = zip(schema.used, self.centres, strict=True)
        is_wrong = (((codes < 0) | (codes >= c.n_levels[0])).any() for c, codes in pairs if c.codes)
        return bool((self.shares >= 0).all()) and not any(is_wrong)

    def carried(self, before: np.ndarray, after: np.ndarray) -> Self:
        """For changed networks, given what the old and the new ones predict for the same rows."""
        (mean, deviation), old, new = self.prediction, moments(before), moments(after)
        ratio = np.divide(new[1], old[1], np.ones(len(mean)), where=old[1] > 0)
        return replace(
            self, prediction=np.array([new[0] + (mean - old[0]) * ratio, deviation * ratio])
        )

    def followed_by(self, schema: Schema, table: TypedTable, y_pred: np.ndarray) -> Self:
        """With further rows counted into the same bins."""
        sizes, rows = [self.n_rows, len(table)], sampled(table, COUNTED_ROWS)
        added = [
            shares_of(binned(*pair, rows)) for pair in zip(schema.used, self.centres, strict=True)
        ]
        return replace(
            self,
            n_rows=sum(sizes),
            shares=np.average([self.shares, np.reshape(added, self.shares.shape)], 0, sizes),
            prediction=np.average([self.prediction, moments(y_pred)], 0, sizes),
        )


def fit_profile(
    schema: Schema, table: TypedTable, y_pred: np.ndarray, groups: np.ndarray | None, floor: int
) -> Profile:
    """Each bin and centre has at least `floor` rows, or groups, behind it."""
    centres = np.full((len(schema.used), N_BINS), np.nan)
    shares = np.zeros((len(centres), N_BINS + 3))
    chosen = sample_rows(len(table), COUNTED_ROWS)
    rows, their_groups = table.take(chosen), None if groups is None else groups[chosen]
    for at, column in enumerate(schema.used):
        is_rare = np.zeros(len(rows), bool)
        if isinstance(column, CategoryColumn):
            support = _support(table.codes[:, column.codes[0]] + 1, groups)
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
        shares[at] = shares_of(bins[_support(bins, their_groups)[bins] >= floor])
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
    ordered = np.sort(values) if groups is None else np.unique(values + 1j * groups).real
    if len(ordered) < floor:
        return np.empty(0)
    starts = (_QUANTILES * (len(ordered) - floor)).astype(int)
    windows = ordered[starts[:, None] + np.arange(floor)]
    centres = np.unique(windows[:, 0] + (windows - windows[:, :1]).mean(axis=1))
    support = _support(_nearest(centres, values), groups)
    return centres[np.flatnonzero(support >= floor)]


def _nearest(centres: np.ndarray, values: np.ndarray) -> np.ndarray:
    return (centres[:-1] / 2 + centres[1:] / 2).searchsorted(values)


def _support(bins: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Each bin's number of rows, or of groups."""
    if groups is not None:
        bins = np.unique(bins.astype(np.int64) << 32 | groups) >> 32
    return np.bincount(bins)
