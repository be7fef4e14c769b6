"""Lookups: counts and target means of large categories and their pairs, as numeric inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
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
# When rows are added to a lookup, its inputs reach no further than this, or than they did.
FURTHEST_INPUT = 6


@dataclass(frozen=True)
class Lookup(Feature):
    """A row of inputs for each known level, or pair of levels."""

    name = "lookups"
    reads = "codes"
    knows_targets = True

    keys: np.ndarray  # int64, sorted, at least one; see `lookup_keys`
    values: np.ndarray  # float32 (keys + 1, inputs); the last row serves unknown keys
    # For an update, float64 (4, inputs): each input's centre and scale, and a mean's prior and
    # output. Zeros in a file of format 1 or 2.
    meaning: np.ndarray

    @classmethod
    def fit(cls, training: Training) -> Iterator[Learnt]:
        codes, settings = training.table.codes, training.settings
        if not settings.category_statistics or not settings.statistics_from:
            return
        sizes = [np.count_nonzero(np.bincount(column + 1)) for column in codes.T]
        large = [at for at, size in enumerate(sizes) if size >= settings.statistics_from]
        if not large:
            return
        statistics = Statistics(training.signal(training.outputs(MOST_SIGNAL_COLUMNS)), training)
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
        return self.relearnt(training, training.table.codes, training.signal)

    def relearnt(
        self, training: Training, codes: np.ndarray, signal_of: Callable[[np.ndarray], Signal]
    ) -> Learnt:
        """Rows that it holds are counted anew, since its means would show each its own target.
        Other rows are added to it."""
        _, scale, prior, outputs = self.meaning[:, 1:]
        if training.left_out and not scale.all():
            return Learnt(self)
        if not scale.all():
            outputs = training.outputs_like(self.values[self.find(codes), 1:])
        signal = signal_of(outputs.astype(int))
        if training.left_out:
            learnt = Statistics(signal, training, prior).learn(codes, self.columns, self)
        else:
            learnt = Statistics(signal, training).learn(codes, self.columns)
        return learnt or Learnt(self, np.tile(self.values[-1], (len(codes), 1)))

    @property
    def features(self) -> np.ndarray:
        """`values` before their scaling."""
        return self.values * self.meaning[1] + self.meaning[0]

    def to_stored(self) -> Stored:
        pieces = {"columns": np.array(self.columns), "keys": self.keys, "values": self.values}
        return (len(self.columns), len(self.keys), self.width), pieces | {"meaning": self.meaning}

    @classmethod
    def from_stored(cls, take: Take, index: list[int]) -> Self:
        n_columns, n, width = index
        columns = tuple(take("columns", n_columns).tolist())
        return cls(
            columns, take("keys", n), take("values", n + 1, width), take("meaning", 4, width)
        )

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
    groups: np.ndarray | None
    min_support: int

    def take(self, rows: np.ndarray) -> "_Rows":
        parts = (None if part is None else part[rows] for part in self[:-1])
        return _Rows._make([*parts, self.min_support])

    def counting(self, index: np.ndarray, is_known: Any = True) -> "_Rows":
        """With a last term that adds up to the rows, or the groups, that share an `index`."""
        support = np.ones(len(index)) * is_known
        if self.groups is not None and self.min_support > 1:
            cells = np.unique(index * (self.groups.max() + 1) + self.groups, return_inverse=True)[1]
            support /= np.bincount(cells)[cells]
        return self._replace(terms=np.column_stack([self.terms, support]))

    def supported(self, totals: np.ndarray) -> np.ndarray:
        """Totals of `counting`, as a model may hold them: too few rows read as none."""
        return totals[:, :-1] * (totals[:, -1:] > self.min_support - 1e-6)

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

    def means(self, index: np.ndarray, is_known: Any = True) -> np.ndarray:
        return _means(self.supported(self.counting(index, is_known).visible_totals(index)))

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
    """Learns lookups of one signal. A training row meets a key only if the rows that it may see
    would put that key into a model, as a new row does."""

    def __init__(self, signal: Signal, training: Training, prior: np.ndarray | None = None) -> None:
        self.outputs, values, weights, groups, _ = signal
        self.prior = np.average(values, 0, weights) if prior is None else prior
        terms = np.column_stack([np.ones(len(values)), values - self.prior])
        if weights is not None:
            terms *= weights[:, None]
        self.rng, self.left_out = np.random.default_rng(training.seed), training.left_out
        self.folds = Folds(signal, N_FOLDS, N_PERIODS, self.rng)
        self.rows = _Rows(terms, *self.folds.own, groups, training.min_support)

    def learn(
        self, codes: np.ndarray, columns: tuple[int, ...], old: Lookup | None = None
    ) -> Learnt | None:
        """Adds to the totals of `old`, if given. None if no row meets a level that it knows."""
        keys = np.append(lookup_keys(codes, columns), old.keys if old else np.empty(0, np.int64))
        keys, index = np.unique(keys, return_inverse=True)
        index, old_places = index[: len(codes)], index[len(codes) :]
        rows = self.rows.counting(index, (codes[:, columns] >= 0).all(1))
        totals: np.ndarray = np.stack(
            [np.bincount(index, term, len(keys) + 1) for term in rows.terms.T], 1
        )
        visible = rows.visible_totals(index)
        if old is not None:
            features = old.features[:-1]
            counts = np.expm1(features[:, :1]).clip(min=0)
            before = np.zeros(totals.shape)
            before[old_places, :-1] = np.hstack(
                [counts, features[:, 1:] * (counts + SMOOTHING_ROWS)]
            )
            before *= self.left_out
            before[old_places, -1] = rows.min_support
            totals, visible = totals + before, visible + before[index]
        totals, own = rows.supported(totals), _features(rows.supported(visible))
        if old is None and np.ptp(own, axis=0).max() < 1e-9:
            return None
        kept = np.union1d(np.flatnonzero(totals[:, 0]), old_places)
        features = _features(totals[np.append(kept, -1)])
        scaling = scaling_of(own, 1e-9)
        if old is not None:
            scaling = _kept_scaling(old, _features(totals[old_places]), features, scaling)
        meaning = np.vstack([scaling[2:], np.pad([self.prior, self.outputs], [(0, 0), (1, 0)])])
        lookup = Lookup(columns, keys[kept], scaled(features, scaling), meaning)

        def further(table: TypedTable, groups: Any, times: Any) -> np.ndarray:
            terms = np.zeros((len(table), rows.terms.shape[1]))
            pairs = zip(rows, (terms, *self.folds.place(groups, times)), strict=False)
            both = [None if a is None else np.concatenate([a, b]) for a, b in pairs]
            places = np.append(kept, len(keys))[lookup.find(table.codes)]
            visible = _Rows._make([*both, *rows[3:]]).visible_totals(np.append(index, places))
            return scaled(_features(rows.supported(visible[len(index) :])), scaling)

        return Learnt(lookup, scaled(own, scaling), further)


def _kept_scaling(
    old: Lookup, of_old_keys: np.ndarray, features: np.ndarray, own: np.ndarray
) -> np.ndarray:
    """The old one, so that inputs keep their meaning, unless the features have outgrown it."""
    before, (centre, scale) = old.features, old.meaning[:2]
    # All counts grow, which says nothing about any level.
    growth = np.zeros(old.width)
    growth[0] = np.average(of_old_keys[:, 0] - before[:-1, 0], weights=np.exp(before[:-1, 0]))
    counts, centre = np.exp(features[:, 0]), centre + growth
    scale = np.maximum(scale, np.sqrt(np.average((features - centre) ** 2, 0, counts)) / 2)
    low, high = own[:2].clip(centre - FURTHEST_INPUT * scale, centre + FURTHEST_INPUT * scale)
    # Unknown keys have a count of 0 however many rows there are.
    return np.array([low.clip(max=before.min(0)), high.clip(before.max(0) + growth), centre, scale])


def _means(totals: np.ndarray) -> np.ndarray:
    """Shrunk towards zero, the overall mean, as if by a few more rows."""
    return totals[:, 1:] / (totals[:, :1] + SMOOTHING_ROWS)


def _features(totals: np.ndarray) -> np.ndarray:
    return np.hstack([np.log1p(totals[:, :1]), _means(totals)])


def _rank_pairs(codes: np.ndarray, columns: list[int], rows: _Rows) -> list[tuple[int, ...]]:
    """Pairs whose means predict the signal better than those of their two features do."""

    def means(*columns: int) -> np.ndarray:
        index = np.unique(lookup_keys(codes, columns), return_inverse=True)[1]
        return rows.means(index, (codes[:, columns] >= 0).all(1))

    single = {column: means(column) for column in columns}
    gains: dict[tuple[int, ...], float] = {
        (a, b): rows.gain(means(a, b), single[a], single[b]) for a, b in combinations(columns, 2)
    }
    worthwhile = [pair for pair, gain in gains.items() if gain > LEAST_PAIR_GAIN]
    return sorted(worthwhile, key=gains.__getitem__, reverse=True)
