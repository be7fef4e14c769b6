"""What `fit` was given, read once: typed rows, their targets and their weights."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import DataConversionWarning

from tabmkit import tables
from tabmkit.features.vectors import MOST_COMPONENTS
from tabmkit.fitting.declarations import (
    check_exposure,
    check_task,
    read_directions,
    with_largest_offset,
)
from tabmkit.fitting.presets import Shape
from tabmkit.fitting.smoothing import Periods
from tabmkit.io.frames import as_frame, count_rows, is_pandas
from tabmkit.io.names import listing, locate
from tabmkit.objectives.objective import default_objective, get_objective
from tabmkit.tables import Column, Schema, Target, TypedTable
from tabmkit.tables.kinds.base import rows_renumbered, validation_named
from tabmkit.tables.kinds.category import CategoryColumn
from tabmkit.tables.kinds.text import NO_WORDS
from tabmkit.tables.leaks import Sketch, hash_rows, warn_of_copies, warn_of_repeats
from tabmkit.tables.new_levels import grown_schema
from tabmkit.tables.splits import find_time, group_indices, time_ranks
from tabmkit.tables.streaming import UnsampledRows
from tabmkit.tables.target import check_target_length, has_label
from tabmkit.tables.thinning import merge_untidy_levels, with_support
from tabmkit.tables.weights import read_weights

# For folds that were not asked for, the table must hold the largest group this many times.
LEAST_GROUPS_TO_FOLD, LEAST_GROUPS_PER_CLASS = 20, 6
MOST_NAMED_COLUMNS = 8
FEW_GROUPS = 5


@dataclass(frozen=True)
class Sample:
    table: TypedTable
    y: np.ndarray  # class indices (rows), or float64 (rows, targets)
    weights: np.ndarray | None
    groups: np.ndarray | None = None  # indices
    times: np.ndarray | None = None  # ranks

    def __len__(self) -> int:
        return len(self.y)

    @property
    def relative_weights(self) -> np.ndarray:
        """With a mean of 1."""
        return np.ones(len(self)) if self.weights is None else self.weights / self.weights.mean()

    def take(self, rows: np.ndarray) -> "Sample":
        optional = (_take(column, rows) for column in (self.weights, self.groups, self.times))
        return Sample(self.table.take(rows), self.y[rows], *optional)


def _take(column: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if column is None else column[rows]


class Fold(NamedTuple):
    """Rows of the dataset's `sample` to train on, and of its `held_out` to validate on."""

    train: np.ndarray | None  # None: all
    validation: np.ndarray


EVERY_ROW = Fold(None, np.empty(0, np.intp))


