"""Free text as the tokens that it holds: words, pairs of words and pieces of words.

A token is a stretch of a cell's plain text, and a cell holds it or not.
`onnx_tokens.py` finds the same tokens in ONNX.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from tabmkit.io.spelling import MISSING_WORDS, text_of

MAX_TOKENS, MOST_TOKENS_AFTER_UPDATES = 8192, 32_768
TOKEN_TYPE = np.dtype("<u2")
_LONGEST_TOKEN = 40
_PIECE_LENGTH = 4
# The vocabulary is learnt from this much text, and from this much of any one cell.
_SAMPLED_CHARACTERS, _SAMPLED_PER_CELL = 1_000_000, 2_000

# What lies between words: spaces, control characters and the common scripts' punctuation.
BREAKS = (
    *((0x00, 0x2F), (0x3A, 0x40), (0x5B, 0x60), (0x7B, 0xBF), (0x60C, 0x60C), (0x61B, 0x61F)),
    *((0x964, 0x965), (0x2000, 0x206F), (0x3000, 0x3003), (0x3008, 0x3011), (0xD800, 0xDFFF)),
    *((0xFEFF, 0xFF0F), (0xFF1A, 0xFF20)),
)
# Written without spaces: Thai to Burmese, Khmer, symbols, Japanese, Chinese and emoji.
UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u20a0-\u2bff\u3005-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f"
    "\U0001f000-\U0003ffff]+"
)
# What Unicode composes with the letter before it: accents, voicing marks and Korean finals.
ACCENTS = "\u0300-\u036f\u3099\u309a\u11a8-\u11c2"
_END_OF_CASED_LETTERS = 0x1F000
MISSING = "(?is)[ \t\r\n]*({})[ \t\r\n]*".format("|".join(map(re.escape, sorted(MISSING_WORDS))))
_MISSING_IN_ASCII = re.compile(MISSING, re.ASCII)


def is_missing(value: Any) -> bool:
    return bool(_MISSING_IN_ASCII.fullmatch(text_of(value)))


def _plain_text(value: Any) -> str:
    """A cell's words in one case, each between single spaces. A gap gives ""."""
    if is_missing(value):
        return ""
    text = unicodedata.normalize("NFC", text_of(value))
    return " ".join(["", *filter(None, text.translate(folding()).split(" ")), ""])


def learn_vocabulary(values: Sequence[Any]) -> list[str]:
    """The tokens that most of these different cells hold, if two do. Pieces of words are many
    and say less, so they get no more than half of the room that words could use."""
    counts: Counter[str] = Counter()
    n_characters = 0
    for at in np.random.default_rng(0).permutation(len(values)):
        text = _plain_text(text_of(values[at])[:_SAMPLED_PER_CELL])
        counts.update(set(_tokens(text)))
        if (n_characters := n_characters + len(text)) > _SAMPLED_CHARACTERS:
            break
    common = [token for token, n in counts.items() if n > 1 and len(token) <= _LONGEST_TOKEN]
    common.sort(key=lambda token: (-counts[token], token))
    pieces = [token for token in common if not _is_whole(token)]
    words = list(filter(_is_whole, common))[: MAX_TOKENS - min(len(pieces), MAX_TOKENS // 4)]
    return (words + pieces)[:MAX_TOKENS]


def find_tokens(value: Any, position_of: dict[str, int]) -> bytes:
    """The positions of the known tokens that a cell holds, ascending, as `TOKEN_TYPE`."""
    found = set(map(position_of.get, _tokens(_plain_text(value)))) - {None}
    return np.sort(np.fromiter(found, TOKEN_TYPE, len(found))).tobytes()


def _tokens(text: str) -> Iterator[str]:
    """Whether a stretch of plain text is a token depends on nothing around it."""
    words = text.split(" ")[1:-1]
    yield from (f" {first} {second} " for first, second in pairwise(words))
    for word in set(words):
        yield (word := f" {word} ")
        for start in range(len(word) - _PIECE_LENGTH + 1):
            yield word[start : start + _PIECE_LENGTH]
    for run in () if text.isascii() else UNSPACED.findall(text):
        for length in range(1, _PIECE_LENGTH):
            yield from (run[start : start + length] for start in range(len(run) - length + 1))


def _is_whole(token: str) -> bool:
    """A word or a pair. Without spaces, one or two characters come nearest to that."""
    return token[0] == token[-1] == " " or len(token) <= 2


@cache
def folding() -> dict[int, str]:
    """Breaks to a space, and letters to one case wherever that takes one letter."""
    table = {}
    for letter in filter(str.isalpha, map(chr, range(_END_OF_CASED_LETTERS))):
        folded = letter.casefold() if len(letter.casefold()) == 1 else letter.lower()[0]
        if folded != letter:
            table[ord(letter)] = folded
    return table | {code: " " for low, high in BREAKS for code in range(low, high + 1)}
