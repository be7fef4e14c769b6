"""The training loop: epochs, validation, stopping, and the best weights restored."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from tabmkit.training.data import batches
from tabmkit.training.schedules import SCHEDULES
from tabmkit.training.step import Step

FLUSH_EVERY = 100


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
    n_steps: int = 0
    stopped_by: str = ""  # "patience", "max_epochs", "time_limit", "interrupt" or "divergence"
    epochs: list[Epoch] = field(default_factory=list)


class Trainer:
    """`validate` scores the module as it stands; `deadline` is on `time.monotonic`'s clock."""

    def __init__(
        self,
        step: Step,
        validate: Callable[[], float],
        *,
        deadline: float = math.inf,
        on_epoch: Callable[[Epoch], None] = lambda epoch: None,
    ) -> None:
        self.step, self.validate, self.deadline, self.on_epoch = step, validate, deadline, on_epoch
        self.settings = settings = step.settings
        steps_per_epoch = math.ceil(len(step.rows) / settings.batch_size)
        self.schedule = SCHEDULES[settings.schedule](settings, steps_per_epoch)
        self.weights = step.optimizer.parameters.values
        self.average = self.weights.clone() if settings.average_steps else None
        self.best_state: dict[str, torch.Tensor] = {}
        self.outcome = Outcome()

    def run(self) -> Outcome:
        """Leaves the module at its best epoch, also after Ctrl-C once an epoch has finished."""
        try:
            while not self.outcome.stopped_by:
                self.outcome.stopped_by = self._run_epoch() or ""
        except KeyboardInterrupt:
            if not self.best_state:
                raise
            self.outcome.stopped_by = "interrupt"
        if not self.best_state:
            raise Diverged(
                "Training diverged in its first epoch. Lower learning_rate, and check that a "
                "custom loss or metric gives finite values."
            )
        self.step.module.load_state_dict(self.best_state)
        return self.outcome

    def _run_epoch(self) -> str | None:
        train_loss = self._train()
        number = len(self.outcome.epochs) + 1
        started = time.monotonic()
        error, is_best = self._validate_and_keep(number)
        if number == 1:
            # From now on, leave time for the last validation.
            self.deadline -= time.monotonic() - started
        reason = self.schedule.reason_to_stop(number, error)
        epoch = Epoch(number, train_loss, error, is_best, self.schedule.planned_epochs())
        self.outcome.epochs.append(epoch)
        self.on_epoch(epoch)
        if not (math.isfinite(train_loss) and math.isfinite(error)):
            return "divergence"
        return reason or ("time_limit" if time.monotonic() > self.deadline else None)

    def _train(self) -> float:
        step, outcome = self.step, self.outcome
        total, n_seen = torch.zeros((), device=step.device), 0
        for indices in batches(
            len(step.rows), self.settings.batch_size, step.n_orders, step.generator, step.device
        ):
            step.optimizer.rate_factor.fill_(self.schedule.rate_factor(outcome.n_steps))
            total.add_(step.update(indices), alpha=indices.shape[1])
            n_seen += indices.shape[1]
            outcome.n_steps += 1
            if self.average is not None:
                horizon = min(self.settings.average_steps, 1 + outcome.n_steps / 5)
                self.average.lerp_(self.weights, 1 / horizon)
            if outcome.n_steps % FLUSH_EVERY == 0:
                step.optimizer.flush_vanishing()
            if time.monotonic() > self.deadline:
                break
        return total.item() / n_seen

    def _validate_and_keep(self, epoch: int) -> tuple[float, bool]:
        if self.average is not None:
            current = self.weights.clone()
            self.weights.copy_(self.average)
        error = self.validate()
        is_best = error < self.outcome.best_error
        if is_best:
            state = self.step.module.state_dict()
            self.best_state = {name: tensor.clone() for name, tensor in state.items()}
            self.outcome.best_error, self.outcome.best_epoch = error, epoch
        if self.average is not None:
            self.weights.copy_(current)
        return error, is_best
