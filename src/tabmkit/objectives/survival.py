"""Time to an event: a hazard for each interval between knots, and the scores of such curves.

`y` is float64 (rows, 3): the time, 1 for an event or 0 if censored, and the time's *position*,
which is j at the j-th knot. A prediction is a risk, and then the survival at each knot.

The hazards' logits are a level that all intervals share, plus a walk of small steps. So a few
events teach proportional effects, and many can teach effects that change with time.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from tabmkit.objectives.head import softplus

Weights = np.ndarray | None

# How far the walk goes over all intervals, if each of its outputs is 1. As in csrc/losses.cpp.
WALK = 2.0
SMALLEST_CHANCE = 1e-15
BRIER_LEVELS = np.linspace(0.1, 0.9, 33)


def hazard_logits(outputs: Any) -> Any:
    """(..., 1 + intervals) -> (..., intervals), in NumPy or torch."""
    walk = outputs[..., 1:].cumsum(-1) * (WALK / (outputs.shape[-1] - 1))
    return outputs[..., :1] + walk - walk.mean(-1)[..., None]


def predict(outputs: np.ndarray) -> np.ndarray:
    """The risk is the mean chance of the event by a knot, so it averages as curves do."""
    curves = np.exp(-softplus(hazard_logits(outputs)).cumsum(-1))
    return np.concatenate([1 - curves.mean(-1, keepdims=True), curves], axis=-1)


def torch_predict(outputs: Any) -> Any:
    predicted = outputs.clone()
    predicted[..., 1:] = (-hazard_logits(outputs)).sigmoid().cumprod(-1)
    predicted[..., 0] = 1 - predicted[..., 1:].mean(-1)
    return predicted


def onnx_predict(g: Any, outputs: str, n_outputs: int) -> str:
    logits = g("MatMul", outputs, hazard_logits(np.eye(n_outputs)))
    # ONNX Runtime has no Softplus in double precision.
    hazards = g(
        "Add", g("Relu", logits), g("Log", g("Add", g("Exp", g("Neg", g("Abs", logits))), 1.0))
    )
    curves = g("Exp", g("Neg", g("CumSum", hazards, 2)))
    return g("Concat", g("Sub", 1.0, g("ReduceMean", curves, [2])), curves, axis=2)


def slopes(secant: Callable[..., Any], a: np.ndarray, b: np.ndarray, of: np.ndarray) -> np.ndarray:
    """The chain rule through `predict` between outputs `a` and `b`, for the one that `of` marks."""
    logits = hazard_logits(a), hazard_logits(b)
    by_curve = of[..., 1:] - of[..., :1] / logits[0].shape[-1]
    by_sum = -by_curve * secant(np.exp, *(-softplus(each).cumsum(-1) for each in logits))
    by_logit = by_sum[..., ::-1].cumsum(-1)[..., ::-1] * secant(softplus, *logits)
    return by_logit @ hazard_logits(np.eye(a.shape[-1])).T


def labels(y: np.ndarray) -> np.ndarray:
    """For the loss: whether there was an event, and the position."""
    return y[:, 1:].astype(np.float32)


def _intervals(y: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each row ends, and whether by an event. One after the last knot counts as none."""
    return (np.ceil(y[:, 2]) - 1).clip(0, n - 1).astype(np.intp), (y[:, 1] == 1) & (y[:, 2] <= n)


def start_outputs(y: np.ndarray, sample_weight: Weights, n_outputs: int) -> np.ndarray:
    """Those of the rows' life table, in which a censored row counts for its part of an interval."""
    n, weights = n_outputs - 1, np.ones(len(y)) if sample_weight is None else sample_weight
    ends, is_event = _intervals(y, n)
    events = np.bincount(ends, weights * is_event, n)
    survivors = np.bincount(ends, weights * ~is_event * (y[:, 2].clip(max=n) - ends), n)
    survivors[:-1] += np.bincount(ends, weights, n)[:0:-1].cumsum()[::-1]
    logits = np.log((events + weights.mean() / 10) / (survivors + weights.mean() / 10))
    return np.append(logits.mean(), np.diff(logits, prepend=logits[0]) * n / WALK)


