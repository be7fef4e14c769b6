"""Dates and periods as people write them, read as microseconds since 1970.

Those with a zone are read in UTC.
"""

import re
from collections.abc import Iterable
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from tabmkit.io.number_text import hour_of_day
from tabmkit.io.spelling import GAP_WORDS, Ambiguous, Unreadable, fold, is_null

# NumPy's NaT, seen as an integer.
NO_DATE = -(2**63)

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)
# English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTH_NAMES = (
    "january januar jänner janvier janv enero gennaio janeiro januari",
    "february februar février févr febrero febbraio fevereiro februari",
    "march märz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maggio maio mei",
    "june juni juin junio giugno junho",
    "july juli juillet juil julio luglio julho",
    "august août agosto augustus",
    "september sept septembre septiembre settembre setembro",
    "october oktober octobre octubre ottobre outubro",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dicembre dezembro",
)
_MONTHS = {
    spelt: number
    for number, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for spelt in (name, name[:3])
    if spelt != "jui"
}
_ZONE_HOURS = {"z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "est": -5, "edt": -4}
_ZONE_HOURS |= {"cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}

_WEEKDAY = r"(?:(?:(?:mon|tues?|wed|wednes|thur?s?|fri|sat|satur|sun)(?:day)?)\.?,? )?"
_TIME = (
    r"(?:(?:t|,? | at )(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?(?: ?(?P<half>[ap])\.?m\.?)?"
    rf" ?(?P<zone>{'|'.join(_ZONE_HOURS)})?(?P<offset>[-+]\d\d(?::?\d\d)?)?)?"
)
_NAME = r"(?P<month>[a-zà-û]{3,10})\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_FORMS = [
    re.compile(_WEEKDAY + form + _TIME, re.ASCII)
    for form in (
        r"(?P<year>\d{4})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)",
        r"(?P<first>\d\d?)(?P<mark>[-/]|\. ?)(?P<next>\d\d?)(?P=mark)(?P<year>\d{4})",
        r"(?P<first>\d\d?)(?P<mark>[-/])(?P<next>\d\d?)(?P=mark)(?P<year>\d\d)",
        # Padded, or version numbers such as 1.2.10 would be dates.
        r"(?P<first>\d\d)(?P<mark>\.)(?P<next>\d\d)\.(?P<year>\d\d)",
        rf"{_DAY}(?: of| de)?[-/ ]?{_NAME}(?:,| de)?[-/ ]?{_YEAR}",
        rf"{_NAME}[-/ ]{_DAY}(?:, ?|[-/ ]){_YEAR}",
        rf"(?P<year>\d{{4}})[-/ ]{_NAME}[-/ ]{_DAY}",
        r"(?P<year>\d{4})[年년] ?(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)[日일]",
        r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)",
        r"(?P<month>\d\d?)/(?P<year>(?:19|20)\d\d)",
        rf"{_NAME},?[-/ ](?P<year>\d{{4}})",
    )
]
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d.*)?|\d{8}T\d{4}.*", re.ASCII)
_SHORT_YEAR = re.compile(r"(\d\d)([-/.])\d\d?\2(\d\d)(?!\d)", re.ASCII)
_DAYS = re.compile(r"(\d{4}-\d\d-\d\d)(?:/| to | - )\d{4}-\d\d-\d\d", re.ASCII)
_FOUR_DIGITS = re.compile(r"[^:]*\d{4}", re.ASCII)  # before any time of day

