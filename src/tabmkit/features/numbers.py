"""Curves: a number with more than two values, as one numeric input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tabmkit.features.feature import Feature, Learnt, Stored, Take, Training
from tabmkit.tables.kinds.base import Graph
from tabmkit.tables.schema import Schema
from tabmkit.tables.typed import HUGE, TypedTable

# Where the normal quantiles are cut off, as in scikit-learn's QuantileTransformer.
TAIL = 1e-7
ROBUST_SAMPLE = 4096
INNER_KNOTS = np.linspace(0, 1, 128)[1:-1]  # of "robust", as shares of its range
# Each of these steps in rank rises by this share, at least, of what it would for uniform values.
RANK_STEPS, LEAST_RISE = np.linspace(0, 1, 33), 0.15
# "standard" and "none" stay linear for this many training ranges beyond either end.
LINEAR_REACH = 100
# A curve is lengthened if this share of the rows lies beyond it, as later dates do.
LEAST_SHARE_BEYOND = 0.01


@dataclass(frozen=True)
class Curve(Feature):
    """Straight lines between knots, constant beyond the ends."""

    name = "curves"
    width = 1

    knots: np.ndarray  # float64, strictly increasing, at least two
    values: np.ndarray  # float64, one per knot
    if_missing: float = 0.0

    @classmethod
    def fit(cls, training: Training) -> Iterator[Learnt]:
        for column in (at for at, span in training.spans.items() if span.n_values > 2):
            transform = training.settings.numerical_transform
            yield Learnt(cls.through(training.numbers(column), column, transform))

    @classmethod
    def through(cls, x: np.ndarray, column: int, transform: str) -> Self:
        """For values that are not all alike."""
        ordered = np.sort(x)
        ordered = ordered[: np.searchsorted(ordered, np.inf)]
        finite = _without_infinity(ordered)
        knots, values = TRANSFORMS[transform](finite)
        if finite is not ordered:
            # The curve ends where the infinite cells were put, so that they stay there.
            inside = np.unique(knots.clip(finite[0], finite[-1]))
            knots, values = inside, np.interp(inside, knots, values)
        return cls((column,), knots, values)

    @property
    def landmarks(self) -> Sequence[float]:
        return self.knots[0], self.knots[0] / 2 + self.knots[-1] / 2, self.knots[-1]

    def transform(self, table: TypedTable) -> np.ndarray:
        return self.at(table.numbers[:, self.columns[0]])

    def at(self, x: np.ndarray) -> np.ndarray:
        curved = np.interp(x, self.knots, self.values)
        curved[np.isnan(x)] = self.if_missing
        return curved[:, None]

    def widened(self, training: Training) -> Learnt:
        """It goes on at its mean slope, but rises by no more than it has so far."""
        if (trend := training.schema.trend) and self.columns == (trend.time,):
            return Learnt(self)  # The latest rows share one value, which a few cannot sway.
        x, knots, values = training.table.numbers[:, self.columns[0]], self.knots, self.values
        x, span, rise = x[np.abs(x) < HUGE], knots[-1] - knots[0], values[-1] - values[0]
        for end, sign in (-1, 1), (0, -1):
            distances = sign * (x - knots[end])
            if np.count_nonzero(distances > 0) >= max(LEAST_SHARE_BEYOND * len(x), 1):
                # Half by size and half by rank, so that a far value does not squeeze the others.
                ranks = np.linspace(0, 1, 9)[1:]
                more = np.quantile(x[distances > 0], ranks[::sign], method="nearest")
                reach = sign * (more - knots[end])
                heights = min(reach[-1] / span, 1) * rise * (ranks + reach / reach[-1]) / 2
                knots, first = np.unique(np.append(knots, more), return_index=True)
                values = np.append(values, values[end] + sign * heights)[first]
        return Learnt(self if knots is self.knots else replace(self, knots=knots, values=values))

    def to_stored(self) -> Stored:
        pieces = {"knots": self.knots, "values": self.values}
        return (*self.columns, len(self.knots)), pieces | {"if_missing": np.array(self.if_missing)}

    @classmethod
    def from_stored(cls, take: Take, index: list[int]) -> Self:
        column, n = index
        return cls((column,), take("knots", n), take("values", n), float(take("if_missing")))

    def is_sound(self, schema: Schema) -> bool:
        return len(self.knots) > 1 and bool((np.diff(self.knots) > 0).all())

    def add_to_core(self, core: Any) -> bool:
        core.add_curve(self.columns, self.knots, self.values, self.if_missing, 0.0)
        return True

    @classmethod
    def block_to_onnx(cls, g: Graph, block: Sequence[Self], values: list[str]) -> str:
        raw = g.stack([values[curve.columns[0]] for curve in block])
        is_missing = g("IsNaN", raw)
        low, high = np.array([curve.knots[[0, -1]] for curve in block]).T
        x = g("Min", g("Max", g("Where", is_missing, low, raw), low), high)
        starts = np.cumsum([0, *(len(curve.knots) for curve in block[:-1])])
        at = g("Add", g.search([curve.knots[1:] for curve in block], x), starts)
        # Every knot, the value there and the slope after it, one curve after another.
        segments = np.hstack(
            [[c.knots, c.values, np.append(np.diff(c.values) / np.diff(c.knots), 0)] for c in block]
        )
        knot, value, slope = (g("Gather", each, at) for each in segments)
        curved = g("Add", g("Mul", slope, g("Sub", x, knot)), value)
        if_missing = np.array([curve.if_missing for curve in block], np.float64)
        return g.cast(g("Where", is_missing, if_missing, curved), np.float32)


def _without_infinity(ordered: np.ndarray) -> np.ndarray:
    """Infinite cells move to just beyond the finite ones, so that they flatten no scale."""
    if ordered[0] != -HUGE and ordered[-1] != HUGE:
        return ordered
    finite = ordered[np.abs(ordered) != HUGE]
    if len(finite) == 0:
        return ordered
    margin = finite[-1] - finite[0] or abs(finite[0]) or 1.0
    return ordered.clip(finite[0] - margin, finite[-1] + margin)


def _normal_quantiles(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The paper's transform. A tied value maps to the middle of its ranks, which is where the
    paper's noise puts it too, but with no cliff on either side."""
    from scipy.special import ndtr, ndtri  # which prediction does without

    levels = np.linspace(0, 1, max(min(len(ordered) // 30, 1000), 10))
    position = levels * (len(ordered) - 1)
    below, above = ordered[np.floor(position).astype(int)], ordered[np.ceil(position).astype(int)]
    knots, tie = np.unique(below + (above - below) * (position % 1), return_inverse=True)
    levels = np.bincount(tie, levels) / np.bincount(tie)
    # The normal quantile bends sharply in the tails, so straight lines need more knots there.
    tails = np.interp(ndtr(np.linspace(-5, 5, 51)), levels, knots)
    dense = np.union1d(knots, tails)
    return dense, ndtri(np.interp(dense, knots, levels).clip(TAIL, 1 - TAIL))


def _robust(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Linear in the bulk of the values and logarithmic in the tails, with unit variance."""
    sample = ordered
    if len(ordered) > ROBUST_SAMPLE:
        sample = ordered[np.linspace(0, len(ordered) - 1, ROBUST_SAMPLE).round().astype(int)]
    median = sample[len(sample) // 2]
    distances = np.sort(np.abs(sample[sample != median] - median))
    scale = 1.5 * (distances[(len(distances) - 1) // 2] + distances[len(distances) // 2])
    ends = sample[[0, -1]]
    low, high = np.arcsinh((ends - median) / scale)
    inner = median + scale * np.sinh(low + (high - low) * INNER_KNOTS)
    knots = np.concatenate([ends[:1], inner[(ends[0] < inner) & (inner < ends[1])], ends[1:]])
    knots = knots[np.append(True, knots[1:] > knots[:-1])]
    curved = np.arcsinh((knots - median) / scale)
    curved /= np.interp(sample, knots, curved).std()
    return _spread_out(sample, knots, curved)


def _spread_out(
    sample: np.ndarray, knots: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Steepens a curve where it puts many different values on one point, as it does beside a
    common code such as -99999, or in a column that spans many orders of magnitude."""
    marks = sample[(RANK_STEPS * (len(sample) - 1)).round().astype(int)]
    marks, tie = np.unique(marks, return_inverse=True)
    ranks = np.bincount(tie, RANK_STEPS) / np.bincount(tie)
    lacking = LEAST_RISE * np.sqrt(12) * np.diff(ranks) - np.diff(np.interp(marks, knots, values))
    if not (lacking > 0).any():
        return knots, values
    dense = np.union1d(knots, marks)
    values = np.interp(dense, knots, values)
    values += np.interp(dense, marks, np.append(0, lacking.clip(0).cumsum()))
    curved = np.interp(sample, dense, values)
    return dense, (values - curved[len(sample) // 2]) / curved.std()


def _identity(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    reach = LINEAR_REACH * (ordered[-1] - ordered[0])
    knots = np.array([ordered[0] - reach, ordered[-1] + reach])
    return knots, knots


def _standard(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    knots, _ = _identity(ordered)
    low, width = ordered[0], ordered[-1] - ordered[0]
    unit = (ordered - low) / width
    return knots, ((knots - low) / width - unit.mean()) / unit.std()


TRANSFORMS = {
    "quantile": _normal_quantiles,
    "robust": _robust,
    "standard": _standard,
    "none": _identity,
}
