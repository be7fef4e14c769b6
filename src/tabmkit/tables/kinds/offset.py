"""Exposures and offsets: numbers that change the prediction directly, and are never missing."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tabmkit.io.cells import Cells, Numbers
from tabmkit.io.spelling import Spelling, Unreadable
from tabmkit.tables.kinds.base import CellError, Graph, refuse_rows
from tabmkit.tables.kinds.number import NumberColumn, clock_of, number_reader
from tabmkit.tables.typed import TypedTable


def refuse_raw_sizes(name: str, offsets: np.ndarray, is_bad: np.ndarray) -> None:
    refuse_rows(
        is_bad,
        lambda row: f"The offset {name!r} is {offsets[row]}",
        "but this loss takes it for a logarithm. Give its logarithm, or name the column as the "
        "exposure.",
    )


@dataclass(frozen=True, kw_only=True)
class OffsetColumn(NumberColumn):
    kind: ClassVar[str] = "offset"
    effect: ClassVar[str] = "added before the link"
    wanted: ClassVar[str] = "a finite number"
    least: ClassVar[float] = -math.inf
    remedy: ClassVar[str] = "An {0.kind} must be {0.wanted}. Correct or drop such rows."

    largest: float | None = None  # where it is a logarithm, so that a raw size is noticed

    @classmethod
    def declared(cls, name: str, cells: Cells, spelling: Spelling) -> "OffsetColumn":
        """Kept even if it is constant, since later rows may differ."""
        if isinstance(cells, Numbers):
            decimal, clock = spelling.decimal, clock_of(name, cells)
        else:
            reader = number_reader(name, cells.distinct, spelling)
            decimal, clock = (reader.decimal, reader.clock) if reader else (spelling.decimal, None)
        decimal = None if decimal == "?" else decimal
        return cls(name=name, reason=cls.effect, decimal=decimal, clock=clock)

    def append_cell(self, value: Any, numbers: list[float], codes: list[int]) -> None:
        number = self.read_cell(value)
        if not (math.isfinite(number) and self.least <= number <= self._most):
            raise Unreadable(value, f"is not {self.wanted}")
        numbers.append(number)

    def fill(self, table: TypedTable, cells: Cells, spelling: Spelling, *, warn: bool) -> None:
        table.numbers[:, self.numbers[0]] = values = self.read(cells, spelling)
        if (is_bad := ~np.isfinite(values) | (values < self.least)).any():
            first = values[is_bad][0]
            raise CellError(
                f"The {self.kind} {self.name!r} is {'missing' if np.isnan(first) else first}",
                int(is_bad.argmax()),
                f"but must be {self.wanted}. Correct or drop such rows.",
            )
        refuse_raw_sizes(self.name, values, values > self._most)

    @property
    def _most(self) -> float:
        return math.inf if self.largest is None else self.largest

    def to_onnx(self, g: Graph) -> list[str]:
        x = g.input(self.name, np.float64, f"The {self.kind}: {self.wanted}")
        return [
            g("Where", g("Or", g("Less", x, self.least), g("Greater", x, self._most)), np.nan, x)
        ]


@dataclass(frozen=True, kw_only=True)
class ExposureColumn(OffsetColumn):
    kind: ClassVar[str] = "exposure"
    effect: ClassVar[str] = "multiplies the prediction"
    wanted: ClassVar[str] = "a finite number that is not negative"
    least: ClassVar[float] = 0.0
