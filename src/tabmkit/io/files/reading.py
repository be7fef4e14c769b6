"""Read a table from a file: whole, as a pandas frame, or in batches of Arrow tables."""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import IO, TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from tabmkit.io.cells import as_series, is_pandas_type
from tabmkit.io.files.arff import read_arff
from tabmkit.io.files.arrays import text_array
from tabmkit.io.files.columnar import read_columnar
from tabmkit.io.files.conversion import converted
from tabmkit.io.files.delimited import find_delimiter, read_delimited
from tabmkit.io.files.folders import Paths, find_files, find_partitions
from tabmkit.io.files.json_lines import read_json
from tabmkit.io.files.several import SameColumns, joined
from tabmkit.io.files.sources import Source, open_source
from tabmkit.io.files.survey import survey
from tabmkit.io.spelling import SPELLING_KEY, UNNAMED, Spelling, annotated, dump_spellings, fold

if TYPE_CHECKING:
    import pandas as pd

# Formats whose cells have no types of their own, or only some.
_UNTYPED = ("csv", "tsv", "xlsx")


def read_table(
    source: Paths | IO[Any],
    *,
    encoding: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
) -> "pd.DataFrame":
    """Read CSV, TSV, Parquet, Feather, JSON Lines, Excel or ARFF, compressed or not.

    Text becomes numbers, booleans and dates where every cell of a column has one reading. Other
    columns, such as "007" or a lone 03/04/2025, stay text, and a model reads them as in training.

    Parameters
    ----------
    source : str, path, list of them, or open file
        The file; "-" is standard input. A list, a folder or a pattern, such as "parts/*.csv",
        reads files with the same columns as one table. Their folders, if named like
        "region=north", become columns.
    encoding : str, optional
        The encoding of a text file, such as "cp1252". The default is UTF-8.
    decimal : {".", ","}, optional
        The decimal mark, for a file whose numbers leave it open.
    day_first : bool, optional
        Whether 03/04/2025 is 3 April, for a file whose dates leave it open.

    Returns
    -------
    pandas.DataFrame
        Its `attrs` hold the file's decimal mark and day order, for `fit` and `predict`.

    Raises
    ------
    FileNotFoundError
        If there is no such file.
    ValueError
        If the file is damaged or is no table. The message names the cause.
    """
    files = TableFiles(source, encoding, decimal, day_first)
    return files.frame(list(files.batches()))


def read_batches(
    source: Paths | IO[Any],
    *,
    encoding: str | None = None,
    decimal: str | None = None,
    day_first: bool | None = None,
) -> Generator[pa.Table, None, None]:
    """Read a file for prediction, a few megabytes at a time, without importing pandas.

    Yields at least one Arrow table (without rows, if the file has none), all with the same
    columns. Text stays text, for `Schema.read` to read as in training; each batch's metadata
    tells it the file's decimal mark and day order. `batch.select([name])` keeps that metadata,
    so pass a target to `Target.read` in that form. The options are those of `read_table`.
    """
    files = TableFiles(source, encoding, decimal, day_first)
    # A model trained on a folder needs its columns for a single file of it too.
    files.partitions = find_partitions(files.sources)
    yield from files.annotated_batches()


