"""Converts typed rows for other libraries, and their outputs to probabilities or values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from scipy.special import expit, softmax
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.utils.validation import has_fit_parameter
from threadpoolctl import threadpool_limits

from tabmkit.baselines.model import FitRequest, Fitted, Model
from tabmkit.estimators.constraints import SETTINGS
from tabmkit.fitting.dataset import Sample
from tabmkit.objectives.objective import standard_scaling
from tabmkit.tables import Schema, TypedTable

# Trees work in float32, and refuse what overflows it.
MAX_VALUE = 1e30
MAX_ONE_HOT_COLUMNS = 1000  # for each feature; the rarest levels share the last one
# With a patience of None, a booster stops as its library does by default.
ROUND_CONSTRAINTS = {
    "n_estimators": SETTINGS["max_epochs"],
    "patience": [*SETTINGS["patience"], None],
}


class Rows(NamedTuple):
    X: Any
    y: np.ndarray  # (rows): indices among the classes that training has, or values
    weights: np.ndarray | None


@dataclass(frozen=True)
class Data:
    train: Rows
    validation: Rows
    n_classes: int  # 0 in regression
    n_threads: int | None
    # Of the validation rows' outputs; lower is better. None leaves the metric to the library.
    validation_error: Callable[[np.ndarray], float] | None


# Gives a picklable function from X to probabilities or values, and a report.
Train = Callable[[FitRequest, Data], tuple[Callable[[Any], np.ndarray], dict[str, Any]]]


class Columns:
    """A frame of floats and pandas categoricals in the table's order, without constant columns.

    An unseen level is missing, as are the rarest ones beyond `max_levels`.
    """

    def __init__(self, schema: Schema, train: TypedTable, max_levels: int | None) -> None:
        self.slots: list[tuple[int, pd.Index | None]] = []
        for column in schema.used:
            for slot in column.numbers:
                if len(pd.unique(train.numbers[:, slot])) > 1:
                    self.slots.append((slot, None))
            for slot in column.codes:
                codes = pd.Series(train.codes[:, slot])
                kept = codes[codes.isin(codes.value_counts().index[:max_levels])]
                if codes.nunique() > 1:
                    self.slots.append((slot, pd.Index(kept.unique())))

    def __call__(self, table: TypedTable) -> pd.DataFrame:
        columns: dict[str, Any] = {}
        for position, (slot, levels) in enumerate(self.slots):
            if levels is None:
                columns[f"x{position}"] = table.numbers[:, slot].clip(-MAX_VALUE, MAX_VALUE)
            else:
                codes = levels.get_indexer(table.codes[:, slot])
                columns[f"x{position}"] = pd.Categorical.from_codes(codes, range(len(levels)))
        return pd.DataFrame(columns)


def one_hot(*, impute: bool, standardise: bool = False, sparse: bool = False) -> Any:
    """An unfitted transformer. A missing level has its own column, and an unseen one has none."""
    numbers = [SimpleImputer()] * impute + [StandardScaler()] * standardise
    levels = OneHotEncoder(handle_unknown="ignore", max_categories=MAX_ONE_HOT_COLUMNS)
    return make_column_transformer(
        (make_pipeline(*numbers or ["passthrough"]), make_column_selector(dtype_include=float)),
        (levels, make_column_selector(dtype_include="category")),
        sparse_threshold=0.1 if sparse else 0,
    )


@dataclass(frozen=True)
class _TargetTransform:
    """Called on a library's outputs, gives all classes' probabilities or unscaled values."""

    classes: np.ndarray | None  # a split by time can leave one out of training
    n_classes: int
    offset: float = 0.0
    scale: float = 1.0

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        outputs = np.asarray(outputs, np.float64).reshape(len(outputs), -1)
        if self.classes is None:
            return outputs * self.scale + self.offset
        probabilities = np.zeros((len(outputs), self.n_classes))
        if outputs.shape[1] == 1:
            outputs = np.hstack([1 - outputs, outputs])
        probabilities[:, self.classes] = outputs
        return probabilities / probabilities.sum(1, keepdims=True)

    def encode(self, y_true: np.ndarray) -> np.ndarray:
        if self.classes is None:
            return (y_true[:, 0] - self.offset) / self.scale
        return np.searchsorted(self.classes, y_true)

    def decode(self, y: np.ndarray) -> np.ndarray:
        return self(y) if self.classes is None else self.classes[y.astype(int)]


def _in_turn(steps: list[Callable[[Any], Any]], n_threads: int | None, values: Any) -> np.ndarray:
    with threadpool_limits(n_threads):
        for step in steps:
            values = step(values)
    return values


def fit_library(
    request: FitRequest, train: Train, encoder: Any = None, *, max_levels: int | None = None
) -> Fitted:
    """`encoder` is a scikit-learn transformer of the frame that `Columns` makes."""
    columns = Columns(request.dataset.schema, request.train.table, max_levels)
    if not columns.slots:
        return request.constant()
    encoder, target = encoder or FunctionTransformer(), _target_transform(request)

    def rows(sample: Sample, encode: Callable[[pd.DataFrame], Any]) -> Rows:
        return Rows(encode(columns(sample.table)), target.encode(sample.y), sample.weights)

    def error(outputs: np.ndarray) -> float:
        assert request.metric is not None
        _, y, weights = validation
        return request.metric.as_error(request.metric(target.decode(y), target(outputs), weights))

    training = validation = rows(request.train, encoder.fit_transform)
    if request.validation is not request.train:
        known = request.validation
        if target.classes is not None:
            known = known.take(np.isin(known.y, target.classes))
        validation = rows(known, encoder.transform) if len(known) else training
    n_classes = 0 if target.classes is None else len(target.classes)
    n_threads = request.n_jobs and effective_n_jobs(request.n_jobs)
    data = Data(training, validation, n_classes, n_threads, error if request.metric else None)
    with threadpool_limits(n_threads):
        outputs, report = train(request, data)
    steps = [columns, encoder.transform, outputs, target]
    return Fitted(partial(_in_turn, steps, n_threads), report)


def _target_transform(request: FitRequest) -> _TargetTransform:
    if request.n_classes:
        return _TargetTransform(np.unique(request.train.y), request.n_classes)
    if not request.settings.get("standardise"):
        return _TargetTransform(None, 0)
    [offset], [scale] = standard_scaling(request.train.y, request.train.weights)
    return _TargetTransform(None, 0, offset, scale)


def fit_estimator(model: Any, data: Data) -> Callable[[Any], np.ndarray]:
    """Fits a scikit-learn estimator, and gives the function that predicts."""
    X, y, weights = data.train
    if weights is not None and not has_fit_parameter(model, "sample_weight"):
        raise ValueError(f"{type(model).__name__} takes no sample_weight. Fit it without.")
    model.fit(X, y, **({} if weights is None else {"sample_weight": weights}))
    if not data.n_classes:
        return model.predict
    return getattr(model, "predict_proba", partial(_from_margins, model))


def _from_margins(model: Any, X: Any) -> np.ndarray:
    """For a classifier without probabilities. These rank rows rightly, but are uncalibrated."""
    margins = model.decision_function(X)
    return expit(margins) if margins.ndim == 1 else softmax(margins, axis=1)


def with_library_defaults(booster: Model) -> Model:
    """The booster as its library runs it, which no protocol changes or tunes."""
    return replace(
        booster,
        defaults={**booster.defaults, **booster.protocols["defaults"]},
        constraints={**booster.constraints, "patience": [None]},
        validates=False,
        spaces={},
        protocols={},
    )


def library_settings(request: FitRequest, *excluded: str) -> dict[str, Any]:
    """The settings that go to the library as they are."""
    excluded += ("standardise", "categories")
    return {name: value for name, value in request.settings.items() if name not in excluded}


def library_metric(request: FitRequest, names: dict[str, str]) -> str | None:
    """A library's name for the metric, from `names`. None stands for the training loss."""
    if request.metric is None or request.metric.name in ("log_loss", "rmse", "mse", "r2"):
        return None
    if request.metric.name not in names:
        raise ValueError(
            f"This model cannot stop on {request.metric.name} here. Leave metric unset."
        )
    return names[request.metric.name]
