"""Finds the numbers and categories that show no sign of saying anything about the target.

A network fits the noise in every input, where a tree would never split on it. That matters in a
wide table, and for a category with many levels.
"""

import numpy as np

from tabmkit.features.feature import BLOCK_ROWS, Training
from tabmkit.features.screening import additive_residual, bins_by_rank, explained_by

Slot = tuple[str, int]  # a part of a `TypedTable`, and a column in it

LEAST_SLOTS, LEAST_KEPT, FALSE_DISCOVERY_RATE = 20, 12, 0.35  # of a wide table
FEW_LEVELS = 8
MOST_OUTPUTS = 16
# Most columns of a large table are sure to matter after a look at its first sample.
SAMPLE_ROWS, SURE = (10_000, 200_000), 1e-4
LEAST_ROWS_PER_LEVEL = 5  # for a sample to speak for the table
CHANCE_TO_RETURN = 0.05  # that an update takes in any column which says nothing
N_BINS, N_STRONGEST, MOST_PARTNERS = 5, 8, 256
N_SEPARATE_TESTS = 4  # what the five of `_p_values` amount to, as they overlap


def idle_slots(training: Training) -> set[Slot]:
    """In an update, only among those that no old feature reads."""
    # A column that undoes an offset of the logit has no effect on the classes, yet is needed.
    has_logit_offset = training.schema.offsets and training.y.ndim == 1
    if not training.settings.selects_columns or training.others or has_logit_offset:
        return set()
    n_levels = {("numbers", at): 1 for at, span in training.spans.items() if span.n_values > 1}
    for at, codes in enumerate(training.table.codes.T):
        if (n := np.count_nonzero(np.bincount(codes + 1))) > 1:
            n_levels["codes", at] = int(n)
    slots, sizes = [*n_levels], np.array([*n_levels.values()])
    read = {(feature.reads, at) for feature in training.known for at in feature.columns}
    is_wide, is_large = len(slots) >= LEAST_SLOTS, sizes > FEW_LEVELS
    is_suspect = (is_wide | is_large) & np.array([slot not in read for slot in slots], bool)
    if len(training.table) > SAMPLE_ROWS[-1]:
        is_suspect &= sizes * LEAST_ROWS_PER_LEVEL <= SAMPLE_ROWS[-1]
    if not is_suspect.any() or not 0 < len(training.outputs(MOST_OUTPUTS + 1)) <= MOST_OUTPUTS:
        return set()

    p_values = _p_values(training, slots, SAMPLE_ROWS[0])
    is_suspect &= p_values > SURE
    if is_suspect.any() and len(training.table) > SAMPLE_ROWS[0]:
        again = np.union1d(np.flatnonzero(is_suspect), p_values.argsort(stable=True)[:N_STRONGEST])
        p_values[again] = _p_values(training, [slots[at] for at in again], SAMPLE_ROWS[1])
    limit = CHANCE_TO_RETURN / len(slots) if read else _highest_kept(p_values) if is_wide else 1
    # The more levels, the more noise a category brings, and the less a bare pass is worth.
    limits = np.where(is_large, np.minimum(2 / sizes, limit), limit)
    return {slots[at] for at in np.flatnonzero(is_suspect & (p_values > limits))}


def _highest_kept(p_values: np.ndarray) -> float:
    """By Benjamini and Hochberg's rule. It is laxer where few columns look like noise, as the
    others are then likely to have effects that are too weak to show one by one."""
    ordered, n = np.sort(p_values), len(p_values)
    share_idle = min(2 * (1 + np.count_nonzero(p_values > 0.5)) / n, 1)
    limits = FALSE_DISCOVERY_RATE / share_idle**2 * np.arange(1, n + 1) / n
    return float(ordered[ordered <= limits].max(initial=ordered[LEAST_KEPT - 1]))


def _p_values(training: Training, slots: list[Slot], most_rows: int) -> np.ndarray:
    """Each column is tested for its bins' means of the target and, on what the strongest columns
    leave, for its bins' means and spreads, its slope and its product with another column."""
    from scipy.special import chdtrc  # which prediction does without

    rows = training.sample(most_rows)
    _, values, weights, *_ = training.signal(training.outputs(MOST_OUTPUTS)).take(rows)
    weights = np.ones(len(values)) if weights is None else weights
    if training.y.ndim == 2:
        values = np.transpose([_mostly_ranks(each) for each in values.T])
    bins = [_bins(getattr(training.table, part)[:, at][rows]) for part, at in slots]
    degrees = np.array([max(np.count_nonzero(np.bincount(each)) - 1, 1) for each in bins])

    def chi_squares(values: np.ndarray) -> np.ndarray:
        explained, variances = explained_by(bins, values, weights)
        return degrees * (explained / variances.clip(1e-30)).max(1)

    alone = chi_squares(values)
    order, p_alone = np.argsort(degrees - alone, stable=True), chdtrc(degrees, alone)
    # A column of noise in this model would then seem to set the spread of what it leaves.
    strongest = [bins[at] for at in order[p_alone[order] < SURE][:N_STRONGEST]]
    left = additive_residual(strongest, values, weights)
    p_left = chdtrc(degrees, chi_squares(np.hstack([left, abs(left)])))
    partners = [bins[at] for at in order[:MOST_PARTNERS]]
    scores = _product_scores(bins, partners, left * weights[:, None])
    p_slope, p_product = chdtrc(1, scores[:, 0]), chdtrc(1, scores.max(1)) * scores.shape[1]
    least = np.min([p_alone, p_left, p_slope, p_product], axis=0)
    return 1 - (1 - least) ** (N_SEPARATE_TESTS * values.shape[1])


def _bins(x: np.ndarray) -> np.ndarray:
    """A level or a fifth of the values, from 1; 0 if missing."""
    if x.dtype.kind != "f":
        return x + 1
    bins, is_present = np.zeros(len(x), np.int8), ~np.isnan(x)
    bins[is_present] = bins_by_rank(x[is_present], N_BINS)
    return bins


def _mostly_ranks(y: np.ndarray) -> np.ndarray:
    """A few far values would otherwise hide every effect."""
    return bins_by_rank(y, len(y)) / len(y) + 0.15 * y / (y.std() or 1)


def _product_scores(
    bins: list[np.ndarray], partners: list[np.ndarray], errors: np.ndarray
) -> np.ndarray:
    """Squared z-scores (columns, 1 + partners) for each column alone and times each partner: the
    highest over the outputs. A sum is measured by its own terms, which holds for rare values."""
    both, n = [*bins, *partners], len(bins)
    centres = np.array([[each.sum() / max(np.count_nonzero(each), 1)] for each in both], "f4")
    sums, squares = np.zeros((2, errors.shape[1], n, 1 + len(partners)))
    for start in range(0, len(errors), BLOCK_ROWS):
        rows = slice(start, start + BLOCK_ROWS)
        x = np.array([each[rows] for each in both], np.float32)
        x = (x - centres) * (x > 0)
        factors = np.vstack([np.ones_like(x[:1]), x[n:]]).T
        for output, error in enumerate(errors[rows].T.astype(np.float32)):
            terms = x[:n] * error
            sums[output] += terms @ factors
            squares[output] += np.square(terms) @ np.square(factors)
    return (np.square(sums) / squares.clip(1e-20)).max(0)
