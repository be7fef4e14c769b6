"""The arguments and the `fit` that classifier and regressor share."""

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from tabmkit.docstrings import with_sections
from tabmkit.estimators.catboost_names import refuse_catboost_names
from tabmkit.estimators.constraints import CONSTRAINTS, PLACES, SETTINGS, Arguments
from tabmkit.estimators.fitted import FittedMixin
from tabmkit.fitting.assembly import out_of_fold
from tabmkit.fitting.dataset import Dataset, read_dataset
from tabmkit.fitting.model import fit_model
from tabmkit.fitting.plan import FitOptions
from tabmkit.fitting.presets import describable
from tabmkit.fitting.progress import Callback
from tabmkit.fitting.updating.model import update_model
from tabmkit.io.files.folders import Paths
from tabmkit.io.frames import with_names
from tabmkit.runtime.correction import outdated
from tabmkit.tables.labels import plain_labels
from tabmkit.tables.schema import declared_names
from tabmkit.tables.target import classifier_task
from tabmkit.threads import using_threads
from tabmkit.training.budget import Budget

if TYPE_CHECKING:
    from tabmkit.tables.labelled import Labelled

Method = TypeVar("Method", bound=Callable[..., Any])


def _explaining_catboost_names(method: Method) -> Method:
    @wraps(method)
    def explaining(*arguments: Any, **keywords: Any) -> Any:
        try:
            return method(*arguments, **keywords)
        except TypeError as error:
            refuse_catboost_names(keywords)
            if method is Arguments.__init__:  # Python names that class, which users never see.
                message = str(error).replace(method.__qualname__, type(arguments[0]).__name__)
                raise TypeError(message) from None
            raise

    return cast(Method, explaining)


