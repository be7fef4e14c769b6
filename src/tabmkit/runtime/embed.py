"""The numeric embeddings in NumPy, as `Embedding` defines them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tabmkit.runtime.network import Embedding

# (rows, m) -> (rows, m, e)
Embedder = Callable[[np.ndarray], np.ndarray]


def make_embedder(embedding: Embedding, dtype: type[np.floating]) -> Embedder:
    arrays = {name: np.asarray(array, dtype) for name, array in embedding.arrays.items()}
    if embedding.kind == "piecewise":
        return Piecewise(**arrays)
    return partial(_FORMULAS[embedding.kind], **arrays)


class Piecewise:
    """Finds the bins of all inputs in one search.

    NumPy orders complex numbers by real part, then imaginary part. With the input's position as
    the first and the edge as the second, all edges form one sorted list.
    """

    def __init__(self, edges: np.ndarray, slope: np.ndarray, intercept: np.ndarray) -> None:
        m, n_bins, e = slope.shape
        self.positions = np.arange(m).astype(np.result_type(edges.dtype, np.complex64))
        keys = np.repeat(self.positions[:, None], n_bins, axis=1)
        keys.imag[:, :-1] = edges
        keys.imag[:, -1] = np.inf
        self.keys = keys.ravel()
        self.slope = slope.reshape(m * n_bins, e)
        self.intercept = intercept.reshape(m * n_bins, e)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        bins = self.keys.searchsorted(x * 1j + self.positions, "right")
        embedded = self.slope.take(bins, axis=0)
        embedded *= x[..., None]
        embedded += self.intercept.take(bins, axis=0)
        return embedded


def _none(x: np.ndarray) -> np.ndarray:
    return x[..., None]


def _linear_relu(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return np.maximum(x[..., None] * weight + bias, 0)


def _periodic(
    x: np.ndarray, frequency: np.ndarray, weight: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    angles = x.T[..., None] * (2 * np.pi * frequency[:, None])
    waves = np.concatenate([np.cos(angles), np.sin(angles)], axis=-1)
    return np.maximum((waves @ weight).swapaxes(0, 1) + bias, 0)


def _cosine(
    x: np.ndarray, frequency: np.ndarray, phase: np.ndarray, weight: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    x = x[..., None]
    waves = np.cos(2 * np.pi * (frequency * x + phase))
    return weight * np.concatenate([x, waves], axis=-1) + bias


_FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    "none": _none,
    "linear-relu": _linear_relu,
    "periodic": _periodic,
    "periodic-lite": _periodic,
    "cosine": _cosine,
}