class TableFiles:
    """One file, or several with the same columns. What it knows of them, it learns by reading."""

    def __init__(
        self, source: Any, encoding: str | None, decimal: str | None, day_first: bool | None
    ) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f'The decimal mark must be "." or ",", not {decimal!r}.')
        if day_first is not None and not isinstance(day_first, bool):
            raise ValueError(f"day_first must be True, False or None, not {day_first!r}.")
        self.sources = find_files(source)
        is_one_file = len(self.sources) == 1 and source in (self.sources, self.sources[0])
        self.partitions = [{}] if is_one_file else find_partitions(self.sources)
        self.from_folders: set[str] = set()  # the columns that the files themselves lack
        self.encoding, self.decimal, self.day_first = encoding, decimal, day_first
        self.weights = ""  # if set, the name of a column for the weights of ARFF rows
        self.delimiter, self.is_untyped = "", False  # of the file that was opened last
        self.labels: list[str] = []
        self.starts: list[int] = []  # how many rows come before each file

    def batches(self) -> Generator[pa.Table, None, None]:
        """At least one from each file, with text left as text."""
        self.labels, self.starts, n_rows = [], [], 0
        columns = None
        for source, partition in zip(self.sources, self.partitions, strict=True):
            # Windows cannot remove a temporary copy while its reader has it open.
            with open_source(source, self.encoding) as file, closing(self._read(file)) as batches:
                self.is_untyped = file.format in _UNTYPED
                self.labels.append(file.label)
                self.starts.append(n_rows)
                kind = f"text separated by {self.delimiter!r}" if self.delimiter else file.format
                for batch in batches:
                    n_rows += batch.num_rows
                    batch = self._with_partition(batch, partition)
                    if len(self.sources) > 1:
                        columns = columns or SameColumns(batch, file.label, kind)
                        batch = columns.conform(batch, file.label, kind)
                    yield batch

    def annotated_batches(self) -> Generator[pa.Table, None, None]:
        """As `read_batches` describes them."""
        spellings, n_rows = "", 0
        with closing(self.batches()) as batches:
            for batch in batches:
                if batch.num_rows:
                    if n_rows == self.starts[-1]:
                        spellings = dump_spellings(self.survey(batch))
                    yield annotated(batch, spellings, n_rows)
                    n_rows += batch.num_rows
        if not n_rows:
            yield batch

    def _read(self, file: Source) -> Generator[pa.Table, None, None]:
        self.delimiter = find_delimiter(file) if file.format in ("csv", "tsv") else ""
        if self.delimiter:
            return read_delimited(file, self.delimiter)
        if file.format == "arff":
            return read_arff(file, self.weights)
        if file.format == "xlsx":
            from tabmkit.io.files.workbook import read_workbook  # which loads a library of its own

            return read_workbook(file)
        return read_json(file) if file.format in ("json", "jsonl") else read_columnar(file)

    def _with_partition(self, batch: pa.Table, partition: dict[str, str | None]) -> pa.Table:
        for name, value in partition.items():
            if fold(name) not in map(fold, batch.column_names):
                self.from_folders.add(name)
                batch = batch.append_column(name, pa.repeat(text_array([value])[0], batch.num_rows))
        return batch

    def survey(self, table: pa.Table) -> dict[str, Spelling]:
        return survey(table, self.delimiter, self.decimal, self.day_first)

    def frame(self, batches: list[pa.Table], as_written: Sequence[str] = ()) -> "pd.DataFrame":
        """Empties `batches`, so that each column's text is freed once it is converted."""
        table = joined(batches)
        batches.clear()
        spellings = self.survey(table)
        columns = dict(zip(table.column_names, table.columns, strict=True))
        del table
        for name, column in list(columns.items()):
            if name.startswith(UNNAMED) and column.null_count == len(column):
                del columns[name]
            elif name in as_written or column.type != pa.large_string():
                continue
            elif self.is_untyped or name in self.from_folders:
                columns[name], spelling = converted(column, spellings.get(name, Spelling()))
                if spelling != Spelling():
                    spellings[name] = spelling
        frame = _to_pandas(columns)
        if spellings:
            frame.attrs[SPELLING_KEY] = dump_spellings(spellings)
        return frame


def _to_pandas(columns: dict[str, Any]) -> "pd.DataFrame":
    import pandas as pd

    def series(column: Any) -> Any:
        if is_pandas_type(column.type):
            return as_series(column)
        if isinstance(column.type, pa.BaseExtensionType):
            return pd.Series(column.to_pylist())  # pandas would get how a UUID or a flag is stored
        if column.null_count and pa.types.is_boolean(column.type):
            return column.to_pandas(types_mapper=lambda _: pd.BooleanDtype())
        if column.null_count and pa.types.is_integer(column.type):
            ends = pc.min_max(column).as_py().values()
            if any(abs(end or 0) > 2**53 for end in ends):  # NaN would force them into floats
                name = "UInt64" if column.type == pa.uint64() else "Int64"
                return column.to_pandas(types_mapper=lambda _: pd.api.types.pandas_dtype(name))
        return column.to_pandas(date_as_object=False)

    return pd.DataFrame({name: series(columns.pop(name)) for name in list(columns)})
