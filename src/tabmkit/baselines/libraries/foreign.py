"""Any scikit-learn estimator by its import path, which is how foundation models take part."""

import inspect
from dataclasses import replace
from functools import cache, partial
from importlib import import_module
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils._param_validation import Interval, StrOptions

from tabmkit.baselines import stopping
from tabmkit.baselines.libraries import fitting
from tabmkit.baselines.model import COMMON, FitRequest, Fitted, Model
from tabmkit.tables import holdout_split

WRAPPER_DEFAULTS = {"max_rows": None, "categories": "one-hot", "standardise": True}
# For a parameter of the estimator whose name the wrapper reserves, such as `metric`.
PREFIX = "estimator__"
MIXINS = {"classification": ClassifierMixin, "regression": RegressorMixin}
FORWARDED = ("random_state", "n_jobs", "device")


def imported(path: str, task: str | None) -> Model:
    model = _wrap(_import(path), path.partition(".")[0])
    if task and model.task not in (task, None):
        raise ValueError(f"{path} cannot do {task}. Name the estimator for that task.")
    return model


@cache
def _wrap(cls: type, package: str) -> Model:
    defaults = _parameters(cls)
    reserved = {*WRAPPER_DEFAULTS, *COMMON, "name", "task"}
    names = {n: PREFIX * (n in reserved) + n for n in defaults if n not in FORWARDED}
    tasks = [task for task, mixin in MIXINS.items() if issubclass(cls, mixin)]
    return Model(
        fit=partial(_fit, cls, defaults),
        validates=False,
        takes_gpu="device" in defaults,
        stopping=stopping.imported,
        task=tasks[0] if len(tasks) == 1 else None,
        constraints={
            "max_rows": [Interval(Integral, 2, None, closed="left"), None],
            "categories": [StrOptions({"one-hot", "ordinal", "native"})],
        },
        defaults=WRAPPER_DEFAULTS | {setting: defaults[name] for name, setting in names.items()},
        libraries=(package,),
    )


def _import(path: str) -> type:
    module, _, name = path.rpartition(".")
    if not all(part.isidentifier() for part in path.split(".")):
        raise ValueError(f"{path!r} is no import path. Write it like 'sklearn.svm.SVC'.")
    try:
        cls = getattr(import_module(module), name)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise ValueError(
            f"Cannot import {path} ({error}). Correct the path or the code, or install its package."
        ) from error
    if not (inspect.isclass(cls) and all(hasattr(cls, m) for m in ("fit", "get_params"))):
        raise ValueError(f"{path} is not a scikit-learn estimator. Name a class that has fit.")
    return cls


def _parameters(cls: type) -> dict[str, Any]:
    """The parameters and their defaults. Some classes list more in `get_params`, and some fewer."""
    signature = inspect.signature(cls).parameters.values()
    named = {
        p.name: p.default for p in signature if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
    }
    required = {name: None for name, default in named.items() if default is inspect.Parameter.empty}
    return named | required | cls(**required).get_params(deep=False)


def _fit(cls: type, defaults: dict[str, Any], request: FitRequest) -> Fitted:
    encoder = {
        "one-hot": fitting.one_hot(impute=True, standardise=request.settings["standardise"]),
        "ordinal": FunctionTransformer(_as_floats),
        "native": None,
    }[request.settings["categories"]]
    return fitting.fit_library(_subsampled(request), partial(_train, cls, defaults), encoder)


def _as_floats(X: Any) -> np.ndarray:
    return X.astype(float).to_numpy()


def _subsampled(request: FitRequest) -> FitRequest:
    """At most `max_rows` rows, stratified by class. Each seed samples different ones."""
    n_rows, max_rows = len(request.train), request.settings["max_rows"]
    if max_rows is None or n_rows <= max_rows:
        return request
    classes = request.train.y if request.n_classes else None
    kept, _ = holdout_split(n_rows, 1 - max_rows / n_rows, seed=request.seed, classes=classes)
    train = request.train.take(kept)
    return replace(request, train=train, validation=train)


def _train(cls: type, defaults: dict[str, Any], request: FitRequest, data: fitting.Data) -> Any:
    given = fitting.library_settings(request, "max_rows")
    settings = {name.removeprefix(PREFIX): value for name, value in given.items()}
    device = None if request.device == "auto" else request.device
    forwarded = zip(FORWARDED, (request.seed, data.n_threads, device), strict=True)
    settings |= {name: value for name, value in forwarded if name in defaults and value is not None}
    model = cls(**{name: value for name, value in settings.items() if value is not defaults[name]})
    return fitting.fit_estimator(model, data), {}
