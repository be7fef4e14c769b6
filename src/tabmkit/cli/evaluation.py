"""`tabmkit evaluate`."""

import warnings
from collections.abc import Iterable
from contextlib import closing
from typing import TYPE_CHECKING, Any

from tabmkit.cli.files import TableFile, load_predictor
from tabmkit.cli.options import (
    AsJson,
    Data,
    DayFirst,
    DecimalMark,
    Encoding,
    Model,
    TargetColumns,
    Threshold,
)
from tabmkit.cli.printing import aligned, counted, number, show, show_json
from tabmkit.cli.summary import BETTER, baseline_name, decision_rule, labels

if TYPE_CHECKING:
    import numpy as np

    from tabmkit.runtime import Predictor

# With more classes the matrix is too wide for a terminal, and its largest mistakes are listed.
MAX_MATRIX_CLASSES = 12


def evaluate(
    model: Model,
    data: Data,
    target: TargetColumns = None,
    as_json: AsJson = False,
    encoding: Encoding = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
    threshold: Threshold = None,
) -> None:
    """Score a model on labelled rows, beside a trivial baseline."""
    predictor = load_predictor(model, threshold)
    table = TableFile(data, encoding, decimal, day_first)
    with closing(table.labelled_batches(predictor, target)) as batches:
        scores, n_rows, confusion = _scores(predictor, batches)
    if as_json:
        result = {"task": predictor.target.task, "n_rows": n_rows, "metrics": scores}
        if confusion is not None:
            result["confusion"] = {"classes": labels(predictor), "counts": confusion.tolist()}
        if predictor.target.n_choices:
            result["decision_threshold"] = predictor.decision_threshold
        show_json(result)
        return
    rows = [
        (name, number(entry["score"]), number(entry["baseline"]), BETTER[entry["direction"]])
        for name, entry in scores.items()
    ]
    note = f"{counted(n_rows, 'row')}. The baseline always predicts {baseline_name(predictor)}"
    show([*aligned([("Metric", "Model", "Baseline", ""), *rows]), "", f"{note} of training."])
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


def _scores(
    predictor: "Predictor", batches: Iterable[tuple[Any, Any]]
) -> tuple[dict[str, dict[str, Any]], int, "np.ndarray | None"]:
    """The scores, the number of rows, and a classifier's confusion matrix (true, predicted)."""
    import numpy as np

    from tabmkit.objectives.metrics import choose_classes, deviances_of, metrics_for

    classes, threshold = predictor.target.classes, predictor.decision_threshold
    confusion = None if classes is None else np.zeros((len(classes),) * 2, np.int64)
    metrics = metrics_for(predictor.target.task, predictor.quantiles)
    metrics += deviances_of(predictor.metadata.get("config", {}))
    metrics = [metric.with_threshold(threshold) for metric in metrics]
    pairs = [(metric.over_batches(), metric.over_batches()) for metric in metrics]
    predict = predictor.predict_proba if predictor.target.n_choices else predictor.predict
    constant = predictor.metadata.get("fit_report", {}).get("baseline_prediction")
    for X, y in batches:
        y_true = predictor.target.read(y)
        y_pred = predict(X).reshape(len(y_true), -1)
        if confusion is not None:
            np.add.at(confusion, (y_true, choose_classes(y_pred, threshold)), 1)
        for model, baseline in pairs:
            model.add(y_true, y_pred)
            if constant is not None:
                baseline.add(y_true, np.broadcast_to(constant, y_pred.shape))
    if sampled := " and ".join(model.metric.name for model, _ in pairs if model.is_sampled):
        warnings.warn(f"With this many rows, a sample of them gives {sampled}.", stacklevel=1)
    scores = {
        model.metric.name: {
            "score": model.score(),
            "baseline": None if constant is None else baseline.score(),
            "direction": model.metric.direction,
        }
        for model, baseline in pairs
    }
    return scores, pairs[0][0].n_rows, confusion
