"""Any table in memory -> names, a row count, and each column's cells on demand."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from tabmkit.io.cells import (
    FIRST_CELLS,
    Cells,
    Text,
    Vectors,
    from_arrow,
    from_numpy,
    from_pandas,
    from_values,
    is_collection,
    may_be_list,
    with_pandas_types,
)
from tabmkit.io.names import check_unique, check_width
from tabmkit.io.spelling import ROWS_BEFORE_KEY, SPELLING_KEY, Spelling, load_spellings
from tabmkit.threads import run_all, run_in_slices

_STRIP_COLUMNS = 16


class RawColumn(NamedTuple):
    name: str
    cells: Cells
    spelling: Spelling

    def take(self, rows: np.ndarray | None) -> "RawColumn":
        return self if rows is None else self._replace(cells=self.cells.take(rows))


@dataclass(frozen=True)
class Frame:
    names: list[str]
    n_rows: int
    cells: Callable[[int], Cells]
    has_names: bool = True
    spellings: dict[str, Spelling] = field(default_factory=dict)
    rows_before: int = 0  # in the file, if this is one of its batches
    matrix: np.ndarray | None = None  # the table itself, if it is one array of numbers

    def column(self, position: int) -> RawColumn:
        name = self.names[position]
        return RawColumn(name, self.cells(position), self.spellings.get(name, Spelling()))

    def take(self, rows: np.ndarray) -> "Frame":
        return replace(
            self, n_rows=len(rows), cells=lambda at: self.cells(at).take(rows), matrix=None
        )

    def map_columns(self, task: Callable[[int, RawColumn], Any], positions: Sequence[int]) -> list:
        """`task(index in positions, column)` for each, on several threads if the table is large.

        This thread fetches the cells, since pandas is not safe on several, and only a strip of
        columns at a time, since they may be copies.
        """
        results = []
        for start in range(0, len(positions), _STRIP_COLUMNS):
            chosen = positions[start : start + _STRIP_COLUMNS]
            strip = list(enumerate(map(self.column, chosen), start))
            results += run_all(lambda pair: task(*pair), strip, self.n_rows * len(strip))
        return results


def count_rows(X: Any) -> int:
    return as_frame(X).n_rows


def is_pandas(value: Any, kind: str) -> bool:
    # Whoever holds a pandas object has imported pandas; nobody else should pay for it.
    return isinstance(value, getattr(sys.modules.get("pandas"), kind, ()))


def as_frame(X: Any) -> Frame:
    if isinstance(X, Frame):
        return X
    if isinstance(X, str | PathLike):
        raise ValueError(f"Expected a table, got the path {str(X)!r}. Read it with read_table.")
    if is_pandas(X, "DataFrame"):
        return _from_pandas(X)
    if hasattr(X, "tocsc"):  # before mappings, because a DOK matrix is a dict
        return _from_sparse(X)
    if isinstance(X, Mapping):
        return _from_columns(X) if X and all(map(is_collection, X.values())) else _from_records([X])
    if isinstance(X, list | tuple) and X and isinstance(with_names(X[0]), Mapping):
        return _from_records(list(map(with_names, X)))
    X = collected(X)
    if hasattr(X, "get_columns") and any(map(_is_beyond_arrow, X.get_columns())):
        return _from_columns(X.to_dict())
    if hasattr(X, "__arrow_c_stream__") and (hasattr(X, "schema") or hasattr(X, "columns")):
        return _from_arrow(X)
    return _from_array(X)


def collected(X: Any) -> Any:
    """A Polars LazyFrame is computed."""
    return X.collect() if hasattr(X, "collect_schema") and hasattr(X, "collect") else X


def with_names(values: Any) -> Any:
    """A named tuple, or a pandas Series with labels of its own, as a dict. Others stay."""
    if is_pandas(values, "Series") and values.index.tolist() != list(range(len(values))):
        check_unique(list(map(str, values.index)))
        return dict(zip(values.index, values.tolist(), strict=True))
    return values._asdict() if hasattr(values, "_asdict") else values


def is_table(X: Any) -> bool:
    """Whether it has columns, even if only one."""
    if isinstance(X, list | tuple):
        return bool(X) and (is_collection(X[0]) or isinstance(X[0], Mapping))
    if isinstance(X, Mapping) or hasattr(X, "collect_schema"):
        return True
    if hasattr(X, "__array__") and not hasattr(X, "shape") and not hasattr(X, "null_count"):
        X = np.asarray(X)
    return len(getattr(X, "shape", ())) > 1


def only_column(X: Any, default_name: str) -> tuple[str, Any]:
    """A table of one named column gives that column. Anything else stays as it is."""
    X = collected(X)
    names = list(X) if isinstance(X, Mapping) else getattr(X, "column_names", None)
    names = list(getattr(X, "columns", ())) if names is None else names
    if len(names) == 1:
        return str(names[0]), X[names[0]]
    label = getattr(X, "name", None)
    return str(label) if isinstance(label, str | int | tuple) and label != "" else default_name, X


def may_hold_lists(X: Any) -> bool:
    """Whether it is one column that starts with collections, or with text in brackets."""
    column = only_column(X, "")[1]
    is_series = len(getattr(column, "shape", ())) == 1 or hasattr(column, "to_pylist")
    if not isinstance(column, list | tuple) and (
        not is_series or is_table(column) or hasattr(column, "tocsc")
    ):
        return False
    return any(map(may_be_list, python_values(getattr(column, "iloc", column)[:FIRST_CELLS])))


def python_values(column: Any) -> list[Any]:
    for method in ("to_pylist", "to_list"):
        if hasattr(column, method):
            return list(getattr(column, method)())
    return list(column)


def as_column(argument: str, given: Any, n_rows: int | None = None) -> RawColumn:
    """An argument that holds one value for each row."""
    if is_table(given) and not hasattr(given, "tocsc"):
        frame = as_frame(given)
        if len(frame.names) != 1:
            raise ValueError(f"{argument} must be one column, but it has {len(frame.names)}.")
        name, cells, spelling = frame.column(0)
        name = name if frame.has_names else argument
    else:
        name = only_column(given, argument)[0]
        dumped = given.attrs.get(SPELLING_KEY) if is_pandas(given, "Series") else None
        cells, spelling = as_cells(name, given), load_spellings(dumped).get(name, Spelling())
    if n_rows is not None:
        check_length(argument, count_cells(cells), n_rows)
    return RawColumn(name, cells, spelling)


def count_cells(cells: Cells) -> int:
    if isinstance(cells, Vectors):
        return len(cells.lengths)
    return len(cells.array if isinstance(cells, Text) else getattr(cells, "index", cells.values))


def check_length(argument: str, length: int, n_rows: int) -> None:
    if length != n_rows:
        raise ValueError(
            f"Inconsistent numbers of samples: the table has {n_rows} rows, but {argument} has "
            f"{length} values. Give one for each row."
        )


def as_cells(name: str, column: Any) -> Cells:
    """The cells of a single column: a list, an array, or a pandas, Polars or Arrow one."""
    if isinstance(column, Cells):
        return column
    pd = sys.modules.get("pandas")
    if pd and isinstance(column, pd.Series | pd.Index | pd.api.extensions.ExtensionArray):
        return from_pandas(name, pd.Series(column))
    if _is_beyond_arrow(column):
        return from_values(name, column.to_list())
    if hasattr(column, "__arrow_c_stream__") or hasattr(column, "__arrow_c_array__"):
        import pyarrow as pa

        is_arrow = isinstance(column, pa.Array | pa.ChunkedArray)
        return from_arrow(name, column if is_arrow else pa.chunked_array(column))
    if isinstance(column, list | tuple | range):
        return from_values(name, list(column))
    values = np.asanyarray(
        column if hasattr(column, "__array__") or isinstance(column, Sequence) else None
    )
    if values.ndim != 1:
        found = f"has the shape {values.shape}" if values.ndim else f"is a {type(column).__name__}"
        raise ValueError(f"{name} must be one column, but it {found}. Give a list or an array.")
    return from_numpy(name, values)


def _is_beyond_arrow(column: Any) -> bool:
    """A Polars column that Arrow cannot take. It would get memory addresses for objects."""
    is_polars = isinstance(column, getattr(sys.modules.get("polars"), "Series", ()))
    return is_polars and str(column.dtype) in ("Object", "Int128", "UInt128")


def _named(labels: Sequence[Any], prefix: str = "") -> list[str]:
    check_width(len(labels))
    return [f"{prefix}{label!s}" for label in labels]


def _from_pandas(frame: Any) -> Frame:
    names = _named(frame.columns.tolist())
    return Frame(
        names,
        len(frame),
        lambda position: from_pandas(names[position], frame.iloc[:, position]),
        spellings=load_spellings(frame.attrs.get(SPELLING_KEY)),
    )


def _from_arrow(X: Any) -> Frame:
    import pyarrow as pa

    is_arrow = isinstance(X, pa.Table | pa.RecordBatch)
    table = with_pandas_types(X if is_arrow else pa.RecordBatchReader.from_stream(X).read_all())
    names, metadata = _named(table.schema.names), table.schema.metadata or {}
    return Frame(
        names,
        table.num_rows,
        lambda position: from_arrow(names[position], table.column(position)),
        spellings=load_spellings(metadata.get(SPELLING_KEY.encode())),
        rows_before=int(metadata.get(ROWS_BEFORE_KEY.encode(), 0)),
    )


def _from_records(records: Sequence[Any]) -> Frame:
    for row, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise ValueError(f"Row {row} is not a dict like the first. Make every row one.")
    keys = list({key: None for record in records for key in record})
    names = _named(keys)

    def cells(position: int) -> Cells:
        return from_values(names[position], [record.get(keys[position]) for record in records])

    return Frame(names, len(records), cells)


def _from_columns(mapping: Mapping[Any, Any]) -> Frame:
    names, columns = _named(list(mapping)), list(mapping.values())
    for name, column in zip(names, columns, strict=True):
        if len(column) != len(columns[0]):
            raise ValueError(
                f"Column {name!r} has {len(column)} values but {names[0]!r} has "
                f"{len(columns[0])}. Give every column one value per row."
            )
    return Frame(names, len(columns[0]), lambda at: as_cells(names[at], columns[at]))


def _from_sparse(X: Any) -> Frame:
    _check_two_dimensions(X.shape)
    names, matrix = _named(range(X.shape[1]), "x"), X.tocsc()

    def cells(position: int) -> Cells:
        stored = slice(*matrix.indptr[position : position + 2])
        column = np.zeros(matrix.shape[0], matrix.dtype)
        np.add.at(column, matrix.indices[stored], matrix.data[stored])
        return from_numpy(names[position], column)

    return Frame(names, matrix.shape[0], cells, has_names=False)


def _from_array(X: Any) -> Frame:
    if isinstance(X, list | tuple):
        array = _from_lists(X)
    else:
        array = X if np.ma.isMaskedArray(X) else np.asarray(X)
    if array.dtype.names and array.ndim == 1:
        return _from_columns({name: array[name] for name in array.dtype.names})
    _check_two_dimensions(array.shape)
    names = _named(range(array.shape[1]), "x")
    is_matrix = array.dtype.kind in "biuf" and not np.ma.isMaskedArray(array)
    column = _strip_reader(array) if is_matrix and not array.flags.f_contiguous else None

    def cells(position: int) -> Cells:
        return from_numpy(names[position], column(position) if column else array[:, position])

    return Frame(names, len(array), cells, has_names=False, matrix=array if is_matrix else None)


def _from_lists(rows: Sequence[Any]) -> np.ndarray:
    widths = [len(row) for row in rows if is_collection(row)]
    for row, width in enumerate(widths):
        if width != widths[0]:
            raise ValueError(
                f"Row {row} has {width} values but row 0 has {widths[0]}. "
                "Give every row the same length, with None where a value is missing."
            )
    # As objects, because NumPy would make [1.5, "a"] text and round [2**60 + 1, 0.5].
    return np.array(rows, dtype=object)


def _strip_reader(array: np.ndarray) -> Callable[[int], np.ndarray]:
    """Columns of a row-major array, transposed a strip at a time to use each cache line once."""
    strips: dict[int, np.ndarray] = {}

    def column(position: int) -> np.ndarray:
        start = position - position % _STRIP_COLUMNS
        if start not in strips:
            strips.clear()
            source = array[:, start : start + _STRIP_COLUMNS]
            strips[start] = copy_by_blocks(source, np.empty(source.shape, array.dtype, order="F"))
        return strips[start][:, position - start]

    return column


def copy_by_blocks(source: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Copy between memory orders in blocks that fit the cache."""
    run_in_slices(lambda rows: np.copyto(out[rows].T, source[rows].T), *source.shape)
    return out


def _check_two_dimensions(shape: tuple[int, ...]) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"Expected a 2D table, got a {len(shape)}D array of shape {shape}. Reshape your data "
            "with reshape(-1, 1) if it is one feature, or reshape(1, -1) if it is one row."
        )
