"""Training one part of a model: an encoder and a network, on one fold."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from tabmkit.estimators.config import Config
from tabmkit.estimators.conversion import build_module, to_network
from tabmkit.estimators.problem import Fold, Problem, Sample
from tabmkit.metrics import Metric
from tabmkit.runtime.network import Part
from tabmkit.tables import Target
from tabmkit.tables.encoder import Inputs
from tabmkit.tables.fitting import fit_encoder
from tabmkit.training.data import Rows
from tabmkit.training.devices import choose_step, seeded
from tabmkit.training.loop import Epoch, Outcome, Trainer
from tabmkit.training.losses import Loss
from tabmkit.training.step import PlainStep, Step

MAX_SIGNAL_COLUMNS = 4
# Torch has one global generator, so fits in several threads take turns to draw from it.
_global_generator = threading.Lock()


@dataclass(frozen=True)
class Job:
    """What all parts of one fit have in common."""

    problem: Problem
    folds: list[Fold]
    loss: Loss
    metric: Metric
    device: torch.device
    dtype: torch.dtype


@dataclass(frozen=True)
class TrainedPart:
    part: Part
    outcome: Outcome
    step: str
    n_parameters: int
    prediction: np.ndarray  # on the fold's validation rows, (rows, outputs)


def train_part(
    job: Job,
    fold: Fold,
    config: Config,
    seed: int,
    *,
    deadline: float = math.inf,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
) -> TrainedPart:
    problem, target = job.problem, job.problem.target
    train = problem.sample if fold.train is None else problem.sample.take(fold.train)
    validation = problem.held_out.take(fold.validation)
    offset, scale = _target_scaling(target, train, len(job.loss.quantiles))
    truth = train.truth
    if target.classes is None:
        truth = (truth - offset[: truth.shape[1]]) / np.where(scale, scale, 1)[: truth.shape[1]]
        truth = truth.astype(np.float32)
    encoder, inputs = fit_encoder(
        train.table, problem.schema.n_levels, _signal(truth), config, seed
    )
    weights = None if train.weights is None else (train.weights / train.weights.mean())
    rows = _rows(job.device, inputs, truth, None if weights is None else weights.astype(np.float32))
    validation_rows = _rows(job.device, encoder.transform(validation.table))

    with _global_generator, seeded(seed, job.device):
        numeric = torch.from_numpy(inputs.numeric)
        module = build_module(config, numeric, encoder.cardinalities, len(offset)).to(job.device)
    generator = torch.Generator().manual_seed(seed)
    step = choose_step(module, job.device)(module, rows, job.loss, config, job.dtype, generator)
    latest = best = np.empty(0)

    def validate() -> float:
        nonlocal latest
        latest = _average_output(step, validation_rows, target) * scale + offset
        if not np.isfinite(latest).all():
            return math.nan
        return job.metric.as_error(job.metric(validation.truth, latest, validation.weights))

    def keep_prediction(epoch: Epoch) -> None:
        nonlocal best
        best = latest if epoch.is_best else best
        on_epoch(epoch)

    trainer = Trainer(step, validate, deadline=deadline, on_epoch=keep_prediction)
    if isinstance(step, PlainStep) or job.device.type == "cuda":
        with _global_generator, seeded(seed + 1, job.device):
            outcome = trainer.run()
    else:
        outcome = trainer.run()
    part = Part(encoder, to_network(module), offset, scale, np.full(config.k, 1 / config.k))
    n_parameters = len(step.optimizer.parameters.values)
    return TrainedPart(part, outcome, step.name, n_parameters, best if len(best) else latest)


def _target_scaling(
    target: Target, train: Sample, n_quantiles: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each output's offset and scale. A constant target has scale 0, and is predicted exactly."""
    if target.classes is not None:
        return np.zeros(len(target.classes)), np.ones(len(target.classes))
    low, width = train.truth.min(0), np.ptp(train.truth, axis=0)
    # Within [0, 1] first, where neither a large offset nor a square can lose anything.
    unit = (train.truth - low) / np.where(width, width, 1)
    mean = np.average(unit, axis=0, weights=train.weights)
    deviation = np.sqrt(np.average(np.square(unit - mean), axis=0, weights=train.weights))
    return (low + mean * width).repeat(n_quantiles or 1), (deviation * width).repeat(
        n_quantiles or 1
    )


def _signal(truth: np.ndarray) -> np.ndarray:
    """What target statistics average: the first targets, or the most frequent classes."""
    if truth.ndim == 2:
        return truth[:, :MAX_SIGNAL_COLUMNS].astype(np.float64)
    by_frequency = np.argsort(-np.bincount(truth, minlength=2), kind="stable")
    return (truth[:, None] == by_frequency[:-1][:MAX_SIGNAL_COLUMNS]).astype(np.float64)


def _rows(device: torch.device, inputs: Inputs, *labels: np.ndarray | None) -> Rows:
    numeric, categorical = (torch.from_numpy(array).to(device) for array in inputs)
    rest = (None if array is None else torch.tensor(array, device=device) for array in labels)
    return Rows(numeric, categorical, *rest)


def _average_output(step: Step, rows: Rows, target: Target) -> np.ndarray:
    """The members' mean probabilities or standardised values, (rows, outputs)."""
    means = [
        (outputs if target.classes is None else outputs.softmax(1)).mean(0)
        for outputs in step.outputs(rows)
    ]
    return torch.cat(means, 1).T.cpu().numpy().astype(np.float64)
