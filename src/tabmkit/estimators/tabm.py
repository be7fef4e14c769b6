"""The classifier, the regressor and the survival model."""

from functools import partial
from os import PathLike
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score
from sklearn.utils import Tags

from tabmkit.docstrings import with_sections
from tabmkit.estimators.base import TabMEstimator
from tabmkit.estimators.fitted import shared, shared_change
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

    predict_proba = shared(Predictor.predict_proba, may_use_gpu=True)
    predict_set = shared(Predictor.predict_set)
    with_threshold = shared_change(Predictor.with_threshold)
    choose_threshold = shared_change(Predictor.choose_threshold)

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

    predict_interval = shared(Predictor.predict_interval)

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

    predict_survival = shared(Predictor.predict_survival, may_use_gpu=True)
    predict_median = shared(Predictor.predict_median, may_use_gpu=True)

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
