"""The paper's greedy selection of members (section 5.2 and appendix D.6)."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tabmkit.fitting.blending import select_greedily
from tabmkit.fitting.calibration import calibrated_on
from tabmkit.fitting.scoring import model_metric
from tabmkit.runtime import Predictor
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables.repeats import Sketch, hash_rows, warn_of_repeats


def prune_model(predictor: Predictor, X: Any, y: Any, max_members: int | None) -> Predictor:
    """The members that together score best on these rows, with intervals from the same rows."""
    table, y_true = predictor.read_labelled(X, y)
    sketches, hashes = predictor.metadata.get("sketches", {}), hash_rows(table, y_true)
    # Pruning on the fit's validation rows is the paper's procedure.
    trained = {purpose: sketches[purpose] for purpose in sketches.keys() & {"training"}}
    warn_of_repeats(trained, hashes, "validation", "the members that overfit most will be kept")
    members = predictor.member_outputs(table)
    error = partial(model_metric(predictor).error, y_true)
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
