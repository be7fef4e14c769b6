"""Thins out a schema's levels and words: untidy spellings, and what too few rows or groups hold."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from tabmkit.io.cells import Distinct
from tabmkit.io.frames import as_frame
from tabmkit.io.spelling import MISSING_LEVEL, MISSING_WORDS, NO_SPELLING, fold, level_of
from tabmkit.tables.kinds.base import Column, ParsedColumn, masked
from tabmkit.tables.kinds.category import CategoryColumn
from tabmkit.tables.kinds.text import NO_WORDS, TextColumn
from tabmkit.tables.new_levels import with_tokens
from tabmkit.tables.profile import count_support
from tabmkit.tables.schema import Schema
from tabmkit.tables.streaming import UnsampledRows
from tabmkit.tables.tokens import TOKEN_TYPE
from tabmkit.tables.typed import UNSEEN, TypedTable

Change = tuple[Column, list[np.ndarray]]  # a column, and its codes or texts

# How often untidy spellings stay apart by chance. That costs little, unlike a wrong merge.
_SIGNIFICANCE = 0.02
_MOST_OUTPUTS = 10


def merge_untidy_levels(
    schema: Schema, table: TypedTable, y_encoded: np.ndarray
) -> tuple[Schema, TypedTable]:
    """Reads "Red" and "RED" as one level, unless the target tells such spellings apart.

    Kept apart, they would split a level's rows among rarer levels, which costs accuracy. Only the
    commonest spelling stays a level, which the others then match loosely.
    """
    changes = {
        at: _merged(column, table.codes[:, column.codes[0]], y_encoded)
        for at, column in enumerate(schema.columns)
        if isinstance(column, CategoryColumn) and column.folded
    }
    return _rebuilt(schema, table, changes)


def _merged(column: CategoryColumn, codes: np.ndarray, y_encoded: np.ndarray) -> Change:
    spellings = defaultdict(list)
    for code, level in enumerate(column.levels):
        spellings[fold(level)].append(code)
    groups = [alike for word, alike in spellings.items() if alike[1:] and _may_be_untidy(word)]
    if not groups or _differ(groups, codes, len(column.levels), y_encoded):
        return column, column.all_codes(codes)
    counts = np.bincount(codes[codes >= 0], minlength=len(column.levels))
    commonest = np.arange(len(column.levels))
    for group in groups:
        commonest[group] = group[counts[group].argmax()]
    kept, new_codes = np.unique(commonest, return_inverse=True)
    counts = np.bincount(new_codes, counts)
    merged = column.with_levels([column.levels[code] for code in kept])
    merged = replace(
        merged,
        reason=f"{column.reason.partition(':')[0]}: {sum(map(bool, merged.levels)):,} levels, "
        f"{len(groups):,} of them spelt in several ways that the target does not tell apart",
        single_share=min(column.single_share, np.count_nonzero(counts == 1) / len(codes)),
    )
    return merged, merged.all_codes(np.append(new_codes, UNSEEN)[codes])


def _may_be_untidy(word: str) -> bool:
    """Case commonly counts in short codes, such as the genotypes Aa and AA."""
    return word == "no" or (sum(map(str.isalpha, word)) > 2 and word not in MISSING_WORDS)


def _differ(
    groups: list[list[int]], codes: np.ndarray, n_levels: int, y_encoded: np.ndarray
) -> bool:
    """A Kruskal-Wallis test among each group's spellings, and of all groups together."""
    from scipy.special import chdtrc  # here, so that prediction does not import SciPy

    group_of = np.full(n_levels + 1, -1)
    for index, members in enumerate(groups):
        group_of[members] = index
    rows = np.flatnonzero(group_of[codes] >= 0)
    level, group = codes[rows], group_of[codes[rows]]
    n_in_level, n_in_group = np.bincount(level), np.bincount(group)
    freedom = np.array([len(members) - 1 for members in groups])
    if y_encoded.ndim == 1:
        commonest = np.argsort(-np.bincount(y_encoded[rows]))[:_MOST_OUTPUTS]
        outputs = [y_encoded[rows] == label for label in commonest]
    else:
        outputs = [np.sort(y).searchsorted(y) for y in y_encoded[rows, :_MOST_OUTPUTS].T]
    for y in outputs:
        centred = y - (np.bincount(group, y) / n_in_group)[group]
        level_means = np.bincount(level, centred)[level] / n_in_level[level]
        between, total = np.bincount(group, level_means**2), np.bincount(group, centred**2)
        statistics = (n_in_group - 1) * between / np.maximum(total, 1e-9)
        of_any = chdtrc(freedom, statistics).min() * len(groups)
        of_all = chdtrc(freedom[total > 1e-9].sum() or 1, statistics.sum())
        if min(of_any, of_all) * len(outputs) < _SIGNIFICANCE:
            return True
    return False


