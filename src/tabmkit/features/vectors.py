"""Projections: a vector as its main directions, and ridge regressions on all of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tabmkit.features.feature import (
    Feature,
    Folds,
    Learnt,
    Stored,
    Take,
    Training,
    joined_scaling,
    scaled,
    scaled_in_onnx,
    scaling_of,
)
from tabmkit.features.text import MOST_SIGNAL_COLUMNS, N_FOLDS, N_PERIODS
from tabmkit.tables.kinds.base import Graph
from tabmkit.tables.schema import Schema
from tabmkit.tables.typed import TypedTable

MOST_COMPONENTS, ROWS_PER_COMPONENT = 32, 10
MOST_DIRECTIONS = 256  # that the regressions read
MOST_VALUES = 20_000_000  # a larger column is learnt from a sample of its rows
ROWS_FOR_CENTRE = 101
PENALTIES = np.logspace(-3, 4, 15)  # as multiples of the directions' mean sum of squares


@dataclass(frozen=True)
class Projection(Feature):
    """`columns` holds the vector's first place. A gap reads as the mean vector."""

    name = "projections"
    knows_targets = True

    mean: np.ndarray  # float64 (length)
    matrix: np.ndarray  # float32 (length, inputs): the regressions, then the components
    scaling: np.ndarray  # float32 (4, inputs); see `scaled`
    outputs: np.ndarray  # the class or target of each regression
    n_rows: int

    @classmethod
    def fit(cls, training: Training) -> Iterator[Learnt]:
        known = [each.columns[0] for each in training.known if isinstance(each, cls)]
        return filter(
            None, (_learn(training, at) for at in training.schema.vectors if at not in known)
        )

    @property
    def width(self) -> int:
        return self.matrix.shape[1]

    def transform(self, table: TypedTable) -> np.ndarray:
        return scaled(_centred(table, self.columns[0], self.mean) @ self.matrix, self.scaling)

    def widened(self, training: Training) -> Learnt:
        return _learn(training, self.columns[0], self) or Learnt(self)

    def to_stored(self) -> Stored:
        pieces = {name: getattr(self, name) for name in ("mean", "matrix", "scaling", "outputs")}
        return (*self.columns, *self.matrix.shape, len(self.outputs), self.n_rows), pieces

    @classmethod
    def from_stored(cls, take: Take, index: list[int]) -> Self:
        column, n, width, n_outputs, n_rows = index
        arrays = take("mean", n), take("matrix", n, width), take("scaling", 4, width)
        return cls((column,), *arrays, take("outputs", n_outputs), n_rows)

    def is_sound(self, schema: Schema) -> bool:
        return schema.vectors.get(self.columns[0]) == len(self.mean) and self.scaling[3].min() > 0

    def to_onnx(self, g: Graph, values: list[str]) -> str:
        flat = g("Concat", *values[self.columns[0] :][: len(self.mean)], axis=0)
        x = g("Sub", g("Transpose", g("Reshape", flat, [len(self.mean), -1])), self.mean)
        x = g.cast(g("Where", g("IsNaN", x), 0.0, x), np.float32)
        return scaled_in_onnx(g, g("MatMul", x, self.matrix), self.scaling)


def _centred(table: TypedTable, column: int, mean: np.ndarray) -> np.ndarray:
    x = (table.numbers[:, column : column + len(mean)] - mean).astype(np.float32)
    x[np.isnan(x[:, 0])] = 0
    return x


