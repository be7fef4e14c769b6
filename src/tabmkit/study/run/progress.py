"""How many fits are done and how long the rest will take, on standard error."""

import math
import time
from collections import Counter, defaultdict
from datetime import timedelta
from statistics import fmean
from typing import Self

from rich import progress
from rich.console import Console

from tabmkit.io.names import shown
from tabmkit.study.run.experiment import Experiment
from tabmkit.study.run.store import Record

# A log file gets a line this often, in place of the bar.
LINE_SECONDS = 10


class Progress:
    def __init__(self, experiments: list[Experiment], verbose: bool) -> None:
        self.n_slots = 1
        self._total = sum(experiment.n_fits for experiment in experiments)
        self._left: Counter[tuple[str, str]] = Counter()
        self._seconds: dict[tuple[str, str], list[float]] = defaultdict(list)
        for experiment in experiments:
            self._left[experiment.key[:2]] += experiment.n_fits
            for record in experiment.fits_done():
                self._count(experiment, record)
        self._console = Console(stderr=True, quiet=not verbose, markup=False, highlight=False)
        self._bar = progress.Progress(
            progress.BarColumn(bar_width=24),
            progress.TextColumn("{task.description}", markup=False),
            console=self._console,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=self._total)
        self._shown_at, self._shown = -math.inf, ""

    def __enter__(self) -> Self:
        self._bar.start()
        self._show()
        return self

    def __exit__(self, *error: object) -> None:
        self._show(is_last=True)
        if self._console.is_terminal:
            self._bar.stop()

    def add(self, experiment: Experiment, record: Record) -> None:
        self._count(experiment, record)
        if record["status"] != "ok":
            where = f"{shown(record['model'])} on {shown(record['dataset'])}"
            self._console.out(f"{where}: {record['status']}, {record['message'][:300]!r}")
        self._show()

    def finish(self, experiment: Experiment) -> None:
        """Seeds are not run where every trial has failed."""
        self._left[experiment.key[:2]] -= experiment.n_fits - len(experiment.fits_done())

    def seconds_left(self) -> float | None:
        """By the same model on the same dataset, else on the others, else by all fits so far."""
        means = {pair: fmean(seconds) for pair, seconds in self._seconds.items()}
        if not means:
            return None
        of_models = defaultdict(list)
        for (_, model), mean in means.items():
            of_models[model].append(mean)
        typical = {model: fmean(values) for model, values in of_models.items()}
        overall = fmean(typical.values())
        each = {pair: means.get(pair, typical.get(pair[1], overall)) for pair in self._left}
        return sum(left * each[pair] for pair, left in self._left.items()) / self.n_slots

    def _count(self, experiment: Experiment, record: Record) -> None:
        self._left[experiment.key[:2]] -= 1
        if seconds := record.get("time_limit" if record["status"] == "timeout" else "fit_seconds"):
            self._seconds[experiment.key[:2]].append(seconds)

    def _show(self, *, is_last: bool = False) -> None:
        pause = 0 if self._console.is_terminal else LINE_SECONDS
        if not is_last and time.monotonic() - self._shown_at < pause:
            return
        done = self._total - self._left.total()
        text = f"{done:,} of {self._total:,} fits"
        if seconds := self.seconds_left():
            text += f", about {timedelta(seconds=math.ceil(seconds))} left"
        self._bar.update(self._task, description=text, completed=done)
        if not self._console.is_terminal and text != self._shown:
            self._console.out(text)
        self._shown_at, self._shown = time.monotonic(), text
