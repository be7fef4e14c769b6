"""Trains one network through its list of phases, each of which goes on from the one before."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Any

import numpy as np

from tabmkit.backends.interface import Backend, EncodedRows, Step
from tabmkit.fitting.dataset import EVERY_ROW, Fold, Sample
from tabmkit.fitting.encoding import Encoded, SharedTables
from tabmkit.fitting.plan import Plan
from tabmkit.fitting.presets import Config
from tabmkit.fitting.scoring import stopping_error
from tabmkit.fitting.workers import Resources
from tabmkit.network.parameters import Weights
from tabmkit.network.spec import Network
from tabmkit.runtime.pipeline import Pipeline
from tabmkit.training.budget import Budget
from tabmkit.training.checkpoint import Checkpoint
from tabmkit.training.disk_rows import DiskRows
from tabmkit.training.loop import Epoch, Outcome, Trainer

SETUP_MARGIN = 1.5  # A later phase gets at least this many times the time that setting up took.


@dataclass(frozen=True)
class Phase:
    encoded: Encoded
    network: Network  # its start values
    config: Config
    # Rows that choose the epoch. The first phase that has some and trains all weights is the
    # validated one, whose scores are the model's. Any after it train on the fold's validation rows.
    validation: Sample | None = None
    may_keep_start: bool = False  # if no epoch does better
    movable: Weights | None = None  # masks of the only weights that it trains
    time_for_later: float = 0.0  # the share of the time that it leaves to later phases


@dataclass(frozen=True)
class Trained:
    """What the phases so far have made."""

    pipeline: Pipeline
    outcome: Outcome = field(default_factory=Outcome)  # the validated phase's, with all steps
    # As validation left it, and its prediction of the fold's validation rows (rows, outputs).
    validated: Pipeline | None = None
    prediction: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    report: dict[str, Any] = field(default_factory=dict)
    n_later_epochs: int | None = None  # that the last phase kept, if it followed validation
    start: Network | None = None  # the validated phase's start values, if old rows are absent


@dataclass(frozen=True)
class Job:
    """One network of a fit. Each of `phases` plans a phase, or none, from what came before."""

    phases: Sequence[Callable[["Job", Plan, Trained | None], Phase | None]]
    fold: Fold
    config: Config
    seed: int
    encoder_seed: int  # networks of one seed here share their encoded rows in `tables`
    tables: SharedTables = field(default_factory=SharedTables)
    old: Pipeline | None = None  # what an update starts from


def train_network(
    plan: Plan,
    resources: Resources,
    job: Job,
    *,
    budget: Budget,
    on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    watch: Callable[[Pipeline], None] | None = None,
) -> Trained:
    """If a phase after the validated one fails or is interrupted, the validated network stays.

    For analyses, `watch` is given each validated epoch's pipeline.
    """
    trained: Trained | None = None
    setup = 0.0  # the seconds before the last phase's first step, which the next will need too
    with resources.opened(job.config) as resources:
        for number, plan_phase in enumerate(job.phases):
            try:
                is_refit = trained and trained.validated and job.config.refit
                left = budget.reserve(setup)
                if trained and is_refit and (reason := _reason_to_end(trained, resources, left)):
                    return _stopped_by(trained, reason)
                began = budget.elapsed
                if phase := plan_phase(job, plan, trained):
                    # Each phase has its own batches and its own checkpoint.
                    fold = EVERY_ROW if trained and trained.validated else job.fold
                    run = _Run(plan, resources, fold, phase, job.seed + number, began)
                    trained = run.train(trained, budget, on_epoch, watch)
                    setup = run.setup
            except KeyboardInterrupt:
                if trained is None or trained.validated is None:
                    raise
                return _stopped_by(trained, "interrupt")
            if trained and trained.outcome.stopped_by == "time_limit":
                # A resumed fit goes on with this phase, and then has other weights to start from.
                resources = replace(resources, checkpoints=None)
    assert trained is not None
    return trained


def _reason_to_end(trained: Trained, resources: Resources, budget: Budget) -> str:
    if trained.outcome.stopped_by == "interrupt":
        return "interrupt"
    is_late = resources.checkpoints is None and budget.is_spent(resources.group)
    return "time_limit" if is_late else ""


def _stopped_by(trained: Trained, reason: str) -> Trained:
    return replace(trained, outcome=replace(trained.outcome, stopped_by=reason))


@dataclass
class _Run:
    """One phase on the back end."""

    plan: Plan
    resources: Resources
    fold: Fold  # whose validation rows streaming leaves out
    phase: Phase
    seed: int
    began: float  # by the budget's clock
    setup: float = 0.0

    def train(
        self,
        before: Trained | None,
        budget: Budget,
        on_epoch: Callable[[Epoch], None],
        watch: Callable[[Pipeline], None] | None,
    ) -> Trained:
        phase, folder = self.phase, self.resources.checkpoints
        with self._opened() as (backend, step, disk_rows):
            rows = phase.validation
            validator = None if rows is None else _Validator(self, rows, backend, step, watch)
            told = validator if self.fold is not EVERY_ROW and not phase.movable else None
            self.setup = budget.elapsed - self.began
            trainer = Trainer(
                step,
                validator.error if validator else None,
                budget=self._own_time(budget),
                on_epoch=lambda epoch: on_epoch(told.noted(epoch)) if told else None,
                disk_rows=disk_rows,
                checkpoint=Checkpoint(folder.path_for(self.seed), step.group) if folder else None,
                may_keep_start=phase.may_keep_start,
                movable=phase.movable,
            )
            outcome, pipeline = trainer.run(), self.pipeline(step)
            n_steps = outcome.n_steps + (before.outcome.n_steps if before else 0)
            if told:
                prediction = told.predict() if told.best is None else told.best
                report = {"n_train_rows": trainer.n_rows, "n_refit_rows": 0, "step": step.name}
                outcome = replace(outcome, n_steps=n_steps)
                start = phase.network if self.plan.left_out else None
                return Trained(
                    pipeline, outcome, pipeline, prediction, report | backend.report, None, start
                )
        if before is None or before.validated is None:
            if outcome.stopped_by == "interrupt":
                raise KeyboardInterrupt
            return Trained(pipeline, Outcome(n_steps=n_steps))
        is_whole = outcome.stopped_by in ("max_epochs", "patience")
        reason = before.outcome.stopped_by if is_whole else outcome.stopped_by
        before = replace(
            before, outcome=replace(before.outcome, n_steps=n_steps, stopped_by=reason)
        )
        is_finite = all(np.isfinite(array).all() for array in pipeline.network.weights.values())
        if outcome.stopped_by in ("interrupt", "divergence") or not is_finite:
            return before
        report = before.report | {"n_refit_rows": trainer.n_rows}
        return replace(before, pipeline=pipeline, report=report, n_later_epochs=outcome.best_epoch)

    def _own_time(self, budget: Budget) -> Budget:
        """All of it, if setting a later phase up would leave next to nothing for training."""
        if not self.phase.time_for_later or budget.seconds_left < 2 * SETUP_MARGIN * self.setup:
            return budget
        by_share = budget.reserve_fraction(self.phase.time_for_later)
        return min(by_share, budget.reserve(SETUP_MARGIN * self.setup), key=lambda b: b.deadline)

    def pipeline(self, step: Step) -> Pipeline:
        encoded, spec = self.phase.encoded, self.phase.network.spec
        network, shares = Network(spec, step.weights()), np.full(spec.k, 1 / spec.k)
        return Pipeline(encoded.encoder, network, *encoded.labeller.scaling, shares)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Backend, Step, DiskRows | None]]:
        phase, backend = self.phase, self.resources.backend
        assert backend is not None
        with self._on_disk() as disk_rows:
            table = backend.load(disk_rows.chunk) if disk_rows else phase.encoded.table(backend)
            given = phase.network, table, phase.encoded.labeller.objective, phase.config, self.seed
            with backend.open_step(*given) as step:
                yield backend, step, disk_rows

    @contextmanager
    def _on_disk(self) -> Iterator[DiskRows | None]:
        """When streaming, all of the phase's rows, in a file that even a kill removes."""
        dataset, encoded = self.plan.dataset, self.phase.encoded
        if not dataset.is_streamed:
            yield None
            return
        with tempfile.TemporaryFile() as file:
            disk_rows = DiskRows(file, encoded.rows, dataset.n_rows, self.phase.config.batch_size)
            others = dataset.streamed_rows(self.fold)
            disk_rows.write(chain([encoded.rows], map(encoded.transform, others)), self.seed)
            yield disk_rows


