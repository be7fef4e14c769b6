"""Learning a text column's `Bag`: ridge regressions on its TF-IDF, and that matrix's main topics.

The regressions are statistics of the target. So a training row gets those that were fitted
without its fold, which holds its whole group, and on earlier periods only if there are times.
"""

from typing import TYPE_CHECKING

import numpy as np

from tabmkit.features.bags import Bag, normalised, token_matrix
from tabmkit.features.encoder import BLOCK_ROWS
from tabmkit.features.statistics import Signal
from tabmkit.tables.tokens import TOKEN_TYPE
from tabmkit.tables.typed import TypedTable

if TYPE_CHECKING:
    from scipy.sparse import csr_array

N_FOLDS = 5
N_PERIODS = 8
N_TOPICS = 16
RIDGE_PENALTY = 2.0
RIDGE_STEPS, TOPIC_STEPS = 12, 4
# A larger column is learnt from a sample of its rows that holds this many tokens.
MOST_TOKENS = 10_000_000


class BagLearner:
    """`fit` makes the `bag`, which new rows read, and gives the training rows' own inputs."""

    def __init__(self, column: int, n_tokens: int, signal: Signal, seed: int) -> None:
        self.column, self.n_tokens, self.signal = column, n_tokens, signal
        self.rng = np.random.default_rng(seed)

    def fit(self, table: TypedTable) -> np.ndarray:
        cells = self._cells(table)
        values, weights, groups, times = self.signal
        weights = np.ones(len(cells)) if weights is None else weights
        if groups is None and times is None:
            groups = np.arange(len(cells))
        self._divide(groups, times)
        folds, periods = self._place(groups, times)

        order = self.rng.permutation(len(cells))
        sizes = np.fromiter(map(len, cells[order]), np.int64) // TOKEN_TYPE.itemsize
        sample = order[sizes.cumsum() <= MOST_TOKENS]
        tfidf, idf = _tfidf(token_matrix(cells[sample], self.n_tokens))
        topics = _topics(tfidf, self.rng)

        def vectors(rows: np.ndarray) -> np.ndarray:
            slopes = _ridge(
                tfidf[np.flatnonzero(rows)], values[sample[rows]], weights[sample[rows]]
            )
            return (np.column_stack([idf, slopes, topics]) * idf[:, None]).astype(np.float32)

        self._vectors = {}
        for fold in range(1 if groups is None else N_FOLDS):
            for period in range(1 if times is None else N_PERIODS):
                is_apart = (folds[sample] != fold) | (groups is None)
                is_earlier = (periods[sample] < period) | (times is None)
                self._vectors[fold, period] = vectors(is_apart & is_earlier)
        own = self._features(cells, folds, periods)
        scale = np.where(own.std(0) > 1e-6, own.std(0), 1)
        scaling = np.array([own.min(0), own.max(0), own.mean(0), scale], np.float32)
        self.bag = Bag(self.column, vectors(np.ones(len(sample), bool)), scaling)
        return self.bag.scaled(own)

    def of_further_rows(
        self, table: TypedTable, groups: np.ndarray | None, times: np.ndarray | None
    ) -> np.ndarray:
        """For rows to train on that `fit` never saw, but whose groups or times it did."""
        return self.bag.scaled(self._features(self._cells(table), *self._place(groups, times)))

    def _cells(self, table: TypedTable) -> np.ndarray:
        assert table.texts is not None
        return table.texts[:, self.column]

    def _divide(self, groups: np.ndarray | None, times: np.ndarray | None) -> None:
        if groups is not None:
            self._fold_of_group = self.rng.permutation(groups.max() + 1) % N_FOLDS
        if times is not None:
            self._period_starts = np.sort(times)[np.arange(1, N_PERIODS) * len(times) // N_PERIODS]

    def _place(self, groups: np.ndarray | None, times: np.ndarray | None) -> tuple[np.ndarray, ...]:
        """Each row's fold and period."""
        folds = 0 if groups is None else self._fold_of_group.take(groups, mode="clip")
        periods = 0 if times is None else self._period_starts.searchsorted(times, "right")
        return np.broadcast_arrays(folds, periods)

    def _features(self, cells: np.ndarray, folds: np.ndarray, periods: np.ndarray) -> np.ndarray:
        features = np.empty((len(cells), self._vectors[0, 0].shape[1]))
        for (fold, period), vectors in self._vectors.items():
            rows = np.flatnonzero((folds == fold) & (periods == period))
            for block in np.split(rows, range(BLOCK_ROWS, len(rows), BLOCK_ROWS)):
                features[block] = normalised(token_matrix(cells[block], self.n_tokens) @ vectors)
        return features


def _tfidf(tokens: "csr_array") -> tuple["csr_array", np.ndarray]:
    """Rows of length 1, and each token's weight: 0 if no row has it, and otherwise at least 1."""
    counts = np.bincount(tokens.indices, minlength=tokens.shape[1])
    idf = ((counts > 0) * (1 + np.log(tokens.shape[0] / counts.clip(1)))).astype(np.float32)
    lengths = np.sqrt(tokens @ np.square(idf))
    tokens.data = idf[tokens.indices] / lengths.repeat(np.diff(tokens.indptr))
    return tokens, idf


def _ridge(x: "csr_array", y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Slopes (tokens, signals), by conjugate gradients on all signals at once."""
    slopes = np.zeros((x.shape[1], y.shape[1]), np.float32)
    if not len(y):
        return slopes
    y, weights = (y - np.average(y, 0, weights)).astype("f4"), weights[:, None].astype("f4")
    direction = residual = x.T @ (weights * y)
    for _ in range(RIDGE_STEPS):
        change = x.T @ (weights * (x @ direction)) + RIDGE_PENALTY * direction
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
