"""Contrasts: the difference or the ratio of two numbers, where it says more than both do alone.

A network sees each number through its own curve, after which a small difference or a ratio is
hard to recover.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np

from tabmkit.features.feature import Feature, Learnt, Stored, Take, Training
from tabmkit.features.numbers import Curve
from tabmkit.features.screening import N_BINS, Screen, bins_by_rank, screen, times_chance
from tabmkit.tables.kinds.base import Graph
from tabmkit.tables.schema import Schema
from tabmkit.tables.typed import HUGE, TypedTable

MOST_COLUMNS, MOST_TRIED = 12, 10
MOST_SPREAD_RATIO = 4  # of two numbers that are subtracted
N_CONTRAST_BINS, N_SINGLE_BINS, ROWS_FOR_EDGES = 16, 50, 256
# One must explain this share of the variance that is left, and this many times what a random
# input would.
LEAST_GAIN, LEAST_TIMES_CHANCE = 0.004, 20


class Pair(NamedTuple):
    """a - b, or with a `balance` a / (a + balance * b), which is in the order of a / b but finite.
    There a negative value counts as zero."""

    columns: tuple[int, ...]
    balance: float = 0.0

    def of(self, table: TypedTable) -> np.ndarray:
        return self.between(*(table.numbers[:, at] for at in self.columns))

    def between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if not self.balance:
            return a - b
        with np.errstate(invalid="ignore"):  # Two zeros are a gap.
            return np.maximum(a, 0) / (np.maximum(a, 0) + self.balance * np.maximum(b, 0))


@dataclass(frozen=True)
class Contrast(Feature):
    name = "contrasts"
    width = 1

    balance: float  # see `Pair`
    curve: Curve  # of the pair's value

    @classmethod
    def fit(cls, training: Training) -> Iterator[Learnt]:
        """An update adds none, or each would add some more."""
        columns = [at for at, span in training.spans.items() if span.n_values > 2]
        if training.known or len(columns) < 2 or not training.settings.max_contrasts:
            return
        sample = screen(training)
        for pair in _telling_pairs(sample, columns, training.settings.max_contrasts):
            x = pair.of(sample.table).clip(-HUGE, HUGE)
            yield Learnt(cls(*pair, Curve.through(x, 0, training.settings.numerical_transform)))

    def transform(self, table: TypedTable) -> np.ndarray:
        return self.between(*(table.numbers[:, at] for at in self.columns))

    def between(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self.curve.at(Pair(self.columns, self.balance).between(a, b))

    def to_stored(self) -> Stored:
        index, pieces = self.curve.to_stored()
        return (*self.columns, *index[1:]), pieces | {"balance": np.array(self.balance)}

    @classmethod
    def from_stored(cls, take: Take, index: list[int]) -> Self:
        first, second, n = index
        return cls((first, second), float(take("balance")), Curve.from_stored(take, [0, n]))

    def is_sound(self, schema: Schema) -> bool:
        return self.balance >= 0 and self.curve.is_sound(schema)

    def add_to_core(self, core: Any) -> bool:
        curve = self.curve
        core.add_curve(self.columns, curve.knots, curve.values, curve.if_missing, self.balance)
        return True

    @classmethod
    def block_to_onnx(cls, g: Graph, block: Sequence[Self], values: list[str]) -> str:
        def of(contrast: Contrast) -> str:
            both = [values[at] for at in contrast.columns]
            if not contrast.balance:
                return g("Sub", *both)
            a, b = (g("Where", g("Less", x, 0.0), 0.0, x) for x in both)  # Max may drop a NaN.
            return g("Div", a, g("Add", a, g("Mul", b, contrast.balance)))

        curves = [replace(each.curve, columns=(at,)) for at, each in enumerate(block)]
        return Curve.block_to_onnx(g, curves, [*map(of, block)])


def _telling_pairs(sample: Screen, columns: list[int], most: int) -> Iterator[Pair]:
    """A quick look ranks the pairs. Each of the best must then predict rows that its means have
    not seen, beyond what its own columns and the pairs before it do."""
    table, signal, left = sample
    weights = left.terms[:, 0]
    bins = (bins_by_rank(table.numbers[:, at], N_BINS) for at in columns)
    order = np.argsort(-times_chance(bins, signal.values, weights), stable=True)
    pairs = [*_like_pairs(table, sorted(columns[at] for at in order[:MOST_COLUMNS]))]
    errors = left.terms[:, 1:] / weights[:, None].clip(1e-30)
    ratios = times_chance((_rough_bins(pair.of(table)) for pair in pairs), errors, weights)
    tried = [pairs[at] for at in np.argsort(-ratios, stable=True)[:MOST_TRIED] if ratios[at] > 1]
    means = {pair: left.means(bins_by_rank(pair.of(table), N_CONTRAST_BINS)) for pair in tried}
    # Out of fold, the means of noise tend to the opposite of a row's own value.
    means = {pair: each for pair, each in means.items() if (each * left.terms[:, 1:]).sum() > 0}
    # Finer than the additive model, or a pair would pass for what that missed of one column.
    singles = {
        at: left.means(bins_by_rank(table.numbers[:, at], N_SINGLE_BINS))
        for at in {at for pair in means for at in pair.columns}
    }
    chosen: list[np.ndarray] = []
    for _ in range(most):
        gains = {
            pair: left.gain(each, *(singles[at] for at in pair.columns), *chosen)
            for pair, each in means.items()
        }
        if max(gains.values(), default=0) <= max(LEAST_GAIN, LEAST_TIMES_CHANCE / len(table)):
            return
        yield (best := max(gains, key=gains.__getitem__))
        chosen.append(means.pop(best))


def _like_pairs(table: TypedTable, columns: list[int]) -> Iterator[Pair]:
    """Numbers of a like spread are subtracted, and those that are never negative are divided."""
    finite = {at: (x := table.numbers[:, at])[np.abs(x) < HUGE] for at in columns}
    spreads = {at: x.std() for at, x in finite.items() if len(x) and np.ptp(x)}
    means = {at: finite[at].mean() for at in spreads if finite[at].min() >= 0}
    for a, b in combinations(spreads, 2):
        if spreads[a] / MOST_SPREAD_RATIO < spreads[b] < spreads[a] * MOST_SPREAD_RATIO:
            yield Pair((a, b))
        if a in means and b in means and means[b] / HUGE < means[a] < means[b] * HUGE:
            yield Pair((a, b), float(means[a] / means[b]))


def _rough_bins(x: np.ndarray) -> np.ndarray:
    """Nearly `bins_by_rank`, at a fraction of its time."""
    few = np.sort(x[:: len(x) // ROWS_FOR_EDGES + 1])
    edges = few[len(few) * np.arange(1, N_CONTRAST_BINS) // N_CONTRAST_BINS]
    return (x > edges[:, None]).sum(0, np.uint8) + N_CONTRAST_BINS * np.isnan(x)
