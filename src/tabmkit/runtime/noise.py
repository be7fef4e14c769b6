"""How large a regressor's error tends to be on a row, learned from held-out errors.

The members' spread shows what the model is unsure of, but not noise that all members average
away alike. So the spread is only the starting point, and small boosted trees over the
prediction and the row's columns correct it. `fitting/noise.py` grows them.
"""

from dataclasses import dataclass, replace

import numpy as np

from tabmkit.tables.typed import TypedTable

DEPTH = 3
N_MODEL_FEATURES = 2  # the spread and the centre, which come before the table's columns


@dataclass(frozen=True)
class NoiseModel:
    """scale = (spread + floor) ** power * exp(intercept + the sum of one leaf per tree).

    A tree asks every row the same `DEPTH` questions, `low < feature <= high`, and the answers
    are the binary digits of its leaf, lowest first.
    """

    floor: float
    power: float
    intercept: float
    features: np.ndarray  # int64 (trees, DEPTH): columns of `noise_features`
    low: np.ndarray  # float64 (trees, DEPTH)
    high: np.ndarray  # float64 (trees, DEPTH)
    leaves: np.ndarray  # float64 (trees, 2 ** DEPTH)

    def scale(self, features: np.ndarray) -> np.ndarray:
        asked = features[:, self.features]
        leaf = ((self.low < asked) & (asked <= self.high)) @ (1 << np.arange(DEPTH))
        correction = self.leaves[np.arange(len(self.leaves)), leaf].sum(axis=1)
        return (features[:, 0] + self.floor) ** self.power * np.exp(self.intercept + correction)

    def with_more_numbers(self, before: int, after: int) -> "NoiseModel":
        """For a schema that has gained numbers, which push the codes along."""
        is_code = self.features >= N_MODEL_FEATURES + before
        return replace(self, features=self.features + is_code * (after - before))


def noise_features(spread: np.ndarray, centre: np.ndarray, table: TypedTable) -> np.ndarray:
    return np.column_stack([spread, centre, table.numbers, table.codes])


def power_law(floor: float, power: float, intercept: float) -> NoiseModel:
    """A model without trees."""
    bounds, leaves = np.empty((0, DEPTH)), np.empty((0, 2**DEPTH))
    return NoiseModel(floor, power, intercept, bounds.astype(np.int64), bounds, bounds, leaves)


CONSTANT_NOISE = power_law(1.0, 0.0, 0.0)
PROPORTIONAL_NOISE = power_law(1e-300, 1.0, 0.0)
