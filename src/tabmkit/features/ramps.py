"""Ramps: how constrained columns reach the prediction without passing through the network."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise, product
from statistics import NormalDist
from typing import Self

import numpy as np

from tabmkit.features.feature import Feature, Learnt, Stored, Take, Training
from tabmkit.features.numbers import LEAST_SHARE_BEYOND, TRANSFORMS
from tabmkit.features.screening import residual
from tabmkit.tables.kinds.base import Graph
from tabmkit.tables.schema import Schema
from tabmkit.tables.typed import HUGE, TypedTable

# Knots lie at these quantiles, closer together in the tails, where values are far apart.
LEVELS = [0, *map(NormalDist().cdf, np.linspace(-2.5, 2.5, 23)), 1]
# Products grow with the square of the columns and of their ranges. Up to this many columns: the
# quantiles that bound the ranges. More columns get no products.
PAIR_LEVELS = {3: [0.02, 1 / 3, 2 / 3, 0.98], 8: [0.05, 0.95]}
ROWS_PER_LINE = 20  # at least, in an update's new range
# A jump gets a line of its own if that explains this many times what a random input would.
MOST_JUMPS, LEAST_TIMES_CHANCE, MOST_ROWS_FOR_JUMPS = 8, 16, 30_000


@dataclass(frozen=True)
class Lines(Feature):
    """Ramps of one number, or of two. Each is a line in the one, or a product of a line in each.

    A line is straight between two values of its number, level beyond them, and 0 for NaN.
    """

    name = "ramps"
    gives = "ramps"

    # float64 (columns, 4, ramps): the lower and the upper value, then the line's at each
    points: np.ndarray

    @classmethod
    def fit(cls, training: Training) -> Iterator[Learnt]:
        columns, signs = {}, training.directions
        for at in signs:
            ordered = _ordered(training.table.numbers[:, at])
            if len(ordered) and ordered[0] < ordered[-1]:
                columns[at] = ordered
                lines = _single(ordered, signs[at]) + _jumps(training, at, ordered, signs[at])
                yield Learnt(cls((at,), np.transpose(lines)[None]))
        levels = next((PAIR_LEVELS[most] for most in PAIR_LEVELS if len(columns) <= most), [])
        # Lines that go from 0 to 1 in the direction in which the prediction rises.
        steps = {
            at: [(*ends, *(0, 1)[:: signs[at]]) for ends in _ranges(ordered, levels)]
            for at, ordered in columns.items()
        }
        for a, b in combinations(filter(steps.get, steps), 2):
            yield Learnt(cls((a, b), np.transpose([*_products(steps[a], steps[b])], (1, 2, 0))))

    @property
    def width(self) -> int:
        return self.points.shape[2]

    def transform(self, table: TypedTable) -> np.ndarray:
        return Ramps([self]).transform(table)

    def widened(self, training: Training) -> Learnt:
        """A number's new range gets lines of its own, which are 0 in the old range."""
        if len(self.columns) > 1:
            return Learnt(self)
        (column,), (lows, highs, starts, ends) = self.columns, self.points[0]
        low, high, sign = lows.min(), highs.max(), int(np.sign(np.sum(ends - starts)))
        ordered = _ordered(np.append(training.table.numbers[:, column], [low, high]))
        curve, lines = TRANSFORMS["robust"](ordered), []
        for end, beyond in (low, ordered[ordered < low]), (high, ordered[ordered > high]):
            if len(beyond) < max(LEAST_SHARE_BEYOND * len(training.table), 1):
                continue
            n_lines = int(np.ceil(len(LEVELS) * len(beyond) / len(ordered)))
            levels = np.linspace(0, 1, min(n_lines, 1 + len(beyond) // ROWS_PER_LINE) + 1)
            for a, b in _ranges(np.sort(np.append(beyond, end)), levels):
                lines.append((a, b, 0.0, sign * np.ptp(np.interp([a, b], *curve))))
        lines += [
            (a, b, 0, end - start)
            for a, b, start, end in _jumps(training, column, ordered, sign)
            if a >= high or b <= low
        ]
        lines = [(a, b, -rise, 0) if b <= low else (a, b, 0, rise) for a, b, _, rise in lines]
        if not lines:
            return Learnt(self)
        return Learnt(Lines(self.columns, np.dstack([self.points, np.transpose(lines)[None]])))

    def to_stored(self) -> Stored:
        pieces = {"columns": np.array(self.columns), "points": self.points}
        return (len(self.columns), self.width), pieces

    @classmethod
    def from_stored(cls, take: Take, index: list[int]) -> Self:
        n, width = index
        return cls(tuple(take("columns", n).tolist()), take("points", n, 4, width))

    def is_sound(self, schema: Schema) -> bool:
        return bool((self.points[:, 0] < self.points[:, 1]).all())

    def to_onnx(self, g: Graph, values: list[str]) -> str:
        lines = []
        for column, (low, high, start, end) in zip(self.columns, self.points, strict=True):
            x = g.stack([values[column]])
            share = g("Div", g("Sub", g("Min", g("Max", x, low), high), low), high - low)
            line = g("Add", g("Mul", share, end - start), start)
            lines.append(g("Where", g("IsNaN", x), 0.0, line))
        return g("Mul", *lines) if len(lines) > 1 else lines[0]


class Ramps:
    """All of an encoder's ramps, computed at once."""

    def __init__(self, block: Sequence[Lines] = ()) -> None:
        # Each ramp's first line, and then the second lines of those that have one.
        lines = [(b, at) for at in (0, 1) for b in block if at < len(b.columns)]
        self.columns = np.array([b.columns[at] for b, at in lines for _ in range(b.width)], int)
        self.points = np.hstack([np.empty((4, 0)), *(b.points[at] for b, at in lines)])
        is_product = [len(b.columns) > 1 for b in block for _ in range(b.width)]
        self.products = np.flatnonzero(is_product)

    def __len__(self) -> int:
        return len(self.columns) - len(self.products)

    def transform(self, table: TypedTable) -> np.ndarray:
        """float64 (rows, ramps)"""
        return self.multiplied(self.lines(table))

    def lines(self, table: TypedTable) -> np.ndarray:
        x, (low, high, start, end) = table.numbers[:, self.columns], self.points
        lines = start + (x.clip(low, high) - low) / (high - low) * (end - start)
        lines[np.isnan(x)] = 0
        return lines

    def multiplied(self, lines: np.ndarray) -> np.ndarray:
        ramps = lines[..., : len(self)].copy()
        ramps[..., self.products] *= lines[..., len(self) :]
        return ramps


Line = tuple[float, ...]  # as in `Lines.points`


def _ordered(values: np.ndarray) -> np.ndarray:
    return np.sort(values[np.abs(values) < HUGE])


def _ranges(ordered: np.ndarray, levels: Iterable[float]) -> list[tuple[float, float]]:
    return list(pairwise(np.unique([ordered[round(q * (len(ordered) - 1))] for q in levels])))


def _single(ordered: np.ndarray, sign: int) -> list[Line]:
    """Together they follow the column's robust scaling, which has unit variance."""
    lines: list[Line] = []
    curve = TRANSFORMS["robust"](ordered)
    for ends in _ranges(ordered, LEVELS):
        rise = sign * np.ptp(np.interp(ends, *curve))
        # With a mean of zero, a ramp's slope can change without moving the average prediction.
        start = -rise * np.interp(ordered, ends, (0, 1)).mean()
        lines.append((*ends, start, start + rise))
    return lines


def _jumps(training: Training, column: int, ordered: np.ndarray, sign: int) -> list[Line]:
    """Lines between neighbouring values where the target jumps, which wider lines would smear."""
    rows = np.flatnonzero(np.abs(training.table.numbers[:, column]) < HUGE)
    rows = np.random.default_rng(training.seed).permutation(rows)[:MOST_ROWS_FOR_JUMPS]
    if len(rows) < 2 * ROWS_PER_LINE:
        return []
    rows = rows[training.table.numbers[rows, column].argsort()]
    is_class, table = training.y.ndim == 1, training.table.take(rows)
    signal = training.signal(np.array([int(is_class)])).take(rows)
    others = [at for at in training.spans if at != column]
    x, y = table.numbers[:, column], sign * residual(table, signal, others).values[:, 0]
    root = np.sqrt(np.ones(len(x)) if signal.weights is None else signal.weights.astype(float))
    # What the lines so far can express, orthonormal under the weights.
    lines = [np.ones(len(x)), *(np.interp(x, ends, (0, 1)) for ends in _ranges(ordered, LEVELS))]
    basis = np.linalg.qr(np.transpose(lines) * root[:, None])[0]
    cuts = ROWS_PER_LINE // 2 + np.flatnonzero(
        np.diff(x[ROWS_PER_LINE // 2 - 1 : 1 - ROWS_PER_LINE // 2])
    )

    def above(values: np.ndarray) -> np.ndarray:
        """Each cut's product with these."""
        return np.cumsum((values.T * root).T[::-1], 0)[::-1][cuts]

    found: list[Line] = []
    while len(cuts) and len(found) < MOST_JUMPS:
        left = y * root - basis @ (basis.T @ (y * root))
        novelty = (above(root) - np.square(above(basis)).sum(1)).clip(0.1)
        sizes = above(left) / novelty
        best = np.argmax(gains := sizes.clip(0) ** 2 * novelty)
        # Against the noise nearby, since a cut's novelty lies in the rows around it.
        step = (x >= x[cuts[best]]) * root
        step -= basis @ (basis.T @ step)
        noise = np.square(step * (left - sizes[best] * step)).sum() / novelty[best]
        if gains[best] <= LEAST_TIMES_CHANCE * noise + 1e-9:
            break
        basis = np.column_stack([basis, step / np.linalg.norm(step)])
        # In the outputs' units, so that a slope near 1 gives the jump.
        rise = sign * sizes[best] / (max(signal.values.var(), 0.05) if is_class else 1)
        start = -rise * (1 - cuts[best] / len(x))
        found.append((x[cuts[best] - 1], x[cuts[best]], start, start + rise))
    return found


def _products(first: list[Line], second: list[Line]) -> Iterator[tuple[Line, Line]]:
    """u v is high if both are, and (u - 1)(1 - v) if either is. Each rises with u and with v."""
    share = (len(first) * len(second)) ** -0.5
    for u, (low, high, start, end) in product(first, second):
        yield u, (low, high, share * start, share * end)
        yield (*u[:2], u[2] - 1, u[3] - 1), (low, high, share * end, share * start)
