"""The training loop: epochs, validation, stopping, and the best weights restored."""

import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from tabmkit.backends.interface import Step
from tabmkit.network.parameters import Weights
from tabmkit.training.budget import UNLIMITED, Budget
from tabmkit.training.checkpoint import Checkpoint, State
from tabmkit.training.disk_rows import DiskRows
from tabmkit.training.schedules import SCHEDULES, deadline_factors

# A step takes this many batches, or this much time, before the loop looks at the clock again.
MOST_STEPS_AT_ONCE = 128
MOST_SECONDS_AT_ONCE = 0.25
# For a progress bar, which must move within a long epoch too. Before each run of steps, it is told
# the settings, the epochs done and those planned.
on_steps: ContextVar[Callable[[Any, float, int], None] | None] = ContextVar("steps", default=None)


class Diverged(ValueError):
    """Not even the first epoch gave a usable model."""


@dataclass(frozen=True)
class Epoch:
    number: int
    train_loss: float
    error: float  # on validation, lower being better
    is_best: bool
    planned: int  # how many epochs there will be, unless validation improves further


@dataclass
class Outcome:
    best_epoch: int = 0
    best_error: float = math.inf
    start_error: float = math.inf  # if the start values were validated
    n_steps: int = 0
    stopped_by: str = ""  # "patience", "max_epochs", "time_limit", "interrupt" or "divergence"
    epochs: list[Epoch] = field(default_factory=list)


