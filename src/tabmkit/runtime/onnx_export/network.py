"""A pipeline's forward pass. Activations are (k, rows, d), so that MatMul serves every variant."""

import numpy as np

from tabmkit.network.spec import Layer
from tabmkit.runtime.onnx_export.graph import Graph, Typed, Value
from tabmkit.runtime.pipeline import Pipeline


def member_outputs(g: Graph, pipeline: Pipeline, typed: Typed, n_rows: Value) -> Value:
    """Logits or scaled targets, float (k, rows, outputs)."""
    first, *others = pipeline.network.layers()
    x = _finish(g, first, _first_product(g, pipeline, typed, n_rows))
    for layer in others:
        x = _finish(g, layer, _product(g, g("Relu", x), layer.r, layer.weight))
    return x


def _first_product(g: Graph, pipeline: Pipeline, typed: Typed, n_rows: Value) -> Value:
    encoder, network = pipeline.encoder, pipeline.network
    spec, first = network.spec, network.layers()[0]
    d, d_in = spec.d_embedded, spec.d_in
    r = np.ones((network.k, d_in), np.float32) if first.r is None else first.r
    terms = []
    if d > 0:
        numeric = encoder.to_onnx(g, typed, "numeric")
        embedded = spec.embedding.to_onnx(g, numeric, network.under("embedding"))
        terms.append(_product(g, g("Flatten", embedded), r[:, :d], first.weight[..., :d, :]))
    if d < d_in:
        codes = encoder.to_onnx(g, typed, "one_hot")
        weight = first.weight[..., d:, :]
        terms.append(_one_hot_product(g, codes, encoder.cardinalities, r[:, d:], weight))
    if not terms:
        return g.zeros(g("Concat", [network.k], n_rows, [spec.d_block], axis=0), np.float32)
    return g("Sum", *terms)


def _one_hot_product(
    g: Graph, codes: Value, cardinalities: list[int], r: np.ndarray, weight: np.ndarray
) -> Value:
    """Writes the one-hot columns out or gathers the set ones' weights, whichever is smaller."""
    (k, n_columns), n_features = r.shape, len(cardinalities)
    starts = np.cumsum([0, *cardinalities[:-1]])
    if k * n_columns <= n_features * weight[..., 0, :].size:
        owners = np.arange(n_features).repeat(cardinalities)
        is_set = g(
            "Equal", g("Gather", codes, owners, axis=1), np.arange(n_columns) - starts[owners]
        )
        return _product(g, g.cast(is_set, np.float32), r, weight)
    # Column -1 is an added one of zeros, for features that set none.
    columns = g("Where", g("Less", codes, 0), -1, g("Add", codes, starts))
    if weight.ndim == 3:
        table = np.pad(r[..., None] * weight, ((0, 0), (0, 1), (0, 0)))
        return g("ReduceSum", g("Gather", table, columns, axis=1), [2], keepdims=0)
    adapters = g("Transpose", g("Gather", np.pad(r.T, ((0, 1), (0, 0))), columns), perm=[0, 2, 1])
    return g("Transpose", g("MatMul", adapters, g("Gather", weight, columns)), perm=[1, 0, 2])


def _product(g: Graph, x: Value, r: np.ndarray | None, weight: np.ndarray) -> Value:
    return g("MatMul", x if r is None else g("Mul", x, r[:, None]), weight)


def _finish(g: Graph, layer: Layer, product: Value) -> Value:
    scaled = product if layer.s is None else g("Mul", product, layer.s[:, None])
    return g("Add", scaled, layer.bias[..., None, :])
