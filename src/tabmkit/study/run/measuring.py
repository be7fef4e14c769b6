"""One fit and its scores. This runs in a worker."""

import hashlib
import platform
import re
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from functools import cache
from importlib import import_module, metadata
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd
import psutil
from sklearn.utils import check_array
from sklearn.utils.validation import has_fit_parameter

from tabmkit.estimators.base import TabMEstimator
from tabmkit.objectives.metrics import METRICS, metric_named
from tabmkit.study.datasets.dataset import Rows


class Library(str):
    """The name of a module that only workers import. It arrives there as the module."""

    def __reduce__(self) -> tuple[Any, ...]:
        return import_module, (str(self),)


def modules_named(names: Iterable[str]) -> list[ModuleType | Library]:
    return [sys.modules.get(name) or Library(name) for name in dict.fromkeys(names)]


def measure(
    estimator: Any,
    libraries: list[ModuleType],
    metric: str,
    n_classes: int,
    train: Rows,
    validation: Rows | dict[str, np.ndarray],
    test: Rows | None,
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The measures and the predictions. A tuning trial has no `test`.

    In place of validation rows, a model may get the training rows' `groups` or `times`.
    Modules travel by name, so `libraries` are imported as the call loads, before its limits start.
    """
    # scikit-learn imports its pandas support on first use, which must not count as fit time.
    check_array(pd.DataFrame([0.0]))
    if isinstance(validation, Rows):
        # A split by time or group can leave a class out of training, and nothing can stop on that.
        known = np.isin(validation.y, train.y) if n_classes else np.ones(len(validation.y), bool)
        given = {"X_val": validation.X[known], "y_val": validation.y[known]}
    else:
        is_ours = isinstance(estimator, TabMEstimator)
        given = {k: v for k, v in validation.items() if is_ours or has_fit_parameter(estimator, k)}
    with warnings.catch_warnings(action="ignore"):
        _, fit_seconds = timed(lambda: estimator.fit(*train, **given))
        predictions = {}
        measures = {
            "fit_seconds": fit_seconds,
            "n_parameters": getattr(estimator, "fit_report_", {}).get("n_parameters"),
            "versions": versions(libraries),
            "machine": _machine(),
        }
        if isinstance(validation, Rows):
            predictions["validation"] = _predict(estimator, validation, n_classes)
            measures["val_score"] = score(metric, validation.y, predictions["validation"])
        if test is not None:
            measures["preset_settings"] = _preset_settings(estimator)
            predictions["test"], seconds = timed(lambda: _predict(estimator, test, n_classes))
            measures |= scores_on_test(metric, test.y, predictions["test"])
            measures |= {"predict_seconds": seconds, "rows_per_second": len(test.y) / seconds}
    return measures, predictions


def score(metric: str, y: np.ndarray, prediction: np.ndarray) -> float:
    score = metric_named(metric)
    return score(y[:, None] if score.task == "regression" else y, prediction)


def scores_on_test(metric: str, y: np.ndarray, prediction: np.ndarray) -> dict[str, Any]:
    """With every other metric that is defined there, so that a report needs no new fit for it."""
    task = metric_named(metric).task
    every = {name: score(name, y, prediction) for name in METRICS if METRICS[name].task == task}
    defined = {name: value for name, value in every.items() if np.isfinite(value)}
    return {"score": score(metric, y, prediction), "scores": defined}


def versions(libraries: Iterable[ModuleType | Library]) -> dict[str, str]:
    return {getattr(each, "__name__", str(each)): _version(each) for each in libraries}


def _version(module: ModuleType | Library) -> str:
    """A hash of its file stands in for the version that a user's module lacks."""
    if isinstance(module, Library):
        return metadata.version(metadata.packages_distributions().get(module, [module])[0])
    if hasattr(module, "__version__"):
        return str(module.__version__)
    if not (file := getattr(module, "__file__", None)) or not Path(file).is_file():
        return "unknown"
    return f"sha256:{hashlib.sha256(Path(file).read_bytes()).hexdigest()[:12]}"


@cache
def _processor() -> str:
    described = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    found = re.search(r"^model name\s*: (.+)", described, re.MULTILINE)
    return found[1] if found else platform.processor() or "an unnamed processor"


def _machine() -> str:
    torch = sys.modules.get("torch")
    parts = [
        f"{psutil.cpu_count()} logical cores",
        f"{psutil.virtual_memory().total / 1e9:.0f} GB of memory",
        *([torch.cuda.get_device_name()] if torch and torch.cuda.is_initialized() else []),
        f"{platform.system()} on {platform.machine()}",
        f"Python {platform.python_version()}",
    ]
    return f"{_processor()} ({', '.join(parts)})"


def _preset_settings(estimator: Any) -> dict[str, Any]:
    """What TabM's preset chose for the settings that were left to it."""
    if not isinstance(estimator, TabMEstimator):
        return {}
    given, config = estimator.get_params(), estimator.config_
    return {name: config[name] for name in config if given.get(name, "") is None}


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def _predict(estimator: Any, rows: Rows, n_classes: int) -> np.ndarray:
    """Probabilities (rows, classes), or values (rows, 1)."""
    prediction = np.zeros((len(rows.y), max(n_classes, 1)))
    if n_classes:
        prediction[:, estimator.classes_] = estimator.predict_proba(rows.X)
    else:
        prediction[:, 0] = estimator.predict(rows.X)
    if not np.isfinite(prediction).all():
        raise ValueError("The model predicted NaN or infinity.")
    return prediction
