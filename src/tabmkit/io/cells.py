"""One column's cells, in one of five forms, whichever library they came from."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tabmkit.io.names import check_cell_length, shown
from tabmkit.io.spelling import is_null

# pandas' periods and intervals in Arrow, which without pandas are bare integers and pairs.
_NAME, _DETAILS = b"ARROW:extension:name", b"ARROW:extension:metadata"
_PERIOD, _INTERVAL = "pandas.period", "pandas.interval"
FIRST_CELLS = 20  # are enough to see whether a column holds lists


class NestedCellError(ValueError, TypeError):
    """A user's mistake like any other, for which scikit-learn expects a TypeError."""

    def __init__(self, name: str, found: str = "") -> None:
        message = (
            f"Column {name!r} holds {found}, but each cell of the argument must be a string, "
            "a number, a date or a list of numbers. Drop the column, or spread it over several."
        )
        super().__init__(message if found else name)  # Unpickling passes the message alone.


@dataclass
class Distinct:
    """Any Python values, each held once, so that text is parsed once per value."""

    values: list[Any]
    index: np.ndarray
    is_categorical: bool = False  # by its type, as in a pandas Categorical

    @property
    def distinct(self) -> "Distinct":
        return self

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.index, minlength=len(self.values))

    def take(self, rows: np.ndarray | slice) -> "Distinct":
        """These rows, without the values that none of them holds."""
        index = self.index[rows]
        is_used = np.bincount(index, minlength=len(self.values)) > 0
        values = [self.values[position] for position in np.flatnonzero(is_used).tolist()]
        return Distinct(values, (np.cumsum(is_used) - 1)[index], self.is_categorical)

    def first_row(self, value: object) -> int:
        position = next(i for i, each in enumerate(self.values) if each is value or each == value)
        return int(np.argmax(self.index == position))


@dataclass
class Numbers:
    """Booleans, integers or floats. Integers keep their gaps in a mask, to stay exact."""

    values: np.ndarray
    is_missing: np.ndarray | None = None
    is_duration: bool = False  # in seconds

    @cached_property
    def distinct(self) -> Distinct:
        values, index = np.unique(self.values, return_inverse=True)
        if self.is_missing is None:
            return Distinct(values.tolist(), index)
        index[self.is_missing] = len(values)
        return Distinct([*values.tolist(), None], index).take(slice(None))

    def take(self, rows: np.ndarray) -> "Numbers":
        is_missing = None if self.is_missing is None else self.is_missing[rows]
        return Numbers(self.values[rows], is_missing, self.is_duration)


@dataclass
class Moments:
    """datetime64 of any unit, in UTC if the column had a zone."""

    values: np.ndarray
    has_zone: bool = False

    @cached_property
    def distinct(self) -> Distinct:
        values, index = np.unique(self.values.astype("datetime64[us]"), return_inverse=True)
        return Distinct(values.tolist(), index)

    def take(self, rows: np.ndarray) -> "Moments":
        return Moments(self.values[rows], self.has_zone)


@dataclass
class Text:
    """An Arrow string array, which can be parsed as plain numbers without visiting Python."""

    array: Any

    @cached_property
    def distinct(self) -> Distinct:
        encoded = self.array.dictionary_encode(null_encoding="encode")
        return Distinct(encoded.dictionary.to_pylist(), np.from_dlpack(encoded.indices))

    def plain_numbers(self, kind: str = "float64") -> Numbers | None:
        """The cells as numbers of this type, if all of them are spelt as a program would."""
        numbers = cast_or_none(self.array, kind)
        return None if numbers is None else _arrow_numbers(numbers)

    def plain_moments(self) -> Moments | None:
        """The cells as dates, if all of them are in ISO form without a zone."""
        stamps = cast_or_none(self.array, "timestamp[us]")
        return None if stamps is None else Moments(_arrow_ticks(stamps, "M"))

    def take(self, rows: np.ndarray) -> "Text":
        return Text(self.array.take(rows))


@dataclass
class Vectors:
    """Lists of numbers, one after another. A missing cell is an empty one."""

    name: str
    values: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, name: str, cells: list[Any]) -> "Vectors":
        vectors = list(map(as_vector, cells))
        for cell, vector in zip(cells, vectors, strict=True):
            if vector is None:
                raise NestedCellError(name, shown(cell))
        return cls.joined(name, vectors)

    @classmethod
    def joined(cls, name: str, vectors: list[Any]) -> "Vectors":
        return cls(name, np.concatenate([[], *vectors]), np.array([*map(len, vectors)], np.intp))

    @property
    def distinct(self) -> Distinct:
        raise ValueError(f"Column {self.name!r} holds lists, where single values are expected.")

    def take(self, rows: np.ndarray) -> "Vectors":
        cells = np.split(self.values, self.lengths.cumsum()[:-1])
        return self.joined(self.name, [cells[row] for row in rows])


