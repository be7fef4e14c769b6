"""Whether a user's metric is better when higher, learnt by calling it on made-up predictions."""

import math
import warnings
from collections.abc import Callable, Iterator

import numpy as np

from tabmkit.fitting.dataset import Sample

Score = Callable[[np.ndarray, np.ndarray, np.ndarray | None], float]

# A wrong guess whose score differs from the right one's by less than this share of the largest
# difference counts as a tie: a base rate is well calibrated, and a shuffle has no bias.
TIE = 0.1


def right_guess(y: np.ndarray, n_classes: int) -> np.ndarray:
    if not n_classes:
        return y.copy()
    return np.where(y[:, None] == np.arange(n_classes), 0.98 + 0.02 / n_classes, 0.02 / n_classes)


def wrong_guesses(y: np.ndarray, n_classes: int) -> Iterator[np.ndarray]:
    """Wrong in unlike ways, since a metric may be blind to any one of them."""
    right, rng = right_guess(y, n_classes), np.random.default_rng(0)
    yield right[rng.permutation(len(y))]
    if n_classes:
        yield np.roll(right, 1, axis=1)
        yield right[:, ::-1].copy()
        for always in (0, n_classes - 1):
            yield right_guess(np.full(len(y), always), n_classes)
        return
    width = np.where(np.ptp(y, axis=0), np.ptp(y, axis=0), np.abs(y[0]) / 2 + 1)
    yield y + width
    yield y - width
    yield y.max(0) + y.min(0) - y
    yield y.min(0) + width * rng.random(y.shape)


def find_direction(score: Score, rows: Sample, n_classes: int) -> str | None:
    """The direction in which the right guess beats the wrong ones, or None if that stays open."""
    right = right_guess(rows.y, n_classes)
    best = _tried(score, rows, right)
    if math.isnan(best):  # such as 0 / 0, so the guess is moved off the truth a little
        best = _tried(score, rows, 0.999 * right + 0.001 * next(wrong_guesses(rows.y, n_classes)))
    gains = [best - _tried(score, rows, guess) for guess in wrong_guesses(rows.y, n_classes)]
    gains = [gain for gain in gains if abs(gain) > 0]
    largest = max(map(abs, gains), default=0)
    directions = {"max" if gain > 0 else "min" for gain in gains if abs(gain) >= TIE * largest}
    return directions.pop() if len(directions) == 1 else None


def _tried(score: Score, rows: Sample, guess: np.ndarray) -> float:
    """NaN where a guess lies outside the function's domain."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            return float(score(rows.y, guess, rows.weights))
        except (ValueError, ArithmeticError):
            return math.nan
