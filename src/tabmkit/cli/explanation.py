"""`tabmkit explain`, which like `predict` loads neither torch nor scikit-learn."""

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tabmkit.cli.files import TableFile, check_writable, load_predictor
from tabmkit.cli.options import AsJson, Data, DayFirst, DecimalMark, Encoding, Model
from tabmkit.cli.prediction import (
    MAX_OUTPUT_CELLS,
    EscapeFormulas,
    Kept,
    OutputTable,
    split_batches,
    with_kept,
    write_results,
)
from tabmkit.cli.printing import aligned, counted, number, show, show_json, tell
from tabmkit.cli.summary import MAX_COLUMN_LINES, labels

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from tabmkit.runtime import Predictor

# Finding the sampling error doubles a row's cost, so only the first rows pay for it.
ROWS_FOR_ERROR = 20


def explain(
    model: Model,
    data: Data,
    top: Annotated[int, Option(metavar="N", min=1, help="How many reasons a row gets.")] = 3,
    output: OutputTable = None,
    keep: Kept = None,
    background: Annotated[
        str | None,
        Option(metavar="DATA", help="Compare with these rows, not with those in the model."),
    ] = None,
    permutations: Annotated[
        int, Option(metavar="N", help="An even number. More is slower, with less sampling error.")
    ] = 2,
    as_json: AsJson = False,
    escape_formulas: EscapeFormulas = True,
    encoding: Encoding = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
) -> None:
    """Give each row's top reasons, and each column's importance over all rows.

    A reason's effect is its column's Shapley value: how far it moves the row's prediction from
    the mean prediction for the background rows.
    """
    from tabmkit.io import check_destination
    from tabmkit.io.files.several import joined

    has_file = output not in (None, "-")
    if output is not None and has_file:
        check_destination(output)
        check_writable(output, model, background, *data)
    predictor = load_predictor(model)
    if background is not None:
        given = TableFile(background, encoding, decimal, day_first)
        predictor = predictor.with_background(joined(list(given.batches())))
    reasons = _Reasons(predictor, top, permutations)
    size = max(1, MAX_OUTPUT_CELLS // (len(predictor.schema.columns) * len(reasons.base)))
    rows = {}
    with closing(TableFile(data, encoding, decimal, day_first).batches()) as batches:
        results = (reasons.of(batch, keep or []) for batch in split_batches(size, batches))
        if as_json and not has_file:
            rows["rows"] = [record for result in results for record in _records(result)]
        else:
            write_results(results, output, escape_formulas=escape_formulas)
    if as_json:
        show_json(reasons.overall() | rows)
    elif has_file:
        show([*_lines(reasons.overall()), "", f"Saved {output}"])
    else:
        for line in ["", *_lines(reasons.overall())]:
            tell(line)


class _Reasons:
    """Explains batch after batch, and keeps the sums behind the importances."""

    def __init__(self, predictor: "Predictor", top: int, n_permutations: int) -> None:
        import numpy as np

        self.predictor, self.explainer = predictor, predictor.explainer(n_permutations)
        self.used = [at for at, c in enumerate(predictor.schema.columns) if c.kind != "ignored"]
        self.top, self.base = min(top, len(self.used)), self.explainer.base
        self.n_rows, self.n_lines, self.totals = 0, 0, np.zeros(len(self.used))
        self.error: float | None = None

    def of(self, batch: "pa.Table", keep: list[str]) -> dict[str, Any]:
        """A line for each row's explained output, with its largest effects first."""
        import numpy as np

        table = self.predictor.schema.read(batch)
        prediction = self.explainer.predict(table)
        rows, outputs = self._explained(prediction)
        effects = self.explainer.explain(table)[rows, :, outputs, 0][:, self.used]
        if self.error is None and len(table) and not self.explainer.is_exact:
            first = self.explainer.explain(table.take(slice(ROWS_FOR_ERROR)), with_errors=True)
            lines = rows < ROWS_FOR_ERROR
            errors = first[rows[lines], :, outputs[lines], 1][:, self.used]
            self.error = float(np.sqrt(np.square(errors).mean()))
        order = np.argsort(-np.abs(effects), axis=1, kind="stable")
        ranked = np.take_along_axis(effects, order, axis=1)
        columns = {
            "row": self.n_rows + rows + 1,
            **self._predicted(prediction, rows, outputs),
            "base": self.base[outputs],
        }
        names = np.array([column.name for column in self.predictor.schema.used], object)
        for rank in range(self.top):
            columns[f"column_{rank + 1}"] = names[order[:, rank]]
            columns[f"value_{rank + 1}"] = self._cells(batch, rows, order[:, rank])
            columns[f"effect_{rank + 1}"] = ranked[:, rank]
        columns["other_effects"] = ranked[:, self.top :].sum(axis=1)
        self.n_rows, self.n_lines = self.n_rows + len(table), self.n_lines + len(rows)
        self.totals += np.abs(effects).sum(axis=0)
        return with_kept(batch.take(rows) if keep else batch, keep, columns)

    def overall(self) -> dict[str, Any]:
        means = (self.totals / max(self.n_lines, 1)).tolist()
        by_name = zip((column.name for column in self.predictor.schema.used), means, strict=True)
        return {
            "n_rows": self.n_rows,
            "n_background_rows": len(self.explainer.background),
            "is_exact": self.explainer.is_exact,
            "standard_error": self.error or 0.0,
            "importances": dict(sorted(by_name, key=lambda pair: -pair[1])),
        }

    def _explained(self, prediction: "np.ndarray") -> tuple["np.ndarray", "np.ndarray"]:
        """Each line's row and output: the second of two classes, the likeliest of more, or every
        target and quantile."""
        import numpy as np

        if self.predictor.target.classes is None:
            return np.divmod(np.arange(prediction.size), prediction.shape[1])
        rows = np.arange(len(prediction))
        return rows, np.ones_like(rows) if prediction.shape[1] == 2 else prediction.argmax(axis=1)

    def _predicted(
        self, prediction: "np.ndarray", rows: "np.ndarray", outputs: "np.ndarray"
    ) -> dict[str, Any]:
        import numpy as np

        from tabmkit.objectives.metrics import choose_classes, choose_labels

        model, numbers = self.predictor, prediction[rows, outputs]
        if model.target.classes is not None:
            classes = np.array(labels(model), object)
            chosen = classes[choose_classes(prediction, model.decision_threshold)]
            return {"prediction": chosen, "class": classes[outputs], "probability": numbers}
        if model.target.is_multilabel:
            chosen = choose_labels(numbers, model.decision_threshold)
            target = np.array(model.target.names)[outputs]
            return {"target": target, "prediction": chosen, "probability": numbers}
        kind, names = (
            "quantile" if model.quantiles else "target",
            model.quantiles or model.target.names,
        )
        return ({kind: np.array(names)[outputs]} if len(names) > 1 else {}) | {
            "prediction": numbers
        }

    def _cells(self, batch: "pa.Table", rows: "np.ndarray", used: "np.ndarray") -> "np.ndarray":
        """As text, since each line may show another column."""
        import numpy as np

        from tabmkit.io.frames import as_frame

        positions = self.predictor.schema.positions(as_frame(batch))
        cells = (
            batch.column(positions[at])[row].as_py() for row, at in zip(rows, used, strict=True)
        )
        return np.array(["" if cell is None else str(cell) for cell in cells], object)


def _records(columns: dict[str, Any]) -> Iterator[dict[str, Any]]:
    lists = [c.tolist() if hasattr(c, "tolist") else c.to_pylist() for c in columns.values()]
    for cells in zip(*lists, strict=True):
        plain = (c if isinstance(c, str | int | float | None) else str(c) for c in cells)
        yield dict(zip(columns, plain, strict=True))


def _lines(overall: dict[str, Any]) -> list[str]:
    importances = [(name, number(mean)) for name, mean in overall["importances"].items()]
    lines = aligned([("Column", "Mean size of its effect"), *importances[:MAX_COLUMN_LINES]])
    if len(importances) > MAX_COLUMN_LINES:
        lines.append(f"and {len(importances) - MAX_COLUMN_LINES:,} more; --json lists them all.")
    error = number(overall["standard_error"])
    method = "exact" if overall["is_exact"] else f"sampled, with a standard error of about {error}"
    against = counted(overall["n_background_rows"], "background row")
    return [
        *lines,
        "",
        f"{counted(overall['n_rows'], 'row')} against {against}. Effects are {method}.",
    ]
