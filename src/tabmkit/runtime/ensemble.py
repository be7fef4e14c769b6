"""All members of all pipelines, evaluated on typed rows."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tabmkit.backends.native.core import choose_isa, core
from tabmkit.backends.native.network import native_forward
from tabmkit.features.encoder import Encoder, Inputs
from tabmkit.objectives.head import Head
from tabmkit.objectives.objective import LOG, Objective
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables.offsets import Offsets
from tabmkit.tables.typed import TypedTable
from tabmkit.threads import run_all

# (members (rows, members, outputs), the same rows typed) -> one entry per row
Summary = Callable[[np.ndarray, TypedTable], np.ndarray]
# Typed rows -> one pipeline's raw outputs (rows, k, outputs)
Forward = Callable[[TypedTable], np.ndarray]

CHUNK_ROWS = 512
CHUNK_VALUES = 2**21


class Ensemble:
    def __init__(
        self, pipelines: Sequence[Pipeline], objective: Objective, kernels: Sequence[Forward]
    ) -> None:
        self.objective = objective
        self.kernels = kernels
        sizes = [pipeline.network.k for pipeline in pipelines]
        self.scale = np.repeat([pipeline.target_scale for pipeline in pipelines], sizes, axis=0)
        self.offset = np.repeat([pipeline.target_offset for pipeline in pipelines], sizes, axis=0)
        self.chunk_rows = min(CHUNK_ROWS, max(1, CHUNK_VALUES // self.scale.size))

    def summarise(self, table: TypedTable, summary: Summary) -> np.ndarray:
        """`summary(members, rows)` of each chunk of rows, so that memory stays bounded."""
        if len(table) <= self.chunk_rows:
            return summary(self._members(table), table)
        template = self.summarise(table.take(slice(0)), summary)
        result = np.empty((len(table), *template.shape[1:]), template.dtype)

        # An even number of equal chunks, so that no thread of two is left with a last one.
        size = math.ceil(len(table) / (2 * math.ceil(len(table) / (2 * self.chunk_rows))))

        def fill(start: int) -> None:
            rows = slice(start, start + size)
            result[rows] = self.summarise(table.take(rows), summary)

        run_all(fill, range(0, len(table), size))
        return result

    def _members(self, table: TypedTable) -> np.ndarray:
        """Probabilities or target units, float64 (rows, members, outputs)."""
        if len(table) == 0:
            return np.empty((0, *self.scale.shape))
        outputs = [kernel(table) for kernel in self.kernels]
        members = np.concatenate(outputs, axis=1, dtype=np.float64)
        return self.objective.predict(members, self.offset, self.scale)


def weighted_spread(members: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The members' standard deviation (rows, outputs), for weights that sum to 1."""
    return np.sqrt(weights @ np.square(members - (weights @ members)[:, None]))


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


def head_of(pipeline: Pipeline, objective: Objective) -> Head:
    return objective.head_for(len(pipeline.target_scale), len(pipeline.encoder.ramps))


def make_ensemble(
    pipelines: Sequence[Pipeline], objective: Objective, kernels: list[Forward], offsets: Offsets
) -> Ensemble:
    """A model with none of the three gets the plain `Ensemble`, and pays nothing for them."""
    shifted_by = offsets if objective.has_classes else Offsets()
    kernels = [
        _with_head(kernel, pipeline, objective, shifted_by)
        if shifted_by or len(pipeline.encoder.ramps)
        else kernel
        for kernel, pipeline in zip(kernels, pipelines, strict=True)
    ]
    if objective.has_classes or not offsets:
        return Ensemble(pipelines, objective, kernels)
    return _OffsetEnsemble(pipelines, objective, kernels, offsets)


def _with_head(
    kernel: Forward, pipeline: Pipeline, objective: Objective, offsets: Offsets
) -> Forward:
    head, ramps = head_of(pipeline, objective), pipeline.encoder.ramps

    def forward(table: TypedTable) -> np.ndarray:
        return head.combine(kernel(table), head.terms(offsets.shift(table), ramps.transform(table)))

    return forward


class _OffsetEnsemble(Ensemble):
    def __init__(
        self,
        pipelines: Sequence[Pipeline],
        objective: Objective,
        kernels: Sequence[Forward],
        offsets: Offsets,
    ) -> None:
        super().__init__(pipelines, objective, kernels)
        self.offsets, self.is_log = offsets, objective.link == LOG

    def _members(self, table: TypedTable) -> np.ndarray:
        return self.offsets.apply(super()._members(table), table, self.is_log)
