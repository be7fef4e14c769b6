"""The models of the accuracy benchmark. Each is given the same rows and threads."""

import time
from collections.abc import Callable
from dataclasses import replace

import catboost
import lightgbm
import numpy as np
import pandas as pd
import torch

from benchmarks.datasets import Split, error_on
from benchmarks.official import OfficialTabM
from tabmkit import TabMClassifier, TabMRegressor

Predict = Callable[[pd.DataFrame], np.ndarray]


def fit_catboost(task: str, split: Split, seed: int, threads: int) -> Predict:
    text = _text_columns(split.train.X)

    def prepared(X: pd.DataFrame) -> pd.DataFrame:
        return _dates_as_numbers(X).fillna(dict.fromkeys(text, "missing"))

    kind = catboost.CatBoostRegressor if task == "regression" else catboost.CatBoostClassifier
    model = kind(random_seed=seed, thread_count=threads, verbose=0, allow_writing_files=False)
    validation = prepared(split.validation.X), split.validation.y
    model.fit(prepared(split.train.X), split.train.y, cat_features=text, eval_set=validation)
    return lambda X: _predict(model, task, prepared(X))


def fit_lightgbm(task: str, split: Split, seed: int, threads: int) -> Predict:
    """Default settings, but with rounds enough for early stopping to decide."""
    levels = {name: split.train.X[name].dropna().unique() for name in _text_columns(split.train.X)}

    def prepared(X: pd.DataFrame) -> pd.DataFrame:
        coded = {
            name: pd.Categorical.from_codes(pd.Index(own).get_indexer(X[name]), range(len(own)))
            for name, own in levels.items()
        }
        return _dates_as_numbers(X).assign(**coded).set_axis(range(X.shape[1]), axis=1)

    kind = lightgbm.LGBMRegressor if task == "regression" else lightgbm.LGBMClassifier
    model = kind(n_estimators=10_000, random_state=seed, n_jobs=threads, verbose=-1).fit(
        prepared(split.train.X),
        split.train.y,
        eval_X=prepared(split.validation.X),
        eval_y=split.validation.y,
        callbacks=[lightgbm.early_stopping(50, verbose=False)],
    )
    return lambda X: _predict(model, task, prepared(X))


def fit_official(task: str, split: Split, seed: int, threads: int) -> Predict:
    torch.set_num_threads(threads)
    return OfficialTabM(task, random_state=seed).fit(split.train, split.validation).predict


def fit_tabmkit(
    task: str,
    split: Split,
    seed: int,
    threads: int,
    *,
    changes: dict | None = None,
    own_validation: bool = False,
    **arguments,
) -> Predict:
    """`changes` overrides what the preset resolved, including settings that are not public.

    With `own_validation`, the validation rows are handed over as more rows of X.
    """

    class Changed(TabMRegressor if task == "regression" else TabMClassifier):
        def _resolve(self, shape, more=None):
            return replace(super()._resolve(shape, more), **changes or {})

    model = Changed(random_state=seed, n_jobs=threads, device="cpu", **arguments)
    if own_validation:
        X = pd.concat([split.train.X, split.validation.X], ignore_index=True)
        model.fit(X, np.concatenate([split.train.y, split.validation.y]))
    else:
        model.fit(*split.train, X_val=split.validation.X, y_val=split.validation.y)
    return lambda X: _predict(model, task, X)


def measure(fit: Callable[..., Predict], task: str, split: Split, seed: int, threads: int) -> dict:
    """The test error, and the time of the whole fit."""
    started = time.perf_counter()
    predict = fit(task, split, seed, threads)
    seconds = time.perf_counter() - started
    return {"error": error_on(split.test, task, predict(split.test.X)), "seconds": seconds}


def _predict(model, task: str, X: pd.DataFrame) -> np.ndarray:
    return model.predict(X) if task == "regression" else model.predict_proba(X)


def _text_columns(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude=["number", "datetime", "bool"]))


def _dates_as_numbers(X: pd.DataFrame) -> pd.DataFrame:
    return X.assign(**{name: X[name].astype("int64") for name in X.select_dtypes("datetime")})
