"""Numbers and names inside sentences."""

from collections.abc import Iterable
from typing import Any


def grouped(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, list[Any]]:
    """The distinct values of each key, in the order met."""
    groups: dict[Any, list[Any]] = {}
    for key, value in pairs:
        if value not in groups.setdefault(key, []):
            groups[key].append(value)
    return groups


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def span(counts: Iterable[int], noun: str) -> str:
    """ "3 seeds", or "1 to 3 seeds"."""
    ordered = sorted(counts)
    most = plural(ordered[-1], noun)
    return most if ordered[0] == ordered[-1] else f"{ordered[0]:,} to {most}"


def joined(names: Iterable[str], most: int = 6) -> str:
    *others, last = names
    if len(others) >= most:
        others, last = others[: most - 1], f"{len(others) + 2 - most:,} others"
    return f"{', '.join(others)} and {last}" if others else last


def chance(share: float) -> str:
    """An estimate from random draws, which is never certain."""
    return "over 99%" if share > 0.99 else "under 1%" if share < 0.01 else f"{share:.0%}"
