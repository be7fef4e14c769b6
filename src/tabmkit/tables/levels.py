"""Finds the level or class that a cell names, in Python and in ONNX.

An exact match comes first. Another spelling of the same text, number or date serves only a cell
that has none, and only if it leads to one level.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from tabmkit.io.date_text import NO_DATE, read_date
from tabmkit.io.number_text import TRUTH, YES_NO, read_duration, read_number
from tabmkit.io.spelling import (
    GAP_WORDS,
    MISSING_LEVEL,
    MISSING_WORDS,
    NO_SPELLING,
    Spelling,
    Unreadable,
    fold,
    is_null,
    may_be_a_name,
    text_of,
)
from tabmkit.tables.typed import UNSEEN

# In ONNX, runs of spaces are closed up between this many words.
_MAX_WORDS = 8
_MAX_CASE_VARIANTS = 81
_ODD_SPACES = dict.fromkeys("\t\n\r\xa0\u2009\u202f\u3000", " ") | {"\ufeff": "", "\u200b": ""}
_PLAIN_SPACES = str.maketrans(_ODD_SPACES)
_INTERVAL = re.compile(r"([(\[])([^\s,]+), ?([^\s,]+)([)\]])")
# How East Asian text writes ASCII characters and the space.
_FULL_WIDTH = {code: code + 0xFEE0 for code in range(0x21, 0x7F)} | {0x20: 0x3000}


def exact_level(value: Any) -> str:
    """A cell as text without padding. 3 and 3.0 give "3", but "3.0" and "Red" stay as they are."""
    if isinstance(value, timedelta | np.timedelta64) and not is_null(value):
        span = timedelta(seconds=read_number(value, None))
        clock = (datetime.min + (span - timedelta(span.days))).time()
        value = f"{span.days} days {'+' * (span.days < 0)}{clock}"  # as pandas writes it
    elif isinstance(value, datetime) and value.tzinfo is not None:
        value = value.astimezone(UTC).replace(tzinfo=None)
    text = text_of(value).strip()
    return text if text.isascii() else unicodedata.normalize("NFC", text)


class LevelIndex:
    """`decimal` and `day_first` say how training wrote numbers and dates."""

    def __init__(
        self, levels: Sequence[str], decimal: str | None = None, day_first: bool | None = None
    ) -> None:
        self.levels, self.decimal, self.day_first = levels, decimal, day_first
        self.code_of = {level: code for code, level in enumerate(levels)}

    def find(self, value: Any, spelling: Spelling = NO_SPELLING) -> int:
        """The position of the cell's level, or `UNSEEN`."""
        if isinstance(value, str) and (code := self.code_of.get(value)) is not None:
            return code
        text = exact_level(value)
        if (code := self.code_of.get(text)) is None:
            code = self._by_spacing.get(_respaced(text))
        return self._find_loosely(value, spelling) if code is None else code

    @cached_property
    def shared_numbers(self) -> frozenset[float]:
        """Numbers that several levels spell, such as 3.1 for "3.1" and "3.10"."""
        return frozenset(number for number, code in self._by_number.items() if code == UNSEEN)

    def to_onnx(self, g: Any, text: str) -> str:
        """`find` for a tensor of text, as far as ONNX's string operators reach."""
        spellings = [*self.levels, *sorted(GAP_WORDS), *YES_NO, *TRUTH, *self._date_spellings()]
        n_words = min(_MAX_WORDS, max(len(spelling.split()) for spelling in spellings))
        plain = _onnx_plain_spaces(g, text)
        spaced = _onnx_key(g, plain, n_words)
        # Any locale but "C" may be absent where the model runs, and would stop it from loading.
        lowered = g("StringNormalizer", spaced, case_change_action="LOWER", locale="C")
        variants = (variant for spelling in spellings for variant in _variants(spelling))
        codes = {_key(each, n_words).lower(): self._find_loosely(each) for each in variants}
        exact = {level.encode(errors="replace"): code for level, code in self.code_of.items()}
        *others, code = self._onnx_lookups(g, plain, spaced, n_words, _look_up(g, lowered, codes))
        for preferred in reversed([_look_up(g, text, exact), *others]):
            code = g("Where", g("Equal", preferred, UNSEEN), code, preferred)
        return code

    def _find_loosely(self, value: Any, spelling: Spelling = NO_SPELLING) -> int:
        text = fold(exact_level(value))
        if (code := self._by_folding.get(text)) is not None:
            return code
        if text in GAP_WORDS:
            return self._gap
        spelling = spelling.over(self.decimal, self.day_first)
        with suppress(Unreadable):
            number = _number(value, spelling.decimal)
            code = self._by_number.get(number)
            return self._by_float32.get(_float32(number), UNSEEN) if code is None else code
        with suppress(Unreadable):
            return self._by_moment.get(read_date(value, spelling.day_first), UNSEEN)
        return UNSEEN

    @cached_property
    def _gap(self) -> int:
        """Without real gaps in training, its one word for them, unless that may be a name."""
        words = [level for level in self.levels if fold(level) in MISSING_WORDS]
        is_one_word = len(words) == 1 and not may_be_a_name(words[0])
        return self.code_of.get(words[0] if is_one_word else MISSING_LEVEL, UNSEEN)

    @cached_property
    def _by_spacing(self) -> dict[str, int]:
        return _unambiguous((_respaced(level), code) for level, code in self.code_of.items())

    @cached_property
    def _by_folding(self) -> dict[str, int]:
        pairs = self.code_of.items()
        return _unambiguous((fold(s), code) for level, code in pairs for s in _as_interval(level))

    @cached_property
    def _by_number(self) -> dict[float, int]:
        """Levels such as "007", "5%" and "yes", which another reader may have made numbers."""

        def read(level: str, decimal: str) -> float:
            is_possible = decimal == "." or "," in level or self.decimal == ","
            return _number(level, decimal) if is_possible else math.nan

        return self._by_reading(read, (".", ","))

    @cached_property
    def _by_float32(self) -> dict[float, int]:
        pairs = ((_float32(number), code) for number, code in self._by_number.items())
        return _unambiguous((number, code) for number, code in pairs if number == number)

    @cached_property
    def _by_moment(self) -> dict[float, int]:
        orders = (True, False) if self.day_first is None else (self.day_first,)
        return self._by_reading(read_date, orders)

    def _by_reading(self, read: Callable[..., float], ways: Sequence[Any]) -> dict[float, int]:
        pairs = []
        for (level, code), way in product(self.code_of.items(), ways):
            with suppress(Unreadable):
                pairs.append((read(level, way), code))
        return _unambiguous((key, code) for key, code in pairs if key == key and key != NO_DATE)

    def _date_spellings(self) -> Iterator[str]:
        for moment in np.array(list(self._by_moment), "datetime64[us]").tolist():
            if isinstance(moment, datetime):
                yield from (exact_level(moment), str(moment), moment.isoformat())

    def _onnx_lookups(self, g: Any, text: str, spaced: str, n_words: int, loose: str) -> list[str]:
        """Codes of cells that match no level exactly, from the strictest match to the loosest."""
        found = []
        if UNSEEN in self._by_folding.values():
            forms = (unicodedata.normalize(f, each) for each in self.levels for f in ("NFC", "NFD"))
            keys = {_key(_respaced(form), n_words): self.find(_respaced(form)) for form in forms}
            found.append(_look_up(g, spaced, keys))
        found.append(loose)
        whole = {int(n): code for n, code in self._by_number.items() if abs(n) < 1e15 and not n % 1}
        if whole or self._by_float32:
            fraction = "" if self.decimal == "," else r"(\.\d{1,30})?(e-\d\d?)?"
            is_number = g("RegexFullMatch", text, pattern=rf" *[-+]?\d{{1,15}}{fraction} *")
            x = g.cast(g("Where", is_number, text, np.array("-1e16", object)), np.float64)
            as_whole = _look_up(g, g.cast(x, np.int64), whole)
            as_fraction = _look_up(g, g.cast(x, np.float32), self._by_float32)
            found.append(g("Where", g("Equal", g("Floor", x), x), as_whole, as_fraction))
        return found


