"""A target of two columns: a time, and whether it ended in the event or was censored."""

import warnings
from collections.abc import Sequence

import numpy as np

from tabmkit.io.cells import Cells, Numbers
from tabmkit.io.names import listing
from tabmkit.io.spelling import fold
from tabmkit.tables.indicators import indicator_values

MOST_KNOTS, EVENTS_PER_KNOT = 32, 4
FORM = "A survival target has two columns: the time, and 1 if the event came then or 0 if not yet."
EVENT_REMEDY = f"{FORM} True and false, or yes and no, will do as well."


def event_comes_first(columns: Sequence[Cells]) -> bool:
    """As in scikit-survival's array. Of two columns of 0 and 1, only booleans tell."""
    if len(columns) != 2:
        raise ValueError(f"y has {len(columns)} column(s). {FORM}")
    if any(isinstance(cells, Numbers) and cells.is_duration for cells in columns):
        raise ValueError(
            "The target's time is a duration, which leaves the unit of a curve's times open. "
            "Give numbers, such as (end - start).dt.days."
        )
    first, second = ((_is_indicator(cells), _is_boolean(cells)) for cells in columns)
    return first > second


def _is_indicator(cells: Cells) -> bool:
    return not (indicator_values(cells) < 0).any()


def _is_boolean(cells: Cells) -> bool:
    return isinstance(cells, Numbers) and cells.values.dtype == bool


def find_knots(names: Sequence[str], y: np.ndarray) -> tuple[float, ...]:
    """The ends of intervals with about as many events each. The first interval holds time 0."""
    times = y[y[:, 1] == 1, 0]
    if not len(times):
        raise ValueError(
            f"The target {names[1]!r} marks no event, so there is nothing to learn from. {FORM}"
        )
    n = np.clip(len(times) // EVENTS_PER_KNOT, 1, MOST_KNOTS)
    knots = np.quantile(times, np.arange(1, n + 1) / n, method="inverted_cdf")
    return tuple(np.unique(knots[knots > 0]).tolist()) or (float(y[:, 0].max()) or 1.0,)


def check_not_survival(names: Sequence[str], y: np.ndarray, is_structured: bool) -> None:
    """Two regressions would take a censored time for the time of the event."""
    is_flag = np.isin(y, (0, 1)).all(axis=0)
    if is_flag.sum() != 1 or y.min() < 0:
        return
    advice = (
        "For a time to an event, use TabMSurvival, or tabmkit fit --target TIME --event COLUMN."
    )
    time, event = (fold(names[at]) for at in is_flag.argsort())
    is_named = event == "event" or (
        event in ("status", "censored") and time in ("time", "duration")
    )
    if is_structured or is_named:
        raise ValueError(
            f"The targets {listing(names)} are a time and an event. {advice} For two regressions, "
            "give a table with other column names."
        )
    warnings.warn(
        f"The targets {listing(names)} are fitted as two regressions. {advice}", stacklevel=2
    )
