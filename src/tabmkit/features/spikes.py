"""Spikes: counts and target means of a number's exact values, where those say more than its size.

Codes that were read as numbers, tariffs and holidays are such values, and a network is slow to
learn that one value differs from its neighbours. Each statistic is a further curve of the
column: flat, except for a spike at each value that training saw.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from tabmkit.features.feature import Feature, Learnt, Signal, Stored, Take, Training
from tabmkit.features.numbers import Curve
from tabmkit.features.screening import MOST_ROWS_TO_SCREEN, N_BINS, bins_by_rank, residual, screen
from tabmkit.features.statistics import MOST_SIGNAL_COLUMNS, Lookup, Statistics
from tabmkit.tables.kinds.base import Graph
from tabmkit.tables.schema import Schema
from tabmkit.tables.typed import TypedTable

LEAST_VALUES, MOST_VALUES = 24, 10_000
LEAST_SHARE_REPEATED = 0.3
SPIKE = np.array([-0.375, -0.125, 0.125, 0.375])  # its knots around a value, in `Values.unit`
# The unit of fractions, for their size. A float32 copy of one stays on the top of its spike.
RELATIVE_UNIT = 1e-5
# A column's values must explain this share of the variance that is left, and this many times
# what a random input would.
LEAST_GAIN, LEAST_TIMES_CHANCE = 0.012, 20
# If more columns pass, it is whole rows that repeat, and the network can tell those by itself.
MOST_COLUMNS = 4


@dataclass(frozen=True)
class Spikes(Feature):
    name = "spikes"
    knows_targets = True

    knots: np.ndarray  # float64 (values, 4), increasing: where each spike starts, is flat and ends
    values: np.ndarray  # float32 (values + 2, inputs): for gaps, for each spike and between them
    meaning: np.ndarray  # as in `Lookup`

    @classmethod
    def fit(cls, training: Training) -> Iterator[Learnt]:
        settings, table = training.settings, training.table
        is_split = training.groups is not None or training.times is not None
        # The spikes would show the rows beyond a sample their own group, or later times.
        if not (settings.category_statistics and settings.value_statistics) or (
            training.others and is_split
        ):
            return
        telling = (Values.of(table.numbers[:, at], at) for at in _telling_columns(training))
        if chosen := [values for values in telling if values.can_spike]:
            signal = training.signal(training.outputs(MOST_SIGNAL_COLUMNS))
            statistics = Statistics(residual(table, signal, training.spans), training)
            for values in chosen:
                learnt = statistics.learn(values.codes[:, None] + 1, (0,))
                yield from filter(None, [learnt and values.as_spikes(learnt)])

    @property
    def width(self) -> int:
        return self.values.shape[1]

    @cached_property
    def curves(self) -> list[Curve]:
        curves = []
        for statistic in self.values.T.astype(np.float64):
            values = np.full(self.knots.shape, statistic[-1])
            values[:, 1:-1] = statistic[1:-1, None]
            curves.append(Curve(self.columns, self.knots.ravel(), values.ravel(), statistic[0]))
        return curves

    def transform(self, table: TypedTable) -> np.ndarray:
        return np.hstack([curve.transform(table) for curve in self.curves])

    def widened(self, training: Training) -> Learnt:
        (column,), centres = self.columns, self.knots[:, 1] / 2 + self.knots[:, 2] / 2
        x = training.table.numbers[:, column]
        nearest = self.knots[:, 2].searchsorted(x).clip(max=len(centres) - 1)
        is_known = (self.knots[nearest, 1] <= x) & (x <= self.knots[nearest, 2])
        values = Values.of(np.append(np.where(is_known, centres[nearest], x), centres), column)
        if not values.are_apart:  # New values then count as unknown.
            codes = np.where(is_known, nearest, np.where(np.isnan(x), -1, -2))
            values = Values(column, centres, np.append(codes, np.arange(len(centres))))
        codes = values.codes + 1
        old = Lookup((0,), np.append(0, codes[len(x) :]) + 1, self.values, self.meaning)

        def signal_of(outputs: np.ndarray) -> Signal:
            return residual(training.table, training.signal(outputs), training.spans)

        learnt = old.relearnt(training, codes[: len(x), None], signal_of)
        return values.as_spikes(learnt) or Learnt(self, np.tile(self.values[-1], (len(x), 1)))

    def to_stored(self) -> Stored:
        pieces = {"knots": self.knots, "values": self.values, "meaning": self.meaning}
        return (*self.columns, len(self.knots), self.width), pieces

    @classmethod
    def from_stored(cls, take: Take, index: list[int]) -> Self:
        column, n, width = index
        knots, values = take("knots", n, len(SPIKE)), take("values", n + 2, width)
        return cls((column,), knots, values, take("meaning", 4, width))

    def is_sound(self, schema: Schema) -> bool:
        return bool((np.diff(self.knots.ravel()) > 0).all())

    def add_to_core(self, core: Any) -> bool:
        return all(curve.add_to_core(core) for curve in self.curves)

    def to_onnx(self, g: Graph, values: list[str]) -> str:
        return Curve.block_to_onnx(g, self.curves, values)


class Values(NamedTuple):
    """A number read as a category."""

    column: int
    distinct: np.ndarray
    codes: np.ndarray  # each row's place in `distinct`; -1 if missing

    @classmethod
    def of(cls, x: np.ndarray, column: int) -> "Values":
        distinct, codes = np.unique(x, return_inverse=True)
        distinct = distinct[~np.isnan(distinct)]
        return cls(column, distinct, np.where(codes < len(distinct), codes, -1))

    @property
    def unit(self) -> float:
        size = np.abs(self.distinct).max()
        is_whole = size < 2**48 and (self.distinct % 1 == 0).all()
        return 1 if is_whole else RELATIVE_UNIT * size

    @property
    def can_spike(self) -> bool:
        return LEAST_VALUES <= len(self.distinct) <= MOST_VALUES and self.are_apart

    @property
    def are_apart(self) -> bool:
        return bool((np.diff(self.distinct) >= self.unit).all())

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes + 1, minlength=len(self.distinct) + 1)[1:]

    def as_spikes(self, learnt: Learnt) -> Learnt | None:
        """From a lookup of `codes + 1`. A value that it lacks gets no spike."""
        lookup, own, _ = learnt
        assert isinstance(lookup, Lookup)
        gaps, *_ = places = lookup.find(np.arange(len(self.distinct) + 1)[:, None])
        has_spike = places[1:] < len(lookup.keys)
        knots = self.distinct[has_spike, None] + self.unit * SPIKE
        values = lookup.values[np.r_[gaps, places[1:][has_spike], -1]]
        spikes = Spikes((self.column,), knots, values, lookup.meaning)
        return Learnt(spikes, own) if len(knots) else None


def _telling_columns(training: Training) -> list[int]:
    columns = [at for at, span in training.spans.items() if span.n_values > 2]
    table = training.table.take(training.sample(MOST_ROWS_TO_SCREEN))
    candidates = [
        values
        for values in (Values.of(table.numbers[:, at], at) for at in columns)
        if len(values.distinct) >= LEAST_VALUES
        and (counts := values.counts)[counts > 1].sum() >= LEAST_SHARE_REPEATED * len(table)
    ]
    if not candidates:
        return []
    known = screen(training).residual
    least = max(LEAST_GAIN, LEAST_TIMES_CHANCE / len(table))

    def gain(values: Values) -> float:
        """What the values' means add to their order and to the means of their bins."""
        codes, bins = values.codes, bins_by_rank(table.numbers[:, values.column], 2 * N_BINS)
        return known.gain(known.means(codes + 1), known.means(bins), codes - codes.mean())

    telling = [values.column for values in candidates if gain(values) > least]
    return telling if len(telling) <= MOST_COLUMNS else []
