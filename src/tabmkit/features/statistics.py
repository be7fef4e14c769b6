"""Counts and target means of large categories and their pairs, as numeric inputs.

A training row must meet them as a new row will. So its own are computed without its fold, which
holds its whole group if there are groups, and from earlier periods only if there are times.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from tabmkit.features.encoder import Lookup, lookup_keys
from tabmkit.features.settings import EncoderSettings

N_FOLDS = 10
N_PERIODS = 16
SMOOTHING_ROWS = 3
MAX_PAIRED_FEATURES = 10
MAX_ROWS_TO_RANK_PAIRS = 50_000
# A pair is kept if it explains this share of the variance that its two features leave.
LEAST_PAIR_GAIN = 0.01


class Signal(NamedTuple):
    """The training rows' target as numbers to average, such as class indicators."""

    values: np.ndarray  # float64 (rows, columns)
    weights: np.ndarray | None = None  # with a mean of 1
    groups: np.ndarray | None = None  # each row's group, as an index
    times: np.ndarray | None = None  # each row's time, as a rank

    def take(self, rows: np.ndarray) -> "Signal":
        return Signal(*(None if part is None else part[rows] for part in self))  # type: ignore[arg-type]


class _Rows(NamedTuple):
    terms: np.ndarray  # (rows, 1 + signal columns): the weight, then the weighted, centred signal
    folds: np.ndarray | None
    periods: np.ndarray | None

    def take(self, rows: np.ndarray) -> "_Rows":
        return _Rows(*(None if part is None else part[rows] for part in self))  # type: ignore[arg-type]

    def visible_totals(self, index: np.ndarray) -> np.ndarray:
        """For each row, the summed terms of the rows that share its `index` and that it may see."""
        if self.periods is None:
            assert self.folds is not None
            by_fold = self._totals(index, self.folds, N_FOLDS)
            return by_fold.sum(1)[index] - by_fold[index, self.folds]
        totals = self._earlier_totals(index, self.periods)
        if self.folds is not None:
            own_fold = np.unique(index * N_FOLDS + self.folds, return_inverse=True)[1]
            totals -= self._earlier_totals(own_fold, self.periods)
        return totals

    def means(self, index: np.ndarray) -> np.ndarray:
        return _means(self.visible_totals(index))

    def gain(self, more: np.ndarray, *known: np.ndarray) -> float:
        """The share that `more` explains of the variance that least squares on `known` leaves."""
        # With both sides scaled by the root of the weight, least squares is weighted.
        root = np.sqrt(self.terms[:, :1]).clip(min=1e-150)
        signal = self.terms[:, 1:] / root

        def unexplained(*features: np.ndarray) -> float:
            x = np.column_stack(features) * root
            fitted = x @ np.linalg.lstsq(x.T @ x, x.T @ signal)[0]
            return float(np.square(signal - fitted).sum())

        before = unexplained(*known)
        return 1 - unexplained(*known, more) / before if before else 0

    def _earlier_totals(self, index: np.ndarray, periods: np.ndarray) -> np.ndarray:
        by_period = self._totals(index, periods + 1, N_PERIODS + 1)
        return by_period.cumsum(1, out=by_period)[index, periods]

    def _totals(self, index: np.ndarray, blocks: np.ndarray, n_blocks: int) -> np.ndarray:
        cells, n_cells = index * n_blocks + blocks, (index.max() + 1) * n_blocks
        by_cell = np.stack([np.bincount(cells, term, n_cells) for term in self.terms.T], 1)
        return by_cell.reshape(-1, n_blocks, self.terms.shape[1])


@dataclass(frozen=True)
class _Scaling:
    """To mean 0 and variance 1 on the training rows, and no further out than they go."""

    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, training: np.ndarray) -> "_Scaling":
        scale = np.where(training.std(0) > 1e-9, training.std(0), 1)
        return cls(training.min(0), training.max(0), training.mean(0), scale)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return ((features.clip(self.low, self.high) - self.centre) / self.scale).astype(np.float32)


