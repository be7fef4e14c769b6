"""CSV and its relatives. Lines are joined into records here, and Arrow parses those as text."""

import re
import warnings
from collections import Counter
from collections.abc import Generator, Iterator
from itertools import islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.csv

from tabmkit.io.files.arrays import check_cell_lengths, text_array
from tabmkit.io.files.layout import (
    HEAD_ROWS,
    check_last_rows,
    find_header,
    is_blank,
    without_clutter,
)
from tabmkit.io.files.sources import Source
from tabmkit.io.names import MAX_CELL_LENGTH, MAX_LINE_LENGTH, listing, shown
from tabmkit.io.number_text import readings
from tabmkit.io.spelling import fold

Record = tuple[int, str]  # the number of its first line, and its text

BLOCK_CHARACTERS = 4_000_000
# In order of preference: a file that splits evenly at commas too has decimal commas.
_DELIMITERS = "\t;|,"
_DECLARATION = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_SPACED_BY_ZEROS = re.compile(r"\x00[^\x00]\x00[^\x00]")
_IN_QUOTES = r'[^"]*(?:""[^"]*)*(?="(?!")|\Z)'  # up to a quote that is not doubled


def find_delimiter(source: Source) -> str:
    """The delimiter that gives the most rows the same width, or that a "sep=" line declares."""
    with source.text() as file:
        head = [line for _, line in _block(_lines(file, source.label), HEAD_ROWS)]
    if head and (declared := _DECLARATION.fullmatch(head[0])):
        return declared[1]
    head = [line for line in head if line.strip()]
    if _is_one_column_of_decimal_commas(head):
        return ";"
    # What a quoted cell holds says nothing, whichever delimiter stands before it.
    quoted = rf'(?<![^{_DELIMITERS}\r\n]) *"{_IN_QUOTES}"?'
    rows = re.split("[\r\n]+", re.sub(quoted, "cell", "".join(head)).strip("\r\n"))

    def evenness(delimiter: str) -> int:
        counts = Counter(row.count(delimiter) for row in rows)
        n_unsplit = counts.pop(0, 0)
        n_even = max(counts.values(), default=0)
        return n_even if n_even >= min(n_unsplit, 10) / 5 else 0

    best = max(_DELIMITERS, key=evenness)
    return best if evenness(best) else "\t" if source.format == "tsv" else ","


def _is_one_column_of_decimal_commas(head: list[str]) -> bool:
    cells = [fold(line) for line in head[1:] if "," in line]
    return bool(cells) and "," not in head[0] and all(readings(c)[1] is not None for c in cells)


def read_delimited(source: Source, delimiter: str) -> Generator[Any, None, None]:
    label = source.label
    with source.text() as file:
        records = _records(_lines(file, label), delimiter, label)
        head = _block(records, HEAD_ROWS)
        rows = [_cells(text, delimiter) for _, text in head]
        if head and _DECLARATION.fullmatch(head[0][1]):
            rows[0] = []
        position, names = find_header(rows, label)
        yield (last := pa.table([text_array([])] * len(names), names))
        block = head[position + 1 :] + _block(records)
        while block:
            try:
                table = _parsed(block, names, delimiter)
            except pa.ArrowInvalid:
                table = _parsed(_of_width(len(names), block, delimiter, label), names, delimiter)
            if len(names) == 1 and any(not text.strip("\r\n") for _, text in block[: len(table)]):
                warnings.warn(
                    f'{label} has empty lines, which are skipped. Write "" for a row whose value '
                    "is missing.",
                    stacklevel=2,
                )
            check_cell_lengths(table)
            table = without_clutter(table, label)
            last = pa.concat_tables([last[-HEAD_ROWS:], table])
            if not (block := _block(records)):
                check_last_rows(last, label)
            yield table


def _lines(file: IO[str], label: str) -> Iterator[Record]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH), ""), 1):
        if len(line) == MAX_LINE_LENGTH:
            raise ValueError(
                f"{label} has a line of over {MAX_LINE_LENGTH:,} characters, which is the limit. "
                "Check that it is a table with one row on each line."
            )
        if "\0" in line:
            if _SPACED_BY_ZEROS.search(line):
                raise UnicodeError("UTF-16 decodes as UTF-8 with a zero after each letter")
            line = line.replace("\0", "")  # Fixed-width exports pad text with zeros.
        yield number, line