class Trainer:
    """`validate` scores the network as it stands. Without it, the last epoch is the best.

    With `disk_rows`, the step's rows hold one chunk of them. With `checkpoint`, training goes on
    from where it was saved, and `on_epoch` first hears of the earlier epochs again. With
    `may_keep_start`, the start values count as epoch 0. `movable` masks the only weights to train.
    """

    def __init__(
        self,
        step: Step,
        validate: Callable[[], float] | None,
        *,
        budget: Budget = UNLIMITED,
        on_epoch: Callable[[Epoch], None] = lambda epoch: None,
        disk_rows: DiskRows | None = None,
        checkpoint: Checkpoint | None = None,
        may_keep_start: bool = False,
        movable: Weights | None = None,
    ) -> None:
        self.may_keep_start, self.movable = may_keep_start, movable
        self.held = step.weights() if movable else {}
        self.step, self.validate, self.budget, self.on_epoch = step, validate, budget, on_epoch
        self.disk_rows, self.checkpoint = disk_rows, checkpoint
        self.settings = settings = step.settings
        self.n_rows = step.n_rows if disk_rows is None else disk_rows.n_rows
        self.steps_per_epoch = math.ceil(self.n_rows / settings.batch_size)
        self.schedule = SCHEDULES[settings.schedule](settings, self.steps_per_epoch)
        self.best_weights: Weights = {}
        self.outcome = Outcome()
        self.loss_sum, self.n_seen = 0.0, 0  # in this epoch
        self.is_hurried = False  # whether the time limit has lowered the rate

    def run(self) -> Outcome:
        """Leaves the network at its best epoch, also after Ctrl-C once an epoch has finished."""
        try:
            if self.checkpoint is not None and (state := self.checkpoint.load()):
                self._restore(state)
            elif self.may_keep_start:
                self.outcome.start_error = self._validate_and_keep(0)[0]
                self.schedule.reason_to_stop(0, self.outcome.start_error)
            self.began = self.budget.elapsed, self.outcome.n_steps
            while not self.outcome.stopped_by:
                self._run_epoch()
        except KeyboardInterrupt:
            if not self.best_weights:
                raise
            self.outcome.stopped_by = "interrupt"
        if not self.best_weights:
            raise Diverged(
                "Training diverged in its first epoch. Lower learning_rate, and check that a "
                "custom loss or metric gives finite values."
            )
        self.step.load_weights(self.best_weights)
        return self.outcome

    def _run_epoch(self) -> None:
        outcome, number = self.outcome, len(self.outcome.epochs) + 1
        self._train()
        is_cut_short = outcome.n_steps < number * self.steps_per_epoch
        if is_cut_short:
            # Before validation, which an unbroken run would not have made here.
            self._save()
        train_loss, self.loss_sum, self.n_seen = self.loss_sum / self.n_seen, 0.0, 0
        before = self.budget.elapsed
        error, is_best = self._validate_and_keep(number)
        if number == 1:
            # From now on, leave time for the last validation.
            self.budget = self.budget.reserve(self.budget.elapsed - before)
        reason = self.schedule.reason_to_stop(number, error)
        epoch = Epoch(number, train_loss, error, is_best, self.schedule.planned_epochs())
        outcome.epochs.append(epoch)
        self.on_epoch(epoch)
        is_finite = math.isfinite(train_loss) and math.isfinite(error)
        if reason and self.is_hurried:
            reason = "time_limit"
        outcome.stopped_by = (reason or "") if is_finite else "divergence"
        if outcome.stopped_by or self.budget.is_spent(self.step.group):
            if not is_cut_short:
                self._save()
            outcome.stopped_by = outcome.stopped_by or "time_limit"

    def _train(self) -> None:
        for orders, start in self._rest_of_epoch():
            while start < orders.shape[1]:
                start += self._take_steps(orders, start) * self.settings.batch_size
                if self.checkpoint is not None:
                    self.checkpoint.save_if_due(self._state)
                if self.budget.is_spent(self.step.group):
                    return

    def _take_steps(self, orders: np.ndarray, start: int) -> int:
        first, batch_size = self.outcome.n_steps, self.settings.batch_size
        if tell := on_steps.get():
            tell(self.settings, first / self.steps_per_epoch, self.schedule.planned_epochs())
        n_steps = 1 if self.movable else MOST_STEPS_AT_ONCE
        starts = range(start, orders.shape[1], batch_size)[:n_steps]
        rate_factors = [self.schedule.rate_factor(first + i) for i in range(len(starts))]
        if self.budget.is_limited and self.schedule.cools:
            rate_factors = self._cooled_in_time(rate_factors)
        seconds = min(MOST_SECONDS_AT_ONCE, self.budget.seconds_left)
        losses = self.step.train(orders, start, first, rate_factors, seconds)
        if masks := self.movable:
            now = self.step.weights()
            self.step.load_weights({n: np.where(masks[n], now[n], self.held[n]) for n in now})
        for loss, batch_start in zip(losses, starts, strict=False):
            n_rows = min(batch_size, orders.shape[1] - batch_start)
            self.loss_sum, self.n_seen = self.loss_sum + loss * n_rows, self.n_seen + n_rows
        self.outcome.n_steps += len(losses)
        return len(losses)

    def _cooled_in_time(self, rate_factors: list[float]) -> list[float]:
        """If the schedule would overrun the time limit, the rate reaches zero at the limit."""
        seconds, n_taken = self.budget.elapsed - self.began[0], self.outcome.n_steps - self.began[1]
        if not n_taken:
            return rate_factors
        n_affordable = n_taken * max(self.budget.seconds_left, 0) / max(seconds, 1e-9)
        n_affordable = min(self.step.group.all_gather(n_affordable))
        n_planned = self.schedule.planned_epochs() * self.steps_per_epoch - self.outcome.n_steps
        if not self.is_hurried and n_affordable >= n_planned:
            return rate_factors
        highest = deadline_factors(n_taken, n_affordable, len(rate_factors))
        if not self.is_hurried:
            if n_unchanged := highest.count(1):
                return rate_factors[:n_unchanged]
            # A resumed fit goes on from here, and so ends as one that was never hurried.
            self._save()
            self.checkpoint, self.is_hurried = None, True
        return list(map(min, rate_factors, highest))

    def _rest_of_epoch(self) -> Iterator[tuple[np.ndarray, int]]:
        """Each chunk's orders, and where to start in them.

        An order follows from the seed and the place alone, so a checkpoint need not hold it.
        """
        step, batch_size, epoch = self.step, self.settings.batch_size, len(self.outcome.epochs)
        n_done = self.outcome.n_steps - epoch * self.steps_per_epoch
        if n_done == self.steps_per_epoch:
            return
        first, n_skipped = divmod(n_done, math.ceil(step.n_rows / batch_size))
        for chunk in range(first, math.ceil(self.n_rows / step.n_rows)):
            n_rows = self.n_rows
            if self.disk_rows is not None:
                n_rows = self.disk_rows.load(epoch, chunk)
                step.load_rows(self.disk_rows.chunk)
            orders = step.shuffled_rows(n_rows, [step.seed, epoch + 1, chunk + 1])
            yield orders, n_skipped * batch_size
            n_skipped = 0

    def _validate_and_keep(self, epoch: int) -> tuple[float, bool]:
        with self.step.averaged():
            error = 0.0 if self.validate is None else self.validate()
            is_best = self.validate is None or error < self.outcome.best_error
            if is_best:
                self.best_weights = self.step.weights()
                self.outcome.best_error, self.outcome.best_epoch = error, epoch
        return error, is_best

    def _save(self) -> None:
        if self.checkpoint is not None:
            self.checkpoint.save(self._state)

    def _state(self) -> State:
        progress = {"outcome": asdict(self.outcome), "epoch": [self.loss_sum, self.n_seen]}
        weights = {"weights": self.step.weights(), "best": self.best_weights}
        return State(progress, self.step.state() | weights)

    def _restore(self, state: State) -> None:
        self.step.load_weights(state.arrays["weights"])
        self.step.load_state(state.arrays)
        self.best_weights, outcome = state.arrays["best"], state.progress["outcome"]
        self.loss_sum, self.n_seen = state.progress["epoch"]
        epochs = [Epoch(**fields) for fields in outcome["epochs"]]
        self.outcome = Outcome(**outcome | {"epochs": epochs})
        if self.may_keep_start:
            self.schedule.reason_to_stop(0, self.outcome.start_error)
        for epoch in epochs:
            self.schedule.reason_to_stop(epoch.number, epoch.error)
            self.on_epoch(epoch)
