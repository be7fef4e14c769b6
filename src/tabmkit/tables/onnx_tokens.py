"""`find_tokens` in ONNX, which has no operator that takes a string apart into characters.

Splitting a batch's different words at each common letter in turn does that, and tokens are then
n-grams of the letters' numbers. A token with a rare letter gets a regular expression instead.
"""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tabmkit.tables.tokens import ACCENTS, BREAKS, MISSING, UNSPACED, folding

MOST_LETTERS, LEAST_TOKENS_PER_LETTER, GROUP = 100, 4, 64
# Splitting pads every word to the one with the most parts, so a longer word counts as unknown.
LONGEST_WORD = 1000
# What a word is made of. The letters' numbers follow.
WORD_END, NOTHING, SPACE, UNKNOWN = -2, -1, 0, 1
_GAP = "[{}]+".format("".join(rf"\x{{{low:x}}}-\x{{{high:x}}}" for low, high in BREAKS))


def onnx_tokens(g: Any, text: str, vocabulary: Sequence[str]) -> str:
    """Float (rows, tokens) of ones and zeros."""
    space = np.array(" ", object)
    text = g("Where", g("RegexFullMatch", text, pattern=MISSING), space, text)
    text = g("StringConcat", space, g("StringConcat", text, np.array(" .", object)))
    counts = Counter(
        c for token in vocabulary for c in sorted(set(UNSPACED.sub("", token)) - {" "})
    )
    spellings = _spellings({c for token in vocabulary for c in token})
    # The rarest first, while the words are still in few parts.
    letters = [c for c, n in counts.most_common(MOST_LETTERS) if n >= LEAST_TOKENS_PER_LETTER][::-1]
    number_of = {" ": SPACE} | {c: at for at, c in enumerate(letters, UNKNOWN + 1)}
    spelt = sorted((token for token in vocabulary if number_of.keys() >= set(token)), key=len)
    # Mostly a script without spaces, whose "words" may be of any length.
    spelt = spelt if 2 * len(spelt) > len(vocabulary) else []
    others, found = sorted(set(vocabulary) - set(spelt)), []
    if spelt:
        sizes = np.bincount([*map(len, spelt)])
        forms = [(form, number_of[c]) for c in letters for form in spellings[c]]
        ngrams = {
            "pool_int64s": [number_of[c] for token in spelt for c in token],
            "ngram_counts": (sizes * np.arange(len(sizes))).cumsum()[:-1].tolist(),
            "ngram_indexes": list(range(len(spelt))),
            "min_gram_length": 1,
            "max_gram_length": len(sizes) - 1,
            "max_skip_count": 0,
        }
        found.append(g("TfIdfVectorizer", _numbered(g, text, forms), mode="IDF", **ngrams))
    column = g("Unsqueeze", text, [1])

    def holds(token: str) -> str:
        parts = (_GAP if c == " " else f"(?:{'|'.join(spellings[c])})" for c in token)
        # An accent after the last letter would make it another letter.
        rest = ".*" if token[-1] == " " else f"[^{ACCENTS}].*"
        return g("RegexFullMatch", column, pattern=f"(?s).*{''.join(parts)}{rest}")

    # In groups, because ONNX Runtime is slow to plan its memory for thousands of live tensors.
    for at in range(0, len(others), GROUP):
        found.append(g.cast(g("Concat", *map(holds, others[at : at + GROUP]), axis=1), np.float32))
    place = {token: at for at, token in enumerate(spelt + others)}
    return g("Gather", g("Concat", *found, axis=1), [place[token] for token in vocabulary], axis=1)


def _spellings(letters: set[str]) -> dict[str, list[str]]:
    """Each in every case, and also as a letter and its accents, which ONNX cannot compose."""
    cases = defaultdict(list)
    for code, folded in folding().items():
        cases[folded].append(chr(code))
    return {
        c: sorted(
            {form for each in (c, *cases[c]) for form in (each, unicodedata.normalize("NFD", each))}
        )
        for c in letters - {" "}
    }


