"""A network's shape and its table of parameters, and a network with values for them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from tabmkit.network import parameters as start
from tabmkit.network.embeddings import EMBEDDINGS, Embedding, Piecewise, fit_edges
from tabmkit.network.parameters import Parameter, Weights

VARIANTS = ("tabm", "mini", "packed", "naive")
# "naive" without its very first adapter. The paper calls it TabM-bad, and only analyses train it.
WITHOUT_FIRST_ADAPTER = "bad"
# One-hot features wider than this are tables to look rows up in. They belong to AdamW, not Muon.
WIDEST_DENSE_FEATURE = 48


@dataclass(frozen=True, kw_only=True)
class NetworkSettings:
    """What is chosen of a network before its inputs are known. The defaults are the paper's."""

    variant: str = "tabm"
    k: int = 32
    n_blocks: int = 2
    d_block: int = 512
    embedding: str = "piecewise"
    n_bins: int = 48
    merges_slivers: bool = False  # of bins
    d_embedding: int = 16
    n_frequencies: int = 48
    frequency_scale: float = 0.01

    def fit_embedding(self, numeric: np.ndarray) -> Embedding:
        if self.embedding == "none" or not (m := numeric.shape[1]):
            return Embedding(numeric.shape[1])
        kind = EMBEDDINGS[self.embedding]
        edges = fit_edges(numeric, self.n_bins, self.merges_slivers) if kind is Piecewise else ()
        return kind(m, self.d_embedding, self.n_frequencies, self.frequency_scale, edges)

    def multiply_adds(self, n_numeric: int, n_categorical: int, d_out: int) -> int:
        """Of one row's forward pass, as `NetworkSpec` counts them."""
        return self.spec(
            Embedding(n_numeric, self.d_embedding), [1] * n_categorical, d_out
        ).multiply_adds

    def spec(self, embedding: Embedding, cardinalities: Sequence[int], d_out: int) -> "NetworkSpec":
        shape = self.variant, self.k, self.n_blocks, self.d_block
        return NetworkSpec(embedding, tuple(map(int, cardinalities)), d_out, *shape)


@dataclass(frozen=True, eq=False)
class NetworkSpec:
    """The first block reads the embedded inputs, one after another, then the one-hot columns."""

    embedding: Embedding
    cardinalities: tuple[int, ...]
    d_out: int
    variant: str
    k: int
    n_blocks: int
    d_block: int

    @property
    def feature_widths(self) -> list[int]:
        return [self.embedding.width] * self.embedding.n_features + list(self.cardinalities)

    @property
    def d_embedded(self) -> int:
        return self.embedding.n_features * self.embedding.width

    @property
    def d_in(self) -> int:
        return self.d_embedded + sum(self.cardinalities)

    @property
    def d_dense(self) -> int:
        """The first weight's rows that are a "matrix". Those of wide last features are not."""
        sizes = list(self.cardinalities)
        while sizes and sizes[-1] > WIDEST_DENSE_FEATURE and self.variant != "packed":
            sizes.pop()
        return self.d_embedded + sum(sizes)

    @property
    def multiply_adds(self) -> int:
        """Of one row's forward pass. A level adds one row of the first weight."""
        d_first = self.d_embedded + len(self.cardinalities)
        return self.k * self.d_block * (d_first + (self.n_blocks - 1) * self.d_block + self.d_out)

    @property
    def n_parameters(self) -> int:
        return sum(math.prod(parameter.shape) for parameter in self.parameters())

    def parameters(self) -> list[Parameter]:
        """In the order in which their start values are drawn."""
        k, width, variant = self.k, self.d_block, self.variant
        table = [p._replace(name=f"embedding.{p.name}") for p in self.embedding.parameters()]

        def add(name: str, shape: tuple[int, ...], role: start.Role, draw: start.Start) -> None:
            table.append(Parameter(name, (k, *shape), role, draw, is_per_member=True))

        if variant not in ("packed", WITHOUT_FIRST_ADAPTER):
            is_normal = self.embedding.kind != "none" and variant != "naive"
            first = start.same_within_features(
                start.normal if is_normal else start.signs, self.feature_widths
            )
            add("blocks.0.r", (self.d_in,), "decayed", first)
        adapter = start.constant(1) if variant == "tabm" else start.signs
        for depth, d_in in enumerate([self.d_in] + [width] * (self.n_blocks - 1)):
            block, draw = f"blocks.{depth}", start.uniform(d_in)
            if variant == "packed":
                add(f"{block}.weight", (d_in, width), "matrix", draw)
                add(f"{block}.bias", (width,), "undecayed", draw)
                continue
            table.append(Parameter(f"{block}.weight", (d_in, width), "matrix", draw))
            if variant == "mini":
                table.append(Parameter(f"{block}.bias", (width,), "undecayed", draw))
                continue
            add(f"{block}.bias", (width,), "undecayed", start.same_for_all_members(draw))
            if depth:
                add(f"{block}.r", (d_in,), "decayed", adapter)
            add(f"{block}.s", (width,), "decayed", adapter)
        add("head.weight", (width, self.d_out), "decayed", start.uniform(width))
        add("head.bias", (self.d_out,), "undecayed", start.uniform(width))
        return table

    def untrained(self, seed: int) -> "Network":
        rng = np.random.default_rng(seed)
        drawn = {p.name: p.start(rng, p.shape) for p in self.parameters()}
        return Network(self, {name: drawn[name].astype(np.float32, order="C") for name in drawn})


