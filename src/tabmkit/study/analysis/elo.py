"""Elo ratings as TabArena reports them: a Bradley-Terry fit to the models' pairwise wins."""

import math

import numpy as np
import pandas as pd
from scipy.special import expit

ANCHOR_RATING = 1000
# A lead of 400 points means odds of ten to one.
POINTS_PER_LOGIT = 400 / math.log(10)
N_RESAMPLES, _BATCH = 1000, 100
# With fewer datasets, some models' intervals cover under 90% in simulations.
FEWEST_FOR_INTERVAL = 6
_MOST_STEPS, _TOLERANCE = 100, 1e-7


def elo_ratings(errors: pd.DataFrame, anchor: str, rng: np.random.Generator) -> pd.DataFrame:
    """Each model's `rating`, and the `low` and `high` ends of its 95% interval.

    `errors` has a row for each dataset and fold. NaN means that a model was not run, and infinity
    that it failed. A model that no chain of opponents links to the anchor has no rating.
    `is_smoothed` marks the models whose distance from the anchor needed added ties to be finite.
    They have no interval. The others' is built like that of a mean rank, with one more dataset on
    which the anchor beats all, or loses to all.
    """
    by_dataset = np.stack([_wins(folds.to_numpy()) for _, folds in errors.groupby(level=0)])
    n, position = len(by_dataset), list(errors.columns).index(anchor)
    total = by_dataset.sum(0, keepdims=True)
    ratings = pd.DataFrame({"rating": _fit(total, position)[0]}, errors.columns)
    ratings["is_smoothed"] = ~_in_one_cycle(total)[0, position] & ratings.rating.notna()
    anchor_wins = np.full(total.shape[1:], 0.5)
    anchor_wins[position], anchor_wins[:, position] = 1, 0
    batches, ends = rng.exponential(size=(N_RESAMPLES // _BATCH, _BATCH, n + 1)), []
    for added, share in ((anchor_wins, 0.025), (anchor_wins.T, 0.975)):
        wins = np.vstack([by_dataset, added * (total + total.mT > 0)])
        resampled = [_fit(np.tensordot(weights, wins, 1), position) for weights in batches]
        ends.append(np.quantile(np.vstack(resampled), share, axis=0))
    has_enough = errors.notna().groupby(level=0).any().sum() >= FEWEST_FOR_INTERVAL
    low, high = np.where(has_enough & has_enough[anchor] & ~ratings.is_smoothed, ends, np.nan)
    return ratings.assign(low=low, high=high)


def _wins(errors: np.ndarray) -> np.ndarray:
    """(models, opponents): the share of one dataset's folds that were won. A tie counts half."""
    wins = sum((fold[:, None] < fold) + (fold[:, None] == fold) / 2 for fold in errors)
    return wins / len(errors) * ~np.eye(errors.shape[1], dtype=bool)


def _fit(wins: np.ndarray, anchor: int) -> np.ndarray:
    """Maximum-likelihood ratings (batch, models) for wins (batch, models, opponents)."""
    have_met = wins + wins.mT > 0
    # If one group of models never beats another, the likelihood has no maximum. One added tie for
    # each pair across the groups gives it one.
    wins = wins + (have_met & ~_in_one_cycle(wins)) / 2
    games, identity = wins + wins.mT, np.eye(wins.shape[1])
    # Only differences matter, so the Hessian is singular without this. It grows with the games,
    # because the gradient's rounding error does.
    damping = 1e-6 * (1 + games.sum(2, keepdims=True))
    logits = np.zeros(wins.shape[:2])
    for _ in range(_MOST_STEPS):
        expected = expit(logits[:, :, None] - logits[:, None])
        gradient = (wins - games * expected).sum(2, keepdims=True)
        variance = games * expected * expected.mT
        hessian = identity * (variance.sum(2, keepdims=True) + damping) - variance
        step = np.linalg.solve(hessian, gradient)[:, :, 0]
        size = np.abs(step).max(1, keepdims=True)
        logits += step / np.maximum(size, 1)  # Newton's method can overshoot from far away.
        if size.max() < _TOLERANCE:
            break
    ratings = ANCHOR_RATING + POINTS_PER_LOGIT * (logits - logits[:, [anchor]])
    return np.where(_in_one_cycle(games)[:, anchor], ratings, np.nan)


def _in_one_cycle(wins: np.ndarray) -> np.ndarray:
    """Whether a chain of wins leads from each model to each other, and back."""
    n_models = wins.shape[1]
    reaches = (wins + np.eye(n_models) > 0).astype(np.float32)
    for _ in range(n_models.bit_length()):
        reaches = np.minimum(reaches @ reaches, 1)
    return reaches * reaches.mT > 0
