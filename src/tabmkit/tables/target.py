"""The target: class labels to indices, or columns of numbers, or of a row's several labels."""

import math
import sys
import warnings
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from datetime import datetime
from typing import Any

import numpy as np

from tabmkit.io.cells import (
    Cells,
    Distinct,
    Moments,
    Numbers,
    as_series,
    from_values,
    is_pandas_type,
)
from tabmkit.io.frames import (
    RawColumn,
    as_column,
    as_frame,
    check_length,
    collected,
    count_cells,
    is_table,
    may_hold_lists,
    only_column,
)
from tabmkit.io.names import MAX_CLASSES, listing, locate, shown
from tabmkit.io.number_text import TRUTH, YES_NO, decimal_evidence
from tabmkit.io.spelling import Spelling, as_python, fold, is_null, level_of
from tabmkit.tables.events import EVENT_REMEDY, check_not_survival, event_comes_first, find_knots
from tabmkit.tables.indicators import Tags, check_missing_labels, read_indicator, read_tags
from tabmkit.tables.kinds.base import (
    loaded_fields,
    refuse_target_rows,
    rows_renumbered,
    stored_fields,
)
from tabmkit.tables.kinds.category import holds_versions, looks_like_codes
from tabmkit.tables.kinds.number import NumberColumn, are_whole, clock_of, number_reader
from tabmkit.tables.labels import loaded_classes, stored_classes
from tabmkit.tables.levels import LevelIndex, exact_level
from tabmkit.tables.typed import UNSEEN

# Whole numbers with no more values than this are taken for classes, unless a task is given.
_MOST_NUMBERED_CLASSES = 10


@dataclass(frozen=True, eq=False)
class Target:
    task: str  # "classification", "multilabel", "regression" or "survival"
    names: tuple[str, ...]
    classes: np.ndarray | None  # sorted, as given; only in "classification"
    is_vector: bool  # y was one-dimensional
    decimals: tuple[str | None, ...] = ()  # the decimal mark of each target given as text
    clocks: tuple[str | None, ...] = ()  # each target's `NumberColumn.clock`
    are_whole: tuple[bool, ...] = ()  # and its `is_whole`
    domain: str = "real"  # or "non-negative" or "positive", if the loss demands it
    tags_column: str | None = None  # the name of y, if it listed each row's tags
    knots: tuple[float, ...] = ()  # in "survival": the times at which a model gives its curve

    @property
    def is_multilabel(self) -> bool:
        return self.task == "multilabel"

    @property
    def columns(self) -> tuple[str, ...]:
        """The names under which a labelled table holds the target."""
        return (self.tags_column,) if self.tags_column else self.names

    @property
    def output_names(self) -> np.ndarray:
        """What each of a model's outputs stands for, unless they are quantiles."""
        if self.knots:
            return np.array(["risk", *(f"survival_{knot:.10g}" for knot in self.knots)])
        return np.array(self.names) if self.classes is None else self.classes

    @property
    def n_classes(self) -> int:
        """0 unless each row has one class."""
        return 0 if self.classes is None else len(self.classes)

    @property
    def n_outputs(self) -> int:
        return len(self.output_names)

    @property
    def is_scalar(self) -> bool:
        """Whether a prediction is the first output alone, without an axis."""
        return bool(self.knots) or (self.classes is None and self.is_vector)

    @property
    def n_choices(self) -> int:
        """Among how many classes, or answers for a label, it chooses. 0 in regression."""
        return self.n_classes or 2 * self.is_multilabel

    @property
    def takes_terms(self) -> bool:
        """Whether offsets and monotone constraints have a number or one logit to act on."""
        return self.task == "regression" or self.n_classes == 2

    def positions(self, times: np.ndarray) -> np.ndarray:
        """j at the j-th knot, and one more after the last."""
        n = len(self.knots)
        return np.interp(times, (0, *self.knots), range(n + 1), right=n + 1)

    def read(self, y: Any, rows: np.ndarray | None = None, *, strict: bool = True) -> np.ndarray:
        """int64 class indices (rows), or float64 (rows, targets), of `rows` or of all.

        Unless `strict`, a new class is `UNSEEN`, and a number may lie outside the loss's domain.
        """
        if self.is_multilabel and (tags := _find_tags(y, is_expected=True)):
            with rows_renumbered(rows):
                return tags.take(rows).indicators(self.names)
        columns, is_vector = _columns_of(y, are_labels=self.classes is not None)
        names = [column.name for column in columns]
        if self.knots and set(map(fold, self.names)) != set(map(fold, names)):
            columns = _time_then_event(columns)
        # One name in common shows that both sides have names, so the others must be there too.
        elif len(names) > 1 and set(map(fold, self.names)) & set(map(fold, names)):
            columns = [columns[position] for position in locate(self.names, names)]
        with rows_renumbered(0 if is_vector else as_frame(y).rows_before), rows_renumbered(rows):
            return self._encode([column.take(rows) for column in columns], strict)

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """JSON and arrays, like `Schema.to_stored`. Labels are few, so there are no arrays."""
        classes = {} if self.classes is None else stored_classes(self.classes)
        return stored_fields(self, without={"classes"}) | classes, {}

    @classmethod
    def from_stored(
        cls, stored: Mapping[str, Any], arrays: Mapping[str, np.ndarray] | None = None
    ) -> "Target":
        classes = loaded_classes(stored) if "classes" in stored else None
        known = {each.name: stored[each.name] for each in fields(cls) if each.name in stored}
        return cls(**loaded_fields(known | {"classes": classes}))

    def _encode(self, columns: list[RawColumn], strict: bool = True) -> np.ndarray:
        if len(columns) != len(self.names):
            raise ValueError(
                f"y has {len(columns)} column(s), but the model has {len(self.names)} target(s): "
                f"{listing(self.names)}."
            )
        if self.classes is not None:
            return class_indices(*columns[0], self.classes, strict)
        if self.is_multilabel:
            return np.column_stack([read_indicator(name, cells) for name, cells, _ in columns])
        if self.task == "survival":
            times, (name, cells, _) = self._values(0, columns[0]), columns[1]
            refuse_target_rows(columns[0].name, times < 0, "is negative", "Times start at 0.")
            events = read_indicator(name, cells, EVENT_REMEDY)
            refuse_target_rows(name, np.isnan(events), "is missing (NaN)")
            return np.column_stack([times, events, self.positions(times)])
        target = self if strict else replace(self, domain="real")
        return np.column_stack([target._values(at, column) for at, column in enumerate(columns)])

    def _values(self, at: int, column: RawColumn) -> np.ndarray:
        reader = _TargetNumbers(
            name=column.name,
            reason="",
            decimal=self.decimals[at] if self.decimals else None,
            clock=self.clocks[at] if self.clocks else None,
            is_whole=self.are_whole[at] if self.are_whole else False,
        )
        values = reader.read(column.cells, column.spelling)
        refuse_target_rows(column.name, np.isnan(values), "is missing (NaN)")
        refuse_target_rows(column.name, np.isinf(values), "holds infinity")
        if self.domain != "real":
            remedy = "Correct or drop those rows, or use another loss."
            refuse_target_rows(column.name, values < 0, "is negative", remedy)
        if self.domain == "positive":
            remedy = "The gamma loss needs positive values; loss='tweedie:1.5' takes zeros too."
            refuse_target_rows(column.name, values == 0, "is zero", remedy)
        return values


