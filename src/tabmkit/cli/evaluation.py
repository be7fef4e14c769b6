"""`tabmkit evaluate`."""

import warnings
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from tabmkit.cli.files import TableFile, load_predictor
from tabmkit.cli.options import AsJson, Data, DayFirst, DecimalMark, Encoding, Model, TruthColumns
from tabmkit.cli.printing import aligned, counted, number, show, show_json
from tabmkit.cli.summary import BETTER, baseline_name

if TYPE_CHECKING:
    from tabmkit.metrics import Metric
    from tabmkit.runtime import Predictor


def evaluate(
    model: Model,
    data: Data,
    target: TruthColumns = None,
    as_json: AsJson = False,
    encoding: Encoding = None,
    decimal: DecimalMark = None,
    day_first: DayFirst = None,
) -> None:
    """Score a model on labelled rows, beside a trivial baseline."""
    predictor = load_predictor(model)
    table = TableFile(data, encoding, decimal, day_first)
    scores, n_rows = _scores(predictor, table.labelled_batches(predictor, target))
    if as_json:
        show_json({"task": predictor.target.task, "n_rows": n_rows, "metrics": scores})
        return
    rows = [
        (name, number(each["score"]), number(each["baseline"]), BETTER[each["direction"]])
        for name, each in scores.items()
    ]
    note = f"{counted(n_rows, 'row')}. The baseline always predicts {baseline_name(predictor)}"
    show([*aligned([("Metric", "Model", "Baseline", ""), *rows]), "", f"{note} of training."])


def _scores(
    predictor: "Predictor", batches: Iterable[tuple[Any, Any]]
) -> tuple[dict[str, dict[str, Any]], int]:
    import numpy as np

    from tabmkit.running_scores import RunningScores

    metrics = _metrics(predictor)
    own, baseline = RunningScores(metrics), RunningScores(metrics)
    predict = predictor.predict if predictor.target.classes is None else predictor.predict_proba
    trivial = predictor.metadata.get("fit_report", {}).get("baseline_prediction")
    for X, y in batches:
        truth = predictor.target.read(y)
        prediction = predict(X).reshape(len(truth), -1)
        own.add(truth, prediction)
        if trivial is not None:
            baseline.add(truth, np.broadcast_to(trivial, prediction.shape))
    if own.is_sampled:
        warnings.warn("With this many rows, roc_auc is that of a sample of them.", stacklevel=1)
    scores = {
        metric.name: {
            "score": own.score(metric),
            "baseline": None if trivial is None else baseline.score(metric),
            "direction": metric.direction,
        }
        for metric in metrics
    }
    return scores, own.n_rows


def _metrics(predictor: "Predictor") -> list["Metric"]:
    from tabmkit.metrics import METRICS, Metric, pinball

    task, quantiles = predictor.target.task, predictor.quantiles
    usual = [metric for metric in METRICS.values() if metric.task == task]
    if not quantiles:
        return usual
    own = Metric("pinball", "min", task, partial(pinball, quantiles=quantiles))
    return [own, *usual] if len(quantiles) == 1 else [own]
