"""Take a study table's columns by name, each as text or as numbers.

`read_table` would guess each column's type, and so turn a model named "1e3" into 1000 and a
dataset named "NA" into a gap. Here a file's cells stay text until their column is asked for.
"""

import os
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from tabmkit.io.files.reading import read_batches
from tabmkit.io.names import listing, shown
from tabmkit.io.number_text import read_number
from tabmkit.io.spelling import (
    SPELLING_KEY,
    Ambiguous,
    Spelling,
    Unreadable,
    fold,
    is_null,
    load_spellings,
)

TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame


class Columns:
    def __init__(
        self,
        source: TableSource,
        label: str,
        encoding: str | None = None,
        decimal: str | None = None,
    ) -> None:
        self.label = label
        if isinstance(source, pd.DataFrame):
            is_indexed = any(name and name not in source for name in source.index.names)
            self.frame = source.reset_index(drop=not is_indexed)
            spellings = source.attrs.get(SPELLING_KEY)
        elif isinstance(source, str | os.PathLike):
            table = pa.concat_tables(read_batches(source, encoding=encoding, decimal=decimal))
            self.frame = table.to_pandas(ignore_metadata=True)
            spellings = (table.schema.metadata or {}).get(SPELLING_KEY.encode())
        else:
            raise TypeError(f"Give {label} as a path or a pandas frame, not {type(source)}.")
        self._spellings = load_spellings(spellings)

    def find(self, *names: str) -> str | None:
        """The header of the first of `names` that is there, however it is capitalised or spaced."""
        for name in names:
            found = [each for each in self.frame.columns if as_key(str(each)) == name]
            if len(found) > 1:
                raise ValueError(f"Columns {listing(found)} of {self.label} are alike. Keep one.")
            if found:
                return found[0]
        return None

    def require(self, *names: str, remedy: str) -> None:
        if self.find(*names) is None:
            raise ValueError(
                f"There is no column {names[0]!r} in {self.label}, only "
                f"{listing(list(self.frame.columns))}. {remedy}"
            )

    def text(self, *names: str, read: Callable[[str], str] = str) -> pd.Series:
        """Empty where missing. `read` is given every other cell, without the spaces around it."""
        header = self.find(*names)
        if header is None:
            return pd.Series("", self.frame.index, object)
        return self._converted(header, lambda cell: (text := as_text(cell)) and read(text), object)

    def names(self, *names: str) -> pd.Series:
        """Text that every row must have."""
        text = self.text(*names)
        if (text == "").any():
            raise ValueError(
                f"Data row {(text == '').argmax() + 1} of {self.label} has no {names[0]}. Fill it "
                "in on every row."
            )
        return text

    def numbers(self, *names: str) -> pd.Series:
        header = self.find(*names)
        if header is None:
            return pd.Series(np.nan, self.frame.index)
        if pd.api.types.is_numeric_dtype(self.frame[header]):
            return self.frame[header].astype(float)
        decimal = self._spellings.get(header, Spelling()).decimal
        return self._converted(header, lambda cell: read_number(cell, decimal), float)

    def _converted(self, header: str, convert: Callable[[Any], Any], kind: type) -> pd.Series:
        codes, cells = pd.factorize(self.frame[header], use_na_sentinel=False)
        values = []
        for code, cell in enumerate(cells):
            try:
                values.append(convert(cell))
            except ValueError as error:
                place = (
                    f"Column {header!r} of {self.label}, data row {np.argmax(codes == code) + 1}"
                )
                raise ValueError(f"{place}: {_explained(error)}") from None
        return pd.Series(np.array(values, kind)[codes], dtype=kind)


def as_key(text: str) -> str:
    """ "Val score", "val-score" and "valScore" all give "val_score"."""
    key = fold(re.sub("(?<=[a-z]{2})(?=[A-Z][a-z])", " ", text))
    return re.sub("[ _.-]+", "_", key)


def as_text(cell: Any) -> str:
    if is_null(cell):
        return ""
    # A gap turns a column of whole numbers into floats.
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()


def _explained(error: ValueError) -> str:
    if isinstance(error, Ambiguous):
        return f"{shown(error.value)} {error.problem}. Correct it, or name the mark with --decimal."
    if isinstance(error, Unreadable):
        return f"{shown(error.value)} {error.problem}. Write one number, or leave the cell empty."
    return str(error)