def as_vector(cell: Any) -> np.ndarray | None:
    """float64, and empty for a missing cell. None if it is no flat list of numbers."""
    if not isinstance(cell, list | tuple | np.ndarray):
        return np.empty(0) if not hasattr(cell, "__len__") and is_null(cell) else None
    with suppress(ValueError):
        values = np.asarray(cell)
        if values.dtype == object:
            values = np.array([np.nan if each is None else each for each in cell])
        if values.ndim == 1 and values.dtype.kind in "biuf":
            return values.astype(np.float64, copy=False)
    return None


Cells = Distinct | Numbers | Moments | Text | Vectors


def first_values(cells: Cells) -> list[Any]:
    """Of text or Python values; none for the other forms."""
    if isinstance(cells, Text):
        return cells.array.drop_null()[:FIRST_CELLS].to_pylist()
    return cells.values[:FIRST_CELLS] if isinstance(cells, Distinct) else []


def is_collection(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | Mapping)


def may_be_list(cell: Any) -> bool:
    return cell.lstrip()[:1] == "[" if isinstance(cell, str) else is_collection(cell)


def from_values(name: str, values: list[Any]) -> Cells:
    if values and type(values[0]) is float and set(map(type, values)) == {float}:
        return Numbers(np.array(values))
    try:
        positions = {value: position for position, value in enumerate(dict.fromkeys(values))}
    except TypeError:
        return Vectors.of(name, values)
    kinds = set(map(type, positions))
    if any(issubclass(kind, complex | np.complexfloating) for kind in kinds):
        raise _complex_error(name)
    if kinds & {str, bytes}:
        check_cell_length(name, max(len(v) for v in positions if isinstance(v, str | bytes)))
    index = np.fromiter(map(positions.__getitem__, values), np.intp, len(values))
    return Distinct(list(positions), index)


def from_numpy(name: str, values: np.ndarray) -> Cells:
    if np.ma.isMaskedArray(values):
        return from_values(name, values.tolist())
    kind = values.dtype.kind
    if kind in "biuf":
        return Numbers(values)
    if kind == "M":
        return Moments(values)
    if kind == "m":
        return Numbers(values / np.timedelta64(1, "s"), is_duration=True)
    if kind == "c":
        raise _complex_error(name)
    return from_values(name, values.tolist())


def from_pandas(name: str, series: Any) -> Cells:
    import pandas as pd

    dtype = series.dtype
    if isinstance(dtype, np.dtype):
        return from_numpy(name, series.to_numpy())
    if isinstance(dtype, pd.CategoricalDtype):
        values = [None, *dtype.categories.tolist()]
        return Distinct(values, series.array.codes.astype(np.intp) + 1, True).take(slice(None))
    if isinstance(dtype, pd.PeriodDtype):
        return Moments(series.dt.to_timestamp().to_numpy())
    if isinstance(dtype, pd.SparseDtype | pd.IntervalDtype):
        return from_numpy(name, np.asarray(series))
    import pyarrow as pa

    return from_arrow(name, pa.array(series))


def from_arrow(name: str, array: Any) -> Cells:
    import pyarrow as pa

    kind = array.type
    if is_pandas_type(kind):
        return from_pandas(name, as_series(array))
    if pa.types.is_run_end_encoded(kind):
        import pyarrow.compute as pc

        return from_arrow(name, pc.run_end_decode(array))
    of_numbers = pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null
    if "list" in str(kind).partition("<")[0] and any(test(kind.value_type) for test in of_numbers):
        array = _whole(array)
        lengths = _arrow_numbers(array.value_lengths().fill_null(0)).values
        return Vectors(name, _arrow_numbers(array.flatten().cast("float64")).values, lengths)
    if pa.types.is_nested(kind):
        raise NestedCellError(name, f"values of type {kind}")
    if pa.types.is_dictionary(kind):
        cells = from_arrow(name, _decoded(array)).distinct
        return Distinct(cells.values, cells.index, is_categorical=True)
    if is_arrow_text(kind):
        return Text(_checked_text(name, _whole(array.cast(pa.large_string()))))
    array = _whole(array)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return _arrow_numbers(array)
    if pa.types.is_boolean(kind):
        numbers = _arrow_numbers(array.cast(pa.uint8()))
        return Numbers(numbers.values.astype(bool), numbers.is_missing)
    if pa.types.is_date(kind):
        return from_arrow(name, array.cast(pa.timestamp("ms")))
    if pa.types.is_timestamp(kind):
        return Moments(_arrow_ticks(array, "M"), has_zone=kind.tz is not None)
    if pa.types.is_duration(kind):
        return from_numpy(name, _arrow_ticks(array, "m"))
    return from_values(name, array.to_pylist())


