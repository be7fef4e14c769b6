"""Arrow arrays built from buffers, because `pyarrow.array` and `to_numpy` import pandas."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabmkit.io.names import check_cell_length


def text_array(texts: Sequence[str | None]) -> Any:
    """Empty text becomes null."""
    encoded = [text.encode(errors="replace") if text else b"" for text in texts]
    ends = np.zeros(len(encoded) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)), out=ends[1:])
    is_present = np.packbits(ends[1:] > ends[:-1], bitorder="little")
    buffers = [pa.py_buffer(part) for part in (is_present, ends, b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)


def number_array(values: np.ndarray) -> Any:
    """NaN becomes null."""
    is_present = np.packbits(values == values, bitorder="little")
    buffers = [pa.py_buffer(is_present), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def is_true(flags: Any) -> np.ndarray:
    """Null counts as false."""
    certain = pc.and_kleene(flags, pc.is_valid(flags)).cast("uint8")
    chunks = [np.from_dlpack(chunk) for chunk in certain.chunks]
    return np.concatenate([np.empty(0, np.uint8), *chunks]).astype(bool)


def check_cell_lengths(table: Any) -> None:
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_large_string(column.type):
            check_cell_length(name, pc.max(pc.binary_length(column)).as_py() or 0)