def _learn(training: Training, column: int, old: Projection | None = None) -> Learnt | None:
    """An `old` one keeps its components. Its regressions are fitted anew if these rows hold its
    own, and otherwise move by these rows' share. None if too few rows have a vector."""
    table, length = training.table, training.schema.vectors[column]
    outputs = old.outputs if old else training.outputs(MOST_SIGNAL_COLUMNS)
    signal, rng = training.signal(outputs), np.random.default_rng(training.seed)
    folds = Folds(signal, N_FOLDS, N_PERIODS, rng)
    sample = rng.permutation(np.flatnonzero(~np.isnan(table.numbers[:, column])))
    sample = sample[: MOST_VALUES // length]
    support = len(sample if signal.groups is None else np.unique(signal.groups[sample]))
    if len(sample) < ROWS_PER_COMPONENT or support < training.min_support:
        return None
    x = _drawn_in(table.numbers[sample, column : column + length])
    mean = old.mean if old else x.mean(0)
    x = (x - mean).astype(np.float32)
    directions = _directions(x, rng)
    n_before, n_outputs = training.left_out * old.n_rows if old else 0, len(outputs)
    n_components = min(
        MOST_COMPONENTS, len(sample) // ROWS_PER_COMPONENT, support // training.min_support
    )
    components = old.matrix[:, n_outputs:] if old else directions[:, :n_components]
    prior = old.matrix[:, :n_outputs] if old and n_before else np.zeros((length, n_outputs), "f4")
    z, y = (x @ directions).astype(np.float64), signal.values[sample] - x @ prior
    weights = np.ones(len(sample)) if signal.weights is None else signal.weights[sample]
    z, y = (each - np.average(each, 0, weights) for each in (z, y))
    z, y = z * np.sqrt(weights)[:, None], y * np.sqrt(weights)[:, None]
    penalty = _penalty(z, y) * np.eye(z.shape[1])

    def matrix(rows: np.ndarray) -> np.ndarray:
        slopes = directions @ np.linalg.solve(z[rows].T @ z[rows] + penalty, z[rows].T @ y[rows])
        slopes = prior + slopes * len(sample) / (len(sample) + n_before)
        return np.hstack([slopes, components], dtype=np.float32)

    features = folds.blinded(matrix, lambda m, rows: _centred(rows, column, mean) @ m, sample)

    def further(table: TypedTable, groups: Any, times: Any) -> np.ndarray:
        return scaled(features(table, *folds.place(groups, times)), scaling)

    own = features(table, *folds.own)
    scaling = scaling_of(own, 1e-30).astype(np.float32)
    # Faint directions stay faint, or the network would give their noise a strong one's weight.
    scaling[3, n_outputs:] = scaling[3, n_outputs:].max()
    if old and n_before:
        scaling = joined_scaling(old.scaling, scaling)
    whole = matrix(np.arange(len(sample)))
    projection = Projection((column,), mean, whole, scaling, outputs, round(len(sample) + n_before))
    return Learnt(projection, scaled(own, scaling), further)


def _drawn_in(x: np.ndarray) -> np.ndarray:
    """A far row would otherwise be stored as the mean, or as a direction of its own."""
    centre = np.median(x[:ROWS_FOR_CENTRE], 0)
    norms = np.linalg.norm(x - centre, axis=1, keepdims=True).clip(1e-300)
    return centre + (x - centre) * (np.quantile(norms, 0.9, method="lower") / norms).clip(max=1)


def _directions(x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The principal ones (length, directions)."""
    basis = np.eye(x.shape[1], dtype=np.float32) if x.shape[1] <= MOST_DIRECTIONS else None
    if basis is None:
        basis = np.linalg.qr(x.T @ (x @ rng.standard_normal((x.shape[1], MOST_DIRECTIONS), "f4")))[
            0
        ]
    inner = (x @ basis).astype(np.float64)
    return (basis @ np.linalg.eigh(inner.T @ inner)[1][:, ::-1]).astype(np.float32)


def _penalty(z: np.ndarray, y: np.ndarray) -> float:
    """By generalised cross-validation."""
    sizes, rotation = np.linalg.eigh(z.T @ z)
    sizes, along = sizes.clip(0), np.square(rotation.T @ (z.T @ y)).sum(1)
    penalties = PENALTIES[:, None] * (sizes.mean() or 1)
    explained = (along * (sizes + 2 * penalties) / np.square(sizes + penalties)).sum(1)
    freedom = (len(z) - 1 - (sizes / (sizes + penalties)).sum(1)).clip(1e-9)
    return float(penalties[np.argmin((np.square(y).sum() - explained) / freedom**2), 0])
