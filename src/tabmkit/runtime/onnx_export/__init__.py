"""The whole pipeline as one ONNX graph: raw columns in, predictions out. See docs/deploy.md."""

import json
from os import PathLike
from typing import Any

import numpy as np

from tabmkit.extras import importing_extra

with importing_extra("Exporting to ONNX needs the onnx package", "onnx"):
    import onnx

from tabmkit.atomic import atomic_path
from tabmkit.runtime.model import Model
from tabmkit.runtime.onnx_export.graph import Graph, Typed, Value
from tabmkit.runtime.onnx_export.network import member_outputs
from tabmkit.runtime.onnx_export.terms import apply_offsets, combine
from tabmkit.runtime.onnx_export.uncertainty import add_intervals, add_sets, add_unseen
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables import Schema
from tabmkit.tables.labels import plain_labels

MAX_BYTES = 2**31 - 1  # of one protocol buffer


def write_onnx(
    model: Model, path: str | PathLike[str], threshold: np.ndarray | None, unseen: bool
) -> None:
    """`threshold` is the calibration's for some coverage, and adds intervals or sets."""
    names = [column.name for column in model.schema.used]
    if not names or "" in names:
        raise ValueError(
            "ONNX needs at least one input and a name for each, but the model's columns are "
            f"{names[:5]}. Fit it on a table whose columns have names and vary."
        )
    g = Graph(names)
    typed, n_rows = add_inputs(g, model.schema), g("Shape", names[0], end=1)
    members = [_members(g, model, pipeline, typed, n_rows) for pipeline in model.parts]
    weighted = g("Mul", g("Concat", *members, axis=0), model.member_weights[:, None, None])
    average = apply_offsets(g, g("ReduceSum", weighted, [0], keepdims=0), model, typed)
    described = (_add_labels if model.target.n_choices else _add_values)(g, average, model)
    props = {key: json.dumps(value) for key, value in described.items() if value not in (None, ())}
    onnx.helper.set_model_props(g.model, props)
    if threshold is not None and model.objective.covers_with == "sets":
        add_sets(g, average, model.target.n_classes, threshold)
    elif threshold is not None:
        add_intervals(g, model, members, average, typed, threshold)
    if unseen:
        add_unseen(g, typed, n_rows)
    if g.model.ByteSize() > MAX_BYTES:
        raise ValueError("The model exceeds the 2 GB that an ONNX file holds. Prune it first.")
    with atomic_path(path) as temporary:
        temporary.write_bytes(g.model.SerializeToString())


def add_inputs(g: Graph, schema: Schema) -> Typed:
    """Raw columns, as `Schema.read` reads them."""
    typed: dict[str, dict[int, Value]] = {"numbers": {}, "codes": {}, "texts": {}}
    for column in schema.used:
        values = iter(column.to_onnx(g))
        for part, found in typed.items():
            found.update(zip(getattr(column, part), values, strict=False))
    return {part: [found[slot] for slot in sorted(found)] for part, found in typed.items()}


def _members(g: Graph, model: Model, pipeline: Pipeline, typed: Typed, n_rows: Value) -> Value:
    """double (k, rows, outputs)"""
    objective = model.objective
    members = combine(g, member_outputs(g, pipeline, typed, n_rows), pipeline, model, typed)
    members = objective.link.to_onnx(g, members, len(pipeline.target_scale))
    if objective.scaling is not None:
        members = g("Add", g("Mul", members, pipeline.target_scale), pipeline.target_offset)
    return members


def _add_values(g: Graph, average: Value, model: Model) -> dict[str, Any]:
    quantiles = model.quantiles
    n_outputs = len(model.parts[0].target_scale)
    if len(quantiles) > 1:
        average, _ = g.several("TopK", 2, average, [n_outputs], largest=0)
    if model.predicts_scalars:
        g.output("prediction", g("Gather", average, 0, axis=1), np.float64)
    else:
        g.output("prediction", average, np.float64, n_outputs)
    if knots := model.target.knots:
        g.output("survival", g("Slice", average, [1], [n_outputs], [1]), np.float64, len(knots))
    return {"targets": model.target.names, "quantiles": quantiles, "times": knots}


def _add_labels(g: Graph, probabilities: Value, model: Model) -> dict[str, Any]:
    names, threshold = model.output_names, model.decision_threshold

    def reached() -> Value:
        test, level = ("Greater", 0.5) if threshold is None else ("GreaterOrEqual", threshold)
        return g.cast(g(test, probabilities, np.array(level, np.float64)), np.int64)

    if not model.target.n_classes:
        g.output("label", reached(), np.int64, len(names))
    else:
        if names.dtype.kind not in "biuf":
            names = np.array([str(label) for label in plain_labels(names)], object)
        if threshold is None:
            chosen = g("ArgMax", probabilities, axis=1, keepdims=0)
        else:
            chosen = g("Gather", reached(), 1, axis=1)
        g.output("label", g("Gather", names, chosen), names.dtype)
    g.output("probabilities", probabilities, np.float64, len(names))
    kind = "classes" if model.target.n_classes else "targets"
    return {kind: names.tolist(), "decision_threshold": threshold}