def is_arrow_text(kind: Any) -> bool:
    return str(kind) in ("string", "large_string", "string_view")


def cast_or_none(texts: Any, kind: str) -> Any:
    try:
        texts[:64].cast(kind)  # A failing cast is slow, so a few cells are tried first.
        return texts.cast(kind)
    except ValueError:
        return None


def _decoded(array: Any) -> Any:
    import pyarrow as pa

    kind = array.type
    plain = pa.large_string() if is_arrow_text(kind.value_type) else kind.value_type
    return array.cast(pa.dictionary(kind.index_type, plain)).cast(plain)


def _whole(array: Any) -> Any:
    if not hasattr(array, "chunks"):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def _checked_text(name: str, array: Any) -> Any:
    if len(array):
        ends = np.frombuffer(array.buffers()[1], np.int64, len(array) + 1, 8 * array.offset)
        check_cell_length(name, int(np.diff(ends).max()))
    return array


def _arrow_numbers(array: Any) -> Numbers:
    # Read from the buffers, because Arrow's own `to_numpy` imports pandas.
    spelt = str(array.type)
    dtype = np.dtype({"halffloat": "f2", "float": "f4", "double": "f8"}.get(spelt, spelt))
    if not len(array):
        return Numbers(np.empty(0, dtype))
    values = np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    if not array.null_count:
        return Numbers(values)
    is_missing = np.from_dlpack(array.is_null().cast("uint8")).astype(bool)
    if dtype.kind == "f":
        return Numbers(np.where(is_missing, np.nan, values))
    return Numbers(values, is_missing)


def _arrow_ticks(array: Any, numpy_kind: str) -> np.ndarray:
    ticks = _arrow_numbers(array.view("int64"))
    values = ticks.values.astype(f"{numpy_kind}8[{array.type.unit}]")
    if ticks.is_missing is not None:
        values[ticks.is_missing] = "NaT"
    return values


def _complex_error(name: str) -> ValueError:
    return ValueError(
        f"Complex data not supported: split column {name!r} into its real and imaginary parts."
    )


def is_pandas_type(kind: Any) -> bool:
    """Also for a category of them."""
    stored = getattr(kind, "value_type", kind) if hasattr(kind, "index_type") else kind
    return getattr(stored, "extension_name", "") in (_PERIOD, _INTERVAL)


def as_series(column: Any) -> Any:
    """As `to_pandas`, which would leave the levels of a category bare."""
    if not hasattr(column.type, "index_type"):
        return column.to_pandas()
    import pandas as pd

    # By codes, because intervals of integers have no way to be missing.
    parts = [
        pd.Categorical.from_codes(
            part.indices.fill_null(-1).to_numpy(), part.dictionary.to_pandas(), part.type.ordered
        )
        for part in (column.chunks or [_whole(column)] if hasattr(column, "chunks") else [column])
    ]
    return pd.concat(map(pd.Series, parts), ignore_index=True).astype("category")


def with_pandas_types(table: Any) -> Any:
    """Arrow knows these types only once pandas has used them. Until then, fields carry a note."""
    for position, field in enumerate(table.schema):
        notes = field.metadata or {}
        if notes.get(_NAME, b"").decode() in (_PERIOD, _INTERVAL):
            column = _pandas_typed(table.column(position), json.loads(notes[_DETAILS]))
            table = table.set_column(position, field.name, column)
    return table


def _pandas_typed(column: Any, details: dict[str, str]) -> Any:
    import pandas as pd
    import pyarrow as pa

    array = _whole(column)
    if pa.types.is_dictionary(array.type):
        return pa.DictionaryArray.from_arrays(
            array.indices, _pandas_typed(array.dictionary, details), ordered=array.type.ordered
        )
    if isinstance(array.type, pa.BaseExtensionType):
        return array
    if "freq" in details:
        dtype = pd.PeriodDtype(details["freq"])
    else:
        dtype = pd.IntervalDtype(array.type[0].type.to_pandas_dtype(), details["closed"])
    return pa.array(pd.array([], dtype)).type.wrap_array(array)
