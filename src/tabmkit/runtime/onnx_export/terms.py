"""Ramps, offsets and exposures, as `runtime/ensemble.py` applies them."""

import numpy as np

from tabmkit.objectives.objective import LOG
from tabmkit.runtime.ensemble import head_of
from tabmkit.runtime.model import Model
from tabmkit.runtime.onnx_export.graph import Graph, Typed, Value
from tabmkit.runtime.onnx_export.trend import level
from tabmkit.runtime.pipeline import Pipeline


def combine(g: Graph, outputs: Value, pipeline: Pipeline, model: Model, typed: Typed) -> Value:
    """float (k, rows, width) -> double (k, rows, outputs), before the link."""
    head, offset = head_of(pipeline, model.objective), model.schema.offsets.offset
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
    if offset is None or not model.objective.has_classes:
        return combined
    return g("Add", combined, g("Mul", g.stack([typed["numbers"][offset.numbers[0]]]), [0.0, 1.0]))


def apply_offsets(g: Graph, average: Value, model: Model, typed: Typed) -> Value:
    """To a regressor's average (rows, outputs)."""
    offsets = model.schema.offsets
    if model.objective.has_classes:
        return average
    shift = offsets.trend and level(g, offsets.trend, typed)
    if offsets.offset is not None:
        shift = g.stack([typed["numbers"][offsets.offset.numbers[0]]])
    if shift:
        is_log = offsets.multiplies(model.objective.link == LOG)
        average = g("Mul", average, g("Exp", shift)) if is_log else g("Add", average, shift)
    if offsets.exposure is not None:
        average = g("Mul", average, g.stack([typed["numbers"][offsets.exposure.numbers[0]]]))
    return average
