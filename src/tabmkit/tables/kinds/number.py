"""Columns of numbers, which include booleans (0 and 1) and durations (seconds)."""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from tabmkit.io.cells import Cells, Distinct, Numbers, Text
from tabmkit.io.names import shown
from tabmkit.io.number_text import (
    CLOCKS,
    YES_NO,
    are_labels,
    currencies_in,
    decimal_evidence,
    find_clock,
    read_duration,
    read_number,
    readings,
)
from tabmkit.io.spelling import (
    NO_SPELLING,
    UNNAMED,
    Ambiguous,
    Spelling,
    Unreadable,
    fold,
)
from tabmkit.tables.kinds.base import (
    CellError,
    Column,
    Graph,
    ParsedColumn,
    first_evidence,
    parsable,
)
from tabmkit.tables.typed import TypedTable

_EXACT_INTEGERS = 2**53
_FIRST_CELLS = 200


@dataclass(frozen=True, kw_only=True)
class NumberColumn(ParsedColumn):
    """Fills one number: the cell minus `offset`."""

    kind: ClassVar[str] = "number"
    ambiguity_remedy: ClassVar[str] = (
        'Name the decimal mark with --decimal "." or --decimal ",", or with '
        "read_table(decimal=...)."
    )

    offset: int = 0  # brings integers beyond 2**53 to where float64 tells them apart
    decimal: str | None = None  # the decimal mark of text, if training settled it
    is_whole: bool = False  # in training, whose `decimal` then says little about a cell like 8.500
    clock: str | None = None  # one of `CLOCKS` if it holds durations, which text may then spell
    currency: str | None = None  # that training's text named

    def __post_init__(self) -> None:
        if self.clock not in (None, *CLOCKS):
            raise ValueError("a number's clock does not fit the rest of the model")

    @property
    def n_numbers(self) -> int:
        return 1

    def append_cell(self, value: Any, numbers: list[float], codes: list[int]) -> None:
        if self.currency and currencies_in([value]).keys() - {self.currency}:
            raise Unreadable(value, "is in another currency")
        numbers.append(self.read_cell(value))

    def fill(self, table: TypedTable, cells: Cells, spelling: Spelling, *, warn: bool) -> None:
        table.numbers[:, self.numbers[0]] = self.read(cells, spelling)

    def read_cell(self, value: Any, spelling: Spelling = NO_SPELLING) -> float:
        if type(value) is not float:
            try:
                value = self._parse(value, spelling)
            except Unreadable as error:
                if not self.is_gap(error, value):
                    raise
                return math.nan
        try:
            return float(value - self.offset)
        except OverflowError:
            return math.inf if value > 0 else -math.inf

    def read(self, cells: Cells, spelling: Spelling = NO_SPELLING) -> np.ndarray:
        """float64, infinities included. May be the caller's own array."""
        decimal = self._decimal(spelling)
        if isinstance(cells, Numbers) and spelling.decimal not in (None, "?", decimal):
            raise ValueError(
                f"Column {self.name!r} was read with {spelling.decimal!r} as its decimal mark, "
                f"but had {self.decimal!r} in training. {self.ambiguity_remedy}"
            )
        if isinstance(cells, Text) and not self.offset and decimal != ",":
            is_open = decimal == "?" or self._doubts(spelling)
            cells = cells.plain_numbers("int64" if is_open else "float64") or cells
        if isinstance(cells, Numbers):
            if self.currency and spelling.currency not in (None, self.currency):
                raise ValueError(
                    f"Column {self.name!r} was in {spelling.currency} in its file, but in "
                    f"{self.currency} in training. Convert it, and clear the frame's attrs."
                )
            values = _minus(cells.values, self.offset)
            return (
                values if cells.is_missing is None else np.where(cells.is_missing, np.nan, values)
            )
        self._check_currency(cells.distinct)
        return self._parse_each(cells, lambda value: self.read_cell(value, spelling), np.float64)

    def to_onnx(self, g: Graph) -> list[str]:
        if not 0 < abs(self.offset) < 2**63:
            x = g.input(self.name, np.float64, "A number; NaN if missing")
            return [g("Sub", x, float(self.offset)) if self.offset else x]
        x = g.input(self.name, np.int64, "An integer too long for a double; -2**63 if missing")
        # In halves, each exact in a double, because the whole difference may overflow.
        low, low_offset = g("Mod", x, 2**32), self.offset % 2**32
        high = g("Sub", g.cast(g("Sub", x, low), np.float64), float(self.offset - low_offset))
        value = g("Add", high, g.cast(g("Sub", low, low_offset), np.float64))
        return [g("Where", g("Equal", x, -(2**63)), np.nan, value)]

    def _check_currency(self, cells: Distinct) -> None:
        found = currencies_in(cells.values)
        usual = self.currency or next(iter(found), None)
        for currency, cell in found.items():
            if currency != usual and not (self.gaps and math.isnan(self.read_cell(cell))):
                raise CellError(
                    f"Column {self.name!r} holds {shown(cell)}",
                    cells.first_row(cell),
                    f"but its other amounts are in {usual}. Convert them to one currency, or "
                    "give the currency a column of its own.",
                )

    def _parse(self, value: Any, spelling: Spelling) -> float:
        if isinstance(value, str):
            if self.clock and (seconds := read_duration(value, self.clock)) is not None:
                return seconds
            if self._doubts(spelling) and (self.decimal or "") in value:
                point, comma = readings(fold(value))
                if None not in (point, comma) and point != comma:
                    raise Ambiguous(value, f"may mean {point} or {comma}")
        return read_number(value, self._decimal(spelling))

    def _doubts(self, spelling: Spelling) -> bool:
        """Whether this file may use training's decimal mark to group the thousands."""
        return self.is_whole and spelling.decimal not in (None, self._decimal(spelling))

    def _decimal(self, spelling: Spelling) -> str | None:
        return (
            self.decimal if spelling is NO_SPELLING else spelling.over(self.decimal, None).decimal
        )


