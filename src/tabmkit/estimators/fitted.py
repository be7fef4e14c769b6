"""Everything that a fitted estimator answers from its `Predictor`."""

import copy
from collections.abc import Callable
from functools import wraps
from inspect import isfunction
from numbers import Integral
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

import numpy as np
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from tabmkit.docstrings import with_sections
from tabmkit.fitting.pruning import prune_model
from tabmkit.optional_torch import has_torch
from tabmkit.runtime import Predictor, background
from tabmkit.runtime.correction import outdated
from tabmkit.runtime.scores import Scored
from tabmkit.threads import on_own_threads

if TYPE_CHECKING:
    import pandas as pd

    from tabmkit.diagnostics.evaluation import Evaluation

# For fewer rows, copying the networks to a GPU takes longer than predicting on the CPU.
LEAST_ROWS_FOR_GPU = 10_000

Given = ParamSpec("Given")
Result = TypeVar("Result")


def shared(
    method: Callable[Concatenate[Predictor, Given], Result], *, may_use_gpu: bool = False
) -> Callable[Concatenate[Any, Given], Result]:
    """A method of `Predictor`, with its signature and its docstring, as an estimator's."""

    @wraps(method)
    def answer(self: "FittedMixin", *arguments: Any, **keywords: Any) -> Any:
        predictor = self._predictor()
        if may_use_gpu and self.device.startswith("cuda"):
            predictor = self._on_gpu(arguments[0] if arguments else keywords.get("X"))
        return method(predictor, *arguments, **keywords)

    return answer


def shared_change(method: Callable[..., Predictor]) -> Callable[..., Any]:
    """The same for a method that gives a changed copy."""

    @wraps(method)
    def change(self: "FittedMixin", *arguments: Any, **keywords: Any) -> Any:
        changed = copy.copy(self)
        changed.predictor_ = method(self._predictor(), *arguments, **keywords)
        return changed

    return change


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
                setattr(cls, name, on_own_threads(method))

    predict = shared(Predictor.predict, may_use_gpu=True)
    predict_members = shared(Predictor.predict_members)
    predict_spread = shared(Predictor.predict_spread)
    explain = shared(Predictor.explain)
    shap_values = shared(Predictor.shap_values)
    with_background = shared_change(Predictor.with_background)
    drift = shared(Predictor.drift)
    save = shared(Predictor.save)
    to_onnx = shared(Predictor.to_onnx)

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
        pruned = prune_model(predictor, X_val, y_val, max_members, vars(self))
        return self._with_new_networks(outdated(pruned, is_retrained=False))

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

    def _predictor(self) -> Predictor:
        if not self.__sklearn_is_fitted__():  # scikit-learn's check is slow beside one record
            check_is_fitted(self)
        return self.predictor_

    def _on_gpu(self, X: Any) -> Predictor:
        """On the CPU after all, unless this machine has the GPU and X is large."""
        if (getattr(X, "shape", None) or [0])[0] < LEAST_ROWS_FOR_GPU or not has_torch():
            return self.predictor_
        from tabmkit.estimators.on_device import on_device

        return on_device(self.predictor_, self.device)

    def _with_new_networks(self, predictor: Predictor) -> Self:
        """A copy, without the held-out predictions of the old ones."""
        changed = copy.copy(self)
        vars(changed).pop("oof_predictions_", None)
        changed.predictor_ = predictor
        return changed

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
