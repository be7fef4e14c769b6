"""Give text columns their types for `read_table`, where that cannot change what they mean.

A column stays text when in doubt, so that a model can read it as it did in training.
"""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabmkit.io.cells import cast_or_none
from tabmkit.io.date_text import (
    NO_DATE,
    are_plainly_recent,
    are_year_spans,
    has_zone,
    may_start_with_year,
    read_date,
    short_years,
)
from tabmkit.io.number_text import (
    TRUTH,
    YES_NO,
    are_labels,
    currencies_in,
    read_number,
    version_minors,
)
from tabmkit.io.spelling import (
    GAP_WORDS,
    MISSING_WORDS,
    Spelling,
    Unreadable,
    fold,
    word_beside_gaps,
)

_USUAL_GAPS = ["NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "?"]
_FEW_VALUES = 10
_FIRST_CELLS = 200


def converted(column: Any, spelling: Spelling) -> tuple[Any, Spelling]:
    """Numbers, booleans or dates if every cell is one or is missing; else text without padding.

    The spelling gains what the text said and a model may need, such as the words that became
    missing, one of which it may know as a level.
    """
    column = pc.utf8_trim_whitespace(column)
    typed = _typed(column, spelling)
    if typed.null_count > column.null_count:
        words = {word or "" for word in pc.unique(column.filter(typed.is_null())).to_pylist()}
        spelling = spelling._replace(gap_words=sorted(words))
    if typed.type != column.type:
        texts = pc.unique(column.drop_null()[:_FIRST_CELLS]).to_pylist()
        spelling = spelling._replace(
            currency=next(iter(currencies_in(texts)), None),
            has_short_years=pa.types.is_timestamp(typed.type) and bool(short_years(texts)),
        )
    return typed, spelling


def _typed(column: Any, spelling: Spelling) -> Any:
    is_text = _holds_versions(column)
    plain = None if is_text else _plain_numbers(column, spelling)
    if plain is None:
        plain = cast_or_none(column, "timestamp[us]")
    if plain is not None:
        return plain
    encoded = column.combine_chunks().dictionary_encode()
    texts = encoded.dictionary.to_pylist()
    for convert in () if is_text else (_booleans, _numbers, _dates):
        try:
            return convert(texts, spelling).take(encoded.indices)
        except Unreadable:
            continue
    return _words(texts, has_gaps=column.null_count > 0).take(encoded.indices)


def _holds_versions(column: Any) -> bool:
    """No program writes the numbers 3.9 and 3.10 side by side."""
    if not version_minors(column[:_FIRST_CELLS].to_pylist()):
        return False
    minors = version_minors(pc.unique(column).to_pylist())
    return min(map(len, minors), default=0) == 1 and any(minor[1:] == "0" for minor in minors)


def _plain_numbers(column: Any, spelling: Spelling) -> Any:
    """Arrow's own parsing, for the usual column of numbers that a program wrote."""
    for gaps in ([], _USUAL_GAPS):
        if gaps:
            column = pc.if_else(pc.is_in(column, pa.array(gaps)), None, column)
        if (whole := cast_or_none(column, "int64")) is not None:
            zeros = pc.unique(column.filter(pc.starts_with(column, "0"))).to_pylist()
            return whole if set(zeros) <= {"0"} else None
        if (
            spelling.decimal in (None, ".")
            and (floats := cast_or_none(column, "float64")) is not None
        ):
            return floats if pc.any(pc.match_substring(column, ".")).as_py() else None
    return None


def _booleans(texts: list[str], spelling: Spelling) -> Any:
    values = []
    for word in map(fold, texts):
        if word not in TRUTH and word not in MISSING_WORDS:
            raise Unreadable(word, "is not true or false")
        values.append(bool(TRUTH[word]) if word in TRUTH else None)
    if not {True, False} & set(values):
        return pa.array(values, pa.float64())
    return pa.array(values, pa.bool_())


def _numbers(texts: list[str], spelling: Spelling) -> Any:
    values = []
    for text in texts:
        value = read_number(text, spelling.decimal)
        is_code = text.isdecimal() and len(text) > 1 and (text[0] == "0" or value >= 2**63)
        if is_code or ":" in text or fold(text) in YES_NO:
            raise Unreadable(text, "would not survive as a number")
        values.append(None if isinstance(value, float) and math.isnan(value) else value)
    if are_labels(texts) or len(currencies_in(texts)) > 1:
        raise Unreadable(texts, "would not survive as numbers")
    is_whole = all(v is None or (type(v) is int and abs(v) < 2**63) for v in values)
    # Among a few whole numbers, "None" or "-" may be one more level of a category.
    may_be_level = GAP_WORDS - MISSING_WORDS
    if is_whole and len(texts) <= _FEW_VALUES and may_be_level & set(map(fold, texts)):
        raise Unreadable(texts, "may be a category")
    if is_whole:
        return pa.array(values, pa.int64())
    return pa.array([None if value is None else float(value) for value in values], pa.float64())


def _dates(texts: list[str], spelling: Spelling) -> Any:
    if not spelling.is_firm and may_start_with_year(texts):
        raise Unreadable(texts, "may start with the year")
    moments = np.array([read_date(text, spelling.day_first) for text in texts], np.int64)
    if are_year_spans(texts) or not are_plainly_recent(short_years(texts)):
        raise Unreadable(texts, "may be other years")
    is_missing = moments == NO_DATE
    if is_missing.all():
        raise Unreadable(texts, "holds no date")
    zone = "UTC" if has_zone(texts[is_missing.argmin()]) else None
    return pa.array(moments, pa.timestamp("us", zone), mask=is_missing)


def _words(texts: list[str], *, has_gaps: bool) -> Any:
    gaps = {text for text in texts if fold(text) in MISSING_WORDS} | ({""} if has_gaps else set())
    gaps -= {word_beside_gaps(gaps)}
    # Among codes of two capitals, NA is Namibia or North America.
    if all(len(text) in (0, 2) and text == text.upper() for text in texts):
        gaps.discard("NA")
    return pa.array([None if text in gaps else text for text in texts], pa.large_string())
