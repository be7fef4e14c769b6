"""A trained model that predicts from raw rows."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from tabmkit.docstrings import with_sections
from tabmkit.objectives.metrics import choose_classes, choose_labels
from tabmkit.objectives.survival import median_times, survival_at
from tabmkit.runtime import background, conformal, decisions, drift, explanation
from tabmkit.runtime.blocks import map_blocks
from tabmkit.runtime.columns import Explainer
from tabmkit.runtime.conformal import Calibration
from tabmkit.runtime.correction import with_best_threshold, with_true_probabilities
from tabmkit.runtime.ensemble import (
    Ensemble,
    Summary,
    cpu_kernel,
    weighted_spread,
)
from tabmkit.runtime.model import Model
from tabmkit.runtime.model_file import read_model, write_model
from tabmkit.runtime.noise import CONSTANT_NOISE, NoiseModel, interval_basis, noise_scales
from tabmkit.runtime.shapley import Shapley
from tabmkit.tables.leaks import hash_rows, warn_of_repeats
from tabmkit.tables.profile import ROWS_TO_JUDGE, Profile, fit_profile, sampled
from tabmkit.tables.typed import TypedTable

if TYPE_CHECKING:
    import pandas as pd

# In float32 the last digits of NumPy's products depend on the batch's shape. scikit-learn expects
# 1e-7 of float64 arrays, and for this many rows double precision costs little.
MAX_DOUBLE_ROWS = 32


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Predictor(Model):
    """A trained model that needs neither torch nor scikit-learn. Threads may share one.

    Get it from `Predictor.load(path)` or a fitted estimator's `predictor_`, not from its
    constructor.

    Attributes
    ----------
    schema : Schema
        The columns of training, and how each is read.
    target : Target
        Its `task`, its `names` and a classifier's sorted `classes`.
    metadata : dict
        The fit's "params", "config", "history" and "fit_report". Other keys are internal.
    quantiles : tuple of float
        The levels of a quantile loss, and otherwise empty.
    decision_threshold : float, tuple of float or None
        What `with_threshold` or `choose_threshold` set. A tuple has one for each label.

    Examples
    --------
    >>> predictor = Predictor.load("churn.tabm")  # doctest: +SKIP
    >>> predictor.predict_proba({"age": 41, "plan": "basic"})  # doctest: +SKIP
    """

    def __repr__(self) -> str:
        return (
            f"<Predictor: {self.target.task} from {len(self.schema.columns)} columns, "
            f"{self.n_members} members>"
        )

    @classmethod
    def load(cls, path: str | PathLike[str]) -> "Predictor":
        """Read a model file. No code in the file is ever run.

        Parameters
        ----------
        path : str or path-like
            A file written by `save` or `tabmkit fit`, in this release or an earlier one.

        Returns
        -------
        Predictor
            The model. A damaged file, or one in a newer format, raises a `ValueError`.
        """
        return cls(**read_model(path).__getstate__())

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model file, which `tabmkit.load` and `Predictor.load` read.

        Parameters
        ----------
        path : str or path-like
            By convention it ends in ".tabm". An existing file is replaced only by a complete one.
        """
        write_model(self, path)

    def to_onnx(
        self, path: str | PathLike[str], *, coverage: float | None = None, unseen: bool = False
    ) -> None:
        """Export the whole model, from raw columns to predictions, to ONNX.

        This needs the `onnx` package. The graph has an input for each column that the model
        uses. Its outputs are `prediction`, or a classifier's `label` and `probabilities`.

        Parameters
        ----------
        path : str or path-like
            Where to write. An existing file is replaced only by a complete one.
        coverage : float, default=None
            Adds a regressor's `lower` and `upper`, or a classifier's `set`, with this coverage.
        unseen : bool, default=False
            Whether to add `unseen`, which is true for a row with a level that training never saw.
        """
        from tabmkit.runtime.onnx_export import write_onnx  # onnx is optional

        if coverage is not None:
            self._require_coverage("coverage")
        write_onnx(self, path, None if coverage is None else self._threshold(coverage), unseen)

    @property
    def is_calibrated(self) -> bool:
        """Whether intervals and sets carry the conformal guarantee."""
        return self.calibration is not None and self.calibration.guaranteed

    @property
    def has_calibrated_probabilities(self) -> bool:
        """Whether `calibrated` has corrected the probabilities of these networks."""
        return decisions.CORRECTED in self.metadata

    @with_sections
    def predict(self, X: Any, *, strict: bool = False) -> np.ndarray:
        """Predict labels or values.

        Parameters
        ----------
        {X}
        {strict}

        Returns
        -------
        ndarray of shape (rows,), (rows, targets) or (rows, quantiles)
            The likeliest class unless `with_threshold` says otherwise, or the members' weighted
            average. A row's quantiles are sorted. A multilabel model gives 0 or 1 for each target,
            and a survival model a risk.
        """
        if self.target.classes is not None:
            return self.target.classes[self._summarise(X, strict, self._chosen_classes)]
        average = self._summarise(X, strict, self._average)
        if self.target.is_multilabel:
            return choose_labels(average, self.decision_threshold)
        return self._like_y(np.sort(average) if self.quantiles else average)

    @with_sections
    def predict_proba(self, X: Any, *, strict: bool = False) -> np.ndarray:
        """Predict a classifier's probabilities.

        Parameters
        ----------
        {X}
        {strict}

        Returns
        -------
        ndarray of shape (rows, classes or labels)
            In the order of `classes_` or `target.classes`, or of a multilabel target's columns.
        """
        if not self.target.n_choices:
            self._require("classification", "predict_proba", instead="predict")
        return self._summarise(X, strict, self._average)

    @with_sections
    def predict_survival(self, X: Any, times: Any, *, strict: bool = False) -> np.ndarray:
        """Predict a survival model's chance that the event has not come by each time.

        Parameters
        ----------
        {X}
        times : number or array-like of shape (times,)
            In the unit of training's times. After its last event, the curves stay level.
        {strict}

        Returns
        -------
        ndarray of shape (rows, times), or (rows,) for one number
            Each row's curve, which is 1 at time 0 and never rises.
        """
        self._require("survival", "predict_survival", instead="predict")
        at = np.asarray(times)
        if at.dtype.kind not in "iuf" or at.ndim > 1 or not (at >= 0).all():
            raise ValueError(f"times must be numbers from 0 up, such as [365, 730], not {times!r}.")
        positions = self.target.positions(at.reshape(1, -1))
        curves = self._summarise(
            X, strict, lambda *chunk: survival_at(self._average(*chunk), positions)
        )
        return curves if at.ndim else curves[:, 0]

    @with_sections
    def predict_median(self, X: Any, *, strict: bool = False) -> np.ndarray:
        """Predict the time at which a survival model's curve falls to a half.

        Parameters
        ----------
        {X}
        {strict}

        Returns
        -------
        ndarray of shape (rows,)
            Infinite where the curve is still above a half at training's last event.
        """
        self._require("survival", "predict_median", instead="predict")
        knots = self.target.knots
        return self._summarise(X, strict, lambda *chunk: median_times(self._average(*chunk), knots))

    @with_sections
    def predict_members(self, X: Any, *, strict: bool = False) -> np.ndarray:
        """Predict with each member of the ensemble.

        Parameters
        ----------
        {X}
        {strict}

        Returns
        -------
        ndarray of shape (rows, members[, classes, targets or quantiles])
            Probabilities or values. Their average under the members' weights is the model's.
        """
        return self._like_y(self._summarise(X, strict, lambda members, _: members))

    @with_sections
    def predict_spread(self, X: Any, *, strict: bool = False) -> np.ndarray:
        """Measure how much the members disagree, which is usually far less than the error.

        Parameters
        ----------
        {X}
        {strict}

        Returns
        -------
        ndarray of shape (rows[, classes, targets or quantiles])
            The weighted standard deviation of `predict_members`.
        """
        weights = self.member_weights
        return self._like_y(
            self._summarise(X, strict, lambda members, _: weighted_spread(members, weights))
        )

    @with_sections
    def predict_interval(
        self, X: Any, coverage: float = 0.9, *, strict: bool = False
    ) -> np.ndarray:
        """Predict intervals for a regressor's targets.

        Parameters
        ----------
        {X}
        {coverage}
        {strict}

        Returns
        -------
        ndarray of shape (rows, 2), or (rows, targets, 2) if y was two-dimensional
            Lower and upper bounds.
        """
        self._require_coverage("predict_interval")
        self._require("regression", "predict_interval", instead="predict_set")
        threshold = self._threshold(coverage)

        def bounds(members: np.ndarray, table: TypedTable) -> np.ndarray:
            centre, scale = self._centre_and_scale(members, table)
            return np.stack([centre - threshold * scale, centre + threshold * scale], axis=-1)

        intervals = self._summarise(X, strict, bounds)
        if self.is_never_negative:
            intervals = intervals.clip(min=0)
        return intervals[:, 0] if self.target.is_vector or self.quantiles else intervals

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
        boolean ndarray of shape (rows, classes)
            In the order of `predict_proba`. The likeliest class is always in the set.
        """
        self._require_coverage("predict_set")
        self._require("classification", "predict_set", instead="predict_interval")
        if per_class and self.calibration is not None and self.target.classes is not None:
            threshold = self.calibration.class_thresholds(coverage, self.target.classes)
        else:
            threshold = self._threshold(coverage)
        return self._summarise(
            X, strict, lambda *chunk: conformal.class_sets(self._average(*chunk), threshold)
        )

    def calibrated(self, X: Any, y: Any, *, probabilities: bool = False) -> "Predictor":
        """Calibrate intervals or sets by split conformal prediction.

        They then cover new rows from the same source at least as often as asked, on average.

        Parameters
        ----------
        X : list of dicts, data frame or array
            Rows that played no part in fitting or pruning.
        y : array-like of shape (rows,) or (rows, targets)
            Their labels or values.
        probabilities : bool, default=False
            Whether to correct a classifier's probabilities too, so that they match how often
            each class occurs. A threshold from `choose_threshold` is then chosen again.

        Returns
        -------
        Predictor
            A calibrated copy. Without `probabilities`, it predicts the same.
        """
        if not probabilities:
            self._require_coverage("calibrate without probabilities=True")
        elif not self.target.n_choices:
            raise ValueError("A regressor has no probabilities. Calibrate only its intervals.")
        table, y_true = self.read_labelled(X, y)
        sketches, harm = self.metadata.get("sketches", {}), "the coverage will be lower than asked"
        warn_of_repeats(sketches, hash_rows(table, y_true), "calibration", harm)
        if probabilities:
            return with_true_probabilities(self, table, y_true)
        if self.objective.has_classes:
            y_pred = self.average_output(table)
            return replace(self, calibration=conformal.calibrate_classes(y_true, y_pred, True))
        centre, scale = self._single.summarise(
            table, lambda *chunk: np.stack(self._centre_and_scale(*chunk), axis=1)
        ).swapaxes(0, 1)
        scores = np.sort(np.abs(y_true - centre) / scale, axis=0)
        return replace(self, calibration=Calibration(scores, True, self._noise))

    def with_threshold(self, threshold: Any) -> "Predictor":
        """Choose the probability from which `predict` gives the second of two classes, or a label.

        The model file and ONNX keep it. Probabilities and sets do not change. It belongs to the
        fitted model, so an estimator's `clone` and another `fit` drop it.

        Parameters
        ----------
        threshold : float in [0, 1], sequence or dict of them, or None
            The second class is predicted where its probability is at least this. A multilabel
            model takes one for all labels or one for each. None goes back to the likelier class.

        Returns
        -------
        Predictor or estimator
            A copy. The original does not change.
        """
        metadata = {key: value for key, value in self.metadata.items() if key != decisions.RULE}
        return replace(self, decision_threshold=threshold, metadata=metadata)

    def choose_threshold(
        self, X: Any, y: Any, metric: str | None = None, *, cost: Any = None
    ) -> Self:
        """Find the threshold that decides these rows best, or one for each of several labels.

        Parameters
        ----------
        X : list of dicts, data frame or array
            Rows that played no part in fitting.
        y : array-like of shape (rows,) or (rows, labels)
            Their labels.
        metric : {"f1", "accuracy", "balanced_accuracy"}, default=None
            What to maximise. Without `cost`, None means "f1".
        cost : pair of float, default=None
            The cost of missing the second class, and that of a false alarm. Their total is
            minimised. A multilabel model takes one pair, or one for each label.

        Returns
        -------
        Predictor or estimator
            A copy with that threshold, as from `with_threshold`. The original does not change.
        """
        rule = decisions.checked_rule(metric, cost, self.target)
        table, y_true = self.read_labelled(X, y)
        self.warn_if_trained_on(table, y_true, "given", "the threshold will be off")
        return with_best_threshold(self, rule, table, y_true)

    def drift(self, X: Any, *, reference: Any = None) -> "pd.DataFrame":
        """Compare new rows with summaries of the training rows, column by column.

        Parameters
        ----------
        X : list of dicts, data frame or array
            The new rows. They need no target.
        reference : list of dicts, data frame or array, default=None
            Rows to compare with in place of training's.

        Returns
        -------
        pandas.DataFrame
            A row for each column that the model uses, the worst first. It tells whether the
            column has "drifted", the "finding" in words, the "effect" on the predictions, the
            "distance" between the distributions, and the shares "missing" and "unseen".
            ``attrs["prediction"]`` tells whether the mean prediction has drifted.
        """
        profile, table = self.profile_of(reference), self.schema.read(X, warn=False)
        return drift.drift_frame(self, profile, table)

    def profile_of(self, X: Any) -> Profile:
        """Internal: the summaries of these rows or, for None, of training's."""
        if X is None and self.profile is not None:
            return self.profile
        if X is None or not len(table := self.schema.read(X, warn=False)):
            raise ValueError(drift.NO_PROFILE if X is None else "The reference has no rows.")
        y_pred = self.explained_output(sampled(table))
        return fit_profile(self.schema.used, table, y_pred, None, self.min_support)

    def explain(self, X: Any, output: Any = None) -> explanation.Explanation:
        """Give each row's reasons: how far each column moves its prediction from the mean one.

        They are quick approximations of `shap_values`, and add up to the prediction.

        Parameters
        ----------
        X : dict, list of dicts, data frame or array
            The rows to explain.
        output : class, target name or quantile, default=None
            What to explain. None is the second of two classes, each row's likeliest of more, the
            only target, or the median.

        Returns
        -------
        Explanation
            With `values` (rows, columns), `base_values` (rows,), `top` and `to_shap`.
        """
        return explanation.explain(self.explainer, X, output)

    def shap_values(
        self,
        X: Any,
        *,
        n_permutations: int = 2,
        return_std: bool = False,
        progress: bool | None = None,
    ) -> tuple[np.ndarray, ...]:
        """Split each prediction among the original columns, as Shapley values.

        A row is compared with the model's background. With up to six columns the values are
        exact; with more they are sampled, and still add up. `explain` is much quicker.

        Parameters
        ----------
        X : dict, list of dicts, data frame or array
            The rows to explain.
        n_permutations : int, default=2
            The fewest orders of the columns to sample for each centre of the background; even.
            Four times as many halve the error. Where exact values cost no more, they are given.
        return_std : bool, default=False
            Whether to give the values' standard errors too, which takes two more permutations.
        progress : bool, default=None
            Whether to show a progress bar. None shows it in a terminal or a notebook.

        Returns
        -------
        values : ndarray of shape (rows, columns) or (rows, columns, outputs)
            For each column of training, its effect on each class's probability, each target or
            each quantile. ``base + values.sum(axis=1)`` is the prediction.
        base : float or ndarray of shape (outputs,)
            The mean prediction for the background.
        std : ndarray shaped like `values`
            Only with `return_std`: the error of sampling orders, and 0 where values are exact.
        """
        shapley = Shapley(self.explainer, n_permutations)
        found = shapley.explain(self.schema.read(X), with_errors=return_std, progress=progress)
        values, std = (self._like_y(found[..., at]).copy() for at in (0, 1))
        base = self._like_y(self.explainer.base).copy()[()]
        return (values, base, std) if return_std else (values, base)

    def with_background(self, X: Any, max_rows: int = 64) -> "Predictor":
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
        Predictor or estimator
            A copy, which predicts the same. The original does not change.
        """
        if X is None:
            parts = tuple(replace(part, centres=None) for part in self.parts)
            return replace(self, parts=parts, background=None)
        if not isinstance(max_rows, Integral) or max_rows < 1:
            raise ValueError(f"max_rows must be a positive integer, but it is {max_rows!r}.")
        if not len(table := self.schema.read(X)):
            raise ValueError("The background has no rows. Give some that are like training's.")
        return background.with_centres(self, table, self.average_output(table), most=int(max_rows))

    @cached_property
    def explainer(self) -> Explainer:
        """Internal: the background, ready for typed rows."""
        return Explainer(self)

    @property
    def _noise(self) -> tuple[NoiseModel, ...]:
        if self.calibration is None:
            return (CONSTANT_NOISE,) * len(self.target.names)
        return self.calibration.noise

    @cached_property
    def _double(self) -> Ensemble:
        kernel = partial(cpu_kernel, dtype=np.float64)
        return Ensemble(self.parts, self.objective, self.schema.offsets, kernel)

    def _summarise(self, X: Any, strict: bool, summary: Summary) -> np.ndarray:
        is_double = isinstance(X, np.ndarray) and X.dtype == np.float64 and X.ndim == 2
        ensemble = self._double if is_double and len(X) <= MAX_DOUBLE_ROWS else self._single

        def summarise(table: TypedTable) -> np.ndarray:
            if len(table.numbers) >= ROWS_TO_JUDGE:
                drift.warn_of_lost_cells(self, table)
            return ensemble.summarise(table, summary)

        return map_blocks(self.schema, X, summarise, strict)

    def _chosen_classes(self, members: np.ndarray, table: TypedTable) -> np.ndarray:
        return choose_classes(self._average(members, table), self.decision_threshold)

    def _centre_and_scale(
        self, members: np.ndarray, table: TypedTable
    ) -> tuple[np.ndarray, np.ndarray]:
        centre, spread = interval_basis(
            self._average(members, table), self._pooled_spread(members, table), self.quantiles
        )
        spread = self.schema.trend.usual_error(table) if self.schema.trend else spread
        return centre, noise_scales(self._noise, centre, spread, table)

    def _threshold(self, coverage: float) -> np.ndarray:
        if self.calibration is None:
            raise ValueError(
                "This model has seen no held-out rows, so it cannot judge its errors. "
                "Call calibrate with rows that fit never saw."
            )
        return self.calibration.threshold(coverage)

    def _like_y(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[..., 0] if self.predicts_scalars else outputs

    def _require_coverage(self, method: str) -> None:
        if self.objective.covers_with is None:
            raise ValueError(
                f"{method} is not for a {self.target.task} model: sets and intervals cover a row's "
                "one true class or value. Use the probabilities that it predicts."
            )

    def _require(self, task: str, method: str, instead: str) -> None:
        if self.target.task != task:
            raise ValueError(
                f"{method} is for {task}, but this is a {self.target.task} model. Use {instead}."
            )
