"""Networks that differ in one thing: k (section 5.3), or their adapters (section 3.3)."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils import check_scalar

from tabmkit.diagnostics.experiment import Experiment
from tabmkit.diagnostics.neurons import count_dead
from tabmkit.network.spec import WITHOUT_FIRST_ADAPTER
from tabmkit.pages.canvas import BLUE, Figure, new_figure


@dataclass(frozen=True, eq=False)
class Comparison:
    """The test scores of networks that differ in one setting.

    Attributes
    ----------
    table : DataFrame
        A row for each network. Its columns are the setting, `repeat`, `score` and `dead_share`.
    setting : {"k", "adapters"}
        The setting that differs.
    metric : str
        The name of the score.
    direction : {"min", "max"}
        Whether lower or higher scores are better.
    """

    table: pd.DataFrame
    setting: str
    metric: str
    direction: str

    def plot(self) -> Figure:
        """Plots the score and the share of dead neurons against the setting.

        Returns
        -------
        matplotlib.figure.Figure
        """
        better = "lower" if self.direction == "min" else "higher"
        titles = f"test {self.metric} ({better} is better)", "share of dead neurons"
        figure, panels = new_figure(*((self.setting, title) for title in titles))
        names = self.table[self.setting].astype(str)
        for panel, column in zip(panels, ("score", "dead_share"), strict=True):
            means = self.table[column].groupby(names, sort=False).mean()
            panel.plot(names, self.table[column], ".", color=BLUE, alpha=0.35)
            panel.plot(means.index, means, "o-" if self.setting == "k" else "o", color=BLUE)
            panel.margins(x=0.1)
        return figure


def score_against_k(
    model: BaseEstimator,
    X: Any,
    y: Any,
    X_test: Any,
    y_test: Any,
    *,
    ks: Iterable[int] = (1, 2, 4, 8, 16, 32),
    n_repeats: int = 3,
) -> Comparison:
    """Measures how the test score depends on the number of members.

    Parameters
    ----------
    model : TabMClassifier or TabMRegressor
        Gives the settings, with any preset but "best". It need not be fitted, and is not changed.
    X, y : array-like or frame
        The rows to train on. They are split once into training and validation rows.
    X_test, y_test : array-like or frame
        The rows to score. They affect nothing in training.
    ks : iterable of int, default=(1, 2, 4, 8, 16, 32)
        The numbers of members to compare.
    n_repeats : int, default=3
        How many networks to train for each k, with different seeds.

    Returns
    -------
    Comparison
        Has `table` (k, repeat, score, dead_share), `metric`, `direction` and `plot()`.
    """
    sizes = sorted({int(check_scalar(k, "k", Integral, min_val=1)) for k in ks})
    if not sizes:
        raise ValueError("ks is empty. Give the numbers of members to compare, such as (1, 8, 32).")
    experiment = Experiment(model, X, y, X_test, y_test)
    return _compare(experiment, "k", {k: {"k": k} for k in sizes}, n_repeats)


def first_adapter_effect(
    model: BaseEstimator, X: Any, y: Any, X_test: Any, y_test: Any, *, n_repeats: int = 3
) -> Comparison:
    """Compares networks with "all" adapters, "all but first", "first only" and "none".

    These are the paper's TabM-naive, TabM-bad, TabM-mini and MLP, whatever `model.variant` is.

    Parameters
    ----------
    model : TabMClassifier or TabMRegressor
        Gives the settings, with any preset but "best". It need not be fitted, and is not changed.
    X, y : array-like or frame
        The rows to train on. They are split once into training and validation rows.
    X_test, y_test : array-like or frame
        The rows to score. They affect nothing in training.
    n_repeats : int, default=3
        How many networks to train for each of the four, with different seeds.

    Returns
    -------
    Comparison
        Has `table` (adapters, repeat, score, dead_share), `metric`, `direction` and `plot()`.
    """
    designs: dict[str, dict[str, Any]] = {
        "all": {"variant": "naive"},
        "all but first": {"variant": WITHOUT_FIRST_ADAPTER},
        "first only": {"variant": "mini"},
        "none": {"variant": "packed", "k": 1},
    }
    return _compare(Experiment(model, X, y, X_test, y_test), "adapters", designs, n_repeats)


def _compare(
    experiment: Experiment, setting: str, designs: dict[Any, dict[str, Any]], n_repeats: int
) -> Comparison:
    check_scalar(n_repeats, "n_repeats", Integral, min_val=1)
    metric, test, records = experiment.plan.metric, experiment.test_rows, []
    for name, changes in designs.items():
        for repeat in range(n_repeats):
            predictor = experiment.train(changes, repeat)
            score = metric(test.y, predictor.average_output(test.table))
            dead = count_dead(predictor, experiment.train_rows.table)
            records.append((name, repeat, score, dead.share))
    table = pd.DataFrame(records, columns=[setting, "repeat", "score", "dead_share"])
    return Comparison(table, setting, metric.name, metric.direction)
