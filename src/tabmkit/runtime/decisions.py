"""The probability from which a classifier predicts its second class, or a label."""

import warnings
from numbers import Real
from typing import Any

import numpy as np

from tabmkit.io.names import listing
from tabmkit.objectives.metrics import Threshold
from tabmkit.tables import Target

# From the counts of true positives, false positives, false negatives and true negatives.
METRICS = {
    "f1": lambda tp, fp, fn, tn: 2 * tp / (2 * tp + fp + fn),
    "accuracy": lambda tp, fp, fn, tn: tp + tn,
    "balanced_accuracy": lambda tp, fp, fn, tn: tp / (tp + fn) + tn / (tn + fp),
}
# Keys of a model's metadata: what chose its threshold, and whether its probabilities are corrected.
RULE, CORRECTED = "threshold_rule", "has_calibrated_probabilities"


def checked_threshold(threshold: Any, target: Target) -> Threshold:
    if (n_classes := target.n_choices) != 2:
        found = f"has {n_classes:,}" if n_classes else "is a regressor"
        raise ValueError(f"A threshold decides between two classes, but this model {found}.")
    if target.is_multilabel and hasattr(threshold, "keys"):
        threshold = [threshold.get(name) for name in target.names]
    is_each = target.is_multilabel and np.shape(threshold) == (len(target.names),)
    for each in threshold if is_each else [threshold]:
        if not (isinstance(each, Real) and not isinstance(each, bool) and 0 <= float(each) <= 1):
            several = f", or one for each of {listing(target.names)}" * target.is_multilabel
            raise ValueError(
                f"The threshold must be a probability from 0 to 1, such as 0.2{several}, not "
                f"{threshold!r}."
            )
    return tuple(map(float, threshold)) if is_each else float(threshold)


def checked_rule(metric: str | None, cost: Any, target: Target) -> dict[str, Any]:
    """As JSON, and as the keywords of `choose_threshold`."""
    checked_threshold(0.5, target)
    if cost is None:
        if metric not in (None, *METRICS):
            raise ValueError(f"A threshold is chosen by {listing([*METRICS])}, not by {metric!r}.")
        return {"metric": metric or "f1"}
    if metric is not None:
        raise ValueError("A threshold is chosen by a metric or by costs. Leave out one of them.")
    costs = np.asarray(cost)
    is_pairs = costs.dtype.kind in "iuf" and costs.shape in ((2,), (len(target.names), 2))
    if not (is_pairs and ((costs > 0) & (costs < np.inf)).all()):
        raise ValueError(
            "The cost must be two positive numbers, that of a miss and that of a false alarm, "
            f"such as (5, 1), not {cost!r}."
        )
    return {"cost": costs.tolist()}


def best_threshold(
    rule: dict[str, Any], target: Target, y_true: np.ndarray, y_pred: np.ndarray
) -> Threshold:
    is_varied = varied_labels(target, y_true, "so their threshold is a half")
    if not target.is_multilabel:
        y_true, y_pred = y_true[:, None], y_pred[:, 1:]
    costs = np.broadcast_to(rule.get("cost", 1), (len(is_varied), 2))
    best = [0.5] * len(is_varied)
    for at in np.flatnonzero(is_varied):
        values, ranks = np.unique(y_pred[:, at], return_inverse=True)
        fn, tn = (np.append(0, np.bincount(ranks, y_true[:, at] == y).cumsum()) for y in (1, 0))
        tp, fp = fn[-1] - fn, tn[-1] - tn
        gains = (
            METRICS[rule["metric"]](tp, fp, fn, tn) if "metric" in rule else -costs[at] @ [fn, fp]
        )
        # Midway between two rows, so that rounding in another runtime flips neither.
        cuts = ((np.append(0, values) + np.append(values, 1)) / 2)[gains == gains.max()]
        best[at] = float(cuts[len(cuts) // 2])
    return tuple(best) if target.is_multilabel else best[0]


def varied_labels(target: Target, y_true: np.ndarray, outcome: str) -> np.ndarray:
    """Whether the rows hold both answers for each label, or else at least two classes."""
    labels = y_true.reshape(len(y_true), -1)
    is_varied = np.fmax.reduce(labels) > np.fmin.reduce(labels)
    if not is_varied.any():
        raise ValueError("The target is the same in all these rows. Give rows of each class.")
    if names := [name for name, varies in zip(target.names, is_varied, strict=True) if not varies]:
        warnings.warn(f"These rows all agree on {listing(names)}, {outcome}.", stacklevel=4)
    return is_varied