def from_type(name: str, cells: Cells, spelling: Spelling) -> Column | None:
    if isinstance(cells, Numbers):
        is_index = name == f"{UNNAMED}0" and cells.values.dtype.kind == "i"
        if is_index and len(np.unique(cells.values)) == len(cells.values):
            return Column(name=name, reason="the row numbers of a saved frame")
        reason = "durations" if cells.is_duration else "numbers"
        column = NumberColumn(name=name, reason=reason, clock=clock_of(name, cells))
        return _fitted(column, cells, spelling)
    if isinstance(cells, Text) and spelling.decimal in (None, "."):
        plain = cells.plain_numbers()
        first = cells.array[:_FIRST_CELLS].drop_null().to_pylist() if plain else []
        is_point = spelling.decimal or any(decimal_evidence([text]) for text in first)
        if plain and is_point and np.any(np.modf(plain.values)[0] > 0):
            return _fitted(NumberColumn(name=name, reason="numbers as text"), plain, spelling)
    return None


def from_values(name: str, cells: Cells, spelling: Spelling) -> Column | None:
    column = number_reader(name, cells.distinct, spelling)
    return column and _fitted(column, cells.distinct, spelling)


def number_reader(name: str, cells: Distinct, spelling: Spelling) -> NumberColumn | None:
    """A column that reads these cells, if they are numbers but for a few stray words."""
    clock, _ = find_clock(cells.values)
    if not (found := parsable(cells, lambda value: _is_number(value, spelling.decimal, clock))):
        return None
    (texts, gaps), decimal = found, spelling.decimal
    if are_labels(texts):
        return None
    if decimal is None:
        marks = first_evidence(decimal_evidence, texts)
        if marks == {","} or (marks == {"."} and any("," in text for text in texts)):
            decimal = marks.pop()
    reason = ("durations" if clock else "numbers") + " as text" * bool(texts)
    clock = clock and clock_of(name, cells)
    column = NumberColumn(name=name, reason=reason, decimal=decimal, gaps=gaps, clock=clock)
    return replace(column, currency=next(iter(currencies_in(texts[:_FIRST_CELLS])), None))


def clock_of(name: str, cells: Cells) -> str | None:
    if isinstance(cells, Numbers):
        return "unknown" if cells.is_duration else None
    clock, doubtful = find_clock(cells.distinct.values)
    if doubtful:
        reading = "hours and minutes" if clock == "hours" else "minutes and seconds"
        warnings.warn(
            f"Column {name!r} holds {doubtful!r}, which is read as {reading}. If that is wrong, "
            "write every cell as h:mm:ss.",
            stacklevel=2,
        )
    return clock


def are_whole(values: np.ndarray) -> bool:
    return not np.any(np.abs(np.modf(values)[0]) > 0)


def _is_number(value: Any, decimal: str | None, clock: str | None) -> bool:
    if clock and isinstance(value, str) and read_duration(value, clock) is not None:
        return True
    if isinstance(value, str) and len(value) < 8 and fold(value) in YES_NO:
        raise Unreadable(value, "is a word")
    number = read_number(value, decimal)
    return number == number


def _fitted(column: NumberColumn, cells: Cells, spelling: Spelling) -> Column:
    decimal, currency = column.decimal or spelling.decimal, column.currency or spelling.currency
    column = replace(column, decimal=decimal, currency=currency)
    if isinstance(cells, Numbers) and cells.values.dtype.kind == "f":
        is_float, values = True, cells.values
    else:
        is_float, values = False, column.read(cells, spelling)
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if not is_float and _EXACT_INTEGERS <= max(-low, high) < 1e38:
        column = replace(column, offset=int(np.nanmedian(values)))
        values = column.read(cells, spelling)
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if column.decimal == "?":
        column = replace(column, decimal=None)
    elif column.decimal:
        column = replace(column, is_whole=are_whole(values))
    return column.finished(np.count_nonzero(np.isnan(values)) / len(values), low == high)


def _minus(values: np.ndarray, offset: int) -> np.ndarray:
    if not offset:
        return values.astype(np.float64, copy=False)
    if values.dtype.kind == "f" or values.dtype.itemsize < 8:
        return values.astype(np.float64) - float(offset)
    # In halves, each exact in float64, because the whole difference may overflow 64 bits.
    high = (values >> 32).astype(np.float64) - float(offset >> 32)
    low = (values & 0xFFFFFFFF).astype(np.float64) - float(offset & 0xFFFFFFFF)
    return high * 2.0**32 + low
