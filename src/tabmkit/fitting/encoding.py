"""A fold's rows as a network sees them: encoded inputs, a scaled target and relative weights."""

import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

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
from tabmkit.fitting.dataset import EVERY_ROW, Dataset, Fold, Sample
from tabmkit.fitting.labels import Labeller, without_offsets
from tabmkit.fitting.plan import Plan
from tabmkit.objectives.objective import Objective
from tabmkit.runtime.pipeline import Pipeline

T = TypeVar("T")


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
    return Encoded.of(fit_encoder(training), labeller, train)


def extend(
    first: Encoded, plan: Plan, rows: Sample, settings: EncoderSettings, seed: int
) -> Encoded:
    """`rows`, which begin with those of `first`, with the same inputs."""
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