@dataclass(frozen=True)
class Dataset:
    schema: Schema
    target: Target
    sample: Sample  # without the rows of weight zero
    validation: Sample | None
    n_given_rows: int
    given_rows: np.ndarray  # where each row of `sample` stood in X
    class_weights: np.ndarray | None = None
    unsampled: UnsampledRows | None = None  # when streaming: the rows that `sample` leaves out
    sketches: dict[str, Any] = field(default_factory=dict)  # of its rows, as a model stores them
    directions: dict[int, int] = field(default_factory=dict)  # 1 or -1, by constrained number
    # The columns that gave "groups", "times" and "sample_weight". Weights without one have "".
    roles: dict[str, str] = field(default_factory=dict)
    min_support: int = 1  # the rows or groups behind anything that the model shows
    time_column: int | None = None  # the number that is `times`, if X has it
    periods: Periods | None = None  # what the schema's trend was drawn from

    @property
    def held_out(self) -> Sample:
        return self.sample if self.validation is None else self.validation

    @property
    def shape(self) -> Shape:
        return Shape(
            "classification" if self.target.is_multilabel else self.target.task,
            self.n_rows,
            len(self.schema.plain_numbers) + MOST_COMPONENTS * len(self.schema.vectors),
            is_foldable=self.validation is None
            and self.sample.times is None
            and self._has_small_groups(),
            wants_refit=self.validation is None
            and (self.sample.times is not None or not self.is_streamed),
            n_classes=self.n_classes,
            n_sampled_rows=len(self.sample),
        )

    def _has_small_groups(self) -> bool:
        """Whether folds of whole groups come out even, and leave each class rows to train on."""
        groups = self.sample.groups
        if groups is None:
            return True
        n_wanted = max(LEAST_GROUPS_TO_FOLD, LEAST_GROUPS_PER_CLASS * self.n_classes)
        return bool(np.bincount(groups).max() * n_wanted <= len(groups))

    @property
    def n_classes(self) -> int:
        return self.target.n_classes

    @property
    def is_streamed(self) -> bool:
        return self.unsampled is not None

    @property
    def n_rows(self) -> int:
        return len(self.sample) if self.unsampled is None else self.unsampled.n_table_rows

    def training_rows(self, fold: Fold) -> Sample:
        return self.sample if fold.train is None else self.sample.take(fold.train)

    def every_row(self) -> Sample:
        """Validation rows that were given come last: each a group, and all at the latest time."""
        sample, given = self.sample, self.validation
        if given is None:
            return sample
        weights = groups = times = None
        if sample.weights is not None or given.weights is not None:
            # The two sets of weights need not have one scale. Streamed rows have the sample's.
            weights = np.append(sample.relative_weights, given.relative_weights)
            weights *= 1 if sample.weights is None else sample.weights.mean()
        if sample.groups is not None:
            groups = np.append(sample.groups, sample.groups.max() + 1 + np.arange(len(given)))
        if sample.times is not None:
            times = np.append(sample.times, np.full(len(given), sample.times.max() + 1))
        table = sample.table.followed_by(given.table)
        return Sample(table, np.concatenate([sample.y, given.y]), weights, groups, times)

    def validation_rows(self, fold: Fold) -> Sample:
        return self.held_out.take(fold.validation)

    def streamed_rows(self, fold: Fold) -> Iterator[Sample]:
        """The rows to train on besides `training_rows`, a batch at a time."""
        assert self.unsampled is not None
        held_out = fold.validation if self.validation is None else fold.validation[:0]
        n_read = 0
        for table, y, weights, peers in self.unsampled.read(self.schema, self.target, held_out):
            groups, times = _take(self.sample.groups, peers), _take(self.sample.times, peers)
            if groups is None and times is None:  # Each row is a group, which decides its fold.
                groups, n_read = n_read + np.arange(len(y)), n_read + len(y)
            rows, by_class = Sample(table, y, weights, groups, times), self.class_weights
            yield rows if by_class is None else _weighted_by_class(rows, by_class)


def read_dataset(
    X: Any,
    y: Any,
    task: str,
    *,
    sample_weight: Any = None,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
    groups: Any = None,
    times: Any = None,
    categorical_features: Any = None,
    text_features: Any = (),
    class_weight: Any = None,
    loss: Any = None,
    exposure: Any = None,
    offset: Any = None,
    monotonic_cst: Any = None,
    min_support: int = 1,
    unsampled: UnsampledRows | None = None,
    roles: dict[str, str] | None = None,
    known: tuple[Schema, Target] | None = None,  # a model's, which only grow
) -> Dataset:
    n_rows = count_rows(X)
    named = {
        "groups": groups,
        "times": times,
        "sample_weight": None if sample_weight is None else "",
    }
    roles = {key: name for key, name in named.items() if isinstance(name, str)} | (roles or {})
    groups, times = by_name("groups", groups, X), by_name("times", times, X)
    check_target_length("y", y, n_rows)
    _warn_if_reordered(X, y=y, sample_weight=sample_weight, groups=groups, times=times)
    weights, kept = _read_weights("sample_weight", sample_weight, n_rows)
    if known is None:
        objective = default_objective(task) if loss is None else get_objective(loss, task)
        columns = {"exposure": exposure, "offset": offset}
        offsets = {kind: column for kind, column in columns.items() if column is not None}
        if exposure is not None:
            check_exposure(objective)
        schema, table = tables.infer_schema(
            X,
            offsets=offsets,
            categorical_features=categorical_features,
            text_features=text_features,
            rows=kept,
        )
        target, y = _read_target(y, task, kept, objective.domain)
        with rows_renumbered(kept):
            schema.offsets.check_labelled(table, y, target)
        if task == "classification" and not target.is_vector:
            message = "A column-vector y was passed when a 1d array was expected. It was flattened."
            warnings.warn(message, DataConversionWarning, stacklevel=4)
        schema = with_largest_offset(schema, table, objective) if offsets else schema
        schema, table = merge_untidy_levels(schema, table, y)
    else:
        if n_rows == 0:
            raise ValueError("X has no rows. Give rows to train on.")
        schema = grown_schema(known[0], X, kept, categorical_features, text_features)
        table = schema.read(X)
        if schema.trend and times is None and groups is None:
            times = table.numbers[:, schema.trend.time]
        table, y = _labelled_rows(schema, target := known[1], table, y, kept)
    with rows_renumbered(kept):
        groups = None if groups is None else group_indices(groups, n_rows, kept, at_least=1)
        times = None if times is None else time_ranks(times, n_rows, kept)
    time = None if times is None else find_time(table.numbers, times)
    if known is None:
        tables.warn_of_leaks(schema, table, target, y, time)
    schema, table = with_support(
        schema, table, X, kept, groups, min_support, known and known[0], unsampled
    )
    directions = {} if monotonic_cst is None else read_directions(monotonic_cst, schema)
    if directions or schema.offsets:
        check_task(target, "monotonic_cst" if directions else "offset")
    if known is None:
        _warn_of_unused(schema, groups)

    sample = Sample(table, y, weights, groups, times)
    validation = _read_validation(schema, target, X_val, y_val, sample_weight_val)
    by_class = None
    if class_weight is not None:
        by_class = _class_weights(class_weight, target, sample)
        sample = _weighted_by_class(sample, by_class)
        validation = validation and _weighted_by_class(validation, by_class)
    given_rows = np.arange(n_rows) if kept is None else kept
    return Dataset(
        schema,
        target,
        sample,
        validation,
        n_rows,
        given_rows,
        by_class,
        unsampled,
        _sketches(sample, validation),
        directions,
        roles=roles,
        min_support=min_support,
        time_column=time,
    )


