"""What explanations compare a row with: a few weighted centres of clusters of embedded rows.

A centre is the mean of its rows as each network's first block reads them, so a model holds no row.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tabmkit.network.forward import Forward, apply
from tabmkit.network.spec import Layer
from tabmkit.objectives.objective import LOG
from tabmkit.runtime.ensemble import head_of
from tabmkit.runtime.mixing import Mixer
from tabmkit.runtime.model import AnyModel, Background, Model
from tabmkit.runtime.pipeline import Pipeline, Points
from tabmkit.tables import TypedTable

N_CENTRES, MOST_CENTRES = 24, 64
# The sample has a quarter of the rows, within these limits, or fewer if they embed as more values.
SAMPLE_ROWS, SAMPLE_VALUES = (1024, 4096), 2**25
LEAST_SWAPS_PER_COLUMN, SWAPS_AT_ONCE, N_DIRECTIONS = 16, 256, 16
RARE, MOST_PREDICTED_ROWS, MOST_PREDICTED_VALUES = 30, 2**14, 2**19

MISSING = (
    "This model holds no background, which explanations need. Give it some rows like those "
    "of training: model.with_background(X) in Python, or --background FILE on the command line."
)


class Embedded:
    """A pipeline cut in two: from typed rows to `Points`, and from those to its members' outputs.

    A point's terms are its ramps' lines, then its offset and its exposure. Each line is divided
    by its rise, so that centres stay true when calibration rescales the ramps.

    `inputs` and `terms` say what comes from each of the used columns. An input that two columns
    give belongs half to each, and for contrasts `mixer` corrects that.
    """

    def __init__(self, model: Model, part: Pipeline) -> None:
        self.part, self.schema, self.objective = part, model.schema, model.objective
        self.forward, self.head = Forward(part.network), head_of(part, self.objective)
        self.multiplies = self.schema.offsets.multiplies(self.objective.link == LOG)
        self.ramps = part.encoder.ramps
        self.rises = self.ramps.points[3] - self.ramps.points[2]

        schema, encoder, width = model.schema, part.encoder, part.network.spec.embedding.width
        used = (np.cumsum([column.kind != "ignored" for column in schema.columns]) - 1).tolist()
        sources = [each for each in encoder.sources(schema, "numeric") for _ in range(width)]
        sources += encoder.sources(schema, "one_hot")
        self.shares = np.array([1 / len(each) for each in sources], np.float32)
        positions: list[list[int]] = [[] for _ in schema.used]
        for position, columns in enumerate(sources):
            for at in columns:
                positions[used[at]].append(position)
        self.inputs = [np.array(each, np.intp) for each in positions]
        self.mixer = Mixer(schema, part) if encoder.blocks["contrasts"] else None
        owners = {slot: at for at, column in enumerate(schema.used) for slot in column.numbers}
        of_terms = [owners[slot] for slot in self.ramps.columns]
        for column in schema.offsets.offset, schema.offsets.exposure:
            of_terms.append(owners[column.numbers[0]] if column else -1)
        self.terms = np.equal.outer(np.arange(len(schema.used)), of_terms) * 1.0
        if trend := schema.trend:
            named = [at for at, c in enumerate(schema.used) if {*c.codes} & {*trend.columns}]
            self.terms[owners[trend.time], -2] = 1
            self.terms[named or owners[trend.time], -1] = 1 / max(len(named), 1)

    def points(self, table: TypedTable) -> Points:
        inputs = self.part.encoder.transform(table)
        terms = np.ones((len(table), len(self.rises) + 2))
        terms[:, :-2] = self.ramps.lines(table) / np.where(self.rises, self.rises, 1)
        terms[:, -2:] = self.schema.offsets.terms(table)
        return Points(self.forward.first_inputs(*inputs), terms, inputs.numeric)

    def first(self, points: Points) -> np.ndarray:
        """The first block before its ReLU, (k, rows, width)."""
        return apply(self.forward.layers[0], points.inputs[None])

    def step(self, column: int, moved: np.ndarray) -> np.ndarray:
        """What a change of one column's inputs (rows, its inputs) adds to `first`."""
        (weight, _, r, s), own = self.forward.layers[0], self.inputs[column]
        r = None if r is None else r[:, own]
        layer = Layer(weight[..., own, :], np.zeros(1, np.float32), r, s)
        return apply(layer, moved[None] * self.shares[own])

    def layers(self, first: np.ndarray) -> list[np.ndarray]:
        """Each block before its ReLU, and then the network's outputs."""
        found = [first]
        for layer in self.forward.layers[1:]:
            found.append(apply(layer, np.maximum(found[-1], 0)))
        return found

    def raw(self, outputs: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """What the link reads, float64 (k, rows, outputs). Only a classifier's holds the offset."""
        if not (self.head.n_ramps or self.schema.offsets):
            return outputs.astype(np.float64)
        shift = terms[:, -2:-1] * self.objective.has_classes
        ramps = self.ramps.multiplied(terms[:, :-2] * self.rises)
        raw = self.head.combine(outputs.swapaxes(0, 1), self.head.terms(shift, ramps))
        return raw.swapaxes(0, 1)

    def predict(self, first: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """This pipeline's share of the prediction, (rows, outputs)."""
        part, raw = self.part, self.raw(self.layers(first)[-1], terms)
        values = self.objective.predict(raw, part.target_offset, part.target_scale)
        if self.multiplies:
            values = values * np.exp(terms[:, -2:-1]) * terms[:, -1:]
        elif not self.objective.has_classes:
            values = values + (terms[:, -2:-1] + (terms[:, -1:] - 1))
        return np.tensordot(part.member_weights, values, 1)


def average(views: Sequence[Embedded], points: Sequence[Points]) -> np.ndarray:
    """The model's prediction (rows, outputs), from each pipeline's points."""
    pairs = zip(views, points, strict=True)
    return np.sum([view.predict(view.first(each), each.terms) for view, each in pairs], axis=0)


def fitted(model: Any, dataset: Any) -> Any:
    """A `Predictor` with the background of the `Dataset` that it was fitted on."""
    rows = dataset.sample
    table, y, groups = rows.table, rows.y, rows.groups
    weights = np.ones(len(y)) if rows.weights is None else rows.weights
    if (by_class := dataset.class_weights) is not None:  # They do not say how common a row is.
        weights = weights / np.where(by_class, by_class, 1)[y]
    if _rarity(y, weights / weights.sum()).max() > RARE:
        # Rows that are nearly of a rare class carry much of its probability, and y hides them.
        most = max(MOST_PREDICTED_VALUES // len(model.parts[0].target_scale), SAMPLE_ROWS[0])
        most = min(most, MOST_PREDICTED_ROWS if model.target.n_choices else 2 * SAMPLE_ROWS[1])
        kept, weights = _sample(y, weights, most)
        table, groups = table.take(kept), None if groups is None else groups[kept]
        y = model.average_output(table)
    return with_centres(model, table, y, weights, groups)


def with_centres(
    model: AnyModel,
    table: TypedTable,
    y: np.ndarray,
    weights: np.ndarray | None = None,
    groups: np.ndarray | None = None,
    most: int | None = None,
) -> AnyModel:
    """`y`, the targets or the predictions, only shows which rows are unusual."""
    views = [Embedded(model, part) for part in model.parts]
    width = sum(spec.d_in + spec.k * spec.d_block for spec in (v.forward.spec for v in views))
    n_rows = min(int(np.clip(len(y) // 4, *SAMPLE_ROWS)), max(SAMPLE_VALUES // width, 256))
    rows, weights = _sample(y, np.ones(len(y)) if weights is None else weights, n_rows)
    table = table.take(rows)
    points, outputs = [view.points(table) for view in views], model.average_output(table)

    units = np.unique(rows if groups is None else groups[rows], return_inverse=True)[1]
    floor = model.min_support
    is_supported = bool(units.max() + 1 >= floor)
    capped = _capped(weights, units, floor) if is_supported else weights
    most = most or min(max(N_CENTRES, 2 * outputs.shape[1]), MOST_CENTRES)
    clusters = _clusters(_space(model, points[0], outputs, weights), capped, units, floor, most)
    means = [(cluster, capped[cluster] / capped[cluster].sum()) for cluster in clusters]
    centres = [
        Points(*(np.array([shares @ a[own] for own, shares in means], a.dtype) for a in each))
        for each in points
    ]
    sizes = np.array([weights[cluster].sum() for cluster in clusters])
    background = Background(
        _balanced(sizes, _standard(average(views, centres), outputs, weights)),
        _importances(model, table, list(zip(views, points, strict=True)), weights),
        is_supported,
    )
    parts = tuple(replace(p, centres=c) for p, c in zip(model.parts, centres, strict=True))
    return replace(model, parts=parts, background=background)


def _standard(values: np.ndarray, among: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """In standard deviations from the mean of `among`, for weights that sum to 1."""
    mean = among[0] + weights @ (among - among[0])
    spread = np.sqrt(weights @ np.square(among - mean))
    return (values - mean) / np.where(spread, spread, 1)


def _rarity(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One over the share of a row's class, or about the square of its values' deviation."""
    if y.ndim == 1:
        return 1 / np.where(shares := np.bincount(y, weights), shares, 1)[y]
    y = np.nan_to_num(y)  # a missing label
    return 1 + np.square(_standard(y, y, weights)).mean(axis=1)


def _sample(y: np.ndarray, weights: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows, and the shares of the table that they stand for. Rare classes and extreme values are
    drawn more often and weigh less, so that none that matters is missed."""
    rows, weights = np.flatnonzero(weights), weights / weights.sum(dtype=np.float64)
    if len(rows) <= n_rows:
        return rows, weights[rows]
    chances = 1 / len(rows) + 2 * (each := (weights * _rarity(y, weights))[rows]) / each.sum()
    order = np.random.default_rng(0).permutation(len(rows))
    order = order[np.argsort(y[rows[order]].reshape(len(rows), -1)[:, 0], stable=True)]
    ends = chances[order].cumsum()
    drawn = order[ends.searchsorted((np.arange(n_rows) + 0.5) * ends[-1] / n_rows)]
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


def _space(model: Model, points: Points, outputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Rows are near if the first member reads them alike, and the model predicts alike for them."""
    member = model.parts[0].network.with_members(np.arange(1))
    hidden, shares = apply(member.layers()[0], points.inputs[None])[0], weights.astype(np.float32)
    variances = shares @ np.square(hidden - shares @ hidden)
    widest = np.argsort(-variances)[:N_DIRECTIONS]
    hidden = hidden[:, widest] / (np.sqrt(variances[widest].sum()) or 1)
    return np.hstack([hidden, _standard(outputs, outputs, weights) / 2])


def _clusters(
    space: np.ndarray, weights: np.ndarray, units: np.ndarray, floor: int, most: int
) -> list[np.ndarray]:
    """Cuts the cluster that gains most across its main axis, again and again."""
    has_groups = units.max() + 1 < len(units)

    def are_supported(rows: np.ndarray) -> np.ndarray:
        """For the first row, the first two, and so on, short of all."""
        is_first, held = np.ones(len(rows), bool), weights[rows]
        if has_groups:  # `held` becomes the weight of each row's group so far
            order = np.argsort(units[rows], stable=True)
            starts, sums = np.diff(units[rows[order]], prepend=-1) > 0, held[order].cumsum()
            before = np.maximum.accumulate((sums - held[order]) * starts)
            is_first[order], held[order] = starts, sums - before
        largest = np.maximum.accumulate(held) / weights[rows].cumsum()
        return ((is_first.cumsum() >= floor) & (largest < _largest_share(floor) + 1e-9))[:-1]

    def best_cut(rows: np.ndarray) -> tuple[float, np.ndarray, int]:
        x, own = space[rows], weights[rows]
        x -= own @ x / own.sum()
        along = x @ np.linalg.eigh((x.T * own) @ x)[1][:, -1]
        order = np.argsort(along)
        rows, along, own = rows[order], along[order], own[order]
        left, right = own.cumsum()[:-1], own[::-1].cumsum()[-2::-1]
        gains = np.square((own * along).cumsum()[:-1]) * (1 / left + 1 / right)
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
        if np.ptp(errors @ step) < 1e-6:
            break
    return weights


def _importances(
    model: Model, table: TypedTable, embedded: list[tuple[Embedded, Points]], weights: np.ndarray
) -> np.ndarray:
    """The root mean square move of a prediction when a column takes another row's cell.

    Only swaps that change something are predicted, so a rare flag gets its fair number.
    """
    used, texts = model.schema.used, table.text_checksums()
    sizes = np.zeros(len(model.schema.columns))
    if not used:
        return sizes
    n_pairs = 2 * max(len(weights), SAMPLE_ROWS[0])
    n_swaps = max(n_pairs // len(used), LEAST_SWAPS_PER_COLUMN)
    pairs = np.random.default_rng(0).integers(len(weights), size=(2, n_pairs))
    pair_weights, swaps = weights[pairs].prod(axis=0), []
    for at, c in enumerate(used):
        cells = np.hstack([table.numbers[:, c.numbers], table.codes[:, c.codes], texts[:, c.texts]])
        own, others = cells.view(np.int64)[pairs]  # as bits, so that two gaps are the same
        differs = (own != others).any(axis=1)
        tried = np.flatnonzero(differs)[:n_swaps]
        # The swaps that are tried stand for all that differ.
        shares = pair_weights[tried] / pair_weights[tried].sum() * (pair_weights @ differs)
        swaps.append((np.full(len(tried), at), tried, shares))
    columns, tried, shares = map(np.concatenate, zip(*swaps, strict=True))
    moves = sum(_moves(*each, table, columns, pairs[::-1, tried]) for each in embedded)
    scale = np.where(scale := model.parts[0].target_scale, scale, 1)
    squares = np.bincount(columns, shares * np.square(moves / scale).sum(axis=1), len(used))
    is_used = [column.kind != "ignored" for column in model.schema.columns]
    sizes[is_used] = np.sqrt(squares / pair_weights.sum())
    return sizes


def _moves(
    view: Embedded, points: Points, table: TypedTable, columns: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    """Of one pipeline's share of the prediction, if each row takes its donor's cell in a column."""
    donors, rows = pairs
    distinct, places = np.unique(rows, return_inverse=True)
    unchanged = Points(*(array[distinct] for array in points))
    first = view.first(unchanged)
    moves = -view.predict(first, unchanged.terms)[places]
    for start in range(0, len(rows), SWAPS_AT_ONCE):
        tile = slice(start, start + SWAPS_AT_ONCE)
        swapped, own = first[:, places[tile]], columns[tile]
        for column in np.unique(own):
            at = slice(*own.searchsorted([column, column + 1]))
            new, old = points.inputs[pairs[:, tile][:, at, None], view.inputs[column]]
            swapped[:, at] += view.step(column, new - old)
        if mixer := view.mixer:
            halfway = points.inputs[pairs[:, tile, None, None], mixer.inputs].mean(axis=0)
            is_swapped = own[:, None, None] == np.arange(len(view.inputs))
            mixed = mixer.mixed(*table.numbers[pairs[:, tile]])
            swapped += mixer.steps(mixed, halfway, is_swapped)[:, :, 0]
        terms = np.where(view.terms[own], points.terms[donors[tile]], points.terms[rows[tile]])
        moves[tile] += view.predict(swapped, terms)
    return moves
