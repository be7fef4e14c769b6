"""Tables in files: reading them whole or in batches, and writing them."""

from tabmkit.tables.files.reading import read_batches, read_table
from tabmkit.tables.files.writing import check_destination, write_batches

__all__ = ["check_destination", "read_batches", "read_table", "write_batches"]
