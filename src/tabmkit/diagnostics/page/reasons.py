"""The page's summary of the rows' reasons, and its partial dependence."""

from typing import Any

import numpy as np

from tabmkit.diagnostics.page import figures
from tabmkit.runtime import Predictor
from tabmkit.runtime.background import with_centres
from tabmkit.runtime.rescale import quick_reasons
from tabmkit.tables import TypedTable
from tabmkit.tables.kinds.category import CategoryColumn
from tabmkit.tables.kinds.date import DAY, DateColumn
from tabmkit.tables.kinds.number import NumberColumn
from tabmkit.tables.profile import sample_rows

FEWEST_ROWS, MOST_ROWS = 20, 200
PREDICTIONS_PER_ROW = 200  # for its reasons and the partial dependences
N_STRIPS, N_DEPENDENCES = 12, 6
N_GRID_POINTS, N_LEVELS = 25, 8


def describe_reasons(predictor: Predictor, table: TypedTable, n_predictions: int) -> dict[str, Any]:
    """Takes about `n_predictions`, unless even the fewest rows need more."""
    schema, has_background = predictor.schema, predictor.background is not None
    n_rows = min(max(n_predictions // PREDICTIONS_PER_ROW, FEWEST_ROWS), MOST_ROWS)
    rows = table.take(sample_rows(len(table), n_rows))
    if not has_background:
        predictor = with_centres(predictor, rows, predictor.average_output(rows))
    output = _shown_output(predictor, rows)
    effects, bases, _ = quick_reasons(predictor.explainer, rows, output)
    sizes = np.abs(effects).mean(axis=0)
    ranked = [
        at for at in np.argsort(-sizes, kind="stable") if schema.columns[at].kind != "ignored"
    ]
    reach = np.abs(effects).max() or 1
    columns = [schema.columns[at] for at in ranked]
    return {
        "n_rows": len(rows),
        "has_background": has_background,
        "output": output,
        "base": bases.mean(),
        "reach": reach,
        "strips": [
            (column.name, sizes[at], _dots(effects[:, at] / reach, colours), key)
            for at, column in zip(ranked[:N_STRIPS], columns, strict=False)
            for colours, key in [figures.colours_of(column, rows)]
        ],
        "dependences": _dependences(predictor, table, rows, columns, output),
    }


def _shown_output(predictor: Predictor, rows: TypedTable) -> int:
    if predictor.quantiles:
        return int(np.abs(np.array(predictor.quantiles) - 0.5).argmin())
    if predictor.target.classes is None:
        return 0
    spreads = predictor.average_output(rows).std(axis=0)
    return 1 if len(spreads) == 2 else int(spreads.argmax())


def _dots(effects: np.ndarray, colours: list[str]) -> list[tuple[float, float, str]]:
    """Percentages across and down, and a colour. Dots spread out where many lie together."""
    _, bins, counts = np.unique(np.round(effects * 40), return_inverse=True, return_counts=True)
    spread = np.sqrt(counts[bins] / counts.max())
    down = 50 + 38 * spread * np.random.default_rng(0).uniform(-1, 1, len(effects))
    return list(zip(50 + 48 * effects, down, colours, strict=True))


def _dependences(
    predictor: Predictor, table: TypedTable, rows: TypedTable, columns: list[Any], output: int
) -> list[dict[str, Any]]:
    """The mean prediction for `rows` when a column takes, in turn, some of its cells in `table`."""

    def means(column: Any, donors: np.ndarray) -> np.ndarray:
        at, each = np.divmod(np.arange(len(donors) * len(rows)), len(rows))
        mixed = swapped(rows.take(each), column, table.take(donors[at]))
        outputs = predictor.explained_output(mixed)
        return outputs[:, output].reshape(len(donors), len(rows)).mean(axis=1)

    grids = ((column, *_grid(column, table)) for column in columns)
    shown = [grid for grid in grids if len(grid[1]) > 1][:N_DEPENDENCES]
    curves = [means(column, donors) for column, donors, _ in shown]
    if not curves:
        return []
    low, high = min(map(np.min, curves)), max(map(np.max, curves))
    described = []
    for (column, _, points), curve in zip(shown, curves, strict=True):
        if isinstance(column, CategoryColumn):
            across = 4 + 92 * (curve - low) / (high - low or 1)
            drawn: dict[str, Any] = {"levels": list(zip(points, curve, across, strict=True))}
        else:
            drawn = {"image": figures.dependence(points, curve, low, high)}
        described.append({"name": column.name, **drawn})
    return described


def swapped(rows: TypedTable, column: Any, donors: TypedTable) -> TypedTable:
    """`rows` with the cells that `donors` have in one of the schema's columns."""
    changed = rows.take(np.arange(len(rows)))
    for kind, values in vars(changed).items():
        if slots := list(getattr(column, kind)):
            values[:, slots] = getattr(donors, kind)[:, slots]
    return changed


def _grid(column: Any, table: TypedTable) -> tuple[np.ndarray, Any]:
    """Rows that hold the commonest levels or evenly spaced quantiles, and those values."""
    if isinstance(column, CategoryColumn):
        codes, donors, counts = np.unique(
            table.codes[:, column.codes[0]], return_index=True, return_counts=True
        )
        kept = [at for at in np.argsort(-counts, kind="stable") if codes[at] >= 0][:N_LEVELS]
        return donors[kept], [column.levels[code] for code in codes[kept]]
    if not isinstance(column, NumberColumn | DateColumn):
        return np.empty(0, int), []
    values = table.numbers[:, column.numbers[0]]
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
    if len(np.unique(values[order])) > N_GRID_POINTS:
        order = order[(np.linspace(0.02, 0.98, N_GRID_POINTS) * len(order)).astype(int)]
    points, first = np.unique(values[order], return_index=True)
    if isinstance(column, DateColumn):
        return order[first], (column.origin + points * DAY).astype("datetime64[us]")
    return order[first], points + float(column.offset)
