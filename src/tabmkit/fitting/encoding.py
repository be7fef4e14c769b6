"""A fold's rows as a network sees them: encoded inputs, a scaled target and relative weights.

A built-in regression loss needs no shifts. An offset is subtracted from the target. Under the log
link, the deviance of a mean `size * rate` is `size ** (2 - power)` times that of `rate` against
`y / size`, so exposures and offsets become weights.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

import numpy as np

from tabmkit.backends.interface import Backend, EncodedRows, Table
from tabmkit.features.encoder import (
    Encoder,
    Fitted,
    Further,
    Inputs,
    extend_encoder,
    fit_encoder,
    widen_encoder,
)
from tabmkit.features.feature import EncoderSettings, Training
from tabmkit.features.ramps import Ramps
from tabmkit.features.screening import relevance
from tabmkit.fitting.dataset import EVERY_ROW, Dataset, Fold, Sample
from tabmkit.fitting.plan import Plan
from tabmkit.objectives.objective import LOG, Objective, Scaling
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.tables import TypedTable
from tabmkit.tables.offsets import Offsets

TINY = 1e-300
T = TypeVar("T")


def without_offsets(rows: Sample, offsets: Offsets, objective: Objective) -> Sample:
    """The rows as they would be at exposure 1 and offset 0, with the same best fit."""
    if not offsets:
        return rows
    if not offsets.multiplies(objective.link == LOG):
        return replace(rows, y=rows.y - offsets.shift(rows.table))
    size = offsets.size(rows.table)
    # Under a trend, large series count for more, but not so much that small ones drown.
    power = objective.power or (1.5 if offsets.trend else 1)
    weights = np.where(size > 0, size ** (2 - power), TINY)[:, 0]
    weights = weights if rows.weights is None else weights * rows.weights
    return replace(rows, y=rows.y / size.clip(min=TINY), weights=weights)


@dataclass(frozen=True)
class Labeller:
    """What a loss is given for each row: its target, its weight and, with a head, its terms."""

    objective: Objective
    of_logits: Offsets
    offsets: Offsets  # of the prediction
    ramps: Ramps
    scaling: Scaling
    mean_weight: float

    @classmethod
    def fit(
        cls, dataset: Dataset, train: Sample, objective: Objective, scaling: Scaling | None = None
    ) -> Self:
        of_logits, offsets = dataset.schema.offsets.split(objective)
        plain = without_offsets(train, offsets, objective)
        scaling = scaling or objective.fit_scaling(plain.y, plain.weights, dataset.target.n_outputs)
        if objective.is_unscaled and objective.link != LOG:
            objective = replace(objective, units=tuple(np.where(scaling[1], scaling[1], 1)))
        weights = (train if objective.is_unscaled else plain).weights
        mean_weight = 1.0 if weights is None else weights.mean()
        return cls(objective, of_logits, offsets, Ramps(), scaling, mean_weight)

    def with_ramps(self, ramps: Ramps) -> Self:
        objective = self.objective
        if objective.is_unscaled or self.of_logits or len(ramps):
            head = objective.head_for(len(self.scaling[0]), len(ramps))
            objective = replace(objective, head=head)
        return replace(self, objective=objective, ramps=ramps)

    def labels(self, rows: Sample) -> tuple[np.ndarray, np.ndarray | None]:
        """The `target` and `weight` of `EncodedRows`."""
        objective = self.objective
        if objective.is_unscaled:
            target = rows.y
        else:
            rows = without_offsets(rows, self.offsets, objective)
            target = objective.scale_target(rows.y, *self.scaling)
        if objective.head is not None:
            shifts = self._to_target_units(rows.table) if objective.is_unscaled else None
            target = np.column_stack([target, self.terms(rows.table, shifts)]).astype(np.float32)
        weights = rows.weights
        return target, None if weights is None else (weights / self.mean_weight).astype(np.float32)

    def terms(self, table: TypedTable, shifts: np.ndarray | None = None) -> np.ndarray:
        """float32 (rows, terms), which take the outputs to logits or scaled targets."""
        if (head := self.objective.head) is None:
            return np.empty((len(table), 0), np.float32)
        shifts = self.of_logits.shift(table) if shifts is None else shifts
        return head.terms(shifts, self.ramps.transform(table)).astype(np.float32)

    def unscale(self, outputs: np.ndarray, table: TypedTable) -> np.ndarray:
        """The members' mean probabilities or scaled targets -> the prediction."""
        y_pred = self.objective.unscale(outputs, *self.scaling)
        if not self.offsets:
            return y_pred
        return self.offsets.apply(y_pred, table, self.objective.link == LOG)

    def _to_target_units(self, table: TypedTable) -> np.ndarray:
        """Shifts that let the network itself work near zero, whatever the target's size."""
        centre, scale = self.scaling
        if self.objective.link == LOG:
            return np.log((self.offsets.size(table) * scale).clip(min=TINY))
        return (self.offsets.shift(table) + centre) / self.objective.units


