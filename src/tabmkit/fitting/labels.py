"""What a loss is given for each row: its target, its weight and, with a head, its terms.

A built-in regression loss needs no shifts. An offset is subtracted from the target. Under the log
link, the deviance of a mean `size * rate` is `size ** (2 - power)` times that of `rate` against
`y / size`, so exposures and offsets become weights.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from tabmkit.features.ramps import Ramps
from tabmkit.fitting.dataset import Dataset, Sample
from tabmkit.objectives.objective import LOG, Objective, Scaling
from tabmkit.tables import TypedTable
from tabmkit.tables.offsets import Offsets

TINY = 1e-300


def without_offsets(rows: Sample, offsets: Offsets, objective: Objective) -> Sample:
    """The rows as they would be at exposure 1 and offset 0, with the same best fit."""
    if not offsets or objective.has_classes:
        return rows
    if not offsets.multiplies(objective.link == LOG):
        return replace(rows, y=rows.y - offsets.shift(rows.table))
    size = offsets.size(rows.table)
    # Under a trend, large series count for more, but not so much that small ones drown.
    power = objective.power or (1.5 if offsets.trend else 1)
    weights = np.where(size > 0, size ** (2 - power), TINY)[:, 0]
    weights = weights if rows.weights is None else weights * rows.weights
    return replace(rows, y=rows.y / size.clip(min=TINY), weights=weights)


@dataclass(frozen=True)
class Labeller:
    objective: Objective
    offsets: Offsets
    ramps: Ramps
    scaling: Scaling
    mean_weight: float

    @classmethod
    def fit(
        cls, dataset: Dataset, train: Sample, objective: Objective, scaling: Scaling | None = None
    ) -> Self:
        offsets = dataset.schema.offsets
        plain = without_offsets(train, offsets, objective)
        scaling = scaling or objective.fit_scaling(plain.y, plain.weights, dataset.target.n_outputs)
        if objective.is_unscaled and objective.link != LOG:
            objective = replace(objective, units=tuple(np.where(scaling[1], scaling[1], 1)))
        weights = (train if objective.is_unscaled else plain).weights
        return cls(objective, offsets, Ramps(), scaling, 1.0 if weights is None else weights.mean())

    def with_ramps(self, ramps: Ramps) -> Self:
        objective = self.objective
        if objective.is_unscaled or (self.offsets and objective.has_classes) or len(ramps):
            head = objective.head_for(len(self.scaling[0]), len(ramps))
            objective = replace(objective, head=head)
        return replace(self, objective=objective, ramps=ramps)

    def labels(self, rows: Sample) -> tuple[np.ndarray, np.ndarray | None]:
        """The `target` and `weight` of `EncodedRows`."""
        objective = self.objective
        if objective.is_unscaled:
            target = rows.y
        else:
            rows = without_offsets(rows, self.offsets, objective)
            target = objective.scale_target(rows.y, *self.scaling)
        if objective.head is not None:
            shifts = self._to_target_units(rows.table) if objective.is_unscaled else None
            target = np.column_stack([target, self.terms(rows.table, shifts)]).astype(np.float32)
        weights = rows.weights
        return target, None if weights is None else (weights / self.mean_weight).astype(np.float32)

    def terms(self, table: TypedTable, shifts: np.ndarray | None = None) -> np.ndarray:
        """float32 (rows, terms), which take the outputs to logits or scaled targets."""
        if (head := self.objective.head) is None:
            return np.empty((len(table), 0), np.float32)
        if self.objective.has_classes:
            shifts = self.offsets.shift(table)
        terms = head.terms(0.0 if shifts is None else shifts, self.ramps.transform(table))
        return terms.astype(np.float32)

    def unscale(self, outputs: np.ndarray, table: TypedTable) -> np.ndarray:
        """The members' mean probabilities or scaled targets -> the prediction."""
        y_pred = self.objective.unscale(outputs, *self.scaling)
        if not self.offsets or self.objective.has_classes:
            return y_pred
        return self.offsets.apply(y_pred, table, self.objective.link == LOG)

    def _to_target_units(self, table: TypedTable) -> np.ndarray:
        """Shifts that let the network itself work near zero, whatever the target's size."""
        centre, scale = self.scaling
        if self.objective.link == LOG:
            return np.log((self.offsets.size(table) * scale).clip(min=TINY))
        return (self.offsets.shift(table) + centre) / self.objective.units
