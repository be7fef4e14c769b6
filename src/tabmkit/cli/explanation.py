"""`tabmkit explain`, which like `predict` loads neither torch nor scikit-learn."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from tabmkit.cli.files import TableFile, load_predictor
from tabmkit.cli.options import AsJson, Model
from tabmkit.cli.prediction import (
    MAX_OUTPUT_CELLS,
    OutputTable,
    as_records,
    split_batches,
    with_kept,
)
from tabmkit.cli.printing import aligned, counted, number, show, show_json, tell
from tabmkit.cli.summary import MAX_COLUMN_LINES, labels

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from tabmkit.runtime import Predictor
    from tabmkit.tables import TypedTable

# Finding the sampling error doubles a row's cost, so only the first rows pay for it.
ROWS_FOR_ERROR = 20


@dataclass(frozen=True)
class Asked:
    """Which reasons the rows get."""

    top: Annotated[int, Option(metavar="N", min=1, help="How many reasons a row gets.")] = 3
    sign: Annotated[
        int | None,
        Option(metavar="+1|-1", help="Give only reasons that raise, or lower, the prediction."),
    ] = None
    group: Annotated[
        list[str] | None,
        Option(metavar="NAME=A,B", help="Count these columns as one reason. May be repeated."),
    ] = None
    explained: Annotated[
        str | None,
        Option("--class", "--target", metavar="NAME", help="The class, target or quantile."),
    ] = None
    permutations: Annotated[
        int | None,
        Option(metavar="N", help="Give Shapley values, which is slower. An even number of orders."),
    ] = None


def explain(
    model: Model,
    table: TableFile,
    to: OutputTable,
    asked: Asked,
    background: Annotated[
        str | None,
        Option(metavar="DATA", help="Compare with these rows, not with those of training."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Give each row's top reasons, and each column's importance over all rows.

    A reason's effect is how far its column moves the row's prediction from the mean prediction.
    """
    to.check(model, background, *table.source)
    predictor = load_predictor(model)
    if background is not None:
        predictor = predictor.with_background(table.at(background).whole())
    reasons, has_file = _Reasons(predictor, asked), to.output not in (None, "-")
    size = max(1, MAX_OUTPUT_CELLS // (len(reasons.names) * len(predictor.explainer.base)))
    rows = {}
    with closing(table.batches()) as batches:
        results = (reasons.of(batch, to.keep) for batch in split_batches(size, batches))
        if as_json and not has_file:
            rows["rows"] = [record for result in results for record in as_records(result)]
        else:
            to.write(results)
    if as_json:
        show_json(reasons.overall() | rows)
    elif has_file:
        show([*_lines(reasons.overall()), "", f"Saved {to.output}"])
    else:
        for line in ["", *_lines(reasons.overall())]:
            tell(line)


class _Reasons:
    """Explains batch after batch, and keeps the sums behind the importances."""

    def __init__(self, predictor: "Predictor", asked: Asked) -> None:
        from tabmkit.runtime.explanation import find_output
        from tabmkit.runtime.shapley import Shapley

        self.predictor, self.explainer = predictor, predictor.explainer
        n_orders, explained = asked.permutations, asked.explained
        self.shapley = None if n_orders is None else Shapley(self.explainer, n_orders)
        self.top, self.sign = min(asked.top, max(len(predictor.schema.used), 1)), asked.sign
        self.names = [column.name for column in predictor.schema.columns]
        self.groups: dict[str, list[str]] = {}
        for given in asked.group or []:
            name, _, listed = given.partition("=")
            if not (name and listed):
                raise ValueError(f"Write --group as NAME=COLUMN,COLUMN, not as {given!r}.")
            members = [listed] if listed in self.names else listed.split(",")
            self.groups.setdefault(name.strip(), []).extend(members)
        # A row gets a line for each of these. None is its likeliest class.
        self.outputs: list[int | None] = [*range(len(self.explainer.base))]
        if explained is not None or predictor.target.n_classes or predictor.predicts_scalars:
            self.outputs = [find_output(predictor, explained)]
        self.n_rows, self.totals = 0, Counter[str]()
        self.error: float | None = None

    def of(self, batch: "pa.Table", keep: list[str] | None) -> dict[str, Any]:
        """A line for each row's explained output, with its largest effects first."""
        import numpy as np

        from tabmkit.runtime.explanation import Explanation

        table = self.predictor.schema.read(batch)
        prediction = self.predictor.explained_output(table)
        rows = np.arange(len(table)).repeat(len(self.outputs))
        outputs = np.tile([output or 0 for output in self.outputs], len(table))
        outputs = prediction.argmax(axis=1) if None in self.outputs else outputs
        effects, base = self._effects(table, rows, outputs)
        why = Explanation(effects, base, self.names, self._cells(batch)[rows], outputs)
        columns = {"row": self.n_rows + rows + 1} | self._predicted(prediction, rows, outputs)
        columns["base"] = base
        for name, values in why.ranked(self.top, self.sign, self.groups).items():
            is_text = values.dtype == object
            texts = ["" if cell is None else str(cell) for cell in values] if is_text else None
            columns[name] = np.array(texts, object) if is_text else np.nan_to_num(values)
        names, effects, _ = why.grouped(self.groups)
        self.n_rows += len(table)
        self.totals.update(dict(zip(names, np.abs(effects).sum(axis=0).tolist(), strict=True)))
        return with_kept(batch.take(rows) if keep else batch, keep, columns)

    def overall(self) -> dict[str, Any]:
        n_lines = max(self.n_rows * len(self.outputs), 1)
        shown = {*self.groups, *(column.name for column in self.predictor.schema.used)}
        return {
            "n_rows": self.n_rows,
            "n_background_rows": len(self.explainer.weights),
            "is_exact": self.shapley is not None and self.shapley.is_exact,
            "standard_error": self.shapley and (self.error or 0.0),
            "importances": {
                name: total / n_lines for name, total in self.totals.most_common() if name in shown
            },
        }

    def _effects(
        self, table: "TypedTable", rows: "np.ndarray", outputs: "np.ndarray"
    ) -> tuple["np.ndarray", "np.ndarray"]:
        """Each line's effects (lines, columns) and base."""
        import numpy as np

        from tabmkit.runtime.rescale import quick_reasons

        if self.shapley is None:
            found = [quick_reasons(self.explainer, table, output) for output in self.outputs]
            effects, base, _ = (np.stack(each, axis=1) for each in zip(*found, strict=True))
            return effects.reshape(len(rows), len(self.names)), base.ravel()
        if self.error is None and len(table) and not self.shapley.is_exact:
            first = self.shapley.explain(table.take(slice(ROWS_FOR_ERROR)), with_errors=True)
            lines = rows < ROWS_FOR_ERROR
            errors = first[rows[lines], :, outputs[lines], 1][:, self.explainer.is_used]
            self.error = float(np.sqrt(np.square(errors).mean()))
        values = self.shapley.explain(table, progress=None)
        return values[rows, :, outputs, 0], self.explainer.base[outputs]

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
            chosen = choose_labels(prediction, model.decision_threshold)[rows, outputs]
            target = np.array(model.target.names)[outputs]
            return {"target": target, "prediction": chosen, "probability": numbers}
        kind, names = "quantile" if model.quantiles else "target", model.output_names
        return ({kind: names[outputs]} if len(names) > 1 else {}) | {"prediction": numbers}

    def _cells(self, batch: "pa.Table") -> "np.ndarray":
        """As the file has them, (rows, columns)."""
        import numpy as np

        from tabmkit.io.frames import as_frame

        cells = np.full((batch.num_rows, len(self.names)), None)
        positions = self.predictor.schema.positions(as_frame(batch))
        for at, position in zip(np.flatnonzero(self.explainer.is_used), positions, strict=True):
            cells[:, at] = np.fromiter(batch.column(position).to_pylist(), object)
        return cells


def _lines(overall: dict[str, Any]) -> list[str]:
    importances = [(name, number(mean)) for name, mean in overall["importances"].items()]
    lines = aligned([("Column", "Mean size of its effect"), *importances[:MAX_COLUMN_LINES]])
    if len(importances) > MAX_COLUMN_LINES:
        lines.append(f"and {len(importances) - MAX_COLUMN_LINES:,} more; --json lists them all.")
    rows = counted(overall["n_rows"], "row")
    if (error := overall["standard_error"]) is None:
        return [*lines, "", f"Explained {rows}."]
    sampled = f"sampled, with a standard error of about {number(error)}"
    method = "exact" if overall["is_exact"] else sampled
    return [*lines, "", f"Explained {rows}. The Shapley values are {method}."]
