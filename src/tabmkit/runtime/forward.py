"""A network's forward pass in NumPy."""

from collections.abc import Sequence

import numpy as np

from tabmkit.runtime.embed import make_embedder
from tabmkit.runtime.network import Layer, Network
from tabmkit.tables.encoder import Inputs

# Activations of this many values stay in the processor's cache between layers.
TILE_VALUES = 2**17


class Kernel:
    """Maps inputs to raw outputs (rows, k, outputs). It keeps no state between calls."""

    def __init__(
        self, network: Network, cardinalities: Sequence[int], dtype: type = np.float32
    ) -> None:
        self.network = network
        self.dtype = dtype
        self.embed = make_embedder(network.embedding, dtype)
        first = network.blocks[0]
        self.d_embedded = first.weight.shape[-2] - sum(cardinalities)
        self.starts = self.d_embedded + np.cumsum([0, *cardinalities])[:-1]
        widest = max(self.d_embedded, *(block.weight.shape[-1] for block in network.blocks))
        self.tile_rows = max(16, TILE_VALUES // (network.k * widest))

    def __call__(self, inputs: Inputs) -> np.ndarray:
        n_rows = len(inputs.numeric)
        outputs = np.empty((n_rows, *self.network.head.bias.shape), self.dtype)
        for start in range(0, n_rows, self.tile_rows):
            rows = slice(start, start + self.tile_rows)
            outputs[rows] = self._tile(inputs.numeric[rows], inputs.categorical[rows])
        return outputs

    def _tile(self, numeric: np.ndarray, codes: np.ndarray) -> np.ndarray:
        first, *others = self.network.blocks
        x = _activate(self._first_product(numeric, codes), first)
        for layer in others:
            x = _activate(_product(x if layer.r is None else x * layer.r, layer.weight), layer)
        return _product(x, self.network.head.weight) + self.network.head.bias

    def _first_product(self, numeric: np.ndarray, codes: np.ndarray) -> np.ndarray:
        first, d = self.network.blocks[0], self.d_embedded
        n_rows, k = len(numeric), self.network.k
        r = np.ones((k, first.weight.shape[-2]), self.dtype) if first.r is None else first.r
        x = self.embed(numeric.astype(self.dtype)).reshape(n_rows, 1, d)
        product = _product(x * r[:, :d], first.weight[..., :d, :])
        columns = self.starts + codes
        hot = r.T[columns].swapaxes(1, 2) * (codes >= 0)[:, None].astype(self.dtype)
        if first.weight.ndim == 2:
            return product + hot @ first.weight[columns]
        return product + np.einsum("nkc,kncd->nkd", hot, first.weight[:, columns])


def _product(x: np.ndarray, weight: np.ndarray) -> np.ndarray:
    n_rows, k, d = x.shape
    if weight.ndim == 2:
        return (x.reshape(n_rows * k, d) @ weight).reshape(n_rows, k, -1)
    return (x.swapaxes(0, 1) @ weight).swapaxes(0, 1)


def _activate(x: np.ndarray, layer: Layer) -> np.ndarray:
    if layer.s is not None:
        x *= layer.s
    x += layer.bias
    return np.maximum(x, 0, out=x)
