"""All members of all parts, evaluated on typed rows."""

from collections.abc import Callable, Sequence

import numpy as np

from tabmkit.runtime.forward import Kernel
from tabmkit.runtime.network import Part
from tabmkit.tables.typed import TypedTable

# (members (rows, members, outputs), the same rows typed) -> one entry per row
Summary = Callable[[np.ndarray, TypedTable], np.ndarray]

CHUNK_ROWS = 4096
CHUNK_VALUES = 2**21


class Ensemble:
    def __init__(self, parts: Sequence[Part], classifies: bool, dtype: type) -> None:
        self.parts = parts
        self.classifies = classifies
        self.kernels = [Kernel(part.network, part.encoder.cardinalities, dtype) for part in parts]
        sizes = [part.network.k for part in parts]
        self.scale = np.repeat([part.target_scale for part in parts], sizes, axis=0)
        self.offset = np.repeat([part.target_offset for part in parts], sizes, axis=0)
        self.chunk_rows = min(CHUNK_ROWS, max(1, CHUNK_VALUES // self.scale.size))

    def summarise(self, table: TypedTable, summary: Summary) -> np.ndarray:
        """`summary(members, rows)` of each chunk of rows, so that memory stays bounded."""
        if len(table) <= self.chunk_rows:
            return summary(self._members(table), table)
        result = None
        for start in range(0, len(table), self.chunk_rows):
            rows = slice(start, start + self.chunk_rows)
            piece = self.summarise(table.take(rows), summary)
            if result is None:
                result = np.empty((len(table), *piece.shape[1:]), piece.dtype)
            result[rows] = piece
        assert result is not None
        return result

    def _members(self, table: TypedTable) -> np.ndarray:
        """Probabilities or target units, float64 (rows, members, outputs)."""
        outputs = [
            kernel(part.encoder.transform(table))
            for kernel, part in zip(self.kernels, self.parts, strict=True)
        ]
        members = np.concatenate(outputs, axis=1, dtype=np.float64)
        return _softmax(members) if self.classifies else members * self.scale + self.offset


def _softmax(logits: np.ndarray) -> np.ndarray:
    logits -= logits.max(axis=-1, keepdims=True)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=-1, keepdims=True)
    return logits


def weighted_spread(members: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The members' standard deviation (rows, outputs), for weights that sum to 1."""
    return np.sqrt(weights @ np.square(members - (weights @ members)[:, None]))
