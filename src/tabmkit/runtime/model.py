"""What a model consists of. The file and ONNX are written from this, and `Predictor` runs it."""

from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import numpy as np

from tabmkit.objectives.metrics import Threshold
from tabmkit.objectives.objective import LINKS, Objective, default_objective
from tabmkit.runtime.conformal import Calibration
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables import Schema, Target
from tabmkit.tables.profile import Profile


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

    def __getstate__(self) -> dict[str, Any]:
        return {stored.name: getattr(self, stored.name) for stored in fields(self)}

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