def has_label(y: Any) -> np.ndarray:
    """For each row, whether its class is given."""
    cells = _columns_of(y, are_labels=True)[0][0].cells.distinct
    is_given = [not is_null(value) and bool(str(value).strip()) for value in cells.values]
    return np.array(is_given, bool)[cells.index]


def check_target_length(argument: str, y: Any, n_rows: int) -> None:
    tags = _find_tags(y)
    check_length(
        argument, len(tags.rows) if tags else count_cells(_columns_of(y)[0][0].cells), n_rows
    )


def classifier_task(y: Any) -> str:
    return "multilabel" if _find_tags(y) or len(_columns_of(y)[0]) > 1 else "classification"


def infer_task(y: Any) -> str:
    """Regression for numbers, unless they are a few whole ones; classification for the rest."""
    if _find_tags(y):
        return "classification"
    columns, _ = _columns_of(y)
    if len(columns) > 1:
        return "regression"
    name, cells, spelling = columns[0]
    reader: NumberColumn | None = NumberColumn(name=name, reason="")
    if not isinstance(cells, Numbers):
        cells = cells.distinct
        is_labels = cells.is_categorical or looks_like_codes(cells) or holds_versions(cells)
        reader = None if is_labels else number_reader(name, cells, spelling)
    if reader is None:
        return "classification"
    numbers = reader.read(cells, spelling)
    values = np.unique(numbers[np.isfinite(numbers)])
    is_few = 2 <= len(values) <= _MOST_NUMBERED_CLASSES
    # Ten different prices in ten rows are not ten classes.
    repeats = len(values) == 2 or len(values) <= len(numbers) / 2
    # Classes are numbered from 0 or 1; a run such as 3, 4, ... 9 is a scale.
    is_scale = len(values) >= 5 and values[0] > 1 and np.ptp(values) == len(values) - 1
    is_classes = is_few and repeats and not is_scale and not np.any(values % 1)
    return "classification" if is_classes else "regression"


