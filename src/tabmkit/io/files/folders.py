"""The files that a path, a folder or a pattern names, and the columns in their folders' names."""

import glob
import os
import re
import warnings
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tabmkit.io.files.sources import COMPRESSORS, FORMAT_OF_SUFFIX
from tabmkit.io.names import listing

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_WILDCARD = re.compile(r"[*?[]")
_PARTITION = re.compile(r"([^=]+)=(.*)")
_MISSING_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Hive writes files without an extension.
_TABLE_SUFFIXES = {*FORMAT_OF_SUFFIX, *COMPRESSORS, ".zst", ".zip", ""}
# These tables keep the files of deleted rows, and only a log tells which they are.
_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def find_files(source: Any) -> list[Any]:
    """What a path, a folder, a pattern or a list of them names. A file's name is no pattern."""
    if not isinstance(source, list | tuple):
        return _matches(source)
    files = [file for each in source for file in _matches(each)]
    if not files:
        raise ValueError("The list of files is empty. Give at least one.")
    seen = set()
    for file in files:
        place = Path(file).expanduser().resolve() if isinstance(file, str | os.PathLike) else file
        if place in seen:
            raise ValueError(f"{file} is named twice, so its rows would count twice. Name it once.")
        seen.add(place)
    return files


def _matches(source: Any) -> list[Any]:
    if not isinstance(source, str | os.PathLike) or source == "-":
        return [source]
    path = Path(source).expanduser()
    if source != "" and path.is_dir():
        return _tables_in(path)
    if path.exists() or not _WILDCARD.search(str(path)):
        return [source]
    root = Path(*takewhile(lambda part: not _WILDCARD.search(part), path.parts))
    names = _visible_files(str(path), root)
    if not names:
        raise FileNotFoundError(f"No file matches {source}. Check the pattern.")
    return names


def _tables_in(folder: Path) -> list[str]:
    for log, kind in _LOGS.items():
        if (folder / log).is_dir():
            raise ValueError(
                f"{folder} is a {kind} table, whose files may hold deleted rows. Export it as "
                "plain Parquet."
            )
    names = _visible_files(str(Path(glob.escape(str(folder)), "**")), folder)
    tables = [name for name in names if Path(name).suffix.lower() in _TABLE_SUFFIXES]
    if not tables:
        raise FileNotFoundError(
            f"{folder} is a folder without tables. Give the path of one file, or a pattern such "
            f"as {str(folder / '*.txt')!r}."
        )
    if others := sorted(Path(name).name for name in set(names) - set(tables)):
        warnings.warn(f"{folder} also holds {listing(others, 3)}, left unread.", stacklevel=2)
    return tables


def _visible_files(pattern: str, root: Path) -> list[str]:
    """In natural order: 2 before 10."""

    def is_visible(path: Path) -> bool:
        # Spark writes _SUCCESS and _temporary, and Excel marks an open workbook with ~$name.
        parts = path.relative_to(root).parts
        return not any(part.startswith(("_", "~$")) and "=" not in part for part in parts)

    found = glob.glob(pattern, recursive=True)  # noqa: PTH207 (Path.glob takes hidden files too)
    names = [name for name in found if Path(name).is_file() and is_visible(Path(name))]
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda m: m[0].zfill(20), name), name))


def find_partitions(files: list[Any]) -> list[dict[str, str | None]]:
    """For each file, the same columns, with the values of folders named like region=north.

    Of the folders that all files share, only those next to the others count, so that a table
    somewhere below a folder named lr=0.1 gains no column.
    """
    folders = [
        Path(file).parent.parts if isinstance(file, str | os.PathLike) else () for file in files
    ]
    start = sum(1 for _ in takewhile(lambda n: len(set(n)) == 1, zip(*folders, strict=False)))
    while start and _PARTITION.fullmatch(folders[0][start - 1]):
        start -= 1
    found = [
        {
            unquote(match[1]): None if match[2] == _MISSING_PARTITION else unquote(match[2])
            for match in filter(None, map(_PARTITION.fullmatch, parts[start:]))
        }
        for parts in folders
    ]
    names = list({name: None for values in found for name in values})
    return [{name: values.get(name) for name in names} for values in found]
