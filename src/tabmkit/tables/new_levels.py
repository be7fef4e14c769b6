"""A schema that knows what further rows bring: levels, words, a date's cycles, and columns that
were ignored. Whatever the old schema read keeps its place and its code."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from tabmkit.io.cells import Cells
from tabmkit.io.date_text import NO_DATE
from tabmkit.io.frames import as_frame
from tabmkit.io.spelling import Spelling
from tabmkit.tables.kinds.base import Column, rows_renumbered
from tabmkit.tables.kinds.category import CategoryColumn
from tabmkit.tables.kinds.date import DateColumn, cycles_in
from tabmkit.tables.kinds.text import TextColumn
from tabmkit.tables.schema import Schema, declared_positions, infer_column
from tabmkit.tables.tokens import MOST_TOKENS_AFTER_UPDATES, TOKEN_TYPE, learn_vocabulary
from tabmkit.tables.typed import UNSEEN, TypedTable


def grown_schema(
    schema: Schema,
    X: Any,
    rows: np.ndarray | None = None,
    categorical_features: Any = None,
    text_features: Any = (),
) -> Schema:
    """From these `rows` of X. The other arguments are those of the fit."""
    frame, names = as_frame(X), [column.name for column in schema.columns]
    places = dict(zip((c.name for c in schema.used), schema.positions(frame), strict=True))
    if frame.has_names and schema.has_names:
        places = {name: at for at, name in enumerate(frame.names)} | places
    elif len(frame.names) == len(names):
        places = {name: at for at, name in enumerate(names)} | places
    categories, texts = (
        declared_positions(f, names) for f in (categorical_features, text_features)
    )
    columns = list(schema.columns)
    for position, column in enumerate(schema.columns):
        if (at := places.get(column.name)) is None or column.kind == "number":
            continue
        _, cells, spelling = frame.column(at).take(rows)
        with rows_renumbered(rows):
            new = _grown(column, cells, spelling)
            if column.kind == "ignored":
                kinds = {"as_category": position in categories}
                is_text = None if text_features is None else position in texts
                new = infer_column(column.name, cells, spelling, as_text=is_text, **kinds)
        columns[position] = column if new.kind == "ignored" else new
    return schema.with_columns(columns, older=schema)


def _grown(column: Column, cells: Cells, spelling: Spelling) -> Column:
    if isinstance(column, CategoryColumn):
        return column.with_new_levels(cells.distinct, spelling)
    if isinstance(column, TextColumn):
        tokens = dict.fromkeys([*column.tokens, *learn_vocabulary(cells.distinct.values)])
        return replace(column, tokens=tuple(tokens)[:MOST_TOKENS_AFTER_UPDATES])
    if isinstance(column, DateColumn):
        moments = column.moments(cells, spelling)
        if len(present := moments[moments != NO_DATE]):
            return replace(column, cycles=tuple(dict.fromkeys(column.cycles + cycles_in(present))))
    return column


def without_new_levels(table: TypedTable, older: Schema) -> TypedTable:
    """The rows as the `older` schema reads them."""
    codes, texts = table.codes[:, : len(older.n_levels)], None
    if table.texts is not None and older.n_tokens:
        places = np.arange(MOST_TOKENS_AFTER_UPDATES)
        pairs = zip(table.texts.T, older.n_tokens, strict=False)
        texts = np.column_stack([with_tokens(cells, places < n) for cells, n in pairs])
    codes = np.where(codes < np.array(older.n_levels, np.int32), codes, UNSEEN)
    return TypedTable(table.numbers[:, : older.n_numbers], codes, texts)


def with_tokens(cells: np.ndarray, is_kept: np.ndarray) -> np.ndarray:
    """A column of `TypedTable.texts`, for a vocabulary of only these tokens."""
    tokens, size = np.frombuffer(b"".join(cells), TOKEN_TYPE), TOKEN_TYPE.itemsize
    stays = is_kept[tokens]
    joined = (is_kept.cumsum() - 1).astype(TOKEN_TYPE)[tokens[stays]].tobytes()
    ends = size * np.flatnonzero(stays).searchsorted(np.cumsum([0, *map(len, cells)]) // size)
    return np.fromiter((joined[a:b] for a, b in pairwise(ends.tolist())), object, len(cells))
