"""Row weights, from a column in any container."""

from numbers import Real
from typing import Any

import numpy as np

from tabmkit.io.frames import as_column, as_frame
from tabmkit.tables.kinds.base import CellError, rows_renumbered
from tabmkit.tables.kinds.number import NumberColumn


def read_weights(
    given: Any, n_rows: int | None = None, argument: str = "sample_weight"
) -> np.ndarray:
    """float64 (rows). One number stands for all rows."""
    if isinstance(given, Real) and n_rows is not None:
        given = np.full(n_rows, given)
    name, cells, spelling = as_column(argument, given, n_rows)
    with rows_renumbered(as_frame(given).rows_before if hasattr(given, "num_rows") else 0):
        weights = _Weights(name=name, reason="").read(cells, spelling)
        if (is_bad := ~np.isfinite(weights) | (weights < 0)).any():
            row = int(is_bad.argmax())
            found = "is missing" if np.isnan(weights[row]) else f"is {weights[row]:g}"
            remedy = "but must be a finite number, and not negative. Give 0 to leave a row out."
            raise CellError(f"The weight {name!r} {found}", row, remedy)
    return weights


class _Weights(NumberColumn):
    remedy = "A weight must be a number: correct the cell."
