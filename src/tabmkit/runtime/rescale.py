"""Quick reasons: DeepLIFT's rescale rule (Shrikumar et al., 2017), averaged over the centres.

It is backpropagation with secants in place of derivatives. Each function's slope is taken between
the row and a centre, so the effects add up to the difference between their predictions.
"""

from collections.abc import Callable

import numpy as np

from tabmkit.network.spec import Layer
from tabmkit.objectives.head import softplus
from tabmkit.runtime.background import average
from tabmkit.runtime.columns import ByColumn, Explainer
from tabmkit.runtime.pipeline import Points
from tabmkit.tables import TypedTable

SMALLEST_STEP = 1e-7


def quick_reasons(
    explainer: Explainer, table: TypedTable, output: int | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The effects (rows, columns), and each row's base and output. None is its likeliest class."""
    views, values = explainer.views, np.zeros((len(table), len(explainer.is_used)))
    outputs = np.full(len(table), output or 0)
    sources = outputs.copy()  # They differ where a row's quantiles cross, and are sorted.

    def fill(rows: slice) -> None:
        points = [view.points(table.take(rows)) for view in views]
        if output is None or explainer.model.quantiles:
            sources[rows] = np.argsort(average(views, points))[:, -1 if output is None else output]
        for view, own in zip(views, points, strict=True):
            effects = _rescaled(view, own, table.numbers[rows], sources[rows], explainer.weights)
            values[rows, explainer.is_used] += effects

    explainer.in_tiles(fill, len(table), passes=4)
    return values, explainer.unsorted_base[sources], sources if output is None else outputs


def _rescaled(
    view: ByColumn, rows: Points, numbers: np.ndarray, outputs: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """One pipeline's share of each column's effect on each row's output, (rows, columns)."""
    *blocks, last = view.layers(view.first(rows))
    slopes, term_slopes = _link_slopes(view, last, rows.terms, outputs)
    shares = (view.part.member_weights[:, None] * weights)[..., None, None]
    moved_terms = rows.terms - view.centres.terms[:, None]
    effects = ((term_slopes * shares).sum(axis=0) * moved_terms).sum(axis=0) @ view.terms.T
    # The network runs in float32, whatever the target's units are.
    unit = np.abs(slopes).max(axis=(0, 1, 3), initial=1e-300)[:, None]
    slopes = (slopes * shares / unit).astype(np.float32)

    first, *later = view.forward.layers
    own, total = [(np.maximum(a, 0), np.abs(a) + 1e-30) for a in blocks], np.zeros_like(blocks[0])
    of_centres = np.zeros((len(total), *effects.shape), np.float32)
    for centre in range(len(weights)):
        slope = slopes[:, centre]
        for depth in reversed(range(len(blocks))):
            (positive, size), other = own[depth], view.centre_layers[depth][:, centre, None]
            slope = _backward(later[depth], slope)
            # A ReLU's secant, in a form that never divides by a small difference.
            slope *= positive + np.maximum(other, 0)
            slope /= size + np.abs(other)
        total += slope
        of_centres += slope @ view.centre_steps[:, centre].swapaxes(1, 2)
        if mixer := view.mixer:
            mixed = mixer.mixed(numbers, view.centre_numbers[centre])
            effects += mixer.transfers(mixed, slope, len(view.inputs)) * unit
    by_input = _backward(first, total).sum(axis=0) * view.moved(rows) * view.shares
    of_rows = np.array([by_input[:, own].sum(axis=1) for own in view.inputs]).T
    return effects + (of_rows - of_centres.sum(axis=0)) * unit


def _backward(layer: Layer, slope: np.ndarray) -> np.ndarray:
    slope = (slope if layer.s is None else slope * layer.s[:, None]) @ layer.weight.swapaxes(-1, -2)
    return slope if layer.r is None else slope * layer.r[:, None]


def _secant(function: Callable[..., np.ndarray], a: np.ndarray, b: np.ndarray) -> np.ndarray:
    step = np.where(np.abs(a - b) < SMALLEST_STEP, SMALLEST_STEP, a - b)
    return (function(b + step) - function(b)) / step


def _mean(function: Callable[..., np.ndarray], a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A product's slope in one factor is the other factor's mean over the two ends."""
    return (function(a) + function(b)) / 2


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def _link_slopes(
    view: ByColumn, last: np.ndarray, terms: np.ndarray, outputs: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each member's slopes in its network's outputs and in the terms, (k, centres, rows, ...)."""
    part, head, objective = view.part, view.head, view.objective
    centre_last = view.centre_layers[-1]
    raw = view.raw(last, terms)[:, None], view.raw(centre_last, view.centres.terms)[:, :, None]
    ends = np.stack(np.broadcast_arrays(terms, view.centres.terms[:, None]))
    is_explained = outputs[:, None] == np.arange(head.n_outputs)
    term_slopes = np.zeros((len(last), *ends.shape[1:]))
    if objective.has_classes:
        # The softmax's Jacobian, with the logarithmic mean of each class's two probabilities.
        means = _secant(np.exp, *map(_log_softmax, raw))
        explained = (means * is_explained).sum(axis=-1, keepdims=True)
        slopes = explained * (is_explained - means / means.sum(axis=-1, keepdims=True))
        term_slopes[..., -2] = slopes[..., -1]
    elif objective.link.slopes is not None:
        slopes = objective.link.slopes(_secant, *raw, is_explained)
    else:
        slopes = _secant(objective.link.inverse, *raw) * is_explained * part.target_scale
        term_slopes[..., -2:] = 1
    if view.multiplies:
        rates = _mean(objective.link.inverse, *raw) * part.target_scale + part.target_offset
        rate, shifts, exposures = (rates * is_explained).sum(axis=-1), ends[..., -2], ends[..., -1]
        slopes *= (np.exp(shifts) * exposures).mean(axis=0)[..., None]
        term_slopes[..., -2] = rate * exposures.mean(axis=0) * _secant(np.exp, *shifts)
        term_slopes[..., -1] = rate * np.exp(shifts).mean(axis=0)
    if not head.n_ramps:
        return slopes, term_slopes

    lines, products = ends[..., :-2] * view.rises, view.ramps.products
    gates = [
        each[..., head.n_outputs :].reshape(*each.shape[:3], head.n_moved, -1).astype(np.float64)
        for each in (last[:, None], centre_last[:, :, None])
    ]
    moved = slopes[..., -head.n_moved :, None]
    ramps = view.ramps.multiplied(lines).mean(axis=0)[:, :, None]
    gate_slopes = (moved * _secant(softplus, *gates) * ramps).reshape(*slopes.shape[:3], -1)
    by_line, mean_lines = (moved * _mean(softplus, *gates)).sum(axis=-2), lines.mean(axis=0)
    of_second = by_line[..., products] * mean_lines[..., products]
    by_line[..., products] *= mean_lines[..., head.n_ramps :]
    term_slopes[..., :-2] = np.concatenate([by_line, of_second], axis=-1) * view.rises
    return np.concatenate([slopes, gate_slopes], axis=-1), term_slopes
