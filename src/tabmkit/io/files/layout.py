"""Find the header among a sheet's or a text file's first rows, and tidy the rows below it."""

import warnings
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tabmkit.io.date_text import looks_like_date
from tabmkit.io.files.arrays import is_true, number_array, text_array
from tabmkit.io.names import check_unique, check_width, listing, shown
from tabmkit.io.number_text import readings
from tabmkit.io.spelling import GAP_WORDS, UNNAMED, fold

Row = Sequence[str]

HEAD_ROWS = 200
_MOST_TITLE_ROWS = 30
_SAMPLE_ROWS, _SAMPLE_COLUMNS = 10, 50
_TOTAL_WORDS = {"total", "totals", "grand total", "sum", "subtotal"}


def is_blank(row: Row) -> bool:
    return not "".join(row).strip()


def find_header(rows: Sequence[Row], label: str) -> tuple[int, list[str]]:
    """The position and names of the first row that names most columns. Titles fill few of them."""
    filled = {at: _filled(row) for at, row in enumerate(rows) if not is_blank(row)}
    if not filled:
        raise ValueError(f"{label} is empty. A table needs a header and rows.")
    width = _commonest([len(rows[at]) for at in filled])
    body = [at for at in filled if len(rows[at]) == width]
    usual = max(len(filled[at]) for at in body)
    candidates = [at for at in filled if len(filled[at]) > usual / 2 or _is_index_header(rows[at])]
    position = candidates[0]
    for at in candidates[1:_MOST_TITLE_ROWS]:
        above = [rows[each] for each in candidates if each < at]
        below = [rows[each] for each in candidates if each > at][:_SAMPLE_ROWS]
        if _is_header_after_notes(rows[at], above, below, is_set_apart=is_blank(rows[at - 1])):
            position = at
            break

    cells = [" ".join(cell.replace("\ufeff", "").split()) for cell in rows[position]]
    check_width(len(cells))
    # Columns with neither a name nor a value are what a trailing delimiter leaves behind.
    used = set().union(*(filled[at] for at in filled if at >= position))
    while len(cells) - 1 not in used and not cells[-1]:
        cells.pop()
    names = [cell or f"{UNNAMED}{at}" for at, cell in enumerate(cells)]
    below = [rows[at] for at in body if at > position][: _SAMPLE_ROWS + 1]
    _check_names(names, below, label)
    if len(below) > 3 and _is_second_header(below[0], below[1:]):
        raise ValueError(
            f"{label} has a second row of headings or units: {listing(below[0], 6)}. Delete it, "
            "so that one row names the columns."
        )
    if below and _is_dashes(below[0]):
        warnings.warn(
            f"{label} has a row of dashes below its header. It is read as a record: delete it if "
            "it is a rule or a row of units.",
            stacklevel=2,
        )
    if skipped := [at for at in candidates if at < position and len(rows[at]) == width]:
        warnings.warn(
            f"{label}: {listing(names, 4)} is read as the header, so the row "
            f"{listing(rows[skipped[0]], 4)} above it is skipped. If that is the header, give "
            "each column a name in it.",
            stacklevel=2,
        )
    return position, names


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


def _is_header_after_notes(
    row: Row, above: list[Row], below: list[Row], *, is_set_apart: bool
) -> bool:
    """Whether the rows above are only wide notes, such as "Exported,2025-01-31"."""
    if not below or len(row) < len(below[0]) or any(map(_is_value, row)):
        return False
    if is_set_apart and all(len(note) < len(row) for note in above):
        return True
    has_begun = len(above) > 1 and len(_filled(above[0])) == len(row) > 2
    if has_begun or not _words_over_values(row, below):
        return False
    is_fuller = all(len(_filled(note)) < len(_filled(row)) for note in above)
    are_comments = all(note[0].lstrip().startswith("#") for note in above)
    return (is_fuller or are_comments or is_set_apart) and not _is_units(row, below)


def _words_over_values(row: Row, below: list[Row]) -> set[int]:
    """The columns where `row` has a word and the rows below have numbers or dates.

    None, if any of its words comes again below: then it is a record like the others.
    """
    columns = range(min(len(row), _SAMPLE_COLUMNS, *map(len, below)))
    if any(row[at].strip() and row[at] == each[at] for at in columns for each in below):
        return set()
    return {
        at
        for at in columns
        if fold(row[at]) not in GAP_WORDS
        and not _is_value(row[at])
        and any(_is_value(each[at]) for each in below)
        and all(_is_value(each[at]) or fold(each[at]) in GAP_WORDS for each in below)
    }


