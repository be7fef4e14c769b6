"""Ramps, offsets, exposures and trends, as `runtime/ensemble.py` applies them."""

import numpy as np

from tabmkit.objectives.objective import LOG
from tabmkit.runtime.ensemble import head_of
from tabmkit.runtime.model import Model
from tabmkit.runtime.onnx_export.graph import Graph, Typed, Value
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables.trend import KEY_BASE, Trend


def combine(g: Graph, outputs: Value, pipeline: Pipeline, model: Model, typed: Typed) -> Value:
    """float (k, rows, width) -> double (k, rows, outputs), before the link."""
    head = head_of(pipeline, model.objective)
    if not head.n_ramps:
        combined = g.cast(outputs, np.float64)
    else:
        base, slopes = g.several(
            "Split", 2, outputs, [head.n_outputs, head.width - head.n_outputs], axis=2
        )
        slopes = g("Reshape", g("Softplus", slopes), [0, 0, head.n_moved, head.n_ramps])
        ramps = g("Unsqueeze", pipeline.encoder.to_onnx(g, typed, "ramps"), [1])
        rises = g("ReduceSum", g("Mul", g.cast(slopes, np.float64), ramps), [3], keepdims=0)
        if head.n_moved < head.n_outputs:
            rises = g("Mul", rises, [0.0, 1.0])
        combined = g("Add", g.cast(base, np.float64), rises)
    if (offset := model.schema.offsets.split(model.objective)[0].offset) is None:
        return combined
    return g("Add", combined, g("Mul", g.stack([typed["numbers"][offset.numbers[0]]]), [0.0, 1.0]))


def apply_offsets(g: Graph, average: Value, model: Model, typed: Typed) -> Value:
    """To a regressor's average (rows, outputs)."""
    _, offsets = model.schema.offsets.split(model.objective)
    shift = offsets.trend and level(g, offsets.trend, typed)
    if offsets.offset is not None:
        shift = g.stack([typed["numbers"][offsets.offset.numbers[0]]])
    if shift:
        is_log = offsets.multiplies(model.objective.link == LOG)
        average = g("Mul", average, g("Exp", shift)) if is_log else g("Add", average, shift)
    if offsets.exposure is not None:
        average = g("Mul", average, g.stack([typed["numbers"][offsets.exposure.numbers[0]]]))
    return average


def level(g: Graph, trend: Trend, typed: Typed) -> Value:
    """As `tables/trend.py` computes it, and likewise the usual error: double (rows, 1)."""
    (series, time), knots = _locate(g, trend, typed), trend.knots
    at = g.search([knots[1:-1]], time)
    share = g("Div", g("Sub", time, g("Gather", knots, at)), g("Gather", np.diff(knots), at))
    place = g("Add", g("Mul", series, len(knots)), at)
    both = g("Gather", trend.levels.ravel(), g("Add", place, [0, 1]))
    return g("ReduceSum", g("Mul", both, g("Concat", g("Sub", 1.0, share), share, axis=1)), [1])


def usual_error(g: Graph, trend: Trend, typed: Typed) -> Value:
    (series, time), (reach, power) = _locate(g, trend, typed), map(float, trend.growth)
    distance = g("Div", g("Max", g("Sub", time, trend.end), 0.0), reach)
    growth = g("Sqrt", g("Add", g("Pow", distance, power), 1.0))
    error = g("Mul", g("Gather", trend.errors, series), growth)
    return g("Mul", error, g("Exp", level(g, trend, typed))) if trend.is_log else error


def _locate(g: Graph, trend: Trend, typed: Typed) -> tuple[Value, Value]:
    time, n = g.stack([typed["numbers"][trend.time]]), len(trend.keys)
    time = g("Clip", g("Where", g("IsNaN", time), trend.end, time), *trend.knots[[0, -1]])
    key = g.zeros(g("Shape", time), np.int64)
    for column in trend.columns:
        key = g("Add", g("Mul", key, KEY_BASE), g("Add", g.stack([typed["codes"][column]]), 1))
    return g.look_up(key, trend.keys.tolist(), list(range(n)), n), time
