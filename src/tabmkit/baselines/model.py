"""What a model's file provides, what its fit is given, and what that returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tabmkit.fitting.dataset import Dataset, Sample
from tabmkit.objectives.metrics import Metric
from tabmkit.objectives.objective import default_objective
from tabmkit.tables import TypedTable
from tabmkit.training.budget import Budget
from tabmkit.tuning.spaces import Space

Settings = Mapping[str, Any]

# Every model accepts these, so that a study can treat all alike.
COMMON: Settings = {
    "metric": None,
    "categorical_features": None,
    "validation_fraction": 0.2,
    "time_limit": None,
    "device": "auto",
    "n_jobs": None,
    "random_state": None,
}


@dataclass(frozen=True)
class FitRequest:
    dataset: Dataset
    train: Sample
    validation: Sample  # the training rows again, for a model that does not validate
    settings: Settings  # the model's own, without the common ones
    metric: Metric | None  # None: the model's own loss
    seed: int
    budget: Budget
    device: str
    n_jobs: int | None

    @property
    def n_classes(self) -> int:
        """0 in regression."""
        return self.dataset.n_classes

    def constant(self) -> "Fitted":
        """The answer where the target or all features are constant."""
        objective, train = default_objective(self.dataset.target.task), self.train
        value = objective.constant_prediction(train.y, train.weights, self.n_classes)
        return Fitted(partial(_repeated, value))


@dataclass(frozen=True)
class Fitted:
    predict: Callable[[TypedTable], np.ndarray]  # probabilities (rows, classes) or values (rows, 1)
    report: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Entry:
    """What a study asks about a name. `spaces` and `protocols` are keyed by protocol."""

    defaults: Settings
    stopping: Callable[[Settings], str]  # its stopping rule under these settings, as a sentence
    spaces: Mapping[str, Space] = field(default_factory=dict)
    protocols: Mapping[str, Settings] = field(default_factory=dict)
    libraries: tuple[str, ...] = ("torch",)
    for_classes_only: tuple[str, ...] = ()  # settings that a regressor lacks
    takes_gpu: bool = True
    task: str | None = None  # the only one that it can do

    def suited(self, settings: Settings, task: str) -> dict[str, Any]:
        lacking = self.for_classes_only if task == "regression" else ()
        return {name: value for name, value in settings.items() if name not in lacking}

    def space(self, protocol: str, task: str) -> Space:
        """The protocol's space for this model, or else the other paper's."""
        return self.suited(self.spaces.get(protocol) or next(iter(self.spaces.values()), {}), task)


@dataclass(frozen=True, kw_only=True)
class Model(Entry):
    fit: Callable[[FitRequest], Fitted]
    validates: bool = True  # whether it needs validation rows
    # In scikit-learn's notation. Other settings are checked by the library that takes them.
    constraints: Mapping[str, list[Any]] = field(default_factory=dict)


def _repeated(value: np.ndarray, table: TypedTable) -> np.ndarray:
    return np.tile(value, (len(table), 1))
