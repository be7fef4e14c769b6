"""Levels: a category as one-hot columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tabmkit.features.feature import ABSENT, Feature, Learnt, Stored, Take, Training, are_within
from tabmkit.tables.kinds.base import Graph
from tabmkit.tables.schema import Schema
from tabmkit.tables.typed import TypedTable

# With no more levels than this, even the rarest one costs too little to leave out.
FEW_LEVELS = 16


@dataclass(frozen=True)
class Levels(Feature):
    """Rare levels set no column, so that training shows the network what unseen ones look like."""

    name = "levels"
    reads = "codes"
    gives = "one_hot"

    codes: np.ndarray  # int32 (levels + 1); the last entry serves unseen levels
    cardinality: int

    @classmethod
    def fit(cls, training: Training) -> Iterator[Learnt]:
        varied = np.flatnonzero(np.ptp(training.table.codes, axis=0)).tolist()
        block = (cls((at,), np.array([ABSENT]), 0).widened(training) for at in varied)
        # Wide features come last, where training looks them up instead of multiplying.
        yield from sorted((b for b in block if b.feature.width), key=lambda b: b.feature.width)

    @property
    def width(self) -> int:
        return self.cardinality

    def transform(self, table: TypedTable) -> np.ndarray:
        return self.codes[table.codes[:, self.columns[0], None]]

    def widened(self, training: Training) -> Learnt:
        (column,), settings = self.columns, training.settings
        n_levels, found = training.schema.n_levels[column], training.table.codes[:, column]
        codes = np.full(n_levels + 1, ABSENT, np.int32)
        codes[: len(self.codes) - 1], codes[-1] = self.codes[:-1], self.codes[-1]
        counts, has_column = np.bincount(found + 1, minlength=n_levels + 1)[1:], codes[:-1] >= 0
        is_few = np.count_nonzero(counts + has_column) <= FEW_LEVELS
        counts[has_column] = 0
        added = np.argsort(-counts, stable=True)[: max(settings.max_levels - self.width, 0)]
        added = np.sort(added[counts[added] >= (1 if is_few else settings.min_level_count)])
        codes[added] = self.width + np.arange(len(added))
        return Learnt(Levels(self.columns, codes, self.width + len(added)))

    def to_stored(self) -> Stored:
        return (*self.columns, len(self.codes), self.width), {"codes": self.codes}

    @classmethod
    def from_stored(cls, take: Take, index: list[int]) -> Self:
        column, n, width = index
        return cls((column,), take("codes", n), width)

    def is_sound(self, schema: Schema) -> bool:
        has_each = len(self.codes) == schema.n_levels[self.columns[0]] + 1
        return has_each and are_within(self.codes, ABSENT, self.width)

    def add_to_core(self, core: Any) -> bool:
        core.add_levels(*self.columns, self.codes)
        return True

    def to_onnx(self, g: Graph, values: list[str]) -> str:
        # A negative index counts from the end in Gather too, where the entry for unseen levels is.
        return g("Gather", self.codes.astype(np.int64)[:, None], values[self.columns[0]])
