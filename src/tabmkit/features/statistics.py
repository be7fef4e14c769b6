"""Lookups: counts and target means of large categories and their pairs, as numeric inputs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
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
# A streamed table is read once more if over this share of its sample has levels of so few rows.
LEAST_THIN_SHARE, THIN_ROWS = 0.05, 50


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


class Rows(NamedTuple):
    terms: np.ndarray  # (rows, 1 + signal columns): the weight, then the weighted, centred signal
    folds: np.ndarray | None
    periods: np.ndarray | None
    groups: np.ndarray | None
    min_support: int

    def take(self, rows: np.ndarray) -> "Rows":
        parts = (None if part is None else part[rows] for part in self[:-1])
        return Rows._make([*parts, self.min_support])

    def followed_by(self, other: "Rows") -> "Rows":
        pairs = zip(self[:3], other[:3], strict=True)
        parts = (None if a is None else np.concatenate([a, b]) for a, b in pairs)
        return Rows._make([*parts, None, self.min_support])

    def counting(self, index: np.ndarray, is_known: Any = True) -> "Rows":
        """With a last term that adds up to the rows, or the groups, that share an `index`."""
        support = np.ones(len(index)) * is_known
        if self.groups is not None and self.min_support > 1:
            index = np.unique(index, return_inverse=True)[1]
            cells = np.unique(index * (self.groups.max() + 1) + self.groups, return_inverse=True)[1]
            support /= np.bincount(cells)[cells]
        return self._replace(terms=np.column_stack([self.terms, support]))

    def supported(self, totals: np.ndarray) -> np.ndarray:
        """Totals of `counting`, as a model may hold them: too few rows read as none."""
        return totals[:, :-1] * (totals[:, -1:] > self.min_support - 1e-6)

    def visible_totals(self, index: np.ndarray) -> np.ndarray:
        """For each row, the summed terms of the rows that share its `index` and that it may see."""
        totals = self.visible_by_block(index)[index, _block(self.folds, self.periods)]
        if self.folds is not None and self.periods is not None:
            own_fold = np.unique(index * N_FOLDS + self.folds, return_inverse=True)[1]
            totals -= self.visible_by_block(own_fold)[own_fold, self.periods]
        return totals

    def visible_by_block(self, index: np.ndarray) -> np.ndarray:
        """(keys, periods or else folds, terms): what a row there may see."""
        if self.periods is not None:
            by_period = _totals(self.terms, index, self.periods + 1, N_PERIODS + 1, index.max() + 1)
            return by_period.cumsum(1, out=by_period)
        by_fold = _totals(self.terms, index, self.folds, N_FOLDS, index.max() + 1)
        return by_fold.sum(1, keepdims=True) - by_fold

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


def _block(folds: Any, periods: Any) -> np.ndarray:
    return folds if periods is None else periods


def _totals(terms: np.ndarray, index: np.ndarray, blocks: Any, n_blocks: int, n: int) -> np.ndarray:
    by_cell = [np.bincount(index * n_blocks + blocks, term, n * n_blocks) for term in terms.T]
    return np.stack(by_cell, 1).reshape(n, n_blocks, -1)


class Statistics:
    """Learns lookups of one signal. A training row meets a key only if the rows that it may see
    would put that key into a model, as a new row does."""

    def __init__(self, signal: Signal, training: Training, prior: np.ndarray | None = None) -> None:
        self.outputs, values, weights, groups, _ = signal
        self.prior = np.average(values, 0, weights) if prior is None else prior
        self.rng, self.training = np.random.default_rng(training.seed), training
        self.folds = Folds(signal, N_FOLDS, N_PERIODS, self.rng)
        self.rows = Rows(self._terms(signal), *self.folds.own, groups, training.min_support)

    def _terms(self, signal: Signal) -> np.ndarray:
        terms = np.column_stack([np.ones(len(signal.values)), signal.values - self.prior])
        return terms if signal.weights is None else terms * signal.weights[:, None]

    def _streamed(self) -> dict[tuple[int, ...], tuple[np.ndarray, Rows]]:
        """For each category of which the sample says little, the other rows' totals as rows, one
        for each level and fold or period, and those rows' keys."""
        training, codes = self.training, self.training.table.codes
        is_thin = [(np.bincount(c + 1)[c + 1] < THIN_ROWS) | (c < 0) for c in codes.T]
        sizes = [n + 1 for n in training.schema.n_levels]
        totals: dict[int, Any] = {
            at: 0
            for at, n in enumerate(sizes)
            if n > training.settings.statistics_from and is_thin[at].mean() > LEAST_THIN_SHARE
        }
        n_blocks = N_FOLDS if training.times is None else N_PERIODS
        for rows in training.others() if training.others and totals else ():
            terms = self._terms(training.signal(self.outputs, rows))
            terms = np.column_stack([terms, np.ones(len(terms))])
            blocks = _block(*self.folds.place(rows.groups, rows.times))
            for at in totals:
                totals[at] += _totals(
                    terms, rows.table.codes[:, at] + 1, blocks, n_blocks, sizes[at]
                )
        found: dict[tuple[int, ...], tuple[np.ndarray, Rows]] = {}
        for at, cells in totals.items():
            if np.ndim(cells):
                cells[0] = 0  # unseen levels
                if training.groups is not None:  # A fold that the sample lacks is another group.
                    cells[..., -1] = cells[..., -1] > 0
                    cells[codes[:, at] + 1, self.rows.folds, -1] = 0
                keys, blocks = cells[..., 0].nonzero()
                found[at,] = keys, Rows(cells[keys, blocks], blocks, blocks, None, 0)
        return found

    def learn(
        self, codes: np.ndarray, columns: tuple[int, ...], old: Lookup | None = None
    ) -> Learnt | None:
        """Adds to the totals of `old`, if given. None if no row meets a level that it knows."""
        training, keys, streamed = self.training, lookup_keys(codes, columns), None
        if training.others and codes is training.table.codes:
            if (key := ("totals", *self.outputs)) not in training.memory:
                training.memory[key] = self._streamed()
            streamed = training.memory[key].get(columns)
        rows = self.rows.counting(keys, (codes[:, columns] >= 0).all(1))
        if streamed:
            keys, rows = np.append(keys, streamed[0]), rows.followed_by(streamed[1])
        keys, index = np.unique(np.append(keys, old.keys) if old else keys, return_inverse=True)
        index, old_places = np.split(index, [len(rows.terms)])
        totals = _totals(rows.terms, index, 0, 1, len(keys) + 1)[:, 0]
        visible = rows.visible_totals(index)[: len(codes)]
        if old is not None:
            features = old.features[:-1]
            counts = np.expm1(features[:, :1]).clip(min=0)
            before = np.zeros(totals.shape)
            before[old_places, :-1] = np.hstack(
                [counts, features[:, 1:] * (counts + SMOOTHING_ROWS)]
            )
            before *= training.left_out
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

        by_block = cache(lambda: np.pad(rows.visible_by_block(index), [(0, 1), (0, 0), (0, 0)]))

        def further(table: TypedTable, groups: Any, times: Any) -> np.ndarray:
            places = np.append(kept, -1)[lookup.find(table.codes)]
            visible = by_block()[places, _block(*self.folds.place(groups, times))]
            return scaled(_features(rows.supported(visible)), scaling)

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


def _rank_pairs(codes: np.ndarray, columns: list[int], rows: Rows) -> list[tuple[int, ...]]:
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
