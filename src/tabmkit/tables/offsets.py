"""A schema's exposure and offset, or its trend, and what they do to a regressor's prediction."""

from dataclasses import dataclass

import numpy as np

from tabmkit.objectives.objective import Objective
from tabmkit.tables.kinds.base import Column, refuse_rows
from tabmkit.tables.kinds.offset import refuse_raw_sizes
from tabmkit.tables.target import Target
from tabmkit.tables.trend import Trend
from tabmkit.tables.typed import TypedTable

LARGEST_LOG_OFFSET = 100


@dataclass(frozen=True)
class Offsets:
    """False if there is none. A trend stands alone, as an offset that was learnt."""

    exposure: Column | None = None
    offset: Column | None = None
    trend: Trend | None = None

    def __bool__(self) -> bool:
        return bool(self.slots or self.trend)

    def split(self, objective: Objective) -> tuple["Offsets", "Offsets"]:
        """Those that move the logits, as a classifier's do, and those that move the prediction."""
        return (self, Offsets()) if objective.has_classes else (Offsets(), self)

    def multiplies(self, is_log: bool) -> bool:
        """Whether the shift is a factor's logarithm, given whether the link is the log."""
        return self.trend.is_log if self.trend else is_log

    @property
    def slots(self) -> list[int]:
        return [column.numbers[0] for column in (self.exposure, self.offset) if column]

    def shift(self, table: TypedTable) -> np.ndarray:
        """Each row's offset (rows, 1), or zeros."""
        if self.trend:
            return self.trend.level(table)[:, None]
        if self.offset is None:
            return np.zeros((len(table), 1))
        return table.numbers[:, self.offset.numbers]

    def size(self, table: TypedTable) -> np.ndarray:
        """What multiplies a rate under the log link, (rows, 1)."""
        size = np.exp(self.shift(table))
        return size * table.numbers[:, self.exposure.numbers] if self.exposure else size

    def terms(self, table: TypedTable) -> np.ndarray:
        """For explanations, each row's shift and exposure (rows, 2). Of a trend, the exposure is
        the series' mean level, plus 1 unless it multiplies, and the shift is the rest."""
        terms = np.hstack([self.shift(table), np.ones((len(table), 1))])
        if self.exposure:
            terms[:, 1:] = table.numbers[:, self.exposure.numbers]
        elif trend := self.trend:
            means = trend.mean_levels[trend.locate(table)[0]]
            terms[:, 0] -= means
            terms[:, 1] = np.exp(means) if trend.is_log else 1 + means
        return terms

    def apply(self, values: np.ndarray, table: TypedTable, is_log: bool) -> np.ndarray:
        """Predictions (rows, ...) from what they would be at exposure 1 and offset 0."""
        shape = (len(table),) + (1,) * (values.ndim - 1)
        if self.multiplies(is_log):
            return values * self.size(table).reshape(shape)
        return values + self.shift(table).reshape(shape)

    def check_labelled(self, table: TypedTable, y: np.ndarray, target: Target) -> None:
        """Refuses rows that no rate could explain."""
        if self.offset and target.domain != "real":
            shifts = self.shift(table)[:, 0]
            refuse_raw_sizes(self.offset.name, shifts, np.abs(shifts) > LARGEST_LOG_OFFSET)
        if exposure := self.exposure:
            refuse_rows(
                (self.size(table)[:, 0] == 0) & y.any(1),
                lambda _: f"The exposure {exposure.name!r} is zero",
                "but the target there is not. Correct or drop such rows.",
            )
