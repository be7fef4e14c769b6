"""What a user's metric or loss function is like, learnt by calling it on made-up predictions."""

import math
import warnings
from collections.abc import Callable, Iterator

import numpy as np

from tabmkit.fitting.dataset import Sample
from tabmkit.objectives.objective import MULTINOMIAL_LOGIT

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


def fingerprint(score: Score, rows: Sample, n_classes: int) -> list[float]:
    """Its values for errors of both signs and many sizes.

    These tell functions apart wherever their settings are kept: in a closure, an attribute or a
    global. State that changes no value, such as a count of calls, plays no part.
    """
    right, rng = right_guess(rows.y, n_classes), np.random.default_rng(0)
    unit = 1 if n_classes else np.where(rows.y.std(0), rows.y.std(0), 1)
    values = []
    for size in np.logspace(-3, 3, 13):
        for lean in (-0.5, 0.5):
            errors = size * unit * rng.normal(lean, size=right.shape)
            if n_classes:
                guess = MULTINOMIAL_LOGIT.inverse(right + errors)
            else:  # within the target's range on one side, for metrics that need positive values
                guess = right + errors if lean < 0 else np.maximum(right + errors, right.min(0))
            values.append(_tried(score, rows, guess))
    return values


def _tried(score: Score, rows: Sample, guess: np.ndarray) -> float:
    """NaN where a guess lies outside the function's domain."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            return float(score(rows.y, guess, rows.weights))
        except (ValueError, ArithmeticError):
            return math.nan
