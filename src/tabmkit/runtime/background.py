"""What explanations compare a row with: a few weighted centres of clusters of embedded rows.

A centre is the mean of its rows as each network's first block reads them, so a model holds no row.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tabmkit.network.forward import Forward, apply
from tabmkit.objectives.objective import LOG
from tabmkit.runtime.model import Background, Model
from tabmkit.runtime.pipeline import Pipeline, Points
from tabmkit.runtime.terms import head_of
from tabmkit.tables import TypedTable

AnyModel = TypeVar("AnyModel", bound=Model)
# Typed rows -> probabilities or values (rows, outputs)
Predict = Callable[[TypedTable], np.ndarray]

N_CENTRES, MOST_CENTRES = 16, 64
SAMPLE_ROWS, TILE_VALUES = 2048, 2**21
N_SWAPS, LEAST_SWAPS_PER_COLUMN = 3000, 16
N_DIRECTIONS = 32

MISSING = (
    "This model holds no background, which explanations need. Give it some rows like those "
    "of training: model.with_background(X) in Python, or --background FILE on the command line."
)


class Embedded:
    """A pipeline cut in two: from typed rows to `Points`, and from those to its members' outputs.

    A point's terms are its ramps' lines, then its offset and its exposure. Each line is divided
    by its rise, so that centres stay true when calibration rescales the ramps.
    """

    def __init__(self, model: Model, part: Pipeline) -> None:
        self.part, self.schema, self.objective = part, model.schema, model.objective
        self.forward, self.head = Forward(part.network), head_of(part, self.objective)
        self.ramps = part.encoder.ramps
        self.rises = self.ramps.points[3] - self.ramps.points[2]

    def points(self, table: TypedTable) -> Points:
        inputs, offsets = self.part.encoder.transform(table), self.schema.offsets
        terms = np.ones((len(table), len(self.rises) + 2))
        terms[:, :-2] = self.ramps.lines(table) / np.where(self.rises, self.rises, 1)
        terms[:, -2:-1] = offsets.shift(table)
        if offsets.exposure:
            terms[:, -1:] = table.numbers[:, offsets.exposure.numbers]
        return Points(self.forward.first_inputs(*inputs), terms, inputs.numeric)

    def first(self, points: Points) -> np.ndarray:
        """The first block before its ReLU, (k, rows, width)."""
        return apply(self.forward.layers[0], points.inputs[None])

    def hidden(self, table: TypedTable) -> np.ndarray:
        """The same for one member, (rows, width)."""
        layer = Forward(self.part.network.with_members(np.arange(1))).layers[0]
        return apply(layer, self.points(table).inputs[None])[0]

    def layers(self, first: np.ndarray) -> list[np.ndarray]:
        """Each block before its ReLU, and then the network's outputs."""
        found = [first]
        for layer in self.forward.layers[1:]:
            found.append(apply(layer, np.maximum(found[-1], 0)))
        return found

    def raw(self, outputs: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """What the link reads, float64 (k, rows, outputs). Only a classifier's holds the offset."""
        shift = terms[:, -2:-1] * self.objective.has_classes
        ramps = self.ramps.multiplied(terms[:, :-2] * self.rises)
        raw = self.head.combine(outputs.swapaxes(0, 1), self.head.terms(shift, ramps))
        return raw.swapaxes(0, 1)

    def predict(self, first: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """This pipeline's share of the prediction, (rows, outputs)."""
        part, raw = self.part, self.raw(self.layers(first)[-1], terms)
        values = self.objective.predict(raw, part.target_offset, part.target_scale)
        if self.objective.link == LOG:
            values = values * np.exp(terms[:, -2:-1]) * terms[:, -1:]
        elif not self.objective.has_classes:
            values = values + terms[:, -2:-1]
        return np.tensordot(part.member_weights, values, 1)


def average(views: Sequence[Embedded], points: Sequence[Points]) -> np.ndarray:
    """The model's prediction (rows, outputs), from each pipeline's points."""
    pairs = zip(views, points, strict=True)
    return np.sum([view.predict(view.first(each), each.terms) for view, each in pairs], axis=0)


def fitted(model: Any, dataset: Any) -> Any:
    """A `Predictor` with the background of the `Dataset` that it was fitted on."""
    rows, weights = dataset.sample, dataset.sample.weights
    if (by_class := dataset.class_weights) is not None:  # They do not say how common a row is.
        weights = weights / np.where(by_class, by_class, 1)[rows.y]
    return with_centres(model, model.average_output, rows.table, rows.y, weights, rows.groups)


def with_centres(
    model: AnyModel,
    predict: Predict,
    table: TypedTable,
    y: np.ndarray | None = None,
    weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    most: int | None = None,
) -> AnyModel:
    """`y` only shows which rows are unusual, which spares predicting them all."""
    weights = np.ones(len(table)) if weights is None else weights.astype(np.float64)
    rows, weights = _sample(predict(table) if y is None else y, weights)
    table, outputs = table.take(rows), predict(table.take(rows))
    units = np.unique(rows if groups is None else groups[rows], return_inverse=True)[1]
    floor, views = model.min_support, [Embedded(model, part) for part in model.parts]
    is_supported = bool(units.max() + 1 >= floor)
    capped = _capped(weights, units, floor) if is_supported else weights
    most = most or min(max(N_CENTRES, 2 * outputs.shape[1]), MOST_CENTRES)
    size = max(1, TILE_VALUES // max(1, *(part.network.spec.d_in for part in model.parts)))
    tiles = [slice(start, start + size) for start in range(0, len(table), size)]
    hidden = np.vstack([views[0].hidden(table.take(tile)) for tile in tiles])
    clusters = _clusters(_space(hidden, outputs, weights), capped, units, floor, most)
    shares = np.zeros((len(clusters), len(table)))
    for share, cluster in zip(shares, clusters, strict=True):
        share[cluster] = capped[cluster] / capped[cluster].sum()
    centres = []
    for view in views:
        sums = ([shares[:, t] @ each for each in view.points(table.take(t))] for t in tiles)
        inputs, terms, numeric = (np.sum(each, axis=0) for each in zip(*sums, strict=True))
        centres.append(Points(inputs.astype(np.float32), terms, numeric.astype(np.float32)))
    sizes = np.array([weights[cluster].sum() for cluster in clusters])
    background = Background(
        _balanced(sizes, _standard(average(views, centres), outputs, weights)),
        _importances(model, predict, table, outputs, weights),
        is_supported,
    )
    parts = tuple(replace(p, centres=c) for p, c in zip(model.parts, centres, strict=True))
    return replace(model, parts=parts, background=background)


def _standard(values: np.ndarray, among: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """In standard deviations from the mean of `among`, for weights that sum to 1."""
    mean = among[0] + weights @ (among - among[0])
    spread = np.sqrt(weights @ np.square(among - mean))
    return (values - mean) / np.where(spread, spread, 1)


def _sample(y: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows, and the shares of the table that they stand for. Rare classes and extreme values are
    drawn more often and weigh less, so that none that matters is missed."""
    rows, weights = np.flatnonzero(weights), weights / weights.sum()
    if len(rows) <= SAMPLE_ROWS:
        return rows, weights[rows]
    y = np.nan_to_num(y)  # a missing label
    if y.ndim == 1:
        rarity = 1 / np.bincount(y, weights)[y[rows]]
    else:
        rarity = 1 + np.square(_standard(y[rows], y[rows], weights[rows])).mean(axis=1)
    chances = 1 / len(rows) + 2 * (each := weights[rows] * rarity) / each.sum()
    order = np.random.default_rng(0).permutation(len(rows))
    order = order[np.argsort(y[rows[order]].reshape(len(rows), -1)[:, 0], stable=True)]
    ends = chances[order].cumsum()
    drawn = order[ends.searchsorted((np.arange(SAMPLE_ROWS) + 0.5) * ends[-1] / SAMPLE_ROWS)]
    drawn, counts = np.unique(drawn, return_counts=True)
    shares = counts * weights[rows[drawn]] / chances[drawn]
    return rows[drawn], shares / shares.sum()


def _largest_share(floor: int) -> float:
    """Of a centre, for one row or group. A much heavier one could be read back from it."""
    return 2 / (floor + 1)


def _capped(weights: np.ndarray, units: np.ndarray, floor: int) -> np.ndarray:
    totals, share = np.bincount(units, weights), _largest_share(floor)
    # With the n heaviest at the cap, the others make up the rest of the whole.
    n = np.arange((floor + 2) // 2)
    cap = (share * np.sort(totals).cumsum()[-1 - n] / (1 - n * share)).min()
    return weights * np.minimum(cap / totals, 1)[units]


def _space(hidden: np.ndarray, outputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Rows are near if the network reads them alike, and the model predicts alike for them."""
    variances = weights @ np.square(hidden - weights @ hidden)
    widest = np.argsort(-variances)[:N_DIRECTIONS]
    hidden = hidden[:, widest] / (np.sqrt(variances[widest].sum()) or 1)
    return np.hstack([hidden, _standard(outputs, outputs, weights) / 2])


def _clusters(
    space: np.ndarray, weights: np.ndarray, units: np.ndarray, floor: int, most: int
) -> list[np.ndarray]:
    """Cuts the cluster that gains most across its main axis, again and again."""

    def are_supported(rows: np.ndarray) -> np.ndarray:
        """For the first row, the first two, and so on, short of all."""
        order, held = np.argsort(units[rows], stable=True), np.empty((2, len(rows)))
        is_first, sums = np.diff(units[rows[order]], prepend=-1) > 0, weights[rows[order]].cumsum()
        before = np.maximum.accumulate((sums - weights[rows[order]]) * is_first)
        held[:, order] = is_first, sums - before
        largest = np.maximum.accumulate(held[1]) / weights[rows].cumsum()
        return ((held[0].cumsum() >= floor) & (largest < _largest_share(floor) + 1e-9))[:-1]

    def best_cut(rows: np.ndarray) -> tuple[float, np.ndarray, int]:
        x = space[rows] - np.average(space[rows], 0, weights[rows])
        along = x @ np.linalg.eigh((x.T * weights[rows]) @ x)[1][:, -1]
        rows, along = rows[order := np.argsort(along, stable=True)], along[order]
        left, right = weights[rows].cumsum()[:-1], weights[rows][::-1].cumsum()[-2::-1]
        gains = np.square((weights[rows] * along).cumsum()[:-1]) * (1 / left + 1 / right)
        gains = np.append(0, gains * (are_supported(rows) & are_supported(rows[::-1])[::-1]))
        return gains.max(), rows, int(gains.argmax())

    cuts = [best_cut(np.arange(len(space)))]
    while len(cuts) < most and cuts[-1][0] > 1e-12:
        _, rows, at = cuts.pop()
        cuts = sorted([*cuts, best_cut(rows[:at]), best_cut(rows[at:])], key=lambda cut: cut[0])
    return [rows for _, rows, _ in cuts]


def _balanced(sizes: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """A centre's prediction is not its rows' mean prediction. These weights, the nearest to the
    clusters' sizes in relative entropy, make the centres' `errors` from the mean cancel."""
    weights, tilt, ridge = sizes / sizes.sum(), np.zeros(errors.shape[1]), 1e-3
    for _ in range(30):
        mean = weights @ errors
        curvature = ((errors - mean).T * weights) @ (errors - mean) + ridge * np.eye(len(tilt))
        step = np.linalg.solve(curvature, mean + ridge * tilt)
        tilt -= step / max(1, np.ptp(errors @ step))
        weights = sizes * np.exp(errors @ tilt - (errors @ tilt).max())
        weights /= weights.sum()
    return weights


def _importances(
    model: Model, predict: Predict, table: TypedTable, outputs: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Only rows whose cell would change are predicted, so a rare flag gets its fair number."""
    schema, rng = model.schema, np.random.default_rng(0)
    n_swaps = max(N_SWAPS // max(len(schema.used), 1), LEAST_SWAPS_PER_COLUMN)
    pairs = rng.integers(len(table), size=(2, 2 * len(table)))
    pair_weights, found = weights[pairs].prod(axis=0), np.zeros(len(schema.columns))
    scale = np.where(scale := model.parts[0].target_scale, scale, 1)
    for at, column in enumerate(schema.columns):
        differs = np.zeros(pairs.shape[1], bool)
        for kind, values in vars(table).items():
            for slot in getattr(column, kind):
                a, b = values[pairs, slot]
                differs |= (a != b) & ((a == a) | (b == b))
        if len(tried := np.flatnonzero(differs)[:n_swaps]):
            rows, donors = pairs[:, tried]
            moves = predict(swapped(table.take(rows), column, table.take(donors))) - outputs[rows]
            found[at] = np.average(np.square(moves / scale).sum(axis=1), 0, pair_weights[tried])
            found[at] *= np.average(differs, 0, pair_weights)
    return np.sqrt(found)


def swapped(rows: TypedTable, column: Any, donors: TypedTable) -> TypedTable:
    """`rows` with the cells that `donors` have in one of the schema's columns."""
    changed = rows.take(np.arange(len(rows)))
    for kind, values in vars(changed).items():
        if slots := list(getattr(column, kind)):
            values[:, slots] = getattr(donors, kind)[:, slots]
    return changed
