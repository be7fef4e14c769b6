"""Validation rows from files of their own."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tabmkit.io.files.folders import find_partitions
from tabmkit.io.files.reading import Paths, TableFiles
from tabmkit.io.files.several import joined
from tabmkit.io.names import find_column
from tabmkit.io.spelling import fold
from tabmkit.tables.weights import read_weights


def read_validation(
    source: Paths, like: TableFiles, targets: list[str], weight: list[str]
) -> dict[str, Any]:
    """Keywords of `fit`. Cells stay text, to be read as those of the training rows were."""
    with validation_named():
        files = TableFiles(source, like.encoding, like.decimal, like.day_first)
        files.partitions, files.weights = find_partitions(files.sources), like.weights
        table = joined(list(files.annotated_batches()))
        if not table.num_rows:
            raise ValueError("The table has a header but no rows. Give one with labelled rows.")
        names = table.column_names
        given = {"X_val": table, "y_val": table.select([find_column(n, names) for n in targets])}
        if like.weights in names:
            weights = read_weights(table.select([like.weights]))
            given["X_val"] = table.drop_columns(like.weights)
            return given | ({"sample_weight_val": weights} if (weights != 1).any() else {})
        if weight and fold(weight[0]) in map(fold, names):
            weights = read_weights(table.select([find_column(weight[0], names)]))
            return given | {"sample_weight_val": weights}
    if weight:
        message = f"The validation rows have no column {weight[0]!r}, so they all weigh the same."
        warnings.warn(message, stacklevel=2)
    return given


@contextmanager
def validation_named() -> Iterator[None]:
    """Or a row's number would seem to be that of a training row."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In the validation rows: {error}") from None
