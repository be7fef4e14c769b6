"""The forward pass in plain NumPy: the reference for all others, and what runs without the core."""

from collections.abc import Iterator

import numpy as np

from tabmkit.network.spec import Layer, Network

# Rows are taken a tile at a time, whose activations are about this many values.
TILE_VALUES = 2**20


class Forward:
    """Maps inputs to raw outputs (rows, k, d_out). It keeps no state between calls."""

    def __init__(self, network: Network, dtype: type[np.floating] = np.float32) -> None:
        cast = {name: np.asarray(array, dtype) for name, array in network.weights.items()}
        self.spec, self.dtype, network = network.spec, dtype, Network(network.spec, cast)
        self.layers = network.layers()
        self.embed = self.spec.embedding.to_numpy(network.under("embedding"))
        self.tile_rows = max(
            1, TILE_VALUES // (self.spec.k * max(self.spec.d_in, self.spec.d_block))
        )

    def __call__(self, numeric: np.ndarray, codes: np.ndarray) -> np.ndarray:
        outputs = np.empty((len(numeric), self.spec.k, self.spec.d_out), self.dtype)
        for rows, hidden in self.activations(numeric, codes):
            outputs[rows] = apply(self.layers[-1], hidden[-1]).swapaxes(0, 1)
        return outputs

    def activations(
        self, numeric: np.ndarray, codes: np.ndarray
    ) -> Iterator[tuple[slice, list[np.ndarray]]]:
        """For each tile of rows, every block's output (k, rows, d_block)."""
        for start in range(0, len(numeric), self.tile_rows):
            rows = slice(start, start + self.tile_rows)
            hidden = [self.first_inputs(numeric[rows], codes[rows])[None]]
            for layer in self.layers[:-1]:
                hidden.append(np.maximum(apply(layer, hidden[-1]), 0))
            yield rows, hidden[1:]

    def first_inputs(self, numeric: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """What the first block reads, (rows, d_in). A code of -1 sets no column."""
        spec, (rows, features) = self.spec, np.nonzero(codes >= 0)
        inputs = np.zeros((len(numeric), spec.d_in), self.dtype)
        embedded = self.embed(numeric.astype(self.dtype))
        inputs[:, : spec.d_embedded] = embedded.reshape(len(numeric), spec.d_embedded)
        starts = np.cumsum([spec.d_embedded, *spec.cardinalities])
        inputs[rows, starts[features] + codes[rows, features]] = 1
        return inputs


def apply(layer: Layer, x: np.ndarray) -> np.ndarray:
    """(k or 1, rows, d_in) -> (k, rows, d_out)"""
    x = (x if layer.r is None else x * layer.r[:, None]) @ layer.weight
    if layer.s is not None:
        x = x * layer.s[:, None]
    x += layer.bias[..., None, :]
    return x
