"""Weka's ARFF, dense and sparse, with numeric, nominal, string and date attributes."""

import re
import warnings
from collections.abc import Generator, Iterator
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tabmkit.io.files.arrays import number_array, text_array
from tabmkit.io.files.sources import Source
from tabmkit.io.names import check_unique, check_width, shown

_BATCH_CELLS = 1_000_000
_QUOTED = r"""'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*\""""
_NAME = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_KIND = re.compile(r"(\{.*\}|\w+)\s*(.*)")
# A quote opens only a whole value, so that O'Brien is a word.
_TOKEN = re.compile(rf"(?:{_QUOTED})(?![^\s,{{}}%])|[^\s,{{}}%]+|%.*|.")
_WEIGHT = re.compile(r"\s*(\d+(?:\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*\}")
# Weka parts values at all of these. Other programs leave spaces in a value unquoted.
_SEPARATORS = ",\t "
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_DATE_CODES = {"yyyy": "%Y", "yy": "%y", "MMMM": "%B", "MMM": "%b", "MM": "%m", "M": "%m"}
_DATE_CODES |= {"dd": "%d", "d": "%d", "HH": "%H", "H": "%H", "hh": "%I", "mm": "%M", "ss": "%S"}
_DATE_CODES |= {"SSS": "%f", "a": "%p", "Z": "%z", "XXX": "%z", "EEE": "%a"}

Line = tuple[int, str]


class _Attribute(NamedTuple):
    name: str
    kind: str  # "numeric", "nominal", "string" or "date"
    default: str | None = None  # what a sparse row means by leaving it out
    date_format: str = ""


def read_arff(source: Source, weights: str = "") -> Generator[Any, None, None]:
    """The rows' weights become a last column, if `weights` gives it a name."""
    with source.text() as file:
        stripped = enumerate(map(str.strip, file), 1)
        lines = ((number, line) for number, line in stripped if line and line[0] != "%")
        attributes = _attributes(lines, source.label)
        names = [attribute.name for attribute in attributes]
        check_width(len(names))
        check_unique(names)
        size = max(1, _BATCH_CELLS // len(names))
        while True:
            parted = [(at, *_row_and_weight(text)) for at, text in islice(lines, size)]
            rows = [_row(at, text, attributes, source.label) for at, text, _ in parted]
            columns = [
                _column(each, [row[at] for row in rows]) for at, each in enumerate(attributes)
            ]
            table = pa.Table.from_arrays(columns, names=names)
            values = np.array([weight for *_, weight in parted], np.float64)
            if not weights and (values != 1).any():
                warnings.warn(
                    f"{source.label} gives its rows weights, which are not read here. To train "
                    "with them, use fit_files or tabmkit fit, and name no weight column.",
                    stacklevel=1,
                )
            yield table.append_column(weights, number_array(values)) if weights else table
            if len(rows) < size:
                return


def _attributes(lines: Iterator[Line], label: str) -> list[_Attribute]:
    attributes: list[_Attribute] = []
    for number, line in lines:
        if line.lower().startswith("@data") and attributes:
            return attributes
        if line.lower().startswith("@relation"):
            continue
        name = _NAME.fullmatch(line)
        kind = name and _KIND.fullmatch(_without_comment(name[2]))
        attribute = _attribute(_unquoted(name[1]), kind[1], kind[2]) if name and kind else None
        if attribute is None:
            raise ValueError(
                f"{label}, line {number}: cannot read {shown(line)}. Declare each @attribute as "
                "numeric, string, date or a {list, of, values}, then write @data."
            )
        attributes.append(attribute)
    raise ValueError(f"{label} has no @data line. Check that it is a complete ARFF file.")


def _attribute(name: str, kind: str, detail: str) -> _Attribute | None:
    if kind.startswith("{"):
        values = _split(kind[1:-1], "," if "," in kind else _SEPARATORS)
        return _Attribute(name, "nominal", _unquoted(values[0]) if values else None)
    if kind.lower() in ("numeric", "real", "integer"):
        return _Attribute(name, "numeric", "0")
    if kind.lower() == "date":
        pattern = re.sub(
            r"'([^']*)'|([a-zA-Z])\2*",
            lambda token: token[1] or _DATE_CODES.get(token[0], token[0]),
            _unquoted(_split(detail, "{")[0]),
        )
        return _Attribute(name, "date", date_format=pattern)
    return _Attribute(name, "string") if kind.lower() == "string" else None


def _without_comment(text: str) -> str:
    if "%" not in text:
        return text
    return "".join(token for token in _TOKEN.findall(text) if token[0] != "%").rstrip()


def _split(text: str, separators: str) -> list[str]:
    """At these characters outside quotes. If there are several, a run of them counts as one."""
    if separators == "," and "'" not in text and '"' not in text:
        return [value.strip() for value in text.split(",")]
    groups: list[list[str]] = [[]]
    for token in _TOKEN.findall(text):
        if len(token) == 1 and token in separators:
            groups.append([])
        else:
            groups[-1].append(token)
    values = ["".join(group).strip() for group in groups]
    return values if len(separators) == 1 else [value for value in values if value]


def _unquoted(value: str) -> str:
    if len(value) < 2 or value[0] not in "'\"" or value[-1] != value[0]:
        return value
    return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), value[1:-1])


