"""Following a fit: its history, a progress bar on standard error, and the user's callback."""

from datetime import timedelta
from typing import Any, Self

from tabmkit.backends.process_group import SINGLE_PROCESS, ProcessGroup
from tabmkit.fitting.options import Callback
from tabmkit.fitting.presets import Config
from tabmkit.objectives.metrics import Metric
from tabmkit.training.budget import Budget
from tabmkit.training.loop import Epoch

REFIT_LENGTH = 0.4  # about, for each validated epoch


class Monitor:
    """Networks are numbered in the order of their training, over all folds and candidates."""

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
        return self

    def __exit__(self, *error: object) -> None:
        if self.bar is not None:
            if not error[0]:
                self.bar.update(self.task, completed=1, left="")
            self.bar.stop()

    def on_epoch(self, config: Config, fold: int, epoch: Epoch) -> None:
        score = self.metric.as_error(epoch.error)
        self.network += epoch.number == 1
        if epoch.is_best or epoch.number == 1:
            self.best = score
        self.history.append(
            {
                "network": self.network,
                "fold": fold,
                "epoch": epoch.number,
                "train_loss": epoch.train_loss,
                "validation_score": score,
                "seconds": self.budget.elapsed,
            }
        )
        if self.bar is not None:
            self._show(config, fold, epoch, score)
        if self.callback is not None:
            record = self.trial | self.history[-1] | {"is_best": bool(epoch.is_best)}
            self.callback.tell(record, self.group, has_model=epoch.is_best or epoch.number > 1)

    def _show(self, config: Config, fold: int, epoch: Epoch, score: float) -> None:
        bag = f"bag {fold + 1}/{config.n_bags}, " if config.n_bags > 1 else ""
        text = (
            f"{self.label}{bag}epoch {epoch.number}: validation {self.metric.name} {score:.5g} "
            f"(best {self.best:.5g})"
        )
        # Validation may stop a network sooner, and a refit, which tells of no epochs, follows it.
        own = epoch.number / epoch.planned / (1 + REFIT_LENGTH * config.refit)
        n_networks = min(config.n_bags, max(config.most_epochs_in_all // epoch.planned, fold + 1))
        share = (fold + own) / (n_networks if config.most_epochs_in_all else config.n_bags)
        elapsed = self.budget.elapsed
        left = elapsed * (1 - share) / share
        if self.budget.is_limited:  # "best" and a search use it up
            left = max(
                self.budget.seconds_left if self.label else min(left, self.budget.seconds_left), 0
            )
        shown = f"about {timedelta(seconds=round(left))} left"
        self.bar.update(
            self.task, description=text, completed=elapsed / (elapsed + left), left=shown
        )
        if self.verbose > 1:
            self.bar.console.print(text, markup=False, highlight=False)
