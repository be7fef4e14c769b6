"""The page's figures, as images to embed.

They hold none of the user's words. Names and labels go into the HTML around them, where the
browser has a font for every script.
"""

import base64
import io
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from tabmkit.pages.canvas import BLUE, GREY, ORANGE, Axes, Figure, count_along_x, new_figure
from tabmkit.tables import Column, TypedTable
from tabmkit.tables.kinds.category import CategoryColumn
from tabmkit.tables.profile import sample_rows

MAX_POINTS, MAX_CURVE_POINTS = 3000, 300
COLOURS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#56b4e9", "#000000")
N_BINS = 10
Z_95 = 1.96
TWO_DAYS = np.timedelta64(2, "D")


def learning_curves(history: list[dict[str, Any]], direction: str) -> str:
    networks = defaultdict(list)
    for record in history:
        networks[record["network"]].append(record)
    labels = ("epoch", "training loss"), ("epoch", "validation score")
    figure, (training, validation) = new_figure(*labels)
    line: dict[str, Any] = {"color": BLUE, "alpha": max(0.2, len(networks) ** -0.35), "lw": 1.3}
    sign = 1 if direction == "min" else -1
    losses, errors = [], []
    for records in networks.values():
        epochs, loss, score = (
            np.array([record[key] for record in records], float)
            for key in ("epoch", "train_loss", "validation_score")
        )
        training.plot(epochs, loss, marker="o" if len(epochs) == 1 else "", **line)
        validation.plot(epochs, score, **line)
        best = np.nan_to_num(sign * score, nan=np.inf).argmin()
        validation.plot(epochs[best], score[best], "o", color=ORANGE, markersize=4, zorder=3)
        losses.append(loss)
        errors.append(sign * score)
    _leave_out_blow_ups(training, losses, 1)
    _leave_out_blow_ups(validation, errors, sign)
    for panel in (training, validation):
        count_along_x(panel)
    return _as_image(figure)


def _leave_out_blow_ups(panel: Axes, curves: list[np.ndarray], sign: int) -> None:
    """One diverging network must not flatten all the other curves. Lower is better in each."""
    finite = [curve[np.isfinite(curve)] for curve in curves if np.isfinite(curve).any()]
    if not finite:
        return
    low, start = min(map(np.min, finite)), np.median([curve[0] for curve in finite])
    span = max(start - low, abs(low) / 10)
    if span and max(map(np.max, finite)) > low + 5 * span:
        panel.set_ylim(*sorted(sign * (low + span * np.array([-0.1, 2]))))


def calibration(probability: np.ndarray, happened: np.ndarray) -> str:
    x = "predicted probability"
    figure, (reliability, counts) = new_figure((x, "observed share"), (x, "rows"))
    edges = np.unique(np.quantile(probability, np.linspace(0, 1, N_BINS + 1)[1:-1]))
    _, bins, sizes = np.unique(
        edges.searchsorted(probability), return_inverse=True, return_counts=True
    )
    promised, observed = (np.bincount(bins, values) / sizes for values in (probability, happened))
    _plot_shares(reliability, promised, observed, sizes)
    counts.hist(probability, np.linspace(0, 1, 41).tolist(), color=BLUE, rwidth=0.9)
    return _as_image(figure)


def ranking(probabilities: list[Any], are_true: list[Any], are_chosen: list[Any]) -> str:
    """Each argument has a row for each class, which gets a line in each of three panels."""
    figure, (roc, recalls, lift) = new_figure(
        ("false positive rate", "true positive rate"),
        ("recall", "precision"),
        ("share of rows, likeliest first", "lift"),
    )
    figure.set_size_inches(9.6, 3.1)
    chance: dict[str, Any] = {"linestyle": "--", "linewidth": 1}
    rows = zip(probabilities, are_true, are_chosen, COLOURS, strict=False)
    for probability, is_true, is_chosen, colour in rows:
        _, ranks = np.unique(-probability, return_inverse=True)
        n, hits = np.bincount(ranks).cumsum(), np.bincount(ranks, is_true).cumsum()
        kept = np.unique(np.geomspace(1, len(n), MAX_CURVE_POINTS).round().astype(int)) - 1
        # The last point is the model's own decision.
        n, hits = np.r_[0, n[kept], is_chosen.sum()], np.r_[0, hits[kept], is_true[is_chosen].sum()]
        precision, recall = hits / np.where(n, n, np.nan), hits / is_true.sum()
        share = is_true.mean()
        curves = (
            ((n - hits) / (~is_true).sum(), recall),
            (recall, precision),
            (n / len(ranks), precision / share),
        )
        for panel, (x, y) in zip(figure.axes, curves, strict=True):
            panel.plot(x[:-1], y[:-1], color=colour, linewidth=1.3)
            panel.plot(x[-1], y[-1], "o", color=colour, markersize=5)
        recalls.axhline(share, color=colour, alpha=0.5, **chance)
    roc.plot([0, 1], [0, 1], color=GREY, **chance)
    lift.axhline(1, color=GREY, **chance)
    recalls.set_ylim(-0.05, 1.05)
    return _as_image(figure)


