"""XGBoost, LightGBM and CatBoost, stopped early on the validation rows or as their libraries do.

A setting of None is left to the library. The libraries are imported only when they are fitted.
"""

import json
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils._param_validation import StrOptions

from tabmkit.baselines import stopping
from tabmkit.baselines.libraries.fitting import (
    ROUND_CONSTRAINTS,
    Data,
    Train,
    fit_library,
    library_metric,
    library_settings,
    one_hot,
)
from tabmkit.baselines.model import FitRequest, Fitted, Model
from tabmkit.tuning.spaces import Integer, Real, Space, ZeroOr

CATBOOST_METRICS = {
    "accuracy": "Accuracy",
    "roc_auc": "AUC",
    "mae": "MAE",
    "f1": "TotalF1:average=Macro",
}
CATBOOST_BINARY_METRICS = {
    "brier": "BrierScore",
    "balanced_accuracy": "BalancedAccuracy",
    "f1": "F1",
    "average_precision": "PRAUC",
}


def _explicit_settings(request: FitRequest) -> dict[str, Any]:
    settings = library_settings(request, "n_estimators", "patience")
    return {name: value for name, value in settings.items() if value is not None}


def _all_kept(n_rounds: int) -> dict[str, int]:
    return {"best_round": n_rounds, "n_rounds": n_rounds}


def _xgboost_device(name: str) -> str:
    """Without a GPU, or built without CUDA, the library would warn and go on with the CPU."""
    import xgboost

    if name in ("auto", "cpu"):
        return "cpu"
    with warnings.catch_warnings(action="ignore"):
        probe = xgboost.train({"device": name}, xgboost.DMatrix(np.zeros((1, 1)), [0]), 1)
    if json.loads(probe.save_config())["learner"]["generic_param"]["device"] == "cpu":
        raise ValueError(
            f"XGBoost cannot use the device {name!r}. It needs a GPU, and the package xgboost in "
            "place of xgboost-cpu."
        )
    return name


def _xgboost(request: FitRequest, data: Data) -> Any:
    import xgboost

    class Deadline(xgboost.callback.TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, evals_log: Any) -> bool:
            return request.budget.is_spent()

    error = data.validation_error
    objective = {0: "reg:squarederror", 2: "binary:logistic"}.get(data.n_classes, "multi:softprob")
    settings = _explicit_settings(request) | {
        "objective": objective,
        "num_class": data.n_classes if data.n_classes > 2 else 0,
        "disable_default_eval_metric": error is not None,
        "device": _xgboost_device(request.device),
        "nthread": data.n_threads or 0,
        "seed": request.seed,
    }

    def matrix(X: Any, y: np.ndarray, weights: np.ndarray | None) -> Any:
        return xgboost.DMatrix(
            X, y, weight=weights, enable_categorical=True, nthread=data.n_threads
        )

    n_rounds, patience = request.settings["n_estimators"], request.settings["patience"]
    if patience is None:
        booster = xgboost.train(settings, matrix(*data.train), n_rounds, callbacks=[Deadline()])
        return booster.inplace_predict, _all_kept(booster.num_boosted_rounds())
    early_stopping = xgboost.callback.EarlyStopping(rounds=patience or n_rounds, maximize=False)
    booster = xgboost.train(
        settings,
        matrix(*data.train),
        n_rounds,
        evals=[(matrix(*data.validation), "validation")],
        custom_metric=(lambda outputs, _: ("error", error(outputs))) if error else None,
        callbacks=[early_stopping, Deadline()],
        verbose_eval=False,
    )
    # The library orders its callbacks as it likes, so the first round may have gone unrecorded.
    best = int(booster.attr("best_iteration") or 0) + 1
    report = {"best_round": best, "n_rounds": booster.num_boosted_rounds()}
    return booster[:best].inplace_predict, report


