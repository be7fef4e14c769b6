"""Raw columns -> a network's inputs, as `Schema.read` and `Encoder.transform` do it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tabmkit.features.bags import Bag
from tabmkit.features.encoder import Curve, Encoder, Flag, Lookup
from tabmkit.runtime.onnx_export.graph import Graph, Value
from tabmkit.tables import Schema


class Typed(NamedTuple):
    numbers: list[Value]  # double (rows), for each column of `TypedTable.numbers`
    codes: list[Value]  # int64 (rows), for each column of `TypedTable.codes`
    texts: list[Value]  # float (rows, tokens), for each column of `TypedTable.texts`


def add_inputs(g: Graph, schema: Schema) -> Typed:
    typed = Typed([], [], [])
    for column in schema.used:
        values = column.to_onnx(g)
        typed.numbers.extend(values[: column.n_numbers])
        (typed.texts if column.texts else typed.codes).extend(values[column.n_numbers :])
    return typed


def numeric_inputs(g: Graph, encoder: Encoder, typed: Typed) -> Value:
    """float (rows, n_numeric)"""
    # Curves that are searched together are padded to the longest, and those of spikes are long.
    n_plain = encoder.n_plain_curves
    batches = encoder.curves[:n_plain], encoder.curves[n_plain:]
    curves = [_curves(g, batch, typed) for batch in batches if batch]
    lookups = [_lookup(g, lookup, typed) for lookup in encoder.lookups]
    return g("Concat", *curves, *lookups, *(_bag(g, bag, typed) for bag in encoder.bags), axis=1)


def categorical_inputs(g: Graph, encoder: Encoder, typed: Typed) -> Value:
    """int64 (rows, features)"""
    flags = [_flags(g, encoder.flags, typed)] if encoder.flags else []
    # A negative index counts from the end in Gather too, where the entry for unseen levels is.
    levels = [g("Gather", f.codes.astype(np.int64), typed.codes[f.column]) for f in encoder.levels]
    return g("Concat", *flags, *([g.stack(levels)] if levels else []), axis=1)


def _curves(g: Graph, curves: Sequence[Curve], typed: Typed) -> Value:
    raw = g.stack([typed.numbers[curve.column] for curve in curves])
    is_missing = g("IsNaN", raw)
    low, high = np.array([curve.knots[[0, -1]] for curve in curves]).T
    x = g("Min", g("Max", g("Where", is_missing, low, raw), low), high)
    starts = np.cumsum([0, *(len(curve.knots) for curve in curves[:-1])])
    knot = g("Add", g.search([curve.knots[1:] for curve in curves], x), starts)
    knots, values, slopes = (g("Gather", table, knot) for table in _curve_segments(curves))
    curved = g("Add", g("Mul", slopes, g("Sub", x, knots)), values)
    if_missing = np.array([curve.if_missing for curve in curves], np.float64)
    return g.cast(g("Where", is_missing, if_missing, curved), np.float32)


def _lookup(g: Graph, lookup: Lookup, typed: Typed) -> Value:
    first, *others = (g("Add", typed.codes[column], 1) for column in lookup.columns)
    key = g("Add", g("Mul", first, 2**32), *others) if others else first
    n_keys = len(lookup.keys)
    row = g.look_up(key, lookup.keys.tolist(), list(range(n_keys)), n_keys)
    return g("Gather", lookup.values.astype(np.float32), row)


def _bag(g: Graph, bag: Bag, typed: Typed) -> Value:
    sums = g("MatMul", typed.texts[bag.column], bag.vectors)
    squared_length, others = g.several("Split", 2, sums, [1, bag.vectors.shape[1] - 1], axis=1)
    squared_length = g("Max", squared_length, np.float32(1))
    others = g("Div", others, g("Sqrt", squared_length))
    features = g("Concat", g("Log", squared_length), others, axis=1)
    low, high, centre, scale = bag.scaling
    return g("Div", g("Sub", g("Min", g("Max", features, low), high), centre), scale)


def _flags(g: Graph, flags: Sequence[Flag], typed: Typed) -> Value:
    x = g.stack([typed.numbers[flag.column] for flag in flags])
    below, above, missing = np.array([flag.codes for flag in flags], np.int64).T
    thresholds = np.array([flag.threshold for flag in flags], np.float64)
    return g("Where", g("IsNaN", x), missing, g("Where", g("Greater", x, thresholds), above, below))


def _curve_segments(curves: Sequence[Curve]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every knot, the value there and the slope after it, one curve after another."""
    slopes = [np.append(np.diff(curve.values) / np.diff(curve.knots), 0) for curve in curves]
    return (
        np.concatenate([curve.knots for curve in curves]),
        np.concatenate([curve.values for curve in curves]),
        np.concatenate(slopes),
    )