def infer_target(
    y: Any, task: str, *, rows: np.ndarray | None = None, domain: str = "real"
) -> tuple[Target, np.ndarray]:
    """Learn the target from `rows` alone, and return those rows encoded."""
    if task not in ("classification", "multilabel", "regression", "survival"):
        raise ValueError(f"The task must be 'classification' or 'regression', not {task!r}.")
    if task == "multilabel" and (tags := _find_tags(y)):
        target = Target(task, tags.take(rows).labels(), None, False, tags_column=tags.name)
        return target, target.read(y, rows)
    columns, is_vector = _columns_of(y, are_labels=task == "classification")
    columns = _time_then_event(columns) if task == "survival" else columns
    columns = [column.take(rows) for column in columns]
    target = Target(task, tuple(column.name for column in columns), None, is_vector, domain=domain)
    if task == "classification" and len(columns) > 1:
        raise ValueError(
            f"This classifier takes one target, but y has {len(columns)} columns: "
            f"{listing(target.names)}. Fit one model for each."
        )
    with rows_renumbered(rows):
        if task == "classification":
            name, cells, _ = columns[0]
            target = replace(target, classes=find_classes(name, cells, getattr(y, "dtype", None)))
            return target, target._encode(columns)
        if target.is_multilabel:
            check_missing_labels(target.names, values := target._encode(columns))
            return target, values
        if task == "survival":
            target = replace(target, decimals=tuple(map(_decimal_mark, columns)))
            target = replace(target, knots=find_knots(target.names, target._encode(columns)))
            return target, target._encode(columns)
        clocks = tuple(clock_of(column.name, column.cells) for column in columns)
        target = replace(target, decimals=tuple(map(_decimal_mark, columns)), clocks=clocks)
        values = target._encode(columns)
    if len(columns) == 2:
        check_not_survival(target.names, values, _is_structured(y))
    return replace(target, are_whole=tuple(map(are_whole, values.T))), values


def _find_tags(y: Any, *, is_expected: bool = False) -> Tags | None:
    return read_tags(y, is_expected) if may_hold_lists(y) else None


def _time_then_event(columns: list[RawColumn]) -> list[RawColumn]:
    return columns[::-1] if event_comes_first([each.cells for each in columns]) else columns


def _columns_of(y: Any, *, are_labels: bool = False) -> tuple[list[RawColumn], bool]:
    if y is None:
        raise ValueError("TabM requires y to be passed, but the target y is None.")
    if hasattr(y, "tocsc"):
        raise ValueError("y is a sparse matrix. Pass a dense one, with y.toarray().")
    if type(y).__module__.startswith("pandas") and not hasattr(y, "iloc"):
        y = sys.modules["pandas"].Series(y)  # NumPy would lose an Index's or a Categorical's type.
    y = collected(y)
    if is_vector := not (is_table(y) or _is_structured(y)):
        columns = [as_column("y", y)]
    else:
        frame = as_frame(y)
        if not frame.names:
            raise ValueError("y has no columns. Pass the target's values.")
        names = frame.names if frame.has_names else [f"y{at}" for at in range(len(frame.names))]
        columns = [frame.column(at)._replace(name=name) for at, name in enumerate(names)]
    if are_labels and len(columns) == 1:
        name, cells, spelling = columns[0]
        columns = [RawColumn(name, label_cells(name, y, cells), spelling)]
    return columns, is_vector


def _is_structured(y: Any) -> bool:
    return isinstance(y, np.ndarray) and len(y.dtype.names or ()) > 1


def _decimal_mark(column: RawColumn) -> str | None:
    if column.spelling.decimal in (".", ","):
        return column.spelling.decimal
    if isinstance(column.cells, Numbers):
        return None
    marks = decimal_evidence(v for v in column.cells.distinct.values if isinstance(v, str))
    return marks.pop() if len(marks) == 1 else None


class _TargetNumbers(NumberColumn):
    remedy = "A regression target needs numbers: correct the cell, or use a classifier."


def label_cells(name: str, y: Any, cells: Cells) -> Cells:
    """Cells hold dates in UTC and durations as seconds, which would lose such labels' types."""
    if not isinstance(cells, Moments) and not (isinstance(cells, Numbers) and cells.is_duration):
        return cells
    y = only_column(y, name)[1]
    if is_pandas_type(getattr(y, "type", None)):
        y = as_series(y)
    if isinstance(getattr(y, "dtype", None), np.dtype):
        return Moments(np.ravel(y))  # of datetime64 or timedelta64
    values = y.to_pylist() if hasattr(y, "to_pylist") else list(y)
    is_plain = isinstance(cells, Moments) and not cells.has_zone
    if is_plain and all(isinstance(value, datetime) for value in values[:1]):
        return cells
    return from_values(name, values)


