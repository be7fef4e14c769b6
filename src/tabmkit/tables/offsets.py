"""A schema's exposure and offset, and what they do to a regressor's prediction."""

from dataclasses import dataclass

import numpy as np

from tabmkit.tables.kinds.base import CellError, Column
from tabmkit.tables.kinds.offset import NOT_A_LOGARITHM
from tabmkit.tables.target import Target
from tabmkit.tables.typed import TypedTable

LARGEST_LOG_OFFSET = 100


@dataclass(frozen=True)
class Offsets:
    """False if there is neither."""

    exposure: Column | None = None
    offset: Column | None = None

    @classmethod
    def among(cls, columns: tuple[Column, ...]) -> "Offsets":
        return cls(**{c.kind: c for c in columns if c.kind in ("exposure", "offset")})

    def __bool__(self) -> bool:
        return bool(self.slots)

    @property
    def slots(self) -> list[int]:
        return [column.numbers[0] for column in (self.exposure, self.offset) if column]

    def shift(self, table: TypedTable) -> np.ndarray:
        """Each row's offset (rows, 1), or zeros."""
        if self.offset is None:
            return np.zeros((len(table), 1))
        return table.numbers[:, self.offset.numbers]

    def size(self, table: TypedTable) -> np.ndarray:
        """What multiplies a rate under the log link, (rows, 1)."""
        size = np.exp(self.shift(table))
        return size * table.numbers[:, self.exposure.numbers] if self.exposure else size

    def apply(self, values: np.ndarray, table: TypedTable, is_log: bool) -> np.ndarray:
        """Predictions (rows, ...) from what they would be at exposure 1 and offset 0."""
        shape = (len(table),) + (1,) * (values.ndim - 1)
        if is_log:
            return values * self.size(table).reshape(shape)
        return values + self.shift(table).reshape(shape)

    def check_labelled(self, table: TypedTable, y: np.ndarray, target: Target) -> None:
        """Refuses rows that no rate could explain."""
        if self.offset and target.domain != "real":
            shifts = self.shift(table)[:, 0]
            if (is_bad := np.abs(shifts) > LARGEST_LOG_OFFSET).any():
                raise CellError(
                    f"The offset {self.offset.name!r} is {shifts[is_bad][0]}",
                    int(is_bad.argmax()),
                    NOT_A_LOGARITHM,
                )
        if self.exposure and (is_bad := (self.size(table)[:, 0] == 0) & y.any(1)).any():
            raise CellError(
                f"The exposure {self.exposure.name!r} is zero",
                int(is_bad.argmax()),
                "but the target there is not. Correct or drop such rows.",
            )
