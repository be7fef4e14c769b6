"""A trained network as plain float32 arrays."""

from dataclasses import dataclass

import numpy as np

from tabmkit.features.encoder import Encoder


@dataclass(frozen=True)
class Embedding:
    """Maps each of m numeric inputs x to e columns; `arrays` depends on `kind`.

    none           e = 1 and the column is x
    piecewise      edges (m, T - 1), sorted and padded with +inf; slope, intercept (m, T, e).
                   With t = the count of edges <= x: slope[t] * x + intercept[t]
    periodic       frequency (m, F); weight (m, 2F, e); bias (m, e):
                   relu([cos(2 pi f x), sin(2 pi f x)] @ weight + bias)
    periodic-lite  the same, with one weight (2F, e) and bias (e) for all inputs
    linear-relu    weight, bias (m, e): relu(weight * x + bias)
    cosine         frequency, phase (m, e - 1); weight, bias (m, e):
                   weight * [x, cos(2 pi (frequency * x + phase))] + bias
    """

    kind: str
    arrays: dict[str, np.ndarray]


@dataclass(frozen=True)
class Layer:
    """Member i computes ((x * r[i]) @ weight) * s[i] + bias[i]; absent adapters are ones."""

    weight: np.ndarray  # (d_in, d_out) when shared, else (k, d_in, d_out)
    bias: np.ndarray  # (d_out) when shared, else (k, d_out)
    r: np.ndarray | None = None  # (k, d_in)
    s: np.ndarray | None = None  # (k, d_out)


@dataclass(frozen=True)
class Network:
    """Reads the embedded numeric inputs, one after another, then the one-hot columns."""

    embedding: Embedding
    blocks: tuple[Layer, ...]  # a ReLU follows each
    head: Layer  # weight (k, d, outputs) and bias (k, outputs), without adapters

    @property
    def k(self) -> int:
        return len(self.head.weight)

    def layer_arrays(self) -> dict[str, np.ndarray]:
        """By names such as "blocks.0.weight" and "head.bias"."""
        layers = {f"blocks.{i}": block for i, block in enumerate(self.blocks)} | {"head": self.head}
        return {
            f"{prefix}.{name}": array
            for prefix, layer in layers.items()
            for name, array in vars(layer).items()
            if array is not None
        }


@dataclass(frozen=True)
class Pipeline:
    """An encoder, the network that reads it, and a target scaling. A model averages several."""

    encoder: Encoder
    network: Network
    # Regression predicts output * target_scale + target_offset, in float64 (outputs).
    # A classifier's outputs are one logit per class, and these are zeros and ones.
    target_offset: np.ndarray
    target_scale: np.ndarray
    member_weights: np.ndarray  # float64 (k); over a model's pipelines they sum to 1
