"""scikit-learn's four models, with the pipelines and spaces of Kohli et al. (appendices C, D)."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from sklearn import ensemble, linear_model, neural_network
from sklearn.utils._param_validation import StrOptions

from tabmkit.baselines import stopping
from tabmkit.baselines.libraries.fitting import (
    ROUND_CONSTRAINTS,
    Data,
    Train,
    fit_estimator,
    fit_library,
    library_metric,
    library_settings,
    one_hot,
)
from tabmkit.baselines.model import FitRequest, Fitted, Model
from tabmkit.estimators.constraints import SETTINGS
from tabmkit.tuning.spaces import Choice, Integer, LogNormal, NormalInteger, Real

MAX_NATIVE_LEVELS = 255  # histogram boosting's limit
# By name: given a function, histogram boosting predicts with all its trees after each new one.
SCORERS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced_accuracy",
    "roc_auc": "roc_auc_ovo",
    "f1": "f1_macro",
    "mae": "neg_mean_absolute_error",
}
BINARY_SCORERS = {"brier": "neg_brier_score", "f1": "f1", "average_precision": "average_precision"}


def _on_one_hot(train: Train, request: FitRequest) -> Fitted:
    standardise = request.settings.get("standardise", False)
    return fit_library(request, train, one_hot(impute=True, standardise=standardise, sparse=True))


def _sizes(request: FitRequest, n_estimators: int, step: int) -> Iterator[int]:
    """Growing sizes of an ensemble while there is time; without a limit, only the last."""
    for size in range(step, n_estimators, step) if request.budget.is_limited else ():
        yield size
        if request.budget.is_spent():
            return
    yield n_estimators


def _can_hold_out(data: Data, fraction: float) -> bool:
    """scikit-learn's own split is stratified, and fails on too few rows of a class."""
    y = data.train.y
    is_rare = data.n_classes and np.bincount(y).min() < 2
    return not is_rare and fraction * len(y) >= max(data.n_classes, 2)


def _linear(request: FitRequest, data: Data) -> Any:
    strength = request.settings["C"] if request.settings["penalty"] == "l2" else math.inf
    settings = library_settings(request, "C", "penalty") | {"random_state": request.seed}
    if data.n_classes:
        model = linear_model.LogisticRegression(C=strength, **settings)
    else:
        model = linear_model.Ridge(alpha=1 / strength, **settings)
    predict = fit_estimator(model, data)
    n_intercepts = np.size(model.intercept_) * model.fit_intercept
    return predict, {"n_parameters": model.coef_.size + n_intercepts}


def _random_forest(request: FitRequest, data: Data) -> Any:
    cls = ensemble.RandomForestClassifier if data.n_classes else ensemble.RandomForestRegressor
    model = cls(**library_settings(request), n_jobs=data.n_threads, random_state=request.seed)
    for size in _sizes(request, request.settings["n_estimators"], step=10):
        predict = fit_estimator(model.set_params(n_estimators=size, warm_start=True), data)
    model.n_jobs = None  # threads would sum the trees in varying order
    return predict, {"n_rounds": len(model.estimators_)}


def _mlp(request: FitRequest, data: Data) -> Any:
    cls = neural_network.MLPClassifier if data.n_classes else neural_network.MLPRegressor
    widths = [request.settings["d_block"]] * request.settings["n_blocks"]
    model = cls(hidden_layer_sizes=widths, **library_settings(request, "d_block", "n_blocks"))
    stops = model.early_stopping and _can_hold_out(data, model.validation_fraction)
    predict = fit_estimator(model.set_params(early_stopping=stops, random_state=request.seed), data)
    n_parameters = sum(array.size for array in (*model.coefs_, *model.intercepts_))
    return predict, {"n_parameters": n_parameters, "n_epochs": model.n_iter_}


