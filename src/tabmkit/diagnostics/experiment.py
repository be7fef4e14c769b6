"""Trains single networks as `fit` does, but lets an analysis alter and watch them."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import clone

from tabmkit import nn
from tabmkit.estimators import parts
from tabmkit.estimators.base import TabMEstimator
from tabmkit.estimators.config import Config
from tabmkit.estimators.conversion import build_module, to_network
from tabmkit.estimators.explanation import average_output
from tabmkit.estimators.problem import Sample
from tabmkit.runtime import Predictor
from tabmkit.runtime.network import Part
from tabmkit.tables.fitting import fit_encoder
from tabmkit.training.devices import choose_step, running_on, seeded
from tabmkit.training.loop import Trainer
from tabmkit.training.step import PlainStep


@dataclass(frozen=True)
class Experiment:
    """One split of the rows and one set of settings, which every compared network shares."""

    model: TabMEstimator
    job: parts.Job
    config: Config
    seed: int
    train_rows: Sample
    test_rows: Sample

    @classmethod
    def plan(cls, model: TabMEstimator, X: Any, y: Any, X_test: Any, y_test: Any) -> Self:
        if not isinstance(model, TabMEstimator):
            raise ValueError(f"model is {model!r}. Pass a TabMClassifier or a TabMRegressor.")
        if model.preset == "best":
            raise ValueError(
                'The preset "best" mixes many kinds of network, but an analysis needs one kind. '
                'Use preset="paper" or "default".'
            )
        model = clone(model).set_params(n_bags=1)
        model._validate_params()
        seed = model._seed()
        job, config = model._plan(X, y, {}, seed)
        problem, rows = job.problem, job.folds[0].train
        train = problem.sample if rows is None else problem.sample.take(rows)
        reader = Predictor(schema=problem.schema, target=problem.target, parts=())
        return cls(
            model, job, config, seed, train, Sample(*reader.read_labelled(X_test, y_test), None)
        )

    def score(self, predictor: Predictor, rows: Sample) -> float:
        return self.job.metric(rows.truth, average_output(predictor, rows.table), rows.weights)

    def train(
        self,
        changes: dict[str, Any],
        repeat: int = 0,
        *,
        alter: Callable[[nn.TabM], None] | None = None,
        watch: Callable[[Predictor], None] = lambda predictor: None,
    ) -> Predictor:
        """The network at its best epoch. `alter` gets it untrained, `watch` after each epoch."""
        job, config, train = self.job, replace(self.config, **changes), self.train_rows
        problem, deadline = job.problem, time.monotonic() + (self.model.time_limit or math.inf)
        seed = int(np.random.SeedSequence([self.seed, repeat]).generate_state(1)[0])
        validation = problem.held_out.take(job.folds[0].validation)
        offset, scale = parts._target_scaling(problem.target, train, len(job.loss.quantiles))
        truth = train.truth
        if problem.target.classes is None:
            unit = np.where(scale, scale, 1)[: truth.shape[1]]
            truth = ((truth - offset[: truth.shape[1]]) / unit).astype(np.float32)
        signal = parts._signal(truth)
        encoder, inputs = fit_encoder(train.table, problem.schema.n_levels, signal, config, seed)
        weights = None if train.weights is None else train.weights / train.weights.mean()

        def snapshot() -> Predictor:
            part = Part(encoder, to_network(module), offset, scale, np.full(config.k, 1 / config.k))
            return Predictor(
                schema=problem.schema,
                target=problem.target,
                parts=(part,),
                quantiles=job.loss.quantiles,
            )

        def validate() -> float:
            watch(predictor := snapshot())
            return job.metric.as_error(self.score(predictor, validation))

        with running_on(job.device, self.model.n_jobs), parts._global_generator:
            with seeded(seed, job.device):
                numeric = torch.from_numpy(inputs.numeric)
                module = build_module(config, numeric, encoder.cardinalities, len(offset))
            step_type = choose_step(module, job.device)
            if alter is not None:
                alter(module)
                step_type = PlainStep  # the tuned steps know only the unaltered variants
            rows = parts._rows(
                job.device, inputs, truth, None if weights is None else weights.astype(np.float32)
            )
            generator = torch.Generator().manual_seed(seed)
            step = step_type(module.to(job.device), rows, job.loss, config, job.dtype, generator)
            with seeded(seed + 1, job.device):
                Trainer(step, validate, deadline=deadline).run()
        return snapshot()