class SharedTables:
    """Makes each thing once, for any number of threads. Another process gets an empty one."""

    def __init__(self) -> None:
        self.made: dict[Hashable, Any] = {}
        self.lock = threading.Lock()
        self.locks: dict[Hashable, threading.Lock] = defaultdict(threading.Lock)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return SharedTables, ()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self.lock:
            lock = self.locks[key]
        with lock:
            if key not in self.made:
                self.made[key] = make()
            return self.made[key]


@dataclass(frozen=True)
class Encoded:
    """Rows to train on, and what was learnt from them."""

    encoder: Encoder
    labeller: Labeller
    further: Further
    rows: EncodedRows
    # After widening: each input's old position, and whether rows show what the old ones could not.
    origins: dict[str, np.ndarray] = field(default_factory=dict)
    has_changed: bool = False
    relevance: np.ndarray | None = None  # of each numeric input and each one-hot feature
    loaded: SharedTables = field(default_factory=SharedTables)

    @classmethod
    def of(cls, fitted: Fitted, labeller: Labeller, rows: Sample, *widening: Any) -> "Encoded":
        labeller = labeller.with_ramps(fitted.encoder.ramps)
        encoded = EncodedRows(*fitted.inputs, *labeller.labels(rows))
        return cls(fitted.encoder, labeller, fitted.further, encoded, *widening)

    @property
    def shape(self) -> tuple[list[int], int]:
        """A network's cardinalities, and its outputs with any slopes."""
        head = self.labeller.objective.head
        return self.encoder.cardinalities, head.width if head else len(self.labeller.scaling[0])

    def table(self, backend: Backend) -> Table:
        return self.loaded.get(backend, lambda: backend.load(self.rows))

    def transform(self, rows: Sample) -> EncodedRows:
        """For further training rows, which the encoder has never seen."""
        inputs = self.further(rows.table, rows.groups, rows.times)
        return EncodedRows(*inputs, *self.labeller.labels(rows))


def encode(
    dataset: Dataset,
    train: Sample,
    objective: Objective,
    settings: EncoderSettings,
    seed: int,
    fold: Fold = EVERY_ROW,
) -> Encoded:
    labeller = Labeller.fit(dataset, train, objective)
    training = as_training(dataset, train, labeller, settings, seed, fold)
    encoded = Encoded.of(fitted := fit_encoder(training), labeller, train)
    if 0 < settings.relevance_from <= sum(each.shape[1] for each in fitted.inputs):
        return replace(encoded, relevance=relevance(training, *fitted.inputs))
    return encoded


def extend(
    first: Encoded, plan: Plan, rows: Sample, settings: EncoderSettings, seed: int
) -> Encoded:
    """`rows`, which include those of `first`, with the same inputs. See `extend_encoder`."""
    training = as_training(plan.dataset, rows, first.labeller, settings, seed)
    training = replace(training, left_out=plan.absent_share)
    return Encoded.of(
        extend_encoder(first.encoder, training, Inputs(*first.rows[:2])), first.labeller, rows
    )


def widen(
    old: Pipeline, plan: Plan, train: Sample, every: Sample, settings: EncoderSettings, seed: int
) -> Encoded:
    """`train`, for a network that goes on from `old`, with inputs for what `every` row shows."""
    labeller = Labeller.fit(
        plan.dataset, train, plan.objective, (old.target_offset, old.target_scale)
    )
    both = (as_training(plan.dataset, rows, labeller, settings, seed) for rows in (train, every))
    wide = widen_encoder(old.encoder, *both, left_out=plan.absent_share)
    return Encoded.of(wide, labeller, train, wide.origins, wide.has_changed)


def as_training(
    dataset: Dataset,
    rows: Sample,
    labeller: Labeller,
    settings: EncoderSettings,
    seed: int,
    fold: Fold = EVERY_ROW,
) -> Training:
    """The rows as an encoder learns from them. The labeller's ramps play no part.

    Streaming leaves out what would give away the validation rows of `fold`.
    """

    def others() -> Iterator[Training]:
        batches = dataset.streamed_rows(fold)
        return (as_training(dataset, batch, labeller, settings, seed) for batch in batches)

    objective = labeller.objective
    plain = without_offsets(rows, labeller.offsets, objective)
    y = objective.scale_target(plain.y, *labeller.scaling)
    if np.isnan(y).any():  # A missing label says no more than the label's share does.
        y = np.where(np.isnan(y), objective.constant_prediction(y, plain.weights), y)
    return Training(
        table=rows.table,
        y=y,
        weights=plain.weights,
        groups=rows.groups,
        times=rows.times,
        schema=dataset.schema,
        settings=settings,
        seed=seed,
        is_robust=objective.is_robust,
        others=others if dataset.is_streamed else None,
        directions=dataset.directions,
        min_support=dataset.min_support,
    )
