"""The rows of files that a sample left out, read again a batch at a time."""

import hashlib
import os
import zlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tabmkit.io.frames import as_cells, as_frame
from tabmkit.io.spelling import MISSING_LEVEL, annotated, dump_spellings
from tabmkit.tables.kinds.base import CellError, rows_renumbered
from tabmkit.tables.kinds.category import MAX_LEVELS
from tabmkit.tables.schema import Schema, infer_schema
from tabmkit.tables.splits import group_name, refuse_missing_times
from tabmkit.tables.target import Target
from tabmkit.tables.typed import TypedTable
from tabmkit.tables.weights import read_weights

if TYPE_CHECKING:
    import pyarrow as pa

    from tabmkit.io.files.reading import TableFiles

MOST_COUNTED = 5 * MAX_LEVELS  # values of one column


def can_be_read_again(files: "TableFiles") -> bool:
    def is_pipe(path: Path) -> bool:
        return path.exists() and not path.is_file() and not path.is_dir()

    return all(
        isinstance(source, str | os.PathLike) and source != "-" and not is_pipe(Path(source))
        for source in files.sources
    )


@contextmanager
def cells_located(files: "TableFiles", rows: np.ndarray | None = None) -> Iterator[None]:
    """Errors name a cell by its file and its row there. `rows` places a sample in the files."""
    try:
        with rows_renumbered(rows):
            yield
    except CellError as error:
        at = bisect_right(files.starts, error.args[1]) - 1
        label = f"{files.labels[at]}: " if len(files.sources) > 1 else ""
        raise ValueError(f"{label}{error.renumbered(error.args[1] - files.starts[at])}") from None


