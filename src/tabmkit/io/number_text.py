"""Numbers as people write them: 1,234.5, 1.234,5, $12, (40), 7 %, true.

Durations and times of day are numbers of seconds.
"""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import time, timedelta
from decimal import Decimal
from statistics import median
from typing import Any

import numpy as np

from tabmkit.io.spelling import GAP_WORDS, Ambiguous, Unreadable, fold, is_null, level_of

Number = int | float

TRUTH = {"true": 1, "false": 0}
YES_NO = {"yes": 1, "no": 0}

_WORDS: dict[str, Number] = {
    **TRUTH,
    **dict.fromkeys(("inf", "+inf", "infinity", "+infinity", "∞"), math.inf),
    **dict.fromkeys(("-inf", "-infinity", "-∞"), -math.inf),
}
# Each currency's usual name, and its other spellings.
_CURRENCIES = {
    spelt: names.split()[0]
    for names in (
        *("$ us$ usd", "€ eur euro", "£ gbp", "¥ jpy 円 \uffe5", "₹ inr rs.", "₩ krw", "₽ rub"),
        *("aud a$ au$", "cad c$ ca$", "nzd nz$", "hkd hk$", "sgd s$", "brl r$", "mxn mx$"),
        *("cny rmb cn¥ 元", "pln zł", "czk kč", "kr kr.", "chf", "sek", "nok", "dkk", "huf", "zar"),
    )
    for spelt in names.split()
}
_CURRENCY = (
    rf"(?:{'|'.join(map(re.escape, sorted(_CURRENCIES, key=len)[::-1]))}|[¢-¥฿\u20a0-\u20bf])"
)
_DRESSED = re.compile(
    rf"(?P<before>[-+(]? ?(?:{_CURRENCY} ?)?[-+(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?:e(?P<exponent>[-+]?\d{1,3}))?"
    rf"(?P<after>\)? ?(?:%|{_CURRENCY})?[-)]?)",
    re.ASCII,
)
_PLAIN_CLOCK = re.compile(r"(\d{1,2}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?", re.ASCII)
_LONGEST = 400
_FEW_LABELS = 20
_VERSION = re.compile(r"\d+(?:\.(\d|[1-4]\d)(?:\.\d+)*)?", re.ASCII)

# What the 59 of 59:30 counts in a column. Where that is unknown, such a cell is refused.
CLOCKS = ("hours", "minutes", "unknown")

_HOUR, _DAY = 3600, 86_400
_UNITS = {
    spelt: seconds
    for seconds, spellings in {
        7 * _DAY: "w week weeks",
        _DAY: "d day days",
        _HOUR: "h hr hrs hour hours",
        60: "m min mins minute minutes",
        1: "s sec secs second seconds",
        1e-3: "ms milliseconds",
        1e-6: "us \xb5s microseconds",
        1e-9: "ns nanoseconds",
    }.items()
    for spelt in spellings.split()
}
_LONGEST_DURATION = 80
_AMOUNT = re.compile(r"(-?\d+(?:\.\d+)?) ?([a-z\xb5]+),? ?", re.ASCII)
_ISO = re.compile(r"(-?)p((?:-?\d+[wd])*)(?:t((?:-?[\d.]+[hms])+))?", re.ASCII)
_CLOCK = re.compile(
    r"(?:(?P<days>-?\d+) days?,? )?(?P<sign>[-+]?)(?P<first>\d+):(?P<next>[0-5]\d)"
    r"(?::(?P<last>[0-5]\d))?(?:[.,](?P<fraction>\d+))?(?: ?(?P<half>[ap])\.?m\.?)?",
    re.ASCII,
)


def _digits_pattern(decimal: str, group: str) -> re.Pattern[str]:
    western = rf"[1-9]\d{{0,2}}(?:[{group}' ]\d{{3}})+"
    indian = r"|[1-9]\d?(?:,\d\d)+,\d{3}" if group == "," else ""
    return re.compile(rf"(\d*|{western}{indian})(?:[{decimal}](\d*))?")


_DIGITS = {".": _digits_pattern(".", ","), ",": _digits_pattern(",", ".")}
_NO_DIGITS = re.compile(r"\D")
_NUMERALS = re.compile(r"\d[\d.,]*")
_NO_GROUPS = str.maketrans("", "", ".,' ")


def readings(text: str) -> tuple[Number | None, Number | None]:
    """The value of folded text with a decimal point, and with a decimal comma; None if neither."""
    if len(text) > _LONGEST:
        return None, None
    if text in _WORDS:
        return _WORDS[text], _WORDS[text]
    if clock := _PLAIN_CLOCK.fullmatch(text):
        seconds = int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3] or 0)
        return seconds, seconds
    if not (match := _dressed(text)):
        return None, None
    dress = match["before"] + match["after"]
    n_signs = dress.count("-") + dress.count("+") + dress.count("(")
    if n_signs > 1 or dress.count("(") != dress.count(")"):
        return None, None
    sign = "-" if "-" in dress or "(" in dress else ""
    exponent = int(match["exponent"] or 0) - 2 * ("%" in dress)
    return (
        _value(match["digits"], ".", sign, exponent),
        _value(match["digits"], ",", sign, exponent),
    )


