"""Training one network, with its encoder, on one fold."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from tabmkit.features.encoder import Inputs
from tabmkit.fitting.backend import Backend, open_native, trains_natively
from tabmkit.fitting.config import Config
from tabmkit.fitting.cross_validation import CrossValidation
from tabmkit.fitting.dataset import Dataset, Fold, Sample
from tabmkit.fitting.encoding import Preprocessing, fit_preprocessing
from tabmkit.fitting.resources import Resources
from tabmkit.fitting.validator import Validator, stopping_error
from tabmkit.fitting.weights import fit_edges, to_network
from tabmkit.runtime.network import Pipeline
from tabmkit.training.budget import Budget
from tabmkit.training.checkpoint import Checkpoint
from tabmkit.training.disk_rows import DiskRows, EncodedRows
from tabmkit.training.history import Epoch, Outcome
from tabmkit.training.loop import Trainer
from tabmkit.training.steps.base import Arrays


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
    edges: list[np.ndarray]


def train_network(
    cv: CrossValidation, resources: Resources, fold: Fold, config: Config, seed: int, **given: Any
) -> TrainedNetwork:
    """Takes the keywords of `train_encoded`."""
    encoded = encode(cv, cv.dataset.training_rows(fold), config, seed)
    return train_encoded(cv, resources, fold, encoded, config, seed, **given)[0]


def encode(cv: CrossValidation, train: Sample, config: Config, seed: int) -> Encoded:
    preprocessing, rows = fit_preprocessing(cv.dataset, train, cv.objective, config, seed)
    return Encoded(preprocessing, rows, fit_edges(config, rows.numeric))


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
    alter: Callable[[Any], None] | None = None,
    watch: Callable[[Pipeline], None] | None = None,
) -> tuple[TrainedNetwork, Arrays]:
    """The network at its best epoch, and its weights as a step takes them.

    For analyses, `alter` is given the untrained module, and `watch` each epoch's pipeline.
    """
    dataset, group = cv.dataset, resources.group
    held_out = dataset.validation_rows(fold)
    error_of = stopping_error(cv.metric, held_out, encoded.rows.target)
    validator = Validator(held_out, encoded.preprocessing, error_of, group)

    def validate() -> float:
        if watch is not None:
            watch(as_pipeline(encoded, step.weights(), config))
        return validator.error(validation_outputs(validator.terms))

    def after_epoch(epoch: Epoch) -> None:
        validator.on_epoch(epoch)
        on_epoch(epoch)

    opened = open_training(dataset, resources, fold, encoded, validator.inputs, config, seed, alter)
    with opened as ((step, validation_outputs, report), disk_rows):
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
            validator.best = validator.predict(validation_outputs(validator.terms))
    pipeline = as_pipeline(encoded, weights, config)
    described = {"n_parameters": step.n_parameters, "step": step.name, **report}
    return TrainedNetwork(pipeline, outcome, described, trainer.n_rows, validator.best), weights


@contextmanager
def open_training(
    dataset: Dataset,
    resources: Resources,
    fold: Fold,
    encoded: Encoded,
    validation: Inputs,
    config: Config,
    seed: int,
    alter: Callable[[Any], None] | None = None,
) -> Iterator[tuple[Backend, DiskRows | None]]:
    open_backend: Callable[..., AbstractContextManager[Backend]] = open_native
    if alter is not None or not trains_natively(config, resources):
        # The only way from a fit into PyTorch, which takes seconds to import.
        from tabmkit.fitting.pytorch.training import open_torch

        open_backend = partial(open_torch, alter=alter)

    preprocessing, rows, edges = encoded
    with _on_disk(dataset, fold, preprocessing, rows, config.batch_size, seed) as disk_rows:
        held = rows if disk_rows is None else disk_rows.chunk
        arguments = held, edges, preprocessing, validation, config, resources, seed
        with open_backend(*arguments) as backend:
            yield backend, disk_rows


def checkpoint_of(resources: Resources, seed: int) -> Checkpoint | None:
    folder = resources.checkpoints
    return Checkpoint(folder.path_for(seed), resources.group) if folder else None


def as_pipeline(encoded: Encoded, weights: Arrays, config: Config) -> Pipeline:
    preprocessing, network = encoded.preprocessing, to_network(weights, config, encoded.edges)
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
