"""Calibrated probabilities: each member's logits become `scale * logit + shift`.

Classes share a scale, and labels have one each. The correction is multiplied into the networks'
last layers, so the file, ONNX, the members and the explanations all follow it.
"""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from tabmkit.features.ramps import Lines
from tabmkit.objectives.objective import MULTINOMIAL_LOGIT
from tabmkit.runtime.conformal import calibrate_classes
from tabmkit.runtime.decisions import CORRECTED, RULE, best_threshold, varied_labels
from tabmkit.runtime.model import AnyModel
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables import TypedTable
from tabmkit.tables.profile import sampled

MOST_CELLS, FEWEST_ROWS = 4_000_000, 1000
# Of normal priors, which keep the correction finite where the rows lack a class or have no mistake.
LOG_SCALE_DEVIATION, SHIFT_DEVIATION = 1.0, 5.0
TINY = 1e-300


def with_true_probabilities(model: AnyModel, table: TypedTable, y: np.ndarray) -> AnyModel:
    """Corrected on these rows, with all that follows the probabilities brought up to date."""
    varied_labels(model.target, y, "so those probabilities stay as they are")
    better = corrected(model, table, y)
    if model.profile is not None:
        outputs = (each.average_output(sampled(table)) for each in (model, better))
        better = replace(better, profile=model.profile.carried(*outputs))
    if model.objective.covers_with == "sets":
        # Each half is scored under the other's correction, since its own would flatter it.
        halves = np.array_split(np.random.default_rng(0).permutation(len(y)), 2)
        scored = [
            corrected(model, table.take(other), y[other]).average_output(table.take(rows))
            for rows, other in (halves, halves[::-1])
        ]
        sets = calibrate_classes(y[np.hstack(halves)], np.vstack(scored), True)
        better = replace(better, calibration=sets)
    rule = model.metadata.get(RULE)
    return with_best_threshold(better, rule, table, y) if rule else better


def with_best_threshold(
    model: AnyModel, rule: dict[str, Any], table: TypedTable, y: np.ndarray
) -> AnyModel:
    best = best_threshold(rule, model.target, y, model.average_output(table))
    return replace(model, decision_threshold=best, metadata=model.metadata | {RULE: rule})


def corrected(model: AnyModel, table: TypedTable, y: np.ndarray) -> AnyModel:
    weights = model.member_weights
    n_rows = max(MOST_CELLS // (len(weights) * len(model.output_names)), FEWEST_ROWS)
    rows = np.random.default_rng(0).permutation(len(y))[:n_rows]
    table, y = table.take(rows), y[rows]
    probabilities = model.member_outputs(table)
    if model.target.is_multilabel:
        scale, shift = np.ones(y.shape[1]), np.zeros(y.shape[1])
        for at in np.flatnonzero((y == 0).any(0) & (y == 1).any(0)):
            p, truth = (each[y[:, at] >= 0, ..., at] for each in (probabilities, y))
            both = np.stack([1 - p, p], axis=-1)
            scale[at], shifts = _fit(both, weights, truth.astype(int), np.zeros((1, 1, 1)))
            shift[at] = shifts[1] - shifts[0]
    else:
        is_second = np.arange(probabilities.shape[2]) == 1
        offsets = model.schema.offsets.shift(table)[:, None] * is_second
        shared, shift = _fit(probabilities, weights, y, offsets)
        scale = np.full(len(shift), shared)
    parts = tuple(_with_correction(part, scale, shift) for part in model.parts)
    return replace(model, parts=parts, metadata=model.metadata | {CORRECTED: True})


def _fit(
    probabilities: np.ndarray, weights: np.ndarray, y: np.ndarray, offsets: np.ndarray
) -> tuple[float, np.ndarray]:
    """Minimises the log-loss of the members' average. The logits' `offsets` are not scaled."""
    from scipy.optimize import minimize

    logits, rows = np.log(probabilities.clip(min=TINY)) - offsets, np.arange(len(y))
    precision = np.array([LOG_SCALE_DEVIATION, *[SHIFT_DEVIATION] * logits.shape[2]]) ** -2

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        scale = np.exp(values[0])
        errors = MULTINOMIAL_LOGIT.inverse(scale * logits + values[1:] + offsets)
        shares = errors[rows, :, y] * weights + TINY
        likelihood = shares.sum(axis=1, keepdims=True)
        errors[rows, :, y] -= 1
        errors *= (shares / likelihood)[..., None]
        gradient = np.append(scale * np.vdot(errors, logits), errors.sum(axis=(0, 1)))
        loss = precision @ values**2 / 2 - np.log(likelihood).sum()
        return loss / len(y), (gradient + precision * values) / len(y)

    start, bounds = np.zeros(len(precision)), [(-20, 20)] * len(precision)
    found = minimize(loss_and_gradient, start, jac=True, bounds=bounds, tol=1e-9).x
    return float(np.exp(found[0])), found[1:]


def _with_correction(part: Pipeline, scale: np.ndarray, shift: np.ndarray) -> Pipeline:
    weight, bias = (part.network.weights[name].copy() for name in ("head.weight", "head.bias"))
    weight[..., : len(scale)] *= scale
    bias[:, : len(scale)] = bias[:, : len(scale)] * scale + shift
    weights = part.network.weights | {"head.weight": weight, "head.bias": bias}
    network = replace(part.network, weights=weights)
    # Constrained columns bypass the network. A ramp takes the scale in its first line's heights.
    features = list(part.encoder.features)
    for at, lines in enumerate(features):
        if isinstance(lines, Lines):
            features[at] = lines = replace(lines, points=lines.points.copy())
            lines.points[0, 2:] *= scale[0]
    return replace(part, network=network, encoder=replace(part.encoder, features=tuple(features)))


def outdated(model: AnyModel, *, is_retrained: bool) -> AnyModel:
    """For a model whose networks have changed. Training undoes a correction, and a threshold on
    corrected probabilities would then mean something else, so it goes too."""
    metadata = dict(model.metadata)
    was_chosen, was_corrected = metadata.pop(RULE, None), metadata.pop(CORRECTED, None)
    is_cleared = was_corrected and is_retrained and model.decision_threshold is not None
    notes = ["The probabilities are no longer calibrated. Calibrate them again."] * bool(
        was_corrected
    )
    if is_cleared:
        notes.append("The threshold that relied on them is removed. Choose it again.")
    elif was_chosen:
        notes.append("The threshold is kept, but was chosen for the old ones. Choose it again.")
    if notes:
        warnings.warn(" ".join(["The networks have changed.", *notes]), stacklevel=4)
    threshold = None if is_cleared else model.decision_threshold
    return replace(model, metadata=metadata, decision_threshold=threshold)
