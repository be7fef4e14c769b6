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

    @classmethod
    def fit(cls, training: Training) -> Iterator[Learnt]:
        for at, (low, high, n_values, is_mostly_low, has_gaps) in enumerate(training.spans):
            threshold, codes, width = 0.0, (ABSENT, ABSENT), 0
            if n_values == 2:
                threshold = float(min(low / 2 + high / 2, np.nextafter(high, low)))
                width = training.settings.binary_columns
                codes = (0, 1) if width > 1 else (ABSENT, 0) if is_mostly_low else (0, ABSENT)
            if n_values and has_gaps and training.settings.missing_flags:
                yield Learnt(cls((at,), threshold, (*codes, width), width + 1))
            elif width:
                yield Learnt(cls((at,), threshold, (*codes, ABSENT), width))

    @property
    def width(self) -> int:
        return self.cardinality

    def transform(self, table: TypedTable) -> np.ndarray:
        x = table.numbers[:, self.columns[0], None]
        return np.take(self.codes, np.where(np.isnan(x), 2, x > self.threshold))

    def to_stored(self) -> Stored:
        return (*self.columns, *self.codes, self.width), {"threshold": np.array(self.threshold)}

    @classmethod
    def from_stored(cls, take: Take, index: list[int]) -> Self:
        column, below, above, missing, width = index
        return cls((column,), float(take("threshold")), (below, above, missing), width)

    def is_sound(self, schema: Schema) -> bool:
        return are_within(self.codes, ABSENT, self.width)

    def add_to_core(self, core: Any) -> bool:
        core.add_flag(*self.columns, self.threshold, self.codes)
        return True

    @classmethod
    def block_to_onnx(cls, g: Graph, block: Sequence[Self], values: list[str]) -> str:
        x = g.stack([values[flag.columns[0]] for flag in block])
        below, above, missing = np.array([flag.codes for flag in block], np.int64).T
        is_above = g("Greater", x, np.array([flag.threshold for flag in block], np.float64))
        return g("Where", g("IsNaN", x), missing, g("Where", is_above, above, below))
