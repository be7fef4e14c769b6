"""A pipeline's encoder and network on the native core."""

from dataclasses import replace

import numpy as np

from tabmkit.backends.native.core import choose_isa, core
from tabmkit.backends.native.network import NativeLayout, NativeNetwork
from tabmkit.features.encoder import Encoder, Inputs
from tabmkit.runtime.embed import make_embedder
from tabmkit.runtime.network import Pipeline
from tabmkit.tables.typed import TypedTable

# The other embeddings are computed in NumPy, and their columns handed to the core.
NATIVE_EMBEDDINGS = ("none", "piecewise", "cosine")


class NativeEncoder:
    """Gives what `Encoder.transform` does, in one call."""

    def __init__(self, encoder: Encoder) -> None:
        self.n_numeric, self.n_categorical = encoder.n_numeric, len(encoder.cardinalities)
        self.compiled = compiled = core.Encoder()
        for curve in encoder.curves:
            compiled.add_curve(curve.column, curve.knots, curve.values, curve.if_missing)
        for lookup in encoder.lookups:
            compiled.add_lookup(lookup.columns, lookup.keys, lookup.values)
        for flag in encoder.flags:
            compiled.add_flag(flag.column, flag.threshold, flag.codes)
        for levels in encoder.levels:
            compiled.add_levels(levels.column, levels.codes)

    def transform(self, table: TypedTable) -> Inputs:
        numeric = np.empty((len(table.numbers), self.n_numeric), np.float32)
        categorical = np.empty((len(numeric), self.n_categorical), np.int32)
        self.compiled.transform(table.numbers, table.codes, numeric, categorical)
        return Inputs(numeric, categorical)


class NativeTextEncoder(NativeEncoder):
    """The core knows nothing of text, whose inputs come after all others."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(replace(encoder, bags=()))
        self.bags = encoder.bags

    def transform(self, table: TypedTable) -> Inputs:
        numeric, categorical = super().transform(table)
        texts = [bag.transform(table) for bag in self.bags]
        return Inputs(np.hstack([numeric, *texts], dtype=np.float32), categorical)


class NativeForward:
    """Maps typed rows to raw outputs (rows, k, outputs), always in float32."""

    def __init__(self, pipeline: Pipeline) -> None:
        network, embedding = pipeline.network, pipeline.network.embedding
        kind = NativeTextEncoder if pipeline.encoder.bags else NativeEncoder
        self.encoder, self.embed = kind(pipeline.encoder), None
        weights, edges = network.layer_arrays(), []
        if embedding.kind not in NATIVE_EMBEDDINGS:
            self.embed = make_embedder(embedding, np.float32)
        elif pipeline.encoder.n_numeric:
            weights |= {f"embedding.{name}": array for name, array in embedding.arrays.items()}
        if "embedding.edges" in weights:
            # The outer edges are not stored, and the stored lines do not need them.
            edges = list(np.pad(weights.pop("embedding.edges"), [(0, 0), (1, 1)]))
        layout = NativeLayout(weights, pipeline.encoder.cardinalities, edges)
        (values,) = layout.zeros(1)
        layout.write(values, weights)
        self.network = NativeNetwork(layout, values, str(choose_isa()))

    def __call__(self, table: TypedTable) -> np.ndarray:
        numeric, codes = self.encoder.transform(table)
        if self.embed is not None:
            numeric = self.embed(numeric).reshape(len(numeric), -1)
        return self.network.predict(numeric, codes)
