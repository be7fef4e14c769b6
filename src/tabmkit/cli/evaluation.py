"""`tabmkit evaluate`."""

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
    X, y = TableFile(data, encoding, decimal, day_first).labelled(predictor, target)
    scores = _scores(predictor, X, y)
    if as_json:
        show_json({"task": predictor.target.task, "n_rows": len(y), "metrics": scores})
        return
    rows = [
        (name, number(each["score"]), number(each["baseline"]), BETTER[each["direction"]])
        for name, each in scores.items()
    ]
    note = f"{counted(len(y), 'row')}. The baseline always predicts {baseline_name(predictor)}"
    show([*aligned([("Metric", "Model", "Baseline", ""), *rows]), "", f"{note} of training."])


def _scores(predictor: "Predictor", X: Any, y: Any) -> dict[str, dict[str, Any]]:
    import numpy as np

    truth = predictor.target.read(y)
    predict = predictor.predict if predictor.target.classes is None else predictor.predict_proba
    prediction = predict(X).reshape(len(truth), -1)
    trivial = predictor.metadata.get("fit_report", {}).get("baseline_prediction")
    baseline = None if trivial is None else np.broadcast_to(trivial, prediction.shape)
    return {
        metric.name: {
            "score": metric(truth, prediction),
            "baseline": None if baseline is None else metric(truth, baseline),
            "direction": metric.direction,
        }
        for metric in _metrics(predictor)
    }


def _metrics(predictor: "Predictor") -> list["Metric"]:
    from tabmkit.metrics import METRICS, Metric, pinball

    task, quantiles = predictor.target.task, predictor.quantiles
    usual = [metric for metric in METRICS.values() if metric.task == task]
    if not quantiles:
        return usual
    own = Metric("pinball", "min", task, partial(pinball, quantiles=quantiles))
    return [own, *usual] if len(quantiles) == 1 else [own]
