"""What labelled rows add to the page: ranking and calibration or residuals, and importances."""

from typing import Any

import numpy as np

from tabmkit.diagnostics.explanation import column_importances
from tabmkit.diagnostics.page import figures
from tabmkit.diagnostics.page.reasons import describe_reasons
from tabmkit.fitting.scoring import model_metric
from tabmkit.objectives.metrics import choose_classes, choose_labels, metrics_for
from tabmkit.objectives.survival import kaplan_meier, survival_at
from tabmkit.runtime import Predictor
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.runtime.scores import Scored
from tabmkit.tables import TypedTable
from tabmkit.tables.profile import sample_rows

MAX_ROWS = 20_000
MAX_TARGETS = 6
N_BARS, N_RISK_GROUPS = 20, 4
# Shuffling costs columns x rows x repeats predictions, so large models get fewer of the last two.
MULTIPLICATIONS_FOR_IMPORTANCE = 3e11
MULTIPLICATIONS_PER_INPUT = 2000  # about as slow as encoding and embedding one value
FEWEST_SHUFFLED_ROWS, MOST_SHUFFLED_ROWS, MOST_REPEATS = 100, 2000, 5


def describe_errors(scored: Scored) -> dict[str, Any]:
    rows = sample_rows(len(scored.table), MAX_ROWS)
    describe = _describe_classes if scored.predictor.target.n_choices else _describe_values
    describe = _describe_curves if scored.predictor.target.knots else describe
    return {"n_rows": len(rows)} | describe(
        scored.predictor, scored.y_true[rows], scored.y_pred[rows]
    )


def describe_columns(scored: Scored) -> dict[str, Any]:
    predictor, rows = scored.predictor, sample_rows(len(scored.table), MAX_ROWS)
    table = scored.table.take(rows)
    return {
        "importance": _importance(predictor, table, scored.y_true[rows], scored.y_pred[rows]),
        "reasons": describe_reasons(predictor, table, _affordable_predictions(predictor)),
    }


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
    classes, threshold = predictor.target.classes, predictor.decision_threshold
    if classes is None:
        is_true, is_chosen = y_true == 1, choose_labels(probabilities, threshold) == 1
    else:
        chosen = choose_classes(probabilities, threshold)
        is_true, is_chosen = (each[:, None] == np.arange(len(classes)) for each in (y_true, chosen))
    names = predictor.target.names if classes is None else classes
    n_true, n_right = is_true.sum(0), (is_true & is_chosen).sum(0)
    is_given = np.broadcast_to(~np.isnan(y_true.reshape(len(y_true), -1)), is_true.shape)
    n_given = is_given.sum(0)
    with np.errstate(invalid="ignore"):
        shares = (
            n_true / n_given,
            probabilities.sum(0, where=is_given) / n_given,
            n_right / (is_chosen & is_given).sum(0),
            n_right / n_true,
        )
    shown = np.argsort(-n_true, kind="stable")
    if classes is None:
        plot = figures.calibration(probabilities[is_given], is_true[is_given])
    elif len(classes) == 2:
        plot, shown = figures.calibration(probabilities[:, 1], is_true[:, 1]), np.array([1])
    else:
        plot = figures.calibration(probabilities.max(1), chosen == y_true)
    shown = shown[(n_true[shown] > 0) & (n_true < n_given)[shown]][: len(figures.COLOURS)]
    return {
        "calibration": plot,
        "classes": list(zip(names, n_true, *shares, strict=True)),
        "ranked": [(names[at], colour) for at, colour in zip(shown, figures.COLOURS, strict=False)],
        "ranking": figures.ranking(
            *([a[is_given[:, at], at] for at in shown] for a in (probabilities, is_true, is_chosen))
        ),
    }


def _describe_curves(
    predictor: Predictor, y_true: np.ndarray, prediction: np.ndarray
) -> dict[str, Any]:
    groups = np.array_split(prediction[:, 0].argsort(), min(N_RISK_GROUPS, len(y_true)))
    curves = []
    for rows in groups:
        times = np.linspace(0, y_true[rows, 0].max(), figures.MAX_CURVE_POINTS)
        mean = survival_at(prediction[rows].mean(0)[None], predictor.target.positions(times)[None])
        curves.append((times, mean[0], kaplan_meier(y_true[rows], None, times)))
    return {"curves": figures.survival(curves)}


def _describe_values(
    predictor: Predictor, y_true: np.ndarray, prediction: np.ndarray
) -> dict[str, Any]:
    described: dict[str, Any] = {}
    if predictor.quantiles:
        levels = np.array(predictor.quantiles)
        middle = np.abs(levels - 0.5).argmin()
        described["quantile_calibration"] = figures.quantile_calibration(y_true, prediction, levels)
        described["middle_quantile"] = levels[middle]
        prediction = prediction[:, [middle]]
    described["residuals"] = [
        (name, figures.residuals(y_true[:, at], prediction[:, at]))
        for at, name in enumerate(predictor.target.names[:MAX_TARGETS])
    ]
    return described
