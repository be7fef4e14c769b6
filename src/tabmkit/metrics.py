"""Each metric once: its name, its direction and its function."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# (truth, prediction, weights) -> score. A classifier's truth is class indices (rows) and its
# prediction is probabilities (rows, classes); a regressor's are both (rows, targets).
MetricFunction = Callable[[np.ndarray, np.ndarray, np.ndarray | None], float]

SMALLEST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Metric:
    name: str
    direction: str  # "min" or "max"
    task: str  # "classification" or "regression"
    function: MetricFunction

    def __call__(
        self, truth: np.ndarray, prediction: np.ndarray, weights: np.ndarray | None = None
    ) -> float:
        return float(self.function(truth, prediction, weights))

    def as_error(self, score: float) -> float:
        """The score, turned so that lower is better."""
        return score if self.direction == "min" else -score


def log_loss(truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None) -> float:
    of_truth = probabilities[np.arange(len(truth)), truth].astype(np.float64)
    return -np.average(np.log(of_truth.clip(min=SMALLEST_PROBABILITY)), weights=weights)


def brier(truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None) -> float:
    """Summed over classes, and halved for two so that it is the usual binary score."""
    errors = np.square(probabilities).sum(1) - 2 * probabilities[np.arange(len(truth)), truth] + 1
    return np.average(errors, weights=weights) / (2 if probabilities.shape[1] == 2 else 1)


def accuracy(truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None) -> float:
    return np.average(probabilities.argmax(1) == truth, weights=weights)


def balanced_accuracy(
    truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None
) -> float:
    weights = np.ones(len(truth)) if weights is None else weights
    totals = np.bincount(truth, weights)
    hits = np.bincount(truth, weights * (probabilities.argmax(1) == truth))
    return float(np.mean(hits[totals > 0] / totals[totals > 0]))


def roc_auc(truth: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None) -> float:
    """Macro one-versus-one over the classes present; NaN when there is only one."""
    weights = np.ones(len(truth)) if weights is None else weights
    totals = np.bincount(truth, weights, probabilities.shape[1])
    present = np.flatnonzero(totals)
    if len(present) < 2:
        return np.nan
    areas = []
    for positive in present:
        _, ranks = np.unique(probabilities[:, positive], return_inverse=True)
        positives_at = np.bincount(ranks, weights * (truth == positive))
        positives_above = positives_at[::-1].cumsum()[::-1] - positives_at / 2
        outranked = np.bincount(truth, weights * positives_above[ranks], len(totals))
        others = present[present != positive]
        areas.append(np.mean(outranked[others] / totals[others]) / totals[positive])
    return float(np.mean(areas))


def mse(truth: np.ndarray, prediction: np.ndarray, weights: np.ndarray | None) -> float:
    return np.average(np.square(truth - prediction), axis=0, weights=weights).mean()


def rmse(truth: np.ndarray, prediction: np.ndarray, weights: np.ndarray | None) -> float:
    """Averaged over targets, as scikit-learn does."""
    return np.sqrt(np.average(np.square(truth - prediction), axis=0, weights=weights)).mean()


def mae(truth: np.ndarray, prediction: np.ndarray, weights: np.ndarray | None) -> float:
    return np.average(np.abs(truth - prediction), axis=0, weights=weights).mean()


def r2(truth: np.ndarray, prediction: np.ndarray, weights: np.ndarray | None) -> float:
    """Averaged over targets. A constant target scores 1 if predicted exactly, else 0."""
    centred = truth - np.average(truth, axis=0, weights=weights)
    variance = np.average(np.square(centred), axis=0, weights=weights)
    error = np.average(np.square(truth - prediction), axis=0, weights=weights)
    unexplained = np.divide(error, variance, out=(error > 0).astype(float), where=variance > 0)
    return 1 - unexplained.mean()


def pinball(
    truth: np.ndarray,
    prediction: np.ndarray,
    weights: np.ndarray | None,
    quantiles: tuple[float, ...],
) -> float:
    """For one target, with a column of `prediction` for each of the increasing `quantiles`."""
    residual = truth - np.sort(prediction)
    losses = residual * (np.array(quantiles) - (residual < 0))
    return np.average(losses, axis=0, weights=weights).mean()


METRICS = {
    metric.name: metric
    for metric in (
        Metric("log_loss", "min", "classification", log_loss),
        Metric("brier", "min", "classification", brier),
        Metric("accuracy", "max", "classification", accuracy),
        Metric("balanced_accuracy", "max", "classification", balanced_accuracy),
        Metric("roc_auc", "max", "classification", roc_auc),
        Metric("rmse", "min", "regression", rmse),
        Metric("mse", "min", "regression", mse),
        Metric("mae", "min", "regression", mae),
        Metric("r2", "max", "regression", r2),
    )
}


def get_metric(name: str, task: str) -> Metric:
    known = [metric.name for metric in METRICS.values() if metric.task == task]
    if name not in known:
        raise ValueError(f"Unknown {task} metric {name!r}. Use one of: {', '.join(known)}.")
    return METRICS[name]
