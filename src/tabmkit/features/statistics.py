"""Lookups: counts and target means of large categories and their pairs, as numeric inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np

from tabmkit.features.feature import (
    Feature,
    Folds,
    Learnt,
    Signal,
    Stored,
    Take,
    Training,
    scaled,
    scaling_of,
)
from tabmkit.tables.kinds.base import Graph
from tabmkit.tables.schema import Schema
from tabmkit.tables.typed import TypedTable

MOST_SIGNAL_COLUMNS = 4
N_FOLDS = 10
N_PERIODS = 16
SMOOTHING_ROWS = 3
MAX_PAIRED_FEATURES = 10
MAX_ROWS_TO_RANK_PAIRS = 50_000
# A pair is kept if it explains this share of the variance that its two features leave.
LEAST_PAIR_GAIN = 0.01


@dataclass(frozen=True)
class Lookup(Feature):
    """A row of inputs for each known level, or pair of levels."""

    name = "lookups"
    reads = "codes"
    knows_targets = True

    keys: np.ndarray  # int64, sorted, at least one; see `lookup_keys`
    values: np.ndarray  # float32 (keys + 1, inputs); the last row serves unknown keys

    @classmethod
    def fit(cls, training: Training) -> Iterator[Learnt]:
        codes, settings = training.table.codes, training.settings
        if not settings.category_statistics or not settings.statistics_from:
            return
        sizes = [np.count_nonzero(np.bincount(column + 1)) for column in codes.T]
        large = [at for at, size in enumerate(sizes) if size >= settings.statistics_from]
        if not large:
            return
        statistics = Statistics(training.signal(MOST_SIGNAL_COLUMNS), training.seed)
        sources: list[tuple[int, ...]] = [(at,) for at in large]
        if settings.max_pairs:
            sample = statistics.rng.permutation(len(codes))[:MAX_ROWS_TO_RANK_PAIRS]
            paired = sorted(sorted(large, key=lambda at: -sizes[at])[:MAX_PAIRED_FEATURES])
            ranked = _rank_pairs(codes[sample], paired, statistics.rows.take(sample))
            sources += ranked[: settings.max_pairs]
        yield from filter(None, (statistics.learn(codes, columns) for columns in sources))

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @property
    def ranges(self) -> np.ndarray:
        return np.column_stack([self.values.min(0), self.values.max(0)])

    def find(self, codes: np.ndarray) -> np.ndarray:
        """Each row's place in `values`."""
        keys = lookup_keys(codes, self.columns)
        found = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        found[self.keys[found] != keys] = len(self.keys)
        return found

    def transform(self, table: TypedTable) -> np.ndarray:
        return self.values[self.find(table.codes)]

    def widened(self, training: Training) -> Learnt:
        statistics = Statistics(training.signal(4 * MOST_SIGNAL_COLUMNS), training.seed)
        return self.recounted(statistics, training.table.codes)

    def recounted(self, statistics: "Statistics", codes: np.ndarray) -> Learnt:
        """From these rows, since the stored means would show each old row its target."""
        if (learnt := statistics.learn(codes, self.columns)) is None:
            return Learnt(self, np.tile(self.values[-1], (len(codes), 1)))
        new, own, _ = learnt
        assert isinstance(new, Lookup) and own is not None
        columns, factor, shift = _alignment(self, new, codes)
        values = np.ascontiguousarray(new.values[:, columns] * factor + shift)
        return Learnt(replace(new, values=values), own[:, columns] * factor + shift)

    def to_stored(self) -> Stored:
        pieces = {"columns": np.array(self.columns), "keys": self.keys, "values": self.values}
        return (len(self.columns), len(self.keys), self.width), pieces

    @classmethod
    def from_stored(cls, take: Take, index: list[int]) -> Self:
        n_columns, n, width = index
        columns = tuple(take("columns", n_columns).tolist())
        return cls(columns, take("keys", n), take("values", n + 1, width))

    def is_sound(self, schema: Schema) -> bool:
        return bool((np.diff(self.keys) > 0).all())

    def add_to_core(self, core: Any) -> bool:
        core.add_lookup(self.columns, self.keys, self.values)
        return True

    def to_onnx(self, g: Graph, values: list[str]) -> str:
        first, *others = (g("Add", values[column], 1) for column in self.columns)
        key, n = g("Add", g("Mul", first, 2**32), *others) if others else first, len(self.keys)
        return g("Gather", self.values, g.look_up(key, self.keys.tolist(), list(range(n)), n))


def lookup_keys(codes: np.ndarray, columns: tuple[int, ...]) -> np.ndarray:
    """One int64 per row: `code + 1`, or for a pair `(first + 1) * 2**32 + second + 1`."""
    keys = np.zeros(len(codes), np.int64)
    for column in columns:
        keys = keys * 2**32 + codes[:, column] + 1
    return keys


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


class Statistics:
    """Learns lookups of one signal."""

    def __init__(self, signal: Signal, seed: int) -> None:
        values, weights, _, _ = signal
        terms = np.column_stack([np.ones(len(values)), values - np.average(values, 0, weights)])
        if weights is not None:
            terms *= weights[:, None]
        self.rng = np.random.default_rng(seed)
        self.folds = Folds(signal, N_FOLDS, N_PERIODS, self.rng)
        self.rows = _Rows(terms, *self.folds.own)

    def learn(self, codes: np.ndarray, columns: tuple[int, ...]) -> Learnt | None:
        """None if no row meets a level that it knows."""
        keys, index = np.unique(lookup_keys(codes, columns), return_inverse=True)
        own, index = _features(self.rows.visible_totals(index)), index.astype(np.int32)
        if np.ptp(own, axis=0).max() < 1e-9:
            return None
        totals = np.stack([np.bincount(index, t, len(keys) + 1) for t in self.rows.terms.T], 1)
        scaling = scaling_of(own, 1e-9)
        lookup = Lookup(columns, keys, scaled(_features(totals), scaling))

        def further(table: TypedTable, groups: Any, times: Any) -> np.ndarray:
            more = np.zeros((len(table), lookup.width)), *self.folds.place(groups, times)
            pairs = zip(self.rows, more, strict=True)
            both = _Rows._make(None if a is None else np.concatenate([a, b]) for a, b in pairs)
            totals = both.visible_totals(np.concatenate([index, lookup.find(table.codes)]))
            return scaled(_features(totals[len(index) :]), scaling)

        return Learnt(lookup, scaled(own, scaling), further)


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


def _alignment(old: Lookup, new: Lookup, codes: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each old input, the new one that is most like it, and what gives it the old scale.

    A model stores neither that scale nor which classes its means are of.
    """
    places, width = old.find(codes), old.values.shape[1]
    is_known = places < len(old.keys)
    columns = np.arange(width).clip(max=new.values.shape[1] - 1)
    if not is_known.any():
        return columns, np.ones(width, np.float32), np.zeros(width, np.float32)
    before = old.values[places[is_known]].astype(np.float64)
    after = new.values[new.find(codes[is_known])].astype(np.float64)
    spread = after.std(0).clip(1e-6)
    likeness = (before - before.mean(0)).T @ (after - after.mean(0)) / spread
    columns[1:] = 1 + np.abs(likeness[1:, 1:]).argmax(1)  # The count comes first in both.
    factor = np.where(before.std(0) > 1e-6, before.std(0) / spread[columns], 1)
    factor = np.copysign(
        np.where(spread[columns] > 1e-6, factor, 1), likeness[range(width), columns]
    )
    shift = before.mean(0) - factor * after.mean(0)[columns]
    return columns, factor.astype(np.float32), shift.astype(np.float32)
