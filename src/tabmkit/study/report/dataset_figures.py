"""Figures along the datasets: how many, which, and how old."""

import numpy as np
import pandas as pd

from tabmkit.pages.canvas import BLUE, GREY, INK, ORANGE, Axes, count_along_x
from tabmkit.study.report.drawing import (
    COLOURS,
    colour,
    name_at_right,
    new_panel,
    plain_log_axis,
    short_names,
)


def random_subsets(draws: list[pd.DataFrame], means: pd.Series) -> Axes:
    """For the models in `means`. The mean over all draws is a model's overall rank at any size."""
    panel = new_panel("datasets, in random order", "mean rank")
    for at, (model, mean) in reversed(list(enumerate(means.items()))):
        lines = np.column_stack([draw[model] for draw in draws])
        panel.plot(draws[0].index, lines, color=colour(at), alpha=0.25, linewidth=0.7)
        panel.axhline(mean, color=colour(at), linestyle="--", linewidth=1.4, zorder=3)
    _finish_ranks(panel, means, draws[0].index[-1])
    return panel


def rank_lines(ranks: pd.DataFrame, x: str) -> Axes:
    panel = new_panel(x, "mean rank")
    for at, (_, line) in reversed(list(enumerate(ranks.items()))):
        width, alpha = (1.7, 1.0) if at < len(COLOURS) else (0.6, 0.5)
        panel.plot(ranks.index, line, color=colour(at), linewidth=width, alpha=alpha)
    _finish_ranks(panel, ranks.iloc[-1, : len(COLOURS)], ranks.index[-1])
    return panel


def age_windows(windows: pd.DataFrame) -> Axes:
    panel = rank_lines(windows.reset_index(drop=True), "years of the window's datasets")
    ticks = np.unique(np.linspace(0, len(windows) - 1, 5).round().astype(int))
    panel.set_xticks(ticks, [f"{first} to\n{last}" for first, last in windows.index[ticks]])
    return panel


def _finish_ranks(panel: Axes, ends: pd.Series, last: float) -> None:
    panel.margins(x=0)
    panel.invert_yaxis()
    count_along_x(panel)
    points = np.c_[np.full(len(ends), last), ends]
    name_at_right(panel, short_names(list(ends.index), 20), points, COLOURS)


def same_winner(chances: pd.DataFrame) -> Axes:
    panel = new_panel("datasets in the study", "chance of the same winner, %", 3.0)
    marker = "o" if len(chances) < 20 else ""
    for name, text, ink in (
        ("subset", "a subset of these datasets", BLUE),
        ("resample", "a new study of datasets like them", ORANGE),
    ):
        panel.plot(100 * chances[name], color=ink, marker=marker, markersize=4, label=text)
    panel.set_ylim(0, 103)
    panel.legend(frameon=False)
    count_along_x(panel)
    return panel


def years(study: pd.Series, catalogue: pd.Series) -> Axes:
    panel = new_panel("year", "datasets from that year or earlier, %", 3.0)
    for values, text, ink in ((study, "this study", BLUE), (catalogue, "the catalogue", GREY)):
        ordered = np.sort(values.dropna().to_numpy(float))
        shares = np.linspace(0, 100, len(ordered) + 1)
        panel.step([ordered[0], *ordered], shares, where="post", color=ink, label=text)
    panel.legend(frameon=False, loc="upper left")
    count_along_x(panel)
    return panel


def sizes(known: pd.DataFrame, column: str) -> Axes:
    panel = new_panel("year", column, 3.0)
    by_decade = known.groupby(known.year // 10)
    means = np.exp(by_decade[column].agg(lambda values: np.log(values).mean()))
    panel.scatter(known.year, known[column], 16, BLUE, alpha=0.6, linewidths=0)
    panel.plot(by_decade.year.mean(), means, color=INK, linewidth=1.2)
    plain_log_axis(panel, "y")
    panel.locator_params(axis="x", integer=True, nbins=6)
    return panel
