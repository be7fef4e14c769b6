"""The scikit-learn face of every model but TabM, which has its own."""

import warnings
from collections.abc import Collection, Iterable
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tabmkit.baselines.model import COMMON, FitRequest, Model
from tabmkit.baselines.registry import find
from tabmkit.estimators.constraints import CONSTRAINTS
from tabmkit.fitting.dataset import Dataset, read_dataset
from tabmkit.fitting.plan import holdout
from tabmkit.fitting.scoring import choose_metric
from tabmkit.io.names import nearest
from tabmkit.io.spelling import as_python
from tabmkit.threads import using_threads
from tabmkit.training.budget import Budget


class Baseline(BaseEstimator):
    """The parameters are the named model's settings, so they differ from one name to the next."""

    _task: ClassVar[str]

    def __init__(self, name: str, **settings: Any) -> None:
        self.name = name
        self._settings = settings

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Gives the model's name and settings.

        Parameters
        ----------
        deep : bool, default=True
            Ignored, as a baseline has no nested estimators.

        Returns
        -------
        dict
        """
        return {"name": self.name, **self._defaults(), **self._settings}

    def set_params(self, **params: Any) -> Self:
        """Changes the model's settings.

        Parameters
        ----------
        **params
            Any that `get_params` lists. The name cannot change.

        Returns
        -------
        self
        """
        if params.pop("name", self.name) != self.name:
            raise ValueError("A baseline keeps its name. Call make_baseline for another model.")
        check_settings(self.name, params, self._defaults())
        self._settings = self._settings | params
        return self

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups: Any = None,
        times: Any = None,
    ) -> Self:
        """Trains on a frame or an array as it comes.

        Parameters
        ----------
        X : array-like or frame
            The features: numbers, categories and dates, with or without missing values.
        y : array-like of shape (rows,)
            Labels or values.
        sample_weight : array-like of shape (rows,), optional
            The rows' weights.
        X_val, y_val, sample_weight_val : array-like or frame, optional
            Validation rows, for a model that stops early. By default they are split off X.
        groups : str or array-like of shape (rows,), optional
            Each row's group, or that column's name. The validation rows are then whole groups.
        times : str or array-like of shape (rows,), optional
            Each row's time, or that column's name. The validation rows are then the latest.

        Returns
        -------
        self
        """
        clock = Budget.start()
        self._validate_params()
        # A search grid hands out NumPy scalars, which the libraries take only in some places.
        settings = {name: as_python(v) for name, v in (self._defaults() | self._settings).items()}
        common = {name: settings.pop(name) for name in COMMON}
        with using_threads(common["n_jobs"]):
            dataset = read_dataset(
                X,
                y,
                self._task,
                sample_weight=sample_weight,
                X_val=X_val,
                y_val=y_val,
                sample_weight_val=sample_weight_val,
                groups=groups,
                times=times,
                categorical_features=common["categorical_features"],
            )
        if len(dataset.target.names) > 1:
            raise ValueError(f"{self.name} takes a single target. Fit one model for each.")
        if self._task == "regression" and not dataset.target.is_vector:
            message = "A column-vector y was passed when a 1d array was expected."
            warnings.warn(message, DataConversionWarning, stacklevel=2)
        request = self._plan(dataset, settings, common, clock)
        fitted = self._model().fit(request) if np.ptp(request.train.y) else request.constant()
        self._schema, self._target, self._predict = dataset.schema, dataset.target, fitted.predict
        self.fit_report_, self.history_ = fitted.report, fitted.history
        self.n_features_in_ = len(dataset.schema.columns)
        if fitted.report.get("stopped_by") == "interrupt":
            raise KeyboardInterrupt
        return self

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The columns' names in training, if they had names."""
        if not self._schema.has_names:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array([column.name for column in self._schema.columns], object)

    def _plan(
        self, dataset: Dataset, settings: dict[str, Any], common: dict[str, Any], clock: Budget
    ) -> FitRequest:
        seed = _seed(common["random_state"])
        train = validation = dataset.sample
        if self._model().validates:
            fraction = common["validation_fraction"] or COMMON["validation_fraction"]
            fold = holdout(dataset, fraction, seed)
            train, validation = dataset.training_rows(fold), dataset.validation_rows(fold)
        metric = common["metric"] and choose_metric(
            common["metric"], (), dataset.target, [validation]
        )
        budget = clock.limited_to(common["time_limit"])
        device, n_jobs = common["device"], common["n_jobs"]
        return FitRequest(
            dataset, train, validation, settings, metric, seed, budget, device, n_jobs
        )

    def _validate_params(self) -> None:
        super()._validate_params()
        device = self._settings.get("device", "auto")
        if device not in ("auto", "cpu") and not self._model().takes_gpu:
            raise ValueError(f"{self.name} cannot be given the device {device!r}. Leave it unset.")

    @property
    def _parameter_constraints(self) -> dict[str, list[Any]]:
        return {**self._model().constraints, **{name: CONSTRAINTS[name] for name in COMMON}}

    def _model(self) -> Model:
        return cast(Model, find(self.name, self._task))

    def _defaults(self) -> dict[str, Any]:
        return self._model().suited({**self._model().defaults, **COMMON}, self._task)

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        table = self._schema.read(X)
        if len(table) == 0:
            classes = self._target.classes
            return np.empty((0, 1 if classes is None else len(classes)))
        return self._predict(table)

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        defaults = self._defaults()
        given = {name: repr(value) for name, value in self._settings.items()}
        changed = "".join(f", {n}={v}" for n, v in given.items() if v != repr(defaults.get(n)))
        return f"{type(self).__name__}({self.name!r}{changed})"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags


class BaselineClassifier(ClassifierMixin, Baseline):
    """A classifier from `make_baseline`. `get_params()` shows its settings."""

    _task = "classification"

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted."""
        return cast(np.ndarray, self._target.classes)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predicts each class's probability.

        Parameters
        ----------
        X : array-like or frame
            Rows with the columns of training.

        Returns
        -------
        ndarray of shape (rows, classes)
            In the order of `classes_`.
        """
        return self._outputs(X)

    def predict(self, X: Any) -> np.ndarray:
        """Predicts the likeliest label.

        Parameters
        ----------
        X : array-like or frame
            Rows with the columns of training.

        Returns
        -------
        ndarray of shape (rows,)
        """
        likeliest = self._outputs(X).argmax(1)
        return self.classes_[likeliest]


class BaselineRegressor(RegressorMixin, Baseline):
    """A regressor from `make_baseline`. `get_params()` shows its settings."""

    _task = "regression"

    def predict(self, X: Any) -> np.ndarray:
        """Predicts the target.

        Parameters
        ----------
        X : array-like or frame
            Rows with the columns of training.

        Returns
        -------
        ndarray of shape (rows,)
        """
        return self._outputs(X)[:, 0]


def check_settings(name: str, given: Iterable[str], known: Collection[str]) -> None:
    for setting in given:
        if setting not in known:
            raise ValueError(f"{name} has no setting {setting!r}. {nearest(setting, known)}")


def _seed(random_state: Any) -> int:
    """A number reaches the library as it is, so that a fit can be repeated there."""
    if isinstance(random_state, int):
        return random_state % 2**31
    return int((random_state or np.random.RandomState()).randint(2**31))