def _dressed(text: str) -> re.Match[str] | None:
    if not text.isascii():
        text = text.replace("\u2212", "-").replace("\u2013", "-").replace("\u2019", "'")
    return _DRESSED.fullmatch(text.removeprefix("'")) if len(text) <= _LONGEST else None


def currencies_in(values: Iterable[Any]) -> dict[str, str]:
    """Each currency that these cells name, in one spelling, and the first cell that does."""
    found: dict[str, str] = {}
    dresses: dict[str, str] = {}  # the first of the cells that differ only in their number
    for value in values:
        if isinstance(value, str):
            dresses.setdefault(_NUMERALS.sub("0", value), value)
    for text in dresses.values():
        match = _dressed(fold(text))
        if match and (signs := re.findall(_CURRENCY, f"{match['before']} {match['after']}")):
            found.setdefault(_CURRENCIES.get(signs[-1], signs[-1]).upper(), text)
    return found


def are_labels(texts: Sequence[str]) -> bool:
    """Few values, of which two would be one number: the grades 1- and -1, or $5 and €5."""
    return len(texts) <= _FEW_LABELS and (
        len(currencies_in(texts)) > 1
        or any(
            text.endswith("-") and f"-{text[:-1]}" in texts and text.strip("-") for text in texts
        )
    )


def hour_of_day(hour: int, half: str) -> int:
    """`half` is "a" or "p". People write 17:00 pm, but 17:00 am is no time."""
    if hour > (23 if half == "p" else 12):
        raise ValueError(f"there is no hour {hour} {half}m")
    return hour % 12 + 12 * (half == "p")


def _value(digits: str, decimal: str, sign: str, exponent: int) -> Number | None:
    match = _DIGITS[decimal].fullmatch(digits)
    if not match:
        return None
    whole = match[1].translate(_NO_GROUPS)
    if not match[2] and not exponent and len(whole) < 40:
        return int(sign + whole)
    # The exponent goes into the text, so that 12.3% is exactly the float 0.123.
    return float(f"{sign}{whole}.{match[2] or 0}e{exponent}")


def read_number(value: Any, decimal: str | None) -> Number:
    """One cell as a number, NaN if missing. Whole numbers stay `int`, so that none is rounded.

    With no known `decimal` mark, a point is one, but 1,234 is refused as ambiguous.
    """
    if isinstance(value, str):
        return _read_text(value, decimal)
    if is_null(value):
        return math.nan
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    if isinstance(value, int | np.integer | np.bool_):
        return int(value)
    if isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == int(value) else float(value)
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, time):
        return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    if isinstance(value, bytes):
        try:
            return _read_text(value.decode(errors="replace"), decimal)
        except Unreadable as error:
            raise type(error)(value, error.problem) from None
    raise Unreadable(value, "is not a number")


def _read_text(value: str, decimal: str | None) -> Number:
    if decimal in (None, ".") and len(value) < 40 and "_" not in value:
        try:
            return float(value) if "." in value else int(value)
        except ValueError:
            pass
    text = fold(value)
    if text in GAP_WORDS:
        return math.nan
    point, comma = readings(text)
    if point is None and comma is None:
        if text in YES_NO:
            return YES_NO[text]
        raise Unreadable(value, "is not a number")
    is_open = decimal == "?" or (decimal is None and "," in text)
    if is_open and None not in (point, comma) and point != comma:
        raise Ambiguous(value, f"may mean {point} or {comma}")
    number = comma if decimal == "," else point
    if number is None:
        found, expected = ("point", "comma") if decimal == "," else ("comma", "point")
        raise Ambiguous(value, f"has a decimal {found} where a decimal {expected} is expected")
    return number


def version_minors(values: Iterable[Any]) -> set[str]:
    """What follows the first point, if all cells could be version numbers such as 3.9 and 3.10."""
    minors = set()
    for value in values:
        if isinstance(value, str) and (match := _VERSION.fullmatch(value.strip())):
            minors.add(match[1] or "")
        elif level_of(value):
            return set()
    return minors - {""}


