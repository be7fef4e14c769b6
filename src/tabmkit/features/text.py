"""Bags: a text as ridge regressions on its TF-IDF, and that matrix's main topics."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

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
from tabmkit.tables.kinds.base import Graph
from tabmkit.tables.schema import Schema
from tabmkit.tables.tokens import TOKEN_TYPE
from tabmkit.tables.typed import TypedTable

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# What a text says about a class reaches the network through that class's column.
MOST_SIGNAL_COLUMNS = 32
N_FOLDS = 5
N_PERIODS = 8
N_TOPICS = 16
RIDGE_PENALTY = 2.0
LEAST_RELATIVE_SCALE = 0.25
RIDGE_STEPS, TOPIC_STEPS = 12, 4
# A larger column is learnt from a sample of its rows that holds this many tokens.
MOST_TOKENS = 10_000_000


@dataclass(frozen=True)
class Bag(Feature):
    """The sum of a text's tokens' vectors, normalised as TF-IDF is."""

    name = "bags"
    reads = "texts"
    knows_targets = True

    vectors: np.ndarray  # float32 (tokens, inputs); the first input is the token's squared weight
    scaling: np.ndarray  # float32 (4, inputs); see `scaled`
    # For an update: the class or target of each input that is a regression, or -1, and the number
    # of rows behind them. A file of format 1 or 2 has only -1.
    outputs: np.ndarray
    n_rows: int

    @classmethod
    def fit(cls, training: Training) -> Iterator[Learnt]:
        known = [each.columns[0] for each in training.known if isinstance(each, cls)]
        return (
            _learn(training, at) for at in range(len(training.schema.n_tokens)) if at not in known
        )

    @property
    def width(self) -> int:
        return self.vectors.shape[1]

    def transform(self, table: TypedTable) -> np.ndarray:
        return scaled(_features(_cells(table, *self.columns), self.vectors), self.scaling)

    def widened(self, training: Training) -> Learnt:
        n_new = training.schema.n_tokens[self.columns[0]] - len(self.vectors)
        old = replace(self, vectors=np.pad(self.vectors, [(0, n_new), (0, 0)]))
        if self.outputs.max() < 0:
            if training.left_out:
                return Learnt(old)
            outputs, n = self.outputs.copy(), len(training.outputs(MOST_SIGNAL_COLUMNS))
            outputs[1 : 1 + n] = training.outputs_like(old.transform(training.table)[:, 1 : 1 + n])
            old = replace(old, outputs=outputs)
        return _learn(training, self.columns[0], old)

    def to_stored(self) -> Stored:
        pieces = {"vectors": self.vectors, "scaling": self.scaling, "outputs": self.outputs}
        return (*self.columns, *self.vectors.shape, self.n_rows), pieces

    @classmethod
    def from_stored(cls, take: Take, index: list[int]) -> Self:
        column, n, width, n_rows = index
        vectors, scaling = take("vectors", n, width), take("scaling", 4, width)
        return cls((column,), vectors, scaling, take("outputs", width), n_rows)

    def is_sound(self, schema: Schema) -> bool:
        return len(self.vectors) == schema.n_tokens[self.columns[0]] and self.scaling[3].min() > 0

    def to_onnx(self, g: Graph, values: list[str]) -> str:
        sums = g("MatMul", values[self.columns[0]], self.vectors)
        squared_length, others = g.several("Split", 2, sums, [1, self.width - 1], axis=1)
        squared_length = g("Max", squared_length, np.float32(1))
        others = g("Div", others, g("Sqrt", squared_length))
        features = g("Concat", g("Log", squared_length), others, axis=1)
        return scaled_in_onnx(g, features, self.scaling)


def _cells(table: TypedTable, column: int) -> np.ndarray:
    assert table.texts is not None
    return table.texts[:, column]


def _features(cells: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The logarithm of the text's squared length, and the other sums over that length."""
    sums = token_matrix(cells, len(vectors)) @ vectors
    squared_length = np.maximum(sums[:, :1], 1)
    return np.hstack([np.log(squared_length), sums[:, 1:] / np.sqrt(squared_length)])


def token_matrix(cells: np.ndarray, n_tokens: int) -> "csr_array":
    """float32 (rows, tokens) of ones and zeros, from a column of `TypedTable.texts`."""
    from scipy.sparse import csr_array

    positions = np.frombuffer(b"".join(cells), TOKEN_TYPE).astype(np.int32)
    ends = np.cumsum([0, *map(len, cells)], dtype=np.int32) // TOKEN_TYPE.itemsize
    return csr_array((np.ones(len(positions), np.float32), positions, ends), (len(cells), n_tokens))