def _labelled_rows(
    schema: Schema, target: Target, table: TypedTable, y: Any, kept: np.ndarray | None
) -> tuple[TypedTable, np.ndarray]:
    table, y = table if kept is None else table.take(kept), target.read(y, kept)
    with rows_renumbered(kept):
        schema.offsets.check_labelled(table, y, target)
    return table, y


def _warn_of_unused(schema: Schema, groups: np.ndarray | None) -> None:
    def never_repeats(column: Column) -> bool:
        return isinstance(column, CategoryColumn) and column.single_share == 1

    def named(column: Column) -> str:
        is_single = never_repeats(column) and "min_support" not in column.reason
        return f"{column.name!r} ({'no level repeats' if is_single else column.reason})"

    if all(map(never_repeats, schema.used)):
        reasons = [named(column) for column in schema.columns[:MOST_NAMED_COLUMNS]]
        n_more = len(schema.columns) - len(reasons)
        warnings.warn(
            f"No column is usable: {', '.join(reasons)}{f' and {n_more:,} more' * bool(n_more)}. "
            "The model will predict the same for every new row. Check that the table was read "
            "as you meant.",
            stacklevel=2,
        )
    elif ignored := [
        f"{column.name!r} ({column.reason})"
        for column in schema.columns
        if (column.kind == "ignored" and column.reason not in ("constant", "empty", NO_WORDS))
        # A level that one of many groups has to itself says nothing of new groups.
        or (never_repeats(column) and (groups is None or groups.max() < FEW_GROUPS))
    ]:
        warnings.warn(
            f"The model ignores {', '.join(ignored)}. Drop such a column, or to use it, write it "
            "as numbers or dates, or name it in categorical_features or text_features.",
            stacklevel=2,
        )


def _sketches(sample: Sample, validation: Sample | None) -> dict[str, Any]:
    """Warns on the way if the validation rows are not new."""
    hashes = hash_rows(sample.table, sample.y)
    sketches = {"training": Sketch.of(hashes).to_stored()}
    if validation is not None:
        hashes = hash_rows(validation.table, validation.y)
        warn_of_repeats(sketches, hashes, "validation", "the validation score is too good")
        sketches["validation"] = Sketch.of(hashes).to_stored()
    elif sample.groups is None and sample.times is None:
        warn_of_copies(hashes)
    return sketches