def _unambiguous(pairs: Iterable[tuple[Any, int]]) -> dict[Any, int]:
    """A key that leads to several codes leads to `UNSEEN`."""
    found: dict[Any, int] = {}
    for key, code in pairs:
        found[key] = code if found.get(key, code) == code else UNSEEN
    return found


def _respaced(text: str) -> str:
    return " ".join(exact_level(text).translate(_PLAIN_SPACES).split())


def _number(value: Any, decimal: str | None) -> float:
    # Not 5m or 3d, which among levels may be anything.
    is_duration = isinstance(value, str) and (":" in value or " day" in value)
    seconds = read_duration(value, "hours") if is_duration else None
    return read_number(value, decimal) if seconds is None else seconds


def _float32(number: float) -> float:
    """A fraction as float32 holds it. Whole numbers may be identifiers, and are never rounded."""
    return float(np.float32(number)) if abs(number) < 2**24 and number % 1 else math.nan


def _look_up(g: Any, value: str, codes: dict[Any, int]) -> Any:
    if not codes:
        return UNSEEN
    keys = [key.decode() if isinstance(key, bytes) else key for key in codes]
    return g.look_up(value, keys, list(codes.values()), UNSEEN)


def _key(text: str, n_words: int) -> bytes:
    """One space after each of `n_words + 1` words, present or not. As bytes, because ONNX splits
    at ASCII spaces and lowers ASCII letters only."""
    words = text.encode(errors="replace").split(None, n_words)
    return b" ".join(words + [b""] * (n_words + 2 - len(words)))


