"""Counts and target means of a number's exact values, where those say more than its size does.

Codes that were read as numbers, tariffs and holidays are such values, and a network is slow to
learn that one value differs from its neighbours. Each statistic is stored as a further curve of
the column: flat, except for a spike at each value that training saw.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tabmkit.features.encoder import Curve, Lookup
from tabmkit.features.statistics import Signal, Statistics
from tabmkit.tables.typed import TypedTable

LEAST_VALUES, MOST_VALUES = 24, 10_000
LEAST_SHARE_REPEATED = 0.3
SPIKE = np.array([-0.375, -0.125, 0.125, 0.375])  # its knots around a value, in `Values.unit`
# The unit of fractions, for their size. A float32 copy of one stays on the top of its spike.
RELATIVE_UNIT = 1e-5
MOST_ROWS_TO_RANK = 30_000
# A column's values must explain this share of the variance that is left, and this many times
# what a random input would.
LEAST_GAIN, LEAST_TIMES_CHANCE = 0.012, 20
# If more columns pass, it is whole rows that repeat, and the network can tell those by itself.
MOST_COLUMNS = 4

N_BINS = 12
MOST_ADDITIVE_TERMS, N_PASSES, STEP_SIZE, PRIOR_ROWS = 24, 3, 0.6, 20


class Values(NamedTuple):
    """A number read as a category."""

    column: int
    distinct: np.ndarray
    codes: np.ndarray  # each row's place in `distinct`; -1 if missing

    @classmethod
    def of(cls, table: TypedTable, column: int) -> "Values":
        distinct, codes = np.unique(table.numbers[:, column], return_inverse=True)
        distinct = distinct[~np.isnan(distinct)]
        return cls(column, distinct, np.where(codes < len(distinct), codes, -1))

    @property
    def unit(self) -> float:
        size = np.abs(self.distinct).max()
        is_whole = size < 2**48 and (self.distinct % 1 == 0).all()
        return 1 if is_whole else RELATIVE_UNIT * size

    @property
    def can_spike(self) -> bool:
        is_in_range = LEAST_VALUES <= len(self.distinct) <= MOST_VALUES
        return is_in_range and bool(np.diff(self.distinct).min() >= self.unit)

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.distinct) + 1)[1:]

    def bins(self, n_bins: int) -> np.ndarray:
        """Each row's bin by rank, from 1; 0 if missing."""
        counts = self.counts
        middles = 2 * counts.cumsum() - counts
        return np.append(1 + middles * n_bins // (2 * len(self.codes)), 0)[self.codes]

    def as_curves(self, lookup: Lookup) -> list[Curve]:
        knots = (self.distinct[:, None] + self.unit * SPIKE).ravel()
        missing, *places = lookup.find(np.arange(-1, len(self.distinct))[:, None])
        curves = []
        for statistic in lookup.values.T.astype(np.float64):
            values = np.full((len(places), len(SPIKE)), statistic[-1])
            values[:, 1:-1] = statistic[places, None]
            curves.append(Curve(self.column, knots, values.ravel(), float(statistic[missing])))
        return curves

    def as_lookup(self, curves: Sequence[Curve]) -> Lookup:
        """What `curves` give for these values, which they need not have been fitted on."""
        columns = [
            [each.if_missing, *np.interp(self.distinct, each.knots, each.values), each.values[0]]
            for each in curves
        ]
        return Lookup((0,), np.arange(len(self.distinct) + 1), np.array(columns, np.float32).T)


def fit_spikes(
    table: TypedTable, columns: Iterable[int], signal: Signal, seed: int
) -> tuple[list[Curve], np.ndarray]:
    """Curves for a few of `columns`, and the rows' own values, which leave out their targets."""
    curves: list[Curve] = []
    own_values = [np.empty((len(table), 0), np.float32)]
    telling = (Values.of(table, at) for at in _telling_columns(table, columns, signal, seed))
    chosen = [values for values in telling if values.can_spike]
    fitted = value_statistics(table, chosen, signal, seed)
    for values, (lookup, own) in zip(chosen, fitted, strict=True):
        if lookup is not None:
            curves += values.as_curves(lookup)
            own_values.append(own)
    return curves, np.hstack(own_values)


def value_statistics(
    table: TypedTable, chosen: Sequence[Values], signal: Signal, seed: int
) -> list[tuple[Lookup | None, np.ndarray]]:
    if not chosen:
        return []
    statistics = Statistics(_residual(table, signal), seed)
    return [statistics.fit_again(values.codes[:, None], [(0,)])[0] for values in chosen]


def _telling_columns(
    table: TypedTable, columns: Iterable[int], signal: Signal, seed: int
) -> list[int]:
    if len(table) > MOST_ROWS_TO_RANK:
        rows = np.random.default_rng(seed).permutation(len(table))[:MOST_ROWS_TO_RANK]
        table, signal = table.take(rows), signal.take(rows)
    candidates = [
        values
        for values in (Values.of(table, column) for column in columns)
        if len(values.distinct) >= LEAST_VALUES
        and (counts := values.counts)[counts > 1].sum() >= LEAST_SHARE_REPEATED * len(table)
    ]
    if not candidates:
        return []
    statistics = Statistics(_residual(table, signal), seed)
    least = max(LEAST_GAIN, LEAST_TIMES_CHANCE / len(table))
    telling = [
        values.column
        for values in candidates
        if statistics.gain_of_values(values.codes, values.bins(2 * N_BINS)) > least
    ]
    return telling if len(telling) <= MOST_COLUMNS else []


def _residual(table: TypedTable, signal: Signal) -> Signal:
    """What a coarse additive model leaves, against which a single value stands out more."""
    weights = np.ones(len(table)) if signal.weights is None else signal.weights
    left = signal.values - np.average(signal.values, 0, weights)

    def means(bins: np.ndarray) -> np.ndarray:
        totals = np.column_stack([np.bincount(bins, weights * each) for each in left.T])
        return (totals / (np.bincount(bins, weights) + PRIOR_ROWS)[:, None])[bins]

    numbers = (Values.of(table, column) for column in range(table.numbers.shape[1]))
    terms = [values.bins(N_BINS).astype(np.int8) for values in numbers]
    terms += [(codes + 1).astype(np.int8) for codes in table.codes.T if codes.max() < LEAST_VALUES]
    terms.sort(key=lambda bins: -np.square(means(bins)).sum())
    for bins in terms[:MOST_ADDITIVE_TERMS] * N_PASSES:
        left -= STEP_SIZE * means(bins)
    return signal._replace(values=left)