def find_classes(name: str, cells: Cells, given_type: Any) -> np.ndarray:
    distinct = _checked(name, cells)
    fractions = [value for value in distinct.values if isinstance(value, float) and value % 1]
    if fractions and not distinct.is_categorical:
        raise ValueError(
            f"Unknown label type: continuous. The target {name!r} holds {fractions[0]!r}: use "
            "regression, or pass the labels as text."
        )
    if len(distinct.values) > MAX_CLASSES:
        raise ValueError(
            f"The target {name!r} has {len(distinct.values):,} classes and the limit is "
            f"{MAX_CLASSES:,}. Check that it is the right column, or use regression."
        )
    labels = _one_spelling_each(name, distinct)
    if len(labels) < 2:
        found = f"only one class, {shown(labels[0])}" if labels else "no rows"
        raise ValueError(f"The target {name!r} has {found}. Add rows of at least two classes.")
    try:
        labels.sort(key=lambda label: (isinstance(label, str), label))
    except TypeError:
        labels.sort(key=lambda label: (type(label).__name__, str(label)))
    if isinstance(cells, Numbers | Moments):
        return np.array(labels, cells.values.dtype)
    if isinstance(given_type, np.dtype) and given_type.kind == "U":
        return np.array(labels, str)
    is_numbers = set(map(type, labels)) <= {bool, int, float}
    # NumPy would round integers that fit none of its types together.
    if is_numbers and (numbers := np.array(labels)).tolist() == labels:
        return numbers
    return np.fromiter(labels, object)


def class_indices(
    name: str, cells: Cells, spelling: Spelling, classes: np.ndarray, strict: bool
) -> np.ndarray:
    distinct, labels = _checked(name, cells), list(map(as_python, classes))
    index = LevelIndex([each if isinstance(each, str) else exact_level(each) for each in labels])
    indices = np.array([index.find(value, spelling) for value in distinct.values], np.int64)
    if strict and UNSEEN in indices:
        raise ValueError(
            f"The target {name!r} holds {shown(distinct.values[indices.argmin()])}, which is none "
            f"of the classes of training: {listing(labels)}. Correct or drop those rows."
        )
    return indices[distinct.index]


def _checked(name: str, cells: Cells) -> Distinct:
    """The values as Python ones, none of them missing."""
    if isinstance(cells, Moments):
        moments, index = np.unique(cells.values, return_inverse=True)
        cells = Distinct(list(moments), index)
    distinct = cells.distinct
    values = list(map(as_python, distinct.values))
    is_blank = [is_null(v) or (isinstance(v, str | bytes) and not v.strip()) for v in values]
    refuse_target_rows(name, np.array(is_blank, bool)[distinct.index], "is missing (NaN)")
    is_infinite = [isinstance(value, float) and math.isinf(value) for value in values]
    refuse_target_rows(name, np.array(is_infinite, bool)[distinct.index], "holds infinity")
    return Distinct(values, distinct.index, distinct.is_categorical)


def _one_spelling_each(name: str, cells: Distinct) -> list[Any]:
    """One class: labels that differ only in padding, 1 and "1", and "Yes" and "YES"."""
    spellings, similar = defaultdict(list), defaultdict(list)
    for label, count in zip(cells.values, cells.counts.tolist(), strict=True):
        is_declared = cells.is_categorical and isinstance(label, str)
        key = exact_level(label)
        key = key.lower() if key.lower() in YES_NO | TRUTH else key
        spellings[label if is_declared else key].append((-count, repr(label), label))
    groups = [[each[2] for each in sorted(g, key=lambda e: e[:2])] for g in spellings.values()]
    if merged := [group for group in groups if len(group) > 1]:
        warnings.warn(
            f"The target {name!r} spells a class in several ways: {listing(merged[0])} are all "
            f"read as {shown(merged[0][0])}. Rename them if they are different classes.",
            stacklevel=2,
        )
    labels = [group[0] for group in groups]
    for label in labels:
        similar[level_of(label) or fold(str(label))].append(label)
    # Case commonly counts in short labels, such as "Aa" and "AA".
    alike = [group for key, group in similar.items() if group[1:] and len(key) > 2]
    if alike and not cells.is_categorical:
        warnings.warn(
            f"The target {name!r} has classes that are spelt alike: {listing(alike[0])}. They are "
            "kept apart, so respell them if they are one class.",
            stacklevel=2,
        )
    return labels