def _curves(y_pred: np.ndarray) -> np.ndarray:
    """From 1 at time 0. Averaging may have left a rise in the last digit."""
    return np.minimum.accumulate(np.column_stack([np.ones(len(y_pred)), y_pred[:, 1:]]), axis=1)


def survival_at(y_pred: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """For positions (1 or rows, times). The hazard is even between knots, and 0 after the last."""
    curves, n = _curves(y_pred), y_pred.shape[1] - 1
    starts = positions.astype(np.intp).clip(max=n - 1)
    high, low = (np.take_along_axis(curves, at, 1) for at in (starts, starts + 1))
    ratios = np.divide(low, high, out=np.zeros_like(low), where=high > 0)
    return np.maximum(high * ratios ** (positions - starts).clip(max=1), low)


def median_times(y_pred: np.ndarray, knots: tuple[float, ...]) -> np.ndarray:
    """Infinite where a curve stays above a half."""
    levels = -np.log(_curves(y_pred).clip(min=SMALLEST_CHANCE))
    return np.array([np.interp(np.log(2), row, (0, *knots), right=np.inf) for row in levels])


def log_loss(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> float:
    """Of an event in its interval, or of surviving until censored."""
    ends, is_event = _intervals(y_true, y_pred.shape[1] - 1)
    before, after, last = survival_at(y_pred, np.column_stack([ends, ends + 1, y_true[:, 2]])).T
    chances = np.where(is_event, before - after, last).clip(min=SMALLEST_CHANCE)
    return -np.average(np.log(chances), weights=sample_weight)


def concordance(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> float:
    """Harrell's: how often a row's event comes with a higher risk than that of a row that outlasts
    it. Tied risks count half, and a pair weighs the product of its rows' weights."""
    n, is_event = len(y_true), y_true[:, 1] == 1
    weights = np.ones(n) if sample_weight is None else sample_weight
    times, risks = (np.unique(each[:, 0], return_inverse=True)[1] for each in (y_true, y_pred))
    order, right, total = 2 * times + ~is_event, 0.0, 0.0
    # Each pair is met once, at the highest bit in which its two places in the order differ.
    for bit in range(int(order.max()).bit_length()):
        starts, is_later = (order >> (bit + 1)) * n, (order >> bit) % 2 == 1
        keys, first = starts + risks, is_event & ~is_later
        later = np.flatnonzero(is_later)[keys[is_later].argsort()]
        bounds = np.array([starts, keys, keys + 1, starts + n])[:, first]
        below = np.append(0, weights[later].cumsum())[keys[later].searchsorted(bounds)]
        lower, not_higher, every = (below[1:] - below[0]) @ weights[first]
        right, total = right + (lower + not_higher) / 2, total + every
    return right / total if total else np.nan


def kaplan_meier(
    y: np.ndarray, sample_weight: Weights, times: np.ndarray, of_censoring: bool = False
) -> np.ndarray:
    """The share that is still free of the event after each time, or else of censoring."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    steps, index = np.unique(y[:, 0], return_inverse=True)
    ends, events = np.bincount(index, weights), np.bincount(index, weights * y[:, 1])
    # At one time, events come before censoring.
    leaving, at_risk = events, ends[::-1].cumsum()[::-1]
    if of_censoring:
        leaving, at_risk = ends - events, at_risk - events
    shares = np.append(1, np.cumprod(1 - leaving / at_risk.clip(min=1e-300)))
    return shares[steps.searchsorted(times, "right")]


def integrated_brier(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> float:
    """Graf et al. (1999), from the 10th to the 90th percentile of these rows' times."""
    own = y_true[:, 0]
    times, positions = np.unique(
        np.quantile(y_true[:, ::2], BRIER_LEVELS, 0, method="lower"), axis=0
    ).T
    followed = kaplan_meier(y_true, sample_weight, np.append(own, times), of_censoring=True)
    of_row, of_time = np.split(1 / np.where(followed > 0, followed, np.inf), [len(own)])
    curves, is_over = survival_at(y_pred, positions[None]), own[:, None] <= times
    errors = np.where(
        is_over, curves**2 * (y_true[:, 1] * of_row)[:, None], (1 - curves) ** 2 * of_time
    )
    scores = np.average(errors, 0, sample_weight)
    return float(np.trapezoid(scores, times) / np.ptp(times) if len(times) > 1 else scores[0])
