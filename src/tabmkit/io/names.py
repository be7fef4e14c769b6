"""Columns by name, forgiving letter case and stray spaces, and the stated limits on them."""

import difflib
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from tabmkit.io.spelling import fold

# Each is well above real use.
MAX_COLUMNS = 100_000
MAX_CLASSES = 10_000
MAX_CELL_LENGTH = 1_000_000
MAX_LINE_LENGTH = 50_000_000


def find_column(name: str, names: Iterable[object]) -> str:
    """The entry of `names` that `name` means; a ValueError suggests the nearest on a typo."""
    available = [str(each) for each in names]
    return available[locate([name], available)[0]]


def locate(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """The position in `names` of each wanted column. An exact match wins over a loose one."""
    exact, loose = defaultdict(list), defaultdict(list)
    taken = set(wanted)
    for position, name in enumerate(names):
        exact[name].append(position)
        if name not in taken:
            loose[fold(name)].append(position)
    matches = [exact.get(name) or loose.get(fold(name), []) for name in wanted]
    absent = [name for name, found in zip(wanted, matches, strict=True) if not found]
    if absent:
        raise ValueError(_absence(absent, [name for name in names if name not in taken]))
    for name, found in zip(wanted, matches, strict=True):
        if len(found) > 1:
            raise ValueError(_duplication(name, len(found)))
    return [found[0] for found in matches]


def the_columns(names: Sequence[str]) -> str:
    return f"column{'s' * (len(names) > 1)} {listing(names)}"


def check_unique(names: Sequence[str]) -> None:
    seen = set()
    for name in names:
        if name in seen:
            raise ValueError(_duplication(name, names.count(name)))
        seen.add(name)


def listing(values: Sequence[object], most: int = 8) -> str:
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(shown, values[:most])) + more


def nearest(word: str, known: Collection[str]) -> str:
    """The remedy for a name that is not among the `known` ones."""
    by_key = {fold(name): name for name in known}
    close = difflib.get_close_matches(fold(word), by_key, n=1)
    return f"Did you mean {by_key[close[0]]!r}?" if close else f"Use {listing([*known], 50)}."


def shown(value: object) -> str:
    """A value as a message quotes it."""
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:50]}...{text[-1]}"


def _duplication(name: str, count: int) -> str:
    return f"Column {name!r} appears {count} times. Rename or drop the duplicates."


def _absence(absent: list[str], spare: list[str]) -> str:
    subject = f"Column {absent[0]!r} is" if len(absent) == 1 else f"Columns {listing(absent)} are"
    by_key = {fold(name): name for name in spare}
    nearest = difflib.get_close_matches(fold(absent[0]), by_key, n=1)
    if nearest:
        return f"{subject} missing from the table. Did you mean {by_key[nearest[0]]!r}?"
    others = f", which has {listing(spare)}" if spare else ""
    return f"{subject} missing from the table{others}. Correct the name or add the column."


def check_width(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"The table has {n_columns:,} columns and the limit is {MAX_COLUMNS:,}. "
            "Check that rows and columns are not swapped, or select fewer columns."
        )


def check_cell_length(name: str, longest: int) -> None:
    if longest > MAX_CELL_LENGTH:
        raise ValueError(
            f"Column {name!r} holds a cell of {longest:,} characters and the limit is "
            f"{MAX_CELL_LENGTH:,}. Drop the column, or look for a quote that is never closed."
        )
