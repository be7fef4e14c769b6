"""What every kind of column offers, and what numbers and dates share."""

import re
import warnings
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np

from tabmkit.io.cells import Cells, Distinct
from tabmkit.io.names import listing, shown
from tabmkit.io.spelling import Ambiguous, Spelling, Unreadable, level_of
from tabmkit.tables.typed import TypedTable

# The builder in `runtime/onnx_export/graph.py`, in which a value is its name.
Graph = Any

_MOST_STRAY_WORDS = 1000
_CODE = re.compile(r"[A-Za-z]+-?\d[\d.]*")  # such as V57, which is no way to write a gap
# The first values usually settle the spelling; reading then names any cell that disagrees.
_FIRST_VALUES = 1000


class CellError(ValueError):
    """Made of what was found, the row's index, and what is wrong with it."""

    def __str__(self) -> str:
        finding, row, problem = self.args
        return f"{finding} in data row {row + 1}, {problem}"

    def renumbered(self, row: int) -> "CellError":
        return CellError(self.args[0], row, self.args[2])


def refuse_rows(is_bad: np.ndarray, finding: Callable[[int], str], problem: str) -> None:
    """`finding` says what the first bad row holds."""
    if is_bad.any():
        row = int(is_bad.argmax())
        raise CellError(finding(row), row, problem)


def refuse_target_rows(
    name: str, is_bad: np.ndarray, problem: str, remedy: str = "Fill in or drop those rows."
) -> None:
    count = f"and in {np.count_nonzero(is_bad):,} of {len(is_bad):,} rows in all."
    refuse_rows(is_bad, lambda _: f"The target {name!r} {problem}", f"{count} {remedy}")


@contextmanager
def rows_renumbered(rows: np.ndarray | int | None) -> Iterator[None]:
    """A `CellError` inside is about these rows of a larger table, or about those from this on."""
    try:
        yield
    except CellError as error:
        row = error.args[1]
        row = int(rows[row]) if isinstance(rows, np.ndarray) else row + (rows or 0)
        raise error.renumbered(row) from None


@contextmanager
def validation_named() -> Iterator[None]:
    """Or a row's number would seem to be that of a training row."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In the validation rows: {error}") from None


@dataclass(frozen=True, kw_only=True)
class Column:
    """A column that the model does not use, and the base of those that it does.

    A kind's fields are what the model file stores. Its three ways of reading give equal results.
    """

    kind: ClassVar[str] = "ignored"
    word_lists: ClassVar[tuple[str, ...]] = ()  # fields too long for the file's header
    n_texts: ClassVar[int] = 0

    name: str
    reason: str
    numbers: tuple[int, ...] = ()  # the columns of `TypedTable.numbers` that it fills
    codes: tuple[int, ...] = ()  # the columns of `TypedTable.codes` that it fills
    texts: tuple[int, ...] = ()  # the columns of `TypedTable.texts` that it fills
    missing_share: float = 0.0  # in training

    @property
    def n_numbers(self) -> int:
        return 0

    @property
    def n_levels(self) -> tuple[int, ...]:
        """One entry for each code that it fills."""
        return ()

    def append_cell(self, value: Any, numbers: list[float], codes: list[int]) -> None:
        """Reads a record's cell. After `Unreadable`, `fill` forgives the cell or explains it."""

    def fill(self, table: TypedTable, cells: Cells, spelling: Spelling, *, warn: bool) -> None:
        """Reads a whole column into its place in `table`."""

    def to_onnx(self, g: Graph) -> list[str]:
        """Adds an input, and gives its numbers (double), codes (int64) and texts (float)."""
        raise ValueError(f"Column {self.name!r} is a {self.kind}, which ONNX cannot read.")

    def is_missing(self, table: TypedTable) -> np.ndarray:
        return np.isnan(table.numbers[:, self.numbers[0]])


