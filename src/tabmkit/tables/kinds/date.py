"""Columns of dates, each read as a trend and its place in the calendar's cycles."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tabmkit.io.cells import Cells, Distinct, Moments, Numbers, Text
from tabmkit.io.date_text import (
    NO_DATE,
    OpenCentury,
    are_year_spans,
    find_period,
    find_years,
    full_year,
    has_zone,
    looks_like_date,
    may_start_with_year,
    order_evidence,
    read_date_or_period,
    read_year_first,
)
from tabmkit.io.spelling import NO_SPELLING, Ambiguous, Spelling, Unreadable
from tabmkit.tables.kinds.base import Column, Graph, ParsedColumn, first_evidence, parsable
from tabmkit.tables.typed import TypedTable

# The calendar is integer arithmetic on microseconds since 1970, in which division rounds down.
# A moment is a Python int, an int64 array or a `_Traced` value.
HOUR = 3_600_000_000
DAY = 24 * HOUR
_YEAR_FIRST = "may have the year first. If it has, write the year in four digits"
_FOUR_DIGITS = "Write the year in four digits."
_JUDGED_CELLS = 200
_DAYS_TO_SUSPECT = 13  # more values than a month can take


def hour(moment: Any) -> Any:
    """Hours since midnight, with their fraction."""
    return moment % DAY / float(HOUR)


def weekday(moment: Any) -> Any:
    """0 for Monday to 6 for Sunday."""
    return (moment // DAY + 3) % 7


def day_of_year(moment: Any) -> Any:
    """Days since 1 March, so that a leap day comes last and shifts no other date."""
    day = (moment // DAY + 719_468) % 146_097  # in the 400-year cycle that began in March 0000
    year = (day - day // 1_460 + day // 36_524 - day // 146_096) // 365
    return day - (365 * year + year // 4 - year // 100)


def day_of_month(moment: Any) -> Any:
    """1 to 31. From March on, every five months have 153 days."""
    day = day_of_year(moment)
    return day - (153 * ((5 * day + 2) // 153) + 2) // 5 + 1


class Cycle(NamedTuple):
    position: Callable[[Any], Any]
    # A cycle that training does not see repeat only restates the trend, and misleads later on.
    least_span: int


CYCLES = {
    "day_of_year": Cycle(day_of_year, 360 * DAY),
    "day_of_month": Cycle(day_of_month, 56 * DAY),
    "weekday": Cycle(weekday, 13 * DAY),
    "hour": Cycle(hour, 2 * DAY),
}


@dataclass(frozen=True, kw_only=True)
class DateColumn(ParsedColumn):
    """Fills a trend (days since `origin`), then one number for each of `cycles`."""

    kind: ClassVar[str] = "date"
    ambiguity_remedy: ClassVar[str] = (
        "Pass --day-first or --month-first, or use read_table(day_first=True or False)."
    )

    origin: int = 0  # microseconds since 1970
    cycles: tuple[str, ...] = ()  # keys of `CYCLES`
    day_first: bool | None = None  # how 03/04/2025 reads, if training settled it
    has_zone: bool = False  # in training; only a warning depends on it
    years: tuple[int, ...] = ()  # training's first and last, for the century of two-digit years
    has_year_spans: bool = False  # 2011-12 is then a year, and not a month

    def __post_init__(self) -> None:
        if not CYCLES.keys() >= set(self.cycles) or len(self.years) not in (0, 2):
            raise ValueError("a date's cycle does not fit the rest of the model")

    @property
    def n_numbers(self) -> int:
        return 1 + len(self.cycles)

    def append_cell(self, value: Any, numbers: list[float], codes: list[int]) -> None:
        if has_zone(value) not in (None, self.has_zone):
            raise Unreadable(value, "needs a warning")
        moment = self._moment(value, self.day_first, self.day_first is None)
        if moment == NO_DATE:
            numbers += [math.nan] * self.n_numbers
        else:
            numbers += self._features(moment, getattr(value, "nanosecond", 0))

    def fill(self, table: TypedTable, cells: Cells, spelling: Spelling, *, warn: bool) -> None:
        moments = self.moments(cells, spelling)
        is_missing = moments == NO_DATE
        features = self._features(np.where(is_missing, self.origin, moments), _nanoseconds(cells))
        for position, feature in zip(self.numbers, features, strict=True):
            table.numbers[:, position] = np.where(is_missing, np.nan, feature)
        if warn and _zone_in(cells) not in (None, self.has_zone):
            then, now = ("a", "none") if self.has_zone else ("no", "one")
            warnings.warn(
                f"Column {self.name!r} had {then} time zone in training and now has {now}. Times "
                "without a zone count as UTC: if they are local, give the dates as in training.",
                stacklevel=4,
            )

    def to_onnx(self, g: Graph) -> list[str]:
        x = g.input(self.name, np.int64, "Microseconds since 1970, UTC; -2**63 if missing")
        is_missing = g("Equal", x, NO_DATE)
        features = self._features(_Traced(g, g("Where", is_missing, self.origin, x)), 0)
        return [g("Where", is_missing, np.nan, g.cast(f.value, np.float64)) for f in features]

    def moments(self, cells: Cells, spelling: Spelling = NO_SPELLING) -> np.ndarray:
        """int64 microseconds since 1970, with `NO_DATE` where missing."""
        day_first = spelling.over(None, self.day_first).day_first
        if isinstance(cells, Text) and (plain := cells.plain_moments()):
            return plain.values.view(np.int64)
        if isinstance(cells, Moments):
            if spelling.day_first not in (None, day_first):
                raise ValueError(
                    f"Column {self.name!r} has day and month in the opposite order from "
                    f"training. {self.ambiguity_remedy}"
                )
            moments = cells.values.astype("datetime64[us]").view(np.int64)
            return self._in_century(moments) if spelling.has_short_years else moments
        # Cells that prove the day to come before the month do not prove that the year is last.
        is_open = self.day_first is None and not (spelling.is_firm and day_first is not None)
        return self._parse_each(cells, lambda v: self._moment(v, day_first, is_open), np.int64)

    def _moment(self, value: Any, day_first: bool | None, is_order_open: bool) -> int:
        if self.has_year_spans and (period := find_period(value)):
            return period.start(self.years)
        try:
            moment = read_date_or_period(value, day_first, self.years)
        except Unreadable as error:
            if self.is_gap(error, value):
                return NO_DATE
            raise
        other = read_year_first(value) if is_order_open else None
        if other is None or other == moment:
            return moment
        if "-" in value[:3] or moment < self.origin <= other:
            raise Ambiguous(value, _YEAR_FIRST)
        return moment

    def _in_century(self, moments: np.ndarray) -> np.ndarray:
        """`read_table` has given two-digit years a century, without knowing those of training."""
        dates = moments.view("datetime64[us]")
        months = dates.astype("datetime64[M]")
        years = Numbers(1970 + months.view(np.int64) // 12, np.isnat(dates))

        def added_months(year: int | None) -> int:
            return 0 if year is None else 12 * (full_year(f"{year % 100:02}", self.years) - year)

        shifted = months + self._parse_each(years, added_months, np.int64)
        return (shifted + (dates - months)).view(np.int64)

    def _remedy_for(self, error: Unreadable) -> str:
        return _FOUR_DIGITS if isinstance(error, OpenCentury) else super()._remedy_for(error)

    def _features(self, moment: Any, nanoseconds: Any) -> list[Any]:
        days = (moment - self.origin) / float(DAY) + nanoseconds / (1e3 * DAY)
        return [days, *(CYCLES[cycle].position(moment) for cycle in self.cycles)]


def from_type(name: str, cells: Cells, spelling: Spelling) -> Column | None:
    if isinstance(cells, Moments) or (isinstance(cells, Text) and cells.plain_moments()):
        reason = "dates as text" if isinstance(cells, Text) else "dates"
        column = DateColumn(name=name, reason=reason, day_first=spelling.day_first)
        return _fitted(column, cells, spelling)
    return None


def from_values(name: str, cells: Cells, spelling: Spelling) -> Column | None:
    column = date_reader(name, cells.distinct, spelling)
    return column and _fitted(column, cells.distinct, spelling)


def date_reader(name: str, cells: Distinct, spelling: Spelling) -> DateColumn | None:
    """A column that reads these cells, if they are dates but for a few stray words."""
    if not (found := parsable(cells, lambda value: read_date_or_period(value, None) != NO_DATE)):
        return None
    (texts, gaps), day_first = found, spelling.day_first
    has_year_spans = are_year_spans(texts)
    periods = list(filter(None, map(find_period, texts[:: 1 + len(texts) // _JUDGED_CELLS])))
    if len({period.unit for period in periods}) > 1 and not all(map(looks_like_date, texts)):
        return None  # As dates, a quarter and its first month would be one.
    parts = {(period.unit, period.number, len(period.year)) for period in periods}
    if len(parts) == 1 and periods[0].unit != "year" and len(periods[0].year) == 2:
        return None  # Codes such as GEN-01 and GEN-02.
    if not spelling.is_firm and may_start_with_year(texts, _DAYS_TO_SUSPECT):
        raise ValueError(
            f"Column {name!r} holds {texts[0]!r}, which {_YEAR_FIRST}. "
            f"{DateColumn.ambiguity_remedy}"
        )
    if day_first is None:
        day_first = max(first_evidence(order_evidence, texts), default=None)
    try:
        years = find_years(texts)
    except OpenCentury as error:
        if periods:  # Q1-45 may as well be a code.
            return None
        raise ValueError(
            f"Column {name!r} holds {error.value!r}, which {error.problem}. {_FOUR_DIGITS}"
        ) from None
    reason = "dates as text" if texts else "dates"
    if years:
        reason += f", from {years[0]} to {years[1]}"
    column = DateColumn(name=name, reason=reason, day_first=day_first, gaps=gaps)
    return replace(column, years=years, has_year_spans=has_year_spans)


def cycles_in(moments: np.ndarray) -> tuple[str, ...]:
    span = int(moments.max()) - int(moments.min())
    return tuple(
        name
        for name, cycle in CYCLES.items()
        if span >= cycle.least_span and np.ptp(cycle.position(moments)) > 0
    )


def _fitted(column: DateColumn, cells: Cells, spelling: Spelling) -> Column:
    moments = column.moments(cells, spelling)
    present = moments[moments != NO_DATE]
    if not len(present):
        return column.finished(1.0, True)
    cycles = cycles_in(present)
    reason = f"{column.reason}: {', '.join(('trend', *cycles)).replace('_', ' ')}"
    column = replace(column, reason=reason, origin=int(present.min()), cycles=cycles)
    ends = np.array([present.min(), present.max()], "datetime64[us]").astype("datetime64[Y]")
    years = tuple((1970 + ends.view(np.int64)).tolist())
    column = replace(column, has_zone=bool(_zone_in(cells)), years=years)
    is_constant = np.ptp(present) == 0 and np.ptp(_nanoseconds(cells)) == 0
    return column.finished(1 - len(present) / len(moments), is_constant)


def _zone_in(cells: Cells) -> bool | None:
    """Whether the column's first date has a time zone; None without any date."""
    if isinstance(cells, Moments):
        return None if np.isnat(cells.values).all() else cells.has_zone
    if isinstance(cells, Text):
        values = (cell.as_py() for cell in cells.array.drop_null())
    else:
        values = (value for value in cells.distinct.values)
    return next((zone for zone in map(has_zone, values) if zone is not None), None)


