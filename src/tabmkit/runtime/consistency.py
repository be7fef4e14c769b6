"""Checks that a loaded model's pieces fit together, so that none is broadcast or misread."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tabmkit.features.bags import Bag
from tabmkit.features.encoder import ABSENT, Encoder
from tabmkit.features.ramps import Ramps
from tabmkit.objectives.head import Head
from tabmkit.runtime.conformal import Calibration
from tabmkit.runtime.decisions import checked_threshold
from tabmkit.runtime.model import Model
from tabmkit.runtime.noise import DEPTH, N_MODEL_FEATURES
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables import Schema
from tabmkit.tables.tokens import TOKEN_TYPE
from tabmkit.tables.typed import UNSEEN, TypedTable


def check_model(model: Model) -> None:
    schema, target, quantiles = model.schema, model.target, model.quantiles
    _need(isinstance(model.metadata, dict), "the metadata")
    n_targets = len(target.names)
    n_outputs = len(quantiles) or (n_targets if target.classes is None else len(target.classes))
    if quantiles:
        _need(target.classes is None and n_targets == 1, "the list of quantiles")
        _need((np.diff([0, *quantiles, 1]) > 0).all(), "the list of quantiles")
    links = ("identity", "log") if target.classes is None else ("softmax",)
    links = ("sigmoid",) if target.is_multilabel else links
    _need(model.link is None or model.link in links, "the link")
    if target.is_multilabel:
        has_terms = schema.offsets or any(len(part.encoder.ramps) for part in model.parts)
        is_plain = target.classes is None and model.calibration is None and not has_terms
        _need(is_plain and n_targets > 1, "the multilabel target")
    _check_schema(schema)
    _check_offsets(model)
    n_numbers = schema.n_numbers
    for pipeline in model.parts:
        _check_encoder(pipeline.encoder, n_numbers, schema.n_levels)
        _check_bags(pipeline.encoder.bags, schema.n_tokens)
        _check_ramps(ramps := pipeline.encoder.ramps, n_numbers)
        _need(not len(ramps) or target.classes is None or n_outputs == 2, "a ramp")
        _check_network(pipeline, Head.of(target.task, n_outputs, len(ramps)))
    total_weight = sum(pipeline.member_weights.sum() for pipeline in model.parts)
    _need(abs(total_weight - 1) < 1e-6, "the sum of weights")
    if model.background is not None:
        _check_background(model.background, schema)
    checked_threshold(model.decision_threshold, target.n_choices)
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
    _need(numbers == list(range(schema.n_numbers)), "the list of numeric columns")
    _need(codes == list(range(len(schema.n_levels))), "the list of categorical columns")
    texts = [slot for column in schema.columns for slot in column.texts]
    _need(texts == list(range(len(schema.n_tokens))), "the list of text columns")
    for column in schema.columns:
        _need(len(column.texts) == column.n_texts, f"the width of a {column.kind} column")
        _need(len(column.numbers) == column.n_numbers, f"the width of a {column.kind} column")


def _check_background(rows: TypedTable, schema: Schema) -> None:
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
    _need(not offsets.exposure or model.link == "log", "the exposure")
    _need(not offsets or target.classes is None or len(target.classes) == 2, "the offset")
    _need(target.domain in ("real", "non-negative", "positive"), "the target's domain")


def _check_ramps(ramps: Ramps, n_numbers: int) -> None:
    _need(len(ramps.left) == len(ramps.right), "a product of ramps")
    for lines in vars(ramps).values():
        _need(lines.columns.dtype == np.int64 and lines.columns.ndim == 1, "a ramp")
        _check_array(lines.points, "a ramp", (4, len(lines)))
        low, high = lines.points[:2]
        _need(_within(lines.columns, 0, n_numbers) and (low < high).all(), "a ramp")


def _check_encoder(encoder: Encoder, n_numbers: int, n_levels: Sequence[int]) -> None:
    for curve in encoder.curves:
        _need(0 <= curve.column < n_numbers and (np.diff(curve.knots) > 0).all(), "a curve")
        _need(np.isfinite([*curve.knots[[0, -1]], curve.if_missing]).all(), "a curve")
        _check_array(curve.values, "a curve", curve.knots.shape)
    for lookup in encoder.lookups:
        _need(len(lookup.columns) <= 2 and _within(lookup.columns, 0, len(n_levels)), "a lookup")
        _need((np.diff(lookup.keys) > 0).all() and np.isfinite(lookup.values).all(), "a lookup")
    for flag in encoder.flags:
        _need(0 <= flag.column < n_numbers, "a flag's column")
        _need(_within(flag.codes, ABSENT, flag.cardinality), "a flag's code")
    for levels in encoder.levels:
        _need(0 <= levels.column < len(n_levels), "a category's column")
        _need(len(levels.codes) == n_levels[levels.column] + 1, "a category's number of levels")
        _need(_within(levels.codes, ABSENT, levels.cardinality), "a category's code")


def _check_bags(bags: Sequence[Bag], n_tokens: Sequence[int]) -> None:
    _need(len(bags) == len(n_tokens), "the number of bags")
    for bag, n in zip(bags, n_tokens, strict=True):
        _check_array(bag.vectors, "a bag", (n, bag.vectors.shape[-1]))
        _check_array(bag.scaling, "a bag's scaling", (4, bag.vectors.shape[-1]))
        _need((bag.scaling[3] > 0).all(), "a bag's scale")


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
