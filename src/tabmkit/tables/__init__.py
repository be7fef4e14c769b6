"""Files and frames -> typed columns -> arrays; targets; splits. Importing it loads only NumPy."""

from tabmkit.tables.columns import CategoryColumn, Column, DateColumn, NumberColumn
from tabmkit.tables.files import check_destination, read_batches, read_table, write_batches
from tabmkit.tables.frames import count_rows
from tabmkit.tables.leaks import warn_of_leaks
from tabmkit.tables.names import find_column
from tabmkit.tables.schema import Schema, infer_schema
from tabmkit.tables.splits import fold_splits, holdout_split
from tabmkit.tables.target import Target, infer_target, infer_task
from tabmkit.tables.typed import UNSEEN, TypedTable

__all__ = [
    "UNSEEN",
    "CategoryColumn",
    "Column",
    "DateColumn",
    "NumberColumn",
    "Schema",
    "Target",
    "TypedTable",
    "check_destination",
    "count_rows",
    "find_column",
    "fold_splits",
    "holdout_split",
    "infer_schema",
    "infer_target",
    "infer_task",
    "read_batches",
    "read_table",
    "warn_of_leaks",
    "write_batches",
]
