"""Excel workbooks: the visible sheet with the most cells."""

import io
import re
import warnings
import zipfile
from collections.abc import Generator, Sequence
from datetime import date, datetime, time, timedelta
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from tabmkit.io.files.arrays import is_true, text_array
from tabmkit.io.files.layout import HEAD_ROWS, check_last_rows, find_header, without_clutter
from tabmkit.io.files.sources import Source, damage_explained
from tabmkit.io.names import listing, shown
from tabmkit.io.spelling import GAP_WORDS, UNNAMED, fold

# Where Excel's two calendars start: a time of 25:00 is also one o'clock on the next day.
_DAY_ZERO = {1900: datetime(1899, 12, 31), 1904: datetime(1904, 1, 1)}
# A cell's attributes, and the result stored after its formula. Tags may have a prefix.
_FORMULA = re.compile(
    rb"<(?:\w+:)?c ([^<>]*)>\s*<(?:\w+:)?f\b[^<]*(?:</(?:\w+:)?f>\s*)?"
    rb"(?:<(?:\w+:)?v\b[^>]*>([^<]*))?"
)

Cell = str | bool | int | float | date | time | timedelta


class _Merged(NamedTuple):
    """Cells shown as one. The file holds their value in the first alone."""

    rows: range
    columns: range
    value: Cell


def read_workbook(source: Source) -> Generator[Any, None, None]:
    rows, merges = _largest_sheet(source)
    # Down before the header is sought and across after it, or a title would fill a whole row.
    _fill_down(rows, merges)
    head = [[_text(cell) for cell in row] for row in rows[:HEAD_ROWS]]
    position, names = find_header(head, source.label)
    below = [merged for merged in merges if merged.rows.start > position]
    notes = _fill_across(rows, below, names, source.label)
    body = [row for at, row in enumerate(rows) if at > position and at not in notes]
    columns = [_with_times_mended([row[at] for row in body]) for at in range(len(names))]
    for at in range(len(names), len(rows[0])):
        if any(row[at] != "" for row in body):
            names.append(f"{UNNAMED}{at}")
            columns.append([row[at] for row in body])
    texts = [text_array([_text(cell) for cell in column]) for column in columns]
    table = without_clutter(pa.Table.from_arrays(texts, names=names), source.label)
    check_last_rows(table, source.label)
    typed = [
        _as_floats(text) if _holds_fractions(cells, name) else text
        for name, text, cells in zip(names, table.columns, columns, strict=True)
    ]
    yield pa.Table.from_arrays(typed, names=names)


def _largest_sheet(source: Source) -> tuple[list[list[Cell]], list[_Merged]]:
    with damage_explained(source.label, "Excel"):
        book = CalamineWorkbook.from_filelike(io.BytesIO(source.path.read_bytes()))
        sheets = [
            book.get_sheet_by_name(each.name)
            for each in book.sheets_metadata
            if each.visible == SheetVisibleEnum.Visible and each.typ == SheetTypeEnum.WorkSheet
        ]
        sheets = [sheet for sheet in sheets if sheet.start]
        if not sheets:
            return [], []
        sheet = max(sheets, key=lambda each: each.width * each.height)
        rows, uncomputed = sheet.to_python(), _uncomputed_formula(source, sheet.name)
    if uncomputed:
        raise ValueError(
            f"{source.label} has formulas without a stored result, as in {uncomputed}. Open it in "
            "a spreadsheet, recalculate and save it, or write values instead of formulas."
        )
    if len(sheets) > 1:
        warnings.warn(
            f"{source.label} has the sheets {listing([each.name for each in sheets])}, and only "
            f"the largest, {sheet.name!r}, is read. To read another, save it as a file of its own.",
            stacklevel=2,
        )
    (top, left), merges = sheet.start or (0, 0), []
    for (first_row, first_column), (last_row, last_column) in sheet.merged_cell_ranges or []:
        down = range(first_row - top, min(last_row - top + 1, sheet.height))
        across = range(first_column - left, min(last_column - left + 1, sheet.width))
        if down and across and min(down.start, across.start) >= 0:
            merges.append(_Merged(down, across, rows[down.start][across.start]))
    return rows, merges


