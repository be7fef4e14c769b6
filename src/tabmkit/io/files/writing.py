"""Write a table batch by batch: to a file, atomically, or to standard output."""

import csv
import io
import json
import math
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date
from importlib import import_module
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import pyarrow as pa

from tabmkit.atomic import TEMPORARY_FILE, atomic_path, full_disk_explained
from tabmkit.io.cells import as_series, is_pandas_type
from tabmkit.io.files.arrays import number_array, text_array
from tabmkit.io.files.sources import COMPRESSORS, FORMAT_OF_SUFFIX
from tabmkit.io.names import shown

Batch = Mapping[str, Any]
Destination = str | os.PathLike[str] | None

_TEXT_FORMATS = ("csv", "tsv", "jsonl")
_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CELL = 1_048_576, 16_384, 32_767
# Where a spreadsheet would find a formula: at the start of text that is no signed number, and
# inside it if the spreadsheet splits lines at another delimiter than ours.
_FORMULA = re.compile(
    r"\A(?![-+][\d.,]*(?:[eE][-+]?\d+)?%?\Z)(?=[\t\r]|\s*[-+=@\uff0d\uff0b\uff1d\uff20])"
    r'|(?<=[;,\t\r\n])(?="*(?:=|[-+@][^\s;,]*[(|]))'
)


def write_batches(
    batches: Iterable[Batch], destination: Destination = None, *, escape_formulas: bool = True
) -> None:
    """Write batches, each a mapping of column names to Arrow or one-dimensional NumPy arrays.

    The extension chooses the format: .csv, .tsv or .jsonl (each also with .gz, .bz2 or .xz),
    .parquet, .feather or .xlsx. None or "-" writes CSV to standard output. There must be at
    least one batch, which may have no rows. If `batches` raises, a file is left as it was.
    Columns taken from `read_batches` come through unchanged, except that `escape_formulas` puts an
    apostrophe before text that a spreadsheet would run when it opens CSV or TSV.
    """
    if destination is None or destination == "-":
        with full_disk_explained("standard output"):
            _write_text(batches, sys.stdout, "csv", escape_formulas)
            sys.stdout.flush()
        return
    kind, compression = check_destination(destination)
    with atomic_path(destination) as path:
        if kind in _TEXT_FORMATS:
            opener = import_module(COMPRESSORS[compression]).open if compression else open
            with opener(path, "wt", encoding="utf-8", newline="") as file:
                _write_text(batches, file, kind, escape_formulas)
        elif kind == "xlsx":
            _write_sheet(batches, path)
        else:
            _write_columnar(batches, path, kind)


def check_destination(destination: str | os.PathLike[str]) -> tuple[str, str]:
    """The format and compression that a file's name asks for, or a ValueError."""
    path = Path(destination)
    compression = path.suffix.lower() if path.suffix.lower() in COMPRESSORS else ""
    suffix = (path.with_suffix("") if compression else path).suffix.lower()
    kind = "csv" if suffix in ("", ".txt") else FORMAT_OF_SUFFIX.get(suffix)
    is_binary = kind in ("parquet", "feather") or suffix == ".xlsx"
    if kind is None or not (kind in _TEXT_FORMATS or (is_binary and not compression)):
        raise ValueError(
            f"Cannot write {path.name!r}. End the name in .csv, .tsv, .jsonl, .parquet, .feather "
            "or .xlsx."
        )
    return kind, compression


def _header_and_rows(
    batches: Iterable[Batch], checked: Callable[[list[Any]], list[Any]] = list
) -> tuple[list[str], Iterator[tuple[Any, ...]]]:
    """The names, and each column that may hold text, pass through `checked`."""

    def values(column: Any) -> list[Any]:
        is_numbers = isinstance(column, np.ndarray) and column.dtype.kind in "biuf"
        return _python_values(column) if is_numbers else checked(_python_values(column))

    remaining = iter(batches)
    first = next(remaining)
    columns = (map(values, batch.values()) for batch in chain([first], remaining))
    return checked(list(first)), chain.from_iterable(zip(*each, strict=True) for each in columns)


def _python_values(column: Any) -> list[Any]:
    if not isinstance(column, np.ndarray):
        if is_pandas_type(column.type):
            return [
                None if cell != cell else str(cell) for cell in as_series(column).astype(object)
            ]
        try:
            return [None if value != value else value for value in column.to_pylist()]
        except OverflowError:  # Python's dates end in the year 9999.
            return column.cast("string").to_pylist()
    if column.dtype.kind == "M":
        return column.astype("datetime64[us]").tolist()
    if column.dtype.kind != "f":
        return column.tolist()
    # Through text, so that a float32 is written as 0.1 and not as 0.10000000149011612.
    floats = column if column.dtype.itemsize == 8 else column.astype(str).astype(np.float64)
    return np.where(np.isnan(floats), None, floats).tolist()  # type: ignore[call-overload]


def without_formula(cell: Any) -> Any:
    """A cell of CSV, with an apostrophe wherever a spreadsheet would find a formula."""
    return _FORMULA.sub("'", cell) if isinstance(cell, str) else cell


