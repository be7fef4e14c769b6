"""Training one part of a model: an encoder and a network, on one fold."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch

from tabmkit.estimators.config import Config
from tabmkit.estimators.conversion import build_module, to_network
from tabmkit.estimators.encoding import Encoded, encode, to_device
from tabmkit.estimators.problem import Fold, Problem
from tabmkit.metrics import Metric
from tabmkit.nn import TabM
from tabmkit.runtime.network import Part
from tabmkit.tables import Target
from tabmkit.training.data import Rows
from tabmkit.training.devices import choose_step, seeded
from tabmkit.training.loop import Epoch, Outcome, Trainer
from tabmkit.training.losses import Loss
from tabmkit.training.step import PlainStep, Step
from tabmkit.training.tuned import TunedStep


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
    alter: Callable[[TabM], None] | None = None,
    watch: Callable[[Part], None] | None = None,
) -> TrainedPart:
    """For analyses, `alter` is given the untrained module, and `watch` the part of each epoch."""
    problem, target = job.problem, job.problem.target
    encoded = encode(problem, problem.training_rows(fold), len(job.loss.quantiles), config, seed)
    encoder, offset, scale = encoded.encoder, encoded.offset, encoded.scale
    step = _make_step(job, encoded, config, seed, alter)
    validation = problem.held_out.take(fold.validation)
    validation_rows = to_device(job.device, encoder.transform(validation.table))
    latest = best = np.empty(0)

    def as_part() -> Part:
        network = to_network(cast(TabM, step.module))
        return Part(encoder, network, offset, scale, np.full(config.k, 1 / config.k))

    def validate() -> float:
        nonlocal latest
        if watch is not None:
            watch(as_part())
        latest = _average_output(step, validation_rows, target) * scale + offset
        if not np.isfinite(latest).all():
            return math.nan
        return job.metric.as_error(job.metric(validation.truth, latest, validation.weights))

    def keep_prediction(epoch: Epoch) -> None:
        nonlocal best
        best = latest if epoch.is_best else best
        on_epoch(epoch)

    # The tuned CPU step has its own generator. The others draw dropout from the global one.
    with nullcontext() if type(step) is TunedStep else seeded(seed + 1, job.device):
        outcome = Trainer(step, validate, deadline=deadline, on_epoch=keep_prediction).run()
    n_parameters = len(step.optimizer.parameters.values)
    return TrainedPart(as_part(), outcome, step.name, n_parameters, best if len(best) else latest)


def _make_step(
    job: Job, encoded: Encoded, config: Config, seed: int, alter: Callable[[TabM], None] | None
) -> Step:
    with seeded(seed, job.device):
        numeric = torch.from_numpy(encoded.inputs.numeric)
        module = build_module(config, numeric, encoded.encoder.cardinalities, len(encoded.offset))
    kind = choose_step(module, job.device)
    if alter is not None:
        alter(module)
        kind = PlainStep  # the tuned steps know only the unaltered variants
    rows = to_device(job.device, encoded.inputs, encoded.truth, encoded.weights)
    generator = torch.Generator().manual_seed(seed)
    return kind(module.to(job.device), rows, job.loss, config, job.dtype, generator)


def _average_output(step: Step, rows: Rows, target: Target) -> np.ndarray:
    """The members' mean probabilities or standardised values, (rows, outputs)."""
    means = [
        (outputs if target.classes is None else outputs.softmax(1)).mean(0)
        for outputs in step.outputs(rows)
    ]
    return torch.cat(means, 1).T.cpu().numpy().astype(np.float64)