def quantile_calibration(y_true: np.ndarray, prediction: np.ndarray, levels: np.ndarray) -> str:
    figure, (panel,) = new_figure(("quantile level", "share of rows at or below it"))
    _plot_shares(panel, levels, (y_true <= prediction).mean(0), np.array(len(y_true)))
    return _as_image(figure)


def survival(groups: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> str:
    """For each group of rows: times, its mean predicted curve, and Kaplan-Meier's."""
    figure, (panel,) = new_figure(("time", "share without the event"))
    for (times, predicted, observed), colour in zip(groups, COLOURS, strict=False):
        panel.plot(times, predicted, "--", color=colour, linewidth=1.3)
        panel.step(times, observed, where="post", color=colour, linewidth=1)
    return _as_image(figure)


def _plot_shares(panel: Axes, promised: np.ndarray, share: np.ndarray, n: np.ndarray) -> None:
    """With Wilson's intervals, which stay honest at shares of 0 and 1."""
    pull = Z_95**2 / n
    centre = (share + pull / 2) / (1 + pull)
    half = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    panel.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    panel.vlines(promised, centre - half, centre + half, color=BLUE, alpha=0.5)
    panel.plot(promised, share, "o-", color=BLUE, markersize=4, linewidth=1.3)


def residuals(y_true: np.ndarray, prediction: np.ndarray) -> str:
    residual = "observed minus predicted"
    figure, (against, counts) = new_figure(("prediction", residual), (residual, "rows"))
    errors, shown = y_true - prediction, sample_rows(len(y_true), MAX_POINTS)
    alpha = float(np.clip(300 / len(shown), 0.25, 0.8))
    against.scatter(prediction[shown], errors[shown], 9, BLUE, alpha=alpha, lw=0, rasterized=True)
    against.axhline(0, linestyle="--", color=GREY, linewidth=1)
    against.locator_params(axis="x", nbins=5)
    # The tails go into the outer bars, so that one outlier does not squeeze the rest into one.
    low, high = np.quantile(errors, [0.005, 0.995])
    margin = max(abs(low), abs(high)) / 1000 or 1
    edges = np.linspace(low - margin, high + margin, 41).tolist()
    counts.hist(errors.clip(low, high), edges, color=BLUE, rwidth=0.9)
    counts.locator_params(axis="x", nbins=5)
    return _as_image(figure)


def dependence(points: np.ndarray, means: np.ndarray, low: float, high: float) -> str:
    """All columns share the range from `low` to `high`, so that their slopes compare."""
    figure, (panel,) = new_figure(("", ""))
    figure.set_size_inches(3.2, 2.1)
    panel.plot(points, means, "o-", color=BLUE, markersize=2.5, linewidth=1.3)
    panel.update_datalim(np.array([[0, low], [0, high]]), updatex=False)
    panel.autoscale_view()
    if points.dtype.kind == "M":
        ends = points[[0, -1]]
        panel.set_xticks(ends, np.datetime_as_string(ends, "D" if np.ptp(ends) > TWO_DAYS else "m"))
    else:
        panel.locator_params(axis="x", nbins=4)
    panel.locator_params(axis="y", nbins=5)
    return _as_image(figure)


def colours_of(column: Column, rows: TypedTable) -> tuple[list[str], list[tuple[str, str]]]:
    """Each row's colour, and the levels' key. Numbers and dates go from blue to orange by rank."""
    is_missing = column.is_missing(rows)
    if isinstance(column, CategoryColumn):
        codes = rows.codes[:, column.codes[0]]
        commonest = (code for code, _ in Counter(codes[~is_missing & (codes >= 0)]).most_common())
        colours = dict(zip(commonest, COLOURS, strict=False))
        key = [(column.levels[code], colour) for code, colour in colours.items()]
        return [colours.get(code, "none") for code in codes], key
    if not column.numbers:
        return ["none"] * len(rows), []
    _, ranks = np.unique(rows.numbers[:, column.numbers[0]], return_inverse=True)
    shares = (ranks / ranks[~is_missing].max(initial=1)).clip(max=1)[:, None]
    low, high = (np.frombuffer(bytes.fromhex(colour[1:]), np.uint8) for colour in (BLUE, ORANGE))
    mixed = ((1 - shares) * low + shares * high).astype(np.uint8)
    return np.where(is_missing, "none", ["#" + rgb.tobytes().hex() for rgb in mixed]).tolist(), []


def _as_image(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg", dpi=160, metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(buffer.getvalue()).decode()