def _learn(training: Training, column: int, old: Bag | None = None) -> Learnt:
    """An `old` bag keeps its topics. Its regressions are fitted anew if these rows hold its own,
    and are otherwise the prior, which for each token is as firm as its old rows were many."""
    outputs = old.outputs[old.outputs >= 0] if old else training.outputs(MOST_SIGNAL_COLUMNS)
    signal, rng = training.signal(outputs), np.random.default_rng(training.seed)
    cells, folds = _cells(training.table, column), Folds(signal, N_FOLDS, N_PERIODS, rng)
    order = rng.permutation(len(cells))
    sizes = np.fromiter(map(len, cells[order]), np.int64) // TOKEN_TYPE.itemsize
    sample = order[sizes.cumsum() <= MOST_TOKENS]
    tokens = token_matrix(cells[sample], training.schema.n_tokens[column])
    n_before = training.left_out * old.n_rows if old else 0
    n_rows, counts = len(sample) + n_before, np.bincount(tokens.indices, minlength=tokens.shape[1])
    # Each token's weight: 0 if no row has it, and otherwise at least 1.
    idf = ((counts > 0) * (1 + np.log(n_rows / counts.clip(1)))).astype(np.float32)
    prior, firmness = np.zeros((len(idf), len(outputs)), np.float32), np.zeros_like(idf)
    if old is not None:
        old_idf = np.sqrt(old.vectors[:, 0])
        slopes, topics = np.hsplit(old.vectors[:, 1:] / old_idf.clip(1)[:, None], [len(outputs)])
        if n_before:
            idf, prior = np.where(old_idf, old_idf, idf), slopes
            shares = np.exp(1 - old_idf) * np.square(old_idf)  # of a row's squared length
            firmness = n_before * shares / shares.sum().clip(1)
    tfidf, values = _tfidf(tokens, idf), signal.values[sample]
    topics, values = topics if old else _topics(tfidf, rng), values - tfidf @ prior
    weights = np.ones(len(sample)) if signal.weights is None else signal.weights[sample]

    def vectors(rows: np.ndarray) -> np.ndarray:
        slopes = prior + _ridge(tfidf[rows], values[rows], weights[rows], firmness[:, None])
        return (np.column_stack([idf, slopes, topics]) * idf[:, None]).astype(np.float32)

    features = folds.blinded(vectors, lambda v, table: _features(_cells(table, column), v), sample)

    def further(table: TypedTable, groups: Any, times: Any) -> np.ndarray:
        return scaled(features(table, *folds.place(groups, times)), scaling)

    own = features(training.table, *folds.own)
    scaling = scaling_of(own, 1e-6).astype(np.float32)
    # Where all texts are alike in length or topic, an update's new tokens must not be a large step.
    scaling[3] = scaling[3].clip(LEAST_RELATIVE_SCALE * np.append(1, np.abs(scaling[2, 1:])))
    if old is not None and n_before:
        scaling = joined_scaling(old.scaling, scaling)
    outputs = np.pad(outputs, (1, topics.shape[1]), constant_values=-1)
    bag = Bag((column,), vectors(np.arange(len(sample))), scaling, outputs, round(n_rows))
    return Learnt(bag, scaled(own, scaling), further)


def _tfidf(tokens: "csr_array", idf: np.ndarray) -> "csr_array":
    """Rows of length 1."""
    lengths = np.sqrt(tokens @ np.square(idf))
    tokens.data = idf[tokens.indices] / lengths.repeat(np.diff(tokens.indptr))
    return tokens


def _ridge(x: "csr_array", y: np.ndarray, weights: np.ndarray, firmness: Any = 0) -> np.ndarray:
    """Slopes (tokens, signals), by conjugate gradients on all signals at once.

    `firmness` holds each token's sum of squares in earlier rows, whose best slopes were 0.
    """
    slopes = np.zeros((x.shape[1], y.shape[1]), np.float32)
    if not len(y):
        return slopes
    y, weights = (y - np.average(y, 0, weights)).astype("f4"), weights[:, None].astype("f4")
    squares = x.power(2).T @ weights if np.any(firmness) else 1
    # Tokens went together in those rows much as they do in these, as a word and its pieces do.
    alike = np.sqrt(0.8 * firmness / np.maximum(squares, 1e-9), dtype=np.float32)
    direction = residual = x.T @ (weights * y)
    for _ in range(RIDGE_STEPS):
        change = x.T @ (weights * (x @ direction)) + (RIDGE_PENALTY + 0.2 * firmness) * direction
        if alike.any():
            change += alike * (x.T @ (weights * (x @ (alike * direction))))
        size = np.square(residual).sum(0).clip(1e-30)
        step = size / (direction * change).sum(0).clip(1e-30)
        slopes, residual = slopes + step * direction, residual - step * change
        direction = residual + np.square(residual).sum(0) / size * direction
    return slopes


def _topics(x: "csr_array", rng: np.random.Generator) -> np.ndarray:
    """About the first right singular vectors (tokens, topics), by subspace iteration. It calls no
    BLAS, whose rounding depends on the number of threads."""
    topics = rng.standard_normal((x.shape[1], min(N_TOPICS, *x.shape)), np.float32)
    for _ in range(TOPIC_STEPS):
        topics = x.T @ (x @ topics)
        for at, topic in enumerate(topics.T):
            topic -= (topics[:, :at] * (topics[:, :at] * topic[:, None]).sum(0)).sum(1)
            topic /= max(np.sqrt(np.square(topic).sum()), 1e-12)
    return topics
