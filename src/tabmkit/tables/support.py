"""The floor on what a schema may show: no level or word that few training rows or groups hold."""

from dataclasses import replace
from typing import Any

import numpy as np

from tabmkit.io.cells import Distinct
from tabmkit.io.frames import as_frame
from tabmkit.io.spelling import MISSING_LEVEL, NO_SPELLING, fold, level_of
from tabmkit.tables.kinds.base import Column, ParsedColumn, masked
from tabmkit.tables.kinds.category import CategoryColumn
from tabmkit.tables.kinds.text import NO_WORDS, TextColumn
from tabmkit.tables.new_levels import placed, with_tokens
from tabmkit.tables.schema import Schema
from tabmkit.tables.streaming import UnsampledRows
from tabmkit.tables.tokens import TOKEN_TYPE
from tabmkit.tables.typed import UNSEEN, TypedTable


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
    columns, found = [], []
    # Only a sample with levels that occur once, or too rarely to keep, is likely to lack others.
    thin = [
        column.name
        for column in schema.used
        if unsampled
        and isinstance(column, CategoryColumn)
        and _support(table.codes[:, column.codes[0]] + 1, groups, column.n_levels[0] + 1)[1:].min()
        < max(least, 2)
    ]
    in_files = unsampled.supports(thin, least) if unsampled else {}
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
            is_kept = _support(codes + 1, groups, len(column.levels) + 1)[1:] >= least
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
            support = _support(index if rows is None else index[rows], groups, len(place) + 1)
            column = column.with_gaps(
                [w if support[place[w]] >= least else masked(w) for w in place]
            )
        columns.append(column)
        found.append(values)
    if all(new is column for new, column in zip(columns, schema.columns, strict=True)):
        return schema, table
    schema = placed(schema, columns, older)
    codes = np.empty((len(table), len(schema.n_levels)), np.int32, order="F")
    texts = np.empty((len(table), len(schema.n_tokens)), object)
    for column, values in zip(schema.columns, found, strict=True):
        for slot, each in zip(column.codes or column.texts, values, strict=True):
            (codes if column.codes else texts)[:, slot] = each
    return schema, TypedTable(table.numbers, codes, texts if schema.n_tokens else None)


def _support(index: np.ndarray, groups: np.ndarray | None, n: int) -> np.ndarray:
    """For each of `n` things, how many entries of `index` name it, or how many of their groups."""
    if groups is not None:
        index = np.unique(groups * np.int64(n) + index) % n
    return np.bincount(index, minlength=n)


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
) -> tuple[Column, list[np.ndarray]]:
    if groups is not None:
        groups = groups.repeat(np.fromiter(map(len, cells), int) // TOKEN_TYPE.itemsize)
    support = _support(np.frombuffer(b"".join(cells), TOKEN_TYPE), groups, len(column.tokens))
    is_kept = (support >= least) | (np.arange(len(support)) < n_old)
    if is_kept.all():
        return column, [cells]
    if not is_kept.any():
        return Column(name=column.name, reason=f"{NO_WORDS} to {least} rows or groups"), []
    tokens = tuple(column.tokens[at] for at in np.flatnonzero(is_kept))
    reason = f"{column.reason.partition(':')[0]}: {len(tokens):,} words, pairs and pieces"
    return replace(column, tokens=tokens, reason=reason), [with_tokens(cells, is_kept)]
