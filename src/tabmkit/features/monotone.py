"""Learning the `Ramps` of constrained columns from training rows."""

from collections.abc import Iterable, Mapping
from itertools import combinations, pairwise, product
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from tabmkit.features.numbers import TRANSFORMS
from tabmkit.features.ramps import Lines, Ramps
from tabmkit.tables.typed import HUGE, TypedTable

# Knots lie at these quantiles, closer together in the tails, where values are far apart.
LEVELS = np.array([0, *ndtr(np.linspace(-2.5, 2.5, 23)), 1])
# Products grow with the square of the columns and of their ranges. Up to this many columns: the
# quantiles that bound the ranges. More columns get no products.
PAIR_LEVELS = {3: [0.02, 1 / 3, 2 / 3, 0.98], 8: [0.05, 0.95]}


class _Line(NamedTuple):
    slot: int
    low: float
    high: float
    start: float
    end: float


def fit_ramps(table: TypedTable, directions: Mapping[int, int]) -> Ramps:
    """`directions` gives 1 or -1 for each constrained number."""
    columns = {}
    for slot in directions:
        values = table.numbers[:, slot]
        ordered = np.sort(values[np.abs(values) < HUGE])
        if len(ordered) and ordered[0] < ordered[-1]:
            columns[slot] = ordered
    single = [line for slot in columns for line in _single(slot, columns[slot], directions[slot])]
    levels = next((PAIR_LEVELS[most] for most in PAIR_LEVELS if len(columns) <= most), [])
    steps = [_steps(slot, columns[slot], directions[slot], levels) for slot in columns]
    pairs = [pair for a, b in combinations(steps, 2) for pair in _products(a, b)]
    return Ramps(_lines(single), _lines(a for a, _ in pairs), _lines(b for _, b in pairs))


def _ranges(ordered: np.ndarray, levels: Iterable[float]) -> list[tuple[float, float]]:
    return list(pairwise(np.unique([ordered[round(q * (len(ordered) - 1))] for q in levels])))


def _single(slot: int, ordered: np.ndarray, sign: int) -> list[_Line]:
    """Together they follow the column's robust scaling, which has unit variance."""
    lines, curve = [], TRANSFORMS["robust"](ordered)
    for ends in _ranges(ordered, LEVELS):
        rise = sign * np.ptp(np.interp(ends, *curve))
        # With a mean of zero, a ramp's slope can change without moving the average prediction.
        start = -rise * np.interp(ordered, ends, (0, 1)).mean()
        lines.append(_Line(slot, *ends, start, start + rise))
    return lines


def _steps(slot: int, ordered: np.ndarray, sign: int, levels: list[float]) -> list[_Line]:
    """Lines that go from 0 to 1 in the direction in which the prediction rises."""
    return [_Line(slot, *ends, *(0, 1)[::sign]) for ends in _ranges(ordered, levels)]


def _products(first: list[_Line], second: list[_Line]) -> Iterable[tuple[_Line, _Line]]:
    """u v is high if both are, and (u - 1)(1 - v) if either is. Each rises with u and with v."""
    for u, v in product(first, second):
        share = (len(first) * len(second)) ** -0.5
        yield u, v._replace(start=share * v.start, end=share * v.end)
        below = u._replace(start=u.start - 1, end=u.end - 1)
        yield below, v._replace(start=share * v.end, end=share * v.start)


def _lines(lines: Iterable[_Line]) -> Lines:
    fields = np.array([*lines], np.float64).reshape(-1, 5).T
    return Lines(fields[0].astype(np.int64), fields[1:].copy())
