"""Converts a model file of an earlier format, once, as it loads."""

from typing import Any


def migrate(description: dict[str, Any]) -> dict[str, Any]:
    for column in description["schema"]["columns"]:
        # Format 1 folded its levels, and a cell matches a folded level like any other.
        column.pop("is_exact", None)
    return description
