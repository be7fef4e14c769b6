"""Fills the pages' templates."""

import math
from os import PathLike
from typing import Any

import pandas as pd

from tabmkit.atomic import atomic_path, write_text
from tabmkit.diagnostics.page import figures
from tabmkit.diagnostics.page.evidence import describe_columns, describe_errors
from tabmkit.pages.canvas import import_extra
from tabmkit.pages.templates import load_template
from tabmkit.runtime import Predictor
from tabmkit.runtime.drift import Comparison
from tabmkit.runtime.scores import Scored

MOST_DRIFT_PANELS = 12


def write_page(
    predictor: Predictor, path: str | PathLike[str], scored: Scored | None = None
) -> None:
    """Writes a page about the model and about how it does on the `scored` rows."""
    # A missing extra or folder is reported before the slow part.
    template = _template("page.html")
    import_extra("matplotlib")
    with atomic_path(path) as temporary:
        data = scored and describe_errors(scored) | describe_columns(scored)
        page = template.render(_describe_model(predictor), scored=scored, data=data)
        temporary.write_text(page, encoding="utf-8", errors="backslashreplace")


def render_evaluation(scored: Scored) -> str:
    return _template("evaluation.html").render(scored=scored, data=describe_errors(scored))


def write_drift_page(
    frame: pd.DataFrame, compared: list[Comparison], n_rows: int, path: str | PathLike[str]
) -> None:
    by_name, drifted = {each.column.name: each for each in compared}, frame.index[frame["drifted"]]
    panels = [(name, by_name[name].bars()) for name in drifted[:MOST_DRIFT_PANELS]]
    page = _template("drift.html").render(frame.attrs, frame=frame, panels=panels, n_rows=n_rows)
    write_text(path, page)


def _template(name: str) -> Any:
    filters = {"number": _number, "count": "{:,}".format, "percent": _percent, "setting": _setting}
    return load_template(__package__, name, **filters)


def _describe_model(predictor: Predictor) -> dict[str, Any]:
    metadata = predictor.metadata
    report, config = metadata.get("fit_report", {}), metadata.get("config", {})
    history = metadata.get("history", [])
    curves = figures.learning_curves(history, report["direction"]) if history and report else None
    return {
        "model": predictor,
        "preset": metadata.get("params", {}).get("preset"),
        "report": report,
        "config": config,
        "curves": curves,
        "n_trained": len({record["network"] for record in history}),
        "is_pruned": "pruned_from" in report,
    }


def _setting(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{name} {_setting(each)}" for name, each in value.items()]
    if isinstance(value, list | tuple):
        return ", ".join(map(_setting, value)) or "none"
    if isinstance(value, bool | None):
        return {True: "yes", False: "no", None: "none"}[value]
    return _number(value) if isinstance(value, float) else str(value)


def _number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "n/a"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value + 0.0:.4g}"


def _percent(share: float) -> str:
    return "n/a" if math.isnan(share) else f"{share:.1%}"