_MONTHS_IN = {"year": 12, "half": 6, "quarter": 3, "month": 1}
_UNITS = {
    spelt: unit
    for unit, spellings in {
        "half": "h hy half s sem semester semestre hj halbjahr",
        "quarter": "q qtr quarter quartal t trim trimestre k kv 季度 四半期 분기",
        "month": "m month p period 月 월",
        "week": "w wk week cw kw woche 周 週",
    }.items()
    for spelt in spellings.split()
}
_ROMAN = {"i": "1", "ii": "2", "iii": "3", "iv": "4"}
_UNIT = rf"(?P<unit>{'|'.join(_UNITS)})\.?"
_PERIOD_YEAR = (
    r"(?P<kind>(?:[acf]y|fiscal(?: year)?)[- ]?)?'?(?P<year>(?:1[5-9]|2[01])?\d\d)"
    r"(?: ?[-/\u2013] ?(?P<until>\d{4}|\d\d))?(?P<kind_after> ?fy|年度?|년)?"
)
_PARTS = (
    rf"{_UNIT}[- ]?(?P<number>\d\d?|{'|'.join(_ROMAN)})",
    rf"第?(?P<number>\d\d?|{'|'.join(_ROMAN)})(?:st|nd|rd|th|er?|\.)?[- ]?{_UNIT}",
    rf"{_NAME}(?:(?: ?[-\u2013] ?| to )(?P<last>[a-zà-û]{{3,10}}))?",
    r"(?P<number>\d\d)(?=-\d{4}$)",
)
_BETWEEN = r"(?:[-/:._]|,? | - | of | de )?"
_PERIODS = [
    re.compile(form, re.ASCII)
    for form in (
        _PERIOD_YEAR,
        *(part + _BETWEEN + _PERIOD_YEAR for part in _PARTS),
        *(_PERIOD_YEAR + _BETWEEN + part for part in _PARTS[:3]),
    )
]
# Without a word such as FY, two digits are a year only as in Q1 16, 1Q16 and Aug-19.
_SHORT_PERIOD = re.compile(r"(?:[qh]\d[-/ ']'?|\dq ?'?|[^\W\d]+(?:-| ?'))\d\d")
# Two-digit years that POSIX puts decades ahead, where few tables reach.
_FAR_YEARS = range(30, 69)
_OPEN_CENTURY = "may lie in either of two centuries"

# The first and the last year of a column, which give two-digit years their century.
Years = tuple[int, ...]


class OpenCentury(Ambiguous):
    """A year in two digits that may lie in either of two centuries."""


class Period(NamedTuple):
    unit: str  # "week", or a key of `_MONTHS_IN`
    year: str  # as written
    number: int  # within the year, from 1

    def start(self, years: Years = ()) -> int:
        """Microseconds since 1970. A fiscal year counts as the first year that it names."""
        year = full_year(self.year, years)
        if self.unit != "week":
            return _microseconds(datetime(year, (self.number - 1) * _MONTHS_IN[self.unit] + 1, 1))
        first, following = (datetime.fromisocalendar(each, 1, 1) for each in (year, year + 1))
        # Other calendars have a week 0, or a week 53 where ISO has none. Those stay apart.
        start = max(first + timedelta(weeks=self.number - 1), first - timedelta(days=2))
        return _microseconds(min(start, following - timedelta(days=3)))


def read_date(value: Any, day_first: bool | None, years: Years = ()) -> int:
    """One cell as microseconds since 1970, or `NO_DATE` if it is missing."""
    if isinstance(value, str):
        return _read_text(value, day_first, years)
    if is_null(value):
        return NO_DATE
    if isinstance(value, datetime):
        return _microseconds(value)
    if isinstance(value, date):
        return _microseconds(datetime(value.year, value.month, value.day))
    if isinstance(value, np.datetime64):
        return int(value.astype("datetime64[us]").astype(np.int64))
    if hasattr(value, "start_time"):  # a pandas Period
        return _microseconds(value.start_time)
    raise Unreadable(value, "is not a date")


def find_period(value: Any) -> Period | None:
    """Such as 2016 Q1, H2 2016, 2019M08, 2019 Aug, Aug-19, 2017-W02, FY19 and 2019/20."""
    text = fold(value) if isinstance(value, str) and len(value) < 40 else ""
    matches = (form.fullmatch(text) for form in _PERIODS)
    return next(filter(None, (match and _period(match) for match in matches)), None)


