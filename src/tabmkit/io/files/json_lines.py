"""JSON Lines, and JSON that is one list of records."""

import json
from collections import defaultdict
from collections.abc import Generator
from contextlib import closing
from itertools import islice
from typing import Any

import pyarrow as pa

from tabmkit.io.files.arrays import check_cell_lengths, text_array
from tabmkit.io.files.sources import Source
from tabmkit.io.names import check_unique, check_width, shown

_BATCH_ROWS = 20_000


def read_json(source: Source) -> Generator[Any, None, None]:
    # A first pass finds every key and its type, so that all batches have the same columns.
    kinds: dict[str, set[type]] = defaultdict(set)
    with closing(_records(source)) as records:
        for record in records:
            for key, value in record.items():
                is_huge = type(value) is int and not -(2**63) <= value < 2**63
                kinds[key].add(str if is_huge else type(value))
            check_width(len(kinds))
    if not kinds:
        raise ValueError(f"{source.label} holds no records. Write one JSON object on each line.")
    types = {key: _arrow_type(found - {type(None)}) for key, found in kinds.items()}
    with closing(_records(source)) as records:
        while batch := list(islice(records, _BATCH_ROWS)):
            columns = [
                text_array([_as_text(record.get(key)) for record in batch]).cast(kind)
                for key, kind in types.items()
            ]
            table = pa.Table.from_arrays(columns, names=list(types))
            check_cell_lengths(table)
            yield table


def _records(source: Source) -> Generator[dict[str, Any], None, None]:
    with source.text() as file:
        is_list = file.read(1000).lstrip().startswith("[")
        file.seek(0)
        for number, line in enumerate([file.read()] if is_list else file, 1):
            if not line.strip():
                continue
            try:
                parsed = json.loads(line, object_pairs_hook=_record)
            except (json.JSONDecodeError, RecursionError) as error:
                where = getattr(error, "lineno", 1) if is_list else number
                raise ValueError(
                    f"{source.label}, line {where} is not valid JSON "
                    f"({getattr(error, 'msg', 'nested too deeply')}). Write one complete object "
                    "on each line."
                ) from None
            for record in parsed if is_list else [parsed]:
                if not isinstance(record, dict):
                    raise ValueError(
                        f"{source.label}, line {number}: {shown(record)} is not a record. Write "
                        'each row as an object, like {"age": 41}.'
                    )
                yield record


def _record(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        check_unique([key for key, _ in pairs])
    return record


def _arrow_type(kinds: set[type]) -> str:
    if kinds == {bool}:
        return "bool"
    if kinds == {int}:
        return "int64"
    return "float64" if kinds <= {int, float} else "large_string"


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return repr(value) if type(value) in (int, float) else json.dumps(value, ensure_ascii=False)