def _write_text(batches: Iterable[Batch], file: IO[str], kind: str, escape_formulas: bool) -> None:
    has_warned = False

    def escaped(cells: list[Any]) -> list[Any]:
        nonlocal has_warned
        safe = list(map(without_formula, cells))
        if not has_warned and safe != cells:
            has_warned = True
            formula = next(old for old, new in zip(cells, safe, strict=True) if old != new)
            warnings.warn(
                f"Text such as {shown(formula)} gets an apostrophe, or a spreadsheet would run it "
                "as a formula. To keep it as it is, write .xlsx or add --no-escape-formulas.",
                stacklevel=1,
            )
        return safe

    if kind == "jsonl":
        names, rows = _header_and_rows(batches)
        for row in rows:
            cells = (str(cell) if cell in (math.inf, -math.inf) else cell for cell in row)
            record = dict(zip(names, cells, strict=True))
            file.write(json.dumps(record, ensure_ascii=False, default=str) + "\n")
    else:
        names, rows = _header_and_rows(batches, escaped if escape_formulas else list)
        # A lone "\r" in a cell is quoted only if lines end in "\r\n", so that is mended after.
        lines = SimpleNamespace(write=lambda line: file.write(line[:-2] + "\n"))
        writer = csv.writer(lines, delimiter="," if kind == "csv" else "\t")
        writer.writerow(names)
        writer.writerows(rows)


def _write_columnar(batches: Iterable[Batch], path: Path, kind: str) -> None:
    from pyarrow.parquet import ParquetWriter

    tables = (pa.table({name: _arrow(column) for name, column in b.items()}) for b in batches)
    first = next(tables)
    new_arrow = pa.ipc.new_stream if path.suffix.lower() == ".arrows" else pa.ipc.new_file
    opener = ParquetWriter if kind == "parquet" else new_arrow
    with path.open("wb") as file, opener(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(_typed_like(table, first))


def _typed_like(table: Any, first: Any) -> Any:
    """A column may have another type in each of several input files, but has one in the output."""
    for field, wanted in zip(table.schema, first.schema, strict=True):
        if field.type != wanted.type and table[field.name].null_count < table.num_rows:
            raise ValueError(
                f"Column {field.name!r} holds {wanted.type} at first, and {field.type} later. Give "
                "it one type in all files, or write .csv instead."
            )
    return table if table.schema == first.schema else table.cast(first.schema)


def _arrow(column: Any) -> Any:
    if not isinstance(column, np.ndarray):
        if not pa.types.is_dictionary(column.type):
            return column
        # Feather cannot change a column's dictionary from one batch to the next.
        if is_pandas_type(column.type):
            return text_array(_python_values(column))
        return column.cast(column.type.value_type)
    if column.dtype.kind == "b":
        return number_array(column.view(np.uint8)).cast("bool")
    if column.dtype.kind in "OU":
        return text_array([None if each is None else str(each) for each in column])
    return number_array(column) if column.dtype.kind in "iuf" else pa.array(column)


class _KeptOpen(io.BytesIO):
    """After a failure XlsxWriter leaves its zip file open, and Python finishes it at some time."""

    def close(self) -> None:
        pass


class _InFull(float):
    """XlsxWriter asks a number for 16 digits, and a double may need 17."""

    def __format__(self, _: str) -> str:
        return repr(float(self)).upper().removesuffix(".0")


def _write_sheet(batches: Iterable[Batch], path: Path) -> None:
    import xlsxwriter

    names, rows = _header_and_rows(batches)
    zipped = _KeptOpen()
    with full_disk_explained(TEMPORARY_FILE), tempfile.TemporaryDirectory() as scratch:
        options = {"constant_memory": True, "tmpdir": scratch, "use_zip64": True}
        options["default_date_format"] = "yyyy-mm-dd hh:mm:ss"
        try:
            with xlsxwriter.Workbook(zipped, options) as book:
                _write_rows(book.add_worksheet(), names, rows)
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None
    path.write_bytes(zipped.getbuffer())


def _write_rows(sheet: Any, names: list[str], rows: Iterator[tuple[Any, ...]]) -> None:
    for number, row in enumerate(chain([tuple(names)], rows)):
        if number >= _SHEET_ROWS or len(row) > _SHEET_COLUMNS:
            raise ValueError(
                f"A sheet holds {_SHEET_ROWS:,} rows of {_SHEET_COLUMNS:,} columns, and this "
                "table is larger. Write .csv or .parquet instead."
            )
        for at, value in enumerate(row):
            if value is not None:
                _write_cell(sheet, number, at, value, names[at])


def _write_cell(sheet: Any, row: int, column: int, value: Any, name: str) -> None:
    """Whatever a sheet would round, shift or run as a formula is written as text."""
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif (isinstance(value, int) and abs(value) < 10**15) or (
        isinstance(value, float) and math.isfinite(value)
    ):
        sheet.write_number(row, column, _InFull(value))
    elif isinstance(value, date) and value.year > 1900 and not getattr(value, "tzinfo", None):
        sheet.write_datetime(row, column, value)
    elif len(text := str(value)) > _SHEET_CELL:
        raise ValueError(
            f"Column {name!r} holds {len(text):,} characters in data row {row}, and a sheet's "
            f"cell holds {_SHEET_CELL:,}. Write .csv or .parquet instead."
        )
    elif text.startswith("<r>") and text.endswith("</r>"):
        # XlsxWriter would copy this into the sheet as markup.
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)
