"""`tabmkit inspect`."""

import textwrap
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tabmkit.cli.evaluation import score
from tabmkit.cli.files import TableFile, check_output, load_predictor
from tabmkit.cli.options import AsJson, DayFirst, DecimalMark, Encoding, Model, TargetColumns
from tabmkit.cli.printing import show, show_json, tell
from tabmkit.cli.summary import assignments, labels, summary

if TYPE_CHECKING:
    from tabmkit.runtime import Predictor


def inspect(
    model: Model,
    as_json: AsJson = False,
    html: Annotated[
        str | None, Option(metavar="FILE", help="Write a self-contained page with plots.")
    ] = None,
    data: Annotated[
        str | None,
        Option(
            "--data",
            metavar="DATA",
            help="Labelled rows, for the page's scores, importances, reasons and errors.",
        ),
    ] = None,
    target: TargetColumns = None,
    encoding: Encoding = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
) -> None:
    """Show a model's columns, settings and validation score."""
    if data is not None and html is None:
        raise ValueError("--data is for the page. Add --html FILE, or use tabmkit evaluate.")
    predictor = load_predictor(model)
    if html is not None:
        check_output(html, ".html", model, data)
        from tabmkit.diagnostics.page.writing import write_page

        table = data and TableFile([data], encoding, decimal, day_first)
        write_page(predictor, html, score(predictor, table, target) if table else None)
        tell(f"Saved {html}")
    if as_json:
        show_json(_description(predictor))
    elif html is None:
        show([*summary(predictor, every_column=True), "", *_details(predictor)])


def _details(predictor: "Predictor") -> list[str]:
    kind = predictor.objective.covers_with
    state = "calibrated" if predictor.is_calibrated else "approximate until tabmkit calibrate"
    settings = " ".join(assignments(predictor.metadata.get("config", {})))
    wrapped = textwrap.wrap(f"Settings: {settings}", 100, subsequent_indent="  ")
    notes = [f"{kind.capitalize()} are {state}."] if kind else []
    notes += ["Probabilities are calibrated."] * predictor.has_calibrated_probabilities
    return notes + wrapped


def _description(predictor: "Predictor") -> dict[str, Any]:
    target, columns = predictor.target, predictor.schema.columns
    return {
        "task": target.task,
        "targets": target.names,
        "classes": None if target.classes is None else labels(predictor),
        "quantiles": predictor.quantiles,
        "columns": [{"name": c.name, "kind": c.kind, "reason": c.reason} for c in columns],
        "member_weights": predictor.member_weights.tolist(),
        "decision_threshold": predictor.decision_threshold,
        "is_calibrated": predictor.is_calibrated,
        "has_calibrated_probabilities": predictor.has_calibrated_probabilities,
        **{key: predictor.metadata.get(key) for key in ("config", "fit_report", "history")},
    }
