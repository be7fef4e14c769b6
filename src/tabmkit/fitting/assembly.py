"""From trained bags to a `Predictor`, with its report and its approximate intervals."""

from dataclasses import replace
from typing import Any

import numpy as np

from tabmkit.fitting.bagging import Blend
from tabmkit.fitting.cross_validation import CrossValidation
from tabmkit.fitting.intervals import with_intervals
from tabmkit.fitting.progress import Monitor
from tabmkit.fitting.quantiles import quantile_correction
from tabmkit.runtime import Predictor, background


def assemble(
    cv: CrossValidation,
    blend: Blend,
    monitor: Monitor,
    params: dict[str, Any],
    n_processes: int = 1,
) -> Predictor:
    dataset, y_pred = cv.dataset, blend.prediction
    report = _report(cv, blend) | {"n_processes": n_processes}
    factor, shift = quantile_correction(cv, y_pred)
    parts = [
        replace(
            p, target_offset=p.target_offset * factor + shift, target_scale=p.target_scale * factor
        )
        for p in blend.pipelines()
    ]
    predictor = Predictor(
        schema=dataset.schema,
        target=dataset.target,
        parts=tuple(parts),
        quantiles=cv.objective.quantiles,
        link=cv.objective.link.name,
        metadata={
            "params": params,
            "config": blend.bags[0].config.as_json() | {"metric": cv.metric.name},
            "history": monitor.history,
            "fit_report": report,
            "sketches": dataset.sketches,
        },
    )
    held_out, y_pred = cv.predicted(y_pred)
    predictor = with_intervals(predictor, held_out.table, held_out.y, y_pred * factor + shift)
    predictor = background.fitted(predictor, dataset)
    report["fit_seconds"] = monitor.budget.elapsed
    return predictor


def out_of_fold(cv: CrossValidation, blend: Blend) -> np.ndarray | None:
    """For each row of X, what the network that did not train on it predicts. None without folds."""
    dataset = cv.dataset
    if dataset.validation or dataset.is_streamed or not blend.bags[0].config.cross_validate:
        return None
    held_out = blend.prediction
    if cv.objective.quantiles:
        factor, shift = quantile_correction(cv, held_out)
        held_out = np.sort(held_out * factor + shift)
    y_pred = np.full((dataset.n_given_rows, held_out.shape[1]), np.nan)
    y_pred[dataset.given_rows[cv.validated]] = held_out
    return y_pred[:, 0] if dataset.target.is_vector and y_pred.shape[1] == 1 else y_pred


def _report(cv: CrossValidation, blend: Blend) -> dict[str, Any]:
    dataset, sample, y_pred = cv.dataset, cv.dataset.sample, blend.prediction
    networks = [network for bag in blend.bags for network in bag.networks]
    first = networks[0]
    constant = cv.objective.constant_prediction(sample.y, sample.weights, dataset.n_classes)
    return {
        "task": dataset.target.task,
        "n_train_rows": first.n_rows,
        "n_validation_rows": int(np.count_nonzero(~np.isnan(y_pred[:, 0]))),
        "n_refit_rows": first.n_refit_rows,
        "metric": cv.metric.name,
        "direction": cv.metric.direction,
        "validation_score": cv.score(y_pred),
        "baseline_score": cv.score(np.where(np.isnan(y_pred[:, :1]), np.nan, constant)),
        "baseline_prediction": constant.tolist(),
        "best_epoch": first.outcome.best_epoch,
        "n_epochs": len(first.outcome.epochs),
        "n_steps": sum(network.outcome.n_steps for network in networks),
        "stopped_by": blend.stopped_by,
        "n_networks": len(networks),
        **first.report,
        "n_parameters": sum(network.report["n_parameters"] for network in networks),
        "streamed": dataset.is_streamed,
    }