def _lightgbm(request: FitRequest, data: Data) -> Any:
    import lightgbm

    errors: list[float] = []
    validates = request.settings["patience"] is not None

    def stop(state: Any) -> None:
        errors.extend(result[2] for result in state.evaluation_result_list[:1])
        best = int(np.argmin(errors)) if validates else state.iteration
        has_stalled = 0 < (request.settings["patience"] or 0) <= state.iteration - best
        is_last = len(errors) == request.settings["n_estimators"]
        if has_stalled or is_last or request.budget.is_spent():
            raise lightgbm.EarlyStopException(best, state.evaluation_result_list)

    error = data.validation_error
    settings = _explicit_settings(request) | {
        "objective": {0: "regression", 2: "binary"}.get(data.n_classes, "multiclass"),
        "num_class": data.n_classes if data.n_classes > 2 else 1,
        "metric": "None" if error else "",
        "num_threads": data.n_threads or 0,
        "seed": request.seed,
        # Otherwise a timing chooses how histograms are summed, and one seed gives two models.
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }
    train, validation = (
        lightgbm.Dataset(X, y, weight=weights) for X, y, weights in (data.train, data.validation)
    )
    booster = lightgbm.train(
        settings,
        train,
        request.settings["n_estimators"],
        valid_sets=[validation] if validates else None,
        feval=(lambda outputs, _: ("error", error(outputs), False)) if error else None,
        callbacks=[stop],
    )
    report = _all_kept(booster.current_iteration())
    if validates:
        report = {"best_round": int(np.argmin(errors)) + 1, "n_rounds": len(errors)}
    return partial(booster.predict, num_threads=data.n_threads or 0), report


def _catboost_predict(model: Any, kind: str, n_threads: int, X: Any) -> np.ndarray:
    return model.predict(_with_codes(X), kind, thread_count=n_threads)


def _with_codes(X: Any) -> Any:
    """CatBoost takes no missing category, but an unseen code will do."""
    if not isinstance(X, pd.DataFrame):
        return X
    return X.assign(**{name: X[name].cat.codes for name in X.select_dtypes("category")})


def _catboost(request: FitRequest, data: Data) -> Any:
    import catboost

    class Deadline:
        def after_iteration(self, info: Any) -> bool:
            return not request.budget.is_spent()

    X, n_threads = data.train.X, data.n_threads or -1
    cat_features = list(X.select_dtypes("category")) if isinstance(X, pd.DataFrame) else None
    train, validation = (
        catboost.Pool(_with_codes(X), y, cat_features, weight=weights, thread_count=n_threads)
        for X, y, weights in (data.train, data.validation)
    )
    metrics = CATBOOST_METRICS | (CATBOOST_BINARY_METRICS if data.n_classes == 2 else {})
    settings = _explicit_settings(request) | {"eval_metric": library_metric(request, metrics)}
    if "bagging_temperature" in settings:
        settings["bootstrap_type"] = "Bayesian"  # the only kind that has a temperature
    model = (catboost.CatBoostClassifier if data.n_classes else catboost.CatBoostRegressor)(
        **settings,
        iterations=request.settings["n_estimators"],
        early_stopping_rounds=request.settings["patience"] or None,
        random_seed=request.seed,
        thread_count=n_threads,
        verbose=0,
        allow_writing_files=False,
    )
    callbacks = [Deadline()] if request.budget.is_limited else None
    has_validation = data.validation is not data.train or request.settings["patience"] is not None
    model.fit(train, eval_set=validation if has_validation else None, callbacks=callbacks)
    n_rounds = len(next(iter(model.evals_result_["learn"].values())))
    prediction_type = "Probability" if data.n_classes else "RawFormulaVal"
    report = {"best_round": model.tree_count_, "n_rounds": n_rounds}
    return partial(_catboost_predict, model, prediction_type, n_threads), report


