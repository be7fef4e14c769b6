"""A part's forward pass. Activations are (k, rows, d), so that MatMul serves every variant."""

import numpy as np

from tabmkit.runtime.network import Embedding, Layer, Part
from tabmkit.runtime.onnx_export.columns import Typed
from tabmkit.runtime.onnx_export.encoder import categorical_inputs, numeric_inputs
from tabmkit.runtime.onnx_export.graph import Graph, Value

TURN = np.float32(2 * np.pi)


def member_outputs(g: Graph, part: Part, typed: Typed, n_rows: Value) -> Value:
    """Logits or scaled targets, float (k, rows, outputs)."""
    first, *others = (*part.network.blocks, part.network.head)
    x = _finish(g, first, _first_product(g, part, typed, n_rows))
    for layer in others:
        x = _finish(g, layer, _product(g, g("Relu", x), layer.r, layer.weight))
    return x


def _first_product(g: Graph, part: Part, typed: Typed, n_rows: Value) -> Value:
    encoder, network = part.encoder, part.network
    first = network.blocks[0]
    d_in, d_out = first.weight.shape[-2:]
    d = d_in - sum(encoder.cardinalities)
    r = np.ones((network.k, d_in), np.float32) if first.r is None else first.r
    terms = []
    if d > 0:
        embedded = _embed(g, network.embedding, numeric_inputs(g, encoder, typed))
        terms.append(_product(g, g("Flatten", embedded), r[:, :d], first.weight[..., :d, :]))
    if d < d_in:
        starts = np.cumsum([0, *encoder.cardinalities[:-1]])
        columns = [
            g("Where", g("Less", code, 0), -1, g("Add", code, start))
            for code, start in zip(categorical_inputs(g, encoder, typed), starts, strict=True)
        ]
        terms.append(_one_hot_product(g, columns, r[:, d:], first.weight[..., d:, :]))
    if not terms:
        return g.zeros(g("Concat", [network.k], n_rows, [d_out], axis=0), np.float32)
    return g("Sum", *terms)


def _one_hot_product(g: Graph, columns: list[Value], r: np.ndarray, weight: np.ndarray) -> Value:
    """Gathers the set columns' weights. Column -1 is an added one of zeros: none is set."""
    if weight.ndim == 3:
        table = g("Identity", np.pad(r[..., None] * weight, ((0, 0), (0, 1), (0, 0))))
        # One feature at a time, since each gather is as large as the activations.
        total = g("Gather", table, columns[0], axis=1)
        for column in columns[1:]:
            total = g("Add", total, g("Gather", table, column, axis=1))
        return total
    stacked = g.stack(columns)
    adapters = g("Transpose", g("Gather", np.pad(r.T, ((0, 1), (0, 0))), stacked), perm=[0, 2, 1])
    return _swap(g, g("MatMul", adapters, g("Gather", weight, stacked)))


def _product(g: Graph, x: Value, r: np.ndarray | None, weight: np.ndarray) -> Value:
    return g("MatMul", x if r is None else g("Mul", x, r[:, None]), weight)


def _finish(g: Graph, layer: Layer, product: Value) -> Value:
    scaled = product if layer.s is None else g("Mul", product, layer.s[:, None])
    return g("Add", scaled, layer.bias[..., None, :])


def _embed(g: Graph, embedding: Embedding, inputs: Value) -> Value:
    """(rows, m) -> (rows, m, e)"""
    arrays, x = embedding.arrays, g("Unsqueeze", inputs, [2])
    match embedding.kind:
        case "none":
            return x
        case "piecewise":
            m, n_bins, e = arrays["slope"].shape
            bins = g("Add", g.search(list(arrays["edges"]), inputs), np.arange(m) * n_bins)
            slope = g("Gather", arrays["slope"].reshape(-1, e), bins)
            intercept = g("Gather", arrays["intercept"].reshape(-1, e), bins)
            return g("Add", g("Mul", slope, x), intercept)
        case "linear-relu":
            return g("Relu", g("Add", g("Mul", x, arrays["weight"]), arrays["bias"]))
        case "periodic" | "periodic-lite":
            angles = _swap(g, g("Mul", x, TURN * arrays["frequency"]))
            waves = g("Concat", g("Cos", angles), g("Sin", angles), axis=2)
            mixed = _swap(g, g("MatMul", waves, arrays["weight"]))
            return g("Relu", g("Add", mixed, arrays["bias"]))
        case "cosine":
            turns = g("Add", g("Mul", x, arrays["frequency"]), arrays["phase"])
            waves = g("Concat", x, g("Cos", g("Mul", turns, TURN)), axis=2)
            return g("Add", g("Mul", waves, arrays["weight"]), arrays["bias"])
    raise ValueError(f"The embedding {embedding.kind!r} is unknown.")


def _swap(g: Graph, x: Value) -> Value:
    return g("Transpose", x, perm=[1, 0, 2])