def _read_target(
    y: Any, task: str, kept: np.ndarray | None, domain: str
) -> tuple[Target, np.ndarray]:
    """A class whose rows all weigh zero stays one, as other models of the same y will have it."""
    if kept is None or task != "classification":
        return tables.infer_target(y, task, rows=kept, domain=domain)
    rows = np.union1d(kept, np.flatnonzero(has_label(y)))
    target, encoded = tables.infer_target(y, task, rows=rows)
    return target, encoded[rows.searchsorted(kept)]


def by_name(argument: str, given: Any, X: Any) -> Any:
    """The column of X that a string names. It stays a feature."""
    if not isinstance(given, str):
        return given
    frame = as_frame(X)
    if not frame.has_names:
        raise ValueError(
            f"{argument}={given!r} names a column, but those of X have no names. Give a value for "
            "each row instead."
        )
    position = locate([given], frame.names)[0]
    return X.iloc[:, position] if is_pandas(X, "DataFrame") else frame.cells(position)


def _read_validation(schema: Schema, target: Target, X: Any, y: Any, weights: Any) -> Sample | None:
    if X is None and y is None and weights is None:
        return None
    if X is None or y is None:
        raise ValueError("Validation rows need both X_val and y_val.")
    with validation_named():
        table = schema.read(X)
    if len(table) == 0:
        raise ValueError("X_val has no rows. Leave it out to have validation rows split off X.")
    check_target_length("y_val", y, len(table))
    _warn_if_reordered(X, y_val=y, sample_weight_val=weights)
    weights, kept = _read_weights("sample_weight_val", weights, len(table))
    with validation_named():
        table, y = _labelled_rows(schema, target, table, y, kept)
    return Sample(table, y, weights)


def _warn_if_reordered(X: Any, **arguments: Any) -> None:
    """Rows go by position, as in scikit-learn: after `reset_index`, labels say nothing."""
    for name, given in arguments.items() if is_pandas(X, "DataFrame") else ():
        is_labelled = is_pandas(given, "Series") or is_pandas(given, "DataFrame")
        if is_labelled and not given.index.equals(X.index) and set(given.index) == set(X.index):
            warnings.warn(
                f"{name} has the index of the table in another order, but rows are paired by "
                f"position. To pair them by index, pass {name}.loc[X.index].",
                stacklevel=2,
            )


def _read_weights(
    name: str, given: Any, n_rows: int
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The positive weights, and which rows have them unless all do."""
    if given is None:
        return None, None
    weights = read_weights(given, n_rows, name)
    if n_rows and not weights.any():
        raise ValueError(f"{name} is zero in every row. At least one weight must be positive.")
    kept = np.flatnonzero(weights)
    return weights[kept], None if len(kept) == n_rows else kept


def _class_weights(class_weight: Any, target: Target, sample: Sample) -> np.ndarray:
    assert target.classes is not None
    labels = target.classes.tolist()
    if isinstance(class_weight, str):  # "balanced"
        totals = np.bincount(sample.y, sample.weights, len(labels))
        return totals.mean() / np.where(totals > 0, totals, np.inf)
    class_weight = dict(class_weight.items())
    for label, weight in class_weight.items():
        if not (isinstance(weight, Real) and 0 < float(weight) < np.inf):
            raise ValueError(
                f"class_weight gives {label!r} the weight {weight!r}. It must be above 0; to leave "
                "rows out, give them a sample_weight of zero."
            )
    _check_absent_classes(list(class_weight), labels)
    return np.array([class_weight.get(label, 1) for label in labels], np.float64)


def _check_absent_classes(named: list[Any], labels: list[Any]) -> None:
    """One fold of a search may lack a class, so a name that no row has may well be right."""
    absent = [label for label in named if label not in labels]
    unnamed = [label for label in labels if label not in named]
    if not absent or not unnamed:
        return
    message = f"class_weight names {listing(absent)}, but the classes are {listing(labels)}."
    if {str(label).lower() for label in absent} & {str(label).lower() for label in unnamed}:
        raise ValueError(f"{message} Write each label as y has it.")
    warnings.warn(f"{message} Such a weight has no effect.", stacklevel=2)


def _weighted_by_class(sample: Sample, by_class: np.ndarray) -> Sample:
    weights = 1 if sample.weights is None else sample.weights
    return replace(sample, weights=weights * by_class[sample.y])
