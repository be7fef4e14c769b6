"""The schema: what every column is, learnt once and then used to read any table."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count, islice, pairwise
from typing import Any

import numpy as np

from tabmkit.io.cells import Cells, Distinct, Numbers, Vectors, first_values, may_be_list
from tabmkit.io.frames import Frame, RawColumn, as_frame, copy_by_blocks, is_pandas, with_names
from tabmkit.io.names import MAX_CELL_LENGTH, check_unique, locate, shown, the_columns
from tabmkit.io.spelling import SPELLING_KEY, Spelling, Unreadable, is_null
from tabmkit.tables.kinds import category, date, number, offset, text, vector
from tabmkit.tables.kinds.base import (
    CellError,
    Column,
    loaded_fields,
    rows_renumbered,
    stored_fields,
)
from tabmkit.tables.kinds.category import CategoryColumn
from tabmkit.tables.kinds.number import NumberColumn
from tabmkit.tables.kinds.text import TextColumn
from tabmkit.tables.offsets import Offsets
from tabmkit.tables.profile import NO_FENCES, fit_fences, warn_of_drift
from tabmkit.tables.trend import Trend
from tabmkit.tables.typed import HUGE, UNSEEN, TypedTable
from tabmkit.threads import run_in_slices

KINDS = {
    kind.kind: kind
    for kind in (
        Column,
        number.NumberColumn,
        date.DateColumn,
        category.CategoryColumn,
        text.TextColumn,
        vector.VectorColumn,
    )
}
# Never recognised: the user names such a column.
DECLARED_KINDS = {kind.kind: kind for kind in (offset.ExposureColumn, offset.OffsetColumn)}
KINDS |= DECLARED_KINDS
# Asked in this order. A column's type settles it without parsing every cell, so it comes early.
_RECOGNISERS = (
    category.from_versions,
    number.from_type,
    date.from_type,
    category.from_type,
    number.from_values,
    date.from_values,
)
# Up to this many rows, reading cell by cell beats setting up arrays.
_FEW_ROWS = 16


@dataclass(frozen=True)
class Schema:
    columns: tuple[Column, ...]
    has_names: bool
    fences: np.ndarray | None = field(default=None, compare=False, repr=False)  # see `fit_fences`
    trend: Trend | None = field(default=None, compare=False, repr=False)

    @cached_property
    def n_numbers(self) -> int:
        return sum(len(column.numbers) for column in self.columns)

    @cached_property
    def n_levels(self) -> tuple[int, ...]:
        pairs = (pair for c in self.columns for pair in zip(c.codes, c.n_levels, strict=True))
        return tuple(n for _, n in sorted(pairs))

    @cached_property
    def n_tokens(self) -> tuple[int, ...]:
        texts = sorted((c.texts, len(c.tokens)) for c in self.columns if isinstance(c, TextColumn))
        return tuple(n for _, n in texts)

    @cached_property
    def vectors(self) -> dict[int, int]:
        """Each vector's length, by its first place among the numbers."""
        return {c.numbers[0]: c.n_numbers for c in self.columns if c.kind == "vector"}

    @cached_property
    def plain_numbers(self) -> list[int]:
        """The places of all numbers but the vectors' elements."""
        return sorted(at for c in self.columns if c.kind != "vector" for at in c.numbers)

    @cached_property
    def used(self) -> tuple[Column, ...]:
        """The columns that a table must have."""
        return tuple(column for column in self.columns if column.kind != "ignored")

    @cached_property
    def offsets(self) -> Offsets:
        declared = {column.kind: column for column in self.columns if column.kind in DECLARED_KINDS}
        return Offsets(**declared, trend=self.trend)

    def with_columns(self, columns: Sequence[Column], older: "Schema | None" = None) -> "Schema":
        """Each gets the places in a `TypedTable` that `older` gave it, and then free ones."""
        taken = (older.n_numbers, len(older.n_levels), len(older.n_tokens)) if older else (0, 0, 0)
        free = dict(zip(("numbers", "codes", "texts"), map(count, taken), strict=True))
        placed = []
        for at, column in enumerate(columns):
            sizes = column.n_numbers, len(column.n_levels), column.n_texts
            slots: dict[str, Any] = {}
            for part, n in zip(free, sizes, strict=True):
                kept = getattr(older.columns[at], part) if older else ()
                slots[part] = (*kept, *islice(free[part], n - len(kept)))
            placed.append(replace(column, **slots))
        if (fences := self.fences) is not None:
            fences = np.vstack([fences, *[NO_FENCES] * (next(free["numbers"]) - len(fences))])
        return replace(self, columns=tuple(placed), fences=fences)

    def read(self, X: Any, *, warn: bool = True, strict: bool = False) -> TypedTable:
        """Read a table, a record or a list of records by the types learnt in training.

        `strict` refuses a level that training never saw.
        """
        if self.has_names and (is_pandas(X, "Series") or isinstance(X, tuple)):
            X = with_names(X)  # one record
        records = self._as_few_records(X)
        table = None if records is None else self._read_records(records)
        if table is not None and not (strict and UNSEEN in table.codes):
            return table
        frame = as_frame(X)
        with rows_renumbered(frame.rows_before):
            table = self._read_frame(frame, warn=warn)
            if strict:
                self._refuse_unseen(frame, table)
        if warn:
            # An exposure of 1 in every row asks for rates.
            exposure = self.offsets.exposure
            is_unit = exposure is not None and (table.numbers[:, exposure.numbers] == 1).all()
            judged = [column for column in self.used if not (is_unit and column is exposure)]
            warn_of_drift(judged, self.fences, table)
        return table

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """JSON, and each list of words as its UTF-8 bytes and the offset at which each ends."""
        entries = []
        arrays = {} if self.fences is None else {"fences": self.fences}
        for position, column in enumerate(self.columns):
            entries.append({"kind": column.kind} | stored_fields(column, without=column.word_lists))
            for name in column.word_lists:
                if words := [word.encode(errors="surrogatepass") for word in getattr(column, name)]:
                    arrays[f"{position}.{name}.text"] = np.frombuffer(b"".join(words), np.uint8)
                    ends = np.cumsum([len(word) for word in words], dtype=np.int64)
                    arrays[f"{position}.{name}.ends"] = ends
        trend, more = self.trend.to_stored() if self.trend else (None, {})
        return {"has_names": self.has_names, "columns": entries, "trend": trend}, arrays | more

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Schema":
        columns = []
        for position, entry in enumerate(stored["columns"]):
            values = loaded_fields(entry)
            kind = KINDS[values.pop("kind")]
            for name in kind.word_lists:
                if (words := arrays.get(f"{position}.{name}.text")) is not None:
                    values[name] = _words(words.tobytes(), arrays[f"{position}.{name}.ends"])
            columns.append(kind(**values))
        trend = Trend.from_stored(stored["trend"], arrays) if stored.get("trend") else None
        schema = cls(tuple(columns), stored["has_names"], arrays.get("fences"), trend)
        if schema.fences is not None and schema.fences.shape != (schema.n_numbers, 3):
            raise ValueError("the fences do not match the numeric columns")
        return schema

    def _as_few_records(self, X: Any) -> Sequence[Any] | None:
        if type(X) is dict:
            return [X]
        if type(X) is list and len(X) <= _FEW_ROWS and all(type(row) is dict for row in X):
            return X
        if self.has_names and is_pandas(X, "DataFrame") and 0 < len(X) <= _FEW_ROWS:
            names = X.columns.tolist()
            if SPELLING_KEY not in X.attrs and len(set(map(str, names))) == len(names):
                rows = X.to_numpy(dtype=object).tolist()
                return [dict(zip(names, row, strict=True)) for row in rows]
        return None

    def _read_records(self, records: Sequence[Mapping[str, Any]]) -> TypedTable | None:
        """None if anything is unusual: reading by columns then forgives it or explains it."""
        numbers: list[float] = []
        codes: list[int] = []
        try:
            for record in records:
                for column in self.used:
                    value = record[column.name]
                    if not _is_ordinary(value) and column.kind != "vector":
                        return None
                    column.append_cell(value, numbers, codes)
        except (KeyError, Unreadable):
            return None
        if not self.used or np.inf in numbers or -np.inf in numbers:
            return None
        table = TypedTable(
            np.array(numbers, np.float64).reshape(len(records), self.n_numbers),
            np.array(codes, np.int32).reshape(len(records), len(self.n_levels)),
        )
        if (order := self._order) is None:
            return table
        return TypedTable(table.numbers.take(order[0], 1), table.codes.take(order[1], 1))

    @cached_property
    def _order(self) -> list[np.ndarray] | None:
        """What sorts the columns' numbers and codes, if an update has put some at the end."""
        slots = [[s for c in self.used for s in getattr(c, part)] for part in ("numbers", "codes")]
        is_sorted = all(each == sorted(each) for each in slots)
        return None if is_sorted else [np.argsort(each) for each in slots]

    def positions(self, frame: Frame) -> list[int]:
        """Where each used column lies in `frame`."""
        names = [column.name for column in self.used]
        if frame.has_names and (self.has_names or set(names) <= set(frame.names)):
            return locate(names, frame.names)
        if len(frame.names) != len(self.columns):
            raise ValueError(
                f"X has {len(frame.names)} features, but TabM is expecting {len(self.columns)} "
                "features as input. Pass the columns of training, in the same order."
            )
        return [at for at, column in enumerate(self.columns) if column.kind != "ignored"]

    def _read_frame(self, frame: Frame, *, warn: bool) -> TypedTable:
        positions = self.positions(frame)
        numbers = np.empty((frame.n_rows, self.n_numbers), np.float64, order="F")
        codes = np.empty((frame.n_rows, len(self.n_levels)), np.int32, order="F")
        texts = np.empty((frame.n_rows, len(self.n_tokens)), object) if self.n_tokens else None
        table = TypedTable(numbers, codes, texts)
        if frame.matrix is not None and self._takes_numbers_as_they_are:
            copy_by_blocks(frame.matrix, numbers)
        else:
            frame.map_columns(
                lambda at, raw: self.used[at].fill(table, raw.cells, raw.spelling, warn=warn),
                positions,
            )
        self._replace_infinities(numbers, warn=warn)
        return table

    @cached_property
    def _takes_numbers_as_they_are(self) -> bool:
        return not self._order and all(
            type(c) is NumberColumn and not c.offset for c in self.columns
        )

    def _replace_infinities(self, numbers: np.ndarray, *, warn: bool) -> None:
        found = run_in_slices(lambda at: np.isinf(numbers[:, at]).any(axis=0), *numbers.T.shape)
        slots = set(np.flatnonzero(np.concatenate(found)).tolist())
        for slot in slots:
            np.nan_to_num(numbers[:, slot], copy=False, nan=np.nan, posinf=HUGE, neginf=-HUGE)
        if slots and warn:
            names = [column.name for column in self.used if slots.intersection(column.numbers)]
            warnings.warn(
                f"Infinity in {the_columns(names)} is read as an extreme value. Replace it with "
                "NaN if it means missing.",
                stacklevel=4,
            )

    def _refuse_unseen(self, frame: Frame, table: TypedTable) -> None:
        for column, at in zip(self.used, self.positions(frame), strict=True):
            if not isinstance(column, CategoryColumn):
                continue
            if len(rows := np.flatnonzero(table.codes[:, column.codes[0]] == UNSEEN)):
                cells = frame.cells(at).distinct
                value = cells.values[cells.index[rows[0]]]
                found = "is empty" if is_null(value) else f"holds {shown(value)}"
                remedy = (
                    "which training never saw, or too rarely to keep. "
                    "Correct the cell, or predict without strict."
                )
                raise CellError(f"Column {column.name!r} {found}", int(rows[0]), remedy)


