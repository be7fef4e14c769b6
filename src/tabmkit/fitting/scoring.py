"""The validation metric of a fit: named, given as a function, or the loss itself."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from tabmkit.fitting.dataset import Sample
from tabmkit.fitting.presets import describable
from tabmkit.objectives.metrics import Metric, get_metric
from tabmkit.objectives.objective import Scaling, default_objective, get_objective
from tabmkit.optional_torch import require_torch
from tabmkit.runtime import Predictor
from tabmkit.tables import Target

Score = Callable[[np.ndarray, np.ndarray, np.ndarray | None], float]

# A wrong guess whose score differs from the right one's by less than this share of the largest
# difference counts as a tie: a base rate is well calibrated, and a shuffle has no bias.
TIE = 0.1


def choose_metric(
    metric: str | Callable[..., float],
    quantiles: tuple[float, ...],
    target: Target,
    held_out: list[Sample],
) -> Metric:
    if len(quantiles) > 1 and metric != "pinball":
        raise ValueError("Several quantiles can only be scored together. Leave metric unset.")
    if callable(metric) and target.knots:
        raise ValueError("A survival model takes a metric's name, such as 'concordance'.")
    if callable(metric):
        return _from_function(metric, target, held_out[0])
    named = get_metric(metric, target.task, quantiles)
    if all(named.is_defined(sample.y, target.n_outputs) for sample in held_out):
        return named
    usual = default_objective(target.task, quantiles).default_metric
    warnings.warn(
        f"The validation rows hold {named.undefined_for}, so {metric} is undefined; {usual} "
        "chooses the epoch instead.",
        stacklevel=2,
    )
    return get_metric(usual, target.task, quantiles)


def loss_metric(loss: Callable[..., Any], task: str, scaling: Scaling, device: str) -> Metric:
    require_torch("A function as the loss")
    from tabmkit.backends.torch.losses import mean_loss

    objective = get_objective(loss, task)
    score = partial(mean_loss, objective=objective, scaling=scaling, device=device)
    return Metric("loss", "min", objective.task, score)


def model_metric(predictor: Predictor, name: str | None = None) -> Metric:
    """The named metric, or else the fit's. A function is not stored, so a usual one stands in."""
    task, quantiles = predictor.target.task, predictor.quantiles
    metric = get_metric(
        predictor.objective.default_metric if name is None else name, task, quantiles
    )
    if name is None and not quantiles:
        with suppress(ValueError):
            metric = get_metric(str(predictor.metadata.get("config", {}).get("metric")), task)
    return metric.with_threshold(predictor.decision_threshold)


def _from_function(function: Callable[..., float], target: Target, sample: Sample) -> Metric:
    def score(y_true: np.ndarray, y_pred: np.ndarray, weights: np.ndarray | None) -> float:
        if target.is_scalar:
            y_true, y_pred = y_true[:, 0], y_pred[:, 0]
        elif target.n_classes == 2:
            y_pred = y_pred[:, 1]
        return function(y_true, y_pred, **({} if weights is None else {"sample_weight": weights}))

    name, n_classes = describable(function), target.n_classes
    try:
        with warnings.catch_warnings(action="ignore"), suppress(ArithmeticError):
            float(score(sample.y, right_guess(sample.y, n_classes), sample.weights))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"The metric {name} failed ({error}). It is called with y_true and with probabilities "
            "or values, and with sample_weight= if rows are weighted."
        ) from error
    if (stated := getattr(function, "greater_is_better", None)) is not None:
        return Metric(name, "max" if stated else "min", target.task, score)
    if (direction := find_direction(score, sample, n_classes)) is None:
        raise ValueError(
            f"On the validation rows, the metric {name} does not show whether higher or lower is "
            "better: right predictions do not score apart from wrong ones. Set the function's "
            "attribute greater_is_better to True or False."
        )
    return Metric(name, direction, target.task, score)


def stopping_error(
    metric: Metric, rows: Sample, y_train: np.ndarray
) -> Callable[[np.ndarray], float]:
    """The error of a prediction for `rows`, by which the best epoch is chosen.

    On a class that training lacks, the log-loss only grows as a network learns. Such rows would
    stop it at once, and are left out.
    """
    counted: np.ndarray | slice = slice(None)
    if metric.name == "log_loss" and y_train.ndim == 1:
        is_learnable = np.isin(rows.y, y_train)
        if is_learnable.any() and not is_learnable.all():
            counted = is_learnable
    y_true, weights = rows.y[counted], None if rows.weights is None else rows.weights[counted]

    def error(y_pred: np.ndarray) -> float:
        if not np.isfinite(y_pred).all():
            return math.nan
        return metric.error(y_true, y_pred[counted].astype(np.float64, copy=False), weights)

    return error


def right_guess(y: np.ndarray, n_classes: int) -> np.ndarray:
    if not n_classes:
        return y.copy()
    return np.where(y[:, None] == np.arange(n_classes), 0.98 + 0.02 / n_classes, 0.02 / n_classes)


def wrong_guesses(y: np.ndarray, n_classes: int) -> Iterator[np.ndarray]:
    """Wrong in unlike ways, since a metric may be blind to any one of them."""
    right, rng = right_guess(y, n_classes), np.random.default_rng(0)
    yield right[rng.permutation(len(y))]
    if n_classes:
        yield np.roll(right, 1, axis=1)
        yield right[:, ::-1].copy()
        for always in (0, n_classes - 1):
            yield right_guess(np.full(len(y), always), n_classes)
        return
    width = np.where(np.ptp(y, axis=0), np.ptp(y, axis=0), np.abs(y[0]) / 2 + 1)
    yield y + width
    yield y - width
    yield y.max(0) + y.min(0) - y
    yield y.min(0) + width * rng.random(y.shape)


def find_direction(score: Score, rows: Sample, n_classes: int) -> str | None:
    """The direction in which the right guess beats the wrong ones, or None if that stays open."""
    right = right_guess(rows.y, n_classes)
    best = _tried(score, rows, right)
    if math.isnan(best):  # such as 0 / 0, so the guess is moved off the truth a little
        best = _tried(score, rows, 0.999 * right + 0.001 * next(wrong_guesses(rows.y, n_classes)))
    gains = [best - _tried(score, rows, guess) for guess in wrong_guesses(rows.y, n_classes)]
    gains = [gain for gain in gains if abs(gain) > 0]
    largest = max(map(abs, gains), default=0)
    directions = {"max" if gain > 0 else "min" for gain in gains if abs(gain) >= TIE * largest}
    return directions.pop() if len(directions) == 1 else None


def _tried(score: Score, rows: Sample, guess: np.ndarray) -> float:
    """NaN where a guess lies outside the function's domain."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            return float(score(rows.y, guess, rows.weights))
        except (ValueError, ArithmeticError):
            return math.nan
