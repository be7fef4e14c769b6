"""Labelled rows from files: all of them, or a sample and a way to stream the others."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from tabmkit.io.files.folders import Paths, find_partitions
from tabmkit.io.files.reading import TableFiles
from tabmkit.io.files.several import joined
from tabmkit.io.names import find_column
from tabmkit.io.spelling import fold, level_of
from tabmkit.tables.kinds.base import validation_named
from tabmkit.tables.memory import footprint, memory_for_a_table
from tabmkit.tables.sampling import Sampler
from tabmkit.tables.schema import declared_positions
from tabmkit.tables.streaming import UnsampledRows, can_be_read_again, cells_located
from tabmkit.tables.target import infer_task
from tabmkit.tables.weights import read_weights

ARFF_WEIGHTS = "{weight}"


@dataclass(frozen=True)
class Roles:
    """The columns that the user has named. The last three hold one name or none."""

    targets: list[str]
    dropped: list[str]
    time: list[str]
    group: list[str]
    weight: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, *named: str | Sequence[str] | None) -> "Roles":
        roles = cls(*([] if n is None else [n] if isinstance(n, str) else list(n) for n in named))
        if not roles.targets:
            raise ValueError("No target was given. Name the column to predict.")
        if roles.time and roles.group:
            raise ValueError(
                "Validation goes by --time-column or by --group-column. Give only one."
            )
        return roles

    def found_in(self, columns: list[str]) -> "Roles":
        """With each name spelt as the table spells it."""
        typed = self.targets, self.dropped, self.time, self.group, self.weight
        targets, *others = (
            [*dict.fromkeys(find_column(n, columns) for n in role)] for role in typed
        )
        flags = "--drop", "--time-column", "--group-column", "--weight-column"
        for flag, names in zip(flags, others, strict=True):
            if both := [name for name in names if name in targets]:
                raise ValueError(f"Column {both[0]!r} is the target. Remove it from {flag}.")
        return Roles(targets, *others)

    @property
    def not_features(self) -> list[str]:
        return self.targets + self.dropped + self.group + self.weight

    def X(self, frame: pd.DataFrame) -> pd.DataFrame:
        X = frame.drop(columns=self.not_features, errors="ignore")
        if X.columns.empty:
            raise ValueError("No column is left to predict from. Keep one besides the target.")
        return X

    def y(self, frame: pd.DataFrame) -> Any:
        return frame[self.targets if len(self.targets) > 1 else self.targets[0]]


@dataclass(frozen=True)
class Labelled:
    files: TableFiles
    task: str
    X: pd.DataFrame
    y: Any
    given: dict[str, Any]  # what else `fit` needs, such as groups, weights and unsampled rows
    rows: np.ndarray | None  # where each row stands in the files, unless all are here

    def with_validation(self, source: Paths | None, roles: Roles) -> "Labelled":
        if source is None:
            return self
        validation = _read_validation(source, self.files, roles.targets, roles.weight)
        return replace(self, given=self.given | validation)

    def cells_located(self) -> AbstractContextManager[None]:
        return cells_located(self.files, self.rows)


def read_labelled(
    files: TableFiles,
    roles: Roles,
    task: str | None,
    stream: bool | None,
    categorical_features: Any = None,
) -> Labelled:
    """Reads every row once, so that a damaged file is found before anything is trained."""
    if stream and not can_be_read_again(files):
        raise ValueError("Streaming reads a table twice, which a pipe does not allow. Use a file.")
    files.weights = "" if roles.weight else ARFF_WEIGHTS
    with closing(files.batches()) as batches:
        held = [next(batches)]
        if ARFF_WEIGHTS in held[0].column_names:
            roles = replace(roles, weight=[ARFF_WEIGHTS])
        roles = roles.found_in(held[0].column_names)
        room = memory_for_a_table() if stream is None and can_be_read_again(files) else np.inf
        if not stream and _all_fit(batches, held, room):
            return _labelled(files, roles, task, held, categorical_features)

        sampler = Sampler(roles.targets[0])
        for batch in chain(_emptying(held), batches):
            sampler.add(batch)
    if task is None and sampler.n_rows:
        table, rows = sampler.sample(with_every_class=True)
        with cells_located(files, rows):
            task = infer_task(roles.y(files.frame([table.select(roles.targets)])))
    table, rows = sampler.sample(with_every_class=task == "classification")
    unsampled = UnsampledRows(
        files, table, rows, sampler.n_rows, roles.targets, roles.time, roles.group, roles.weight
    )
    return _labelled(files, roles, task, [table], categorical_features, unsampled)


def _all_fit(batches: Iterator[pa.Table], held: list[pa.Table], room: float) -> bool:
    """Moves batches into `held` until there is no more, or no more room."""
    room -= footprint(held[0])
    while room >= 0 and (batch := next(batches, None)) is not None:
        held.append(batch)
        room -= footprint(batch)
    return room >= 0


def _emptying(batches: list[pa.Table]) -> Iterator[pa.Table]:
    while batches:
        yield batches.pop(0)


def _labelled(
    files: TableFiles,
    roles: Roles,
    task: str | None,
    batches: list[pa.Table],
    categorical_features: Any,
    unsampled: UnsampledRows | None = None,
) -> Labelled:
    labels = joined([batch.select(roles.targets[:1]) for batch in batches]).column(0)
    # As numbers, the levels 3.1 and 3.10 would be one.
    frame = files.frame(batches, _declared(batches[0].column_names, roles, categorical_features))
    if not len(frame):
        raise ValueError("The table has a header but no rows. Give one with rows to train on.")
    splits = {"times": roles.time, "groups": roles.group}
    given = {key: frame[names[0]] for key, names in splits.items() if names}
    y, rows = roles.y(frame), unsampled.sampled_rows if unsampled else None
    with cells_located(files, rows):
        if roles.weight:
            weights = read_weights(frame[roles.weight])
            if unsampled or roles.weight != [ARFF_WEIGHTS] or (weights != 1).any():
                given["sample_weight"] = weights
        task = task or infer_task(y)
    if task == "classification" and len(roles.targets) == 1:
        y = _labels_as_written(y, labels, files)
    named = splits | {"sample_weight": [name for name in roles.weight if name != ARFF_WEIGHTS]}
    given["roles"] = {key: names[0] for key, names in named.items() if names}
    return Labelled(files, task, roles.X(frame), y, given | {"unsampled": unsampled}, rows)


def _declared(columns: list[str], roles: Roles, categorical_features: Any) -> list[str]:
    """The fit itself says what is wrong with `categorical_features`."""
    names = [name for name in columns if name not in roles.not_features]
    with suppress(ValueError, TypeError), warnings.catch_warnings(action="ignore"):
        return [names[at] for at in declared_positions(categorical_features, names)]
    return []


def _labels_as_written(y: pd.Series, labels: pa.ChunkedArray, files: TableFiles) -> pd.Series:
    """Text becomes numbers or booleans only if a prediction would write those as the file does."""

    if y.hasnans:  # The fit refuses these.
        return y
    if pa.types.is_date(labels.type):
        return pd.Series(labels.to_pylist(), name=y.name, dtype=object)
    if not (files.is_untyped and labels.type == pa.large_string()) or y.dtype.kind not in "biufM":
        return y
    texts = labels.to_pandas().str.strip().rename(y.name)
    is_first = ~texts.duplicated()
    written, values = texts[is_first].tolist(), y[is_first].tolist()
    if y.dtype.kind == "b" and not files.delimiter:  # A sheet's booleans have no spelling.
        return y
    if y.dtype.kind == "M" or any(value % 1 for value in values):
        return texts
    # Files that were joined may spell one class both 1 and 1.0.
    are_joined = len(set(values)) == len(set(map(level_of, written))) < len(written)
    return y if are_joined or list(map(str, values)) == written else texts


def _read_validation(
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
