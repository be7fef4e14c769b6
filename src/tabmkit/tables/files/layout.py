"""Find the header among a sheet's or a text file's first rows, and tidy the rows below it."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from tabmkit.tables.date_text import read_date
from tabmkit.tables.files.arrays import is_true, number_array, text_array
from tabmkit.tables.limits import check_width
from tabmkit.tables.names import check_unique, listing
from tabmkit.tables.number_text import readings
from tabmkit.tables.spelling import GAP_WORDS, UNNAMED, Ambiguous, Unreadable, fold

Row = Sequence[str]

HEAD_ROWS = 200
_MOST_TITLE_ROWS = 30
_TOTAL_WORDS = {"total", "totals", "grand total", "sum", "subtotal"}


class Header(NamedTuple):
    position: int  # among the rows that were searched
    names: list[str]


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def find_header(rows: Sequence[Row], label: str) -> Header:
    """The first row that names most columns; titles and notes above it fill few of them."""
    filled = {at: _filled(row) for at, row in enumerate(rows) if not is_blank(row)}
    if not filled:
        raise ValueError(f"{label} is empty. A table needs a header and rows.")
    width = _commonest([len(rows[at]) for at in filled])
    body = [at for at in filled if len(rows[at]) == width]
    usual = max(len(filled[at]) for at in body)
    candidates = [at for at in filled if len(filled[at]) > usual / 2 or _is_index_header(rows[at])]
    position = candidates[0]
    for at in candidates[1:_MOST_TITLE_ROWS]:
        below = [rows[each] for each in candidates if each > at][:5]
        if _outranks(rows[at], rows[position], rows[at - 1], below, width):
            position = at
            break

    cells = [" ".join(cell.replace("\ufeff", "").split()) for cell in rows[position]]
    check_width(len(cells))
    # Columns with neither a name nor a value are what a trailing delimiter leaves behind.
    used = set().union(*(filled[at] for at in filled if at >= position))
    while len(cells) - 1 not in used and not cells[-1]:
        cells.pop()
    names = [cell or f"{UNNAMED}{at}" for at, cell in enumerate(cells)]
    _check_names(names, [rows[at] for at in body if at > position][:5], label)
    return Header(position, names)


def _commonest(widths: list[int]) -> int:
    # Later rows weigh more, so that a long title does not outvote a short table.
    votes: Counter[int] = Counter()
    for at, width in enumerate(widths):
        votes[width] += min(at + 1, _MOST_TITLE_ROWS)
    return votes.most_common(1)[0][0]


def _filled(row: Row) -> set[int]:
    return {at for at, cell in enumerate(row) if cell.strip()}


def _is_index_header(row: Row) -> bool:
    return len(row) == 2 and _filled(row) == {1}


def _outranks(row: Row, earlier: Row, above: Row, below: list[Row], width: int) -> bool:
    """Whether `row` is the header and `earlier` only a wide title, such as "Exported,2025"."""
    if len(row) < width or any(map(_is_value, row)) or not below:
        return False
    if is_blank(above) and len(earlier) < width:
        return True
    is_remark = earlier[0].lstrip().startswith("# ") or any(map(_is_value, earlier))
    is_fuller = len(_filled(row)) > len(_filled(earlier))
    heads_values = any(
        all(at < len(each) and _is_value(each[at]) for each in below)
        and fold(row[at]) not in GAP_WORDS
        for at in range(len(row))
    )
    return heads_values and (
        is_fuller or (is_remark and len(_filled(row)) == len(_filled(earlier)))
    )


def _is_value(cell: str) -> bool:
    """A number or a date."""
    if not any(map(str.isdigit, cell[:40])):
        return False
    if readings(fold(cell)) != (None, None):
        return True
    try:
        read_date(cell, None)
    except Unreadable as error:
        return isinstance(error, Ambiguous)
    return True


def _check_names(names: list[str], below: list[Row], label: str) -> None:
    """Numbers can be names, such as years or wavelengths, but then they come in order."""
    sample = range(min(len(names), 50, *map(len, below)))
    numeric = [at for at in sample if below and all(_is_value(row[at]) for row in below)]
    if numeric and all(_is_value(names[at]) for at in numeric):
        numbers = [readings(fold(names[at]))[0] or 0 for at in numeric]
        is_ordered = len(set(numbers)) == len(numbers) and sorted(numbers) in (
            numbers,
            numbers[::-1],
        )
        repeats_below = any(
            row[at].strip() == names[at] for row in below for at in sample if at not in numeric
        )
        if not is_ordered or repeats_below:
            problem = f"{label} seems to have no header: its first row is {listing(names, 4)}."
            if len(set(names)) < len(names):
                raise ValueError(f"{problem} Add a row of column names.")
            warnings.warn(f"{problem} It is read as the column names.", stacklevel=2)
    check_unique(names)


def without_clutter(table: Any, label: str) -> Any:
    """Drop blank rows, and the headers that joining several files leaves among the data."""
    if table.num_columns == 1:
        return table  # Here an empty cell is a missing value; empty lines never get this far.
    is_empty, is_header = np.ones(table.num_rows, bool), np.ones(table.num_rows, bool)
    for name, column in zip(table.column_names, table.columns, strict=True):
        text = pc.utf8_trim(column, " \t\xa0\ufeff")
        has_value = is_true(pc.binary_length(text).cast("bool"))
        is_empty &= ~has_value
        is_name = is_true(pc.is_in(text, text_array([name])))
        is_header &= ~has_value if name.startswith(UNNAMED) else is_name
        if not (is_empty.any() or is_header.any()):
            return table
    kept = np.flatnonzero(~(is_empty | is_header))
    if len(kept) and is_empty[kept[0] : kept[-1]].any():
        warnings.warn(f"{label} has rows without any value. They are skipped.", stacklevel=2)
    return table.take(number_array(kept))


def refuse_totals(table: Any, label: str) -> None:
    """A last row of totals would be read as one more record, with enormous values."""
    if table.num_rows < 3:
        return
    cells = [column[-1].as_py() or "" for column in table.columns[:50]]
    at = min(_filled(cells), default=0)
    word = fold(cells[at]).rstrip(":")
    if word in _TOTAL_WORDS and table.column(at).to_pylist().count(cells[at]) == 1:
        raise ValueError(
            f"{label} ends with a row of totals ({cells[at]!r} in column "
            f"{table.column_names[at]!r}). Delete that row, or move it up if it is a record."
        )
