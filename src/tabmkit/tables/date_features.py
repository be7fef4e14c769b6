"""A moment -> a trend and calendar features, in integer arithmetic on microseconds since 1970.

Each function takes a Python int or an int64 array. Division rounds down, as in Python.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

HOUR = 3_600_000_000
DAY = 24 * HOUR


def trend(moment: Any, origin: int) -> Any:
    """Days since `origin`."""
    return (moment - origin) / float(DAY)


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