def _nanoseconds(cells: Cells) -> Any:
    """What microseconds leave over."""
    if isinstance(cells, Moments):
        return cells.values.view(np.int64) % 1000 if cells.values.dtype == "M8[ns]" else 0
    if isinstance(cells, Text):
        return 0
    distinct = cells.distinct
    return np.array([getattr(value, "nanosecond", 0) for value in distinct.values])[distinct.index]


class _Traced:
    """Records Python's integer arithmetic as nodes, so that the calendar is defined only once."""

    def __init__(self, g: Graph, value: str) -> None:
        self.g, self.value = g, value

    def _apply(self, op: str, other: "_Traced | float") -> "_Traced":
        operand = other.value if isinstance(other, _Traced) else other
        return _Traced(self.g, self.g(op, self.value, operand))

    def __add__(self, other: "_Traced | float") -> "_Traced":
        return self._apply("Add", other)

    def __sub__(self, other: "_Traced | float") -> "_Traced":
        return self._apply("Sub", other)

    def __rmul__(self, other: int) -> "_Traced":
        return self._apply("Mul", other)

    def __mod__(self, other: int) -> "_Traced":
        return self._apply("Mod", other)

    def __floordiv__(self, other: int) -> "_Traced":
        # Div rounds towards zero, which is wrong before 1970.
        return (self - self % other)._apply("Div", other)

    def __truediv__(self, other: float) -> "_Traced":
        return _Traced(self.g, self.g("Div", self.g.cast(self.value, np.float64), other))
