"""From the form that a model keeps back to weights that a step can train."""

from dataclasses import replace
from typing import Any

import numpy as np

from tabmkit.features.encoder import Encoder
from tabmkit.fitting.config import Config
from tabmkit.runtime.network import Network, Pipeline
from tabmkit.training.steps.base import Arrays

# An outer bin that is narrower would have steep gradients.
LEAST_OUTER_WIDTH = 1e-4


def config_of(network: Network, config: Config) -> Config:
    """The shape is read off the arrays, since pruning and blending leave no record of it."""
    first, kind, arrays = network.blocks[0], network.embedding.kind, network.embedding.arrays
    variant = "packed" if first.r is None else "mini" if first.s is None else "tabm"
    kinds = [config.of_network(number) for number in range(1 + len(config.variations))]
    alike = (each for each in kinds if (each.embedding, each.variant) == (kind, variant))
    shape: dict[str, Any] = {"n_blocks": len(network.blocks), "d_block": first.weight.shape[-1]}
    if arrays:
        shape["d_embedding"] = arrays["slope" if kind == "piecewise" else "bias"].shape[-1]
    if kind.startswith("periodic"):
        shape["n_frequencies"] = arrays["frequency"].shape[-1]
    return replace(next(alike, config), variant=variant, k=network.k, embedding=kind, **shape)


def trainable(pipeline: Pipeline, encoder: Encoder) -> tuple[Arrays, list[np.ndarray]]:
    """The weights and bin edges of a network that reads the wider `encoder`, and predicts what
    `pipeline` does."""
    network, old = pipeline.network, pipeline.encoder
    weights, arrays = network.layer_arrays(), network.embedding.arrays
    edges: list[np.ndarray] = []
    n_inputs, old_sizes = weights["blocks.0.weight"].shape[-2], np.array(old.cardinalities, int)
    ends = n_inputs - old_sizes.sum() + old_sizes.cumsum()
    added = ends.repeat(np.array(encoder.cardinalities, int) - old_sizes)
    weights["blocks.0.weight"] = np.insert(weights["blocks.0.weight"], added, 0, axis=-2)
    if (r := weights.pop("blocks.0.r", None)) is not None:
        name = "adapter.r" if network.blocks[0].s is None else "blocks.0.r"
        weights[name] = np.insert(r, added, r[:, added - 1], axis=1)
    if network.embedding.kind == "piecewise":
        arrays, edges = _piecewise_steps(arrays, _ranges(old), _ranges(encoder))
    weights |= {f"embedding.{name}": array for name, array in arrays.items()}
    return {name: np.array(array, np.float32, order="C") for name, array in weights.items()}, edges


def _ranges(encoder: Encoder) -> list[tuple[float, float]]:
    """Each numeric input's lowest and highest value."""
    values = [np.append(curve.values, curve.if_missing) for curve in encoder.curves]
    values += [column for lookup in encoder.lookups for column in lookup.values.T]
    values += [column for bag in encoder.bags for column in bag.scaled(bag.scaling[:2]).T]
    return [(each.min(), each.max()) for each in values]


def _piecewise_steps(
    lines: Arrays, old_ranges: list[tuple[float, float]], ranges: list[tuple[float, float]]
) -> tuple[Arrays, list[np.ndarray]]:
    """Where an input's range has grown, a new bin starts out flat, as the old encoder was."""
    edges, heights = [], []
    for feature, (old_range, new_range) in enumerate(zip(old_ranges, ranges, strict=True)):
        inner = lines["edges"][feature][np.isfinite(lines["edges"][feature])]
        old_edges = _reaching(inner if len(inner) else np.array(old_range[:1]), *old_range)
        if len(old_edges) == 1:
            old_edges = np.append(old_edges, old_edges + 1)
        edges.append(_reaching(old_edges, *new_range))
        x = edges[-1].clip(old_edges[0], old_edges[-1]).astype(np.float64)
        bins = inner.searchsorted(x, "right")
        heights.append(
            lines["slope"][feature, bins] * x[:, None] + lines["intercept"][feature, bins]
        )

    m, _, e = lines["slope"].shape
    weight, bias = np.empty((m, e)), np.empty((m, e))
    steps = np.zeros((m, max(map(len, edges)) - 1, e))
    for feature, (points, height) in enumerate(zip(edges, heights, strict=True)):
        widths, rises = np.diff(points.astype(np.float64)), np.diff(height, axis=0)
        # Any common slope would do. This one leaves the smallest steps, as their decay does.
        weight[feature] = widths @ rises / (widths @ widths)
        bias[feature] = height[0] - weight[feature] * points[0]
        steps[feature, : len(widths)] = rises - widths[:, None] * weight[feature]
    return {"weight": weight, "bias": bias, "steps": steps}, edges


def _reaching(edges: np.ndarray, low: float, high: float) -> np.ndarray:
    before = [low] if low < edges[0] - LEAST_OUTER_WIDTH else []
    after = [high] if high > edges[-1] + LEAST_OUTER_WIDTH else []
    return np.array([*before, *edges, *after], np.float32)
