"""The compiled module, if the installation has it: its instruction sets, and a network on it."""

import os
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from tabmkit.network.embeddings import Embedding
from tabmkit.network.parameters import Weights
from tabmkit.network.spec import Network, NetworkSpec

ISA_VARIABLE = "TABMKIT_ISA"
INSTRUCTION_SETS = ("baseline", "avx2", "avx512", "avx512-bf16")
ALIGNMENT = 64  # bytes in a cache line
NATIVE_EMBEDDINGS = ("none", "piecewise", "cosine")

core: Any
try:
    core, why_missing = import_module("tabmkit.backends.native._core"), ""
except ModuleNotFoundError:
    core, why_missing = None, "it was installed without a C++17 compiler (GCC or Clang)"
except ImportError as error:
    core, why_missing = None, f"its compiled module does not load ({error})"


def choose_isa(precision: str = "float32") -> str | None:
    """The best instruction set for `precision`; None if that is bfloat16 and none has it.

    The answer comes from the processor's flags and never from a timing, so one seed gives one
    model.
    """
    supported, cap = core.instruction_sets(), os.environ.get(ISA_VARIABLE) or INSTRUCTION_SETS[-1]
    if cap not in INSTRUCTION_SETS:
        raise ValueError(f"{ISA_VARIABLE} is {cap!r}. Use one of: {', '.join(INSTRUCTION_SETS)}.")
    allowed = INSTRUCTION_SETS[: INSTRUCTION_SETS.index(cap) + 1]
    *others, best = (name for name in allowed if name in supported)
    if not best.endswith("bf16"):
        return None if precision == "bfloat16" else best
    # Intel's AVX-512 bfloat16 products are slower than its float32 ones.
    is_wanted = precision == "bfloat16" or (precision == "auto" and core.is_amd())
    return best if is_wanted else others[-1]


class NativeLayout:
    def __init__(self, spec: NetworkSpec) -> None:
        self.spec, self.parameters = spec, {p.name: p for p in spec.parameters()}
        blocks = [
            core.BlockShape(
                width=spec.d_block,
                has_r=f"blocks.{depth}.r" in self.parameters,
                has_s=f"blocks.{depth}.s" in self.parameters,
                has_member_weights=self.parameters[f"blocks.{depth}.weight"].is_per_member,
                has_member_biases=self.parameters[f"blocks.{depth}.bias"].is_per_member,
            )
            for depth in range(spec.n_blocks)
        ]
        self.compiled = core.Layout(
            k=spec.k,
            n_numeric=spec.embedding.n_features,
            embedding=core.EmbeddingKind[spec.embedding.kind],
            d_embedding=spec.embedding.width,
            edges=[edges.tolist() for edges in spec.embedding.edges],
            cardinalities=list(spec.cardinalities),
            blocks=blocks,
            d_out=spec.d_out,
        )
        self.tensors = self.compiled.tensors()

    def zeros(self, n_arrays: int) -> np.ndarray:
        """Flat arrays (n_arrays, size) that start on cache lines."""
        size = n_arrays * self.compiled.size
        memory = np.zeros(size + ALIGNMENT // 4, np.float32)
        start = -memory.ctypes.data % ALIGNMENT // 4
        return memory[start : start + size].reshape(n_arrays, -1)

    def read(self, flat: np.ndarray) -> Weights:
        return {name: self._view(flat, name).copy() for name in self.parameters}

    def write(self, flat: np.ndarray, weights: Weights) -> None:
        for name in self.parameters:
            self._view(flat, name)[...] = weights[name]

    def _view(self, flat: np.ndarray, name: str) -> np.ndarray:
        offset, copies, rows, columns, stride = self.tensors[name]
        stored = flat[offset : offset + copies * rows * stride].reshape(copies, rows, stride)
        stored = stored[..., :columns]
        if name == "head.weight":
            return stored.swapaxes(1, 2)
        if name in ("embedding.frequency", "embedding.phase"):
            # Each feature's first column is no wave.
            return stored.reshape(-1, self.spec.embedding.width)[:, 1:]
        return stored.reshape(self.parameters[name].shape)


class NativeNetwork:
    """Computes with `values` in place. After changing them, call `refresh`."""

    def __init__(self, layout: NativeLayout, values: np.ndarray, isa: str) -> None:
        self.values, self.k, self.d_out = values, layout.spec.k, layout.spec.d_out
        self.compiled = core.Network(layout.compiled, values, isa)

    def refresh(self) -> None:
        self.compiled.refresh()

    def predict(self, numeric: np.ndarray, codes: np.ndarray, pool: Any = None) -> np.ndarray:
        """The members' raw outputs, float32 (rows, k, d_out). Threads may call it at once."""
        outputs = np.empty((len(numeric), self.k * self.d_out), np.float32)
        self.compiled.predict(numeric, codes, outputs, pool)
        return outputs.reshape(-1, self.k, self.d_out)


def native_forward(network: Network, isa: str) -> Any:
    """What `network.forward.Forward` computes. An embedding that the core lacks stays in NumPy."""
    spec = network.spec
    if spec.embedding.kind not in NATIVE_EMBEDDINGS:
        embed = spec.embedding.to_numpy(network.under("embedding"))
        rest = replace(network, spec=replace(spec, embedding=Embedding(spec.d_embedded)))
        forward = native_forward(rest, isa)
        return lambda numeric, codes: forward(embed(numeric).reshape(len(numeric), -1), codes)
    layout = NativeLayout(spec)
    (values,) = layout.zeros(1)
    layout.write(values, network.weights)
    return NativeNetwork(layout, values, isa).predict