def _uncomputed_formula(source: Source, sheet: str) -> str | None:
    """Libraries write formulas without computing them, and calamine sees only the results.

    openpyxl stores none. XlsxWriter stores zeros, and asks the spreadsheet to recalculate.
    """
    if not zipfile.is_zipfile(source.path):
        return None
    with zipfile.ZipFile(source.path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return None
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        entry = next(each for each in book.iterfind("*/{*}sheet") if each.get("name") == sheet)
        link_id = next(value for key, value in entry.items() if key.endswith("}id"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == link_id)
        cells = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    is_stale = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book)
    only_zeros: dict[bytes, bool] = {}
    for found in _FORMULA.finditer(cells):
        attributes, result = found[1], (found[2] or b"").strip()
        place = re.search(rb'\br="([A-Z]+)', attributes)
        column = b"column " + place[1] if place else b"a cell"
        if not result and b't="str"' not in attributes:
            return column.decode()
        only_zeros[column] = only_zeros.get(column, is_stale) and result == b"0"
    return next((column.decode() for column, is_so in only_zeros.items() if is_so), None)


def _fill_down(rows: list[list[Cell]], merges: list[_Merged]) -> None:
    """A row with no value of its own only makes the one above it taller, and stays blank."""
    has_value = [row.count("") < len(row) for row in rows]
    for merged in merges:
        for at in merged.rows:
            if has_value[at]:
                rows[at][merged.columns.start] = merged.value


def _fill_across(
    rows: list[list[Cell]], merges: list[_Merged], names: list[str], label: str
) -> set[int]:
    """Returns the rows that are one text across the whole table, and so no records."""
    named = {at for at, name in enumerate(names) if not name.startswith(UNNAMED)}
    notes: dict[int, str] = {}
    for merged in merges:
        columns = named.intersection(merged.columns)
        if len(columns) == len(named) > 2 and isinstance(merged.value, str) and merged.value:
            notes |= dict.fromkeys(merged.rows, merged.value)
        for at in merged.rows:
            for column in columns:
                rows[at][column] = rows[at][merged.columns.start]
    if notes:
        warnings.warn(
            f"{label} has notes merged across all columns, such as {shown(notes[min(notes)])}. "
            "Their rows are skipped.",
            stacklevel=2,
        )
    return set(notes)


def _with_times_mended(cells: list[Any]) -> list[Any]:
    """One format gives a time for a value below a day and a date above it, whichever was meant."""
    if time not in set(map(type, cells)):
        return cells
    years = {cell.year for cell in cells if isinstance(cell, date)}
    if not years:
        return cells
    if len(years) == 1 and (zero := _DAY_ZERO.get(min(years))):
        return [_moment(cell) - zero if isinstance(cell, date) else cell for cell in cells]
    # A formula that copies an empty date gives zero.
    return ["" if cell == time() else cell for cell in cells]


def _moment(day: date) -> datetime:
    return day if isinstance(day, datetime) else datetime.combine(day, time())


def _text(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, int | float):
        return repr(cell) if cell % 1 else str(int(cell))
    if isinstance(cell, timedelta):
        hours, rest = divmod(abs(cell), timedelta(hours=1))
        return f"{'-' * (cell < timedelta())}{hours:02}{_text((datetime.min + rest).time())[2:]}"
    text = str(_moment(cell) if isinstance(cell, date) else cell)
    return text.removesuffix("000") if "." in text else text


def _holds_fractions(cells: Sequence[Cell], name: str) -> bool:
    """Whether these are number cells, not all whole, with nothing else but gaps and headers."""
    others = {cell for cell in cells if type(cell) not in (int, float)} - {name}
    return any(isinstance(cell, float) and cell % 1 for cell in cells) and all(
        isinstance(cell, str) and fold(cell) in GAP_WORDS for cell in others
    )


def _as_floats(column: Any) -> Any:
    """Typed, so that no decimal mark found in the sheet's text applies to it."""
    is_number = is_true(pc.match_substring_regex(column, r"^-?[0-9.]*[0-9](e[-+]?[0-9]+)?$"))
    cells = zip(column.to_pylist(), is_number.tolist(), strict=True)
    return text_array([text if keep else None for text, keep in cells]).cast("float64")