def _numbered(g: Any, text: str, forms: list[tuple[str, int]]) -> str:
    """The plain text as int64 (rows, characters), padded with spaces."""
    words, _ = g.several("StringSplit", 2, text)
    distinct, _, word_at = g.several("Unique", 3, g("Reshape", words, [-1]), sorted=0)
    word_at = g("Reshape", word_at, g("Shape", words))
    is_long = g("RegexFullMatch", distinct, pattern=f"(?s).{{{LONGEST_WORD}}}.+")
    characters, bounds = _spelt_out(
        g, g("Where", is_long, np.array("\uffff", object), distinct), forms
    )
    starts = g("Gather", bounds, word_at)
    lengths = g("Sub", g("Gather", bounds, g("Add", word_at, 1)), starts)
    ends = g("CumSum", lengths, 1)
    places = g("Range", 0, g("Add", g("ReduceMax", ends, keepdims=0), 1), 1)
    # For each place in a row, the number of its word, and from that its place in `characters`.
    zeros = g.zeros(g("Concat", g("Shape", text), g("Shape", places), axis=0), np.int64)
    marks = g(
        "ScatterElements", zeros, ends, g("Expand", 1, g("Shape", ends)), axis=1, reduction="add"
    )
    shifts = g("Pad", g("Sub", starts, g("Sub", ends, lengths)), [0, 0, 0, 1], -(2**40))
    sources = g("Add", g("GatherElements", shifts, g("CumSum", marks, 1), axis=1), places)
    return g("Pad", g("Gather", characters, g("Max", sources, 0)), [0, 1, 0, 0])


def _spelt_out(g: Any, parts: str, forms: list[tuple[str, int]]) -> tuple[str, str]:
    """A space, and then the words' characters, each word with one space after it. Also where each
    word starts, and where the last ends."""
    after = g("Expand", WORD_END, g("Shape", parts))  # what follows each part
    for form, number in sorted(forms, key=lambda pair: -len(pair[0])):
        pieces, counts = g.several("StringSplit", 2, parts, delimiter=form)
        # An empty part gives no pieces, but must keep its place.
        last = g("Unsqueeze", g("Max", g("Sub", counts, 1), 0), [1])
        pieces = g("Concat", pieces, g("Expand", np.array("", object), g("Shape", last)), axis=1)
        places = g("Range", 0, g("Gather", g("Shape", pieces), 1), 1)
        is_kept = g("Reshape", g("LessOrEqual", places, last), [-1])
        after = g("Where", g("Less", places, last), number, g("Unsqueeze", after, [1]))
        parts, after = g("Compress", pieces, is_kept), g("Compress", after, is_kept)

    def where(pattern: str, number: int) -> str:
        return g("Where", g("RegexFullMatch", parts, pattern=f"(?s){pattern}"), number, NOTHING)

    # What is left between the letters is breaks and unknown characters.
    is_end, is_accent = g("Equal", after, WORD_END), g("Equal", where(f"[{ACCENTS}].*", 0), 0)
    after = g("Where", g("Pad", is_accent, [-1, 1]), UNKNOWN, after)
    unknown = where(f".*[^{_GAP[1:-1]}.*", UNKNOWN)
    slots = [
        where(f"{_GAP}.*", SPACE),
        unknown,
        where(f".*{_GAP}", SPACE),
        g("Where", is_end, SPACE, after),
    ]
    flat = g("Reshape", g.stack(slots), [-1])
    is_kept = g("Greater", flat, NOTHING)
    flat = g("Pad", g("Compress", flat, is_kept), [1, 0])
    is_end = g(
        "Compress", g("Reshape", g("And", g.stack([is_end]), np.arange(4) == 3), [-1]), is_kept
    )
    is_kept = g(
        "Greater", g("Add", g("Slice", flat, [0], [-1]), g("Slice", flat, [1], [2**62])), SPACE
    )
    ends = g("Compress", g("CumSum", g.cast(is_kept, np.int64), 0), is_end)
    characters = g("Compress", flat, g("Concat", [True], is_kept, axis=0))
    return characters, g("Add", g("Pad", ends, [1, 0]), 1)
