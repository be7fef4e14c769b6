"""Any scikit-learn estimator by its import path, which is how foundation models take part."""

import inspect
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib import import_module
from importlib.metadata import packages_distributions
from numbers import Integral
from typing import Any

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import has_fit_parameter

from tabmkit.baselines.libraries.fitting import Data, fit_library, one_hot, ordinal, without
from tabmkit.baselines.model import COMMON, Fitted, Job, Model
from tabmkit.tables import holdout_split

OURS = {"max_rows": None, "categories": "one-hot", "standardise": True}
# Comes before the estimator's own parameters where their names are taken, as `metric` is.
PREFIX = "estimator__"
PASSED_ON = ("random_state", "n_jobs", "device")


@cache
def imported(path: str, task: str | None) -> Model:
    kind = _import(path)
    other = {"classification": RegressorMixin, "regression": ClassifierMixin}.get(task or "")
    if other is not None and issubclass(kind, other):
        raise ValueError(f"{path} cannot do {task}. Name the estimator for that task.")
    own = _parameters(kind)
    taken = {*OURS, *COMMON, "name", "task"}
    names = {n: PREFIX * (n in taken) + n for n in own if n not in PASSED_ON}
    package = path.partition(".")[0]
    return Model(
        fit=partial(_fit, kind, own),
        validates=False,
        constraints={
            "max_rows": [Interval(Integral, 2, None, closed="left"), None],
            "categories": [StrOptions({"one-hot", "ordinal", "native"})],
        },
        defaults=OURS | {setting: own[name] for name, setting in names.items()},
        libraries=tuple(_distributions().get(package, ())),
    )


_distributions = cache(packages_distributions)


def _import(path: str) -> type:
    module, _, name = path.rpartition(".")
    if not all(part.isidentifier() for part in path.split(".")):
        raise ValueError(f"{path!r} is no import path. Write it like 'sklearn.svm.SVC'.")
    try:
        kind = getattr(import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise ValueError(
            f"Cannot import {path} ({error}). Correct the path, or install its package."
        ) from error
    if not (inspect.isclass(kind) and all(hasattr(kind, m) for m in ("fit", "get_params"))):
        raise ValueError(f"{path} is not a scikit-learn estimator. Name a class that has fit.")
    return kind


def _parameters(kind: type) -> dict[str, Any]:
    """With their defaults. Some classes list more in `get_params`, and some fewer."""
    signature = inspect.signature(kind).parameters.values()
    named = {
        p.name: p.default for p in signature if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    }
    required = {name: None for name, default in named.items() if default is inspect.Parameter.empty}
    return named | required | kind(**required).get_params(deep=False)


def _fit(kind: type, own: dict[str, Any], job: Job) -> Fitted:
    encoder = {
        "one-hot": one_hot(impute=True, standardise=job.settings["standardise"]),
        "ordinal": ordinal(),
        "native": None,
    }[job.settings["categories"]]
    return fit_library(_subsampled(job), partial(_train, kind, own), encoder)


def _subsampled(job: Job) -> Job:
    """At most `max_rows` rows, stratified by class. Each seed draws others."""
    n_rows, most = len(job.train), job.settings["max_rows"]
    if most is None or n_rows <= most:
        return job
    classes = job.train.truth if job.n_classes else None
    kept, _ = holdout_split(n_rows, 1 - most / n_rows, seed=job.seed, classes=classes)
    train = job.train.take(kept)
    return replace(job, train=train, validation=train)


def _train(kind: type, own: dict[str, Any], job: Job, data: Data) -> Any:
    settings = {n.removeprefix(PREFIX): value for n, value in without(job, "max_rows").items()}
    device = None if job.device == "auto" else job.device
    passed_on = zip(PASSED_ON, (job.seed, data.n_threads, device), strict=True)
    settings |= {name: value for name, value in passed_on if name in own and value is not None}
    model = kind(**{name: value for name, value in settings.items() if value is not own[name]})
    X, y, weights = data.train
    if weights is not None and not has_fit_parameter(model, "sample_weight"):
        raise ValueError(f"{kind.__name__} takes no sample_weight. Fit it without.")
    model.fit(X, y, **({} if weights is None else {"sample_weight": weights}))
    if not data.n_classes:
        return model.predict, {}
    return getattr(model, "predict_proba", _FromMargins(model)), {}


@dataclass(frozen=True)
class _FromMargins:
    """For a classifier without probabilities. These rank rows rightly, but are uncalibrated."""

    model: Any

    def __call__(self, X: Any) -> np.ndarray:
        margins = self.model.decision_function(X)
        return expit(margins) if margins.ndim == 1 else softmax(margins, axis=1)
