"""Each embedding of numeric inputs: its parameters, and its formula in NumPy and in ONNX.

An embedding maps each of m inputs x to e columns. Its weights are named without "embedding.".
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tabmkit.network.parameters import Parameter, Weights, constant, truncated_normal, uniform

Embed = Callable[[np.ndarray], np.ndarray]  # (rows, m) -> (rows, m, e)
TURN = np.float32(2 * np.pi)
MIN_BIN_WIDTH = 2e-4  # as a share of a feature's range
MAX_ROWS_FOR_BINS = 200_000


@dataclass(frozen=True, eq=False)
class Embedding:
    """x itself, which the other kinds replace."""

    kind: ClassVar[str] = "none"
    shared: ClassVar[tuple[str, ...]] = ()  # the parameters whose first axis is not the inputs'

    n_features: int
    width: int = 1
    n_frequencies: int = 0
    frequency_scale: float = 0.0  # of their start values
    edges: tuple[np.ndarray, ...] = ()  # float32: each input's bin edges, with the outer ones

    def parameters(self) -> list[Parameter]:
        return []

    def to_numpy(self, weights: Weights) -> Embed:
        return lambda x: x[..., None]

    def to_onnx(self, g: Any, x: str, weights: Weights) -> str:
        return g("Unsqueeze", x, [2])


class Piecewise(Embedding):
    """weight * x + bias + fill(x) @ steps, where fill(x) is the share of each bin below x.

    The outer bins extrapolate.
    """

    kind = "piecewise"

    def parameters(self) -> list[Parameter]:
        m, e, most_bins = self.n_features, self.width, max(map(len, self.edges)) - 1
        return [
            Parameter("weight", (m, e), "undecayed", uniform(e)),
            Parameter("bias", (m, e), "undecayed", uniform(e)),
            Parameter("steps", (m, most_bins, e), "bins", constant(0)),
        ]

    def lines(self, weights: Weights) -> tuple[np.ndarray, np.ndarray]:
        """Each bin's slope and intercept, (m, most bins, e)."""
        steps = weights["steps"]
        left, width = np.zeros((*steps.shape[:2], 1)), np.full((*steps.shape[:2], 1), np.inf)
        for feature, edges in enumerate(self.edges):
            left[feature, : len(edges) - 1, 0] = edges[:-1]
            width[feature, : len(edges) - 1, 0] = np.diff(edges.astype(np.float64))
        rise = steps / width
        intercept = weights["bias"][:, None] + steps.cumsum(1, np.float64) - steps - rise * left
        return (weights["weight"][:, None] + rise).astype(steps.dtype), intercept.astype(
            steps.dtype
        )

    def to_numpy(self, weights: Weights) -> Embed:
        (slope, intercept), features = self.lines(weights), np.arange(self.n_features)

        def embed(x: np.ndarray) -> np.ndarray:
            pairs = zip(self.edges, x.T, strict=True)
            bins = np.array([edges[1:-1].searchsorted(values, "right") for edges, values in pairs])
            return slope[features, bins.T] * x[..., None] + intercept[features, bins.T]

        return embed

    def to_onnx(self, g: Any, x: str, weights: Weights) -> str:
        slope, intercept = self.lines(weights)
        m, most_bins, e = slope.shape
        bins = g.search([edges[1:-1] for edges in self.edges], x)
        bins = g("Add", bins, np.arange(m) * most_bins)
        rise = g("Mul", g("Gather", slope.reshape(-1, e), bins), g("Unsqueeze", x, [2]))
        return g("Add", rise, g("Gather", intercept.reshape(-1, e), bins))


class Periodic(Embedding):
    """relu([cos 2 pi f x, sin 2 pi f x] @ weight + bias)"""

    kind = "periodic"

    def parameters(self) -> list[Parameter]:
        m, e, f = self.n_features, self.width, self.n_frequencies
        each = () if self.shared else (m,)
        return [
            Parameter("frequency", (m, f), "undecayed", truncated_normal(self.frequency_scale)),
            Parameter("weight", (*each, 2 * f, e), "decayed", uniform(2 * f)),
            Parameter("bias", (*each, e), "undecayed", uniform(2 * f)),
        ]

    def to_numpy(self, weights: Weights) -> Embed:
        def embed(x: np.ndarray) -> np.ndarray:
            angles = x.T[..., None] * (2 * np.pi * weights["frequency"][:, None])
            waves = np.concatenate([np.cos(angles), np.sin(angles)], axis=-1)
            return np.maximum((waves @ weights["weight"]).swapaxes(0, 1) + weights["bias"], 0)

        return embed

    def to_onnx(self, g: Any, x: str, weights: Weights) -> str:
        angles = g("Mul", g("Unsqueeze", x, [2]), TURN * weights["frequency"])
        angles = g("Transpose", angles, perm=[1, 0, 2])
        waves = g("Concat", g("Cos", angles), g("Sin", angles), axis=2)
        mixed = g("Transpose", g("MatMul", waves, weights["weight"]), perm=[1, 0, 2])
        return g("Relu", g("Add", mixed, weights["bias"]))


