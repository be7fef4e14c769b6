"""A fit's plan: what was asked for, what the networks learn, and on which rows they are judged."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np

from tabmkit import tables
from tabmkit.fitting.blending import Estimate, blocks
from tabmkit.fitting.dataset import Dataset, Fold, Sample
from tabmkit.fitting.presets import BEST_NETWORKS, Config, Shape, resolve
from tabmkit.fitting.progress import Callback
from tabmkit.fitting.scoring import choose_metric, loss_metric
from tabmkit.objectives.metrics import Metric
from tabmkit.objectives.objective import Objective, get_objective
from tabmkit.runtime import Predictor
from tabmkit.runtime.pipeline import Pipeline

# Under a time limit, validating each network once may take about this share of it. The speed is
# assumed and not measured, so that the rows do not depend on how busy the machine is.
VALIDATION_SHARE, MULTIPLY_ADDS_PER_SECOND = 0.1, 2e10
LEAST_VALIDATION_ROWS = 1000


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """What the caller of a fit asked for, before the preset has seen the table."""

    preset: str = "default"
    overrides: dict[str, Any] = field(default_factory=dict)  # fields of `Config` that are fixed
    time_limit: float | None = None
    checkpoint_dir: str | PathLike[str] | None = None
    ray_address: str | None = None
    device: str = "auto"
    precision: str = "auto"
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: int = 0
    callback: Callback | None = None
    # JSON that the model file stores as "params", and that a resumed fit must repeat.
    params: dict[str, Any] = field(default_factory=dict)

    def config(self, shape: Shape, searched: dict[str, Any] | None = None) -> Config:
        config = resolve(self.preset, shape, self.overrides | (searched or {}))
        if self.preset != "best":
            return config
        return replace(
            config, n_rounds=math.ceil(BEST_NETWORKS[bool(self.time_limit)] / config.n_bags)
        )

    @property
    def was_stopped_by_callback(self) -> bool:
        return self.callback is not None and self.callback.has_stopped

    def draw_seed(self) -> int:
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        # Without a seed, fresh entropy: NumPy's global generator stays as it is.
        return int(np.random.default_rng(self.random_state).integers(2**31))


@dataclass(frozen=True)
class Plan:
    dataset: Dataset
    folds: list[Fold]  # one for each network of a bag; all the same, if there is a single split
    objective: Objective
    metric: Metric
    # In an update: the share of all the rows that the model stands for which are not given again.
    left_out: float = 0.0
    absent_share: float = 0.0  # the same rows, as a share of the old ones
    is_for_gpu: bool = False  # whether the preset sizes the batches and networks for one

    @property
    def shape(self) -> Shape:
        return replace(self.dataset.shape, is_for_gpu=self.is_for_gpu)

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        config: Config,
        seed: int,
        device: str = "cpu",
        seconds: float | None = None,
    ) -> Self:
        """With `seconds`, validation takes no more rows than a CPU can afford in such a fit."""
        most_rows = math.inf
        if seconds is not None and device == "cpu" and not dataset.is_streamed:
            most_rows = max(_affordable_rows(dataset, config, seconds), LEAST_VALIDATION_ROWS)
        if config.cross_validate and dataset.validation is None:
            splits = tables.fold_splits(len(dataset.sample), config.n_bags, **_by(dataset, seed))
            folds = _as_folds(splits)
        else:
            fraction = min(config.validation_fraction, most_rows / len(dataset.sample))
            folds = [holdout(dataset, fraction, seed, most_rows)] * config.n_bags
        objective = get_objective(config.loss, dataset.target.task)
        if not dataset.schema.offsets:  # which would change their meaning with the link
            objective = objective.suited_to(dataset.sample.y)
        objective.check_target(dataset.sample.y)
        if callable(config.loss) and config.metric == "loss":
            # One scaling serves all folds, so that their scores can be compared.
            scaling = objective.fit_scaling(
                dataset.sample.y, dataset.sample.weights, dataset.n_classes
            )
            return cls(
                dataset, folds, objective, loss_metric(config.loss, objective.task, scaling, device)
            )
        held_out = [dataset.validation_rows(fold) for fold in folds]
        metric = choose_metric(config.metric, objective.quantiles, dataset.target, held_out)
        return cls(dataset, folds, objective, metric)

    def predictor(self, parts: Sequence[Pipeline]) -> Predictor:
        """A bare model of these parts, with their members' weights scaled to sum to 1."""
        total = sum(part.member_weights.sum() for part in parts)
        return Predictor(
            schema=self.dataset.schema,
            target=self.dataset.target,
            parts=tuple(replace(p, member_weights=p.member_weights / total) for p in parts),
            quantiles=self.objective.quantiles,
            link=self.objective.link.name,
        )

    def constant_prediction(self) -> np.ndarray:
        """The baseline without features (outputs)."""
        rows, n_outputs = self.dataset.sample, self.dataset.target.n_outputs
        return self.objective.constant_prediction(rows.y, rows.weights, n_outputs)

    @cached_property
    def validated(self) -> np.ndarray:
        """The held-out rows that some fold validates on, in order. A bag predicts only these."""
        return np.unique(np.concatenate([fold.validation for fold in self.folds]))

    def predicted(self, y_pred: np.ndarray) -> tuple[Sample, np.ndarray]:
        """Those of the `validated` rows whose prediction is not NaN, and that prediction."""
        rows, y_pred = self._known(y_pred)
        return self.dataset.held_out.take(rows), y_pred

    def score(self, y_pred: np.ndarray) -> float:
        held_out, (rows, y_pred) = self.dataset.held_out, self._known(y_pred)
        weights = None if held_out.weights is None else held_out.weights[rows]
        return self.metric(held_out.y[rows], y_pred.astype(np.float64, copy=False), weights)

    def _known(self, y_pred: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_known = ~np.isnan(y_pred[:, 0])
        return self.validated[is_known], y_pred if is_known.all() else y_pred[is_known]

    def error(self, y_pred: np.ndarray) -> float:
        return self.metric.as_error(self.score(y_pred))

    def estimate(self, y_pred: np.ndarray) -> Estimate:
        held_out, rows = self.dataset.held_out, np.flatnonzero(~np.isnan(y_pred[:, 0]))
        groups, times = (
            None if by is None else by[self.validated[rows]]
            for by in (held_out.groups, held_out.times)
        )
        errors = []
        for block in blocks(rows, groups, times):
            others = y_pred.copy()
            others[block] = np.nan
            errors.append(self.error(others))
        return Estimate(self.error(y_pred), errors)


def holdout(dataset: Dataset, fraction: float, seed: int, most_rows: float = math.inf) -> Fold:
    """At most so many of the validation rows that were given, or else `fraction` of the rows."""
    if (given := dataset.validation) is None:
        split = tables.holdout_split(len(dataset.sample), fraction, **_by(dataset, seed))
        return _as_folds([split])[0]
    rows = np.arange(len(given))
    if len(given) > most_rows:
        by: dict[str, Any] = {"seed": seed, "classes": given.y if dataset.n_classes else None}
        kept = tables.holdout_split(len(given), most_rows / len(given), **by)[1]
        rows = kept if len(kept) else rows
    return Fold(None, rows)


def _affordable_rows(dataset: Dataset, config: Config, seconds: float) -> float:
    per_row = config.n_bags * config.multiply_adds(dataset.shape.n_numeric, 0, dataset.n_classes)
    return VALIDATION_SHARE * seconds * MULTIPLY_ADDS_PER_SECOND / max(per_row, 1)


def _by(dataset: Dataset, seed: int) -> dict[str, Any]:
    classes = dataset.sample.y if dataset.n_classes else None
    return {
        "seed": seed,
        "classes": classes,
        "groups": dataset.sample.groups,
        "times": dataset.sample.times,
    }


def _as_folds(splits: list[tuple[np.ndarray, np.ndarray]]) -> list[Fold]:
    if not all(len(validation) for _, validation in splits):
        warnings.warn(
            "No row can be spared for validation, so the validation score is that of the "
            "training rows.",
            stacklevel=4,
        )
    return [Fold(train, validation if len(validation) else train) for train, validation in splits]
