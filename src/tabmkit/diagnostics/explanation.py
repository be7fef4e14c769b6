"""What a fitted model relies on, and what its members compute on the way to a prediction."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import BaseEstimator

from tabmkit.fitting.scoring import model_metric
from tabmkit.network.forward import Forward
from tabmkit.objectives.metrics import Metric
from tabmkit.runtime import Predictor
from tabmkit.runtime.blocks import map_blocks
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables import TypedTable
from tabmkit.tables.profile import sample_rows

if TYPE_CHECKING:
    import pandas as pd


def feature_importance(
    predictor: Predictor,
    X: Any,
    y: Any,
    metric: str | None,
    n_repeats: int,
    max_rows: int,
    seed: int | None,
) -> "pd.DataFrame":
    table, y_true = predictor.read_labelled(X, y)
    rows, chosen = sample_rows(len(table), max_rows, seed), model_metric(predictor, metric)
    return column_importances(predictor, table.take(rows), y_true[rows], chosen, n_repeats, seed)


def member_representations(predictor: Predictor, X: Any) -> list[np.ndarray]:
    pipelines = predictor.parts
    widths = [p.network.spec.d_block for p in pipelines for _ in p.member_weights]
    ends = np.cumsum([p.network.k * p.network.spec.d_block for p in pipelines])

    def side_by_side(table: TypedTable) -> np.ndarray:
        hidden = np.empty((len(table), sum(widths)), np.float32)
        for pipeline, columns in zip(pipelines, np.split(hidden, ends[:-1], axis=1), strict=True):
            for rows, outputs in activations(pipeline, table):
                columns[rows] = np.hstack(list(outputs[-1]))
        return hidden

    hidden = map_blocks(predictor.schema, X, side_by_side)
    return np.split(hidden, np.cumsum(widths)[:-1], axis=1)


def activations(pipeline: Pipeline, table: TypedTable) -> Iterator[tuple[slice, list[np.ndarray]]]:
    """For one chunk of rows after another, every block's output (k, rows, width)."""
    return Forward(pipeline.network).activations(*pipeline.encoder.transform(table))


def column_importances(
    predictor: Predictor,
    table: TypedTable,
    y_true: np.ndarray,
    metric: Metric,
    n_repeats: int,
    seed: int | None = 0,
) -> "pd.DataFrame":
    import pandas as pd
    from sklearn.inspection import permutation_importance

    shuffled, columns = _ShuffledRows(predictor, table, metric), predictor.schema.columns
    sources = np.tile(np.arange(len(table), dtype=np.int32)[:, None], len(columns))
    if np.isnan(shuffled.score(sources, y_true)):
        cause = f", which hold {metric.undefined_for}" if metric.undefined_for else ""
        raise ValueError(
            f"The metric {metric.name} is undefined on these rows{cause}. Pass other rows, or use "
            "another metric."
        )
    found = permutation_importance(
        shuffled,
        sources,
        y_true,
        n_repeats=n_repeats,
        n_jobs=1,
        random_state=int(np.random.default_rng(seed).integers(2**31)),
    )
    return pd.DataFrame(
        {"importance": found.importances_mean, "std": found.importances_std},
        index=pd.Index([column.name for column in columns], dtype=object, name="column"),
    )


class _ShuffledRows(BaseEstimator):
    """Scores a matrix that says, for each cell, which row of the table its value comes from.

    scikit-learn shuffles these numbers in place of the user's frame. So any kind of table is
    read once, and the several inputs that a date becomes move together.
    """

    def __init__(self, predictor: Predictor, table: TypedTable, metric: Metric) -> None:
        self.predictor, self.table, self.metric = predictor, table, metric
        self.unshuffled = predictor.average_output(table)

    def fit(self) -> None:
        """scikit-learn tells an estimator by this method, and never calls it here."""

    def score(self, sources: np.ndarray, y_true: np.ndarray) -> float:
        table = self.table
        numbers, codes = table.numbers.copy(), table.codes.copy()
        texts = None if table.texts is None else table.texts.copy()
        is_changed = np.zeros(len(table), bool)
        for position in np.flatnonzero((sources != np.arange(len(table))[:, None]).any(axis=0)):
            column = self.predictor.schema.columns[position]
            if texts is not None and column.texts:
                texts[:, column.texts] = texts[:, column.texts][sources[:, position]]
                is_changed[:] = True
            for values, slots in ((numbers, list(column.numbers)), (codes, list(column.codes))):
                before = values[:, slots]
                values[:, slots] = after = before[sources[:, position]]
                is_changed |= ((after != before) & ~(np.isnan(after) & np.isnan(before))).any(1)
        # Most rows of a flag or a category get the value they had, and need no new prediction.
        prediction = self.unshuffled.copy()
        changed = TypedTable(numbers, codes, texts).take(is_changed)
        prediction[is_changed] = self.predictor.average_output(changed)
        return -self.metric.error(y_true, prediction)
