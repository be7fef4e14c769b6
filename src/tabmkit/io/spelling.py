"""How people spell categories and "missing", and what a file says about its own spelling."""

import json
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, time
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

# Missing in a column of any kind, after `fold`.
MISSING_WORDS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "-nan", "nat", "null", "(null)", "<na>", "<null>", "\\n", "?"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#error!"}
    | {"#spill!", "#calc!", "(blank)"}
)
# Missing among numbers or dates, but possibly a real level of a category.
GAP_WORDS = MISSING_WORDS | frozenset(
    {"none", "nil", "missing", "unknown", "undefined", "not available", "not applicable"}
    | {"no data", "n.a", "n/d", "n.d.", "tbd", "-", "--", "---", "\u2013", "\u2014", ".", ".."}
    | {"...", "0000-00-00", "0000-00-00 00:00:00"}
)
# The level that stands for a missing cell.
MISSING_LEVEL = ""
# Where a frame (`attrs`) or an Arrow table (schema metadata) carries its columns' `Spelling`.
SPELLING_KEY = "tabmkit.spelling"
# Where a batch carries the number of data rows before it, for messages.
ROWS_BEFORE_KEY = "tabmkit.rows_before"
# How a column without a name begins, as in pandas.
UNNAMED = "Unnamed: "

# Full-width letters and digits become ASCII; invisible marks go. NFKC would also make 10² "102".
_PLAIN_CHARACTERS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | dict.fromkeys(
    (0xFEFF, 0x200B, 0x200E, 0x200F)
)
_DECIMAL = re.compile(r"-?\d+\.\d*0")


class Spelling(NamedTuple):
    """What a file's reader found out about one column. None stands for "nothing"."""

    decimal: str | None = None  # "." or ",", or "?" where even 1.234 may mean either
    day_first: bool | None = None
    is_firm: bool = False  # if not, what a model learnt in training takes precedence
    gap_words: Sequence[str] = ()  # what the cells held that are now missing, if not all nothing
    currency: str | None = None  # that the cells named before they became numbers
    has_short_years: bool = False  # the cells had two-digit years before they became dates

    def over(self, decimal: str | None, day_first: bool | None) -> "Spelling":
        """What holds for a column that training saw with this decimal mark and day order."""
        if decimal is None or (self.is_firm and self.decimal is not None):
            decimal = self.decimal
        if day_first is None or (self.is_firm and self.day_first is not None):
            day_first = self.day_first
        return Spelling(decimal, day_first)


NO_SPELLING = Spelling()


class Unreadable(ValueError):
    """A cell that cannot be read as its column demands; the column adds its own name."""

    def __init__(self, value: object, problem: str) -> None:
        super().__init__(value, problem)
        self.value, self.problem = value, problem


class Ambiguous(Unreadable):
    """A number or date whose decimal mark or day order is unknown, or not the expected one."""


def dump_spellings(spellings: Mapping[str, Spelling]) -> str:
    # One string, because pandas deep-copies `attrs` on every operation.
    return json.dumps(spellings)


def annotated(batch: Any, spellings: str, rows_before: int = 0) -> Any:
    """An Arrow table that carries `dump_spellings`, and its place in its file."""
    notes = {SPELLING_KEY: spellings, ROWS_BEFORE_KEY: str(rows_before)}
    return batch.replace_schema_metadata(notes)


def load_spellings(dumped: str | bytes | None) -> dict[str, Spelling]:
    return {name: Spelling(*fields) for name, fields in json.loads(dumped or "{}").items()}


def fold(text: str) -> str:
    """Lower case, with single spaces inside and none around."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_PLAIN_CHARACTERS)
    return " ".join(text.lower().split())


def may_be_a_name(word: str) -> bool:
    """Whether one of `MISSING_WORDS` may be a real value, as NA, Na and Null may."""
    return word.isalpha() and word not in ("nan", "NaN", "NaT", "null", "NULL")


def word_beside_gaps(words: Iterable[str]) -> str | None:
    """Given how a column spells "missing": a possible name that it tells apart from real gaps."""
    first, *others = sorted(set(words)) or [""]
    return others[0] if not first and len(others) == 1 and may_be_a_name(others[0]) else None


def is_null(value: Any) -> bool:
    """None, NaN, NaT or pandas' NA."""
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA refuses to be a boolean
        return True


def text_of(value: Any) -> str:
    """Any cell as text, in which equal values are equal: 3 and 3.0 give "3", and a gap ""."""
    if isinstance(value, str):
        return value
    if is_null(value):
        return MISSING_LEVEL
    if isinstance(value, float | np.floating):
        return str(int(value)) if value.is_integer() else repr(float(value))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return format(value, "f") if isinstance(value, Decimal) else str(value)


def level_of(value: Any) -> str:
    """A cell folded: " 3.0" gives "3", " Yes" gives "yes", and any word for missing ""."""
    text = fold(text_of(value))
    if text in MISSING_WORDS:
        return MISSING_LEVEL
    return text.rstrip("0").rstrip(".") if text[-1] == "0" and _DECIMAL.fullmatch(text) else text


def as_python(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        value = value.astype(f"{value.dtype.kind}8[us]")
    return value.item() if isinstance(value, np.generic) else value
