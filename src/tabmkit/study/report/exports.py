"""A table as cells for the page, as CSV and as LaTeX. A name is only ever text in them."""

import csv
import io
import math
import re
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import pandas as pd

from tabmkit.io.files.writing import without_formula

# Control characters, and what else XML forbids or what reverses the text that follows.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_LATEX = str.maketrans(
    {
        **{each: f"\\{each}" for each in "#$%&_{}"},
        # In braces, "--" and "''" form no ligature, and "[" or "*" after a row is no argument.
        **{each: f"{{{each}}}" for each in "[]*`'"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"{\ttfamily\char34}",
        "“": "{``}",
        "”": "{''}",
        "±": r"$\pm$",
        "†": r"\dag{}",
        "‡": r"\ddag{}",
    }
)


@dataclass
class Table:
    name: str
    title: str
    frame: pd.DataFrame
    # One format for all its floats, or one for each column that needs another than the usual.
    formats: str | dict[str, str] = ".2f"
    is_open: bool = False
    # For a table of scores as text, such as "1.5 ± 0.2": which of them are bold on the page.
    is_best: pd.DataFrame | None = None

    @property
    def header(self) -> list[str]:
        return [*map(str, self.frame.index.names), *self.frame.columns]

    @property
    def are_numbers(self) -> list[bool]:
        are_numeric = map(pd.api.types.is_numeric_dtype, self.frame.dtypes)
        is_scores = self.is_best is not None
        return [False] * self.frame.index.nlevels + [is_scores or each for each in are_numeric]

    def is_bold(self, row: int, column: int) -> bool:
        column -= self.frame.index.nlevels
        return self.is_best is not None and column >= 0 and self.is_best.iat[row, column]

    def rows(self) -> list[tuple[Any, ...]]:
        return list(self.frame.reset_index(allow_duplicates=True).itertuples(False, None))

    def shown_rows(self) -> list[list[str]]:
        formats = [
            self.formats if isinstance(self.formats, str) else self.formats.get(name, ".2f")
            for name in self.header
        ]
        return [list(map(_shown, row, formats)) for row in self.rows()]

    def csv(self) -> str:
        buffer = io.StringIO()
        # Unquoted, "a;=1+1" would be two cells where a spreadsheet splits at semicolons.
        writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(_inert, row) for row in [self.header, *self.rows()])
        return buffer.getvalue()

    def latex(self) -> str:
        header, *rows = (
            " & ".join(map(latex_text, row)) + r" \\" for row in [self.header, *self.shown_rows()]
        )
        columns = "".join("r" if is_number else "l" for is_number in self.are_numbers)
        lines = [r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{columns}}}", r"\toprule"]
        return "\n".join([*lines, header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", ""])


def visible(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text)


def _shown(cell: Any, number_format: str) -> str:
    if isinstance(cell, Integral) or not isinstance(cell, Real):
        return str(cell)
    if math.isnan(cell):
        return ""
    return (
        "too many" if math.isinf(cell) else format(cell, re.sub(r"^\+?", r"\g<0>z", number_format))
    )


def _inert(cell: Any) -> Any:
    return "" if pd.isna(cell) else without_formula(cell)


def latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", visible(text).translate(_LATEX))
