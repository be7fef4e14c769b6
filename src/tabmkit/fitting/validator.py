"""Scoring one network on its fold's validation rows while it trains."""

import math
from collections.abc import Callable

import numpy as np

from tabmkit.backends.interface import EncodedRows
from tabmkit.backends.process_group import ProcessGroup
from tabmkit.fitting.dataset import Sample
from tabmkit.fitting.encoding import Preprocessing
from tabmkit.objectives.metrics import Metric
from tabmkit.training.history import Epoch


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


class Validator:
    """Takes the members' mean probabilities or scaled targets (rows, outputs) for `inputs` and
    `terms`, which are this process's share of the rows."""

    def __init__(
        self,
        rows: Sample,
        preprocessing: Preprocessing,
        error_of: Callable[[np.ndarray], float],
        group: ProcessGroup,
    ) -> None:
        self.rows, self.preprocessing, self.group = rows, preprocessing, group
        self.error_of = error_of
        table = rows.table.take(group.shard(len(rows)))
        terms = preprocessing.labeller.terms(table)
        self.inputs = EncodedRows(*preprocessing.encoder.transform(table), terms)
        self.latest: np.ndarray | None = None
        self.best: np.ndarray | None = None  # stays None if the best epoch precedes a checkpoint

    def predict(self, outputs: np.ndarray) -> np.ndarray:
        shards = [shard for shard in self.group.all_gather(outputs) if len(shard)]
        # Probabilities stay float32, as a fit holds many rows of them for many classes.
        outputs = np.concatenate(shards, dtype=np.float32)
        return self.preprocessing.labeller.unscale(outputs, self.rows.table)

    def error(self, outputs: np.ndarray) -> float:
        self.latest = self.predict(outputs)
        return self.error_of(self.latest)

    def on_epoch(self, epoch: Epoch) -> None:
        if epoch.is_best:
            self.best = self.latest
