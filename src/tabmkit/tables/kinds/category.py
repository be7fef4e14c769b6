"""Columns of categories, each read as the position of its level among those of training."""

import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from tabmkit.io.cells import Cells, Distinct, Numbers, Text
from tabmkit.io.names import listing, shown
from tabmkit.io.number_text import version_minors
from tabmkit.io.spelling import MISSING_LEVEL, Spelling, Unreadable, level_of, word_beside_gaps
from tabmkit.tables.kinds.base import Column, Graph
from tabmkit.tables.levels import LevelIndex, exact_level
from tabmkit.tables.typed import UNSEEN, TypedTable

MAX_LEVELS = 200_000
# With fewer rows than this, values that never repeat say nothing about the column.
FEW_ROWS = 20
_FIRST_CELLS = 200


@dataclass(frozen=True, kw_only=True)
class CategoryColumn(Column):
    """Fills one code: the position of the cell's level in `levels`, or `UNSEEN`.

    Where levels are spelt alike, as "Aa" and "AA" are, a second code is the same for all of
    them, so that a model may learn what they share.
    """

    kind: ClassVar[str] = "category"
    word_lists: ClassVar[tuple[str, ...]] = ("levels", "folded")

    levels: tuple[str, ...] = field(repr=False)  # with "", if training had gaps
    folded: tuple[str, ...] = field(default=(), repr=False)  # `level_of` each, if some are alike
    single_share: float = 0.0  # training rows whose level occurs once: new rows will be unseen
    decimal: str | None = None  # the spelling in training, if the levels were numbers
    day_first: bool | None = None  # or dates

    def __post_init__(self) -> None:
        if len(self.folded) not in (0, len(self.levels)):
            raise ValueError("a category's folded levels do not fit the rest of the model")

    @property
    def n_levels(self) -> tuple[int, ...]:
        return tuple(len(set(words)) for words in (self.levels, self.folded) if words)

    @cached_property
    def index(self) -> LevelIndex:
        return LevelIndex(self.levels, self.decimal, self.day_first)

    def with_levels(self, levels: list[str]) -> "CategoryColumn":
        words = tuple(map(level_of, levels))
        are_alike = 1 < len(set(words)) < len(levels)
        return replace(self, levels=tuple(levels), folded=words if are_alike else ())

    def with_new_levels(self, cells: Distinct, spelling: Spelling) -> "CategoryColumn":
        """The cells that it cannot read become levels, after the old ones."""
        is_new = np.array([self.index.find(value, spelling) == UNSEEN for value in cells.values])
        if not is_new.any():
            return self
        counts, _ = _count_levels(cells.take(np.flatnonzero(is_new[cells.index])), is_named=False)
        new = [level for level, _ in counts.most_common() if level not in self.index.code_of]
        levels = (*self.levels, *new)[:MAX_LEVELS]
        folded = (*self.folded, *map(level_of, new))[:MAX_LEVELS] if self.folded else ()
        reason = f"{self.reason.partition(':')[0]}: {sum(map(bool, levels)):,} levels"
        return replace(self, levels=levels, folded=folded, reason=reason)

    def all_codes(self, codes: np.ndarray) -> list[np.ndarray]:
        """What it fills, given the codes of the levels."""
        return [codes, self._folded_codes[codes]] if self.folded else [codes]

    def append_cell(self, value: Any, numbers: list[float], codes: list[int]) -> None:
        if self._may_be_several(value):
            raise Unreadable(value, "needs a warning")
        codes.append(self.index.find(value))
        if self.folded:
            codes.append(self._folded_codes[codes[-1]])

    def fill(self, table: TypedTable, cells: Cells, spelling: Spelling, *, warn: bool) -> None:
        values, words = cells.distinct.values, spelling.gap_words
        if len(words) == 1:  # `read_table` has emptied the cells that held it, and no others.
            values = [value if exact_level(value) else words[0] for value in values]
        codes = np.array([self.index.find(value, spelling) for value in values], np.int32)
        for position, each in zip(self.codes, self.all_codes(codes), strict=True):
            table.codes[:, position] = each[cells.distinct.index]
        if warn:
            self._warn_of_lost_spellings(values, words)

    def to_onnx(self, g: Graph) -> list[str]:
        code = self.index.to_onnx(g, g.input(self.name, object, 'A category; "" if missing'))
        return [code, g("Gather", self._folded_codes, code)] if self.folded else [code]

    def is_missing(self, table: TypedTable) -> np.ndarray:
        gap = self.index.code_of.get(MISSING_LEVEL, len(self.levels))
        return table.codes[:, self.codes[0]] == gap

    @cached_property
    def _folded_codes(self) -> np.ndarray:
        """For each level, and last for `UNSEEN`."""
        code_of = {word: code for code, word in enumerate(dict.fromkeys(self.folded))}
        return np.array([*map(code_of.get, self.folded), UNSEEN], np.int64)

    def _may_be_several(self, value: Any) -> bool:
        return isinstance(value, int | float) and value in self.index.shared_numbers

    def _warn_of_lost_spellings(self, values: list[Any], words: Any) -> None:
        if numbers := list(filter(self._may_be_several, values)):
            warnings.warn(
                f"Column {self.name!r} holds the number {shown(numbers[0])}, which training "
                "spelt in several ways, as different levels. Pass the column as text.",
                stacklevel=5,
            )
        if len({self.index.find(word) for word in words}) > 1:
            warnings.warn(
                f"Column {self.name!r} held {listing(words)}, which read_table has all made "
                "missing, but which training told apart. Spell gaps as training did.",
                stacklevel=5,
            )


