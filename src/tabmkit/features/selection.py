"""Finds the numbers and categories of a wide table that show no sign of saying anything.

A network on few rows fits the noise in every input, where a tree would never split on it.
"""

import numpy as np

from tabmkit.features.feature import Training
from tabmkit.features.screening import additive_residual, bins_by_rank, times_chance

Slot = tuple[str, int]  # a part of a `TypedTable`, and a column in it

LEAST_SLOTS, LEAST_KEPT = 20, 12
# With more rows, noise costs little, and a network finds effects that these tests do not.
MOST_ROWS, MOST_ROWS_PER_SLOT, MOST_OUTPUTS = 100_000, 300, 16
FALSE_DISCOVERY_RATE = 0.2
N_SEPARATE_TESTS = 3  # what the five of `_p_values` amount to, as they overlap
CHANCE_TO_RETURN = 0.05  # that an update takes in any column which says nothing
N_BINS, N_STRONGEST, MOST_PARTNERS, BLOCK_SLOTS = 5, 8, 256, 256


def idle_slots(training: Training) -> set[Slot]:
    """In an update, only among those that no old feature reads."""
    table, outputs = training.table, training.outputs(MOST_OUTPUTS + 1)
    slots = [("numbers", at) for at, span in training.spans.items() if span.n_values > 1]
    slots += [("codes", at) for at in np.flatnonzero(np.ptp(table.codes, axis=0)).tolist()]
    read = {(feature.reads, at) for feature in training.known for at in feature.columns}
    if (
        not training.settings.selects_columns
        or training.others
        or len(slots) < LEAST_SLOTS
        or len(table) > min(MOST_ROWS, MOST_ROWS_PER_SLOT * len(slots))
        or not 0 < len(outputs) <= MOST_OUTPUTS
        or read.issuperset(slots)
    ):
        return set()
    _, values, weights, *_ = training.signal(outputs)
    weights = np.ones(len(table)) if weights is None else weights
    bins = [_bins(getattr(table, part)[:, at]) for part, at in slots]
    if training.y.ndim == 2:
        values = np.transpose([_tamed(each) for each in values.T])
    p_values = np.min([_p_values(bins, each, weights) for each in values.T], axis=0)
    p_values = 1 - (1 - p_values) ** (N_SEPARATE_TESTS * len(outputs))
    limit = CHANCE_TO_RETURN / len(slots) if read else _highest_kept(p_values)
    return {slot for slot, p in zip(slots, p_values, strict=True) if p > limit} - read


def _bins(x: np.ndarray) -> np.ndarray:
    """A level or a fifth of the values, from 1; 0 if missing."""
    if x.dtype.kind != "f":
        return x + 1
    bins, is_present = np.zeros(len(x), np.int8), ~np.isnan(x)
    bins[is_present] = bins_by_rank(x[is_present], N_BINS)
    return bins


def _tamed(y: np.ndarray) -> np.ndarray:
    """Mostly ranks, since a few far values would hide every effect."""
    return bins_by_rank(y, len(y)) / len(y) + 0.15 * y / (y.std() or 1)


def _p_values(bins: list[np.ndarray], y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The least of each column's: for its bins' means of `y` and, on what the strongest columns
    leave, for its bins' means and spreads, its slope and its product with another column."""
    from scipy.special import chdtrc  # which prediction does without

    degrees = np.array([max(np.count_nonzero(np.bincount(each)) - 1, 1) for each in bins])
    ratios = times_chance(bins, y[:, None], weights)
    order = np.argsort((1 - ratios) * degrees, stable=True)
    left = additive_residual([bins[at] for at in order[:N_STRONGEST]], y[:, None], weights)
    ratios = np.max([ratios, *(times_chance(bins, x, weights) for x in (left, abs(left)))], axis=0)
    partners = np.vstack(
        [np.ones(len(y), "f4"), *(_centred(bins[at]) for at in order[:MOST_PARTNERS])]
    )
    errors, squares, found = (left[:, 0] * weights).astype("f4"), np.square(partners), []
    for start in range(0, len(bins), BLOCK_SLOTS):
        terms = np.array([errors * _centred(each) for each in bins[start : start + BLOCK_SLOTS]])
        # Each sum is measured by its own terms, which holds for rare values too.
        scores = np.square(terms @ partners.T) / (np.square(terms) @ squares.T).clip(1e-20)
        found.append(np.minimum(chdtrc(1, scores[:, 0]), chdtrc(1, scores.max(1)) * len(partners)))
    return np.minimum(chdtrc(degrees, ratios * degrees), np.concatenate(found))


def _centred(bins: np.ndarray) -> np.ndarray:
    is_present = bins > 0
    return ((bins - bins.sum() / max(is_present.sum(), 1)) * is_present).astype(np.float32)


def _highest_kept(p_values: np.ndarray) -> float:
    """By Benjamini and Hochberg's rule. It is laxer where few columns look like noise, as the
    others are then likely to have effects that are too weak to show one by one."""
    ordered, n = np.sort(p_values), len(p_values)
    share_idle = min(2 * (1 + np.count_nonzero(p_values > 0.5)) / n, 1)
    limits = FALSE_DISCOVERY_RATE / share_idle**2 * np.arange(1, n + 1) / n
    return float(ordered[ordered <= limits].max(initial=ordered[LEAST_KEPT - 1]))
