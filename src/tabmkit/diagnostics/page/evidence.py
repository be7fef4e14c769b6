"""What labelled rows add to the page: scores, importances, and calibration or residuals."""

from typing import Any

import numpy as np

from tabmkit.diagnostics.explanation import (
    column_importances,
    sample_labelled,
    sample_rows,
)
from tabmkit.diagnostics.page import figures
from tabmkit.diagnostics.page.reasons import describe_reasons
from tabmkit.fitting.scoring import model_metric
from tabmkit.objectives.metrics import Metric, choose_classes, deviances_of, metrics_for
from tabmkit.runtime import Predictor
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables import TypedTable

MAX_ROWS = 20_000
MAX_TARGETS = 6
N_BARS = 20
# Shuffling costs columns x rows x repeats predictions, so large models get fewer of the last two.
MULTIPLICATIONS_FOR_IMPORTANCE = 3e11
MULTIPLICATIONS_PER_INPUT = 2000  # about as slow as encoding and embedding one value
FEWEST_SHUFFLED_ROWS, MOST_SHUFFLED_ROWS, MOST_REPEATS = 100, 2000, 5


def describe_rows(predictor: Predictor, X: Any, y: Any) -> dict[str, Any]:
    table, y_true = sample_labelled(predictor, X, y, MAX_ROWS)
    prediction = predictor.average_output(table)
    describe = _describe_values if predictor.target.classes is None else _describe_classes
    return {
        "n_rows": len(table),
        "may_be_sampled": len(table) == MAX_ROWS,
        "scores": _scores(predictor, y_true, prediction),
        "importance": _importance(predictor, table, y_true, prediction),
        "reasons": describe_reasons(predictor, table, _affordable_predictions(predictor)),
        **({} if predictor.target.is_multilabel else describe(predictor, y_true, prediction)),
    }


def _scores(
    predictor: Predictor, y_true: np.ndarray, prediction: np.ndarray
) -> list[tuple[Metric, float, float | None]]:
    metrics = metrics_for(predictor.target.task, predictor.quantiles)
    metrics += deviances_of(predictor.metadata.get("config", {}))
    metrics = [metric.with_threshold(predictor.decision_threshold) for metric in metrics]
    guess = predictor.metadata.get("fit_report", {}).get("baseline_prediction")
    baseline = None if guess is None else np.broadcast_to(guess, prediction.shape)
    return [
        (metric, metric(y_true, prediction), None if baseline is None else metric(y_true, baseline))
        for metric in (metrics[:1] if predictor.quantiles else metrics)
    ]


def _importance(
    predictor: Predictor, table: TypedTable, y_true: np.ndarray, prediction: np.ndarray
) -> dict[str, Any]:
    affordable = _affordable_predictions(predictor) // (len(predictor.schema.used) or 1)
    rows = sample_rows(len(table), min(max(affordable, FEWEST_SHUFFLED_ROWS), MOST_SHUFFLED_ROWS))
    n_repeats = min(max(affordable // len(rows), 1), MOST_REPEATS)
    metric = model_metric(predictor)
    if np.isnan(metric(y_true[rows], prediction[rows])):  # such as roc_auc, on one class
        metric = metrics_for(predictor.target.task, predictor.quantiles)[0]
    found = column_importances(predictor, table.take(rows), y_true[rows], metric, n_repeats)
    top = found.sort_values("importance", ascending=False, kind="stable").head(N_BARS)
    largest = top["importance"].abs().max() or 1
    lengths = 100 * top["importance"].clip(lower=0) / largest
    return {
        "metric": metric.name,
        "n_rows": len(rows),
        "n_repeats": n_repeats,
        "format": f"{{:z,.{max(0, 3 - int(np.floor(np.log10(largest))))}f}}",
        "by_column": found["importance"].tolist(),
        "bars": list(zip(top.index, top["importance"], top["std"], lengths, strict=True)),
    }


def _affordable_predictions(predictor: Predictor) -> int:
    return int(MULTIPLICATIONS_FOR_IMPORTANCE / sum(map(_multiplications_per_row, predictor.parts)))


def _multiplications_per_row(pipeline: Pipeline) -> int:
    network, encoder = pipeline.network, pipeline.encoder
    encoding = MULTIPLICATIONS_PER_INPUT * (encoder.n_numeric + len(encoder.cardinalities))
    return encoding + network.spec.multiply_adds


def _describe_classes(
    predictor: Predictor, y_true: np.ndarray, probabilities: np.ndarray
) -> dict[str, Any]:
    assert predictor.target.classes is not None
    labels, chosen = (
        predictor.target.classes,
        choose_classes(probabilities, predictor.decision_threshold),
    )
    n_true, n_chosen, n_right = (
        np.bincount(indices, minlength=len(labels))
        for indices in (y_true, chosen, y_true[chosen == y_true])
    )
    with np.errstate(invalid="ignore"):
        shares = (n_true / len(y_true), probabilities.mean(0), n_right / n_chosen, n_right / n_true)
    if len(labels) == 2:
        plot = figures.calibration(probabilities[:, 1], y_true == 1)
    else:
        plot = figures.calibration(probabilities.max(1), chosen == y_true)
    return {"calibration": plot, "classes": list(zip(labels, n_true, *shares, strict=True))}


def _describe_values(
    predictor: Predictor, y_true: np.ndarray, prediction: np.ndarray
) -> dict[str, Any]:
    described: dict[str, Any] = {}
    if predictor.quantiles:
        levels, prediction = np.array(predictor.quantiles), np.sort(prediction)
        middle = np.abs(levels - 0.5).argmin()
        described["quantile_calibration"] = figures.quantile_calibration(y_true, prediction, levels)
        described["middle_quantile"] = levels[middle]
        prediction = prediction[:, [middle]]
    described["residuals"] = [
        (name, figures.residuals(y_true[:, at], prediction[:, at]))
        for at, name in enumerate(predictor.target.names[:MAX_TARGETS])
    ]
    return described
