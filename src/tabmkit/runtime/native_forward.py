"""A pipeline's encoder and network on the native core."""

from dataclasses import replace

import numpy as np

from tabmkit.backends.native.core import choose_isa, core
from tabmkit.backends.native.network import native_forward
from tabmkit.features.encoder import Encoder, Inputs
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables.typed import TypedTable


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
        kind = NativeTextEncoder if pipeline.encoder.bags else NativeEncoder
        self.encoder = kind(pipeline.encoder)
        self.forward = native_forward(pipeline.network, str(choose_isa()))

    def __call__(self, table: TypedTable) -> np.ndarray:
        return self.forward(*self.encoder.transform(table))
