"""From the form that a model keeps back to weights that a step can train."""

from dataclasses import replace

import numpy as np

from tabmkit.features.encoder import Encoder
from tabmkit.fitting.config import Config
from tabmkit.network.spec import Network
from tabmkit.runtime.pipeline import Pipeline

# An outer bin that is narrower would have steep gradients.
LEAST_OUTER_WIDTH = 1e-4


def config_of(network: Network, config: Config) -> Config:
    spec = network.spec
    kinds = [config.of_network(number) for number in range(1 + len(config.variations))]
    alike = (e for e in kinds if (e.embedding, e.variant) == (spec.embedding.kind, spec.variant))
    return replace(next(alike, config), k=spec.k, embedding=spec.embedding.kind)


def trainable(pipeline: Pipeline, encoder: Encoder) -> Network:
    """A network that reads the wider `encoder`, and predicts what `pipeline` does."""
    spec, weights = pipeline.network.spec, dict(pipeline.network.weights)
    old_sizes = np.array(spec.cardinalities, int)
    added = (spec.d_embedded + old_sizes.cumsum()).repeat(
        np.array(encoder.cardinalities, int) - old_sizes
    )
    weights["blocks.0.weight"] = np.insert(weights["blocks.0.weight"], added, 0, axis=-2)
    if (r := weights.get("blocks.0.r")) is not None:
        weights["blocks.0.r"] = np.insert(r, added, r[:, added - 1], axis=1)
    embedding = spec.embedding
    if embedding.edges:
        edges = tuple(
            _reaching(e, *r) for e, r in zip(embedding.edges, encoder.ranges, strict=True)
        )
        old, weight = weights["embedding.steps"], weights["embedding.weight"]
        steps = np.zeros((len(old), max(map(len, edges)) - 1, embedding.width), np.float32)
        bias = weights["embedding.bias"].copy()
        for at, (before, after) in enumerate(zip(embedding.edges, edges, strict=True)):
            # A new bin starts out flat, as the old encoder was.
            first = int(after[0] < before[0])
            steps[at, : len(after) - 1] = -np.diff(after)[:, None] * weight[at]
            bias[at] -= first * steps[at, 0]
            steps[at, first : first + len(before) - 1] = old[at, : len(before) - 1]
        weights |= {"embedding.steps": steps, "embedding.bias": bias}
        embedding = replace(embedding, edges=edges)
    return Network(
        replace(spec, embedding=embedding, cardinalities=tuple(encoder.cardinalities)), weights
    )


def _reaching(edges: np.ndarray, low: float, high: float) -> np.ndarray:
    before = [low] if low < edges[0] - LEAST_OUTER_WIDTH else []
    after = [high] if high > edges[-1] + LEAST_OUTER_WIDTH else []
    return np.array([*before, *edges, *after], np.float32)
