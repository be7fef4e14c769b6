"""Plain text and JSON for the terminal. Names and labels from a table never act on it."""

import json
import math
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

# A longer cell pushes its own row along, instead of widening the whole table.
WIDEST_COLUMN = 32


def printable(text: str) -> str:
    """With control characters spelled out, as in \\x1b."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


def show(lines: Iterable[str]) -> None:
    """Results, on standard output."""
    for line in lines:
        print(printable(line))


def tell(message: str) -> None:
    """Anything else, on standard error."""
    print(printable(message), file=sys.stderr)


def show_json(document: dict[str, Any]) -> None:
    print(json.dumps(_finite(document), indent=2, allow_nan=False))


def aligned(rows: Iterable[Sequence[str]]) -> list[str]:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(_width, column)), WIDEST_COLUMN) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in cells
    ]


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "undefined"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:#.4g}".rstrip(".")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _width(text: str) -> int:
    return len(text) + sum(unicodedata.east_asian_width(each) in "WF" for each in text)


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
