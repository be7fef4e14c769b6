"""What `evaluate` returns."""

from importlib.util import find_spec
from os import PathLike

import pandas as pd

from tabmkit.diagnostics.page import writing
from tabmkit.runtime.scores import Scored


class Evaluation:
    """How a model does on labelled rows. A notebook shows its scores and curves.

    Attributes
    ----------
    scores : pandas.DataFrame
        A row for each metric: its "score", the "low" and "high" end of a 95% interval, the
        "baseline" score of a constant, and the "direction" that is better.
    by_level : pandas.DataFrame or None
        With `by`, a row for each level: its number of "rows", and each metric's score.
    """

    def __init__(self, scored: Scored) -> None:
        self._scored = scored
        self.scores = pd.DataFrame.from_dict(scored.metrics, "index").rename_axis("metric")
        by_level = pd.DataFrame.from_dict(scored.levels, "index").rename_axis(scored.by)
        self.by_level = None if scored.by is None else by_level

    def save(self, path: str | PathLike[str]) -> None:
        """Write a self-contained HTML page, which adds importances, reasons and the fit.

        Parameters
        ----------
        path : str or path-like
            Where to write. An existing file is replaced only by a complete one.
        """
        writing.write_page(self._scored.predictor, path, self._scored)

    def __repr__(self) -> str:
        return "\n\n".join(t.to_string() for t in (self.scores, self.by_level) if t is not None)

    def _repr_html_(self) -> str | None:
        """None, without the `report` extra, makes a notebook show the text."""
        has_extra = find_spec("jinja2") and find_spec("matplotlib")
        return writing.render_evaluation(self._scored) if has_extra else None
