"""The scikit-learn face: presets, bagging, tuning, pruning, calibration and diagnostics."""

from tabmkit.estimators.tabm import TabMClassifier, TabMRegressor, load
from tabmkit.estimators.tuning import tune

__all__ = ["TabMClassifier", "TabMRegressor", "load", "tune"]
