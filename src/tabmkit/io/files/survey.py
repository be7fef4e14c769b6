"""Find how a file spells numbers and dates, from cells that can be read in only one way."""

from typing import Any, NamedTuple

import pyarrow.compute as pc

from tabmkit.io.cells import cast_or_none, is_arrow_text
from tabmkit.io.date_text import is_dotted, looks_like_date, order_evidence
from tabmkit.io.number_text import decimal_evidence, readings
from tabmkit.io.spelling import GAP_WORDS, Spelling, fold

_GLANCE = 40
_MOST_VALUES = 20_000


class _Finding(NamedTuple):
    kind: str  # "number", "date", or "" for other text
    marks: frozenset[str] = frozenset()  # decimal marks that some cell needs
    doubts: frozenset[str] = frozenset()  # marks in cells such as 1,234, which read both ways
    orders: frozenset[bool] = frozenset()  # values of day_first that some cell needs
    is_dotted: bool = False


def survey(
    table: Any, delimiter: str, decimal: str | None, day_first: bool | None
) -> dict[str, Spelling]:
    """The user's word comes first, then a column's own cells, then the other columns'."""
    findings = {
        name: _examine(column.cast("large_string"))
        for name, column in zip(table.column_names, table.columns, strict=True)
        if is_arrow_text(column.type)
    }
    file_mark = _only(frozenset().union(*(finding.marks for finding in findings.values())))
    file_order = _only(frozenset().union(*(finding.orders for finding in findings.values())))
    spellings = {}
    for name, finding in findings.items():
        if finding.kind == "date" and day_first is None:
            order = _only(finding.orders) if finding.orders else finding.is_dotted or file_order
            spelling = Spelling(day_first=order)
        elif finding.kind == "date":
            spelling = Spelling(day_first=day_first, is_firm=True)
        elif finding.kind == "number" and decimal is None:
            spelling = _number_spelling(finding, file_mark, delimiter)
            if day_first is not None and not finding.doubts:  # It may only be empty so far.
                spelling = spelling._replace(day_first=day_first, is_firm=True)
        else:
            spelling = Spelling(decimal, day_first, is_firm=True)
        if spelling.decimal is not None or spelling.day_first is not None:
            spellings[name] = spelling
    return spellings


def _number_spelling(finding: _Finding, file_mark: str | None, delimiter: str) -> Spelling:
    if finding.marks or file_mark:
        return Spelling(_only(finding.marks) if finding.marks else file_mark, is_firm=True)
    if not finding.doubts:
        # A later batch of this file may yet hold 8.500.
        return Spelling("?" if delimiter == ";" else None)
    # Programs that write decimal commas do not separate cells by commas as well.
    is_point = delimiter == "," or (delimiter != ";" and finding.doubts == {"."})
    return Spelling("." if is_point else "?")


def _only(found: frozenset[Any]) -> Any:
    return next(iter(found)) if len(found) == 1 else None


def _examine(column: Any) -> _Finding:
    present = column.drop_null() if column.null_count else column
    first = pc.unique(present[:_MOST_VALUES])[:_GLANCE].to_pylist()
    glance = [text for text in first if fold(text) not in GAP_WORDS]
    if cast_or_none(present[:_GLANCE], "float64") and decimal_evidence(glance[:3]):
        return _Finding("number", frozenset("."))
    if 2 * sum(readings(fold(text)) != (None, None) for text in glance) >= len(glance):
        return _examine_numbers(present, glance)
    if 2 * sum(map(looks_like_date, glance)) < len(glance):
        return _Finding("")
    # Only dates that end in the year can be read in two orders.
    texts = _distinct(present, r"^\D*\d\d?[-/.] ?\d")
    return _Finding(
        "date", orders=frozenset(order_evidence(texts)), is_dotted=any(map(is_dotted, texts[:1]))
    )


def _examine_numbers(present: Any, glance: list[str]) -> _Finding:
    if marks := set().union(*(decimal_evidence([text]) for text in glance)):
        return _Finding("number", frozenset(marks))
    texts = _distinct(present, "[.,]")
    glance = glance + (_distinct(present, "^[^.,]*$") if texts else [])
    doubts = {mark for text in texts for mark in ".," if mark in text and any(readings(fold(text)))}
    return _Finding("number", frozenset(decimal_evidence(glance + texts)), frozenset(doubts))


def _distinct(column: Any, pattern: str) -> list[str]:
    values = pc.unique(column)
    return values.filter(pc.match_substring_regex(values, pattern))[:_MOST_VALUES].to_pylist()