def infer_schema(
    X: Any,
    *,
    categorical_features: Any = None,
    text_features: Any = (),
    rows: np.ndarray | None = None,
    offsets: Mapping[str, Any] | None = None,
) -> tuple[Schema, TypedTable]:
    """Decide what each column is from `rows` alone, and return those rows typed.

    `offsets` has the name or position of the "exposure" and the "offset". `text_features=None`
    recognises free text.
    """
    frame = as_frame(X)
    labels = X if isinstance(X, Mapping) else X.columns if is_pandas(X, "DataFrame") else ()
    declared = declared_positions(categorical_features, frame.names, labels)
    as_text = None
    if text_features is not None:
        as_text = declared_positions(text_features, frame.names, labels, "text_features")
    kinds = _declared_kinds(offsets or {}, frame.names, declared | (as_text or set()))
    with rows_renumbered(rows):
        return _infer(frame if rows is None else frame.take(rows), declared, as_text, kinds)


def _declared_kinds(
    offsets: Mapping[str, Any], names: list[str], taken: set[int]
) -> dict[int, str]:
    kinds = {}
    for kind, given in offsets.items():
        is_position = not isinstance(given, str) and -len(names) <= given < len(names)
        at = int(given) % len(names) if is_position else locate([str(given)], names)[0]
        if at in kinds or at in taken:
            raise ValueError(
                f"Column {names[at]!r} is the {kind}, and is given another role too. Give it one, "
                "or add a copy of the column."
            )
        kinds[at] = kind
    return kinds