def declared(name: str, cells: Cells, spelling: Spelling) -> Column:
    distinct = cells.distinct
    if isinstance(cells, Numbers) and cells.is_duration:
        spans = [timedelta(seconds=value) if value == value else None for value in distinct.values]
        distinct = Distinct(spans, distinct.index)
    column = _fitted(name, distinct, "named in categorical_features", is_named=True)
    if not isinstance(column, CategoryColumn):
        return column
    decimal = None if spelling.decimal == "?" else spelling.decimal
    return replace(column, decimal=decimal, day_first=spelling.day_first)


def from_versions(name: str, cells: Cells, spelling: Spelling) -> Column | None:
    return _fitted(name, cells.distinct, "version numbers") if holds_versions(cells) else None


def holds_versions(cells: Cells) -> bool:
    """Text such as 3.1 and 3.10, which as numbers would be one."""
    if isinstance(cells, Text):
        if not version_minors(cells.array[:_FIRST_CELLS].to_pylist()):
            return False
    elif not isinstance(cells, Distinct):
        return False
    if not version_minors(cells.distinct.values):
        return False
    texts = set(map(exact_level, cells.distinct.values))
    return any(text[-2:-1] == "." and f"{text}0" in texts for text in texts)


def from_type(name: str, cells: Cells, spelling: Spelling) -> Column | None:
    if cells.distinct.is_categorical:
        return _fitted(name, cells.distinct, "a categorical type")
    if looks_like_codes(cells.distinct):
        return _fitted(name, cells.distinct, "codes written in digits")
    return None


def from_values(name: str, cells: Cells, spelling: Spelling) -> Column:
    return _fitted(name, cells.distinct, "text")


def looks_like_codes(cells: Distinct) -> bool:
    """Digits kept as text on purpose: padded like 007, or long and repeating like postcodes."""
    texts = [value.strip() for value in cells.values if isinstance(value, str)]
    digits = [text for text in texts if text.isdecimal()]
    if not digits or any(level_of(text) for text in texts if not text.isdecimal()):
        return False
    # Padding gives codes one width. A lone 05 among amounts is a slip.
    padded = [len(text) for text in digits if len(text) > 1 and text[0] == "0"]
    widths = set(padded)
    if (
        2 * sum(len(text) in widths for text in digits) >= len(digits)
        or len(padded) > len(digits) / 20
    ):
        return True
    # Text that is there only because of an "n/a", or beside real numbers, was not on purpose.
    if len(digits) < len(texts) or len(digits) < sum(map(bool, map(level_of, cells.values))):
        return False
    return np.median([len(text) for text in digits]) >= 5 and len(digits) <= len(cells.index) / 2


def _fitted(name: str, cells: Distinct, reason: str, *, is_named: bool = False) -> Column:
    counts, folded = _count_levels(cells, is_named)
    if len(counts) == 1:
        is_empty = not level_of(next(iter(counts)))
        return Column(name=name, reason="empty" if is_empty else "constant")
    n_missing = counts.pop(MISSING_LEVEL, 0)
    n_present = len(cells.index) - n_missing
    # However untidy its spelling, a level that comes again is no identifier.
    folded_counts: Counter[str] = Counter()
    for level, count in counts.items():
        folded_counts[folded[level]] += count
    singles = [level for level, count in folded_counts.items() if count == 1]
    if not is_named and n_present >= FEW_ROWS and len(singles) > n_present / 2:
        detail = f"{len(counts):,} different values in {n_present:,} rows"
        if sum(level.count(" ") for level in singles) >= 4 * len(singles):
            return Column(name=name, reason=f"free text: {detail}")
        if len(singles) > 0.9 * n_present:
            return Column(name=name, reason=f"an identifier: {detail}")
    reason = f"{reason}: {len(counts):,} level{'s' * (len(counts) > 1)}"
    if len(folded_counts) < len(counts):
        reason += f", or {len(folded_counts):,} if those spelt alike are one"
    levels = sorted(counts, key=lambda level: (folded[level], level))
    if len(levels) > MAX_LEVELS:
        kept = set(sorted(levels, key=lambda level: -counts[level])[:MAX_LEVELS])
        levels = [level for level in levels if level in kept]
        reason += f", of which the {MAX_LEVELS:,} most frequent are kept"
    n_repeated = sum(counts[level] for level in levels if counts[level] > 1)
    column = CategoryColumn(
        name=name,
        reason=reason,
        levels=(),
        missing_share=n_missing / len(cells.index),
        single_share=(n_present - n_repeated) / len(cells.index),
    )
    return column.with_levels([MISSING_LEVEL, *levels] if n_missing else levels)


def _count_levels(cells: Distinct, is_named: bool) -> tuple[Counter[str], dict[str, str]]:
    """Each level's rows, and its folded form. Words for missing are levels only if the user has
    declared the column's values, or the column tells one of them from its real gaps."""
    counts: Counter[str] = Counter()
    for value, count in zip(cells.values, cells.counts.tolist(), strict=True):
        is_declared = cells.is_categorical and isinstance(value, str)
        counts[value if is_declared else exact_level(value)] += count
    folded = {MISSING_LEVEL: MISSING_LEVEL} | {level: level_of(level) for level in counts}
    words = [level for level in counts if not folded[level]]
    # Among numbered levels, NA is a gap whatever is declared.
    has_names = any(level[:1].isalpha() for level in folded.values())
    if not cells.is_categorical and not (is_named and has_names):
        for word in set(words) - {MISSING_LEVEL, word_beside_gaps(words)}:
            counts[MISSING_LEVEL] += counts.pop(word)
    return counts, folded
