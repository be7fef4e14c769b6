"""The members' individual loss against that of their collective prediction (section 5.1)."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from tabmkit.diagnostics.experiment import Experiment
from tabmkit.fitting.dataset import Sample
from tabmkit.fitting.scoring import model_metric
from tabmkit.pages.canvas import BLUE, GREY, ORANGE, Figure, count_along_x, new_figure
from tabmkit.runtime import Predictor
from tabmkit.tables.profile import sample_rows

COLOURS = {"individual": ORANGE, "collective": BLUE, "k=1": GREY}


@dataclass(frozen=True, eq=False)
class LossCurves:
    """The training and test loss after every epoch.

    Attributes
    ----------
    table : DataFrame
        Its columns are `curve` ("individual", "collective" or "k=1"), `epoch`, `train` and `test`.
    loss : {"log_loss", "mse", "pinball"}
        The name of the loss.
    """

    table: pd.DataFrame
    loss: str

    def plot(self) -> Figure:
        """Plots both losses against the epoch, and against each other.

        Returns
        -------
        matplotlib.figure.Figure
        """
        losses = f"training {self.loss}", f"test {self.loss}"
        figure, (train, test, both) = new_figure(("epoch", losses[0]), ("epoch", losses[1]), losses)
        for name, curve in self.table.groupby("curve", sort=False):
            train.plot(curve["epoch"], curve["train"], color=COLOURS[name], label=name)
            test.plot(curve["epoch"], curve["test"], color=COLOURS[name])
            both.plot(curve["train"], curve["test"], ".", color=COLOURS[name])
        count_along_x(train)
        count_along_x(test)
        both.invert_xaxis()  # so that training goes from left to right
        train.legend(frameon=False)
        return figure


def loss_curves(
    model: BaseEstimator, X: Any, y: Any, X_test: Any, y_test: Any, *, max_rows: int = 2048
) -> LossCurves:
    """Trains a copy of `model` and one with k=1, and measures their loss after every epoch.

    Parameters
    ----------
    model : TabMClassifier or TabMRegressor
        Gives the settings, with any preset but "best". It need not be fitted, and is not changed.
    X, y : array-like or frame
        The rows to train on. They are split once into training and validation rows.
    X_test, y_test : array-like or frame
        The rows to score. They affect nothing in training.
    max_rows : int, default=2048
        The loss is taken without dropout, on at most this many training rows and test rows.

    Returns
    -------
    LossCurves
        Has `table` (curve, epoch, train, test), `loss` and `plot()`.
    """
    check_scalar(max_rows, "max_rows", Integral, min_val=1)
    experiment = Experiment(model, X, y, X_test, y_test)
    samples = [
        rows.take(sample_rows(len(rows), max_rows))
        for rows in (experiment.train_rows, experiment.test_rows)
    ]
    loss = "mse" if experiment.plan.dataset.target.task == "regression" else "log_loss"
    loss = "pinball" if experiment.plan.objective.quantiles else loss

    def follow(changes: dict[str, Any]) -> np.ndarray:
        """(individual and collective, epochs, train and test)"""
        epochs: list[Any] = []
        experiment.train(
            changes, watch=lambda now: epochs.append([_losses(now, rows, loss) for rows in samples])
        )
        return np.array(epochs).transpose(2, 0, 1)

    curves = [*follow({}), follow({"k": 1})[0]]
    records = [
        (name, epoch, train, test)
        for name, curve in zip(COLOURS, curves, strict=True)
        for epoch, (train, test) in enumerate(curve, 1)
    ]
    return LossCurves(pd.DataFrame(records, columns=["curve", "epoch", "train", "test"]), loss)


def _losses(predictor: Predictor, rows: Sample, name: str) -> tuple[float, float]:
    loss, members = model_metric(predictor, name), predictor.member_outputs(rows.table)
    individual = np.mean([loss(rows.y, each, rows.weights) for each in members.swapaxes(0, 1)])
    return float(individual), loss(rows.y, members.mean(1), rows.weights)
