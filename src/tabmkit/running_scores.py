"""The metrics over batch after batch, in memory that does not grow with the rows."""

import numpy as np

from tabmkit.metrics import Metric

# How many probabilities are kept for ranking, shared evenly among the classes.
MOST_RANKED_CELLS = 4_000_000
LEAST_RANKED_PER_CLASS = 10


class RunningScores:
    """Exact, but for the ROC AUC of classes with more rows than can be kept."""

    def __init__(self, metrics: list[Metric]) -> None:
        summarised = ("roc_auc", "balanced_accuracy", "rmse", "r2")
        self.means = {metric: 0.0 for metric in metrics if metric.name not in summarised}
        self.summary = _Classes() if metrics[0].task == "classification" else _Moments()
        self.n_rows = 0

    def add(self, truth: np.ndarray, prediction: np.ndarray) -> None:
        self.n_rows += len(truth)
        share = len(truth) / self.n_rows
        for metric, mean in self.means.items():
            self.means[metric] += (metric(truth, prediction) - mean) * share
        if len(self.means) > 1:  # Several quantiles have their own metric and no other.
            self.summary.add(truth, prediction, share)

    def score(self, metric: Metric) -> float:
        return self.means[metric] if metric in self.means else self.summary.score(metric)

    @property
    def is_sampled(self) -> bool:
        return isinstance(self.summary, _Classes) and len(self.summary.truth) < self.n_rows


class _Moments:
    def __init__(self) -> None:
        self.mean = self.variance = self.squared_error = np.zeros(1)

    def add(self, truth: np.ndarray, prediction: np.ndarray, share: float) -> None:
        shift = truth.mean(0) - self.mean
        between = share * (1 - share) * shift * shift
        self.variance = (1 - share) * self.variance + share * truth.var(0) + between
        self.mean = self.mean + share * shift
        error = np.square(truth - prediction).mean(0)
        self.squared_error = (1 - share) * self.squared_error + share * error

    def score(self, metric: Metric) -> float:
        """On two rows with the variance and the squared error of all."""
        truth = np.outer([-1, 1], np.sqrt(self.variance))
        return metric(truth, truth + np.sqrt(self.squared_error))


class _Classes:
    """Each class's rows and hits, and a random sample of each. One-versus-one AUC does not depend
    on the classes' shares, so a rare class can keep all its rows."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.truth, self.keys = np.empty(0, np.int64), np.empty(0)

    def add(self, truth: np.ndarray, probabilities: np.ndarray, share: float) -> None:
        n_classes = probabilities.shape[1]
        if share == 1:
            self.probabilities, self.counts = probabilities[:0], np.zeros((2, n_classes))
            self.largest_keys = np.ones(n_classes)
        is_hit = probabilities.argmax(1) == truth
        self.counts += [np.bincount(truth, weights, n_classes) for weights in (None, is_hit)]
        keys = self.rng.random(len(truth))
        is_kept = keys <= self.largest_keys[truth]
        self.truth = np.append(self.truth, truth[is_kept])
        self.keys = np.append(self.keys, keys[is_kept])
        self.probabilities = np.vstack([self.probabilities, probabilities[is_kept]])
        most = max(MOST_RANKED_CELLS // n_classes**2, LEAST_RANKED_PER_CLASS)
        if len(self.truth) > 1.25 * most * n_classes:
            order = np.lexsort((self.keys, self.truth))
            place = np.arange(len(order)) - self.truth[order].searchsorted(self.truth[order])
            kept, last = order[place < most], order[place == most - 1]
            self.largest_keys[self.truth[last]] = self.keys[last]
            self.truth, self.keys = self.truth[kept], self.keys[kept]
            self.probabilities = self.probabilities[kept]

    def score(self, metric: Metric) -> float:
        if metric.name == "roc_auc":
            return metric(self.truth, self.probabilities)
        totals, hits = self.counts[:, self.counts[0] > 0]
        return float(np.mean(hits / totals))
