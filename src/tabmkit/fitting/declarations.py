"""`exposure`, `offset` and `monotonic_cst`, checked against the table and the task."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from tabmkit.io.frames import with_names
from tabmkit.io.names import locate
from tabmkit.objectives.objective import LOG, Objective
from tabmkit.tables import Schema, Target, TypedTable
from tabmkit.tables.kinds.offset import OffsetColumn

OFFSET_MARGIN = 15  # a factor of three million


def check_exposure(objective: Objective) -> None:
    if objective.link != LOG:
        raise ValueError(
            "exposure multiplies a rate, so it needs a regressor with a log link: "
            "loss='poisson', 'gamma' or 'tweedie:1.5'. To add a column instead, use offset."
        )


def read_directions(monotonic_cst: Any, schema: Schema) -> dict[int, int]:
    """1 or -1 for each constrained column, by its place in `TypedTable.numbers`."""
    directions = {}
    for position, sign in sorted(_by_position(monotonic_cst, schema).items()):
        column = schema.columns[position]
        if sign not in (-1, 0, 1):
            raise ValueError(
                f"monotonic_cst gives {sign!r} for column {column.name!r}. Use 1 if the "
                "prediction may only rise with it, -1 if it may only fall, or 0."
            )
        # No prediction depends on an ignored column, so it meets any constraint.
        if sign and column.kind != "ignored":
            if column.kind != "number":
                raise ValueError(
                    f"monotonic_cst constrains column {column.name!r}, whose kind is "
                    f"{column.kind!r} ({column.reason}). Only a number can be constrained: "
                    "convert the column, or leave it out of monotonic_cst."
                )
            directions[column.numbers[0]] = int(sign)
    return directions


def check_task(target: Target, argument: str) -> None:
    if not target.takes_terms:
        raise ValueError(
            f"{argument} acts on the odds of one class against one other, so it needs a regressor, "
            "or a single target with two classes. Leave it out, or fit a model for each class."
        )


def _by_position(monotonic_cst: Any, schema: Schema) -> dict[int, Any]:
    names, monotonic_cst = [column.name for column in schema.columns], with_names(monotonic_cst)
    if isinstance(monotonic_cst, Mapping):
        # Without names, a column has only its position. With them, an integer is a label.
        known = names if schema.has_names else [str(at) for at in range(len(names))]
        positions = locate([str(name) for name in monotonic_cst], known)
        if len(set(positions)) < len(positions):
            raise ValueError("monotonic_cst names a column twice. Give each one direction.")
        return dict(zip(positions, monotonic_cst.values(), strict=True))
    if np.shape(monotonic_cst) != (len(names),):
        raise ValueError(
            f"monotonic_cst has the shape {np.shape(monotonic_cst)}, but X has {len(names)} "
            "columns. Give 1, 0 or -1 for each, or a dict such as {'age': 1}."
        )
    return dict(enumerate(np.asarray(monotonic_cst).tolist()))


def with_largest_offset(schema: Schema, table: TypedTable, objective: Objective) -> Schema:
    """Under a log link, an offset far above those of training is a size without its logarithm."""
    offset = schema.offsets.offset
    if not isinstance(offset, OffsetColumn) or objective.link != LOG:
        return schema
    largest = np.ceil(table.numbers[:, offset.numbers].max(initial=0)) + OFFSET_MARGIN
    bounded = replace(offset, largest=float(largest))
    return replace(schema, columns=tuple(bounded if c is offset else c for c in schema.columns))