class _Validator:
    """Scores a step on validation rows, of which each process takes a share."""

    def __init__(
        self,
        run: _Run,
        rows: Sample,
        backend: Backend,
        step: Step,
        watch: Callable[[Pipeline], None] | None,
    ) -> None:
        self.run, self.step, self.watch, encoded = run, step, watch, run.phase.encoded
        self.rows = rows
        self.error_of = stopping_error(run.plan.metric, self.rows, encoded.rows.target)
        own = self.rows.table.take(step.group.shard(len(self.rows)))
        inputs = EncodedRows(*encoded.encoder.transform(own), encoded.labeller.terms(own))
        self.table = backend.load(inputs) if len(own) else None
        self.latest: np.ndarray | None = None
        self.best: np.ndarray | None = None  # stays None if no epoch of this run was the best

    def predict(self) -> np.ndarray:
        own = None if self.table is None else self.step.predict(self.table)
        shards = [shard for shard in self.step.group.all_gather(own) if shard is not None]
        # Probabilities stay float32, as a fit holds many rows of them for many classes.
        outputs = np.concatenate(shards, dtype=np.float32)
        return self.run.phase.encoded.labeller.unscale(outputs, self.rows.table)

    def error(self) -> float:
        if self.watch is not None:
            self.watch(self.run.pipeline(self.step))
        self.latest = self.predict()
        return self.error_of(self.latest)

    def noted(self, epoch: Epoch) -> Epoch:
        if epoch.is_best:
            self.best = self.latest
        return epoch
