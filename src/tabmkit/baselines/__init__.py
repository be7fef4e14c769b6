"""The models that the two papers compare, as scikit-learn estimators for raw frames."""

from tabmkit.baselines.making import list_baselines, make_baseline

__all__ = ["list_baselines", "make_baseline"]
