"""A trend: each series' level over time, which a regressor takes as its offset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from tabmkit.tables.typed import TypedTable

# Each code of a series' name takes this many values of its key, so that three fit an int64.
KEY_BASE, MOST_KEY_COLUMNS = 2**21, 3


def series_keys(codes: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    keys = np.zeros(len(codes), np.int64)
    for column in columns:
        keys = keys * KEY_BASE + codes[:, column] + 1
    return keys


@dataclass(frozen=True, eq=False)
class Trend:
    """Straight lines between knots, which go on beyond training and are constant further out."""

    time: int  # among a `TypedTable`'s numbers
    columns: list[int]  # among its codes: those that name a series
    is_log: bool  # of the level, which then multiplies a network's prediction
    end: float  # the last time of training
    rows_per_knot: float
    settings: list[list[float]]  # the smoothings whose mean it is, for an update
    growth: list[float]  # (reach, power): errors grow as sqrt(1 + (distance / reach) ** power)
    keys: np.ndarray  # int64, sorted
    knots: np.ndarray
    levels: np.ndarray  # (keys + 1, knots); the last row serves unknown series
    errors: np.ndarray  # (keys + 1): the usual error at the end, relative to the level if `is_log`

    @cached_property
    def mean_levels(self) -> np.ndarray:
        return self.levels[:, self.knots <= self.end].mean(1)

    def locate(self, table: TypedTable) -> tuple[np.ndarray, np.ndarray]:
        """Each row's series and its time. A missing time is the last of training."""
        keys, times = series_keys(table.codes, self.columns), table.numbers[:, self.time]
        series = self.keys.searchsorted(keys).clip(max=len(self.keys) - 1)
        series[self.keys[series] != keys] = len(self.keys)
        return series, np.where(np.isnan(times), self.end, times)

    def level(self, table: TypedTable) -> np.ndarray:
        series, times = self.locate(table)
        place = np.interp(times, self.knots, np.arange(len(self.knots)))
        at = place.astype(int).clip(max=len(self.knots) - 2)
        before, after = self.levels[series, at], self.levels[series, at + 1]
        return before + (place - at) * (after - before)

    def usual_error(self, table: TypedTable) -> np.ndarray:
        """What an interval's width starts from, (rows, 1)."""
        (series, times), (reach, power) = self.locate(table), self.growth
        growth = np.sqrt(1 + ((times.clip(self.end, self.knots[-1]) - self.end) / reach) ** power)
        size = np.exp(self.level(table)) if self.is_log else 1
        return (self.errors[series] * growth * size)[:, None]

    def to_stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        arrays = {f"trend.{name}": values.pop(name) for name in _ARRAYS}
        return values, arrays

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> "Trend":
        return cls(**{**stored, **{name: arrays[f"trend.{name}"] for name in _ARRAYS}})

    def is_sound(self, n_numbers: int, n_codes: int) -> bool:
        n, numbers = (
            len(self.keys) + 1,
            (self.end, self.growth, self.knots, self.levels, self.errors),
        )
        return (
            self.time in range(n_numbers)
            and set(self.columns) <= set(range(n_codes))
            and (self.levels.shape, self.errors.shape) == ((n, len(self.knots)), (n,))
            and min(self.levels.shape) > 1
            and all(np.isfinite(np.asarray(each)).all() for each in numbers)
            and bool((np.r_[np.diff(self.keys), np.diff(self.knots), self.growth] > 0).all())
        )


_ARRAYS = "keys", "knots", "levels", "errors"