def _booster(
    library: str,
    train: Train,
    *,
    default_rounds: int,
    tabm: Space,
    tabm_settings: dict[str, Any],
    kohli: Space,
    kohli_settings: dict[str, Any],
) -> Model:
    """The estimator accepts the settings that either paper's space searches."""

    def fit(request: FitRequest) -> Fitted:
        if request.settings["patience"] is None:
            given = request.dataset.validation
            validation = request.validation if given is None else given
            request = replace(request, validation=validation, metric=None)
        is_native = request.settings["categories"] == "native"
        return fit_library(request, train, None if is_native else one_hot(impute=False))

    early = {"n_estimators": 1000, "patience": 20}
    return Model(
        fit=fit,
        libraries=(library,),
        takes_gpu=library == "xgboost",
        constraints=ROUND_CONSTRAINTS | {"categories": [StrOptions({"native", "one-hot"})]},
        stopping=partial(stopping.booster, keeps_best=library == "catboost"),
        defaults=early
        | {"categories": "native", "standardise": False}
        | dict.fromkeys([*kohli, *tabm]),
        spaces={"tabm": tabm, "kohli": kohli},
        protocols={
            "tabm": {"n_estimators": 4000, "patience": 200, "standardise": True} | tabm_settings,
            "kohli": early | kohli_settings,
            "defaults": {"n_estimators": default_rounds, "patience": None},
        },
    )


_RATE = Real(1e-3, 1, log=True)
_FRACTION = Real(0.5, 1)
_LEAF_WEIGHT = Real(1e-4, 100, log=True)
_L2 = ZeroOr(Real(0.1, 10, log=True))

XGBOOST = _booster(
    "xgboost",
    _xgboost,
    default_rounds=100,
    tabm_settings={"categories": "one-hot"},
    tabm={
        "learning_rate": _RATE,
        "max_depth": Integer(3, 14),
        "min_child_weight": _LEAF_WEIGHT,
        "subsample": _FRACTION,
        "colsample_bytree": _FRACTION,
        "gamma": ZeroOr(Real(1e-3, 100, log=True)),
        "reg_lambda": _L2,
    },
    kohli_settings={"gamma": 1e-8, "reg_alpha": 1e-8, "reg_lambda": 1e-8},
    kohli={
        "learning_rate": Real(1e-5, 0.7, log=True),
        "max_depth": Integer(1, 11),
        "min_child_weight": Real(1, 100, log=True),
        "subsample": _FRACTION,
        "colsample_bylevel": _FRACTION,
        "colsample_bytree": _FRACTION,
        "gamma": Real(1e-8, 7, log=True),
        "reg_alpha": Real(1e-8, 100, log=True),
        "reg_lambda": Real(1e-8, 100, log=True),
    },
)

LIGHTGBM = _booster(
    "lightgbm",
    _lightgbm,
    default_rounds=100,
    tabm_settings={"categories": "one-hot"},
    tabm={
        "learning_rate": _RATE,
        "num_leaves": Integer(4, 768),
        "min_sum_hessian_in_leaf": _LEAF_WEIGHT,
        "feature_fraction": _FRACTION,
        "lambda_l2": _L2,
    },
    kohli_settings={"lambda_l1": 1e-8, "lambda_l2": 1e-8},
    kohli={
        "learning_rate": Real(0.01, 0.3, log=True),
        "num_leaves": Integer(2, 4096, log=True),
        "lambda_l1": Real(1e-8, 10, log=True),
        "lambda_l2": Real(1e-8, 10, log=True),
    },
)

CATBOOST = _booster(
    "catboost",
    _catboost,
    default_rounds=1000,
    tabm_settings={},
    tabm={
        "learning_rate": _RATE,
        "depth": Integer(3, 14),
        "bagging_temperature": Real(0, 1),
        "l2_leaf_reg": Real(0.1, 10),
        "leaf_estimation_iterations": Integer(1, 10),
    },
    kohli_settings={"learning_rate": 0.03},
    kohli={
        "learning_rate": Real(0.01, 0.3, log=True),
        "depth": Integer(2, 12, log=True),
        "l2_leaf_reg": Real(0.5, 30, log=True),
    },
)