def _is_units(row: Row, below: list[Row]) -> bool:
    """Words such as "kg" above some of the numbers, and nothing above any text."""
    cells = row[:_SAMPLE_COLUMNS]
    words = {at for at, cell in enumerate(cells) if fold(cell) not in GAP_WORDS}
    return 0 < len(words) < len(cells) - 1 and words == _words_over_values(row, below)


def _is_dashes(row: Row) -> bool:
    return len(row) > 1 and not "".join(row).strip(" -\u2013\u2014[]()")


def _is_second_header(row: Row, below: list[Row]) -> bool:
    if any(map(_is_value, row)):
        return False
    return _is_units(row, below) or len(_words_over_values(row, below)) > 1


def _is_value(cell: str) -> bool:
    """A number or a date."""
    if not any(map(str.isdigit, cell[:40])):
        return False
    return readings(fold(cell)) != (None, None) or looks_like_date(cell)


def _check_names(names: list[str], below: list[Row], label: str) -> None:
    """Numbers can be names, such as years or wavelengths, but then they come in order."""
    sample = range(min(len(names), _SAMPLE_COLUMNS, *map(len, below)))
    numeric = [at for at in sample if below and all(_is_value(row[at]) for row in below)]
    if numeric and all(_is_value(names[at]) for at in numeric):
        numbers = [readings(fold(names[at]))[0] or 0 for at in numeric]
        ordered = sorted(set(numbers))
        is_ordered = numbers == ordered or (len(numbers) > 5 and numbers[::-1] == ordered)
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
    if is_empty.any():
        warnings.warn(f"{label} has rows without any value. They are skipped.", stacklevel=2)
    words = [n for n in table.column_names if not _is_value(n) and not n.startswith(UNNAMED)]
    is_header &= bool(words)  # Under the names 0 and 1, the row 0,1 is a record.
    table = table.take(number_array(np.flatnonzero(~(is_empty | is_header))))
    cells = (cell for name in words for cell in table[name][:_SAMPLE_ROWS].to_pylist())
    if is_header.any() and not any(_is_value(cell or "") for cell in cells):
        warnings.warn(f"{label} has rows that repeat the header. They are skipped.", stacklevel=2)
    return table


def _ends_highest(column: Any) -> bool:
    *others, last = (readings(fold(text or ""))[0] or 0 for text in column[-1000:].to_pylist())
    return last > max(others)


def check_last_rows(table: Any, label: str) -> None:
    """Notes and totals below a table have its width in a sheet, and would pass for records."""
    n_rows = table.num_rows
    while n_rows > max(2, table.num_rows - _MOST_TITLE_ROWS) and _is_note(table, n_rows - 1):
        n_rows -= 1
    for stop in {n_rows, table.num_rows}:
        _refuse_totals(table[:stop], label)
    if n_rows < table.num_rows:
        note = "".join(_cells(table, n_rows))
        warnings.warn(
            f"{label} ends with a row that holds only {shown(note)}. It is read as a record: "
            "delete it if it is a note.",
            stacklevel=2,
        )


def _cells(table: Any, row: int) -> list[str]:
    return [column[row].as_py() or "" for column in table.columns[:_SAMPLE_COLUMNS]]


def _is_note(table: Any, row: int) -> bool:
    """Text alone in its row, where the first row has more, and unlike any other in its column."""
    cells = _cells(table, row)
    if len(filled := _filled(cells)) != 1 or len(_filled(_cells(table, 0))) < 2:
        return False
    (at,) = filled
    text = cells[at].strip()
    is_identifier = " " not in text and any(map(str.isdigit, text))
    return at < 2 and not (is_identifier or _is_value(text)) and _is_unique(table[at], cells[at])


def _is_unique(column: Any, text: str) -> bool:
    return int(is_true(pc.is_in(column, text_array([text]))).sum()) == 1


def _refuse_totals(table: Any, label: str) -> None:
    """A last row of totals would be read as one more record, with enormous values."""
    if table.num_rows < 3:
        return
    cells = _cells(table, -1)
    at = min(_filled(cells), default=0)
    word = fold(cells[at]).rstrip(":")
    if word not in _TOTAL_WORDS or not _is_unique(table.column(at), cells[at]):
        return
    if "" in cells or any(_ends_highest(column) for column in table.columns[:_SAMPLE_COLUMNS]):
        raise ValueError(
            f"{label} ends with a row of totals ({cells[at]!r} in column "
            f"{table.column_names[at]!r}). Delete that row, or move it up if it is a record."
        )
