"""The kinds of column. A new kind is a file here, and its entries in the lists of `schema.py`."""
