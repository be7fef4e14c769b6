"""Moves predicted quantiles so that the right share of held-out rows lies below each.

Each member's own noise widens its quantiles. Averaging removes the noise but keeps the width.
"""

import numpy as np

from tabmkit.fitting.cross_validation import CrossValidation
from tabmkit.objectives.objective import LOG

# Where quantiles cross, they are sorted, so moving one changes the share of another.
N_ROUNDS = 4


def quantile_correction(cv: CrossValidation, y_pred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each output's factor and shift. They stay 1 and 0 where chance explains the share."""
    factor, shift = np.ones(y_pred.shape[1]), np.zeros(y_pred.shape[1])
    if not cv.objective.quantiles:
        return factor, shift
    (held_out, y_pred), levels = cv.predicted(y_pred), np.array(cv.objective.quantiles)
    weights = np.ones(len(held_out)) if held_out.weights is None else held_out.weights
    weights = weights / weights.sum()
    chance = np.sqrt(levels * (1 - levels) * np.square(weights).sum()) + weights.max()
    is_relative = cv.objective.link == LOG and min(y_pred.min(), held_out.y.min()) > 0
    for _ in range(N_ROUNDS):
        corrected = np.sort(y_pred * factor + shift)
        for at in np.flatnonzero(np.abs(weights @ (held_out.y < corrected) - levels) > chance):
            y, quantile = held_out.y[:, 0], corrected[:, at]
            errors = y / quantile if is_relative else y - quantile
            move = np.quantile(errors, levels[at], weights=weights, method="inverted_cdf")
            if is_relative:
                factor[at] *= move
            else:
                shift[at] += move
    return factor, shift
