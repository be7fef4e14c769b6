"""Parquet, Feather and Arrow streams, whose columns carry their own types."""

from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tabmkit.io.cells import with_pandas_types
from tabmkit.io.files.arrays import number_array
from tabmkit.io.files.sources import Source, damage_explained
from tabmkit.io.names import check_unique, check_width

_BATCH_CELLS = 2_000_000


def read_columnar(source: Source) -> Generator[Any, None, None]:
    with pa.OSFile(str(source.path)) as file:
        with damage_explained(source.label, source.format.title()):
            schema, batches = (_parquet if source.format == "parquet" else _feather)(file)
        check_width(len(schema))
        check_unique(schema.names)
        # pandas saves an index that has no name, and so no meaning, as such a column.
        names = [name for name in schema.names if not name.startswith("__index_level_")]
        table, index = None, _named_range(schema)
        with damage_explained(source.label, source.format.title()):
            for batch in batches:
                table = with_pandas_types(pa.Table.from_batches([batch]).select(names))
                if index and index["name"] not in names:
                    values = index["start"] + index["step"] * np.arange(len(table))
                    table = table.append_column(index["name"], number_array(values))
                    index["start"] += index["step"] * len(table)
                size = _batch_rows(schema)
                for start in range(0, max(table.num_rows, 1), size):
                    yield table.slice(start, size)
        if table is None:
            yield with_pandas_types(pa.Table.from_batches([], schema).select(names))


def _named_range(schema: Any) -> dict[str, Any] | None:
    """pandas saves an evenly spaced index as a note, and not as a column."""
    indexes = (schema.pandas_metadata or {}).get("index_columns", ())
    return next((i for i in indexes if isinstance(i, dict) and isinstance(i["name"], str)), None)


def _batch_rows(schema: Any) -> int:
    return max(256, _BATCH_CELLS // max(len(schema), 16))


def _parquet(file: Any) -> tuple[Any, Iterator[Any]]:
    import pyarrow.parquet

    # In nanoseconds, Spark's timestamps would wrap round before 1677 and after 2262.
    reader = pyarrow.parquet.ParquetFile(
        file, pre_buffer=False, buffer_size=1 << 16, coerce_int96_timestamp_unit="us"
    )
    return reader.schema_arrow, reader.iter_batches(_batch_rows(reader.schema_arrow))


def _feather(file: Any) -> tuple[Any, Iterator[Any]]:
    try:
        return _open_feather(file)
    except TypeError:
        # Once pandas has taught Arrow its types, Arrow fails on a category of them, as pd.cut
        # gives. Without them it reads such a column, and `with_pandas_types` does the rest.
        import pandas as pd

        kinds = [
            pa.array(pd.array([], kind)).type for kind in ("interval[int64, right]", "period[D]")
        ]
        for kind in kinds:
            pa.unregister_extension_type(kind.extension_name)
        try:
            return _open_feather(file)
        finally:
            for kind in kinds:
                pa.register_extension_type(kind)


def _open_feather(file: Any) -> tuple[Any, Iterator[Any]]:
    file.seek(0)
    is_stream = file.read(6) != b"ARROW1"
    file.seek(0)
    if is_stream:
        stream = pa.ipc.open_stream(file)
        return stream.schema, iter(stream)
    reader = pa.ipc.open_file(file)
    return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