def with_support(
    schema: Schema,
    table: TypedTable,
    X: Any,
    rows: np.ndarray | None,
    groups: np.ndarray | None,
    least: int,
    older: Schema | None = None,
    unsampled: UnsampledRows | None = None,
) -> tuple[Schema, TypedTable]:
    """Drops what fewer than `least` rows or groups hold, and reads the table as the model will.

    `table` holds these `rows` of X. What an `older` schema has stays. If they are a sample,
    the `unsampled` rows count too, and bring their levels.
    """
    changes = {}
    in_files = unsampled.supports(_thin(schema, table, groups, least), least) if unsampled else {}
    for at, column in enumerate(schema.columns):
        old = older and older.columns[at]
        values: list[np.ndarray] = []
        if isinstance(column, CategoryColumn):
            codes, n_old = table.codes[:, column.codes[0]], len(getattr(old, "levels", ()))
            common = []
            if counts := in_files.get(column.name):
                cells = Distinct(
                    [*counts], np.arange(len(counts)).repeat(np.minimum([*counts.values()], least))
                )
                column = replace(column.with_new_levels(cells, NO_SPELLING), single_share=0)
                common = [column.index.find(value) for value, n in counts.items() if n >= least]
            is_kept = _level_support(column, table, groups) >= least
            is_kept[[code for code in common if code != UNSEEN]] = True
            is_kept[:n_old] = True
            column, values = _without_levels(column, codes, is_kept, least, bool(n_old or counts))
            if old and not n_old and not any(column.levels):
                column, values = old, []
        elif isinstance(column, TextColumn):
            assert table.texts is not None
            words, n_old = table.texts[:, column.texts[0]], len(getattr(old, "tokens", ()))
            column, values = _without_tokens(column, words, groups, least, n_old)
        elif isinstance(column, ParsedColumn) and column.gaps and not (old and old.numbers):
            frame = as_frame(X)
            distinct = frame.cells(schema.positions(frame)[schema.used.index(column)]).distinct
            place = {word: place for place, word in enumerate(column.gaps, 1)}
            index = np.array([place.get(level_of(v), 0) for v in distinct.values])[distinct.index]
            support = count_support(index if rows is None else index[rows], groups, len(place) + 1)
            column = column.with_gaps(
                [w if support[place[w]] >= least else masked(w) for w in place]
            )
        changes[at] = column, values
    return _rebuilt(schema, table, changes, older)


def _thin(schema: Schema, table: TypedTable, groups: np.ndarray | None, least: int) -> list[str]:
    """Only a sample with levels that occur once, or too rarely to keep, may well lack others."""
    categories = [column for column in schema.used if isinstance(column, CategoryColumn)]
    return [
        column.name
        for column in categories
        if _level_support(column, table, groups).min() < max(least, 2)
    ]


def _level_support(column: CategoryColumn, table: TypedTable, groups: Any) -> np.ndarray:
    return count_support(table.codes[:, column.codes[0]] + 1, groups, len(column.levels) + 1)[1:]


def _rebuilt(
    schema: Schema, table: TypedTable, changes: dict[int, Change], older: Schema | None = None
) -> tuple[Schema, TypedTable]:
    """With the columns at these positions replaced, and their codes or texts."""
    if all(new is schema.columns[at] for at, (new, _) in changes.items()):
        return schema, table
    columns, contents = [], []
    for at, column in enumerate(schema.columns):
        source: Any = table.codes if column.codes else table.texts
        own = [source[:, slot] for slot in column.codes or column.texts]
        column, values = changes.get(at, (column, own))
        columns.append(column)
        contents.append(values)
    schema = schema.with_columns(columns, older)
    codes = np.empty((len(table), len(schema.n_levels)), np.int32, order="F")
    texts = np.empty((len(table), len(schema.n_tokens)), object)
    for column, values in zip(schema.columns, contents, strict=True):
        for slot, each in zip(column.codes or column.texts, values, strict=True):
            (codes if column.codes else texts)[:, slot] = each
    return schema, TypedTable(table.numbers, codes, texts if schema.n_tokens else None)


def _without_levels(
    column: CategoryColumn, codes: np.ndarray, is_kept: np.ndarray, least: int, is_old: bool
) -> tuple[CategoryColumn, list[np.ndarray]]:
    if MISSING_LEVEL in column.index.code_of:
        is_kept[column.index.code_of[MISSING_LEVEL]] = True
    if is_kept.all():
        return column, column.all_codes(codes)
    kept = np.flatnonzero(is_kept)
    # With no level left it stays an input, so that programs which pass it go on working.
    new = column.with_levels([column.levels[code] for code in kept] or [MISSING_LEVEL])
    if is_old:  # Its number of codes is the old model's.
        new = replace(new, folded=column.folded and tuple(column.folded[code] for code in kept))
    new_codes = np.append(np.where(is_kept, is_kept.cumsum() - 1, UNSEEN), UNSEEN)
    folded = set(map(fold, new.levels))
    for code in np.flatnonzero(~is_kept).tolist():
        # A dropped level may be another spelling of a kept one. Most cannot, and a search is slow.
        if (level := column.levels[code])[:1].isdigit() or fold(level) in folded:
            new_codes[code] = new.index.find(level)
    codes = new_codes[codes]
    n_left = sum(map(bool, new.levels))
    reason = f"{column.reason}, of which {n_left:,} have the min_support of {least}"
    share = max(column.single_share, float(np.mean(codes == UNSEEN)))
    return replace(new, reason=reason, single_share=share), new.all_codes(codes)


def _without_tokens(
    column: TextColumn, cells: np.ndarray, groups: np.ndarray | None, least: int, n_old: int
) -> Change:
    if groups is not None:
        groups = groups.repeat(np.fromiter(map(len, cells), int) // TOKEN_TYPE.itemsize)
    support = count_support(np.frombuffer(b"".join(cells), TOKEN_TYPE), groups, len(column.tokens))
    is_kept = (support >= least) | (np.arange(len(support)) < n_old)
    if is_kept.all():
        return column, [cells]
    if not is_kept.any():
        return Column(name=column.name, reason=f"{NO_WORDS} to {least} rows or groups"), []
    tokens = tuple(column.tokens[at] for at in np.flatnonzero(is_kept))
    reason = f"{column.reason.partition(':')[0]}: {len(tokens):,} words, pairs and pieces"
    return replace(column, tokens=tokens, reason=reason), [with_tokens(cells, is_kept)]
