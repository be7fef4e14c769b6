"""Checks that a loaded model's pieces fit together, so that none is broadcast or misread."""

from typing import Any

import numpy as np

from tabmkit.objectives.head import Head
from tabmkit.objectives.objective import objectives_for
from tabmkit.runtime.conformal import Calibration
from tabmkit.runtime.model import Model
from tabmkit.runtime.noise import DEPTH, N_MODEL_FEATURES
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables import Schema
from tabmkit.tables.tokens import TOKEN_TYPE
from tabmkit.tables.typed import UNSEEN, TypedTable


def check_model(model: Model) -> None:
    schema, target, quantiles = model.schema, model.target, model.quantiles
    _need(isinstance(model.metadata, dict), "the metadata")
    _need(model.link in [None, *(o.link.name for o in objectives_for(target.task))], "the link")
    objective, n_targets, n_outputs = model.objective, len(target.names), len(model.output_names)
    if quantiles:
        _need(target.classes is None and n_targets == 1, "the list of quantiles")
        _need((np.diff([0, *quantiles, 1]) > 0).all(), "the list of quantiles")
    if objective.covers_with is None:
        is_plain = target.classes is None and model.calibration is None
        _need(is_plain and n_targets > 1, f"the {target.task} target")
    is_timed = bool(target.knots) == (target.task == "survival")
    _need(is_timed and (np.diff([0, *target.knots, np.inf]) > 0).all(), "the list of times")
    _check_schema(schema)
    _check_offsets(model)
    n_numbers = schema.n_numbers
    for pipeline in model.parts:
        pipeline.encoder.check(schema)
        ramps = pipeline.encoder.ramps
        _need(not len(ramps) or target.takes_terms, "a ramp")
        _check_network(pipeline, objective.head_for(n_outputs, len(ramps)))
    _need(abs(model.member_weights.sum() - 1) < 1e-6, "the sum of weights")
    if model.background is not None:
        _check_background(model, *model.background[:2])
    _need(model.profile is None or model.profile.fits(schema.used, n_outputs), "the profile")
    if (calibration := model.calibration) is not None:
        if (classes := calibration.classes) is not None:
            is_one_each = (
                classes.dtype == np.int32 and classes.shape == calibration.scores.shape[:1]
            )
            _need(is_one_each and _within(classes, 0, n_outputs), "a held-out row's class")
        _need(len(calibration.noise) == n_targets * (target.classes is None), "the calibration")
        _check_calibration(calibration, N_MODEL_FEATURES + n_numbers + len(schema.n_levels))


def _check_schema(schema: Schema) -> None:
    numbers = [slot for column in schema.columns for slot in column.numbers]
    codes = [slot for column in schema.columns for slot in column.codes]
    _need(sorted(numbers) == list(range(schema.n_numbers)), "the list of numeric columns")
    _need(sorted(codes) == list(range(len(schema.n_levels))), "the list of categorical columns")
    texts = [slot for column in schema.columns for slot in column.texts]
    _need(sorted(texts) == list(range(len(schema.n_tokens))), "the list of text columns")
    for column in schema.columns:
        _need(len(column.texts) == column.n_texts, f"the width of a {column.kind} column")
        _need(len(column.numbers) == column.n_numbers, f"the width of a {column.kind} column")


def _check_background(model: Model, weights: np.ndarray, importances: np.ndarray) -> None:
    n, what = len(weights), "the background"
    _check_array(weights, what, (n,))
    _check_array(importances, what, (len(model.schema.columns),))
    _need((weights >= 0).all() and abs(weights.sum() - 1) < 1e-6, what)
    for part in model.parts:
        _need(part.centres is not None, what)
        widths = part.network.spec.d_in, len(part.encoder.ramps.columns) + 2, part.encoder.n_numeric
        for array, width in zip(part.centres or (), widths, strict=True):
            _check_array(array, what, (n, width))


def check_rows(rows: TypedTable, schema: Schema) -> None:
    """Those that format 2 held as its background."""
    numbers, codes, what = rows.numbers, rows.codes, "the background"
    _need(numbers.dtype == np.float64 and numbers.shape == (len(rows), schema.n_numbers), what)
    _need(codes.dtype == np.int32 and codes.shape == (len(rows), len(schema.n_levels)), what)
    _need(len(rows) > 0 and not np.isinf(numbers).any(), what)
    _need(((codes >= UNSEEN) & (codes < schema.n_levels)).all(), what)
    texts = np.empty((len(rows), 0)) if rows.texts is None else rows.texts
    _need(texts.shape == (len(rows), len(schema.n_tokens)), what)
    for cells, n_tokens in zip(texts.T, schema.n_tokens, strict=True):
        _need(_within(np.frombuffer(b"".join(cells), TOKEN_TYPE), 0, n_tokens), what)


def _check_offsets(model: Model) -> None:
    offsets, target = model.schema.offsets, model.target
    kinds = [column.kind for column in model.schema.columns]
    _need(max(kinds.count("exposure"), kinds.count("offset")) <= 1, "the list of offsets")
    if trend := offsets.trend:
        is_sound = trend.is_sound(model.schema.n_numbers, len(model.schema.n_levels))
        _need(is_sound and target.classes is None and not offsets.slots, "the trend")
    _need(not offsets.exposure or model.link == "log", "the exposure")
    _need(not offsets or target.takes_terms, "the offset")
    _need(target.domain in ("real", "non-negative", "positive"), "the target's domain")


def _check_network(pipeline: Pipeline, head: Head) -> None:
    spec = pipeline.network.spec
    _need(spec.embedding.n_features == pipeline.encoder.n_numeric, "a network's inputs")
    _need(spec.d_out == head.width, "a network's outputs")
    _check_array(pipeline.target_offset, "a target's offset", (head.n_outputs,))
    _check_array(pipeline.target_scale, "a target's scale", (head.n_outputs,))
    _check_array(pipeline.member_weights, "a list of member weights", (spec.k,))
    _need((pipeline.member_weights >= 0).all(), "a member's weight")


def _check_calibration(calibration: Calibration, n_features: int) -> None:
    scores = calibration.scores
    _check_array(scores, "the calibration", (len(scores), max(1, len(calibration.noise))))
    _need(len(scores) > 0 and (np.diff(scores, axis=0) >= 0).all(), "the calibration's order")
    for model in calibration.noise:
        shape = (len(model.leaves), DEPTH)
        _need(model.features.shape == model.low.shape == model.high.shape == shape, "a noise tree")
        _need(model.features.dtype == np.int64, "a noise tree")
        _need(_within(model.features, 0, n_features), "a noise tree's feature")
        _need(model.floor > 0 and np.isfinite(model.power + model.intercept), "a noise model")
        _check_array(model.leaves, "a noise tree", (len(model.leaves), 2**DEPTH))


def _check_array(array: np.ndarray, what: str, *shapes: tuple[int, ...]) -> None:
    if array.shape not in shapes:
        raise ValueError(f"{what} has the shape {array.shape} instead of {shapes[0]}")
    if array.dtype.kind != "f" or not np.isfinite(array).all():
        raise ValueError(f"{what} holds values that are not finite floating-point numbers")


def _within(values: Any, low: int, end: int) -> bool:
    values = np.asarray(values)
    return bool(((low <= values) & (values < end)).all())


def _need(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} does not fit the rest of the model")
