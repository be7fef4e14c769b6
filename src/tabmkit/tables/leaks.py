"""Leaks, which make a validation score too good: columns that hold the target, and repeated rows.

Held-out rows that are not new are noticed from a sketch that cannot give a row back.
A table with few columns repeats itself by chance. The share of training rows that occur once is
the share of fresh rows that will be new (Good, 1953), so only far fewer new rows are a finding.
"""

import base64
import math
import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from tabmkit.io.names import listing
from tabmkit.tables.schema import Schema
from tabmkit.tables.target import Target
from tabmkit.tables.typed import TypedTable
from tabmkit.threads import run_in_slices

BITS_PER_ROW = 4
LEAST_BITS, MOST_BITS = 2**10, 2**17
LEAST_DISTINCT_ROWS = 50
_LEAST_ROWS, _MOST_ROWS = 200, 5_000
# The share of a blind guess's error that a column may leave and still count as a leak.
_ERROR_LEFT = 0.02


def warn_of_leaks(
    schema: Schema,
    table: TypedTable,
    target: Target,
    y_encoded: np.ndarray,
    time: int | None = None,
) -> None:
    """Sort the rows by each column in turn, and predict each row's target by its neighbour's.

    That is a leave-one-out score, so a column with many levels gains nothing by chance.
    """
    if len(table) < _LEAST_ROWS:
        return
    # Shuffled, so that rows which tie in a column are not left in the order of the file.
    rows = np.random.default_rng(0).choice(len(table), min(len(table), _MOST_ROWS), replace=False)
    y = y_encoded[rows]
    if target.classes is None:
        # Ranks, so that neither one outlier nor the target's scale decides the matter.
        y = np.column_stack([np.searchsorted(np.sort(each), each) for each in y.T])
    elif len(y) - np.bincount(y).max() < 20:
        return
    chance = _neighbour_error(y)
    leaks = []
    for column in schema.used:
        if column in (schema.offsets.exposure, schema.offsets.offset) or time in column.numbers:
            continue  # It was given in order to explain the target.
        if column.texts:
            continue
        source = table.numbers if column.numbers else table.codes
        values = source[rows, (column.numbers or column.codes)[0]]
        if np.any(_neighbour_error(y[np.argsort(values, kind="stable")]) < _ERROR_LEFT * chance):
            leaks.append(column.name)
    if leaks:
        subject = "Column {} alone" if len(leaks) == 1 else "Each of the columns {} alone"
        warnings.warn(
            f"{subject.format(listing(leaks))} nearly determines the target. Drop it unless it "
            "will be known, with the same meaning, when you predict.",
            stacklevel=2,
        )


def _neighbour_error(y: np.ndarray) -> np.ndarray:
    if y.ndim == 1:
        return np.mean(y[1:] != y[:-1])
    return np.abs(np.diff(y, axis=0)).mean(axis=0)


def hash_rows(table: TypedTable, y: np.ndarray) -> np.ndarray:
    """uint64 (rows). Numbers count as float32, which a round trip through a file may make them."""
    parts = table.numbers, table.codes, table.text_checksums(), y.reshape(len(y), -1)
    width = sum(part.shape[1] for part in parts)
    factors = _scrambled(np.arange(1, width + 1, dtype=np.uint64)) | np.uint64(1)

    def hashed(rows: slice) -> np.ndarray:
        with np.errstate(over="ignore"):
            cells = np.hstack([part[rows] for part in parts], dtype=np.float32)
        cells += 0  # -0.0 becomes 0.0
        cells[np.isnan(cells)] = np.nan
        return np.einsum("rc,c->r", cells.view(np.uint32), factors)

    return _scrambled(np.concatenate(run_in_slices(hashed, len(y), width)))


def _scrambled(x: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser. Stored sketches depend on it, so it is not a library's generator."""
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9
    x = (x ^ x >> 27) * 0x94D049BB133111EB
    return x ^ x >> 31


@dataclass(frozen=True)
class Sketch:
    """A row sets the bit `hash % n_places`, if there is one. Many unlike rows share each bit."""

    bits: np.ndarray
    n_places: int
    new_share: float  # of fresh rows, at least

    @classmethod
    def of(cls, hashes: np.ndarray) -> Self:
        distinct, counts = np.unique(hashes, return_counts=True)
        n_places = max(8 * BITS_PER_ROW * math.ceil(len(distinct) / 8), LEAST_BITS)
        bits, places = np.zeros(min(n_places, MOST_BITS), bool), distinct % n_places
        bits[places[places < len(bits)]] = True
        n_singles = int(np.count_nonzero(counts == 1))
        # If every row is single, that is no lucky count, and needs no margin.
        margin = 3 * math.sqrt(n_singles * (1 - n_singles / len(hashes)))
        return cls(bits, n_places, max(n_singles - margin, 0) / len(hashes))

    def is_repeated_by(self, hashes: np.ndarray) -> bool:
        places = hashes % self.n_places
        n_new = np.count_nonzero(~self.bits[places[places < len(self.bits)]])
        expected = len(hashes) * self.new_share * np.count_nonzero(~self.bits) / self.n_places
        return bool(n_new < min(expected / 2, expected - 4 * math.sqrt(expected)))

    def rules_out(self, hashes: np.ndarray) -> np.ndarray:
        """For each row, whether it is certainly none of the sketch's."""
        places = (hashes % self.n_places).clip(max=len(self.bits))
        return ~np.append(self.bits, True)[places]

    def places_of(self, hashes: np.ndarray) -> np.ndarray:
        """The bits that these rows would set."""
        bits, places = np.zeros_like(self.bits), hashes % self.n_places
        bits[places[places < len(bits)]] = True
        return bits

    def to_stored(self) -> dict[str, Any]:
        bits = base64.b64encode(np.packbits(self.bits).tobytes()).decode()
        return {"bits": bits, "n_places": self.n_places, "new_share": self.new_share}

    @classmethod
    def from_stored(cls, stored: dict[str, Any]) -> Self:
        bits = np.unpackbits(np.frombuffer(base64.b64decode(stored["bits"]), np.uint8))
        return cls(bits.astype(bool), stored["n_places"], stored["new_share"])


def warn_of_repeats(sketches: dict[str, Any], hashes: np.ndarray, purpose: str, harm: str) -> None:
    """`sketches` are stored ones, by what their rows were for."""
    for earlier, stored in sketches.items():
        if Sketch.from_stored(stored).is_repeated_by(hashes):
            warnings.warn(
                f"Most {purpose} rows repeat {earlier} rows, so {harm}. Use rows that the model "
                "has never seen.",
                stacklevel=3,
            )
            return


def warn_of_copies(hashes: np.ndarray) -> None:
    """Chance leaves rows that occur once wherever it leaves many that occur a few times."""
    n_by_count = np.bincount(np.unique(hashes, return_counts=True)[1].clip(max=5), minlength=6)
    n_single, n_few = n_by_count[1], n_by_count[2:5].sum()
    if n_few >= max(LEAST_DISTINCT_ROWS, n_by_count.sum() / 2) and n_single < 0.05 * n_few:
        warnings.warn(
            "Nearly every row occurs more than once, so most validation rows repeat training rows, "
            "and the validation score is too good. Drop the copies, or pass groups.",
            stacklevel=3,
        )
