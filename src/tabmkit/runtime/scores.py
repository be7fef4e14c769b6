"""Scores on labelled rows: beside a constant's, with intervals, and by the levels of a column."""

import warnings
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from tabmkit.io.frames import as_column, as_frame
from tabmkit.io.names import locate
from tabmkit.objectives.metrics import choose_classes, deviances_of, metrics_for
from tabmkit.runtime.predictor import Predictor
from tabmkit.tables import TypedTable
from tabmkit.tables.kinds.date import DAY, DateColumn
from tabmkit.tables.kinds.number import NumberColumn
from tabmkit.tables.levels import exact_level
from tabmkit.tables.profile import sample_rows
from tabmkit.tables.schema import infer_column

N_RESAMPLES, RESAMPLED_CELLS, FEWEST_RESAMPLED_ROWS = 200, 20_000, 1000
MOST_LEVELS, N_RANGES = 20, 5


class Totals:
    """Every metric, for the model and for the fit's constant, over batch after batch."""

    def __init__(self, predictor: Predictor) -> None:
        target, metadata = predictor.target, predictor.metadata
        metrics = metrics_for(target.task, predictor.quantiles)
        metrics += deviances_of(metadata.get("config", {}))
        self.threshold = predictor.decision_threshold
        self.metrics = [metric.with_threshold(self.threshold) for metric in metrics]
        self.pairs = [(metric.over_batches(), metric.over_batches()) for metric in self.metrics]
        self.constant = metadata.get("fit_report", {}).get("baseline_prediction")
        # A row for each true class, and a column for each predicted one.
        self.confusion = None if target.classes is None else np.zeros((target.n_choices,) * 2, int)
        self.n_rows = 0

    def add(self, y_true: np.ndarray, y_pred: np.ndarray) -> None:
        self.n_rows += len(y_true)
        if self.confusion is not None:
            np.add.at(self.confusion, (y_true, choose_classes(y_pred, self.threshold)), 1)
        for model, baseline in self.pairs:
            model.add(y_true, y_pred)
            if self.constant is not None:
                baseline.add(y_true, np.broadcast_to(self.constant, y_pred.shape))

    def scores(self, y_true: np.ndarray, y_pred: np.ndarray) -> dict[str, dict[str, Any]]:
        """The 95% intervals are a bootstrap's, on some of these rows, narrowed to stand for all."""
        if sampled := " and ".join(each.metric.name for each, _ in self.pairs if each.is_sampled):
            warnings.warn(f"With this many rows, a sample of them gives {sampled}.", stacklevel=2)
        size = max(RESAMPLED_CELLS // y_pred.shape[1], FEWEST_RESAMPLED_ROWS)
        rows, rng, scores = sample_rows(len(y_true), size), np.random.default_rng(0), {}
        draws = [rows, *(rng.choice(rows, len(rows)) for _ in range(N_RESAMPLES))]
        found = np.array([self.on_rows(y_true[each], y_pred[each]) for each in draws])
        changes = (found[1:] - found[0]) * np.sqrt(len(rows) / self.n_rows)
        for (model, baseline), each in zip(self.pairs, changes.T, strict=True):
            score, each = model.score(), each[np.isfinite(each)]
            low, high = score + np.quantile(each if len(each) else np.nan, [0.025, 0.975])
            scores[model.metric.name] = {
                "score": float(score),
                "low": float(low),
                "high": float(high),
                "baseline": None if self.constant is None else float(baseline.score()),
                "direction": model.metric.direction,
            }
        return scores

    def on_rows(self, y_true: np.ndarray, y_pred: np.ndarray) -> list[float]:
        return [metric(y_true, y_pred) for metric in self.metrics]


class Scored:
    """`totals` is given where X and y are only a sample of the rows that it has scored."""

    def __init__(
        self, predictor: Predictor, X: Any, y: Any, by: Any = None, totals: Totals | None = None
    ) -> None:
        self.predictor = predictor
        self.table, self.y_true = predictor.read_labelled(X, y)
        self.by, levels = _levels(X, by, predictor.min_support)
        self.y_pred = predictor.explained_output(self.table)
        if totals is None:
            (totals := Totals(predictor)).add(self.y_true, self.y_pred)
        self.totals, self.metrics = totals, totals.scores(self.y_true, self.y_pred)
        self.levels = {
            level: {"rows": len(rows)}
            | dict(
                zip(self.metrics, totals.on_rows(self.y_true[rows], self.y_pred[rows]), strict=True)
            )
            for level, rows in levels.items()
        }


def _levels(X: Any, by: Any, floor: int) -> tuple[str | None, dict[str, np.ndarray]]:
    """A column's name, and the rows of its commonest levels or of ranges of its numbers or dates.
    Levels with fewer than `floor` rows are not named."""
    if by is None:
        return None, {}
    frame = as_frame(X)
    if isinstance(by, str):
        (at,) = locate([by], frame.names)
        name, cells, spelling = frame.column(at)
    else:
        name, cells, spelling = as_column("by", by, frame.n_rows)
    with warnings.catch_warnings(action="ignore"):
        column = infer_column(name, cells, spelling, as_category=False)
    distinct = cells.distinct
    if isinstance(column, NumberColumn | DateColumn) and len(distinct.values) > MOST_LEVELS:
        table = TypedTable(np.empty((frame.n_rows, column.n_numbers)), np.empty(0))
        replace(column, numbers=tuple(range(column.n_numbers))).fill(
            table, cells, spelling, warn=False
        )
        values = table.numbers[:, 0]
        edges = np.unique(np.nanquantile(values, np.arange(1, N_RANGES) / N_RANGES))
        if isinstance(column, DateColumn):
            moments = (column.origin + edges * DAY).astype("datetime64[us]")
            texts = np.datetime_as_string(moments, "D")
            texts = texts if len(set(texts)) == len(texts) else np.datetime_as_string(moments)
        else:
            exact = [column.offset + round(edge) if column.offset else edge for edge in edges]
            texts = [f"{edge:.6g}" for edge in exact]
            texts = texts if len(set(texts)) == len(texts) else [*map(str, exact)]
        ranges = [f"{low} to {high}" for low, high in pairwise(texts)]
        names = np.array([f"up to {texts[0]}", *ranges, f"over {texts[-1]}", ""], object)
        index = np.where(np.isnan(values), len(names) - 1, edges.searchsorted(values))
    else:
        names, index = np.unique(
            np.array([*map(exact_level, distinct.values)], object), return_inverse=True
        )
        index = index[distinct.index]
    counts = np.bincount(index, minlength=len(names))
    named = np.sort(
        [at for at in np.argsort(-counts, kind="stable")[:MOST_LEVELS] if counts[at] >= floor]
    )
    levels = {names[at] or "(missing)": np.flatnonzero(index == at) for at in named}
    others = np.flatnonzero(~np.isin(index, named))
    return name, levels | ({"(others)": others} if len(others) else {})