def decimal_evidence(texts: Iterable[str]) -> set[str]:
    """The decimal marks that some of these cells cannot be read without."""
    marks = set()
    grouped: dict[str, list[str]] = {".": [], ",": []}
    bare = set()
    for text in texts:
        if "," not in text and "." not in text:
            bare.add(_NO_DIGITS.sub("", text))
            continue
        point, comma = readings(fold(text))
        if (point is None) != (comma is None):
            marks.add("," if point is None else ".")
        elif point is not None:
            grouped["," if "," in text else "."].append(_NO_DIGITS.sub("", text))
            if text.lstrip("-( ")[:1] in "$£":
                marks.add(".")
    if marks or not (small := [digits for digits in bare if 0 < len(digits) < 4]):
        return marks
    # Beside 987, many numbers like 1,234 and none like 1,23 are thousands, not thousandths.
    if len(grouped[","]) >= 5:
        return {"."}
    # Thousandths after a point are common, but then 987 is written 987.000, or 1.230 as 1.23.
    dotted = grouped["."]
    is_padded = len(dotted) >= 60 or (len(dotted) >= 5 and any(d[-1] == "0" for d in dotted))
    return {","} if is_padded and len(small) >= 3 and max(map(len, bare)) < 4 else marks


def read_duration(text: str, clock: str) -> float | None:
    """Such as 1:02:03, 8:30 pm, 1 days 02:03:04, 1h 30m and PT90M. None for other text."""
    folded = fold(text) if len(text) <= _LONGEST_DURATION else ""
    if not (match := _CLOCK.fullmatch(folded)):
        return _sum_of_units(folded)
    first, fraction = int(match["first"]), float(f"0.{match['fraction'] or 0}")
    if match["half"]:
        try:
            first = hour_of_day(first, match["half"])
        except ValueError:
            return None
    if _has_two_readings(match) and clock == "unknown":
        raise Unreadable(text, "may be hours and minutes, or minutes and seconds: write h:mm:ss")
    seconds = 60 * first + int(match["next"])
    if match["last"] or not (match["fraction"] or (_has_two_readings(match) and clock != "hours")):
        seconds = 60 * seconds + int(match["last"] or 0)
    sign = -1 if match["sign"] == "-" else 1
    return int(match["days"] or 0) * _DAY + sign * (seconds + fraction)


def find_clock(values: Sequence[Any]) -> tuple[str | None, str | None]:
    """A column's entry of `CLOCKS`, or None unless it mostly holds durations; and, if that entry
    is only the likelier reading, a cell that has two."""
    texts = [
        fold(value)
        for value in values
        if isinstance(value, str) and len(value) <= _LONGEST_DURATION
    ]
    typed = [v for v in values if isinstance(v, time | timedelta | np.timedelta64) and v == v]
    clocks = [match for text in texts if ":" in text and (match := _CLOCK.fullmatch(text))]
    # Alone, 5m and 3d may be anything, and a 4 beside "3 days" is no number of seconds.
    if not (clocks or typed) and (
        any(text.isdecimal() and int(text[-9:]) for text in texts)
        or not any(_sum_of_units(t) is not None and t[:-1].strip("0123456789. ") for t in texts)
    ):
        return None, None
    if clocks and 2 * (len(clocks) + len(typed)) < sum(text[-1:].isdigit() for text in texts):
        return None, None
    short = [match for match in clocks if _has_two_readings(match)]
    known = [read_duration(m[0], "hours") or 0 for m in clocks if not _has_two_readings(m)]
    known += [read_number(value, None) for value in typed]
    longest = max(known, default=0)
    is_time_of_day = any(isinstance(v, time) for v in typed) or any(m["half"] for m in clocks)
    if any(match["fraction"] and not match["last"] for match in clocks):
        return "minutes", None
    if not short:
        is_time_of_day |= not typed and 12 * _HOUR <= longest < _DAY
        return "hours" if is_time_of_day else "unknown", None
    largest = max(short, key=lambda match: int(match["first"]))
    first = int(largest["first"])
    if first <= 24 and (is_time_of_day or not known or 6 * _HOUR <= longest < _DAY):
        return "hours", None
    if not known:
        return "minutes" if first < 60 else "hours", largest[0]
    if 24 < first < 60 and longest < _DAY:
        return "minutes", None
    # The reading that brings these cells nearer to the others.
    as_minutes = median(60 * int(match["first"]) + int(match["next"]) for match in short)
    return "minutes" if median(known) < math.sqrt(60) * as_minutes else "hours", largest[0]


def _has_two_readings(match: re.Match[str]) -> bool:
    return not any(match.group("days", "last", "fraction", "half"))


def _sum_of_units(text: str) -> float | None:
    if not text[-1:].isalpha():
        return None
    if iso := _ISO.fullmatch(text):
        text = iso[1] + iso[2] + (iso[3] or "")
    amounts = _AMOUNT.findall(text)
    if not amounts or _AMOUNT.sub("", text) or any(unit not in _UNITS for _, unit in amounts):
        return None
    seconds = [float(amount) * _UNITS[unit] for amount, unit in amounts]
    # One sign before all parts belongs to their sum, but in ISO each part may have a sign too.
    is_negated = text[0] == "-" and (not iso or iso[1])
    return -sum(map(abs, seconds)) if is_negated else sum(seconds)
