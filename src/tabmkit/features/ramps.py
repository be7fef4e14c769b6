"""Ramps: how constrained columns reach the prediction without passing through the network."""

from dataclasses import dataclass, field

import numpy as np

from tabmkit.tables.typed import TypedTable


@dataclass(frozen=True)
class Lines:
    """Each is straight between two values of one number, level beyond them, and 0 for NaN."""

    columns: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    # float64 (4, lines): the lower and the upper value of the number, then the line's at each
    points: np.ndarray = field(default_factory=lambda: np.empty((4, 0)))

    def __len__(self) -> int:
        return len(self.columns)

    def transform(self, table: TypedTable) -> np.ndarray:
        x, (low, high, start, end) = table.numbers[:, self.columns], self.points
        values = start + (x.clip(low, high) - low) / (high - low) * (end - start)
        return np.where(np.isnan(x), 0, values)


@dataclass(frozen=True)
class Ramps:
    """The lines `single`, then the product of each line in `left` with that in `right`."""

    single: Lines = field(default_factory=Lines)
    left: Lines = field(default_factory=Lines)
    right: Lines = field(default_factory=Lines)

    def __len__(self) -> int:
        return len(self.single) + len(self.left)

    def transform(self, table: TypedTable) -> np.ndarray:
        """float64 (rows, ramps)"""
        single = self.single.transform(table)
        if not len(self.left):
            return single
        return np.hstack([single, self.left.transform(table) * self.right.transform(table)])
