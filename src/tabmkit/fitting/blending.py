"""Comparing predictions of the same rows by the jackknife, and weighting them by greedy ensemble
selection (Caruana et al., 2004)."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

Error = Callable[[np.ndarray], float]  # of a prediction (rows, outputs); lower is better

# Picking a member again only refines the weights, and could go on improving for ever.
MAX_PICKS_PER_CANDIDATE = 2
N_BLOCKS = 20
LEAST_LEAD = 2  # standard errors


class _Selection:
    """The average of the picks so far. A candidate may be picked several times."""

    def __init__(self, candidates: Sequence[np.ndarray] | np.ndarray, error: Error) -> None:
        self.candidates, self.error = candidates, error
        self.counts, self.total = np.zeros(len(candidates)), np.zeros(candidates[0].shape)

    def errors_after(self, picks: Iterable[int]) -> np.ndarray:
        """Each candidate's error as the next pick; infinite if undefined or not among `picks`."""
        errors, n_picks = np.full(len(self.counts), np.inf), self.counts.sum() + 1
        for pick in picks:
            errors[pick] = self.error((self.total + self.candidates[pick]) / n_picks)
        return np.where(np.isnan(errors), np.inf, errors)

    def add(self, pick: int) -> None:
        self.counts[pick] += 1
        self.total += self.candidates[pick]

    @property
    def weights(self) -> np.ndarray:
        return self.counts / self.counts.sum()


def blend_weights(predictions: list[np.ndarray], error: Error, n_picks: int) -> np.ndarray:
    """A pick for each, then `n_picks` greedy ones.

    That start, and going on when a pick does not help, keep the weights from fitting noise.
    """
    if len(predictions) == 1:
        return np.ones(1)
    selection, everyone = _Selection(predictions, error), range(len(predictions))
    for pick in everyone:
        selection.add(pick)
    for _ in range(n_picks):
        selection.add(int(selection.errors_after(everyone).argmin()))
    return selection.weights


def select_greedily(
    candidates: np.ndarray, error: Error, max_members: int | None = None, *, to_beat: float = np.inf
) -> np.ndarray:
    """Weights (n) that sum to 1 and are mostly zero, for predictions (n, rows, outputs).

    Starts from the best candidate and adds the one, new or not, that lowers the average's
    `error` most. When none does, it stops if the error is no worse than `to_beat`, and otherwise
    goes on with the best new one. Returns the best selection it met.
    """
    n, selection = len(candidates), _Selection(candidates, error)
    best_weights, best_error, current = None, np.inf, np.inf
    for _ in range(MAX_PICKS_PER_CANDIDATE * n):
        picked = np.flatnonzero(selection.counts)
        is_full = len(picked) >= min(n, max_members or n)
        errors = selection.errors_after(picked if is_full else range(n))
        if errors.min() >= current:
            errors[picked] = np.inf
            if best_error <= to_beat or errors.min() == np.inf:
                break
        selection.add(int(errors.argmin()))
        if (current := errors.min()) < best_error:
            best_weights, best_error = selection.weights, current
    if best_weights is None:
        raise ValueError(
            "The metric is undefined on the validation rows, so members cannot be compared. "
            "Pass rows that hold every class, or use another metric."
        )
    return best_weights


class Estimate(NamedTuple):
    error: float
    without_each_block: list[float]

    def clearly_beats(self, other: Self) -> bool:
        """Both must come from the same rows."""
        leads = np.subtract(other.without_each_block, self.without_each_block)
        leads = leads[np.isfinite(leads)]
        standard_error = leads.std() * math.sqrt(len(leads) - 1) if len(leads) else 0
        return bool(other.error - self.error > LEAST_LEAD * standard_error)


def blocks(
    rows: np.ndarray, groups: np.ndarray | None, times: np.ndarray | None
) -> list[np.ndarray]:
    """`rows` in periods, in sets of whole groups or at random. A single row gives no block."""
    related = groups if times is None else times
    if related is None or np.ptp(related) == 0:
        related = rows
    distinct, units = np.unique(related, return_inverse=True)
    if times is None:
        units = np.random.default_rng(0).permutation(len(distinct))[units]
    n_blocks = min(N_BLOCKS, len(distinct))
    block_of = units * n_blocks // len(distinct)
    return [rows[block_of == block] for block in range(n_blocks if n_blocks > 1 else 0)]