class PeriodicLite(Periodic):
    """The same, with one weight and one bias for all inputs."""

    kind, shared = "periodic-lite", ("weight", "bias")


class LinearReLU(Embedding):
    """relu(weight * x + bias)"""

    kind = "linear-relu"

    def parameters(self) -> list[Parameter]:
        shape, start = (self.n_features, self.width), uniform(self.width)
        return [Parameter(name, shape, "undecayed", start) for name in ("weight", "bias")]

    def to_numpy(self, weights: Weights) -> Embed:
        return lambda x: np.maximum(x[..., None] * weights["weight"] + weights["bias"], 0)

    def to_onnx(self, g: Any, x: str, weights: Weights) -> str:
        scaled = g("Mul", g("Unsqueeze", x, [2]), weights["weight"])
        return g("Relu", g("Add", scaled, weights["bias"]))


class Cosine(Embedding):
    """weight * [x, cos 2 pi (frequency * x + phase)] + bias"""

    kind = "cosine"

    def parameters(self) -> list[Parameter]:
        m, e = self.n_features, self.width
        return [
            Parameter("frequency", (m, e - 1), "undecayed", truncated_normal(self.frequency_scale)),
            Parameter("phase", (m, e - 1), "undecayed", constant(0)),
            Parameter("weight", (m, e), "decayed", constant(np.eye(1, e))),
            Parameter("bias", (m, e), "undecayed", constant(0)),
        ]

    def to_numpy(self, weights: Weights) -> Embed:
        def embed(x: np.ndarray) -> np.ndarray:
            x = x[..., None]
            waves = np.cos(2 * np.pi * (weights["frequency"] * x + weights["phase"]))
            return weights["weight"] * np.concatenate([x, waves], axis=-1) + weights["bias"]

        return embed

    def to_onnx(self, g: Any, x: str, weights: Weights) -> str:
        x = g("Unsqueeze", x, [2])
        turns = g("Add", g("Mul", x, weights["frequency"]), weights["phase"])
        waves = g("Concat", x, g("Cos", g("Mul", turns, TURN)), axis=2)
        return g("Add", g("Mul", waves, weights["weight"]), weights["bias"])


EMBEDDINGS: dict[str, type[Embedding]] = {
    each.kind: each for each in (Piecewise, Periodic, PeriodicLite, LinearReLU, Cosine, Embedding)
}


def fit_edges(numeric: np.ndarray, n_bins: int, merges_slivers: bool) -> tuple[np.ndarray, ...]:
    if len(numeric) > MAX_ROWS_FOR_BINS:
        rows = np.random.default_rng(0).choice(len(numeric), MAX_ROWS_FOR_BINS, replace=False)
        # The extremes stay in, because the outer bins extrapolate beyond their edges.
        numeric = np.vstack([numeric[rows], numeric.min(0), numeric.max(0)])
    edges = (bin_edges(column, n_bins) for column in numeric.T)
    return tuple(map(without_slivers, edges) if merges_slivers else edges)


def bin_edges(column: np.ndarray, n_bins: int, value_aware: bool = False) -> np.ndarray:
    """As `tabmkit.nn.quantile_edges` describes them."""
    ordered = np.sort(column)
    distinct = ordered[np.append(True, ordered[1:] > ordered[:-1])]
    if len(distinct) == 1:
        return np.append(distinct, distinct + 1 + abs(distinct))
    if not value_aware:
        return np.unique(_quantiles(ordered, n_bins))
    if len(distinct) <= n_bins + 1:
        return without_slivers(distinct)
    half = n_bins // 2
    return without_slivers(
        np.union1d(_evenly_spaced(ordered, half), _evenly_spaced(distinct, n_bins - half))
    )


def without_slivers(edges: np.ndarray) -> np.ndarray:
    """A sliver of a bin would turn rounding errors in x into jumps of the embedding."""
    min_width = MIN_BIN_WIDTH * (edges[-1] - edges[0])
    if (edges[1:] - edges[:-1]).min() >= min_width:
        return edges
    kept = [edges[0]]
    for edge in edges[1:-1]:
        if min(edge - kept[-1], edges[-1] - edge) >= min_width:
            kept.append(edge)
    return np.array([*kept, edges[-1]])


def _evenly_spaced(values: np.ndarray, n_bins: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, n_bins + 1).round().astype(int)]


def _quantiles(ordered: np.ndarray, n_bins: int) -> np.ndarray:
    position = np.linspace(0, len(ordered) - 1, n_bins + 1)
    below, above = ordered[np.floor(position).astype(int)], ordered[np.ceil(position).astype(int)]
    return (below + (above - below) * (position % 1)).astype(ordered.dtype)
