"""Flags: a number with two values, and any number's gaps, as one-hot columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tabmkit.features.feature import ABSENT, Feature, Learnt, Stored, Take, Training, are_within
from tabmkit.tables.kinds.base import Graph
from tabmkit.tables.schema import Schema
from tabmkit.tables.typed import TypedTable


@dataclass(frozen=True)
class Flag(Feature):
    """The side of a threshold that a number lies on, or its absence."""

    name = "flags"
    gives = "one_hot"

    threshold: float
    codes: tuple[int, ...]  # at or below, above, missing
    cardinality: int
    seen: tuple[float, ...] = (0.0, 0.0)  # the lowest and the highest value, for an update

    @classmethod
    def fit(cls, training: Training) -> Iterator[Learnt]:
        for at, span in training.spans.items():
            if span.n_values == 2 or (span.n_values and span.has_gaps):
                learnt = cls((at,), 0.0, (ABSENT,) * 3, 0).widened(training)
                yield from [learnt] * bool(learnt.feature.width)

    @property
    def width(self) -> int:
        return self.cardinality

    @property
    def landmarks(self) -> Sequence[float]:
        return self.seen

    def transform(self, table: TypedTable) -> np.ndarray:
        x = table.numbers[:, self.columns[0], None]
        return np.take(self.codes, np.where(np.isnan(x), 2, x > self.threshold))

    def widened(self, training: Training) -> Learnt:
        """It gains the columns that it lacks. A third value gives the number a curve instead."""
        span, settings = training.spans[self.columns[0]], training.settings
        threshold, (below, above, missing), width = self.threshold, self.codes, self.width
        if span.n_values == 2 and below == above:
            threshold = float(min(span.low / 2 + span.high / 2, np.nextafter(span.high, span.low)))
            # Either value may be the one that an old network, which read neither, was used to.
            if settings.binary_columns > 1 or training.known:
                below, above, width = width, width + 1, width + 2
            else:
                below, above = (ABSENT, width) if span.is_mostly_low else (width, ABSENT)
                width += 1
        if span.has_gaps and settings.missing_flags and missing == ABSENT:
            missing, width = width, width + 1
        seen = float(span.low), float(span.high)
        return Learnt(Flag(self.columns, threshold, (below, above, missing), width, seen))

    def to_stored(self) -> Stored:
        pieces = {"threshold": np.array(self.threshold), "seen": np.array(self.seen)}
        return (*self.columns, *self.codes, self.width), pieces

    @classmethod
    def from_stored(cls, take: Take, index: list[int]) -> Self:
        column, *codes, width = index
        return cls((column,), float(take("threshold")), tuple(codes), width, tuple(take("seen", 2)))

    def is_sound(self, schema: Schema) -> bool:
        return len(self.codes) == 3 and are_within(self.codes, ABSENT, self.width)

    def add_to_core(self, core: Any) -> bool:
        core.add_flag(*self.columns, self.threshold, self.codes)
        return True

    @classmethod
    def block_to_onnx(cls, g: Graph, block: Sequence[Self], values: list[str]) -> str:
        x = g.stack([values[flag.columns[0]] for flag in block])
        below, above, missing = np.array([flag.codes for flag in block], np.int64).T
        is_above = g("Greater", x, np.array([flag.threshold for flag in block], np.float64))
        return g("Where", g("IsNaN", x), missing, g("Where", is_above, above, below))