def _hist_gradient_boosting(request: FitRequest, data: Data) -> Any:
    classes = ensemble.HistGradientBoostingRegressor, ensemble.HistGradientBoostingClassifier
    scorers = SCORERS | (BINARY_SCORERS if data.n_classes == 2 else {})
    settings = library_settings(request, "n_estimators", "patience")
    if (patience := request.settings["patience"]) is not None:
        settings |= {
            "early_stopping": bool(patience) and _can_hold_out(data, 0.2),
            "validation_fraction": 0.2,
            "n_iter_no_change": patience or 1,
            "scoring": library_metric(request, scorers) or "loss",
        }
    elif not _can_hold_out(data, 0.1):
        settings["early_stopping"] = False
    model = classes[bool(data.n_classes)](**settings, random_state=request.seed, warm_start=True)
    for size in _sizes(request, request.settings["n_estimators"], step=50):
        predict = fit_estimator(model.set_params(max_iter=size), data)
        if model.n_iter_ < size:
            break
    return predict, {"n_rounds": model.n_iter_}


_model = partial(Model, validates=False, takes_gpu=False, libraries=("sklearn",))

LINEAR = _model(
    fit=partial(_on_one_hot, _linear),
    stopping=stopping.linear,
    constraints={"penalty": [StrOptions({"l2", "none"})], "C": SETTINGS["learning_rate"]},
    defaults={
        "C": 1.0,
        "penalty": "l2",
        "fit_intercept": True,
        "max_iter": 1000,
        "standardise": True,
    },
    protocols={"kohli": {"standardise": False}},
    spaces={
        "kohli": {
            "C": Real(1e-12, math.log(5), log=True),
            "fit_intercept": Choice((True, False)),
            "penalty": Choice(("l2", "none")),
        }
    },
)

RANDOM_FOREST = _model(
    fit=partial(_on_one_hot, _random_forest),
    stopping=stopping.forest,
    constraints=ROUND_CONSTRAINTS,
    for_classes_only=("criterion",),
    defaults={
        "n_estimators": 250,
        "bootstrap": True,
        "criterion": "gini",
        "max_depth": None,
        "max_features": "sqrt",
        "min_impurity_decrease": 0.0,
        "min_samples_leaf": 1,
        "min_samples_split": 2,
    },
    spaces={
        "kohli": {
            "bootstrap": Choice((True, False)),
            "criterion": Choice(("gini", "entropy")),
            "max_depth": Choice((None, 2, 3, 4), (0.7, 0.1, 0.1, 0.1)),
            "max_features": Choice(("sqrt", "log2", *(n / 10 for n in range(1, 10)), None)),
            "min_impurity_decrease": Choice((0.0, 0.01, 0.02, 0.05), (0.85, 0.05, 0.05, 0.05)),
            "min_samples_leaf": Integer(1, 50),
            "min_samples_split": Choice((2, 3), (0.95, 0.05)),
        }
    },
)

MLP = _model(
    fit=partial(_on_one_hot, _mlp),
    stopping=stopping.sklearn_mlp,
    constraints={name: SETTINGS[name] for name in ("n_blocks", "d_block")},
    defaults={
        "n_blocks": 1,
        "d_block": 32,
        "activation": "relu",
        "alpha": 1e-4,
        "early_stopping": True,
        "learning_rate_init": 1e-3,
        "max_iter": 200,
        "standardise": True,
    },
    protocols={"kohli": {"standardise": False}},
    spaces={
        "kohli": {
            "n_blocks": Integer(1, 3),
            "d_block": Integer(16, 264, log=True),
            "activation": Choice(("tanh", "relu")),
            "alpha": Real(1e-7, 0.1, log=True),
            "early_stopping": Choice((True, False)),
            "learning_rate_init": Real(1e-4, 0.5, log=True),
        }
    },
)

HIST_GRADIENT_BOOSTING = _model(
    fit=lambda request: fit_library(request, _hist_gradient_boosting, max_levels=MAX_NATIVE_LEVELS),
    stopping=stopping.histogram_booster,
    constraints=ROUND_CONSTRAINTS,
    defaults={
        "n_estimators": 1000,
        "patience": 20,
        "learning_rate": 0.1,
        "max_depth": None,
        "max_leaf_nodes": 31,
        "min_samples_leaf": 20,
    },
    protocols={
        "kohli": {"learning_rate": 0.01},
        "defaults": {"n_estimators": 100, "patience": None},
    },
    spaces={
        "kohli": {
            "learning_rate": LogNormal(0.01, factor=10),
            "max_depth": Choice((None, 2, 3, 4), (0.1, 0.1, 0.7, 0.1)),
            "max_leaf_nodes": NormalInteger(31, 5, least=2),
            "min_samples_leaf": NormalInteger(20, 2, least=1),
        }
    },
)