def _infer(
    frame: Frame, declared: set[int], as_text: set[int] | None, kinds: dict[int, str]
) -> tuple[Schema, TypedTable]:
    shape = (frame.n_rows, len(frame.names))
    if 0 in shape:
        what = "feature" if frame.n_rows else "sample"
        raise ValueError(
            f"The table has 0 {what}(s) (shape={shape}) while a minimum of 1 is required."
        )
    check_unique(frame.names)

    parsed: dict[int, Cells] = {}  # Numbers are cheap to fetch again and costly to keep.

    def infer(at: int, raw: RawColumn) -> Column:
        if at in kinds:
            column: Column = DECLARED_KINDS[kinds[at]].declared(*raw)
        else:
            is_text = None if as_text is None else at in as_text
            column = infer_column(*raw, as_category=at in declared, as_text=is_text)
        if column.kind != "ignored" and not (column.n_numbers and isinstance(raw.cells, Numbers)):
            parsed[at] = raw.cells
        return column

    schema = Schema((), frame.has_names).with_columns(frame.map_columns(infer, range(shape[1])))
    again = replace(frame, cells=lambda at: parsed.pop(at, None) or frame.cells(at))
    table = schema._read_frame(again, warn=True)
    return replace(schema, fences=fit_fences(schema.columns, table)), table


