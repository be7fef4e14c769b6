"""The subset of the datasets that best keeps the ranking, and a test of that on other models.

`costs` has a positive number for each dataset, and a subset's costs add up to `budget` at most.
"""

from typing import Any

import numpy as np
import pandas as pd

from tabmkit.study.analysis.ranks import rank_models

N_SPLITS, N_RANDOM_SUBSETS = 30, 1000
# Two to choose by, and two to put in order.
FEWEST_MODELS = 4
_TINY = 1e-9


def choose_subset(
    ranks: pd.DataFrame, costs: np.ndarray, budget: float, rng: np.random.Generator
) -> np.ndarray:
    """A mask of the datasets whose mean ranks correlate best with those of all datasets.

    A local search starts from the cheapest datasets and from random subsets.
    """
    loss, n_starts = _Loss(ranks.to_numpy()), int(np.clip(1000 // len(ranks), 2, 20))
    orders = [costs.argsort(kind="stable"), *(rng.permutation(len(ranks)) for _ in range(n_starts))]
    found = [_improve(_fill(order, costs, budget), loss, costs, budget) for order in orders]
    return min(found, key=loss.of)


def n_held_out(n_models: int) -> int:
    return max(2, n_models // 3)


def score_on_held_out_models(
    errors: pd.DataFrame, costs: np.ndarray, budget: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """Choose with two thirds of the models, and rank the others among themselves.

    Gives `compare_rankings` (2, subsets), averaged over the splits of the models: for that choice,
    for random subsets of its size, and for those within the budget.
    """
    n_datasets, n_models = errors.shape
    orders = np.array([rng.permutation(n_datasets) for _ in range(N_RANDOM_SUBSETS)])
    affordable = np.array([_fill(order, costs, budget) for order in orders])
    places, scores = orders.argsort(1), []
    for _ in range(N_SPLITS):
        held_out, choosing = np.split(rng.permutation(n_models), [n_held_out(n_models)])
        chosen = choose_subset(rank_models(errors.iloc[:, choosing]), costs, budget, rng)
        ranks = rank_models(errors.iloc[:, held_out]).to_numpy()
        subsets = np.vstack([chosen, places < chosen.sum(), affordable])
        scores.append(compare_rankings(ranks, subsets))
    return np.split(np.mean(scores, 0), [1, 1 + len(orders)], axis=1)


def compare_rankings(ranks: np.ndarray, subsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each subset, the mean absolute error of the mean ranks, and the share of the pairs of
    models that keep their order. A pair that is tied on one side only counts half."""
    full, partial = ranks.mean(0), subsets @ ranks / subsets.sum(1, keepdims=True)
    first, second = np.triu_indices(len(full), 1)
    changes = np.sign(partial[:, first] - partial[:, second]) - np.sign(full[first] - full[second])
    return np.abs(partial - full).mean(1), 1 - np.abs(changes).mean(1) / 2


def _fill(order: np.ndarray, costs: np.ndarray, budget: float) -> np.ndarray:
    """Take each dataset in this order that still fits."""
    chosen = np.zeros(len(costs), bool)
    for dataset in order:
        if costs[dataset] <= budget:
            chosen[dataset], budget = True, budget - costs[dataset]
    return chosen


class _Loss:
    """Minus the correlation with the full mean ranks, and minus that of a random subset that size.

    Without the second term, a budget in seconds would buy a few datasets that happen to suit these
    models, where more datasets would suit other models too.
    """

    def __init__(self, ranks: np.ndarray) -> None:
        centred = ranks - ranks.mean(1, keepdims=True)
        full = centred.mean(0)
        length = np.linalg.norm(full) + _TINY
        self.products, self.projections = centred @ centred.T, centred @ full / length
        self.noise_to_signal = centred.var(0, ddof=1).sum() / length**2

    def __call__(self, projection: Any, squared_length: Any, size: int) -> Any:
        """From the sum of a subset's centred ranks: projected on the full ones, and squared."""
        typical = (1 + self.noise_to_signal * (1 / size - 1 / len(self.products))) ** -0.5
        return -projection / np.sqrt(squared_length + _TINY) - typical

    def of(self, chosen: np.ndarray) -> float:
        return self(self.projections @ chosen, chosen @ self.products @ chosen, int(chosen.sum()))


def _improve(chosen: np.ndarray, loss: _Loss, costs: np.ndarray, budget: float) -> np.ndarray:
    """Add or swap one dataset at a time, whichever lowers the loss most, until none does."""
    products, squares = loss.products, loss.products.diagonal()
    while not chosen.all():
        inside, outside = np.flatnonzero(chosen), np.flatnonzero(~chosen)
        overlap, spare = products @ chosen, budget - costs[inside].sum()
        projection = loss.projections[inside].sum() + loss.projections[outside]
        added = overlap[inside].sum() + (2 * overlap + squares)[outside]
        swapped = added + (squares - 2 * overlap)[inside, None] - 2 * products[inside][:, outside]
        # A row for each dataset that leaves, and a last one for adding only.
        losses = np.vstack(
            [
                loss(projection - loss.projections[inside, None], swapped, len(inside)),
                loss(projection, added, len(inside) + 1),
            ]
        )
        losses[costs[outside] > spare + np.append(costs[inside], 0)[:, None]] = np.inf
        if losses.min() > loss.of(chosen) - 1e-6:
            break
        leaving, entering = divmod(losses.argmin(), len(outside))
        chosen[inside[leaving : leaving + 1]], chosen[outside[entering]] = False, True
    return chosen