class UnsampledRows:
    """`sample` holds the rows `sampled_rows` as the files have them. `time` and `group` name the
    column that chooses the validation rows, if one does, and `weight` that of the weights."""

    def __init__(
        self,
        files: "TableFiles",
        sample: "pa.Table",
        sampled_rows: np.ndarray,
        n_table_rows: int,
        targets: list[str],
        time: list[str],
        group: list[str],
        weight: list[str],
    ) -> None:
        self.files, self.sampled_rows, self.n_table_rows = copy(files), sampled_rows, n_table_rows
        # A worker on a cluster has another working directory.
        self.files.sources = [Path(source).expanduser().absolute() for source in files.sources]
        self.targets, self.time, self.group, self.weight = targets, time, group, weight
        self.spellings = dump_spellings(files.survey(sample))
        with cells_located(files, sampled_rows):
            # The fit counts the sample's rows without those of weight zero.
            sample = sample.take(self._weighed(annotated(sample, self.spellings))[0])
        self.split_by = annotated(sample.select(time + group), self.spellings)
        self.sizes = self._sizes()

    def read(
        self, schema: Schema, target: Target, validation: np.ndarray
    ) -> Iterator[tuple[TypedTable, np.ndarray, np.ndarray | None, np.ndarray]]:
        """Rows, their targets, their weights and their peers: rows of the sample that have the
        same group, or the latest time that is no later. Leaves out rows of weight zero, and what
        would give away the sample's rows `validation`."""
        place, start = self._guard(validation), 0
        for batch in self.files.batches():
            batch, stop = annotated(batch, self.spellings, start), start + batch.num_rows
            sampled = self.sampled_rows[slice(*self.sampled_rows.searchsorted([start, stop]))]
            if len(sampled) < batch.num_rows:
                with cells_located(self.files), self._file_named():
                    rows, weights = self._weighed(batch)
                batch = batch if len(rows) == batch.num_rows else batch.take(rows)
                batch = annotated(batch, self.spellings)
                if batch.num_rows:
                    with cells_located(self.files, start + rows), self._file_named():
                        y = target.read(batch.select(self.targets))
                        table, (is_kept, peers) = schema.read(batch, warn=False), place(batch)
                        schema.offsets.check_labelled(table, y, target)
                    kept = np.flatnonzero(is_kept & ~np.isin(start + rows, sampled))
                    if len(kept):
                        weights = None if weights is None else weights[kept]
                        yield table.take(kept), y[kept], weights, peers[kept]
            start = stop
        if self._sizes() != self.sizes:
            raise ValueError("The files changed while they were read. Fit again when they rest.")

    def supports(self, names: list[str], most: int) -> dict[str, Counter[Any]]:
        """For each value of these columns in the files: its rows, or its groups up to `most`."""
        counts: dict[str, Counter[Any]] = {name: Counter() for name in names}
        groups: dict[tuple[str, Any], set[Any]] = defaultdict(set)
        for batch in self.files.batches() if names else ():
            batch = annotated(batch, self.spellings)
            batch = batch.take(self._weighed(batch)[0]) if self.weight else batch
            frame, of_rows = as_frame(batch), self._groups(batch) if self.group else None
            for name, found in counts.items():
                cells, is_full = (
                    frame.cells(frame.names.index(name)).distinct,
                    len(found) > MOST_COUNTED,
                )
                if of_rows is None:
                    pairs = zip(cells.values, cells.counts.tolist(), strict=True)
                    found.update({value: n for value, n in pairs if not is_full or value in found})
                    continue
                for at, group in set(zip(cells.index.tolist(), of_rows, strict=True)):
                    value = cells.values[at]
                    if found[value] < most and (not is_full or value in found):
                        groups[name, value].add(group)
                        found[value] = len(groups[name, value])
        return counts

    def checksum(self) -> bytes:
        digests = []
        for path in self.files.sources:
            with path.open("rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").digest())
        return b"".join(digests)

    def _weighed(self, batch: "pa.Table") -> tuple[np.ndarray, np.ndarray | None]:
        """The rows that count, and their weights."""
        if not self.weight:
            return np.arange(batch.num_rows), None
        weights = read_weights(batch.select(self.weight))
        return np.flatnonzero(weights), weights[weights > 0]

    def _sizes(self) -> list[int]:
        return [path.stat().st_size for path in self.files.sources]

    @contextmanager
    def _file_named(self) -> Iterator[None]:
        try:
            yield
        except CellError:
            raise
        except ValueError as error:
            raise ValueError(f"{self.files.labels[-1]}: {error}") from None

    def _guard(
        self, validation: np.ndarray
    ) -> Callable[["pa.Table"], tuple[np.ndarray, np.ndarray]]:
        """Which rows of a batch lie before the validation rows, or in none of their groups, and
        each row's peer. Any row serves as the peer of a group that the sample lacks."""
        if self.time:
            schema, sample = infer_schema(self.split_by)
            earliest = sample.numbers[validation, 0].min(initial=np.inf)
            order = sample.numbers[:, 0].argsort()
            later_times = sample.numbers[order[1:], 0]

            def by_time(batch: "pa.Table") -> tuple[np.ndarray, np.ndarray]:
                times = schema.read(batch, warn=False).numbers[:, 0]
                refuse_missing_times(self.time[0], np.isnan(times))
                return times < earliest, order[later_times.searchsorted(times, "right")]

            return by_time
        if not self.group:
            return lambda batch: (np.ones(len(batch), bool), np.zeros(len(batch), int))
        sampled = self._groups(self.split_by)
        held_out = set(sampled[validation]) - {MISSING_LEVEL}
        peer_of = {name: row for row, name in enumerate(sampled)}

        def any_row(name: str) -> int:
            return zlib.crc32(name.encode(errors="replace")) % len(sampled)

        def by_group(batch: "pa.Table") -> tuple[np.ndarray, np.ndarray]:
            names = self._groups(batch)
            is_kept = np.array([name not in held_out for name in names])
            return is_kept, np.array([peer_of.get(name, any_row(name)) for name in names])

        return by_group

    def _groups(self, table: "pa.Table") -> np.ndarray:
        cells = as_cells(self.group[0], table[self.group[0]]).distinct
        return np.array([group_name(value) for value in cells.values], object)[cells.index]
