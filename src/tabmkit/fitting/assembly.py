"""From a trained bag to a `Predictor`, with its report, intervals and summaries of the rows."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from tabmkit.fitting.bagging import Bag
from tabmkit.fitting.calibration import (
    Validated,
    held_out_moves,
    usual_error,
    with_intervals,
    without_bias,
)
from tabmkit.fitting.dataset import Dataset
from tabmkit.fitting.forward import as_forecast
from tabmkit.fitting.plan import Plan
from tabmkit.fitting.progress import Monitor
from tabmkit.fitting.trend import refined
from tabmkit.runtime import Predictor, background
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables.profile import Profile, fit_profile, sampled


def assemble(
    plan: Plan,
    bag: Bag,
    monitor: Monitor,
    params: dict[str, Any],
    n_processes: int = 1,
) -> Predictor:
    dataset = plan.dataset
    report = fit_report(plan, bag) | {"n_processes": n_processes}
    metadata = {
        "params": params,
        "config": bag.config.as_json() | {"metric": plan.metric.name},
        "history": monitor.history,
        "fit_report": report,
        "sketches": dataset.sketches,
        "roles": dataset.roles,
        "never_negative": dataset.sample.times is not None and bool(dataset.sample.y.min() >= 0),
        "unseen_error": usual_error(plan, *plan.predicted(bag.prediction)),
    }
    pipelines = (network.pipeline for network in bag.networks.values())
    parts = [*map(_weighted, pipelines, bag.weights)]
    if dataset.periods and not plan.left_out:
        dataset = refined(dataset, plan.predictor(parts), report["n_refit_rows"] > 0)
    plan = replace(plan, dataset=dataset)
    validated = validated_networks(plan, bag)
    predictor = without_bias(plan, replace(plan.predictor(parts), metadata=metadata), validated)
    predictor = with_intervals(plan, predictor, validated, bag.prediction)
    predictor = replace(background.fitted(predictor, dataset), profile=_profile(predictor, dataset))
    report["fit_seconds"] = monitor.budget.elapsed
    return predictor


def validated_networks(plan: Plan, bag: Bag) -> list[Validated]:
    by_fold, is_refitted = defaultdict(list), False
    for (number, network), share in zip(bag.networks.items(), bag.weights, strict=True):
        assert network.validated is not None
        fold = number % len(plan.folds) if bag.config.cross_validate else 0
        by_fold[fold].append(_weighted(network.validated, share))
        is_refitted |= network.report["n_refit_rows"] > 0
    return [
        Validated(plan.folds[at], plan.predictor(parts), is_refitted)
        for at, parts in by_fold.items()
    ]


def _weighted(pipeline: Pipeline, share: float) -> Pipeline:
    return replace(pipeline, member_weights=pipeline.member_weights * share)


def held_out_prediction(plan: Plan, bag: Bag) -> np.ndarray:
    """Of `plan.validated`, without what a trend has seen of those rows."""
    return as_forecast(plan, bag.prediction) if plan.dataset.periods else bag.prediction


def out_of_fold(plan: Plan, bag: Bag) -> np.ndarray | None:
    """For each row of X, what the network that did not train on it predicts. None without folds."""
    dataset = plan.dataset
    if dataset.validation or dataset.is_streamed or not bag.config.cross_validate:
        return None
    held_out = held_out_prediction(plan, bag)
    if plan.objective.quantiles:
        held_out = np.sort(held_out + held_out_moves(plan, held_out))
    y_pred = np.full((dataset.n_given_rows, held_out.shape[1]), np.nan)
    y_pred[dataset.given_rows[plan.validated]] = held_out
    return (
        y_pred[:, 0] if dataset.target.is_scalar and len(plan.objective.quantiles) < 2 else y_pred
    )


def fit_report(plan: Plan, bag: Bag) -> dict[str, Any]:
    dataset, y_pred = plan.dataset, held_out_prediction(plan, bag)
    networks = [*bag.networks.values()]
    first = networks[0]
    constant = plan.constant_prediction()
    return {
        "task": dataset.target.task,
        "n_validation_rows": int(np.count_nonzero(~np.isnan(y_pred[:, 0]))),
        "metric": plan.metric.name,
        "direction": plan.metric.direction,
        "validation_score": plan.score(y_pred),
        "baseline_score": plan.score(np.where(np.isnan(y_pred[:, :1]), np.nan, constant)),
        "baseline_prediction": constant.tolist(),
        "best_epoch": first.outcome.best_epoch,
        "n_epochs": len(first.outcome.epochs),
        "n_steps": sum(network.outcome.n_steps for network in networks),
        "stopped_by": bag.stopped_by,
        "n_networks": len(networks),
        **first.report,
        "n_parameters": sum(network.pipeline.network.spec.n_parameters for network in networks),
        "streamed": dataset.is_streamed,
        "trend": dataset.schema.trend is not None,
    }


def _profile(model: Predictor, dataset: Dataset) -> Profile | None:
    rows, floor = dataset.sample, model.min_support
    if len(rows) < floor:
        return None
    y_pred = model.explained_output(sampled(rows.table))
    profile = fit_profile(model.schema.used, rows.table, y_pred, rows.groups, floor)
    return replace(profile, n_rows=dataset.n_rows)