def _cell(value: str) -> str | None:
    return None if value == "?" else _unquoted(value)


def _row(number: int, text: str, attributes: list[_Attribute], label: str) -> list[str | None]:
    is_sparse = text.startswith("{") and text.endswith("}")
    row = _sparse_row(text[1:-1], attributes) if is_sparse else _dense_row(text, len(attributes))
    if len(row) != len(attributes):
        raise ValueError(
            f"{label}, line {number}: {shown(text)} does not match the {len(attributes)} declared "
            "attributes. Correct or delete the line."
        )
    return row


def _row_and_weight(line: str) -> tuple[str, float]:
    values, _, last = (text := _without_comment(line)).rpartition("{")
    is_set_apart = values.endswith((",", " ", "\t", "}"))
    if not (is_set_apart and _WEIGHT.fullmatch(last)):
        return text, 1.0
    return values.rstrip().removesuffix(",").rstrip(), float(last[:-1])


def _dense_row(text: str, width: int) -> list[str | None]:
    """Empty if no way of splitting it gives `width` values."""
    for separators in (",\t", ",", _SEPARATORS) if "\t" in text else (",", _SEPARATORS):
        if len(values := _split(text, separators)) == width:
            return [_cell(value) for value in values]
    return []


def _sparse_row(text: str, attributes: list[_Attribute]) -> list[str | None]:
    """Empty unless it is pairs of an attribute's index and a value."""
    entries = [entry.split(maxsplit=1) for entry in _split(text, ",") if entry]
    if any(len(entry) != 2 or len(entry[1].split()) > 1 for entry in entries):
        words = _split(text, _SEPARATORS)
        if len(words) % 2 == 0 and all(map(str.isdecimal, words[::2])):
            entries = [words[at : at + 2] for at in range(0, len(words), 2)]
    row = [attribute.default for attribute in attributes]
    for entry in entries:
        if len(entry) != 2 or not entry[0].isdecimal() or int(entry[0]) >= len(row):
            return []
        row[int(entry[0])] = _cell(entry[1])
    return row


def _column(attribute: _Attribute, values: list[str | None]) -> Any:
    try:
        if attribute.kind == "numeric":
            return text_array(values).cast("float64")
        if attribute.kind == "date":
            moments = [value and _iso_date(value, attribute.date_format) for value in values]
            return text_array(moments).cast(pa.timestamp("us"))
    except ValueError as error:
        raise ValueError(
            f"Column {attribute.name!r} is declared {attribute.kind}, but one of its values is "
            f"not ({error}). Correct it, or write ? if it is missing."
        ) from None
    texts = text_array(values)
    return texts.dictionary_encode() if attribute.kind == "nominal" else texts


def _iso_date(value: str, pattern: str) -> str:
    moment = datetime.strptime(value, pattern) if pattern else datetime.fromisoformat(value)
    offset = moment.utcoffset()
    return (moment - offset if offset else moment).replace(tzinfo=None).isoformat()