def _period(match: re.Match[str]) -> Period | None:
    part = match.groupdict("").get
    year, until, is_named = match["year"], part("until"), bool(part("kind") or part("kind_after"))
    if until and (int(until) - int(year)) % 100 != 1:
        return None
    if len(year) == 2 and not (part("kind") or _SHORT_PERIOD.fullmatch(match[0])):
        return None
    if name := part("month"):
        first, last = _MONTHS.get(name, 0), _MONTHS.get(part("last") or name, 0)
        unit = {1: "month", 3: "quarter", 6: "half"}.get(last - first + 1)
        if not (first and unit) or (first - 1) % _MONTHS_IN[unit]:
            return None
        return Period(unit, year, (first - 1) // _MONTHS_IN[unit] + 1)
    if not (number := part("number")):
        return Period("year", year, 1) if until or is_named else None
    unit, count = _UNITS[part("unit") or "m"], int(_ROMAN.get(number, number))
    is_possible = count <= 53 if unit == "week" else 0 < count * _MONTHS_IN[unit] <= 12
    return Period(unit, year, count) if is_possible else None


def read_date_or_period(value: Any, day_first: bool | None, years: Years = ()) -> int:
    """As `read_date`. A period, or a range of days, is its first moment."""
    try:
        return read_date(value, day_first, years)
    except Ambiguous:
        raise
    except Unreadable:
        if isinstance(value, str) and (days := _DAYS.fullmatch(value.strip())):
            return read_date(days[1], None)
        if not (period := find_period(value)):
            raise
    try:
        return period.start(years)
    except OpenCentury as error:
        raise OpenCentury(value, error.problem) from None


def are_year_spans(values: Iterable[Any]) -> bool:
    """Whether each is a year such as 2011-12, which beside 2011-11 would be a month."""
    periods = (find_period(v) for v in values if not is_null(v) and fold(str(v)) not in GAP_WORDS)
    first = next(periods, None)
    return all(period and period.unit == "year" for period in chain([first], periods))


@lru_cache(4096)
def full_year(digits: str, years: Years) -> int:
    """Two digits take the century that is clearly nearest to `years`, or else that of POSIX."""
    year = int(digits)
    if len(digits) > 2:
        return year
    if not years:
        return year + (2000 if year < 69 else 1900)
    (near, best), (far, _), *_ = sorted(
        (max(years[0] - each, each - years[1], 0), each) for each in range(year, 10_000, 100)
    )
    if far <= 2 * near:
        raise OpenCentury(digits, _OPEN_CENTURY)
    return best


def short_years(texts: Iterable[str]) -> dict[int, str]:
    """Each year that is written in two digits, and a cell that has it."""
    found = {}
    for text in texts:
        if not _FOUR_DIGITS.match(text):
            period = None if (fields := _fields(fold(text))) else find_period(text)
            if len(year := fields["year"] if fields else period.year if period else "") == 2:
                found[int(year)] = text
    return found


def are_plainly_recent(years: Iterable[int]) -> bool:
    return not any(year in _FAR_YEARS for year in years)


def find_years(texts: Iterable[str]) -> Years:
    """A column's two-digit years start after the longest run of years that it lacks."""
    cells = short_years(texts)
    if are_plainly_recent(years := sorted(cells)):
        return ()
    runs = sorted((end - start, end) for start, end in pairwise([years[-1] - 100, *years]))
    lacking, first = runs[-1]
    middle = first + (100 - lacking) / 2
    # Years around 40 may be those of births or of maturities.
    if 35 <= middle <= 50 or (len(runs) > 1 and lacking < 2 * runs[-2][0] + 2):
        raise OpenCentury(next(cells[year] for year in years if year in _FAR_YEARS), _OPEN_CENTURY)
    first += 2000 if middle < 35 else 1900
    return first, first + 100 - lacking


def read_year_first(value: Any) -> int | None:
    """What a date such as 24-03-11 is if it starts with the year. None if it cannot."""
    if not (isinstance(value, str) and _SHORT_YEAR.match(text := value.strip())):
        return None
    try:
        return _read_text(("20" if text < "69" else "19") + text, None)
    except Unreadable:
        return None


def may_start_with_year(texts: Iterable[str], least_days: int = 0) -> bool:
    """Whether all these dates could, and their first field varies as little as a year would.

    Dates without dashes seldom do, so their last field must take `least_days` values.
    """
    firsts, lasts, marks = set(), set(), set()
    for text in texts:
        if read_year_first(text) is not None and (match := _SHORT_YEAR.match(text.strip())):
            firsts.add(match[1])
            marks.add(match[2])
            lasts.add(match[3])
        elif fold(text) not in GAP_WORDS:
            return False
    if "-" in marks:
        return len(firsts) <= max(len(lasts), 4)
    return bool(marks) and max(len(firsts), least_days) <= len(lasts)


def order_evidence(texts: Iterable[str]) -> set[bool]:
    """The values of `day_first` that some of these cells cannot be read without."""
    orders = set()
    for text in texts:
        fields = None if _ISO.fullmatch(text) else _fields(fold(text))
        if fields and "first" in fields:
            first, following = int(fields["first"]), int(fields["next"])
            if min(first, following) <= 12 < max(first, following) <= 31:
                orders.add(first > 12)
    return orders


def looks_like_date(text: str) -> bool:
    """Whether it is a date in either order of day and month."""
    try:
        return _read_text(text, None) != NO_DATE
    except Unreadable as error:
        return isinstance(error, Ambiguous)


def has_zone(value: Any) -> bool | None:
    """None for a cell that is no date."""
    if not isinstance(value, str):
        is_date = isinstance(value, date | np.datetime64) and not is_null(value)
        return getattr(value, "tzinfo", None) is not None if is_date else None
    if fields := _fields(fold(value)):
        return bool(fields["zone"] or fields["offset"])
    return any(mark in value[10:] for mark in "Z+-") if _ISO.fullmatch(value) else None


def is_dotted(text: str) -> bool:
    """Like 03.04.2025, which is read day first unless something says otherwise."""
    fields = _fields(fold(text)) or {}
    return "first" in fields and "." in fields["mark"]


def _read_text(value: str, day_first: bool | None, years: Years = ()) -> int:
    if _ISO.fullmatch(value):
        try:
            return _microseconds(datetime.fromisoformat(value))
        except ValueError:
            pass
    text = fold(value)
    if text in GAP_WORDS:
        return NO_DATE
    fields = _fields(text)
    if fields is None:
        raise Unreadable(value, "is not a date")
    if "first" in fields:
        fields["day"], fields["month"] = _day_and_month(value, fields, day_first)
    try:
        return _microseconds(_moment(fields, full_year(fields["year"], years)))
    except OpenCentury as error:
        raise OpenCentury(value, error.problem) from None
    except (ValueError, OverflowError):
        raise Unreadable(value, "is not a date") from None


def _fields(text: str) -> dict[str, str] | None:
    if 6 <= len(text) <= 80:
        for form in _FORMS:
            if match := form.fullmatch(text):
                return match.groupdict("")
    return None


def _day_and_month(value: str, fields: dict[str, str], day_first: bool | None) -> tuple[str, str]:
    first, following = int(fields["first"]), int(fields["next"])
    if not (1 <= min(first, following) <= 12 and max(first, following) <= 31):
        raise Unreadable(value, "is not a date")
    if max(first, following) > 12:
        if day_first is not None and day_first != (first > 12):
            found, expected = ("month", "day") if day_first else ("day", "month")
            raise Ambiguous(value, f"has the {found} first where the {expected} is expected")
        day_first = first > 12
    elif day_first is None and first != following:
        if "." not in fields["mark"]:  # Nobody writes the month first with dots.
            raise Ambiguous(value, "may have the day or the month first")
        day_first = True
    return (fields["first"], fields["next"]) if day_first else (fields["next"], fields["first"])


def _moment(fields: dict[str, str], year: int) -> datetime:
    hour = int(fields["hour"] or 0)
    if fields["half"]:
        hour = hour_of_day(hour, fields["half"])
    moment = datetime(
        year,
        _MONTHS.get(fields["month"]) or int(fields["month"]),
        int(fields.get("day", 1)),
        hour,
        int(fields["minute"] or 0),
        int(fields["second"] or 0),
        int(fields["fraction"][:6].ljust(6, "0")),
    )
    if offset := fields["offset"].replace(":", ""):
        ahead = timedelta(hours=int(offset[1:3]), minutes=int(offset[3:] or 0))
        return moment - ahead if offset[0] == "+" else moment + ahead
    return moment - timedelta(hours=_ZONE_HOURS.get(fields["zone"], 0))


def _microseconds(moment: datetime) -> int:
    epoch = _EPOCH if moment.tzinfo is None else _EPOCH.replace(tzinfo=UTC)
    # Through `datetime` itself, because pandas' Timestamp subtracts slowly and can overflow.
    return datetime.__sub__(moment, epoch) // _MICROSECOND
