"""A multilabel target: a column of 0 and 1 for each label, or a list of tags for each row."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tabmkit.io.cells import Cells
from tabmkit.io.frames import only_column, python_values
from tabmkit.io.names import MAX_CLASSES, listing, shown
from tabmkit.io.spelling import MISSING_WORDS, is_null
from tabmkit.tables.kinds.base import refuse_target_rows
from tabmkit.tables.levels import LevelIndex, exact_level
from tabmkit.tables.typed import UNSEEN

_WORDS = {
    **dict.fromkeys(("0", "0.0", "0,0", "0.00", "0,00", "false", "no"), 0.0),
    **dict.fromkeys(("1", "1.0", "1,0", "1.00", "1,00", "true", "yes"), 1.0),
}
_TAG = re.compile("|".join(rf"{quote}(?:[^{quote}\\]|\\.)*{quote}" for quote in "\"'"))
_LIST = re.compile(rf"\s*\[\s*(?:(?:{_TAG.pattern})\s*(?:,\s*)?)*\]\s*")
_REMEDY = (
    "A classifier with several targets is multilabel, so each cell must be 0 or 1, true or false, "
    "or yes or no. Give tags as a set for each row. For targets with other classes, fit one model "
    "for each."
)


def indicator_values(cells: Cells) -> np.ndarray:
    """For each distinct value: 0 or 1, NaN if it is missing, and -1 for anything else."""
    return np.array([*map(_meaning, cells.distinct.values)], np.float64)


def read_indicator(name: str, cells: Cells, remedy: str = _REMEDY) -> np.ndarray:
    """0, 1 or NaN as float64 (rows)."""
    distinct = cells.distinct
    values = indicator_values(cells)[distinct.index]
    if (is_bad := values < 0).any():
        value = distinct.values[distinct.index[is_bad.argmax()]]
        refuse_target_rows(name, is_bad, f"holds {shown(value)}", remedy)
    return values


def check_missing_labels(names: Sequence[str], y: np.ndarray) -> None:
    """Where people tick only what applies, a blank means 0."""
    for name, values in zip(names, y.T, strict=True):
        remedy = "It has no 0 either. Write 0 where it does not apply: a gap means unknown."
        refuse_target_rows(name, np.isnan(values) & (0 not in values), "is missing", remedy)


def _meaning(value: Any) -> float:
    word = "" if is_null(value) else str(value).strip().lower()
    return _WORDS.get(word, np.nan if word in MISSING_WORDS else -1)


class Tags(NamedTuple):
    name: str  # of their column
    rows: list[Any]  # each a collection of tags, or None

    def take(self, rows: np.ndarray | None) -> "Tags":
        return self if rows is None else self._replace(rows=[self.rows[row] for row in rows])

    def labels(self) -> tuple[str, ...]:
        found = {exact_level(tag) for row in self.rows if row is not None for tag in row} - {""}
        if not 2 <= len(found) <= MAX_CLASSES:
            raise ValueError(
                f"The target {self.name!r} has {len(found):,} different tag(s), but a multilabel "
                f"model takes 2 to {MAX_CLASSES:,}. Check that it is the right column."
            )
        return tuple(sorted(found, key=lambda tag: (len(tag) * tag.isdecimal(), tag)))

    def indicators(self, labels: Sequence[str]) -> np.ndarray:
        """0 or 1 as float64 (rows, labels)."""
        is_missing = np.array([row is None for row in self.rows], bool)
        refuse_target_rows(self.name, is_missing, "is missing", "Write [] for a row without tags.")
        index, values = LevelIndex(labels), np.zeros((len(self.rows), len(labels)))
        unseen = set()
        for at, row in enumerate(self.rows):
            for tag in filter(None, map(exact_level, row)):
                if (code := index.find(tag)) == UNSEEN:
                    unseen.add(tag)
                else:
                    values[at, code] = 1
        if unseen:
            warnings.warn(
                f"The target {self.name!r} has tags that the model lacks, and that are left out: "
                f"{listing(sorted(unseen))}. To learn them, fit anew.",
                stacklevel=2,
            )
        return values


def read_tags(y: Any, is_expected: bool) -> Tags | None:
    """None unless each cell of `y` is a collection of tags, or the text of a list of them.

    Python lists of one length are rather the rows of a table, unless tags are expected or some
    word comes at several positions.
    """
    name, column = only_column(y, "y")
    cells, is_lists = python_values(column), isinstance(column, list | tuple)
    rows = [_as_tags(cell) for cell in cells]
    if any(row is None and exact_level(cell) for row, cell in zip(rows, cells, strict=True)):
        return None
    are_rows = is_lists and all(isinstance(cell, list | tuple | np.ndarray) for cell in cells)
    is_matrix = are_rows and len(set(map(len, cells))) == 1 and not _are_tags(cells, is_expected)
    return None if is_matrix else Tags(name, rows)


def _are_tags(rows: list[Any], is_expected: bool) -> bool:
    columns = [set(map(exact_level, column)) for column in zip(*rows, strict=True)]
    words = set().union(*columns)
    if not any(_meaning(word) < 0 for word in words - {""}):
        return False
    return is_expected or (isinstance(rows[0][0], str) and len(words) < sum(map(len, columns)))


def _as_tags(cell: Any) -> Any:
    """Files without lists hold them as JSON or Python writes them. [0, 18] is a label."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, list | tuple | set | frozenset | np.ndarray) else None
    if not _LIST.fullmatch(cell):
        return None
    try:
        return [json.loads(t) if t[0] == '"' else ast.literal_eval(t) for t in _TAG.findall(cell)]
    except (ValueError, SyntaxError):
        return None
