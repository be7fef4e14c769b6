"""The classifier, the regressor and the survival model."""

import copy
from functools import partial
from os import PathLike
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score
from sklearn.utils import Tags

from tabmkit.estimators.base import TabMEstimator
from tabmkit.estimators.docstrings import with_sections
from tabmkit.objectives.survival import concordance, survival_at
from tabmkit.runtime import Predictor
from tabmkit.tables.labels import plain_labels
from tabmkit.tables.target import Target, check_target_length
from tabmkit.tables.weights import read_weights


@with_sections
class TabMClassifier(ClassifierMixin, TabMEstimator):
    """TabM for binary, multiclass and multilabel targets.

    An ensemble of MLPs that share most of their weights, trained on a table as it comes.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,) or (n_labels, 2)
        The labels, sorted. For a multilabel target, 0 and 1 for each of its columns.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from tabmkit import TabMClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> TabMClassifier(preset="fast", max_epochs=5).fit(X, y).predict_proba(X).shape
    (150, 3)
    """

    _task = "classification"

    @property
    def classes_(self) -> np.ndarray:
        if self.predictor_.target.is_multilabel:
            return np.tile([0, 1], (len(self.predictor_.target.names), 1))
        assert self.predictor_.target.classes is not None
        return self.predictor_.target.classes

    @with_sections
    def predict_proba(self, X: Any, *, strict: bool = False) -> np.ndarray:
        """Predict each class's probability.

        Parameters
        ----------
        {X}
        {strict}

        Returns
        -------
        ndarray of shape (n_samples, n_classes) or (n_samples, n_labels)
            Probabilities, in the order of `classes_` or of a multilabel target's columns.
        """
        return self._predictor_for(X).predict_proba(X, strict=strict)

    @with_sections
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the predicted labels.

        Parameters
        ----------
        {X}
        {y}
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights.

        Returns
        -------
        float
            The share of rows whose label is right, or all of whose given labels are.
        """
        y_pred, target = self.predict(X), self.predictor_.target
        y, weights = _scored_against(target, y, sample_weight, len(y_pred))
        is_right = ((y == target.read(y_pred)) | np.isnan(y)).reshape(len(y), -1).all(1)
        return float(np.average(is_right, weights=weights))

    @with_sections
    def predict_set(
        self, X: Any, coverage: float = 0.9, *, per_class: bool = False, strict: bool = False
    ) -> np.ndarray:
        """Predict which classes each row might have.

        Parameters
        ----------
        {X}
        {coverage}
        per_class : bool, default=False
            Whether that share should hold among the rows of each class. Otherwise it holds over
            all rows, and a rare class may never be covered.
        {strict}

        Returns
        -------
        ndarray of bool of shape (n_samples, n_classes)
            Each row's set, which is never empty.
        """
        return self._predictor().predict_set(X, coverage, per_class=per_class, strict=strict)

    def with_threshold(self, threshold: Any) -> Self:
        """Choose the probability from which `predict` gives the second of two classes, or a label.

        The model file and ONNX keep it. Probabilities and sets do not change. It belongs to the
        fitted model, so `clone` and another `fit` drop it.

        Parameters
        ----------
        threshold : float in [0, 1], sequence or dict of them, or None
            The second class is predicted where its probability is at least this. A multilabel
            model takes one for all labels or one for each. None goes back to the likelier class.

        Returns
        -------
        estimator
            A copy. The original does not change.
        """
        decided = copy.copy(self)
        decided.predictor_ = self._predictor().with_threshold(threshold)
        return decided

    def choose_threshold(
        self, X: Any, y: Any, metric: str | None = None, *, cost: Any = None
    ) -> Self:
        decided = copy.copy(self)
        decided.predictor_ = self._predictor().choose_threshold(X, y, metric, cost=cost)
        return decided

    choose_threshold.__doc__ = Predictor.choose_threshold.__doc__

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        assert tags.classifier_tags is not None
        tags.classifier_tags.multi_label = True
        return tags


@with_sections
class TabMRegressor(RegressorMixin, TabMEstimator):
    """TabM for one numeric target or several.

    An ensemble of MLPs that share most of their weights, trained on a table as it comes.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from tabmkit import TabMRegressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> TabMRegressor(preset="fast", max_epochs=5).fit(X, y).predict_interval(X).shape
    (442, 2)
    """

    _task = "regression"

    @with_sections
    def predict_interval(
        self, X: Any, coverage: float = 0.9, *, strict: bool = False
    ) -> np.ndarray:
        """Predict an interval for each row's target.

        Parameters
        ----------
        {X}
        {coverage}
        {strict}

        Returns
        -------
        ndarray of shape (n_samples, 2), or (n_samples, n_targets, 2) if y was two-dimensional
            Lower and upper bounds.
        """
        return self._predictor().predict_interval(X, coverage, strict=strict)

    @with_sections
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the predictions: 1 is perfect, and 0 is as good as the best constant.

        Parameters
        ----------
        {X}
        {y}
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights.

        Returns
        -------
        float
            R², or for several quantiles the mean of their D² pinball scores.
        """
        y_pred, levels = self.predict(X), self.predictor_.quantiles
        y, weights = _scored_against(self.predictor_.target, y, sample_weight, len(y_pred))
        if len(levels) < 2:
            return float(r2_score(y, y_pred, sample_weight=weights))
        scores = [
            d2_pinball_score(y, quantile, sample_weight=weights, alpha=level)
            for quantile, level in zip(y_pred.T, levels, strict=True)
        ]
        return float(np.mean(scores))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@with_sections
