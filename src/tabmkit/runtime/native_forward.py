"""A pipeline's encoder and network on the native core."""

import numpy as np

from tabmkit.backends.native.core import choose_isa, core
from tabmkit.backends.native.network import native_forward
from tabmkit.features.encoder import Encoder, Inputs
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables.typed import TypedTable


class NativeEncoder:
    """Gives what `Encoder.transform` does, in one call."""

    def __init__(self, encoder: Encoder) -> None:
        self.compiled = core.Encoder()
        # The inputs of the kinds that the core lacks come after all others.
        self.others = [f for f in encoder.giving("numeric") if not f.add_to_core(self.compiled)]
        self.n_numeric = encoder.n_numeric - sum(feature.width for feature in self.others)
        self.n_categorical = sum(f.add_to_core(self.compiled) for f in encoder.giving("one_hot"))

    def transform(self, table: TypedTable) -> Inputs:
        numeric = np.empty((len(table.numbers), self.n_numeric), np.float32)
        categorical = np.empty((len(numeric), self.n_categorical), np.int32)
        self.compiled.transform(table.numbers, table.codes, numeric, categorical)
        if self.others:
            numeric = np.hstack([numeric, *(f.transform(table) for f in self.others)], dtype="f4")
        return Inputs(numeric, categorical)


class NativeForward:
    """Maps typed rows to raw outputs (rows, k, outputs), always in float32."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.encoder = NativeEncoder(pipeline.encoder)
        self.forward = native_forward(pipeline.network, str(choose_isa()))

    def __call__(self, table: TypedTable) -> np.ndarray:
        return self.forward(*self.encoder.transform(table))