@dataclass(frozen=True, kw_only=True)
class ParsedColumn(Column):
    """Numbers or dates, whose text must be parsed, and may hold a few stray words."""

    word_lists: ClassVar[tuple[str, ...]] = ("gaps",)
    remedy: ClassVar[str] = (
        "The column held {0.kind}s in training: correct the cell or leave it empty."
    )
    ambiguity_remedy: ClassVar[str]

    gaps: tuple[str, ...] = ()  # stray words that training read as missing; rare ones `masked`

    def is_gap(self, error: Unreadable, value: Any) -> bool:
        """Whether a cell that cannot be read is one of training's stray words."""
        word = level_of(value)
        return word in self.gaps or (not isinstance(error, Ambiguous) and masked(word) in self.gaps)

    def with_gaps(self, gaps: Sequence[str]) -> "ParsedColumn":
        if tuple(gaps) == self.gaps:
            return self
        named = [word for word in gaps if word in self.gaps]
        words = f"{listing(named, 3)} and " * bool(named) + "rare words read as missing"
        return replace(
            self, gaps=tuple(sorted({*gaps})), reason=f"{self.reason.split('; ')[0]}; {words}"
        )

    def finished(self, missing_share: float, is_constant: bool) -> Column:
        if missing_share == 1:
            return Column(name=self.name, reason="empty")
        if is_constant and not missing_share:
            return Column(name=self.name, reason="constant")
        reason = self.reason
        if self.gaps:
            note = f"{listing(self.gaps, 3)} read as missing"
            warnings.warn(
                f"Column {self.name!r} holds {self.kind}s, with {note}. Correct those cells, or "
                "name the column in categorical_features.",
                stacklevel=2,
            )
            reason += f"; {note}"
        return replace(self, reason=reason, missing_share=float(missing_share))

    def _parse_each(self, cells: Cells, parse: Callable[[Any], Any], dtype: type) -> np.ndarray:
        distinct = cells.distinct
        try:
            return np.array([parse(value) for value in distinct.values], dtype)[distinct.index]
        except Unreadable as error:
            raise CellError(
                f"Column {self.name!r} holds {shown(error.value)}",
                distinct.first_row(error.value),
                f"which {error.problem}. {self._remedy_for(error)}",
            ) from None

    def _remedy_for(self, error: Unreadable) -> str:
        return self.ambiguity_remedy if isinstance(error, Ambiguous) else self.remedy.format(self)


def stored_fields(record: Any, without: Collection[str] = ()) -> dict[str, Any]:
    """A dataclass's fields as JSON holds them."""
    values = {f.name: getattr(record, f.name) for f in fields(record) if f.name not in without}
    return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}


def loaded_fields(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}


def masked(word: str) -> str:
    """Enough to know a rare word again, and too little to read it: one of 256 marks, which no
    folded word equals."""
    return f"RARE {zlib.crc32(word.encode(errors='replace')) % 256}"


def parsable(
    cells: Distinct, is_present: Callable[[Any], bool]
) -> tuple[list[str], tuple[str, ...]] | None:
    """If all but a few cells parse: those among them that are text, and the stray words.

    `is_present` tells a value from a missing one, and raises `Unreadable` for a stray word.
    """
    parsed, gaps = [], set()
    n_parsed_rows = n_stray_rows = n_strays = 0
    limits = (0.1, 0.5)  # the share of stray rows, where values repeat and where they rarely do
    for value, count in zip(cells.values, cells.counts.tolist(), strict=True):
        try:
            if not is_present(value):
                continue
        except Ambiguous:
            pass
        except Unreadable:
            gaps.add(level_of(value))
            n_stray_rows, n_strays = n_stray_rows + count, n_strays + 1
            if len(gaps) > 3 or _CODE.fullmatch(level_of(value)):
                limits = (0.002, 0.05)
            if n_strays > _MOST_STRAY_WORDS or n_stray_rows / len(cells.index) > max(limits):
                return None
            continue
        parsed.append(value)
        n_parsed_rows += count
    rarely_repeats = len(parsed) > n_parsed_rows / 2
    # Sizes such as 2, 3, "5more" and diagnoses such as 250.1, "V57" are categories.
    if not parsed or (gaps and len(parsed) <= (4 if rarely_repeats else 10)):
        return None
    if n_stray_rows / (n_stray_rows + n_parsed_rows) > limits[rarely_repeats]:
        return None
    return [value for value in parsed if isinstance(value, str)], tuple(sorted(gaps))


def first_evidence(find: Callable[[list[str]], set[Any]], texts: list[str]) -> set[Any]:
    return find(texts[:_FIRST_VALUES]) or find(texts)
