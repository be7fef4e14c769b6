"""The files that commands read and write."""

import os
import sys
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument

from tabmkit.cli.options import DayFirst, DecimalMark, Encoding

if TYPE_CHECKING:
    import pyarrow as pa

    from tabmkit.io.files.reading import TableFiles
    from tabmkit.runtime import Predictor


@dataclass(frozen=True)
class TableFile:
    """A table's path, "-", a folder, a pattern or several paths, and how to read it."""

    source: Annotated[
        list[str],
        Argument(
            metavar="DATA...",
            help="A table: CSV, TSV, Parquet, Feather, JSON Lines, Excel or ARFF, compressed or "
            "not. Give - for standard input, or a folder, several files or a pattern such as "
            "'parts/*.csv'.",
        ),
    ]
    encoding: Encoding = None
    decimal: DecimalMark = None
    day_first: DayFirst = None

    def files(self) -> "TableFiles":
        """For training, which decides what each column is."""
        from tabmkit.io.files.reading import TableFiles

        return TableFiles(**asdict(self))

    def batches(self) -> Generator["pa.Table", None, None]:
        """For a trained model, which reads cells as it did in training."""
        from tabmkit.io.files.reading import read_batches

        return read_batches(**asdict(self))

    def whole(self) -> "pa.Table":
        from tabmkit.io.files.several import joined

        return joined(list(self.batches()))

    def at(self, path: str) -> "TableFile":
        """Another table, which is read in the same way."""
        return replace(self, source=[path])


def labelled(
    table: "pa.Table", predictor: "Predictor", targets: Sequence[str] | None
) -> tuple["pa.Table", "pa.Table"]:
    """X and y. Unless `targets` names them, y's columns have the names of training."""
    from tabmkit.io.names import find_column

    if not table.num_rows:
        raise ValueError("The table has a header but no rows. Give one with labelled rows.")
    names = table.column_names
    try:
        y_names = [find_column(name, names) for name in targets or predictor.target.columns]
    except ValueError as error:
        if targets:
            raise
        raise ValueError(f"{error} If the target has another name, give --target.") from None
    return table.select([name for name in names if name not in y_names]), table.select(y_names)


def load_predictor(path: str, threshold: float | None = None) -> "Predictor":
    """A `threshold` takes the place of the file's own."""
    from tabmkit.runtime import Predictor

    predictor = Predictor.load(Path(path).expanduser())
    return predictor if threshold is None else predictor.with_threshold(threshold)


class _DryRun(Exception):
    pass


def check_writable(output: str, *inputs: str | None) -> None:
    """Fails before any work is done, and leaves an existing file as it is."""
    from tabmkit.atomic import atomic_path
    from tabmkit.io.files.folders import find_files

    if any(_is_same_file(output, file) for path in inputs if path for file in find_files(path)):
        raise ValueError(f"Writing {output} would overwrite this command's input. Rename it.")
    with suppress(_DryRun), atomic_path(output):
        raise _DryRun


def check_output(output: str | None, suffix: str, *inputs: str | None) -> None:
    """A model or a page written over a table, as after swapping two arguments, would destroy it."""
    from tabmkit.io.files.sources import COMPRESSORS, FORMAT_OF_SUFFIX

    if output is None:
        return
    check_writable(output, *inputs)
    given = Path(output).suffix.lower()
    if output == "-" or (given != suffix and given in FORMAT_OF_SUFFIX | COMPRESSORS):
        raise ValueError(
            f"This command does not write a table, so it cannot write to {output!r}. Give a file "
            f"name that ends in {suffix}."
        )


def _is_same_file(output: str, source: str) -> bool:
    def status(name: str) -> Any:
        return os.fstat(sys.stdin.fileno()) if name == "-" else Path(name).expanduser().stat()

    try:
        is_same = os.path.samestat(status(output), status(source))
    except OSError:
        return False
    return is_same and Path(output).expanduser().is_file()
