"""A network in the core's flat layout, with its tensors named as in `tabmkit.nn.TabM`."""

from collections.abc import Sequence
from itertools import count, takewhile
from typing import Any

import numpy as np

from tabmkit.backends.native.core import core

Weights = dict[str, np.ndarray]

ALIGNMENT = 64  # bytes in a cache line
# Tensors that the core keeps under another name. A stored piecewise embedding is two of them.
_CORE_NAMES = {
    "adapter.r": "blocks.0.r",
    "embedding.intercept": "embedding.lines",
    "embedding.slope": "embedding.lines",
}


class NativeLayout:
    """Reads the architecture off the shapes of `weights`.

    `edges` are each feature's bin edges, outer ones included, for a piecewise embedding.
    """

    def __init__(
        self, weights: Weights, cardinalities: Sequence[int], edges: Sequence[np.ndarray] = ()
    ) -> None:
        self.shapes = {name: array.shape for name, array in weights.items()}
        shapes = {_CORE_NAMES.get(name, name): shape for name, shape in self.shapes.items()}
        self.k, _, self.d_out = shapes["head.weight"]
        kinds = {"lines": "lines", "steps": "piecewise", "phase": "cosine"}
        kind = next((kinds[name] for name in kinds if f"embedding.{name}" in shapes), "none")
        shape = shapes.get("embedding.lines") or shapes.get("embedding.weight")
        self.d_embedding = shape[-1] if shape else 1
        self.n_numeric = shape[0] if shape else shapes["blocks.0.weight"][-2] - sum(cardinalities)
        blocks = [
            core.BlockShape(
                width=shapes[f"{block}.weight"][-1],
                has_r=f"{block}.r" in shapes,
                has_s=f"{block}.s" in shapes,
                has_member_weights=len(shapes[f"{block}.weight"]) == 3,
                has_member_biases=len(shapes[f"{block}.bias"]) == 2,
            )
            for block in takewhile(
                lambda block: f"{block}.weight" in shapes, (f"blocks.{i}" for i in count())
            )
        ]
        self.compiled = core.Layout(
            k=self.k,
            n_numeric=self.n_numeric,
            embedding=core.EmbeddingKind[kind],
            d_embedding=self.d_embedding,
            edges=[feature.tolist() for feature in edges],
            cardinalities=list(cardinalities),
            blocks=blocks,
            d_out=self.d_out,
        )
        self.tensors = self.compiled.tensors()

    def zeros(self, n_arrays: int) -> np.ndarray:
        """Flat arrays (n_arrays, size) that start on cache lines."""
        size = n_arrays * self.compiled.size
        memory = np.zeros(size + ALIGNMENT // 4, np.float32)
        start = -memory.ctypes.data % ALIGNMENT // 4
        return memory[start : start + size].reshape(n_arrays, -1)

    def read(self, flat: np.ndarray) -> Weights:
        return {name: self._view(flat, name).copy() for name in self.shapes}

    def write(self, flat: np.ndarray, weights: Weights) -> None:
        for name in self.shapes:
            self._view(flat, name)[...] = weights[name]

    def _view(self, flat: np.ndarray, name: str) -> np.ndarray:
        offset, copies, rows, columns, stride = self.tensors[_CORE_NAMES.get(name, name)]
        stored = flat[offset : offset + copies * rows * stride].reshape(copies, rows, stride)
        stored, m, e = stored[..., :columns], self.n_numeric, self.d_embedding
        match name:
            case "head.weight":
                return stored.swapaxes(1, 2)
            case "embedding.frequency" | "embedding.phase":
                return stored.reshape(m, e)[:, 1:]  # each feature's first column is no wave
            case "embedding.intercept" | "embedding.slope":
                return stored.reshape(m, -1, 2, e)[:, :, int(name == "embedding.slope")]
        return stored.reshape(self.shapes[name])


class NativeNetwork:
    """Computes with `values` in place. After changing them, call `refresh`."""

    def __init__(self, layout: NativeLayout, values: np.ndarray, isa: str) -> None:
        self.layout, self.values = layout, values
        self.compiled = core.Network(layout.compiled, values, isa)

    def refresh(self) -> None:
        self.compiled.refresh()

    def predict(self, numeric: np.ndarray, codes: np.ndarray, pool: Any = None) -> np.ndarray:
        """The members' raw outputs, float32 (rows, k, d_out). Threads may call it at once."""
        k, d_out = self.layout.k, self.layout.d_out
        outputs = np.empty((len(numeric), k * d_out), np.float32)
        self.compiled.predict(numeric, codes, outputs, pool)
        return outputs.reshape(-1, k, d_out)