def infer_column(
    name: str, cells: Cells, spelling: Spelling, *, as_category: bool, as_text: bool | None = False
) -> Column:
    """Decide, from the training rows alone, what a column is. `as_text=None` recognises text."""
    if as_text and as_category:
        raise ValueError(
            f"Column {name!r} is named in both text_features and categorical_features. Leave it "
            "out of one."
        )
    if as_text:
        return text.declared(name, cells)
    if as_category:
        return category.declared(name, cells, spelling)
    has_lists = isinstance(cells, Vectors) or any(map(may_be_list, first_values(cells)))
    recognisers = (vector.from_cells, *_RECOGNISERS) if has_lists else _RECOGNISERS
    columns = (recognise(name, cells, spelling) for recognise in recognisers)
    column = next(filter(None, columns), None) or category.from_values(name, cells, spelling)
    if column.kind == "ignored" and isinstance(cells, Distinct) and cells.is_categorical:
        column = date.from_values(name, cells, spelling) or column  # as R stores periods
    if as_text is None and not column.n_numbers:
        return text.from_values(name, cells) or column
    return column


def declared_names(features: Any) -> Any:
    """Booleans by name, such as `X.dtypes == object`, become the names that are true."""
    flags = with_names(features)
    if isinstance(flags, Mapping) and all(isinstance(f, bool | np.bool_) for f in flags.values()):
        return [str(name) for name, flag in flags.items() if flag]
    return features


def declared_positions(
    features: Any, names: list[str], labels: Any = (), argument: str = "categorical_features"
) -> set[int]:
    """`features` is a name, names, positions, or a boolean for each column.

    `labels` are the columns' names as the table holds them, which may be integers.
    """
    if features is None:
        return set()
    features = declared_names(features)
    entries = [features] if np.ndim(features) == 0 and not isinstance(features, set) else features
    entries = list(entries)
    if entries and all(isinstance(entry, bool | np.bool_) for entry in entries):
        if len(entries) != len(names):
            raise ValueError(
                f"{argument} has {len(entries)} booleans for {len(names)} columns. "
                "Give one for each column, or give names."
            )
        return set(np.flatnonzero(entries).tolist())
    positions, position_of = set(), {name: at for at, name in enumerate(names)}
    for entry in entries:
        if not (isinstance(entry, int | np.integer) and -len(names) <= entry < len(names)):
            positions.update(locate([str(entry)], names))
            continue
        position = int(entry) % len(names)
        if (named := position_of.get(str(entry), position)) != position:
            position = named if entry in labels else position
            warnings.warn(
                f"{argument} holds {entry}, which is both a position and the name of "
                f"another column. It is taken for column {names[position]!r}. To be sure, give "
                f"names as text, such as {str(entry)!r}.",
                stacklevel=2,
            )
        positions.add(position)
    return positions


def _is_ordinary(value: Any) -> bool:
    kind = type(value)
    if kind is float or kind is int or value is None:
        return True
    if isinstance(value, str):
        return len(value) <= MAX_CELL_LENGTH
    return not hasattr(value, "__len__") and not isinstance(value, complex)


def _words(text: bytes, ends: np.ndarray) -> tuple[str, ...]:
    if ends[-1] != len(text) or (np.diff(ends, prepend=0) < 0).any():
        raise ValueError("a list of words does not match its offsets")
    return tuple(text[a:b].decode(errors="surrogatepass") for a, b in pairwise([0, *ends.tolist()]))
