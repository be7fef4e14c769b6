"""A random sample of bounded size from batches of rows, in one pass."""

from typing import Any

import numpy as np
import pyarrow as pa

from tabmkit.io.files.several import joined
from tabmkit.io.names import MAX_CLASSES

SAMPLE_CELLS = 10_000_000
SAMPLE_BYTES = 200_000_000
LEAST_ROWS, MOST_ROWS = 2_000, 500_000


class Sampler:
    """Draws a key for each row and keeps the rows with the smallest, however they are batched.

    It also keeps the first row of each value of `target`, so that no class is lost.
    """

    def __init__(self, target: str | None, size: int | None = None) -> None:
        self.target, self.rng = target, np.random.default_rng(0)
        self.size, self.n_rows, self.largest_key = size or MOST_ROWS, 0, 1.0
        self.tables: list[pa.Table] = []
        self.keys, self.rows = np.empty(0), np.empty(0, np.int64)
        self.first_rows: dict[Any, int] | None = {}  # None: too many values to be classes
        self.firsts: list[pa.Table] = []  # those rows, in the same order

    def add(self, batch: pa.Table) -> None:
        if batch.num_rows:
            row_bytes = max(batch.nbytes // batch.num_rows, 1)
            size = min(SAMPLE_CELLS // batch.num_columns, SAMPLE_BYTES // row_bytes)
            self.size = min(self.size, max(size, LEAST_ROWS))
            self._note_classes(batch)
        keys = self.rng.random(batch.num_rows)
        kept = np.flatnonzero(keys <= self.largest_key)
        self.tables.append(batch.take(kept))
        self.keys = np.append(self.keys, keys[kept])
        self.rows = np.append(self.rows, self.n_rows + kept)
        self.n_rows += batch.num_rows
        if len(self.rows) > 1.25 * self.size:
            self._thin_out()

    def sample(self, *, with_every_class: bool) -> tuple[pa.Table, np.ndarray]:
        """The rows in the order of the files, and where each stands in them."""
        self._thin_out()
        (table,) = self.tables
        if not (with_every_class and self.first_rows):
            return table, self.rows
        present = set(self._labels(table))
        absent = np.flatnonzero([value not in present for value in self.first_rows])
        added = np.array(list(self.first_rows.values()))[absent]
        rows, order = np.unique(np.append(self.rows, added), return_index=True)
        return joined([table, joined(self.firsts).take(absent)]).take(order), rows

    def _labels(self, table: pa.Table) -> list[Any]:
        return [str(v) if isinstance(v, list | dict) else v for v in table[self.target].to_pylist()]

    def _thin_out(self) -> None:
        kept = np.sort(np.argsort(self.keys)[: self.size])
        table, self.tables = joined(self.tables), []
        self.tables.append(table.take(kept))
        self.keys, self.rows = self.keys[kept], self.rows[kept]
        if len(kept) == self.size:
            self.largest_key = self.keys.max()

    def _note_classes(self, batch: pa.Table) -> None:
        if self.first_rows is None or self.target is None:
            return
        values = self._labels(batch)
        rows = dict(zip(reversed(values), range(len(values) - 1, -1, -1), strict=True))
        new = {value: row for value, row in rows.items() if value not in self.first_rows}
        if len(self.first_rows) + len(new) > MAX_CLASSES:
            self.first_rows, self.firsts = None, []
        elif new:
            self.first_rows |= {value: self.n_rows + row for value, row in new.items()}
            self.firsts.append(batch.take(list(new.values())))
