"""Each metric once: its name, its direction, its function, and how it adds up over batches.

For a classifier, `y_true` is class indices (rows) and `y_pred` is probabilities (rows, classes).
For a regressor, both are (rows, targets), and for a multilabel classifier (rows, labels).
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from tabmkit.objectives import survival

Weights = np.ndarray | None
Threshold = float | tuple[float, ...] | None  # a tuple has one for each label

SMALLEST_PROBABILITY = SMALLEST_MEAN = 1e-15
DEVIANCES = ("poisson_deviance", "gamma_deviance", "tweedie_deviance:POWER")
# How many probabilities are kept for ranking over batches, shared evenly among the classes.
MOST_RANKED_CELLS = 4_000_000
LEAST_RANKED_PER_CLASS = 10


def log_loss(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> float:
    likelihood = y_pred[np.arange(len(y_true)), y_true].astype(np.float64)
    return -np.average(np.log(likelihood.clip(min=SMALLEST_PROBABILITY)), weights=sample_weight)


def brier(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> float:
    """Summed over classes, and halved for two so that it is the usual binary score."""
    errors = np.square(y_pred).sum(1) - 2 * y_pred[np.arange(len(y_true)), y_true] + 1
    return np.average(errors, weights=sample_weight) / (2 if y_pred.shape[1] == 2 else 1)


def accuracy(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> float:
    return np.average(y_pred.argmax(1) == y_true, weights=sample_weight)


def balanced_accuracy(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> float:
    return _mean_recall(_class_counts(y_true, y_pred, sample_weight))


def _class_counts(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> np.ndarray:
    """Each class's hits, its rows, and the rows for which it was chosen, (3, classes)."""
    weights = np.ones(len(y_true)) if sample_weight is None else sample_weight
    chosen = y_pred.argmax(1)
    counted = (y_true, weights * (chosen == y_true)), (y_true, weights), (chosen, weights)
    return np.array([np.bincount(rows, each, y_pred.shape[1]) for rows, each in counted])


def _mean_recall(counts: np.ndarray) -> float:
    hits, totals, _ = counts[:, counts[1] > 0]
    return float(np.mean(hits / totals))


