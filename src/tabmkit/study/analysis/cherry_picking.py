"""The largest subset of the datasets on which each model has strictly the best mean rank.

It is an integer programme: keep as many datasets as possible, so that the model's total rank is
below every other's. Handed over whole, near-equal models keep a solver busy for many seconds
each, so it is solved in three steps:

1. Allowing fractions of datasets gives a bound on the size, and a price for each dataset: how
   much of that bound is lost by deciding it the other way.
2. Swapping the cheap datasets in and out finds a subset at the bound, or just below it.
3. The solver settles each size in between. Datasets priced above the gap between that size and
   the bound cannot change sides, which leaves it a small problem.
"""

import math
import time

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, LinearConstraint, linprog, milp

_INFEASIBLE = 2
_TOLERANCE = 1e-5
_N_SWAPS, _N_SWAPPABLE = 150, 50


def largest_winning_subsets(ranks: pd.DataFrame, seconds: float) -> pd.DataFrame:
    """For each model: `datasets`, the largest such subset that was found; `at_least`, its size;
    and `at_most`, a proven bound. The sizes are equal unless `seconds` ran out."""
    deadline = time.monotonic() + seconds
    doubled = (2 * ranks).to_numpy(int)
    searches = [_Search(doubled, model) for model in range(ranks.shape[1])]
    # The hard proofs come round again, and share the time that the easy ones left.
    for step in (_Search.find, _Search.prove, _Search.prove):
        unsolved = [search for search in searches if not search.is_solved]
        for position, search in enumerate(unsolved):
            if (now := time.monotonic()) < deadline:
                step(search, now + (deadline - now) / (len(unsolved) - position))
    return pd.DataFrame(
        {
            "at_least": [search.at_least for search in searches],
            "at_most": [search.at_most for search in searches],
            "datasets": [list(ranks.index[search.chosen]) for search in searches],
        },
        ranks.columns,
    )


class _Search:
    def __init__(self, ranks: np.ndarray, model: int) -> None:
        # (opponents, datasets). Without a common factor, "at least 1" is as tight as it can be.
        leads = np.delete(ranks - ranks[:, [model]], model, axis=1).T
        self.leads = leads // np.maximum(np.gcd.reduce(leads, axis=1, keepdims=True), 1)
        self.chosen = (self.leads > 0).all(0)
        self._accept(np.ones(len(ranks), bool))
        self.at_most = len(ranks) - (not self.chosen.all())
        self.fractions, self.prices = np.ones(len(ranks)), np.zeros(len(ranks))

    @property
    def at_least(self) -> int:
        return int(self.chosen.sum())

    @property
    def is_solved(self) -> bool:
        return self.at_least == self.at_most

    def find(self, deadline: float) -> None:
        n_opponents, n = self.leads.shape
        relaxed = linprog(-np.ones(n), -self.leads, -np.ones(n_opponents), bounds=(0, 1))
        if relaxed.status == _INFEASIBLE:
            self.at_most = 0
        elif relaxed.success:
            self.fractions = relaxed.x
            self.prices = relaxed.lower.marginals + relaxed.upper.marginals
            self.at_most = min(self.at_most, math.floor(relaxed.x.sum() + _TOLERANCE))
        for size in range(self.at_most, self.at_least, -1):
            if self._swap_to(size) or time.monotonic() > deadline:
                return

    def prove(self, deadline: float) -> None:
        ones = np.ones(len(self.chosen))
        while not self.is_solved and (seconds := deadline - time.monotonic()) > 0:
            size = self.at_most
            is_fixed = np.abs(self.prices) > self.fractions.sum() - size + _TOLERANCE
            result = milp(
                self.prices,
                integrality=ones,
                bounds=Bounds(is_fixed & (self.prices < 0), ~(is_fixed & (self.prices > 0))),
                constraints=[LinearConstraint(self.leads, 1), LinearConstraint(ones, size, size)],
                # Any subset of this size will do; the prices only steer the search.
                options={"time_limit": seconds, "presolve": False, "mip_rel_gap": 1e9},
            )
            if result.status == _INFEASIBLE:
                self.at_most -= 1
            elif result.x is None or not self._accept(result.x > 0.5):
                return

    def _swap_to(self, size: int) -> bool:
        """A tabu search, in which each swap leaves the least shortfall against the opponents."""
        chosen = np.zeros(len(self.chosen), bool)
        chosen[np.lexsort((self.prices, -self.fractions))[:size]] = True
        swappable = np.abs(self.prices).argsort(kind="stable")[:_N_SWAPPABLE]
        scale = np.abs(self.leads).mean(1) + 1
        leads, resting_until = self.leads.T / scale, np.zeros(len(chosen), int)
        for turn in range(_N_SWAPS):
            if self._accept(chosen):
                return True
            free = swappable[resting_until[swappable] <= turn]
            inside, outside = free[chosen[free]], free[~chosen[free]]
            if len(inside) and len(outside):
                surplus = chosen @ leads - 1 / scale
                shortfall = ((leads[inside] - surplus)[:, None] - leads[outside]).clip(0).sum(2)
                leaving, entering = divmod(shortfall.argmin(), len(outside))
                pair = [inside[leaving], outside[entering]]
                chosen[pair] = False, True
                # Rests of changing length keep it from going round in circles.
                resting_until[pair] = turn + 2 + turn % 3, turn + 2 + turn % 4
        return False

    def _accept(self, chosen: np.ndarray) -> bool:
        """Checked in whole numbers, since the solver works within a tolerance."""
        wins = bool((self.leads @ chosen > 0).all())
        if wins:
            self.chosen = chosen
        return wins
