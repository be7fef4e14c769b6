"""The fitted encoder: plain data that turns a `TypedTable` into a network's inputs."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tabmkit.features.bags import Bag
from tabmkit.features.ramps import Ramps
from tabmkit.tables.typed import TypedTable

# The network's code for "none of this feature's one-hot columns is set".
ABSENT = -1
# Inputs are written a column at a time, which is fast only while their rows stay in cache.
BLOCK_ROWS = 4096


@dataclass(frozen=True)
class Curve:
    """A number -> a numeric input: straight lines between knots, constant beyond the ends."""

    column: int
    knots: np.ndarray  # float64, strictly increasing, at least two
    values: np.ndarray  # float64, one per knot
    if_missing: float


@dataclass(frozen=True)
class Lookup:
    """One category, or a pair of them -> numeric inputs, such as counts or target means."""

    columns: tuple[int, ...]
    keys: np.ndarray  # int64, sorted, at least one; see `lookup_keys`
    values: np.ndarray  # float32 (keys + 1, inputs); the last row serves unknown keys

    def find(self, codes: np.ndarray) -> np.ndarray:
        """Each row's place in `values`."""
        keys = lookup_keys(codes, self.columns)
        found = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        found[self.keys[found] != keys] = len(self.keys)
        return found


@dataclass(frozen=True)
class Flag:
    """A number -> a categorical input: the side of a threshold it lies on, or its absence."""

    column: int
    threshold: float
    codes: tuple[int, int, int]  # at or below, above, missing
    cardinality: int


@dataclass(frozen=True)
class Levels:
    """A category -> a categorical input, with rare levels merged or left out."""

    column: int
    codes: np.ndarray  # int32 (levels + 1); the last entry serves unseen levels
    cardinality: int


class Inputs(NamedTuple):
    """What a network reads: curves, lookups then bags, and flags then levels."""

    numeric: np.ndarray  # float32 (rows, n_numeric)
    categorical: np.ndarray  # int32 (rows, len(cardinalities)); `ABSENT` sets no column


@dataclass(frozen=True)
class Encoder:
    curves: tuple[Curve, ...] = ()
    lookups: tuple[Lookup, ...] = ()
    flags: tuple[Flag, ...] = ()
    levels: tuple[Levels, ...] = ()
    ramps: Ramps = field(default_factory=Ramps)  # no inputs: they go to the `Head`
    bags: tuple[Bag, ...] = ()

    @property
    def n_numeric(self) -> int:
        tables = [lookup.values for lookup in self.lookups] + [bag.vectors for bag in self.bags]
        return len(self.curves) + sum(table.shape[1] for table in tables)

    @property
    def n_plain_curves(self) -> int:
        """A number has one curve of its own. Any further ones hold spikes, and come last."""
        return len({curve.column for curve in self.curves})

    @property
    def knows_targets(self) -> bool:
        """Whether some inputs are statistics of the training rows' targets."""
        return bool(self.lookups or self.bags) or self.n_plain_curves < len(self.curves)

    @property
    def cardinalities(self) -> list[int]:
        return [f.cardinality for f in self.flags] + [f.cardinality for f in self.levels]

    def transform(self, table: TypedTable) -> Inputs:
        inputs = Inputs(
            np.empty((len(table), self.n_numeric), np.float32),
            np.empty((len(table), len(self.flags) + len(self.levels)), np.int32),
        )
        for start in range(0, len(table), BLOCK_ROWS):
            rows = slice(start, start + BLOCK_ROWS)
            self._fill(table.take(rows), inputs.numeric[rows], inputs.categorical[rows])
        return inputs

    def _fill(self, table: TypedTable, numeric: np.ndarray, categorical: np.ndarray) -> None:
        for position, curve in enumerate(self.curves):
            column = table.numbers[:, curve.column]
            curved = np.interp(column, curve.knots, curve.values)
            curved[np.isnan(column)] = curve.if_missing
            numeric[:, position] = curved
        start = len(self.curves)
        for lookup in self.lookups:
            found = lookup.find(table.codes)
            numeric[:, start : start + lookup.values.shape[1]] = lookup.values[found]
            start += lookup.values.shape[1]
        if self.bags:
            numeric[:, start:] = np.hstack([bag.transform(table) for bag in self.bags])

        for position, flag in enumerate(self.flags):
            column = table.numbers[:, flag.column]
            side = np.where(np.isnan(column), 2, column > flag.threshold)
            categorical[:, position] = np.take(flag.codes, side)
        for position, levels in enumerate(self.levels, len(self.flags)):
            categorical[:, position] = levels.codes[table.codes[:, levels.column]]


def lookup_keys(codes: np.ndarray, columns: tuple[int, ...]) -> np.ndarray:
    """One int64 per row: `code + 1`, or for a pair `(first + 1) * 2**32 + second + 1`."""
    keys = np.zeros(len(codes), np.int64)
    for column in columns:
        keys = keys * 2**32 + codes[:, column] + 1
    return keys
