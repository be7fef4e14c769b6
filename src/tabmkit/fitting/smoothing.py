"""Exponential smoothing of series, as of any earlier period, and the backtest that tunes it."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from tabmkit.tables.trend import Trend
from tabmkit.tables.typed import TypedTable

MOST_PERIODS, MOST_TESTED_SERIES, N_ORIGINS, N_FUTURE_KNOTS = 256, 100, 40, 24
LATEST_SHARE = 0.2  # of the periods: the furthest that a backtest looks ahead
# A setting is the memory of the level, that of the slope, and how far the slope is carried on, all
# in periods; the share of the slope that is the mean of all series'; and 1 if the level follows a
# jump at once.
MEMORIES, SLOPE_MEMORIES, REACHES = (0.3, 0.6, 1.5, 4, 12, 50), (4, 16, 100), (2, 8, 30, 1000)
# The best setting is partly lucky, so a few are averaged, if their log error is not much higher.
N_AVERAGED, MOST_EXCESS = 16, 0.25
# A step between periods is a jump, and no slope, from this many usual steps on.
LEAST_JUMP = 7

Settings = list[list[float]]


def period_ends(times: np.ndarray, n_series: int, floor: int) -> np.ndarray:
    """The last time of each period, which is long enough to hold `floor` rows of a series."""
    distinct = np.unique(times)
    least = min(floor * n_series * len(distinct) / len(times), floor)
    width = int(max(round(least), np.ceil(len(distinct) / MOST_PERIODS)))
    return distinct[::-width][::-1]


@dataclass
class Periods:
    """The weight, mean time and mean value of each series' rows in each period."""

    ends: np.ndarray
    weights: np.ndarray  # (series, periods)
    times: np.ndarray
    values: np.ndarray
    known: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, ends: np.ndarray, floor: int, series: np.ndarray, *rows: np.ndarray) -> "Periods":
        """`rows` are times, values, weights, and how many rows each stands for. Fewer than `floor`
        join the period before, so that no level gives a row away."""
        (times, values, weights, counts), shape = rows, (series.max() + 1, len(ends))
        cell = series * len(ends) + ends.searchsorted(times)
        terms = counts, weights, weights * times, weights * values
        sums = np.array([np.bincount(cell, t, np.prod(shape)).reshape(shape) for t in terms])
        for at in reversed(range(len(ends))):
            is_few = sums[0, :, at] < floor
            sums[:, is_few, at - 1] += sums[:, is_few, at] * (at > 0)
            sums[:, is_few, at] = 0
        return cls(ends, sums[1], *sums[2:] / sums[1].clip(min=1e-300))

    def forecast(self, settings: Settings, series: Any, origins: Any, times: Any) -> np.ndarray:
        """From the periods up to each of `origins`. With None, from those on both sides of every
        period, for the `times` (periods)."""
        total, is_causal = 0, origins is not None
        at = series, origins if is_causal else np.arange(len(self.ends))
        for memory, slope_memory, reach, shared, follows in settings:
            then, level = self._level(memory, follows, is_causal)
            own, mean = self._slopes(slope_memory, is_causal)
            slope = own[at] + shared * (mean[at[1]] - own[at])
            total += level[at] + slope * reach * np.tanh((times - then[at]) / reach)
        return np.asarray(total / len(settings))

    def drawn(self, settings: Settings, keys: np.ndarray, is_log: bool) -> dict[str, Any]:
        """Fields of a `Trend` that is smoothed within these periods, and goes on as long again."""
        ends, series = self.ends, np.flatnonzero(self.weights.any(1))[:, None]
        future = ends[-1] + np.geomspace(np.diff(ends).min() / 4, np.ptp(ends), N_FUTURE_KNOTS)
        past = self.forecast(settings, series, None, ends)
        ahead = self.forecast(settings, series, -1, future)
        levels = np.hstack([2 * past[:, :1] - past[:, 1:2], past, ahead])
        mean = np.logaddexp.reduce(levels) - np.log(len(levels)) if is_log else levels.mean(0)
        return {
            "end": float(ends[-1]),
            "settings": settings,
            "keys": keys[series[:, 0]],
            "knots": np.r_[2 * ends[0] - ends[1], ends, future],
            "levels": np.vstack([levels, mean]),
            "errors": np.ones(len(levels) + 1),
        }

    def forward(
        self, trend: Trend, table: TypedTable, start: float | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's level as it was forecast at `start`, or else from a random distance, of which
        short ones are the likelier; that distance; and the lasting jumps on the way."""
        (series, times), ends = trend.locate(table), self.ends
        most = np.log1p(LATEST_SHARE * len(ends))
        back = np.expm1(np.random.default_rng(0).uniform(0, most, len(times))).astype(int)
        origins = (
            ends.searchsorted(times) - back if start is None else ends.searchsorted(start, "right")
        )
        # A series that is younger than the distance is forecast from its first period.
        own = np.append(np.flatnonzero(self.weights.any(1)), 0)[series]
        origins = np.maximum(origins - 1, (self.weights > 0).argmax(1)[own])
        distances = (times - ends[origins]).clip(min=0)
        is_ahead = (series < len(trend.keys)) & (distances > 0)
        levels = self.forecast(trend.settings, own, origins, times)
        now = ends.searchsorted(times).clip(max=len(ends) - 1)
        jumps = (self._jumps[own, now] - self._jumps[own, origins]) * np.mean(trend.settings, 0)[-1]
        return np.where(is_ahead, levels, trend.level(table)), distances, jumps * is_ahead

    def best_settings(self) -> Settings:
        """By their errors from origins in the later half, at each distance alike."""
        n, step = len(self.ends), float(np.median(np.diff(self.ends)))
        series = np.arange(0, len(self.values), 1 + len(self.values) // MOST_TESTED_SERIES)
        distances = 2 ** np.arange(max(int(np.log2(LATEST_SHARE * n)), 1) + 1)[:, None, None]
        origins = np.unique(np.linspace(n // 2, n - 2, N_ORIGINS).astype(int))[:, None]
        later = series, (origins + distances).clip(max=n - 1)
        weights = self.weights[later] * (self.weights.cumsum(1)[series, origins] > 0)
        weights *= origins + distances < n
        grid = product(MEMORIES, SLOPE_MEMORIES, REACHES, (0, 0.7)[: len(series)])
        flat = ((memory, SLOPE_MEMORIES[0], 1e-9, 0) for memory in MEMORIES)
        each = product((*grid, *flat), (0, 1)[: 1 + int(self._jumps.any())])
        settings = [[a * step, b * step, c * step, d, e] for (a, b, c, d), e in each]

        def error(setting: list[float]) -> float:
            found = self.forecast([setting], series, origins, self.times[later])
            return np.log(
                (weights * np.abs(found - self.values[later])).sum((1, 2)) + 1e-300
            ).mean()

        errors = np.array(list(map(error, settings)))
        best = np.argsort(errors, stable=True)[:N_AVERAGED]
        return [settings[at] for at in best if errors[at] < errors[best[0]] + MOST_EXCESS]

    def _means(self, memory: float, is_causal: bool, *terms: np.ndarray) -> np.ndarray:
        ages = self.ends - self.ends[:, None]
        kernel = np.exp(-(np.abs(ages) / memory).clip(max=300)) * (ages >= 0 if is_causal else 1)
        return (self.weights * terms) @ kernel / (self.weights @ kernel).clip(min=1e-300)

    def _level(
        self, memory: float, follows: float, is_causal: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The mean time that is remembered, and the level then."""
        if (key := ("level", memory, follows, is_causal)) not in self.known:
            jumps = follows * self._jumps
            then, level = self._means(memory, is_causal, self.times, self.values - jumps)
            self.known[key] = then, level + jumps
        return self.known[key]

    def _slopes(self, memory: float, is_causal: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each series' by weighted least squares, and their mean."""
        if (key := ("slopes", memory, is_causal)) not in self.known:
            x, y = self.times - self.ends[-1], self.values - self._jumps
            mean_x, mean_y, xx, xy = self._means(memory, is_causal, x, y, x * x, x * y)
            # The ridge keeps a series of one or two periods flat.
            own = (xy - mean_x * mean_y) / (xx - mean_x**2 + np.diff(self.ends).min() ** 2 / 8)
            is_there = self.weights > 0
            self.known[key] = own, (own * is_there).sum(0) / is_there.sum(0).clip(min=1)
        return self.known[key]

    @cached_property
    def _jumps(self) -> np.ndarray:
        """Their sum up to each period."""
        steps = np.ma.diff(np.ma.array(self.values, mask=self.weights == 0))
        steps -= np.ma.median(steps, 1, keepdims=True)
        is_jump = np.abs(steps) > LEAST_JUMP * np.ma.median(np.abs(steps), 1, keepdims=True)
        return np.pad((steps * is_jump).filled(0).cumsum(1), ((0, 0), (1, 0)))
