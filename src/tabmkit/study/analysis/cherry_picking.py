"""The largest subset of the datasets on which each model has strictly the best mean rank.

It is an integer programme: choose as many datasets as possible, so that the model's total rank
is below every other's.
"""

import math
import time

import numpy as np
import pandas as pd
from scipy.optimize import Bounds, LinearConstraint, milp

_INFEASIBLE = 2
_TOLERANCE = 1e-4


def largest_winning_subsets(ranks: pd.DataFrame, seconds: float) -> pd.DataFrame:
    """For each model: `datasets`, the largest such subset that was found; `at_least`, its size;
    and `at_most`, a proven bound. The sizes are equal unless `seconds` ran out."""
    deadline = time.monotonic() + seconds
    doubled = (2 * ranks).to_numpy(int)
    searches = [_Search(doubled, model) for model in range(ranks.shape[1])]
    # Each gets an equal share first. The hard ones then share what the easy ones left.
    for _ in range(2):
        unsolved = [search for search in searches if not search.is_solved]
        for position, search in enumerate(unsolved):
            search.improve((deadline - time.monotonic()) / (len(unsolved) - position))
    return pd.DataFrame(
        {
            "at_least": [int(search.chosen.sum()) for search in searches],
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
        self._keep(np.ones(len(ranks), bool))
        self.at_most = len(ranks) - (not self.chosen.all())
        self.seconds_tried = 0.0

    @property
    def is_solved(self) -> bool:
        return self.chosen.sum() == self.at_most

    def improve(self, seconds: float) -> None:
        # The solver starts afresh, so only a longer try can get further.
        if seconds <= self.seconds_tried:
            return
        self.seconds_tried = seconds
        ones, size = np.ones(len(self.chosen)), int(self.chosen.sum())
        result = milp(
            -ones,
            integrality=ones,
            bounds=Bounds(0, 1),
            constraints=[LinearConstraint(self.leads, 1), LinearConstraint(ones, size + 1)],
            options={"time_limit": seconds, "presolve": False, "mip_rel_gap": 0},
        )
        if result.status == _INFEASIBLE:
            self.at_most = size
        elif result.x is not None:
            self._keep(result.x > 0.5)
            self._bound(result.mip_dual_bound)
        else:
            self._bound_by_fractions()

    def _bound_by_fractions(self) -> None:
        """SciPy reports the solver's bound only together with a solution."""
        ones = np.ones(len(self.chosen))
        relaxed = milp(-ones, bounds=Bounds(0, 1), constraints=LinearConstraint(self.leads, 1))
        if relaxed.success:
            self._bound(relaxed.fun)

    def _bound(self, objective: float) -> None:
        if math.isfinite(objective):
            self.at_most = min(self.at_most, math.floor(_TOLERANCE - objective))

    def _keep(self, chosen: np.ndarray) -> None:
        """Checked in whole numbers, since the solver works within a tolerance."""
        if (self.leads @ chosen > 0).all():
            self.chosen = chosen