def _onnx_plain_spaces(g: Any, text: str) -> str:
    """ONNX cannot replace a character, so text is split at it and joined again, in pairs."""

    def replaced() -> str:
        shape = g("Concat", g("Shape", text), [_MAX_WORDS], axis=0)
        blanks, result = g("Expand", np.array("", object), shape), text
        for odd, plain in _ODD_SPACES.items():
            parts, _ = g.several("StringSplit", 2, result, delimiter=odd, maxsplit=_MAX_WORDS - 1)
            result = g("StringConcat", g("Concat", parts, blanks, axis=1), np.array(plain, object))
            for pairs in (([0, 2, 4, 6], [1, 3, 5, 7]), ([0, 2], [1, 3]), (0, 1)):
                result = g("StringConcat", *(g("Gather", result, at, axis=1) for at in pairs))
        return result

    is_odd = g("RegexFullMatch", text, pattern=f"(?s).*[{''.join(_ODD_SPACES)}].*")
    return g.if_any(is_odd, replaced, text)


def _onnx_key(g: Any, text: str, n_words: int) -> str:
    words, _ = g.several("StringSplit", 2, text, maxsplit=n_words)
    blanks = g("Expand", np.array("", object), g("Concat", g("Shape", text), [n_words + 1], axis=0))
    words = g("StringConcat", g("Concat", words, blanks, axis=1), np.array(" ", object))
    key = g("Gather", words, 0, axis=1)
    for position in range(1, n_words + 1):
        key = g("StringConcat", key, g("Gather", words, position, axis=1))
    return key


def _as_interval(level: str) -> list[str]:
    """The level and, if it is a bin such as (0, 18], the other ways in which pandas writes it."""
    if not (match := _INTERVAL.fullmatch(level)):
        return [level]
    ends = [end.removesuffix(".0") for end in match.group(2, 3)]
    as_floats = [f"{end}.0" if end.lstrip("-").isdecimal() else end for end in ends]
    return [level, *(f"{match[1]}{low}, {high}{match[4]}" for low, high in (ends, as_floats))]


def _variants(level: str) -> Iterator[str]:
    """The ways of writing a level that ONNX's string operators cannot undo."""
    yield from _as_interval(level)
    if level.lstrip("-").replace(".", "", 1).isdecimal():
        stem = level if "." in level else f"{level}."
        yield from (stem + "0" * zeros for zeros in (1, 2))
    if not level.isascii():
        for cased in _cased(fold(level)):
            yield from (cased, *(unicodedata.normalize(form, cased) for form in ("NFC", "NFD")))
        yield from (each.translate(_FULL_WIDTH) for each in (fold(level), fold(level).upper()))


def _cased(level: str) -> list[str]:
    forms = [
        [word] if word.isascii() else sorted({word, word.capitalize(), word.title(), word.upper()})
        for word in level.split()
    ]
    if math.prod(map(len, forms)) > _MAX_CASE_VARIANTS:
        return [level, level.capitalize(), level.title(), level.upper()]
    return [" ".join(words) for words in product(*forms)]
