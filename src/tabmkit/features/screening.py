"""Quick looks at the target, by which features are chosen and inputs weighed."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from tabmkit.features.feature import Signal, Training
from tabmkit.features.statistics import MOST_SIGNAL_COLUMNS, Rows, Statistics
from tabmkit.tables.typed import TypedTable

MOST_ROWS_TO_SCREEN = 30_000
N_BINS, MOST_LEVELS = 12, 23
MOST_ADDITIVE_TERMS, N_PASSES, STEP_SIZE, PRIOR_ROWS = 24, 3, 0.6, 20
# An input gets half of the full variance if it explains this many times what chance would.
HALF_RELEVANT = 20


class Screen(NamedTuple):
    """A sample of the training rows."""

    table: TypedTable
    signal: Signal
    residual: Rows  # what the additive model leaves of the signal


def screen(training: Training) -> Screen:
    if Screen not in training.memory:
        rows, signal = _sample(training)
        table = training.table.take(rows)
        left = Statistics(residual(table, signal, training.spans), training).rows
        training.memory[Screen] = Screen(table, signal, left)
    return training.memory[Screen]


def _sample(training: Training) -> tuple[np.ndarray | slice, Signal]:
    rows = training.sample(MOST_ROWS_TO_SCREEN)
    return rows, training.signal(training.outputs(MOST_SIGNAL_COLUMNS)).take(rows)


def bins_by_rank(x: np.ndarray, n_bins: int) -> np.ndarray:
    """Each row's bin, from 1; 0 if missing. Equal values share a bin."""
    distinct, codes, counts = np.unique(x, return_inverse=True, return_counts=True)
    middles = 2 * counts.cumsum() - counts
    return np.where(np.isnan(distinct), 0, 1 + middles * n_bins // (2 * len(x)))[codes]


def residual(table: TypedTable, signal: Signal, columns: Iterable[int]) -> Signal:
    """What a coarse additive model leaves, against which a finer effect stands out more."""
    weights = np.ones(len(table)) if signal.weights is None else signal.weights
    centred = signal.values - np.average(signal.values, 0, weights)
    terms = [bins_by_rank(table.numbers[:, at], N_BINS).astype(np.int8) for at in columns]
    terms += [(codes + 1).astype(np.int8) for codes in table.codes.T if codes.max() <= MOST_LEVELS]
    terms.sort(key=lambda bins: -np.square(_means(bins, centred, weights)).sum())
    left = additive_residual(terms[:MOST_ADDITIVE_TERMS], signal.values, weights)
    return signal._replace(values=left)


def additive_residual(
    terms: list[np.ndarray], values: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Each term is a way to bin the rows."""
    left = values - np.average(values, 0, weights)
    for bins in terms * N_PASSES:
        left -= STEP_SIZE * _means(bins, left, weights)
    return left


def _means(bins: np.ndarray, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    totals = np.column_stack([np.bincount(bins, weights * each) for each in values.T])
    return (totals / (np.bincount(bins, weights) + PRIOR_ROWS)[:, None])[bins]


def explained_by(
    binned: Iterable[np.ndarray], values: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """What each way to bin the rows explains of each column of `values`, for each bin after the
    first (ways, columns); and the columns' variances, which is what random bins would."""
    values = values - np.average(values, 0, weights)
    weighted, found = (values * weights[:, None]).T.copy(), []
    for bins in binned:
        sizes = np.bincount(bins := bins.astype(np.intp, copy=False), weights)
        squares = np.square([np.bincount(bins, each) for each in weighted])
        found.append((squares / sizes.clip(1e-30)).sum(1) / max(np.count_nonzero(sizes) - 1, 1))
    return np.reshape(found, (-1, len(weighted))), np.average(np.square(values), 0, weights)


def times_chance(
    binned: Iterable[np.ndarray], values: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """For each way to bin the rows, what its means explain of `values` (rows, columns), over
    what those of as many random bins would."""
    explained, variances = explained_by(binned, values, weights)
    return explained.sum(1) / max(variances.sum(), 1e-30)


def relevance(training: Training, numeric: np.ndarray, categorical: np.ndarray) -> np.ndarray:
    """A factor of at most 1 for each numeric input and then each one-hot feature, which is lower
    the less it alone says about the target."""
    rows, (_, values, weights, *_) = _sample(training)
    numeric = np.ascontiguousarray(numeric[rows].T)
    edges = np.quantile(numeric, [[0.2], [0.4], [0.6], [0.8]], axis=1).T
    binned = [*((x > own.T).sum(0) for x, own in zip(numeric, edges, strict=True))]
    binned += [*categorical[rows].T + 1]
    ratios = times_chance(binned, values, np.ones(len(values)) if weights is None else weights)
    # No input counts as worse than chance, so that one that matters only with others can be found.
    factors = np.sqrt(ratios.clip(1) / (ratios.clip(1) + HALF_RELEVANT))
    return (factors / np.quantile(factors, 0.95)).clip(max=1)
