"""`tune`: TPE around a preset's settings, with poor trials pruned."""

import math
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from os import PathLike
from typing import Any, TypeVar

from sklearn.base import clone

from tabmkit.backends.interface import is_distributed
from tabmkit.docstrings import with_sections
from tabmkit.estimators.base import TabMEstimator
from tabmkit.threads import using_threads
from tabmkit.training.budget import Budget

Model = TypeVar("Model", bound=TabMEstimator)

DEFAULT_TRIALS = 50


@with_sections
def tune(
    model: Model,
    X: Any,
    y: Any,
    *,
    n_trials: int | None = None,
    time_limit: float | None = None,
    checkpoint_dir: str | PathLike[str] | None = None,
    sample_weight: Any = None,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
    groups: Any = None,
    times: Any = None,
    callback: Callable[[dict[str, Any]], Any] | None = None,
) -> Model:
    """Search for the settings that score best on validation, with Optuna's TPE.

    The search is around the preset's settings, or for "paper" over the paper's space. The first
    trial is returned unless another beats it by more than two standard errors.

    Without `n_trials` and `time_limit`, the search ends after 50 trials. After Ctrl-C the best
    model so far is returned.

    Parameters
    ----------
    model : TabMClassifier or TabMRegressor
        The first trial. Settings given on it stay fixed, and it is left unchanged.
    {training_X}
    {y}
    n_trials : int, default=None
        The number of trials in all, including those of earlier calls with this `checkpoint_dir`.
    time_limit : float, default=None
        Seconds for this call. The `time_limit` of `model` holds for each trial.
    checkpoint_dir : str or path-like, default=None
        A folder from which a later call goes on where this one ended or was killed.
    {fit_keywords}
    {callback}

    Returns
    -------
    TabMClassifier or TabMRegressor
        A fitted copy of `model` with the best settings. ``fit_report_["tuning"]`` has a summary.
    """
    given = {
        "sample_weight": sample_weight,
        "X_val": X_val,
        "y_val": y_val,
        "sample_weight_val": sample_weight_val,
        "groups": groups,
        "times": times,
    }
    return run_search(model, X, y, given, n_trials, time_limit, checkpoint_dir, callback)


def run_search(
    model: Model,
    X: Any,
    y: Any,
    given: dict[str, Any],
    n_trials: int | None,
    time_limit: float | None,
    checkpoint_dir: str | PathLike[str] | None,
    callback: Any = None,
) -> Model:
    _check_arguments(model, n_trials, time_limit)
    budget = Budget.start(time_limit)
    from tabmkit.tuning.search import tune_model  # needs Optuna, which is optional

    model = clone(model)
    folder = checkpoint_dir or model.checkpoint_dir
    options = replace(model._options(callback), checkpoint_dir=folder)
    most_trials = n_trials or (math.inf if time_limit else DEFAULT_TRIALS)
    with using_threads(model.n_jobs):
        model.predictor_ = tune_model(model._read(X, y, given), options, most_trials, budget)
    return model.set_params(**model.fit_report_["tuning"]["best_settings"])


def _check_arguments(model: Any, n_trials: Any, time_limit: Any) -> None:
    if not isinstance(model, TabMEstimator):
        raise TypeError(
            "tune takes the estimator first, as in tune(TabMClassifier(), X, y), but was given "
            f"a {type(model).__name__}."
        )
    model._validate_params()
    if model.preset == "best":
        raise ValueError("The 'best' preset varies its settings itself. Tune another preset.")
    if is_distributed():
        raise ValueError("A search does not run under torchrun. Spread its trials with Ray.")
    if n_trials is not None and (not isinstance(n_trials, Integral) or n_trials < 1):
        raise ValueError(f"n_trials must be a positive integer, not {n_trials!r}.")
    if time_limit is not None and not time_limit > 0:
        raise ValueError(f"time_limit must be a positive number of seconds, not {time_limit!r}.")
