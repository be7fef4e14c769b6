"""`tabmkit evaluate` and `drift`."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tabmkit.cli.files import TableFile, check_output, labelled, load_predictor
from tabmkit.cli.options import AsJson, Model, TargetColumns, Threshold
from tabmkit.cli.printing import aligned, counted, number, show, show_json, tell
from tabmkit.cli.summary import BETTER, decision_rule, labels

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from tabmkit.runtime import Predictor
    from tabmkit.runtime.scores import Scored

# With more classes the matrix is too wide for a terminal, and its largest mistakes are listed.
MAX_MATRIX_CLASSES = 12
SAMPLED_ROWS = 100_000

Page = Annotated[
    str | None, Option("--output", "-o", metavar="PAGE", help="Also write an HTML page.")
]


def evaluate(
    model: Model,
    table: TableFile,
    target: TargetColumns = None,
    as_json: AsJson = False,
    threshold: Threshold = None,
    by: Annotated[
        str | None, Option(metavar="COLUMN", help="Also score each level of this column.")
    ] = None,
    output: Page = None,
) -> None:
    """Score a model on labelled rows, beside a trivial baseline."""
    check_output(output, ".html", model, *table.source)
    predictor = load_predictor(model, threshold)
    scored = score(predictor, table, target, by)
    scores, n_rows, confusion = scored.metrics, scored.totals.n_rows, scored.totals.confusion
    if output is not None:
        from tabmkit.diagnostics.page.writing import write_page

        write_page(predictor, output, scored)
        tell(f"Saved {output}")
    if as_json:
        result = {"task": predictor.target.task, "n_rows": n_rows, "metrics": scores}
        if confusion is not None:
            result["confusion"] = {"classes": labels(predictor), "counts": confusion.tolist()}
        if predictor.target.n_choices:
            result["decision_threshold"] = predictor.decision_threshold
        show_json(result | ({"by_level": scored.levels} if by else {}))
        return
    rows = [
        (
            name,
            *(number(each[key]) for key in ("score", "baseline", "low", "high")),
            BETTER[each["direction"]],
        )
        for name, each in scores.items()
    ]
    note = f"{counted(n_rows, 'row')}. The baseline always predicts {predictor.objective.baseline}"
    heads = ("Metric", "Model", "Baseline", "95% from", "to", "")
    show([*aligned([heads, *rows]), "", f"{note} of training."])
    if by:
        rows = [
            (level, f"{each['rows']:,}", *(number(each[name]) for name in scores))
            for level, each in scored.levels.items()
        ]
        show(["", *aligned([(str(scored.by), "Rows", *scores), *rows])])
    if confusion is not None:
        show(["", *_confusion_lines([str(label) for label in labels(predictor)], confusion)])
    if predictor.decision_threshold is not None:
        show(["", f"The model predicts {decision_rule(predictor)}."])


def _confusion_lines(names: list[str], counts: "np.ndarray") -> list[str]:
    if len(names) <= MAX_MATRIX_CLASSES:
        rows = [(name, *map("{:,}".format, row)) for name, row in zip(names, counts, strict=True)]
        return aligned([("True \\ predicted", *names), *rows])
    mistakes = [pair for pair in zip(*counts.nonzero(), strict=True) if pair[0] != pair[1]]
    largest = sorted(mistakes, key=lambda pair: -counts[pair])[:MAX_MATRIX_CLASSES]
    rows = [(names[true], names[chosen], f"{counts[true, chosen]:,}") for true, chosen in largest]
    heading = "The commonest mistakes; --json gives the whole confusion matrix."
    return [heading, *aligned([("True", "Predicted", "Rows"), *rows])]


def score(
    predictor: "Predictor", table: TableFile, target: list[str] | None, by: str | None = None
) -> "Scored":
    """The scores are of all rows. A sample gives their intervals, the levels and the plots."""
    from tabmkit.io.names import find_column
    from tabmkit.runtime.scores import Scored, Totals

    totals = Totals(predictor)

    def add(batch: "pa.Table") -> None:
        X, y = labelled(batch, predictor, target)
        totals.add(predictor.target.read(y), predictor.explained_output(predictor.schema.read(X)))

    sample, _ = _sample(table, add)
    X, y = labelled(sample, predictor, target)
    levels = by and sample.select([find_column(by, sample.column_names)])
    return Scored(predictor, X, y, levels, totals)


def drift(
    model: Model,
    table: TableFile,
    output: Page = None,
    reference: Annotated[
        str | None, Option(metavar="DATA", help="Compare with these rows, not with training's.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compare new rows with those of training, column by column."""
    from tabmkit.runtime.drift import compare, drift_frame

    check_output(output, ".html", model, reference, *table.source)
    predictor = load_predictor(model)
    read = partial(predictor.schema.read, warn=False)
    old = reference and _sample(table.at(reference), read)[0]
    profile = predictor.profile_of(old)
    sample, n_rows = _sample(table, read)
    frame = drift_frame(predictor, profile, new := read(sample))
    if output is not None:
        from tabmkit.diagnostics.page.writing import write_drift_page

        write_drift_page(frame, [*compare(predictor, profile, new)], n_rows, output)
        tell(f"Saved {output}")
    if as_json:
        columns = frame.reset_index().to_dict("records")
        show_json({"n_rows": n_rows, "columns": columns} | frame.attrs)
        return
    rows = [
        (row.Index, number(row.effect), row.finding) for row in frame.itertuples() if row.drifted
    ]
    shift = frame.attrs["prediction"]
    show([*aligned([("Column", "Effect", "Finding"), *rows]), ""] * bool(rows))
    show(
        [
            f"{counted(n_rows, 'row')}. Drift in {len(rows):,} of {counted(len(frame), 'column')}.",
            f"The mean prediction for {shift['output']!r} is {number(shift['mean'])}, against "
            f"{number(shift['mean_in_training'])} in training"
            + (", which chance does not explain." if shift["drifted"] else "."),
        ]
    )


def _sample(table: TableFile, read: Callable[["pa.Table"], Any]) -> tuple["pa.Table", int]:
    """Some rows, and the number of all. Every batch is `read`, so no bad cell goes unnoticed."""
    from tabmkit.tables.sampling import Sampler

    sampler = Sampler(None, SAMPLED_ROWS)
    with closing(table.batches()) as batches:
        for batch in batches:
            read(batch)
            sampler.add(batch)
    return sampler.sample(with_every_class=False)[0], sampler.n_rows
