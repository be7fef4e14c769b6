"""Columns whose cells are lists of numbers of one length, such as embeddings."""

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tabmkit.io.cells import Cells, Vectors, as_vector, first_values
from tabmkit.io.names import shown
from tabmkit.io.spelling import Spelling, Unreadable, level_of
from tabmkit.tables.kinds.base import CellError, Column, Graph
from tabmkit.tables.typed import TypedTable

MAX_LENGTH = 16_384
# Shorter text, such as the range [0, 10], is a category.
_LEAST_TEXT_LENGTH = 3
_TOO_LARGE = 1e18  # for a sum of squares in float32
_BRACKETED = re.compile(r"\s*\[(.*)\]\s*", re.DOTALL)


@dataclass(frozen=True, kw_only=True)
class VectorColumn(Column):
    """Fills `length` numbers in a row. A vector with a missing or infinite element is a gap."""

    kind: ClassVar[str] = "vector"

    length: int

    @property
    def n_numbers(self) -> int:
        return self.length

    def append_cell(self, value: Any, numbers: list[float], codes: list[int]) -> None:
        vector = _read(value)
        if vector is None or len(vector) not in (0, self.length):
            raise Unreadable(value, "is no vector of the right length")
        is_present = len(vector) and np.abs(vector).max() < _TOO_LARGE
        numbers += vector.tolist() if is_present else [np.nan] * self.length

    def fill(self, table: TypedTable, cells: Cells, spelling: Spelling, *, warn: bool) -> None:
        vectors = _as_vectors(self.name, cells)
        if len(wrong := np.flatnonzero(~np.isin(vectors.lengths, (0, self.length)))):
            raise CellError(
                f"Column {self.name!r} holds a list of length {vectors.lengths[wrong[0]]:,}",
                int(wrong[0]),
                f"but its vectors have {self.length:,} numbers. Give every cell that length, leave "
                "it empty, or drop the column.",
            )
        own = table.numbers[:, self.numbers[0] : self.numbers[0] + self.length]
        own[:] = np.nan
        values = vectors.values.reshape(-1, self.length)
        is_whole = np.maximum(values.max(1), -values.min(1)) < _TOO_LARGE
        own[np.flatnonzero(vectors.lengths)[is_whole]] = (
            values if is_whole.all() else values[is_whole]
        )

    def to_onnx(self, g: Graph) -> list[str]:
        x = g.input(self.name, np.float32, "A vector; NaN if missing", self.length)
        is_whole = g("Less", g("ReduceSum", g("Abs", x), [1]), np.float32(_TOO_LARGE))
        x = g("Where", is_whole, g.cast(x, np.float64), np.nan)
        # One flat piece for each element, without a node for each.
        flat = g("Reshape", g("Transpose", x), [-1])
        return g.several("Split", self.length, flat, num_outputs=self.length)


def from_cells(name: str, cells: Cells, spelling: Spelling) -> Column | None:
    if not isinstance(cells, Vectors) and not _look_like_vectors(cells):
        return None
    lengths = _as_vectors(name, cells).lengths
    if not lengths.any():
        return Column(name=name, reason="empty")
    if (length := int(np.bincount(lengths[lengths > 0]).argmax())) > MAX_LENGTH:
        raise ValueError(
            f"Column {name!r} holds vectors of {length:,} numbers; the limit is {MAX_LENGTH:,}. "
            "Shorten them, or drop the column."
        )
    reason, share = f"lists of {length:,} numbers", float(np.mean(lengths == 0))
    return VectorColumn(name=name, reason=reason, length=length, missing_share=share)


def _look_like_vectors(cells: Cells) -> bool:
    """Text that JSON or NumPy wrote for them, or tuples."""
    first = first_values(cells)
    lengths = [len(v) if (v := _read(cell)) is not None else -1 for cell in first]
    usual = max(lengths, default=0, key=lambda n: lengths.count(n) * bool(n))
    return (
        usual >= _LEAST_TEXT_LENGTH and sum(n not in (0, usual) for n in lengths) <= len(first) / 10
    )


def _as_vectors(name: str, cells: Cells) -> Vectors:
    if isinstance(cells, Vectors):
        return cells
    distinct = cells.distinct
    vectors = list(map(_read, distinct.values))
    for value, vector in zip(distinct.values, vectors, strict=True):
        if vector is None:
            problem = "which is not a list of numbers. Write it like [0.1, 0.2], or leave it empty."
            raise CellError(
                f"Column {name!r} holds {shown(value)}", distinct.first_row(value), problem
            )
    return Vectors.joined(name, [vectors[at] for at in distinct.index])


def _read(cell: Any) -> np.ndarray | None:
    if not isinstance(cell, str):
        return as_vector(cell)
    if found := _BRACKETED.fullmatch(cell):
        elements = found[1].replace("null", "nan").replace("None", "nan").strip()
        with suppress(ValueError):
            return np.array(elements.split("," if "," in elements else None), np.float64)
    return None if level_of(cell) else np.empty(0)
