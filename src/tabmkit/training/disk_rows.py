"""Encoded rows in a temporary file, dealt out a well-mixed chunk at a time.

Rows are written in groups of a chunk's size, each shuffled, so that any block of a group is a
random sample of it. An epoch deals out the blocks from all groups in turn. Every chunk thus spans
the whole table, however that was sorted, and no two epochs have the same chunks.
"""

import math
import shutil
import tempfile
from collections.abc import Iterable
from typing import IO

import numpy as np

from tabmkit.backends.interface import EncodedRows

CHUNK_BYTES = 2**25
LEAST_BLOCKS_PER_CHUNK = 1024


class DiskRows:
    """`chunk` is a buffer of contiguous arrays, which `load` fills in place."""

    def __init__(self, file: IO[bytes], like: EncodedRows, most_rows: int, batch_size: int) -> None:
        self.file = file
        fields = [(str(at), array.dtype, array.shape[1:]) for at, array in enumerate(like.arrays)]
        self.record = np.dtype(fields, align=True)
        _check_room(most_rows * self.record.itemsize)
        wanted = min(CHUNK_BYTES // self.record.itemsize, most_rows)
        self.block_rows = 2 ** int(math.log2(max(wanted // LEAST_BLOCKS_PER_CHUNK, 1)))
        unit = math.lcm(self.block_rows, min(batch_size, most_rows))
        self.chunk_rows = unit * math.ceil(wanted / unit)
        self.buffer = np.zeros(self.chunk_rows, self.record)
        self.fields = [self.buffer[str(at)] for at in range(len(fields))]
        self.bytes = self.buffer.view(np.uint8).reshape(self.chunk_rows, -1)
        self.chunk = EncodedRows(*(field.copy() for field in self.fields))
        self.n_rows = 0

    def write(self, pieces: Iterable[EncodedRows], seed: int) -> None:
        self.seed, rng, n_held = seed, np.random.default_rng(seed), 0
        for piece in pieces:
            start = 0
            while n_taken := min(len(piece.numeric) - start, self.chunk_rows - n_held):
                for field, array in zip(self.fields, piece.arrays, strict=True):
                    field[n_held : n_held + n_taken] = array[start : start + n_taken]
                start, n_held = start + n_taken, n_held + n_taken
                if n_held == self.chunk_rows:
                    self._write_group(rng.permutation(n_held))
                    n_held = 0
        self._write_group(rng.permutation(n_held))

    def load(self, epoch: int, chunk: int) -> int:
        """Fills the start of `chunk`, and returns with how many."""
        per_chunk = self.chunk_rows // self.block_rows
        blocks = np.sort(self._deal(epoch)[chunk * per_chunk : (chunk + 1) * per_chunk])
        n_bytes = 0
        for block, place in zip(blocks.tolist(), self.bytes.reshape(per_chunk, -1), strict=False):
            self.file.seek(block * len(place))
            n_bytes += self.file.readinto(place)  # type: ignore[attr-defined]
        for array, field in zip(self.chunk.arrays, self.fields, strict=True):
            array[:] = field
        return n_bytes // self.record.itemsize

    def _write_group(self, order: np.ndarray) -> None:
        for rows in np.array_split(order, 16):
            self.file.write(self.bytes[rows].tobytes())
        self.n_rows += len(order)

    def _deal(self, epoch: int) -> np.ndarray:
        """The order of the blocks. One that is not full comes last."""
        # NumPy takes [seed, 0] for the seed itself, whose permutations would undo the shuffling.
        rng = np.random.default_rng([self.seed, epoch + 1])
        n_full, per_group = self.n_rows // self.block_rows, self.chunk_rows // self.block_rows
        sizes = np.diff([*range(0, n_full, per_group), n_full])
        turns = [(rng.permutation(size) + rng.random(size)) / size for size in sizes]
        return np.append(np.argsort(np.concatenate([[], *turns])), n_full)


def _check_room(n_bytes: int) -> None:
    folder = tempfile.gettempdir()
    if (free := shutil.disk_usage(folder).free) < n_bytes:
        raise OSError(
            f"Streaming needs {n_bytes / 1e9:.3g} GB for the encoded rows, but {folder} has "
            f"{free / 1e9:.3g} GB free. Set TMPDIR to a folder on a larger disk."
        )