class TabMSurvival(TabMEstimator):
    """TabM for the time to an event that many rows have not had yet.

    `y` is a frame of (time, event), or scikit-survival's array. `predict` gives a risk between 0
    and 1, which is higher where the event comes sooner. Hazards need not be proportional.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from tabmkit import TabMSurvival
    >>> X, days = load_diabetes(return_X_y=True)
    >>> y = dict(time=days.clip(max=200), event=days <= 200)
    >>> TabMSurvival(preset="fast", max_epochs=5).fit(X, y).predict_survival(X, [50, 150]).shape
    (442, 2)
    """

    _task = "survival"

    def predict_survival(self, X: Any, times: Any, *, strict: bool = False) -> np.ndarray:
        return self._predictor_for(X).predict_survival(X, times, strict=strict)

    predict_survival.__doc__ = Predictor.predict_survival.__doc__

    def predict_median(self, X: Any, *, strict: bool = False) -> np.ndarray:
        return self._predictor_for(X).predict_median(X, strict=strict)

    predict_median.__doc__ = Predictor.predict_median.__doc__

    @with_sections
    def predict_survival_function(self, X: Any) -> np.ndarray:
        """Give the curves as functions of time, as scikit-survival's scorers ask for them.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_samples,)
            For each row, a function from times to what `predict_survival` gives.
        """
        predictor = self._predictor()

        def curve(row: np.ndarray, times: Any) -> np.ndarray:
            positions = predictor.target.positions(np.reshape(times, (1, -1)))
            return survival_at(row[None], positions).reshape(np.shape(times))

        rows = predictor.average_output(predictor.schema.read(X))
        return np.array([partial(curve, row) for row in rows])

    @with_sections
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Score the order of the risks: 1 is perfect, and a half is chance.

        Parameters
        ----------
        {X}
        {y}
        sample_weight : array-like of shape (n_samples,), default=None
            The rows' weights. A pair of rows weighs their product.

        Returns
        -------
        float
            Harrell's concordance, or NaN if no row outlasts another's event.
        """
        risks = self.predict(X)
        y, weights = _scored_against(self.predictor_.target, y, sample_weight, len(risks))
        return float(concordance(y, risks[:, None], weights))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


Estimator = TabMClassifier | TabMRegressor | TabMSurvival


def estimator_for(task: str) -> Estimator:
    kinds = {"regression": TabMRegressor, "survival": TabMSurvival}
    return kinds.get(task, TabMClassifier)()


def _scored_against(target: Target, y: Any, weights: Any, n_rows: int) -> tuple[np.ndarray, Any]:
    check_target_length("y", y, n_rows)
    return target.read(y, strict=False), None if weights is None else read_weights(weights, n_rows)


def load(path: str | PathLike[str]) -> Estimator:
    """Read a fitted estimator from a model file. No code in the file is ever run.

    Parameters
    ----------
    path : str or path-like
        A file that `save` or ``tabmkit fit`` wrote.

    Returns
    -------
    TabMClassifier, TabMRegressor or TabMSurvival
        The estimator, with the parameters that it was fitted with, except for functions.
    """
    return from_predictor(Predictor.load(path))


def from_predictor(predictor: Predictor) -> Estimator:
    params = dict(predictor.metadata.get("params", {}))
    if isinstance(params.get("class_weight"), list):
        classes = predictor.target.classes
        assert classes is not None
        given = dict(zip(plain_labels(classes), classes.tolist(), strict=True))
        params["class_weight"] = {given.get(key, key): w for key, w in params["class_weight"]}
    model = estimator_for(predictor.target.task)
    # A later release may store arguments that this one lacks; predicting needs none of them.
    model.set_params(**{name: params[name] for name in model.get_params() if name in params})
    model.predictor_ = predictor
    return model
