"""Prediction for a model with an exposure, an offset or monotone constraints."""

from collections.abc import Sequence

import numpy as np

from tabmkit.objectives.head import Head
from tabmkit.objectives.objective import LOG, Objective
from tabmkit.runtime.ensemble import Ensemble, Forward
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables.offsets import Offsets
from tabmkit.tables.typed import TypedTable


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
