"""The scikit-learn face of `fitting` and `tuning`."""

from tabmkit.estimators.tabm import TabMClassifier, TabMRegressor, TabMSurvival, load
from tabmkit.estimators.tuning import tune

__all__ = ["TabMClassifier", "TabMRegressor", "TabMSurvival", "load", "tune"]
