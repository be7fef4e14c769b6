"""A trend's level and usual error, as `tables/trend.py` computes them: double (rows, 1)."""

import numpy as np

from tabmkit.runtime.onnx_export.graph import Graph, Typed, Value
from tabmkit.tables.trend import KEY_BASE, Trend


def level(g: Graph, trend: Trend, typed: Typed) -> Value:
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