def _records(lines: Iterator[Record], delimiter: str, label: str) -> Iterator[Record]:
    """A record goes on over several lines while a quoted cell is open."""
    mark = re.escape(delimiter)

    def closed(after_quote: str) -> re.Pattern[str]:
        cell = rf'(?: *"{_IN_QUOTES}"{after_quote}|(?! *")[^{mark}\r\n]*)'
        return re.compile(rf"{cell}(?:{mark}{cell})*[\r\n]*")

    # Text after a closing quote is harmless on one line. On a later one, it shows a stray quote.
    closed_line, closed_lines = closed(rf"[^{mark}\r\n]*"), closed(" *")
    for number, text in lines:
        last = text.rfind('"')
        may_be_open = last >= 0 and text[last - 1 : last] in f'{delimiter} "'
        if may_be_open and not closed_line.fullmatch(text):
            parts, length = [text], 0
            for _, line in lines:
                parts.append(line)
                length = len(line) + length * ('"' not in line.replace('""', ""))
                if length > MAX_CELL_LENGTH or closed_line.fullmatch(f'"{line}'):
                    break
            if not closed_lines.fullmatch(text := "".join(parts)):
                raise ValueError(
                    f"{label}, line {number}: a quote is opened and not closed in {shown(text)}. "
                    "Close it, or double it if it is part of the text."
                )
            _warn_if_rows_are_joined(parts, delimiter, label)
        yield number, text


def _warn_if_rows_are_joined(lines: list[str], delimiter: str, label: str) -> None:
    counts = {line.count(delimiter) for line in lines if line.strip()}
    if len(counts) == 1 and 0 < counts.pop() == len(_cells("".join(lines), delimiter)) - 1:
        warnings.warn(
            f"{label} has lines that look like rows, but that quotes join into one. If a quote is "
            'part of the text, as in 5", put its cell in quotes and double it.',
            stacklevel=2,
        )


def _block(records: Iterator[Record], most: int | None = None) -> list[Record]:
    block, size = [], 0
    for record in islice(records, most):
        block.append(record)
        size += len(record[1])
        # Wide tables get some rows in each batch, and enough of them to find a header.
        if size >= BLOCK_CHARACTERS and (len(block) >= 32 or size >= MAX_LINE_LENGTH):
            break
    return block


def _parsed(block: list[Record], names: list[str], delimiter: str) -> Any:
    text = "".join(["\n", *(text for _, text in block)])
    if any(f'{start} "' in text for start in (delimiter, " ", "\n")):
        # Arrow sees no quote after a space.
        text = re.sub(rf'(?<=[{re.escape(delimiter)}\r\n]) *("{_IN_QUOTES}")', r"\1", text)
    data = text.encode(errors="replace")
    return pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )


def _cells(record: str, delimiter: str) -> list[str]:
    """For the lines around the header and those of another width, which Arrow does not take."""
    if '"' not in record:
        return record.rstrip("\r\n").split(delimiter)
    mark = re.escape(delimiter)
    found = re.findall(rf'{mark}(?: *"({_IN_QUOTES})")?([^{mark}\r\n]*)', delimiter + record)
    return [quoted.replace('""', '"') + plain for quoted, plain in found]


def _of_width(width: int, block: list[Record], delimiter: str, label: str) -> list[Record]:
    """Without blank lines, comments and trailing delimiters. Any other misfit is an error."""
    kept, comments = [], []
    for line, text in block:
        row = _cells(text, delimiter)
        if len(row) >= width and is_blank(row[width:]):
            kept.append((line, text.rsplit(delimiter, len(row) - width)[0] + "\n"))
        elif len(row) < width and _is_comment(row, text):
            comments.append(line)
        elif not is_blank(row):
            remedy = "Quote cells that hold the delimiter" if row[width:] else "Complete the row"
            raise ValueError(
                f"{label}, line {line}: {shown(text.strip())} has {len(row)} cell(s) but the "
                f"header has {width}. {remedy}, or delete the line."
            )
    if comments:
        warnings.warn(
            f"{label}: line(s) {listing(comments)} start with # and are skipped as comments.",
            stacklevel=2,
        )
    return kept


def _is_comment(row: list[str], line: str) -> bool:
    """A record may start with # too, as in #1009 or #ff0000."""
    word = line.split()[0] if line.strip() else ""
    is_unsplit = len(row) == 1 and not any(map(str.isdigit, word))
    return word.startswith("#") and (is_unsplit or not word.strip("#"))
