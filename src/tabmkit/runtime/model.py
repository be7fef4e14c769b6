"""What a model consists of, and what it gives for typed rows. `Predictor` adds the public face."""

from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tabmkit.objectives.metrics import Threshold
from tabmkit.objectives.objective import LINKS, Objective, default_objective
from tabmkit.runtime.conformal import Calibration
from tabmkit.runtime.decisions import checked_threshold
from tabmkit.runtime.ensemble import Ensemble, cpu_kernel, weighted_spread
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables import Schema, Target, TypedTable
from tabmkit.tables.leaks import hash_rows, warn_of_repeats
from tabmkit.tables.profile import Profile

AnyModel = TypeVar("AnyModel", bound="Model")


class Background(NamedTuple):
    """The centres themselves are in the pipelines, since each embeds the rows in its own way."""

    weights: np.ndarray  # (centres); they sum to 1
    importances: np.ndarray  # (columns): how far another row's cell moves a prediction
    is_supported: bool = True  # by `min_support` rows, without which no file may hold it


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Model:
    schema: Schema
    target: Target
    parts: tuple[Pipeline, ...]
    metadata: dict[str, Any] = field(default_factory=dict)
    quantiles: tuple[float, ...] = ()
    link: str | None = None  # a key of `LINKS`, or None for the task's usual one
    calibration: Calibration | None = None
    decision_threshold: Threshold = None  # the probability from which the second class wins
    background: Background | None = None  # what explanations compare with
    profile: Profile | None = None  # of the training rows, for drift

    def __post_init__(self) -> None:
        object.__setattr__(self, "parts", tuple(self.parts))
        if (threshold := self.decision_threshold) is not None:
            checked = checked_threshold(threshold, self.target)
            object.__setattr__(self, "decision_threshold", checked)

    def __getstate__(self) -> dict[str, Any]:
        return {stored.name: getattr(self, stored.name) for stored in fields(self)}

    @property
    def n_members(self) -> int:
        """The number of members, over all the model's networks."""
        return len(self.member_weights)

    @cached_property
    def member_weights(self) -> np.ndarray:
        """Each member's share of the prediction; they sum to 1."""
        weights = np.concatenate(
            [pipeline.member_weights for pipeline in self.parts], dtype=np.float64
        )
        weights.flags.writeable = False
        return weights

    @property
    def objective(self) -> Objective:
        """Internal: an objective with the fit's link and scaling; the loss itself is not kept."""
        usual = default_objective(self.target.task, self.quantiles)
        return usual if self.link is None else replace(usual, link=LINKS[self.link])

    @property
    def output_names(self) -> np.ndarray:
        """Internal: the class, target or quantile that each output stands for."""
        return np.array(self.quantiles) if self.quantiles else self.target.output_names

    @property
    def min_support(self) -> int:
        """Internal: the fewest rows or groups behind anything that a file holds."""
        return int(self.metadata.get("params", {}).get("min_support", 3))

    @property
    def is_never_negative(self) -> bool:
        """Internal: whether intervals end at zero, by the loss or by a forecast's history."""
        return self.target.domain != "real" or bool(self.metadata.get("never_negative"))

    @property
    def predicts_scalars(self) -> bool:
        """Internal: whether a row's output is one number, which then has no axis."""
        if self.quantiles:
            return len(self.quantiles) == 1
        return self.target.is_scalar

    def explained_output(self, table: TypedTable) -> np.ndarray:
        """Internal: what `predict_proba`, or a regressor's `predict`, gives (rows, outputs)."""
        average = self.average_output(table)
        return np.sort(average) if self.quantiles else average

    def read_labelled(self, X: Any, y: Any) -> tuple[TypedTable, np.ndarray]:
        """Internal: typed rows and their encoded target."""
        table, y_true = self.schema.read(X), self.target.read(y)
        if len(table) != len(y_true) or not len(table):
            raise ValueError(
                f"X has {len(table)} rows and y has {len(y_true)}. "
                "Pass at least one row, and one target for each."
            )
        return table, y_true

    def member_outputs(self, table: TypedTable) -> np.ndarray:
        """Internal: probabilities or target units (rows, members, outputs)."""
        return self._single.summarise(table, lambda members, _: members)

    def average_output(self, table: TypedTable) -> np.ndarray:
        """Internal: probabilities or target units (rows, outputs)."""
        return self._single.summarise(table, self._average)

    def mean_and_spread(self, table: TypedTable) -> np.ndarray:
        """Internal: the average, and the spread around each pipeline's mean (2, rows, outputs)."""
        return self._single.summarise(
            table, lambda *chunk: np.stack([self._average(*chunk), self._pooled_spread(*chunk)], 1)
        ).swapaxes(0, 1)

    def warn_if_trained_on(self, table: TypedTable, y: np.ndarray, purpose: str, harm: str) -> None:
        """Internal: for rows that must be new to the networks, but may have validated them."""
        if sketch := self.metadata.get("sketches", {}).get("training"):
            warn_of_repeats({"training": sketch}, hash_rows(table, y), purpose, harm)

    @cached_property
    def _single(self) -> Ensemble:
        return Ensemble(self.parts, self.objective, self.schema.offsets, cpu_kernel)

    def _average(self, members: np.ndarray, _: TypedTable) -> np.ndarray:
        return self.member_weights @ members

    def _pooled_spread(self, members: np.ndarray, _: TypedTable) -> np.ndarray:
        """Leaves out how a bag's pipelines differ, which on a row that some of them were trained
        on would give its error away."""
        variance = np.zeros_like(members[:, 0])
        ends = np.cumsum([pipeline.network.k for pipeline in self.parts])
        for pipeline, outputs in zip(self.parts, np.split(members, ends[:-1], axis=1), strict=True):
            if share := pipeline.member_weights.sum():
                variance += share * weighted_spread(outputs, pipeline.member_weights / share) ** 2
        return np.sqrt(variance)
