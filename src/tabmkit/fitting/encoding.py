"""A fold's rows as a network sees them: encoded inputs, a scaled target and relative weights."""

from dataclasses import dataclass, replace

import numpy as np

from tabmkit.backends.interface import EncodedRows
from tabmkit.features.encoder import Encoder
from tabmkit.features.fit import fit_encoder
from tabmkit.features.monotone import fit_ramps
from tabmkit.features.settings import EncoderSettings
from tabmkit.features.statistics import Signal, Statistics
from tabmkit.features.text import BagLearner
from tabmkit.fitting.dataset import Dataset, Sample
from tabmkit.fitting.labels import Labeller, without_offsets
from tabmkit.objectives.objective import Objective, Scaling

MAX_SIGNAL_COLUMNS = 4
# What a text says about a class reaches the network through that class's column.
MAX_TEXT_SIGNAL_COLUMNS = 32


@dataclass(frozen=True)
class Preprocessing:
    """What was learnt from one fold's training rows."""

    encoder: Encoder
    labeller: Labeller
    statistics: Statistics | None  # only when streaming by groups or times
    bag_learners: list[BagLearner]  # likewise

    @property
    def objective(self) -> Objective:
        return self.labeller.objective

    @property
    def scaling(self) -> Scaling:
        return self.labeller.scaling

    @property
    def n_outputs(self) -> int:
        """The network's, with any slopes."""
        return self.objective.head.width if self.objective.head else len(self.scaling[0])

    def transform(self, rows: Sample) -> EncodedRows:
        """For further training rows, which the encoder has never seen."""
        target, weight = self.labeller.labels(rows)
        inputs = self.encoder.transform(rows.table)
        if self.statistics is not None and self.encoder.lookups:
            further = self.statistics.of_further_rows(rows.table.codes, rows.groups, rows.times)
            inputs.numeric[:, len(self.encoder.curves) :][:, : further.shape[1]] = further
        if self.bag_learners:
            further = np.hstack(
                [
                    each.of_further_rows(rows.table, rows.groups, rows.times)
                    for each in self.bag_learners
                ]
            )
            inputs.numeric[:, -further.shape[1] :] = further
        return EncodedRows(*inputs, target, weight)


def fit_preprocessing(
    dataset: Dataset, train: Sample, objective: Objective, settings: EncoderSettings, seed: int
) -> tuple[Preprocessing, EncodedRows]:
    offsets, ramps = dataset.schema.offsets, fit_ramps(train.table, dataset.directions)
    labeller = Labeller.fit(dataset, train, objective, ramps)
    target, weights = labeller.labels(train)
    signal = target_signal(train, labeller)
    hidden = [*dataset.directions, *offsets.slots]
    n_levels = dataset.schema.n_levels
    is_split = train.groups is not None or train.times is not None
    if dataset.is_streamed and is_split:
        # The spikes would show the rows beyond the sample their own group, or later times.
        settings = replace(settings, value_statistics=False)
    encoder, inputs, statistics = fit_encoder(train.table, n_levels, signal, settings, seed, hidden)
    learners = []
    for column, n_tokens in enumerate(dataset.schema.n_tokens):
        signal = target_signal(train, labeller, MAX_TEXT_SIGNAL_COLUMNS)
        learners.append(learner := BagLearner(column, n_tokens, signal, seed))
        numeric = np.hstack([inputs.numeric, learner.fit(train.table)], dtype=np.float32)
        inputs = inputs._replace(numeric=numeric)
        encoder = replace(encoder, bags=(*encoder.bags, learner.bag))
    kept = statistics if dataset.is_streamed and is_split else None
    preprocessing = Preprocessing(
        replace(encoder, ramps=ramps), labeller, kept, learners if kept else []
    )
    return preprocessing, EncodedRows(*inputs, target, weights)


def target_signal(train: Sample, labeller: Labeller, most: int = MAX_SIGNAL_COLUMNS) -> Signal:
    objective = labeller.objective
    plain = without_offsets(train, labeller.offsets, objective)
    values = _signal(objective.scale_target(plain.y, *labeller.scaling), objective, most)
    return Signal(values, _relative_weights(plain), train.groups, train.times)


def _relative_weights(rows: Sample) -> np.ndarray | None:
    return None if rows.weights is None else (rows.weights / rows.weights.mean()).astype(np.float32)


def _signal(y: np.ndarray, objective: Objective, most: int) -> np.ndarray:
    """What target statistics average: the first targets, or the most frequent classes."""
    if objective.is_robust:
        return np.column_stack([_midranks(each) for each in y.T[:most]])
    if y.ndim == 2:
        return y[:, :most].astype(np.float64)
    by_frequency = np.argsort(-np.bincount(y, minlength=2), kind="stable")
    return (y[:, None] == by_frequency[:-1][:most]).astype(np.float64)


def _midranks(values: np.ndarray) -> np.ndarray:
    _, index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[index] / len(values)
