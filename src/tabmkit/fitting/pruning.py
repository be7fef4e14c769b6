"""The paper's greedy selection of members (section 5.2 and appendix D.6)."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tabmkit.fitting.blending import select_greedily
from tabmkit.fitting.calibration import calibrated_on
from tabmkit.fitting.dataset import Sample
from tabmkit.fitting.scoring import choose_metric, loss_metric, model_metric
from tabmkit.objectives.metrics import Metric
from tabmkit.runtime import Predictor
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables.leaks import Sketch, hash_rows


def prune_model(
    predictor: Predictor, X: Any, y: Any, max_members: int | None, params: dict[str, Any]
) -> Predictor:
    """The members that together score best on these rows, with intervals from the same rows."""
    table, y_true = predictor.read_labelled(X, y)
    sketches, hashes = predictor.metadata.get("sketches", {}), hash_rows(table, y_true)
    # Pruning on the fit's validation rows is the paper's procedure.
    harm = "the members that overfit most will be kept"
    predictor.warn_if_trained_on(table, y_true, "validation", harm)
    members = predictor.member_outputs(table)
    error = partial(_metric(predictor, params, Sample(table, y_true, None)).error, y_true)
    weights = select_greedily(
        np.ascontiguousarray(members.swapaxes(0, 1)),
        error,
        max_members,
        to_beat=error(predictor.member_weights @ members),
    )
    report = {"pruned_from": predictor.n_members} | predictor.metadata.get("fit_report", {})
    added = {
        "fit_report": report,
        "sketches": sketches | {"pruning": Sketch.of(hashes).to_stored()},
    }
    before = predictor.member_weights @ members
    profile = predictor.profile and predictor.profile.carried(before, weights @ members)
    marked = replace(predictor, metadata=predictor.metadata | added, profile=profile)
    return calibrated_on(keep_members(marked, weights), table, y_true, weights @ members)


def _metric(predictor: Predictor, params: dict[str, Any], rows: Sample) -> Metric:
    """The fit's. A file does not hold a function, so `params` must."""
    name, target = str(predictor.metadata.get("config", {}).get("metric")), predictor.target
    argument = "loss" if name == "loss" else "metric" if name.startswith("<") else None
    if argument is None:
        return model_metric(predictor)
    if not callable(function := params[argument]):
        raise ValueError(
            f"The model was fitted with a function as its {argument}, which a file does not hold. "
            f"Give it again in Python, with set_params({argument}=...), and then prune."
        )
    if argument == "metric":
        return choose_metric(function, predictor.quantiles, target, [rows])
    first = predictor.parts[0]
    return loss_metric(function, target.task, (first.target_offset, first.target_scale), "cpu")


def keep_members(predictor: Predictor, weights: np.ndarray) -> Predictor:
    """The model with these member weights, and no trace of the members whose weight is zero."""
    ends = np.cumsum([pipeline.network.k for pipeline in predictor.parts])
    parts = tuple(
        _keep_in_pipeline(pipeline, member_weights)
        for pipeline, member_weights in zip(
            predictor.parts, np.split(weights, ends[:-1]), strict=True
        )
        if member_weights.any()
    )
    return replace(predictor, parts=parts, calibration=None)


def _keep_in_pipeline(pipeline: Pipeline, weights: np.ndarray) -> Pipeline:
    kept = np.flatnonzero(weights)
    return replace(
        pipeline, network=pipeline.network.with_members(kept), member_weights=weights[kept]
    )
