"""The estimators' methods for members' predictions, intervals and sets."""

from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from tabmkit.runtime import Predictor


class _UncertaintyMixin:
    predictor_: Predictor

    def predict_members(self, X: Any) -> np.ndarray:
        """Each member's prediction: (rows, n_members_[, classes, targets or quantiles]).

        Their average under `member_weights_` is the model's prediction.
        """
        check_is_fitted(self)
        return self.predictor_.predict_members(X)

    def predict_spread(self, X: Any) -> np.ndarray:
        """The members' standard deviation: (rows[, classes, targets or quantiles]).

        It shows where the members disagree, and is usually far smaller than the error.
        """
        check_is_fitted(self)
        return self.predictor_.predict_spread(X)

    def calibrate(self, X: Any, y: Any) -> Self:
        """Calibrates intervals or sets on rows that `fit` and `prune` never saw.

        They then cover new rows from the same source at least as often as asked, on average.
        Predictions and probabilities do not change.
        """
        check_is_fitted(self)
        self.predictor_ = self.predictor_.calibrated(X, y)
        return self


class ClassifierUncertaintyMixin(_UncertaintyMixin):
    def predict_set(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Which classes each row might have: boolean (rows, classes), never empty.

        The coverage is approximate until `calibrate` has been called.
        """
        check_is_fitted(self)
        return self.predictor_.predict_set(X, coverage)


class RegressorUncertaintyMixin(_UncertaintyMixin):
    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Lower and upper bounds: (rows, 2), or (rows, targets, 2) if y was two-dimensional.

        The coverage is approximate until `calibrate` has been called.
        """
        check_is_fitted(self)
        return self.predictor_.predict_interval(X, coverage)