class Statistics:
    """`fit` makes the `lookups`, which new rows read, and gives the training rows' own values."""

    def __init__(self, signal: Signal, seed: int) -> None:
        self.signal, self.rng = signal, np.random.default_rng(seed)
        self.lookups: list[Lookup] = []
        self._fitted: list[tuple[np.ndarray, _Scaling]] = []  # each training row's key, by index

    def fit(self, codes: np.ndarray, settings: EncoderSettings) -> np.ndarray:
        values = [np.empty((len(codes), 0), np.float32)]
        if not settings.category_statistics or not settings.statistics_from:
            return values[0]
        sizes = [np.count_nonzero(np.bincount(column + 1)) for column in codes.T]
        large = [at for at, size in enumerate(sizes) if size >= settings.statistics_from]
        if not large:
            return values[0]
        rows = self._rows
        sources: list[tuple[int, ...]] = [(at,) for at in large]
        if settings.max_pairs:
            sample = self.rng.permutation(len(codes))[:MAX_ROWS_TO_RANK_PAIRS]
            paired = sorted(sorted(large, key=lambda at: -sizes[at])[:MAX_PAIRED_FEATURES])
            ranked = _rank_pairs(codes[sample], paired, rows.take(sample))
            sources += ranked[: settings.max_pairs]
        return np.hstack(values + [self._add_lookup(codes, columns) for columns in sources])

    def fit_again(
        self, codes: np.ndarray, sources: list[tuple[int, ...]]
    ) -> list[tuple[Lookup | None, np.ndarray]]:
        """For features and pairs chosen earlier: any lookup, and the training rows' own values."""
        values = (self._add_lookup(codes, columns) for columns in sources)
        return [(self.lookups[-1] if own.size else None, own) for own in values]

    def gain_of_values(self, codes: np.ndarray, bins: np.ndarray) -> float:
        """How much the means of ordered values add to their order and to the means of `bins`."""
        rows = self._rows
        return rows.gain(rows.means(codes + 1), rows.means(bins), codes - codes.mean())

    def of_further_rows(
        self, codes: np.ndarray, groups: np.ndarray | None, times: np.ndarray | None
    ) -> np.ndarray:
        """For rows to train on that `fit` never saw, but whose groups or times it did."""
        known = self._rows
        further = self._place(np.zeros((len(codes), known.terms.shape[1])), groups, times)
        pairs = zip(known, further, strict=True)
        both = _Rows(*(None if a is None else np.concatenate([a, b]) for a, b in pairs))  # type: ignore[arg-type]
        values = []
        for lookup, (index, scaling) in zip(self.lookups, self._fitted, strict=True):
            totals = both.visible_totals(np.concatenate([index, lookup.find(codes)]))
            values.append(scaling(_features(totals[len(index) :])))
        return np.hstack(values)

    @cached_property
    def _rows(self) -> _Rows:
        values, weights, groups, times = self.signal
        terms = np.column_stack([np.ones(len(values)), values - np.average(values, 0, weights)])
        if weights is not None:
            terms *= weights[:, None]
        if groups is None and times is None:
            return _Rows(terms, self.rng.permutation(len(values)) % N_FOLDS, None)
        if groups is not None:
            present = np.unique(groups)
            self._fold_of_group = np.zeros(present[-1] + 1, np.intp)
            self._fold_of_group[present] = self.rng.permutation(len(present)) % N_FOLDS
        if times is not None:
            self._period_starts = np.sort(times)[np.arange(1, N_PERIODS) * len(times) // N_PERIODS]
        return self._place(terms, groups, times)

    def _place(
        self, terms: np.ndarray, groups: np.ndarray | None, times: np.ndarray | None
    ) -> _Rows:
        return _Rows(
            terms,
            None if groups is None else self._fold_of_group.take(groups, mode="clip"),
            None if times is None else self._period_starts.searchsorted(times, "right"),
        )

    def _add_lookup(self, codes: np.ndarray, columns: tuple[int, ...]) -> np.ndarray:
        keys, index = np.unique(lookup_keys(codes, columns), return_inverse=True)
        training = _features(self._rows.visible_totals(index))
        if np.ptp(training, axis=0).max() < 1e-9:
            return np.empty((len(codes), 0), np.float32)  # no row meets a level that it knows
        totals = [np.bincount(index, term, len(keys) + 1) for term in self._rows.terms.T]
        scaling = _Scaling.of(training)
        self.lookups.append(Lookup(columns, keys, scaling(_features(np.stack(totals, 1)))))
        self._fitted.append((index.astype(np.int32), scaling))
        return scaling(training)


def _means(totals: np.ndarray) -> np.ndarray:
    """Shrunk towards zero, the overall mean, as if by a few more rows."""
    return totals[:, 1:] / (totals[:, :1] + SMOOTHING_ROWS)


def _features(totals: np.ndarray) -> np.ndarray:
    return np.hstack([np.log1p(totals[:, :1]), _means(totals)])


def _rank_pairs(codes: np.ndarray, columns: list[int], rows: _Rows) -> list[tuple[int, ...]]:
    """Pairs whose means predict the signal better than those of their two features do."""

    def means(*columns: int) -> np.ndarray:
        return rows.means(np.unique(lookup_keys(codes, columns), return_inverse=True)[1])

    single = {column: means(column) for column in columns}
    gains: dict[tuple[int, ...], float] = {
        (a, b): rows.gain(means(a, b), single[a], single[b]) for a, b in combinations(columns, 2)
    }
    worthwhile = [pair for pair, gain in gains.items() if gain > LEAST_PAIR_GAIN]
    return sorted(worthwhile, key=gains.__getitem__, reverse=True)
