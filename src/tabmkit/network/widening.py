"""A trained network for an encoder that has gained inputs, levels or range."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tabmkit.network.embeddings import Embedding, without_slivers
from tabmkit.network.parameters import Weights
from tabmkit.network.spec import Network, NetworkSpec

# An outer bin that is narrower would have steep gradients.
LEAST_OUTER_WIDTH = 1e-3


def widened(
    old: Network, fresh: NetworkSpec, origins: Mapping[str, np.ndarray], seed: int
) -> tuple[Network, Weights]:
    """A network like `fresh` that computes what `old` does, and masks of its new weights.

    `origins` gives the old position, or -1, of each "numeric" input, "one_hot" column and
    "output". A new output starts as the mean of the old ones that `origins` calls "alike".
    """
    features, e = origins["numeric"], fresh.embedding.width
    spec = replace(fresh, embedding=_with_old_bins(old.spec.embedding, fresh.embedding, features))
    weights = spec.untrained(seed).weights
    is_new = {name: np.ones(array.shape, bool) for name, array in weights.items()}
    embedded = np.where(features[:, None] < 0, -1, features[:, None] * e + np.arange(e)).ravel()
    one_hot = np.where(origins["one_hot"] < 0, -1, origins["one_hot"] + old.spec.d_embedded)
    inputs = np.concatenate([embedded, one_hot])
    axes = {"blocks.0.weight": (-2, inputs), "blocks.0.r": (-1, inputs)}
    axes |= dict.fromkeys(("head.weight", "head.bias"), (-1, origins["output"]))
    for parameter in spec.embedding.parameters():
        if parameter.name not in spec.embedding.shared:
            axes[f"embedding.{parameter.name}"] = 0, features

    weights["blocks.0.weight"][:] = 0
    if len(alike := origins["alike"]):
        for name in ("head.weight", "head.bias"):
            weights[name][:] = old.weights[name][..., alike].mean(-1, keepdims=True)
    for name in old.weights.keys() - {"embedding.steps"}:
        axis, sources = axes.get(name, (0, np.arange(len(weights[name]))))
        is_old = sources >= 0
        weights[name].swapaxes(0, axis)[is_old] = old.weights[name].swapaxes(0, axis)[
            sources[is_old]
        ]
        is_new[name].swapaxes(0, axis)[is_old] = False
    for feature in np.flatnonzero(features >= 0) if spec.embedding.edges else ():
        before, after = old.spec.embedding.edges[features[feature]], spec.embedding.edges[feature]
        first, steps = after.searchsorted(before[0]), weights["embedding.steps"][feature]
        # A new bin starts out flat, as the old encoder was beyond its range.
        steps[: len(after) - 1] = -np.diff(after)[:, None] * weights["embedding.weight"][feature]
        weights["embedding.bias"][feature] -= steps[:first].sum(0)
        kept = slice(first, first + len(before) - 1)
        steps[kept] = old.weights["embedding.steps"][features[feature], : len(before) - 1]
        is_new["embedding.steps"][feature, kept] = False
    return Network(spec, weights), is_new


def without_inputs(spec: NetworkSpec, masks: Weights, numeric: np.ndarray) -> Weights:
    """`masks` less the weights that belong to these numeric inputs."""
    masks, e = {name: mask.copy() for name, mask in masks.items()}, spec.embedding.width
    columns = (numeric[:, None] * e + np.arange(e)).ravel()
    masks["blocks.0.weight"][..., columns, :] = False
    if "blocks.0.r" in masks:
        masks["blocks.0.r"][:, columns] = False
    for parameter in spec.embedding.parameters():
        if parameter.name not in spec.embedding.shared:
            masks[f"embedding.{parameter.name}"][numeric] = False
    return masks


def _with_old_bins(old: Embedding, fresh: Embedding, origins: np.ndarray) -> Embedding:
    def joined(before: np.ndarray, edges: np.ndarray) -> np.ndarray:
        below = np.append(edges[edges < before[0] - LEAST_OUTER_WIDTH], before[0])
        above = np.append(before[-1], edges[edges > before[-1] + LEAST_OUTER_WIDTH])
        below, above = (without_slivers(e) if len(e) > 2 else e for e in (below, above))
        return np.concatenate([below[:-1], before, above[1:]])

    pairs = zip(origins, fresh.edges, strict=False)
    return replace(fresh, edges=tuple(e if at < 0 else joined(old.edges[at], e) for at, e in pairs))