class TabMEstimator(Arguments, FittedMixin, BaseEstimator):
    _task: ClassVar[str]
    _parameter_constraints = CONSTRAINTS
    __init__ = _explaining_catboost_names(Arguments.__init__)

    def set_params(self, **params: Any) -> Self:
        refuse_catboost_names(params, ValueError)
        return super().set_params(**params)

    set_params.__doc__ = BaseEstimator.set_params.__doc__

    @_explaining_catboost_names
    @with_sections
    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups: Any = None,
        times: Any = None,
        callback: Callable[[dict[str, Any]], Any] | None = None,
    ) -> Self:
        """Train on a table as it comes.

        After Ctrl-C the estimator holds the best model so far, and the KeyboardInterrupt goes on
        to the caller.

        Parameters
        ----------
        {training_X}
        {y}
        {fit_keywords}
        {callback}

        Returns
        -------
        self : estimator
            This estimator, fitted.
        """
        given = {
            "sample_weight": sample_weight,
            "X_val": X_val,
            "y_val": y_val,
            "sample_weight_val": sample_weight_val,
            "groups": groups,
            "times": times,
        }
        return self._fit(X, y, given, Budget.start(), callback)

    @with_sections
    def fit_files(
        self,
        files: Paths,
        target: str | Sequence[str],
        *,
        drop: str | Sequence[str] = (),
        time_column: str | None = None,
        group_column: str | None = None,
        stream: bool | None = None,
        encoding: str | None = None,
        decimal: str | None = None,
        day_first: bool | None = None,
        weight_column: str | None = None,
        validation: Paths | None = None,
        callback: Callable[[dict[str, Any]], Any] | None = None,
    ) -> Self:
        """Train on files, which may be larger than memory.

        Parameters
        ----------
        files : str, path-like or list of them
            A file, several files with the same columns, or a pattern such as "parts/*.parquet".
        target : str or sequence of str
            The column to predict, or several: a regressor's targets or a classifier's 0/1 labels.
        drop : str or sequence of str, default=()
            Columns to leave out.
        time_column : str, default=None
            A column of dates or numbers. The latest rows are held out for validation.
        group_column : str, default=None
            A column of groups, which is not a feature. Whole groups are held out for validation.
        stream : bool, default=None
            Whether to keep the rows on disk, so that memory does not grow with their number.
            None streams only a table that would not fit.
        encoding : str, default=None
            The encoding of text files, as in `read_table`.
        decimal : str, default=None
            The decimal mark, "." or ",", as in `read_table`.
        day_first : bool, default=None
            Whether 03/04/2025 is in April, as in `read_table`.
        weight_column : str, default=None
            A column of the rows' weights, which is not a feature. Rows of weight zero are left out.
        validation : str, path-like or list of them, default=None
            Files of validation rows, like `X_val` and `y_val`. They are held in memory.
        {callback}

        Returns
        -------
        self : estimator
            This estimator, fitted.
        """
        # Here, so that a fit of arrays loads neither Arrow nor pandas.
        from tabmkit.io.files.reading import TableFiles
        from tabmkit.tables.labelled import Roles, read_labelled

        clock = Budget.start()
        self._validate_params()
        roles = Roles.of(target, drop, time_column, group_column, weight_column)
        table = TableFiles(files, encoding, decimal, day_first)
        rows = read_labelled(table, roles, self._task, stream, self.categorical_features)
        return self._fit_labelled(rows.with_validation(validation, roles), clock, callback)

    @with_sections
    def update(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups: Any = None,
        times: Any = None,
    ) -> Self:
        """Train a copy of the fitted model further.

        Give the old rows together with the new ones if you can. If the new ones bring something
        new, this is then a fresh fit. Given alone, they count by their share of all rows. The copy
        keeps the classes and the loss. Its validation score is from `X_val`, or from rows of `X`
        that the model has certainly never seen; without either it is None.

        Parameters
        ----------
        {X}
        {y}
        {fit_keywords}

        Returns
        -------
        estimator
            A fitted copy. This estimator does not change.
        """
        given = {"X_val": X_val, "y_val": y_val, "sample_weight_val": sample_weight_val}
        given |= {"sample_weight": sample_weight, "groups": groups, "times": times}
        return self._update(X, y, given)

    def _update(self, X: Any, y: Any, given: dict[str, Any]) -> Self:
        old, options, budget = self._predictor(), self._options(), Budget.start(self.time_limit)
        given = given | {"class_weight": self.class_weight, "min_support": self.min_support}
        with using_threads(self.n_jobs):
            updated = update_model(old, X, y, given, options, budget)
        return self._with_new_networks(outdated(updated, is_retrained=True))

    def _fit_labelled(self, rows: "Labelled", clock: Budget, callback: Any = None) -> Self:
        with using_threads(self.n_jobs), rows.cells_located():
            return self._fit(rows.X, rows.y, rows.given, clock, callback)

    def _fit(
        self, X: Any, y: Any, given: dict[str, Any], clock: Budget, callback: Any = None
    ) -> Self:
        """`time_limit` counts from the start of `clock`."""
        options = self._options(callback)
        dataset, budget = self._read(X, y, given), clock.limited_to(self.time_limit)
        self.predictor_, plan, bag = fit_model(dataset, options, budget)
        self.__dict__.pop("oof_predictions_", None)
        if (held_out := out_of_fold(plan, bag)) is not None:
            self.oof_predictions_ = held_out
        if bag.stopped_by == "interrupt":
            raise KeyboardInterrupt
        return self

    def _read(self, X: Any, y: Any, given: dict[str, Any]) -> Dataset:
        if self.class_weight is not None and self._task != "classification":
            raise ValueError("class_weight is for classifiers. Use sample_weight in fit instead.")
        reading = {name: getattr(self, name) for name in ("categorical_features", "class_weight")}
        reading |= {n: getattr(self, n) for n in ("loss", "exposure", "offset", "monotonic_cst")}
        if self.text_features is not None or self.preset != "paper":
            reading["text_features"] = self.text_features
        task = classifier_task(y) if self._task == "classification" else self._task
        if self.class_weight is not None and task == "multilabel":
            raise ValueError(
                "class_weight weights a row by its one class, but a multilabel row has several. "
                "Use sample_weight, or with_threshold for rare labels."
            )
        return read_dataset(X, y, task, min_support=self.min_support, **reading, **given)

    def _options(self, callback: Any = None) -> FitOptions:
        self._validate_params()
        settings = {name: getattr(self, name) for name in SETTINGS}
        return FitOptions(
            preset=self.preset,
            overrides={name: _plain(name, v) for name, v in settings.items() if v is not None},
            time_limit=self.time_limit,
            checkpoint_dir=self.checkpoint_dir,
            ray_address=self.ray_address,
            device=self.device,
            precision=self.precision,
            n_jobs=self.n_jobs,
            random_state=self.random_state,
            verbose=self.verbose,
            callback=None if callback is None else Callback(callback),
            params=self._stored_params(),
        )

    def _stored_params(self) -> dict[str, Any]:
        """The arguments as JSON, without functions, random generators, folders and addresses."""
        params = {name: getattr(self, name) for name in CONSTRAINTS if name not in PLACES}
        if self.class_weight is not None and not isinstance(self.class_weight, str):
            by_label = dict(self.class_weight.items())
            labels = plain_labels(np.fromiter(by_label, object))
            weights = map(describable, by_label.values())
            params["class_weight"] = [list(pair) for pair in zip(labels, weights, strict=True)]
        if isinstance(signs := with_names(self.monotonic_cst), Mapping):
            params["monotonic_cst"] = {str(name): describable(signs[name]) for name in signs}
        elif signs is not None:
            params["monotonic_cst"] = list(map(describable, signs))
        for name in ("categorical_features", "text_features"):
            if params[name] is not None:
                params[name] = list(map(describable, declared_names(params[name])))
        return {
            name: describable(value)
            for name, value in params.items()
            if not callable(value) and not isinstance(value, np.random.RandomState)
        }

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.string = True
        return tags


def _plain(name: str, value: Any) -> Any:
    """A search grid hands out NumPy scalars, which torch takes only in some places."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, bool) and SETTINGS[name] != ["boolean"]:
        raise ValueError(f"{name} takes a number, not {value}.")
    return value