class Layer(NamedTuple):
    """Member i computes ((x * r[i]) @ weight) * s[i] + bias[i]; absent adapters are ones."""

    weight: np.ndarray  # (d_in, d_out) when shared, else (k, d_in, d_out)
    bias: np.ndarray  # (d_out) when shared, else (k, d_out)
    r: np.ndarray | None = None  # (k, d_in)
    s: np.ndarray | None = None  # (k, d_out)


@dataclass(frozen=True, eq=False)
class Network:
    spec: NetworkSpec
    weights: Weights  # float32, by the names of `spec.parameters`

    @property
    def k(self) -> int:
        return self.spec.k

    def under(self, prefix: str) -> Weights:
        names = (name for name in self.weights if name.startswith(f"{prefix}."))
        return {name.removeprefix(f"{prefix}."): self.weights[name] for name in names}

    def layers(self) -> list[Layer]:
        """The blocks, each followed by a ReLU, and then the head."""
        names = [f"blocks.{depth}" for depth in range(self.spec.n_blocks)] + ["head"]
        return [Layer(**self.under(name)) for name in names]

    def with_members(self, kept: np.ndarray) -> Self:
        per_member = (p.name for p in self.spec.parameters() if p.is_per_member)
        weights = self.weights | {name: self.weights[name][kept] for name in per_member}
        return replace(self, spec=replace(self.spec, k=len(kept)), weights=weights)

    def to_stored(self) -> tuple[dict[str, Any], Weights]:
        embedding, tensors = self.spec.embedding, dict(self.weights)
        if embedding.edges:
            tensors["edges"] = np.concatenate(embedding.edges, dtype=np.float32)
            tensors["n_edges"] = np.array(list(map(len, embedding.edges)), np.int64)
        described = {name: value for name, value in vars(embedding).items() if name != "edges"}
        shape = {name: getattr(self.spec, name) for name in _STORED_SHAPE}
        return shape | {"embedding": {"kind": embedding.kind} | described}, tensors

    @classmethod
    def from_stored(
        cls, description: dict[str, Any], tensors: Weights, cardinalities: Sequence[int]
    ) -> Self:
        """Raises a ValueError if the tensors are not those of the description."""
        described, weights = dict(description["embedding"]), dict(tensors)
        if (kind := EMBEDDINGS.get(name := described.pop("kind"))) is None:
            raise ValueError(f"the embedding {name!r} is unknown")
        if kind is Piecewise:
            joined, sizes = weights.pop("edges"), weights.pop("n_edges")
            described["edges"] = edges = tuple(np.split(joined, sizes.cumsum())[:-1])
            is_whole = joined.shape == (sizes.sum(),) and len(edges) == described["n_features"]
            is_whole = is_whole and np.isfinite(joined).all()
            if not (is_whole and all(len(e) > 1 and (np.diff(e) > 0).all() for e in edges)):
                raise ValueError("the bin edges are incomplete or out of order")
        shape = {name: description[name] for name in _STORED_SHAPE}
        spec = NetworkSpec(kind(**described), tuple(cardinalities), **shape)
        is_plausible = 0 < spec.n_blocks <= len(weights) and spec.k > 0
        if spec.variant not in VARIANTS or not is_plausible:
            raise ValueError("a network's variant or size is impossible")
        shapes = {parameter.name: parameter.shape for parameter in spec.parameters()}
        for name in shapes | weights:
            array = weights[name]
            if array.shape != shapes.get(name):
                raise ValueError(f"{name} has the shape {array.shape}, not {shapes.get(name)}")
            if array.dtype != np.float32 or not np.isfinite(array).all():
                raise ValueError(f"{name} holds values that are not finite float32 numbers")
        return cls(spec, weights)


_STORED_SHAPE = ("d_out", "variant", "k", "n_blocks", "d_block")
