"""What each column is: the schema, the target and the splits. Importing it loads only NumPy."""

from tabmkit.tables.kinds.base import Column
from tabmkit.tables.leaks import warn_of_leaks
from tabmkit.tables.schema import Schema, infer_schema
from tabmkit.tables.splits import fold_splits, holdout_split
from tabmkit.tables.target import Target, infer_target, infer_task
from tabmkit.tables.typed import UNSEEN, TypedTable

__all__ = [
    "UNSEEN",
    "Column",
    "Schema",
    "Target",
    "TypedTable",
    "fold_splits",
    "holdout_split",
    "infer_schema",
    "infer_target",
    "infer_task",
    "warn_of_leaks",
]
