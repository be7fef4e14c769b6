"""The classifier and the regressor."""

from os import PathLike
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from tabmkit.estimators.base import TabMEstimator
from tabmkit.estimators.uncertainty import ClassifierUncertaintyMixin, RegressorUncertaintyMixin
from tabmkit.runtime import Predictor


class TabMClassifier(ClassifierUncertaintyMixin, ClassifierMixin, TabMEstimator):
    """TabM for binary and multiclass targets.

    `preset` is "default", "fast", "best" or "paper". A setting left at None is the preset's to
    decide, and `config_` shows what it decided. docs/estimators.md describes every argument.
    """

    _task = "classification"

    @property
    def classes_(self) -> np.ndarray:
        assert self.predictor_.target.classes is not None
        return self.predictor_.target.classes

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities (rows, classes), in the order of `classes_`."""
        return self._predictor_for(X).predict_proba(X)


class TabMRegressor(RegressorUncertaintyMixin, RegressorMixin, TabMEstimator):
    """TabM for one numeric target or several.

    `preset` is "default", "fast", "best" or "paper". A setting left at None is the preset's to
    decide, and `config_` shows what it decided. docs/estimators.md describes every argument.
    """

    _task = "regression"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


def load(path: str | PathLike[str]) -> TabMClassifier | TabMRegressor:
    """The fitted estimator from a model file. No code in the file is ever run."""
    return from_predictor(Predictor.load(path))


def from_predictor(predictor: Predictor) -> TabMClassifier | TabMRegressor:
    params = dict(predictor.metadata.get("params", {}))
    if isinstance(params.get("class_weight"), list):
        params["class_weight"] = dict(params["class_weight"])
    model = TabMClassifier() if predictor.target.task == "classification" else TabMRegressor()
    # A later release may store arguments that this one lacks; predicting needs none of them.
    model.set_params(**{name: params[name] for name in model.get_params() if name in params})
    model.predictor_ = predictor
    return model
