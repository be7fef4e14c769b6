"""A table after its cells have been read: numbers, category codes and tokens."""

import zlib
from dataclasses import dataclass

import numpy as np

from tabmkit.threads import run_in_slices

UNSEEN = -1
# What infinity becomes: beyond any real value, yet its square is still finite.
HUGE = 1e150
_MANY_ROWS = 20_000


@dataclass(frozen=True)
class TypedTable:
    """`numbers` is float64 (rows, numeric columns), with NaN where missing and no infinity.

    `codes` is int32 (rows, categorical columns). A column with n levels holds 0..n-1, or
    `UNSEEN`. Missing is a level of its own where training saw it, and `UNSEEN` elsewhere.

    `texts` is None, or object (rows, text columns) of the bytes that `find_tokens` gives.
    """

    numbers: np.ndarray
    codes: np.ndarray
    texts: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.numbers)

    def text_checksums(self) -> np.ndarray:
        """uint32 (rows, text columns)"""
        texts = np.empty((len(self), 0)) if self.texts is None else self.texts
        return np.vectorize(zlib.crc32, [np.uint32])(texts)

    def take(self, rows: np.ndarray | slice) -> "TypedTable":
        texts = None if self.texts is None else self.texts[rows]
        return TypedTable(_take(self.numbers, rows), _take(self.codes, rows), texts)

    def followed_by(self, other: "TypedTable") -> "TypedTable":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return TypedTable(*(np.concatenate(pair) for pair in pairs if pair[0] is not None))


def _take(values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    """Many rows are taken column by column, in which order a table that was read is stored."""
    if isinstance(rows, slice) or len(rows) < _MANY_ROWS or not values.flags.f_contiguous:
        return values[rows]
    # Checked once, since a `take` that checks them writes to a copy first.
    rows = np.arange(len(values))[rows]
    taken = np.empty((values.shape[1], len(rows)), values.dtype)
    run_in_slices(lambda at: values.T[at].take(rows, 1, taken[at], "clip"), *taken.shape)
    return taken.T
