"""How releases 0.1.0 and 0.2.0 may have read a file, so that the studies they began can go on."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, product

import numpy as np
import pandas as pd

from tabmkit.io.date_text import are_plainly_recent, are_year_spans, read_date, short_years
from tabmkit.io.files.reading import TableFiles
from tabmkit.io.number_text import are_labels, currencies_in, read_number
from tabmkit.io.spelling import (
    MISSING_WORDS,
    NO_SPELLING,
    SPELLING_KEY,
    Spelling,
    Unreadable,
    fold,
    load_spellings,
)

# Each costs a checksum of the table.
MOST_READINGS = 64


def earlier_readings(files: TableFiles, frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Variants of today's `frame`, the likeliest first. Only a checksum can tell the right one."""
    table = files.frame(list(files.batches()), as_written=list(frame))
    spellings = load_spellings(frame.attrs.get(SPELLING_KEY))
    were_typed, were_text = {}, {}
    for name, written in table.items():
        if pd.api.types.infer_dtype(written) != "string" or frame[name].dtype.kind == "b":
            continue
        if frame[name].dtype.kind == "O":
            if (typed := _typed(frame[name], spellings.get(name, NO_SPELLING))) is not None:
                were_typed[name] = typed, frame[name]
        # They knew fewer currencies, and only the English names of months.
        elif written[frame[name].notna()].str.contains("[a-zA-Z]|[^ -~]").any():
            is_gap = written.map(fold, na_action="ignore").isin(MISSING_WORDS)
            were_text[name] = frame[name], written.str.strip().mask(is_gap)
    choices = were_typed | were_text
    for columns in islice(product(*choices.values()), MOST_READINGS):
        earlier = frame.copy(deep=False)
        for name, column in zip(choices, columns, strict=True):
            earlier[name] = column
        yield earlier


def _typed(column: pd.Series, spelling: Spelling) -> pd.Series | None:
    """What they made of years such as 2011-12, two-digit years and mixed currencies."""
    texts = list(column.dropna().unique())
    with suppress(Unreadable):
        if are_labels(texts) or len(currencies_in(texts)) > 1:
            return column.map({text: read_number(text, spelling.decimal) for text in texts})
        if are_year_spans(texts) or not are_plainly_recent(short_years(texts)):
            moments = {t: np.datetime64(read_date(t, spelling.day_first), "us") for t in texts}
            return column.map(moments).astype("datetime64[us]")
    return None
