"""An index: a table with a row for each dataset, which is a file beside it or an R package's."""

import re
from pathlib import Path
from typing import Any

from tabmkit.io.files.reading import read_table
from tabmkit.io.names import listing, locate
from tabmkit.io.spelling import fold
from tabmkit.study.columns import as_text
from tabmkit.study.datasets.catalogue import read_category
from tabmkit.study.datasets.sources import TASKS, Source

R_HEADERS = {"item": "name", "time": "time_column", "group": "group_column"}
COLUMN_NAMES = ("time_column", "group_column", "split_column")
NUMBERS = ("year", "openml_id", "rows", "features")


def read_index(path: Path) -> list[Source]:
    table = read_table(path)
    table = table.rename(columns=lambda name: fold(name).replace(" ", "_"))
    required = ("name", "file", "target")
    if "package" in table and "file" not in table:
        table, required = table.rename(columns=R_HEADERS), ("name", "package", "target")
    try:
        locate(required, list(table.columns))
        return [_source(row, required, path.parent) for row in table.to_dict("records")]
    except ValueError as error:
        raise ValueError(f"The index {path}: {error}") from error


def _source(row: dict[str, Any], required: tuple[str, ...], folder: Path) -> Source:
    given = {key: text for key, value in row.items() if (text := as_text(value))}
    if absent := [key for key in required if key not in given]:
        raise ValueError(f"The row with {listing(list(given.values()), 2)} needs a {absent[0]}.")
    name = given["name"]
    fields: dict[str, Any] = {key: given[key] for key in COLUMN_NAMES if key in given}
    if len(fields) > 1:
        raise ValueError(f"{name!r} has {' and '.join(fields)}. Keep one of them.")
    for key in given.keys() & NUMBERS:
        if not given[key].isdecimal():
            raise ValueError(f"The {key} of {name!r} is {given[key]!r}. Write a whole number.")
        fields[key] = int(given[key])
    if "task" in given:
        if fold(given["task"]) not in TASKS:
            raise ValueError(f"The task of {name!r} is {given['task']!r}. Use {listing([*TASKS])}.")
        fields["task"] = TASKS[fold(given["task"])]
    if "category" in given:
        fields["category"] = read_category(given["category"])
    separator = ";" if "file" in required else "[;|]"
    drop = [each.strip() for each in re.split(separator, given.get("drop", "")) if each.strip()]
    if "file" in required:
        fields["file"] = folder / Path(given["file"]).expanduser()
    else:
        fields["rdatasets"] = f"{given['package']}/{name}"
    return Source(name, target=given["target"], drop=drop, **fields)
