"""Columns of free text, each cell read as the tokens that it shares with training."""

import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tabmkit.io.cells import Cells, Distinct, Moments, Numbers
from tabmkit.io.spelling import Spelling, Unreadable
from tabmkit.tables.kinds.base import Column, Graph
from tabmkit.tables.kinds.category import FEW_ROWS
from tabmkit.tables.onnx_tokens import onnx_tokens
from tabmkit.tables.tokens import (
    MOST_TOKENS_AFTER_UPDATES,
    UNSPACED,
    find_tokens,
    is_missing,
    learn_vocabulary,
)
from tabmkit.tables.typed import TypedTable

# Names, and identifiers such as "Order No 17", have fewer words.
_LEAST_WORDS = 3
NO_WORDS = "text without a word in common"
# A value in this share of the rows is boilerplate, such as "No comment given".
_BOILERPLATE_SHARE = 0.02
_LEAST_WRITTEN_SHARE = 0.1
_JUDGED_CELLS, _JUDGED_CHARACTERS = 200, 200


@dataclass(frozen=True, kw_only=True)
class TextColumn(Column):
    """Fills one column of `TypedTable.texts`. A cell that holds no known token is a gap."""

    kind: ClassVar[str] = "text"
    word_lists: ClassVar[tuple[str, ...]] = ("tokens",)
    n_texts: ClassVar[int] = 1

    tokens: tuple[str, ...] = field(repr=False)

    def __post_init__(self) -> None:
        if not 0 < len(self.tokens) <= MOST_TOKENS_AFTER_UPDATES:
            raise ValueError("a text column's tokens do not fit the rest of the model")

    def append_cell(self, value: Any, numbers: list[float], codes: list[int]) -> None:
        raise Unreadable(value, "is read as a column")

    def fill(self, table: TypedTable, cells: Cells, spelling: Spelling, *, warn: bool) -> None:
        assert table.texts is not None
        found = [find_tokens(value, self._position_of) for value in cells.distinct.values]
        table.texts[:, self.texts[0]] = np.array(found, object)[cells.distinct.index]

    def to_onnx(self, g: Graph) -> list[str]:
        return [onnx_tokens(g, g.input(self.name, object, 'Text; "" if missing'), self.tokens)]

    def is_missing(self, table: TypedTable) -> np.ndarray:
        assert table.texts is not None
        return table.texts[:, self.texts[0]] == b""

    @cached_property
    def _position_of(self) -> dict[str, int]:
        return {token: position for position, token in enumerate(self.tokens)}


def declared(name: str, cells: Cells) -> Column:
    if column := _fitted(name, cells.distinct, "named in text_features"):
        return column
    warnings.warn(
        f"Column {name!r} is named in text_features, but no two of its values share a word or a "
        "piece of one, so it is ignored. To read each value whole, name it in "
        "categorical_features instead.",
        stacklevel=2,
    )
    return Column(name=name, reason=NO_WORDS)


def from_values(name: str, cells: Cells) -> Column | None:
    """Free text has several words to a cell, and most cells occur once or are boilerplate."""
    if isinstance(cells, Numbers | Moments):
        return None
    distinct = cells.distinct
    singles = np.flatnonzero(distinct.counts == 1)
    judged = [distinct.values[at] for at in _spread(singles)]
    if not judged or np.mean(list(map(_count_words, judged))) < _LEAST_WORDS:
        return None
    is_present = np.array([not is_missing(value) for value in distinct.values])
    n_present = distinct.counts[is_present].sum()
    n_written = distinct.counts[is_present & ~_is_boilerplate(distinct)].sum()
    least = min(n_present / 2, max(0.8 * n_written, _LEAST_WRITTEN_SHARE * n_present, FEW_ROWS))
    if n_present < FEW_ROWS or len(singles) <= least:
        return None
    return _fitted(name, distinct, "free text")


def _is_boilerplate(cells: Distinct) -> np.ndarray:
    return cells.counts >= max(_BOILERPLATE_SHARE * len(cells.index), FEW_ROWS / 2)


def _count_words(value: Any) -> float:
    """Those without digits. Where there are no spaces, two characters count as a word."""
    text = value[:_JUDGED_CHARACTERS] if isinstance(value, str) else ""
    words = UNSPACED.sub(" ", text).split()
    n_spaced = sum(any(map(str.isalpha, w)) and not any(map(str.isdigit, w)) for w in words)
    return n_spaced + sum(map(len, UNSPACED.findall(text))) / 2


def _fitted(name: str, cells: Distinct, reason: str) -> TextColumn | None:
    # A word must be in several of these, and boilerplate's may be in no other cell.
    common = [cells.values[at] for at in np.flatnonzero(_is_boilerplate(cells))]
    tokens = tuple(learn_vocabulary(cells.values + common * (2 + len(cells.values) // 500)))
    if not tokens:
        return None
    reason = f"{reason}: {len(tokens):,} words, pairs and pieces"
    column = TextColumn(name=name, reason=reason, tokens=tokens)
    found = [find_tokens(cells.values[at], column._position_of) for at in _spread(cells.index)]
    return replace(column, missing_share=found.count(b"") / len(found))


def _spread(positions: np.ndarray) -> np.ndarray:
    return positions[:: len(positions) // _JUDGED_CELLS + 1]