def f1(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> float:
    """Of the second of two classes, or the mean over the classes that are present or chosen."""
    return _mean_f1(_class_counts(y_true, y_pred, sample_weight))


def _mean_f1(counts: np.ndarray) -> float:
    if np.count_nonzero(counts[1]) < 2:
        return np.nan
    hits, totals, chosen = counts[:, 1:] if counts.shape[1] == 2 else counts[:, counts.any(0)]
    return float(np.mean(2 * hits / (totals + chosen)))


def average_precision(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> float:
    """Of the second of two classes, or the mean over the classes present, each against the rest."""
    weights = np.ones(len(y_true)) if sample_weight is None else sample_weight
    present = np.flatnonzero(np.bincount(y_true, weights))
    if len(present) < 2:
        return np.nan
    precisions = []
    for positive in present[1:] if y_pred.shape[1] == 2 else present:
        _, ranks = np.unique(-y_pred[:, positive], return_inverse=True)
        hits = np.bincount(ranks, weights * (y_true == positive))
        precision = hits.cumsum()[hits > 0] / np.bincount(ranks, weights).cumsum()[hits > 0]
        precisions.append(np.average(precision, weights=hits[hits > 0]))
    return float(np.mean(precisions))


def choose_classes(probabilities: np.ndarray, threshold: Threshold) -> np.ndarray:
    """The likeliest class, or the second of two wherever its probability reaches `threshold`."""
    if threshold is None:
        return probabilities.argmax(axis=1)
    return (probabilities[:, 1] >= threshold).astype(np.intp)


def choose_labels(probabilities: np.ndarray, threshold: Threshold) -> np.ndarray:
    """0 or 1 for each label, as `choose_classes` would choose for it alone."""
    is_chosen = probabilities > 0.5 if threshold is None else probabilities >= threshold
    return is_chosen.astype(np.int64)


def exact_match(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> float:
    """The share of rows that have no label wrong."""
    return np.average((choose_labels(y_pred, None) != 1 - y_true).all(1), weights=sample_weight)


def _mean_over_labels(
    y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights, binary: "Metric"
) -> float:
    return _mean_of_defined(
        [binary(*each) for _, each in _each_label(y_true, y_pred, sample_weight)]
    )


def _each_label(
    y_true: np.ndarray, y_pred: np.ndarray, weights: Weights
) -> Iterator[tuple[int, Any]]:
    """The rows that give it, as a binary classifier's class indices, probabilities and weights."""
    for at, is_given in enumerate(~np.isnan(y_true.T)):
        if is_given.any():
            truth, p = y_true[is_given, at].astype(np.intp), y_pred[is_given, at]
            own = None if weights is None else weights[is_given]
            yield at, (truth, np.column_stack([1 - p, p]), own)


def _mean_of_defined(scores: list[float]) -> float:
    return np.nan if np.isnan(scores).all() else float(np.nanmean(scores))


def roc_auc(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> float:
    """Macro one-versus-one over the classes present; NaN when there is only one."""
    weights = np.ones(len(y_true)) if sample_weight is None else sample_weight
    totals = np.bincount(y_true, weights, y_pred.shape[1])
    present = np.flatnonzero(totals)
    if len(present) < 2:
        return np.nan
    areas = []
    for positive in present:
        _, ranks = np.unique(y_pred[:, positive], return_inverse=True)
        positives_at = np.bincount(ranks, weights * (y_true == positive))
        positives_above = positives_at[::-1].cumsum()[::-1] - positives_at / 2
        outranked = np.bincount(y_true, weights * positives_above[ranks], len(totals))
        others = present[present != positive]
        areas.append(np.mean(outranked[others] / totals[others]) / totals[positive])
    return float(np.mean(areas))


def _mse_by_target(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> np.ndarray:
    return np.average(np.square(y_true - y_pred), axis=0, weights=sample_weight)


def mse(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> float:
    return _mse_by_target(y_true, y_pred, sample_weight).mean()


def rmse(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> float:
    """Averaged over targets, as scikit-learn does."""
    return np.sqrt(_mse_by_target(y_true, y_pred, sample_weight)).mean()


def mae(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> float:
    return np.average(np.abs(y_true - y_pred), axis=0, weights=sample_weight).mean()


def mape(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> float:
    """A fraction, not a percentage."""
    if not y_true.all():
        return np.nan
    return np.average(np.abs(y_pred / y_true - 1), axis=0, weights=sample_weight).mean()


def rmsle(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> float:
    return rmse(*_logarithms(y_true, y_pred), sample_weight)


def _logarithms(y_true: np.ndarray, y_pred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A negative target gives NaN, and a negative prediction counts as zero."""
    return np.log1p(np.where(y_true < 0, np.nan, y_true)), np.log1p(y_pred.clip(min=0))


def r2(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights) -> float:
    """Averaged over targets. A constant target scores 1 if predicted exactly, else 0."""
    mean = np.average(y_true, axis=0, weights=sample_weight)
    variance, error = (_mse_by_target(y_true, guess, sample_weight) for guess in (mean, y_pred))
    unexplained = np.divide(error, variance, out=(error > 0).astype(float), where=variance > 0)
    return 1 - unexplained.mean()


def pinball(
    y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights, quantiles: tuple[float, ...]
) -> float:
    """For one target, with a column of `y_pred` for each of the increasing `quantiles`."""
    residual = y_true - np.sort(y_pred)
    losses = residual * (np.array(quantiles) - (residual < 0))
    return np.average(losses, axis=0, weights=sample_weight).mean()


def deviance(y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights, power: float) -> float:
    """Tweedie's: Poisson's at power 1, and the gamma distribution's at 2. NaN if a target is out
    of range. A prediction of zero or below counts as a tiny one, so any model can be scored."""
    if y_true.min() < 0 or (power == 2 and y_true.min() == 0):
        return np.nan
    mean, a, b = np.where(y_pred > 0, y_pred, np.float64(SMALLEST_MEAN)), 1 - power, 2 - power
    ratio = y_true / mean
    if power == 1:
        halves = y_true * np.log(np.where(ratio > 0, ratio, 1)) - y_true + mean
    elif power == 2:
        halves = ratio - 1 - np.log(ratio)
    else:
        halves = mean**b * (ratio**b / (a * b) - ratio / a + 1 / b)
    return 2 * np.average(halves, axis=0, weights=sample_weight).mean()


def deviance_power(name: str) -> float | None:
    """Of "poisson", "gamma" or "tweedie:1.5", or of their deviances. None for any other name."""
    family, _, text = name.replace("_deviance", "", 1).partition(":")
    if family != "tweedie":
        return None if text else {"poisson": 1.0, "gamma": 2.0}.get(family)
    if not (text.strip().replace(".", "", 1).isdecimal() and 1 <= float(text) <= 2):
        example = f"{name.partition(':')[0]}:1.5"
        raise ValueError(f"{name!r} needs a power from 1 to 2, as in {example!r}.")
    return float(text)


def deviance_name(power: float) -> str:
    return {1.0: DEVIANCES[0], 2.0: DEVIANCES[1]}.get(power, f"tweedie_deviance:{power}")


class RunningScore:
    """A metric over batch after batch, in memory that does not grow with the rows.

    This class serves the metrics that are a mean over rows, and its subclasses the others.
    """

    is_sampled = False
    n_sharing = 1  # how many of its kind share the memory for a sample
    mean = 0.0

    def __init__(self, metric: "Metric") -> None:
        self.metric, self.n_rows = metric, 0

    def add(self, y_true: np.ndarray, y_pred: np.ndarray) -> None:
        self.n_rows += len(y_true)
        self._update(y_true, self.metric.decided(y_pred), len(y_true) / self.n_rows)

    def _update(self, y_true: np.ndarray, y_pred: np.ndarray, share: float) -> None:
        self.mean += (self.metric(y_true, y_pred) - self.mean) * share

    def score(self) -> float:
        return self.mean


class _Moments(RunningScore):
    y_mean = variance = squared_error = np.zeros(1)

    def _update(self, y_true: np.ndarray, y_pred: np.ndarray, share: float) -> None:
        shift = y_true.mean(0) - self.y_mean
        between = share * (1 - share) * shift * shift
        self.variance = (1 - share) * self.variance + share * y_true.var(0) + between
        self.y_mean = self.y_mean + share * shift
        error = _mse_by_target(y_true, y_pred, None)
        self.squared_error = (1 - share) * self.squared_error + share * error

    def score(self) -> float:
        """On two rows with the variance and the squared error of all."""
        y_true = np.outer([-1, 1], np.sqrt(self.variance))
        return self.metric(y_true, y_true + np.sqrt(self.squared_error))


class _LogMoments(_Moments):
    def _update(self, y_true: np.ndarray, y_pred: np.ndarray, share: float) -> None:
        super()._update(*_logarithms(y_true, y_pred), share)

    def score(self) -> float:
        return float(np.sqrt(self.squared_error).mean())


class _Recalls(RunningScore):
    counts = np.zeros(1)

    def _update(self, y_true: np.ndarray, y_pred: np.ndarray, share: float) -> None:
        self.counts = self.counts + _class_counts(y_true, y_pred, None)

    def score(self) -> float:
        return _mean_recall(self.counts)


class _F1(_Recalls):
    def score(self) -> float:
        return _mean_f1(self.counts)


class _ClassSample(RunningScore):
    """The rows of each class with the smallest random keys, weighted to stand for all its rows.
    So a rare class keeps every one."""

    totals = np.zeros(1)

    def _update(self, y_true: np.ndarray, y_pred: np.ndarray, share: float) -> None:
        n_classes = y_pred.shape[1]
        if share == 1:
            self.rng, self.largest_keys = np.random.default_rng(0), np.ones(n_classes)
            self.y_true, self.y_pred, self.keys = y_true[:0], y_pred[:0], np.empty(0)
        self.totals = self.totals + np.bincount(y_true, minlength=n_classes)
        keys = self.rng.random(len(y_true))
        is_kept = keys <= self.largest_keys[y_true]
        self.y_true = np.append(self.y_true, y_true[is_kept])
        self.y_pred = np.vstack([self.y_pred, y_pred[is_kept]])
        self.keys = np.append(self.keys, keys[is_kept])
        most = max(MOST_RANKED_CELLS // (self.n_sharing * n_classes**2), LEAST_RANKED_PER_CLASS)
        if len(self.y_true) > 1.25 * most * n_classes:
            order = np.lexsort((self.keys, self.y_true))
            place = np.arange(len(order)) - self.y_true[order].searchsorted(self.y_true[order])
            kept, last = order[place < most], order[place == most - 1]
            self.largest_keys[self.y_true[last]] = self.keys[last]
            self.y_true, self.y_pred = self.y_true[kept], self.y_pred[kept]
            self.keys, self.is_sampled = self.keys[kept], True

    def score(self) -> float:
        weights = self.totals[self.y_true] / np.bincount(self.y_true)[self.y_true]
        return self.metric(self.y_true, self.y_pred, weights)


class _RowSample(RunningScore):
    """The rows with the smallest random keys."""

    def _update(self, y_true: np.ndarray, y_pred: np.ndarray, share: float) -> None:
        if share == 1:
            self.rng, self.rows = np.random.default_rng(0), [np.empty(0), y_true[:0], y_pred[:0]]
        added = self.rng.random(len(y_true)), y_true, y_pred
        self.rows = [np.concatenate(pair) for pair in zip(self.rows, added, strict=True)]
        if len(self.rows[0]) > (most := MOST_RANKED_CELLS // y_pred.shape[1]):
            kept = self.rows[0].argpartition(most)[:most]
            self.rows, self.is_sampled = [each[kept] for each in self.rows], True

    def score(self) -> float:
        return self.metric(*self.rows[1:])


class _EachLabel(RunningScore):
    def _update(self, y_true: np.ndarray, y_pred: np.ndarray, share: float) -> None:
        if share == 1:
            self.labels = [METRICS[self.metric.name].over_batches() for _ in y_true.T]
        for at, rows in _each_label(y_true, y_pred, None):
            (label := self.labels[at]).n_sharing = len(self.labels)
            label.add(*rows[:2])
            self.is_sampled |= label.is_sampled

    def score(self) -> float:
        return _mean_of_defined([label.score() for label in self.labels if label.n_rows])


@dataclass(frozen=True)
class Metric:
    name: str
    direction: str  # "min" or "max"
    task: str  # "classification", "multilabel", "regression" or "survival"
    function: Callable[[np.ndarray, np.ndarray, Weights], float]
    accumulator: type[RunningScore] = RunningScore
    undefined_for: str = ""  # the rows on which it is NaN, whatever is predicted
    judges_labels: bool = False  # it sees only which class is chosen
    threshold: Threshold = None  # of that choice

    def __call__(
        self, y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights = None
    ) -> float:
        return float(self.function(y_true, self.decided(y_pred), sample_weight))

    def with_threshold(self, threshold: Threshold) -> "Metric":
        return replace(self, threshold=threshold) if self.judges_labels else self

    def decided(self, y_pred: np.ndarray) -> np.ndarray:
        """With a threshold, probabilities of 1 for the classes that it chooses."""
        if self.threshold is None:
            return y_pred
        if self.task == "multilabel":
            return choose_labels(y_pred, self.threshold).astype(np.float64)
        return np.eye(2)[choose_classes(y_pred, self.threshold)]

    def is_defined(self, y_true: np.ndarray, n_outputs: int) -> bool:
        guess = np.ones((len(y_true), n_outputs)) if n_outputs else y_true
        return not (self.undefined_for and np.isnan(self(y_true, guess)))

    def error(self, y_true: np.ndarray, y_pred: np.ndarray, sample_weight: Weights = None) -> float:
        """The score, signed so that lower is better."""
        return self.as_error(self(y_true, y_pred, sample_weight))

    def as_error(self, score: float) -> float:
        """Turns a score into an error, or an error back into its score."""
        return score if self.direction == "min" else -score

    def over_batches(self) -> RunningScore:
        return self.accumulator(self)


_of_labels = partial(Metric, judges_labels=True)
_ONE_CLASS = "one class only"
_of_ranks = partial(Metric, accumulator=_ClassSample, undefined_for=_ONE_CLASS)

METRICS = {
    metric.name: metric
    for metric in (
        Metric("log_loss", "min", "classification", log_loss),
        Metric("brier", "min", "classification", brier),
        _of_labels("accuracy", "max", "classification", accuracy),
        _of_labels("balanced_accuracy", "max", "classification", balanced_accuracy, _Recalls),
        _of_ranks("roc_auc", "max", "classification", roc_auc),
        _of_ranks("average_precision", "max", "classification", average_precision),
        _of_labels("f1", "max", "classification", f1, _F1, _ONE_CLASS),
        Metric("rmse", "min", "regression", rmse, _Moments),
        Metric("mse", "min", "regression", mse),
        Metric("mae", "min", "regression", mae),
        Metric("r2", "max", "regression", r2, _Moments),
        Metric("mape", "min", "regression", mape, undefined_for="a target of zero"),
        Metric("rmsle", "min", "regression", rmsle, _LogMoments, "a negative target"),
    )
}


SURVIVAL_METRICS = (
    Metric("concordance", "max", "survival", survival.concordance, _RowSample, "no event"),
    Metric("integrated_brier", "min", "survival", survival.integrated_brier, _RowSample),
    Metric("survival_log_loss", "min", "survival", survival.log_loss),
)


def metric_named(name: str) -> Metric:
    """One of `METRICS`, or a deviance. Any other name raises a `KeyError`."""
    if "_deviance" not in name or (power := deviance_power(name)) is None:
        return METRICS[name]
    outside = "a target that is not positive" if power == 2 else "a negative target"
    function = partial(deviance, power=power)
    return Metric(name, "min", "regression", function, undefined_for=outside)


def deviances_of(config: Mapping[str, Any]) -> list[Metric]:
    """Those that a fit's loss and metric name. They mean little for other models."""
    powers = [deviance_power(str(config.get(key))) for key in ("loss", "metric")]
    return [metric_named(deviance_name(power)) for power in dict.fromkeys(powers) if power]


def _for_labels(binary: Metric) -> Metric:
    """The mean over the labels for which it is defined, but "accuracy" as in scikit-learn."""
    if binary.name == "accuracy":
        return replace(binary, task="multilabel", function=exact_match)
    function = partial(_mean_over_labels, binary=binary)
    return replace(binary, task="multilabel", function=function, accumulator=_EachLabel)


def metrics_for(task: str, quantiles: tuple[float, ...] = ()) -> list[Metric]:
    """All that can score such a model. Only the pinball loss scores several quantiles."""
    if task == "multilabel":
        return [*map(_for_labels, metrics_for("classification"))]
    usual = [metric for metric in (*METRICS.values(), *SURVIVAL_METRICS) if metric.task == task]
    if not quantiles:
        return usual
    of_quantiles = Metric("pinball", "min", task, partial(pinball, quantiles=quantiles))
    return [of_quantiles, *usual] if len(quantiles) == 1 else [of_quantiles]


def get_metric(name: str, task: str, quantiles: tuple[float, ...] = ()) -> Metric:
    known = {metric.name: metric for metric in metrics_for(task, quantiles)}
    if name in known:
        return known[name]
    if len(quantiles) > 1:
        raise ValueError(f"Several quantiles cannot be scored by {name!r}. Leave metric unset.")
    if task == "regression" and "_deviance" in name and deviance_power(name):
        return metric_named(name)
    names = [*known, *(DEVIANCES if task == "regression" else ())]
    raise ValueError(f"Unknown {task} metric {name!r}. Use one of: {', '.join(names)}.")
