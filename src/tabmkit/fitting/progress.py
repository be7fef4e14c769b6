"""Following a fit: its history, a progress bar on standard error, and the user's callback."""

import math
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Self

import numpy as np

from tabmkit.backends.interface import SINGLE_PROCESS, ProcessGroup
from tabmkit.fitting.presets import Config
from tabmkit.objectives.metrics import Metric
from tabmkit.training.budget import Budget
from tabmkit.training.loop import Epoch, on_steps

REFIT_LENGTH = 0.4  # about, for each validated epoch


class Callback:
    """The user's function that hears of each epoch, and may end the fit."""

    def __init__(self, function: Callable[[dict[str, Any]], Any]) -> None:
        if not callable(function):
            raise TypeError(
                f"callback must be one function of an epoch's record, not {function!r}."
            )
        self.function, self.has_stopped = function, False

    def tell(self, record: dict[str, Any], group: ProcessGroup, *, has_model: bool) -> None:
        """A stop takes the way of Ctrl-C, on which every stage keeps the best that it has."""
        answer = self.function(record)
        # Only True, so that a function may end in a call such as `file.write`.
        if group.any(answer is True or answer is np.True_) and has_model:
            self.has_stopped = True
            raise KeyboardInterrupt


class Monitor:
    """Networks are numbered in the order of their training, over all folds and rounds."""

    def __init__(
        self,
        metric: Metric,
        budget: Budget,
        verbose: int,
        callback: Callback | None = None,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self.callback, self.group = callback, group
        self.trial: dict[str, int] = {}  # in a search, its number for the callback
        self.metric, self.budget, self.verbose = metric, budget, verbose
        self.history: list[dict[str, Any]] = []
        self.network = -1
        self.label = ""
        self.bar: Any = None
        self.began, self.ends = math.inf, math.inf  # when training did and will, by `budget`

    def __enter__(self) -> Self:
        if self.verbose:
            from rich import progress
            from rich.console import Console

            self.bar = progress.Progress(
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(bar_width=16),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
                progress.TextColumn("{task.fields[left]}"),
                console=Console(stderr=True),
                redirect_stdout=False,
            )
            self.task = self.bar.add_task("Training", total=1, left="")
            self.bar.start()
            self.token = on_steps.set(self._on_steps)
        return self

    def __exit__(self, *error: object) -> None:
        if self.bar is not None:
            on_steps.reset(self.token)
            if not error[0]:
                self.bar.update(self.task, completed=1, left="")
            self.bar.stop()

    def on_epoch(self, config: Config, number: int, epoch: Epoch) -> None:
        score = self.metric.as_error(epoch.error)
        self.network += epoch.number == 1
        if epoch.is_best or epoch.number == 1:
            self.best = score
        self.history.append(
            {
                "network": self.network,
                "fold": number % config.n_bags,
                "epoch": epoch.number,
                "train_loss": epoch.train_loss,
                "validation_score": score,
                "seconds": self.budget.elapsed,
            }
        )
        if self.bar is not None:
            self._show(config, number, epoch, score)
        if self.callback is not None:
            record = self.trial | self.history[-1] | {"is_best": bool(epoch.is_best)}
            self.callback.tell(record, self.group, has_model=epoch.is_best or epoch.number > 1)

    def _show(self, config: Config, number: int, epoch: Epoch, score: float) -> None:
        bag = f"network {number + 1}/{config.n_networks}, " if config.n_networks > 1 else ""
        text = (
            f"{self.label}{bag}epoch {epoch.number}: validation {self.metric.name} {score:.5g} "
            f"(best {self.best:.5g})"
        )
        self._foresee(config, number, epoch.number, epoch.planned)
        self._draw(description=text)
        if self.verbose > 1:
            self.bar.console.print(text, markup=False, highlight=False)

    def _on_steps(self, config: Config, n_epochs: float, planned: int) -> None:
        self.began = min(self.began, self.budget.elapsed)
        if n_epochs and not self.history:
            self._foresee(config, 0, n_epochs, planned)
        self._draw()

    def _foresee(self, config: Config, number: int, n_epochs: float, planned: int) -> None:
        # Validation may stop a network sooner, and a refit, which tells of no epochs, follows it.
        own = n_epochs / planned / (1 + REFIT_LENGTH * config.refit)
        n_networks = min(config.n_bags, max(config.most_epochs_in_all // planned, number + 1))
        share = (number + own) / (n_networks if config.most_epochs_in_all else config.n_networks)
        began = self.began if self.began < math.inf else 0  # Ray's workers tell of no steps
        self.ends = began + (self.budget.elapsed - began) / share

    def _draw(self, **fields: str) -> None:
        elapsed, left = self.budget.elapsed, self.budget.seconds_left
        if not (self.label and self.budget.is_limited):  # A search uses the time up.
            left = min(self.ends - elapsed, left)
        if (left := max(left, 1)) < math.inf:
            fields["left"] = f"about {timedelta(seconds=round(left))} left"
        self.bar.update(self.task, completed=elapsed / (elapsed + left), **fields)
