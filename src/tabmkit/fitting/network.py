"""Training one network, with its encoder, on one fold."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tabmkit.backends.interface import Backend, EncodedRows, Step
from tabmkit.fitting.config import Config
from tabmkit.fitting.cross_validation import CrossValidation
from tabmkit.fitting.dataset import Dataset, Fold, Sample
from tabmkit.fitting.encoding import Preprocessing, fit_preprocessing
from tabmkit.fitting.resources import Resources
from tabmkit.fitting.validator import Validator, stopping_error
from tabmkit.network.parameters import Weights
from tabmkit.network.spec import Network, NetworkSpec
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.training.budget import Budget
from tabmkit.training.checkpoint import Checkpoint
from tabmkit.training.disk_rows import DiskRows
from tabmkit.training.history import Epoch, Outcome
from tabmkit.training.loop import Trainer


@dataclass(frozen=True)
class TrainedNetwork:
    pipeline: Pipeline
    outcome: Outcome
    report: dict[str, Any]  # "n_parameters", "step", "device", "precision" and "isa"
    n_rows: int
    prediction: np.ndarray  # on the fold's validation rows, (rows, outputs)
    n_refit_rows: int = 0


class Encoded(NamedTuple):
    preprocessing: Preprocessing
    rows: EncodedRows
    spec: NetworkSpec


def train_network(
    cv: CrossValidation, resources: Resources, fold: Fold, config: Config, seed: int, **given: Any
) -> TrainedNetwork:
    """Takes the keywords of `train_encoded`."""
    encoded = encode(cv, cv.dataset.training_rows(fold), config, seed)
    return train_encoded(cv, resources, fold, encoded, config, seed, **given)[0]


def encode(cv: CrossValidation, train: Sample, config: Config, seed: int) -> Encoded:
    preprocessing, rows = fit_preprocessing(cv.dataset, train, cv.objective, config, seed)
    shape = preprocessing.encoder.cardinalities, preprocessing.n_outputs
    return Encoded(preprocessing, rows, config.spec(config.fit_embedding(rows.numeric), *shape))


def train_encoded(
    cv: CrossValidation,
    resources: Resources,
    fold: Fold,
    encoded: Encoded,
    config: Config,
    seed: int,
    *,
    budget: Budget,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    watch: Callable[[Pipeline], None] | None = None,
) -> tuple[TrainedNetwork, Weights]:
    """The network at its best epoch, and its weights as a step takes them.

    For analyses, `watch` is given each epoch's pipeline.
    """
    dataset, group = cv.dataset, resources.group
    held_out = dataset.validation_rows(fold)
    error_of = stopping_error(cv.metric, held_out, encoded.rows.target)
    validator = Validator(held_out, encoded.preprocessing, error_of, group)

    def validate() -> float:
        if watch is not None:
            watch(as_pipeline(encoded, step.weights(), config))
        return validator.error(predict())

    def predict() -> np.ndarray:
        return step.predict(validation) if len(validator.inputs.numeric) else np.empty(0)

    def after_epoch(epoch: Epoch) -> None:
        validator.on_epoch(epoch)
        on_epoch(epoch)

    with open_training(dataset, resources, fold, encoded, config, seed) as (
        backend,
        step,
        disk_rows,
    ):
        validation = backend.load(validator.inputs)
        trainer = Trainer(
            step,
            validate,
            budget=budget,
            on_epoch=after_epoch,
            disk_rows=disk_rows,
            checkpoint=checkpoint_of(resources, seed),
        )
        outcome, weights = trainer.run(), step.weights()
        if validator.best is None:
            validator.best = validator.predict(predict())
    pipeline = as_pipeline(encoded, weights, config)
    described = {"n_parameters": encoded.spec.n_parameters, "step": step.name, **backend.report}
    return TrainedNetwork(pipeline, outcome, described, trainer.n_rows, validator.best), weights


@contextmanager
def open_training(
    dataset: Dataset,
    resources: Resources,
    fold: Fold,
    encoded: Encoded,
    config: Config,
    seed: int,
    weights: Weights | None = None,
) -> Iterator[tuple[Backend, Step, DiskRows | None]]:
    preprocessing, rows, spec = encoded
    network = Network(spec, weights) if weights else spec.untrained(seed)
    with (
        resources.opened(config) as opened,
        _on_disk(dataset, fold, preprocessing, rows, config.batch_size, seed) as disk_rows,
    ):
        backend = opened.backend
        assert backend is not None
        table = backend.load(rows if disk_rows is None else disk_rows.chunk)
        with backend.open_step(network, table, preprocessing.objective, config, seed) as step:
            yield backend, step, disk_rows


def checkpoint_of(resources: Resources, seed: int) -> Checkpoint | None:
    folder = resources.checkpoints
    return Checkpoint(folder.path_for(seed), resources.group) if folder else None


def as_pipeline(encoded: Encoded, weights: Weights, config: Config) -> Pipeline:
    preprocessing, network = encoded.preprocessing, Network(encoded.spec, weights)
    member_weights = np.full(config.k, 1 / config.k)
    return Pipeline(preprocessing.encoder, network, *preprocessing.scaling, member_weights)


@contextmanager
def _on_disk(
    dataset: Dataset,
    fold: Fold,
    preprocessing: Preprocessing,
    sampled: EncodedRows,
    batch_size: int,
    seed: int,
) -> Iterator[DiskRows | None]:
    """When streaming, all of the fold's training rows, in a file that even a kill removes."""
    if not dataset.is_streamed:
        yield None
        return
    with tempfile.TemporaryFile() as file:
        disk_rows = DiskRows(file, sampled, dataset.n_rows, batch_size)
        others = map(preprocessing.transform, dataset.streamed_rows(fold))
        disk_rows.write(chain([sampled], others), seed)
        yield disk_rows
