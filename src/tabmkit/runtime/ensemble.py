"""All members of all pipelines, evaluated on typed rows."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tabmkit.backends.native import core as native
from tabmkit.features.encoder import NativeEncoder
from tabmkit.network import forward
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
    """`kernel` makes what runs a pipeline's network. A call to that takes at most `most_rows`."""

    def __init__(
        self,
        pipelines: Sequence[Pipeline],
        objective: Objective,
        offsets: Offsets,
        kernel: Callable[[Pipeline], Forward],
        most_rows: int = 0,
    ) -> None:
        of_logits, of_prediction = offsets.split(objective)
        self.objective, self.offsets = objective, of_prediction or None
        self.kernels = [_with_head(kernel(each), each, objective, of_logits) for each in pipelines]
        sizes = [pipeline.network.k for pipeline in pipelines]
        self.scale = np.repeat([pipeline.target_scale for pipeline in pipelines], sizes, axis=0)
        self.offset = np.repeat([pipeline.target_offset for pipeline in pipelines], sizes, axis=0)
        self.chunk_rows = min(most_rows or CHUNK_ROWS, max(1, CHUNK_VALUES // self.scale.size))

    def summarise(self, table: TypedTable, summary: Summary) -> np.ndarray:
        """`summary(members, rows)` of each chunk of rows, so that memory stays bounded."""
        if len(table.numbers) <= self.chunk_rows:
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
        if len(table.numbers) == 0:
            return np.empty((0, *self.scale.shape))
        outputs = [kernel(table) for kernel in self.kernels]
        members = np.concatenate(outputs, axis=1, dtype=np.float64)
        members = self.objective.predict(members, self.offset, self.scale)
        if self.offsets is None:
            return members
        return self.offsets.apply(members, table, self.objective.link == LOG)


def weighted_spread(members: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The members' standard deviation (rows, outputs), for weights that sum to 1."""
    return np.sqrt(weights @ np.square(members - (weights @ members)[:, None]))


class NativeForward:
    """Maps typed rows to raw outputs (rows, k, outputs), always in float32."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.encoder = NativeEncoder(pipeline.encoder)
        self.forward = native.native_forward(pipeline.network, str(native.choose_isa()))

    def __call__(self, table: TypedTable) -> np.ndarray:
        return self.forward(*self.encoder.transform(table))


def cpu_kernel(pipeline: Pipeline, dtype: type[np.floating] = np.float32) -> Forward:
    # The core sums in one order whatever the batch, so it needs no double precision.
    is_native = (
        dtype is np.float32 or pipeline.network.spec.embedding.kind in native.NATIVE_EMBEDDINGS
    )
    if is_native and native.core is not None:
        return NativeForward(pipeline)
    kernel = forward.Forward(pipeline.network, dtype)
    return lambda table: kernel(*pipeline.encoder.transform(table))


def head_of(pipeline: Pipeline, objective: Objective) -> Head:
    return objective.head_for(len(pipeline.target_scale), len(pipeline.encoder.ramps))


def _with_head(
    kernel: Forward, pipeline: Pipeline, objective: Objective, offsets: Offsets
) -> Forward:
    head, ramps = head_of(pipeline, objective), pipeline.encoder.ramps

    def combined(table: TypedTable) -> np.ndarray:
        return head.combine(kernel(table), head.terms(offsets.shift(table), ramps.transform(table)))

    return combined if offsets or len(ramps) else kernel
