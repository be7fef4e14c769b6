"""Everything that a fitted estimator answers from its `Predictor`."""

import copy
from collections.abc import Callable
from functools import wraps
from inspect import isfunction
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from tabmkit.estimators.docstrings import with_sections
from tabmkit.fitting.pruning import prune_model
from tabmkit.optional_torch import has_torch
from tabmkit.runtime import Predictor, background
from tabmkit.runtime.correction import outdated
from tabmkit.runtime.explanation import Explanation
from tabmkit.runtime.scores import Scored
from tabmkit.threads import using_threads

if TYPE_CHECKING:
    import pandas as pd

    from tabmkit.diagnostics.evaluation import Evaluation

# For fewer rows, copying the networks to a GPU takes longer than predicting on the CPU.
LEAST_ROWS_FOR_GPU = 10_000


def _on_own_threads(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def limited(self: "FittedMixin", *arguments: Any, **keywords: Any) -> Any:
        with using_threads(self.n_jobs):
            return method(self, *arguments, **keywords)

    return limited


class FittedMixin:
    predictor_: Predictor
    device: str
    n_jobs: int | None

    def __init_subclass__(cls, **options: Any) -> None:
        """Every public method works on `n_jobs` threads."""
        super().__init_subclass__(**options)
        for name, method in (vars(FittedMixin) | vars(cls)).items():
            is_own = name in vars(cls) or getattr(cls, name, None) is method
            if isfunction(method) and is_own and not name.startswith(("_", "set_")):
                setattr(cls, name, _on_own_threads(method))

    @with_sections
    def predict(self, X: Any, *, strict: bool = False) -> np.ndarray:
        """Predict labels or values.

        Parameters
        ----------
        {X}
        {strict}

        Returns
        -------
        ndarray of shape (n_samples,), (n_samples, n_targets) or (n_samples, n_quantiles)
            The likeliest label, or the predicted values.
        """
        return self._predictor_for(X).predict(X, strict=strict)

    @with_sections
    def predict_members(self, X: Any, *, strict: bool = False) -> np.ndarray:
        """Give each member's prediction.

        Parameters
        ----------
        {X}
        {strict}

        Returns
        -------
        ndarray of shape (n_samples, n_members_) or (n_samples, n_members_, n_outputs)
            Probabilities or values. Their average under `member_weights_` is the model's.
        """
        return self._predictor().predict_members(X, strict=strict)

    @with_sections
    def predict_spread(self, X: Any, *, strict: bool = False) -> np.ndarray:
        """Give the standard deviation of the members' predictions.

        It shows where the members disagree, and is usually far smaller than the error.

        Parameters
        ----------
        {X}
        {strict}

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs)
            The spread of each class's probability, each target or each quantile.
        """
        return self._predictor().predict_spread(X, strict=strict)

    @with_sections
    def calibrate(self, X: Any, y: Any, *, probabilities: bool = False) -> Self:
        """Calibrate intervals or sets on rows that `fit` and `prune` never saw.

        They then cover new rows from the same source at least as often as asked, on average.

        Parameters
        ----------
        {X}
        {y}
        probabilities : bool, default=False
            Whether to correct a classifier's probabilities too, so that they match how often
            each class occurs. Otherwise no prediction changes.

        Returns
        -------
        self : estimator
            This estimator, calibrated.
        """
        self.predictor_ = self._predictor().calibrated(X, y, probabilities=probabilities)
        return self

    def prune(self, X_val: Any, y_val: Any, max_members: int | None = None) -> Self:
        """Make a smaller model of the members that together score best on these rows.

        A calibration is discarded, and these rows give approximate intervals or sets instead.

        Parameters
        ----------
        X_val : dataframe, array-like or sparse matrix
            Rows that `fit` did not train on.
        y_val : array-like
            Their labels or targets.
        max_members : int, default=None
            The largest number of members to keep. 1 gives the best single member.

        Returns
        -------
        estimator
            A fitted copy. This estimator does not change.
        """
        predictor = self._predictor()
        if max_members is not None and (not isinstance(max_members, Integral) or max_members < 1):
            raise ValueError(
                f"max_members must be a positive integer or None, but it is {max_members!r}."
            )
        smaller = copy.copy(self)
        vars(smaller).pop("oof_predictions_", None)  # they are those of all the members
        pruned = prune_model(predictor, X_val, y_val, max_members, vars(self))
        smaller.predictor_ = outdated(pruned, is_retrained=False)
        return smaller

    @with_sections
    def feature_importance(
        self,
        X: Any,
        y: Any,
        *,
        metric: str | None = None,
        n_repeats: int = 5,
        max_rows: int = 2000,
        random_state: int | None = 0,
    ) -> "pd.DataFrame":
        """Measure how much worse the metric gets when a column is shuffled.

        Pass rows that `fit` never saw. `feature_importances_` needs no rows, but says only how
        far a column moves the prediction, whether for better or worse.

        Parameters
        ----------
        {X}
        {y}
        metric : str, default=None
            The name of a metric. None is the one that the model was fitted for.
        n_repeats : int, default=5
            How often each column is shuffled.
        max_rows : int, default=2000
            The largest number of rows to use. More are sampled down.
        random_state : int or None, default=0
            The seed of the sample and the shuffles.

        Returns
        -------
        pandas.DataFrame
            A row for each column seen during `fit`, with "importance" and its "std".
        """
        from tabmkit.diagnostics.explanation import feature_importance

        predictor = self._predictor()
        check_scalar(n_repeats, "n_repeats", Integral, min_val=1)
        check_scalar(max_rows, "max_rows", Integral, min_val=2)
        return feature_importance(predictor, X, y, metric, n_repeats, max_rows, random_state)

    def explain(self, X: Any, output: Any = None) -> Explanation:
        return self._predictor().explain(X, output)

    explain.__doc__ = Predictor.explain.__doc__

    @with_sections
    def evaluate(self, X: Any, y: Any, *, by: Any = None) -> "Evaluation":
        """Score the model on rows that `fit` never saw, beside a constant.

        Parameters
        ----------
        {X}
        {y}
        by : str or array-like of shape (n_samples,), default=None
            A column of X, or a value for each row, whose levels are also scored apart.

        Returns
        -------
        Evaluation
            Its `scores` and `by_level` are frames, and `save` writes a page with plots. A notebook
            shows it.
        """
        from tabmkit.diagnostics.evaluation import Evaluation

        return Evaluation(Scored(self._predictor(), X, y, by))

    def drift(self, X: Any, *, reference: Any = None) -> "pd.DataFrame":
        return self._predictor().drift(X, reference=reference)

    drift.__doc__ = Predictor.drift.__doc__

    def shap_values(
        self,
        X: Any,
        *,
        n_permutations: int = 2,
        return_std: bool = False,
        progress: bool | None = None,
    ) -> tuple[np.ndarray, ...]:
        return self._predictor().shap_values(
            X, n_permutations=n_permutations, return_std=return_std, progress=progress
        )

    shap_values.__doc__ = Predictor.shap_values.__doc__

    def with_background(self, X: Any, max_rows: int = 64) -> Self:
        """Replace or remove the background, which explanations compare a row with.

        The model keeps weighted centres of clusters of these rows, and none of the rows.

        Parameters
        ----------
        X : data frame, array, list of dicts or None
            Rows with the columns of training. None leaves the model without a background.
        max_rows : int, default=64
            The largest number of centres. The time of an explanation grows with it.

        Returns
        -------
        estimator
            A copy, which predicts the same. The original does not change.
        """
        changed = copy.copy(self)
        changed.predictor_ = self._predictor().with_background(X, max_rows)
        return changed

    @with_sections
    def member_representations(self, X: Any) -> list[np.ndarray]:
        """Give each member's last hidden layer.

        Parameters
        ----------
        {X}

        Returns
        -------
        list of ndarray of shape (n_samples, width)
            A float32 array for each member. The networks of one model may differ in width.
        """
        from tabmkit.diagnostics.explanation import member_representations

        return member_representations(self._predictor(), X)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model file, which `tabmkit.load` and `Predictor.load` read.

        Parameters
        ----------
        path : str or path-like
            The file to write, by convention ending in ".tabm".
        """
        self._predictor().save(path)

    def to_onnx(
        self, path: str | PathLike[str], *, coverage: float | None = None, unseen: bool = False
    ) -> None:
        self._predictor().to_onnx(path, coverage=coverage, unseen=unseen)

    to_onnx.__doc__ = Predictor.to_onnx.__doc__

    def _predictor(self) -> Predictor:
        check_is_fitted(self)
        return self.predictor_

    def _predictor_for(self, X: Any) -> Predictor:
        """On the CPU, unless `device` names a GPU that this machine has and X is large."""
        predictor, n_rows = self._predictor(), (getattr(X, "shape", None) or [0])[0]
        if n_rows < LEAST_ROWS_FOR_GPU or not self.device.startswith("cuda") or not has_torch():
            return predictor
        from tabmkit.estimators.on_device import on_device

        return on_device(predictor, self.device)

    def __dir__(self) -> list[str]:
        return [name for name in object.__dir__(self) if hasattr(self, name)]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "predictor_")

    @property
    def config_(self) -> dict[str, Any]:
        """The settings, as the preset resolved them."""
        return self.predictor_.metadata["config"]

    @property
    def history_(self) -> list[dict[str, Any]]:
        """A record for each epoch."""
        return self.predictor_.metadata["history"]

    @property
    def fit_report_(self) -> dict[str, Any]:
        return self.predictor_.metadata["fit_report"]

    @property
    def columns_(self) -> list[dict[str, str]]:
        """Each column's name, the kind that it became, and the reason."""
        columns = self.predictor_.schema.columns
        return [{"name": c.name, "kind": c.kind, "reason": c.reason} for c in columns]

    @property
    def n_members_(self) -> int:
        return self.predictor_.n_members

    @property
    def member_weights_(self) -> np.ndarray:
        return self.predictor_.member_weights

    @property
    def feature_importances_(self) -> np.ndarray:
        if self.predictor_.background is None:
            raise AttributeError(background.MISSING)
        sizes = self.predictor_.background.importances
        return sizes / (sizes.sum() or 1)

    @property
    def n_features_in_(self) -> int:
        return len(self.predictor_.schema.columns)

    @property
    def feature_names_in_(self) -> np.ndarray:
        if not self.predictor_.schema.has_names:
            raise AttributeError("The model was fitted on columns without names.")
        return np.array([column.name for column in self.predictor_.schema.columns], object)

    @feature_names_in_.setter
    def feature_names_in_(self, names: None) -> None:
        """shap assigns None to stop scikit-learn's warning about arrays, which TabM never gives."""
        if names is not None:
            raise AttributeError("The columns' names are those of training, and cannot be changed.")
