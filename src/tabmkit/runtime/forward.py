"""A network's forward pass in NumPy, arranged so that little but matrix products remains."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tabmkit.features.encoder import Inputs
from tabmkit.runtime.embed import make_embedder
from tabmkit.runtime.network import Layer, Network

# Activations of this many values stay in the processor's cache from one layer to the next.
TILE_VALUES = 2**17
# A product with fewer rows spends most of its time reading the weights.
MIN_PRODUCT_ROWS = 256
SMALLEST_MOVED_ADAPTER = 1e-6

Buffer = np.ndarray | None  # flat memory to write into; None allocates


class _Step(NamedTuple):
    """What follows one block's product z: `max(z * s, floor) * next_r`, then `next_weight`.

    relu(z + b) is max(z, -b) + b. The added b is constant, so it is carried into the next
    block's bias in advance, which saves a pass over the activations. A positive s commutes with
    the maximum, so it is merged into `next_r`, which saves another.
    """

    s: np.ndarray | None
    floor: np.ndarray
    next_r: np.ndarray | None
    next_weight: np.ndarray


class Kernel:
    """Maps inputs to raw outputs (rows, k, outputs). It keeps no state between calls."""

    def __init__(
        self, network: Network, cardinalities: Sequence[int], dtype: type[np.floating] = np.float32
    ) -> None:
        first, k = network.blocks[0], network.k
        d_in = first.weight.shape[-2]
        d_embedded = d_in - sum(cardinalities)
        r = np.ones((k, d_in), dtype) if first.r is None else np.asarray(first.r, dtype)
        weight = np.ascontiguousarray(first.weight, dtype)

        self.dtype = dtype
        self.embed = make_embedder(network.embedding, dtype)
        self.r = np.ascontiguousarray(r[:, :d_embedded])
        self.weight = weight[..., :d_embedded, :]
        self.one_hot = (
            _OneHot(r[:, d_embedded:], weight[..., d_embedded:, :], cardinalities)
            if d_embedded < d_in
            else None
        )
        self.steps, self.head_bias = _plan_steps(network, dtype)
        widest = max(d_embedded, *(step.floor.shape[1] for step in self.steps))
        self.row_values = k * max(widest, self.head_bias.shape[1])
        rows_per_product = 1 if weight.ndim == 3 else k
        self.tile_rows = max(TILE_VALUES // (k * widest), MIN_PRODUCT_ROWS // rows_per_product, 1)

    def __call__(self, inputs: Inputs) -> np.ndarray:
        numeric, codes = inputs
        if len(numeric) == 1:
            return self._tile(numeric, codes, None, None)
        outputs = np.empty((len(numeric), *self.head_bias.shape), self.dtype)
        # Layers write to these two in turn. Fresh arrays would go back to the system after
        # each tile, and faulting their pages in again takes as long as the arithmetic.
        buffers = np.empty((2, min(len(numeric), self.tile_rows) * self.row_values), self.dtype)
        for start in range(0, len(numeric), self.tile_rows):
            rows = slice(start, start + self.tile_rows)
            outputs[rows] = self._tile(numeric[rows], codes[rows], *buffers)
        return outputs

    def _tile(
        self, numeric: np.ndarray, codes: np.ndarray, used: Buffer, spare: Buffer
    ) -> np.ndarray:
        n_rows, (k, d) = len(numeric), self.r.shape
        embedded = self.embed(numeric.astype(self.dtype, copy=False)).reshape(n_rows, 1, d)
        x = _product(
            np.multiply(embedded, self.r, out=_view(spare, n_rows, k, d)), self.weight, used
        )
        if self.one_hot:
            self.one_hot.add_product(codes, x, spare)
        for s, floor, next_r, next_weight in self.steps:
            if s is not None:
                x *= s
            np.maximum(x, floor, out=x)
            if next_r is not None:
                x *= next_r
            used, spare = spare, used
            x = _product(x, next_weight, used)
        x += self.head_bias
        return x


class _OneHot:
    """The first product's one-hot share, from only those weight rows whose column is set."""

    def __init__(self, r: np.ndarray, weight: np.ndarray, cardinalities: Sequence[int]) -> None:
        self.weight = weight
        self.starts = np.cumsum([0, *cardinalities[:-1]])
        # A row of zeros before each feature's adapters serves its `ABSENT` code, -1.
        self.r = np.insert(r.T, self.starts, 0, axis=0)
        self.r_starts = self.starts + np.arange(1, len(cardinalities) + 1)
        gathered_per_row = len(cardinalities) * weight[..., 0, :].size
        self.tile_rows = max(1, TILE_VALUES // gathered_per_row)

    def add_product(self, codes: np.ndarray, x: np.ndarray, spare: Buffer) -> None:
        for start in range(0, len(codes), self.tile_rows):
            tile, total = codes[start : start + self.tile_rows], x[start : start + self.tile_rows]
            r = self.r.take(tile + self.r_starts, axis=0).swapaxes(1, 2)
            columns = tile + self.starts
            if self.weight.ndim == 2:
                total += np.matmul(r, self.weight[columns], out=_view(spare, *total.shape))
            else:
                total += (r[:, :, None] @ self.weight[:, columns].swapaxes(0, 1))[:, :, 0]


def _product(x: np.ndarray, weight: np.ndarray, buffer: Buffer = None) -> np.ndarray:
    """(rows, k, d_in) -> (rows, k, d_out), as one product where the weight is shared."""
    (n_rows, k, d_in), d_out = x.shape, weight.shape[-1]
    if weight.ndim == 3:
        out = _view(buffer, k, n_rows, d_out)
        return np.matmul(x.swapaxes(0, 1), weight, out=out).swapaxes(0, 1)
    out = _view(buffer, n_rows * k, d_out)
    return np.matmul(x.reshape(n_rows * k, d_in), weight, out=out).reshape(n_rows, k, d_out)


def _view(buffer: Buffer, *shape: int) -> np.ndarray | None:
    return None if buffer is None else buffer[: math.prod(shape)].reshape(shape)


def _plan_steps(network: Network, dtype: type[np.floating]) -> tuple[list[_Step], np.ndarray]:
    def cast(array: np.ndarray | None) -> np.ndarray | None:
        return None if array is None else np.ascontiguousarray(array, dtype)

    block, steps = network.blocks[0], []
    bias = np.zeros((network.k, 1)) + block.bias
    for following in (*network.blocks[1:], network.head):
        s, floor, r = block.s, -bias, following.r
        if s is not None and s.min() > SMALLEST_MOVED_ADAPTER:
            floor = floor / s
            r = s if r is None else s.astype(np.float64) * r
            s = None
        weight = np.ascontiguousarray(following.weight, dtype)
        steps.append(_Step(cast(s), floor.astype(dtype), cast(r), weight))
        block, bias = following, _apply(following, bias)
    return steps, bias.astype(dtype)


def _apply(layer: Layer, x: np.ndarray) -> np.ndarray:
    x = _product((x if layer.r is None else x * layer.r)[None], layer.weight)[0]
    return (x if layer.s is None else x * layer.s) + layer.bias
