"""A model's entry in a study, and the estimators made from it."""

from dataclasses import dataclass, field
from importlib.util import find_spec
from pkgutil import resolve_name
from typing import Any

from sklearn.utils.validation import has_fit_parameter

from tabmkit.baselines import make_baseline
from tabmkit.baselines.description import describe
from tabmkit.baselines.registry import find
from tabmkit.study.run.protocols import Protocol
from tabmkit.study.run.store import TASKS

# What the study sets for each run, and the study file's key for it.
RESERVED = {"random_state": "seeds", "n_jobs": "threads", "name": "name", "task": "task"}
STOPPING = {"n_estimators", "patience", "metric"}
EVERY_MODEL_USES = ("tabmkit", "numpy", "pandas", "sklearn")


@dataclass(frozen=True)
class Model:
    name: str
    label: str
    protocol: Protocol
    settings: dict[str, Any] = field(default_factory=dict)
    only: frozenset[str] | None = None  # its datasets, if not all
    task: str | None = None  # the only one that it is for
    raw: bool = False  # a class by its import path, given the table as it is
    folds: int = 1
    trials: int = 0
    seeds: int = 1
    time_limit: float | None = None
    memory_limit_gb: float | None = None
    threads: int = 1
    gpus: float = 0
    # What the protocol fixed when a folder's results under this label began, if it has any.
    stored_protocol_settings: dict[str, Any] | None = None

    @property
    def tasks(self) -> tuple[str, ...]:
        return (self.task,) if self.task else TASKS

    def runs_on(self, dataset: str, task: str | None = None) -> bool:
        return (self.only is None or dataset in self.only) and task in (None, *self.tasks)

    @property
    def protocol_settings(self) -> dict[str, Any]:
        if self.stored_protocol_settings is not None:
            return self.stored_protocol_settings
        # "defaults" leaves a booster's stopping to its library, unless the entry says how to stop
        # or asks for tuning.
        if self.protocol.name == "defaults" and (self.n_trials or STOPPING & self.settings.keys()):
            return {}
        return dict(find(self.name).protocols.get(self.protocol.name, {}))

    @property
    def n_trials(self) -> int:
        """A model with nothing to search keeps its defaults."""
        return self.trials if find(self.name).spaces else 0

    def identity(self) -> dict[str, Any]:
        """What all results under one label must share."""
        return {
            "name": self.name,
            "raw": self.raw,
            "settings": self.settings,
            "protocol_settings": self.protocol_settings,
            "trials": self.n_trials,
            "threads": self.threads,
            "gpus": self.gpus,
        }

    @property
    def device(self) -> str:
        """`gpus` leaves a model that cannot use one on the CPU."""
        if (named := self.settings.get("device", "auto")) != "auto":
            return named
        return "cuda" if self.gpus and find(self.name).takes_gpu else "cpu"

    def estimator(self, task: str, seed: int, suggested: dict[str, Any]) -> Any:
        resources = {"n_jobs": self.threads, "device": self.device}
        if self.raw:
            return self._raw_estimator(resources | {"task": task, "random_state": seed})
        return make_baseline(self.name, task, seed, **self._settings(task, suggested) | resources)

    def describe(self, task: str) -> dict[str, Any]:
        if self.raw:
            return _left_to_itself(self.settings)
        tuned_under = self.protocol.name if self.n_trials else None
        return describe(self.name, task, self._settings(task, {}), tuned_under, self.settings)

    def _settings(self, task: str, suggested: dict[str, Any]) -> dict[str, Any]:
        """The user's settings win over the search's, and those over the protocol's."""
        metric = {"metric": self.protocol.metric(task)} if self.protocol.stops_on_metric else {}
        return metric | self.protocol_settings | suggested | self.settings

    def _raw_estimator(self, offered: dict[str, Any]) -> Any:
        kind = resolve_name(self.name) if "." in self.name else None
        if not kind or (self.protocol.gives_validation and not has_fit_parameter(kind, "X_val")):
            raise ValueError("Only an import path whose fit takes X_val can be raw. Remove raw.")
        estimator = kind()
        taken = {name: offered[name] for name in offered.keys() & estimator.get_params()}
        return estimator.set_params(**self.settings | taken)

    def check(self, task: str) -> None:
        try:
            for setting in RESERVED.keys() & self.settings:
                raise ValueError(f"The study sets {setting}. Use the key {RESERVED[setting]}.")
            estimator = self.estimator(task, 0, {})
            if hasattr(estimator, "_parameter_constraints"):
                estimator._validate_params()
        except ValueError as error:
            raise ValueError(f"Model {self.label!r}: {error}") from error

    def libraries(self) -> list[str]:
        return list(filter(find_spec, (*EVERY_MODEL_USES, *find(self.name).libraries)))


def _left_to_itself(settings: dict[str, Any]) -> dict[str, Any]:
    return {"settings": settings, "space": {}, "stopping": "Stopping was left to the estimator."}


def describe_stored(identity: dict[str, Any], protocol: Protocol, task: str) -> dict[str, Any]:
    """Describe a model from a folder's manifest. Reading a folder never imports what it names."""
    name, settings = identity["name"], identity["settings"]
    if "." in name:
        return _left_to_itself(settings)
    trials, stored = identity["trials"], identity["protocol_settings"]
    model = Model(name, name, protocol, settings, trials=trials, stored_protocol_settings=stored)
    return model.describe(task)
