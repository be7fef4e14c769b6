"""The outputs that are added on request, as `Predictor` computes them."""

import numpy as np

from tabmkit.runtime.model import Model
from tabmkit.runtime.noise import DEPTH, NoiseModel
from tabmkit.runtime.onnx_export.graph import Graph, Typed, Value
from tabmkit.runtime.onnx_export.terms import apply_offsets, usual_error
from tabmkit.tables import UNSEEN


def add_unseen(g: Graph, typed: Typed, n_rows: Value) -> None:
    lowest = g("Min", g.zeros(n_rows, np.int64), *typed["codes"])
    g.output("unseen", g("Equal", lowest, UNSEEN), bool)


def add_sets(g: Graph, probabilities: Value, n_classes: int, threshold: np.ndarray) -> None:
    is_likeliest = g("Equal", g("ArgMax", probabilities, axis=1), np.arange(n_classes))
    is_likely = g("LessOrEqual", g("Sub", 1.0, probabilities), threshold)
    g.output("set", g("Or", is_likeliest, is_likely), bool, n_classes)


def add_intervals(
    g: Graph,
    model: Model,
    members: list[Value],
    average: Value,
    typed: Typed,
    threshold: np.ndarray,
) -> None:
    """`members` has each pipeline's predictions (k, rows, outputs), before any offset."""
    assert model.calibration is not None
    if len(model.quantiles) > 1:
        low, high = g("ReduceMin", average, [1]), g("ReduceMax", average, [1])
        centre, spread = (g("Mul", g(op, high, low), 0.5) for op in ("Add", "Sub"))
    else:
        squares = []
        for pipeline, own in zip(model.parts, members, strict=True):
            own = apply_offsets(g, own, model, typed)
            weights = pipeline.member_weights[:, None, None]
            mean = g("ReduceSum", g("Mul", own, weights / (weights.sum() or 1)), [0])
            squares.append(g("Mul", g("Pow", g("Sub", own, mean), 2.0), weights))
        variance = g("ReduceSum", g("Concat", *squares, axis=0), [0], keepdims=0)
        centre, spread = average, g("Sqrt", variance)
    if trend := model.schema.trend:
        spread = usual_error(g, trend, typed)
    columns = [*typed["numbers"], *(g.cast(code, np.float64) for code in typed["codes"])]
    scales = []
    for at, noise in enumerate(model.calibration.noise):
        first = [g("Gather", each, at, axis=1) for each in (spread, centre)]
        scales.append(_scale(g, noise, g.stack(first[:1]), g.stack(first + columns)))
    half = g("Mul", g("Concat", *scales, axis=1), threshold)
    for name, op in (("lower", "Sub"), ("upper", "Add")):
        bound = g(op, centre, half)
        bound = g("Max", bound, 0.0) if model.is_never_negative else bound
        if model.target.is_vector or model.quantiles:
            g.output(name, g("Squeeze", bound, [1]), np.float64)
        else:
            g.output(name, bound, np.float64, len(scales))


def _scale(g: Graph, noise: NoiseModel, spread: Value, features: Value) -> Value:
    """double (rows, 1)"""
    scale = g("Mul", g("Pow", g("Add", spread, noise.floor), noise.power), np.exp(noise.intercept))
    if not len(noise.leaves):
        return scale
    asked = g("Gather", features, noise.features, axis=1)
    answers = g("And", g("Less", noise.low, asked), g("LessOrEqual", asked, noise.high))
    digits = g("Mul", g.cast(answers, np.int64), 1 << np.arange(DEPTH))
    leaf = g("Add", g("ReduceSum", digits, [2], keepdims=0), np.arange(len(noise.leaves)) << DEPTH)
    return g("Mul", scale, g("Exp", g("ReduceSum", g("Gather", noise.leaves.ravel(), leaf), [1])))
