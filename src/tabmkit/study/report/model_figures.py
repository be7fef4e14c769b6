"""Figures with a mark or a row for each model. Tables arrive with the best model first."""

import numpy as np
import pandas as pd

from tabmkit.pages.canvas import BLUE, GREY, INK, ORANGE, Axes, count_along_x
from tabmkit.study.analysis.pairs import cliques
from tabmkit.study.report.drawing import (
    ROW_INCHES,
    colour,
    model_rows,
    name_at_right,
    new_panel,
    plain_log_axis,
    short_names,
)

MOST_NUMBERED_MODELS = 30


def intervals(middle: pd.Series, low: pd.Series, high: pd.Series, x: str) -> Axes:
    panel, rows = model_rows(list(middle.index), x), np.arange(len(middle))
    panel.hlines(rows, low, high, color=BLUE, alpha=0.35, linewidth=4)
    panel.plot(middle, rows, "o", color=BLUE, markersize=5)
    return panel


def gain_boxes(gains: pd.DataFrame, x: str) -> Axes:
    """The TabM paper's boxes: the 10th, 25th, 50th, 75th and 90th percentiles."""
    panel, rows = model_rows(list(gains.columns), x), np.arange(gains.shape[1])
    p10, p25, median, p75, p90 = gains.quantile([0.1, 0.25, 0.5, 0.75, 0.9]).to_numpy()
    low, high = np.nanmin([*p10, 0]), np.nanmax([*p90, 0])
    margin = (high - low) / 8 or 1
    jitter = np.random.default_rng(0).uniform(-0.22, 0.22, (len(gains), 1))
    dots = gains.to_numpy().clip(low - margin, high + margin)
    panel.axvline(0, color=INK, linewidth=0.8)
    panel.hlines(rows, p10, p90, color=BLUE, linewidth=1)
    panel.barh(rows, p75 - p25, 0.62, p25, color="#cfdff4", edgecolor=BLUE, lw=0.8, zorder=2)
    size, alpha = (2.6, 0.5) if len(gains) <= 50 else (1.8, 0.25)
    panel.plot(dots.ravel(), (rows + jitter).ravel(), "o", color=INK, ms=size, mew=0, alpha=alpha)
    panel.vlines(median, rows - 0.31, rows + 0.31, color=ORANGE, linewidth=2, zorder=3)
    panel.set_xlim(low - 1.2 * margin, high + 1.2 * margin)
    return panel


def win_rates(rates: pd.DataFrame) -> Axes:
    names, n = short_names(list(rates.index)), len(rates)
    panel = model_rows(list(rates.index), "")
    cell, margin = max(0.25, 1.5 / n), 0.3 + 0.085 * max(map(len, names))
    panel.figure.set(figwidth=max(5.5, margin + cell * n), figheight=margin + cell * n)
    edges = np.arange(n + 1) - 0.5
    panel.pcolormesh(edges, edges, rates, cmap="RdBu", vmin=-0.15, vmax=1.15, ec="white", lw=0.5)
    panel.set_xticks(range(n), names, rotation=90)
    panel.xaxis.tick_top()
    panel.tick_params(length=0)
    panel.grid(visible=False)
    panel.spines["bottom"].set_visible(False)
    for (row, column), rate in np.ndenumerate(rates):
        if row != column and n <= MOST_NUMBERED_MODELS:
            ink = "white" if abs(rate - 0.5) > 0.38 else "black"
            text = f"{100 * rate:.0f}"
            panel.text(
                column, row, text, ha="center", va="center", size=7.5, c=ink, in_layout=False
            )
    return panel


def critical_difference(means: pd.Series, difference: float) -> Axes:
    """Each name hangs from its mean rank, and a bar joins those that the test cannot part."""
    bars, n_left = cliques(means, difference), (len(means) + 1) // 2
    first_row = 1 + 0.45 * len(bars)
    panel = new_panel("", height=0.9 + ROW_INCHES * (first_row + n_left))
    low, high = np.floor(means.min() - 0.01), np.ceil(means.max() + 0.01)
    low, high = max(low, 1), min(high, len(means))
    for at, (name, mean) in enumerate(zip(short_names(list(means.index), 18), means, strict=True)):
        is_left = at < n_left
        row, edge = first_row + (at if is_left else len(means) - 1 - at), low if is_left else high
        panel.plot([mean, mean, edge], [0, row, row], color=colour(at), lw=0.9, clip_on=False)
        offset, side = ((-4, 0), "right") if is_left else ((4, 0), "left")
        panel.annotate(name, (edge, row), offset, textcoords="offset points", ha=side, va="center")
    for at, ends in enumerate(bars):
        row = 0.5 + 0.45 * at
        panel.plot(ends, [row, row], color=INK, lw=3, solid_capstyle="round", clip_on=False)
    panel.set(xlim=(low, high), ylim=(first_row + n_left - 0.5, 0), yticks=[])
    panel.set_title(f"mean rank (critical difference {difference:.2f})", size="medium")
    panel.xaxis.tick_top()
    count_along_x(panel)
    panel.spines[["left", "bottom"]].set_visible(False)
    panel.spines["top"].set(visible=True, color=GREY)
    panel.grid(visible=False)
    return panel


def against_time(quality: pd.Series, seconds: pd.Series, x: str, y: str) -> Axes:
    """Better is up, whether `quality` is a mean rank or a gain."""
    panel, is_rank = new_panel(x, y, max(3.2, 0.8 + 0.17 * len(quality))), y == "mean rank"
    by_time = quality[seconds.sort_values().index]
    front = by_time.index[by_time == (by_time.cummin() if is_rank else by_time.cummax())]
    colours = [BLUE if model in front else GREY for model in quality.index]
    panel.step(seconds[front], quality[front], where="post", color=BLUE, linewidth=1, ls="--")
    panel.scatter(seconds, quality, 30, colours, zorder=3)
    plain_log_axis(panel, "x")
    panel.yaxis.set_inverted(is_rank)
    name_at_right(panel, short_names(list(quality.index)), np.c_[seconds, quality], colours)
    return panel


def subset_sizes(subsets: pd.DataFrame, n_datasets: int) -> Axes:
    panel = model_rows(list(subsets.index), f"datasets, of {n_datasets:,}")
    rows, ends = np.arange(len(subsets)), zip(subsets.at_least, subsets.at_most, strict=True)
    bounds = panel.barh(rows, subsets.at_most, 0.66, color="#cfdff4")
    panel.barh(rows, subsets.at_least, 0.66, color=BLUE)
    labels = [f"{low} to {high}" if low < high else str(low or "none") for low, high in ends]
    panel.bar_label(bounds, labels, padding=3)
    panel.set_xlim(0, 1.1 * n_datasets)
    count_along_x(panel)
    return panel
