"""A search over TabM's settings: training its trials, pruning poor ones, keeping the best model."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

from tabmkit.fitting.assembly import assemble
from tabmkit.fitting.bagging import Bag, OnEpoch, train_bag
from tabmkit.fitting.blending import Estimate
from tabmkit.fitting.dataset import Dataset
from tabmkit.fitting.model import prepare
from tabmkit.fitting.plan import FitOptions, Plan
from tabmkit.fitting.presets import Config
from tabmkit.fitting.progress import Monitor
from tabmkit.fitting.workers import Resources, Task, Workers, open_workers
from tabmkit.runtime import Predictor
from tabmkit.training.budget import Budget
from tabmkit.training.loop import Epoch
from tabmkit.tuning.sampler import ask, new_study, optuna
from tabmkit.tuning.spaces import draw, space_around, tabm_space
from tabmkit.tuning.trials import Trials, median_errors, open_trials

N_RANDOM_TRIALS = 10
# So many trials may run side by side. A trial learns only from those at least this far before it,
# even if they run in turn, so that a search does not depend on the number of threads.
MOST_OPEN_TRIALS = 4
_FAILURES = (ValueError, RuntimeError, MemoryError, ArithmeticError, ChildProcessError)


def tune_model(dataset: Dataset, options: FitOptions, n_trials: float, budget: Budget) -> Predictor:
    """The best trial's model. `budget` is the whole search's, `options.time_limit` each trial's."""
    untuned = options.config(dataset.shape)
    with (
        prepare(dataset, options, "search") as (plan, resources, seed),
        open_workers(options, dataset, untuned, resources) as (workers, resources),
        open_trials(resources.checkpoints.path if resources.checkpoints else None) as trials,
    ):
        search = _Search(plan, options, seed, trials, budget)
        # The folder keeps whole trials, and not the state of each one's networks.
        stopped_by = search.run(n_trials, workers, replace(resources, checkpoints=None))
        states = [trial.state.name for trial in trials.finished()]
    if trials.best is None:
        raise ValueError(f"Every trial failed, the last with: {search.last_failure}")
    report = trials.best.metadata["fit_report"]
    report["tuning"] |= {
        "n_trials": len(states),
        "n_pruned": states.count("PRUNED"),
        "n_failed": states.count("FAIL"),
    }
    report |= {"stopped_by": stopped_by, "fit_seconds": budget.elapsed}
    return trials.best


@dataclass(frozen=True)
class _Running:
    trial: optuna.Trial
    settings: dict[str, Any]
    monitor: Monitor


@dataclass
class _Search:
    plan: Plan
    options: FitOptions
    seed: int
    trials: Trials
    budget: Budget
    last_failure: str = "an error in an earlier run"
    running: dict[int, _Running] = field(default_factory=dict)

    def run(self, n_trials: float, workers: Workers, resources: Resources) -> str:
        """Why the search ended."""
        try:
            tasks = self._tasks(n_trials)
            for number, finish in workers.run(
                tasks, self.plan, resources, most_open=MOST_OPEN_TRIALS
            ):
                self._finish(number, finish)
        except KeyboardInterrupt:
            if self.trials.best is None:
                raise
            return "callback" if self.options.was_stopped_by_callback else "interrupt"
        return "time_limit" if len(self.trials.finished()) < n_trials else "n_trials"

    def _tasks(self, n_trials: float) -> Iterator[Task]:
        for number in count(len(self.trials.finished())):
            if number >= n_trials or (number and self.budget.is_spent()):
                return
            yield self._start(number)

    def _start(self, number: int) -> Task:
        options, shape, metric = self.options, self.plan.shape, self.plan.metric
        budget = self.budget.within(options.time_limit)
        known = new_study()
        known.add_trials(self.trials.finished()[: max(0, number + 1 - MOST_OPEN_TRIALS)])
        proposal = ask(known, self.seed + number, N_RANDOM_TRIALS)
        untuned = options.config(shape)
        is_paper = options.preset == "paper"
        space = (
            tabm_space(untuned.variant, untuned.embedding) if is_paper else space_around(untuned)
        )
        settings = draw(proposal, space, without=options.overrides) if number else {}
        trial = self.trials.start(proposal)
        config = options.config(shape, settings)
        monitor = Monitor(metric, budget, options.verbose, options.callback)
        monitor.label, monitor.trial = f"trial {number}, ", {"trial": number}
        self.running[number] = _Running(trial, settings, monitor)

        def on_epoch(fold: int, epoch: Epoch) -> None:
            monitor.on_epoch(config, fold, epoch)
            if fold == 0 and epoch.number % (1 + epoch.number // 16) == 0:
                trial.report(metric.as_error(monitor.best), epoch.number)

        medians = median_errors(known)
        train = partial(_train_unless_poor, config=config, seed=self.seed, medians=medians)
        return Task(number, train, budget, on_epoch)

    def _finish(self, number: int, finish: Callable[[], Bag]) -> None:
        running = self.running.pop(number)
        error, state = None, optuna.trial.TrialState.COMPLETE
        try:
            with running.monitor:
                bag = finish()
            error = self._keep_if_best(number, running, bag)
        except optuna.TrialPruned:
            state = optuna.trial.TrialState.PRUNED
        except _FAILURES as failure:
            state, self.last_failure = optuna.trial.TrialState.FAIL, str(failure)
            warnings.warn(f"Trial {number} failed, and the search goes on: {failure}", stacklevel=6)
        running.trial.set_user_attr("finished", True)
        self.trials.study.tell(running.trial, error, state)

    def _keep_if_best(self, number: int, running: _Running, bag: Bag) -> float:
        """Returns the trial's validation error."""
        plan, estimate = self.plan, self.plan.estimate(bag.prediction)
        if bag.is_complete:
            running.trial.set_user_attr("estimate", [number, *estimate])
        if self.trials.best is None or (bag.is_complete and self._is_best(number, estimate)):
            params = self.options.params | running.settings
            predictor = assemble(plan, bag, running.monitor, params)
            tuning = {"best_trial": number, "best_settings": running.settings}
            predictor.metadata["fit_report"]["tuning"] = tuning
            self.trials.keep(predictor)
        if bag.stopped_by == "interrupt":
            raise KeyboardInterrupt
        if not bag.is_complete:
            raise optuna.TrialPruned
        return estimate.error

    def _is_best(self, number: int, estimate: Estimate) -> bool:
        """The best of many trials is partly lucky, so the first stays unless clearly beaten."""
        assert self.trials.best is not None
        known = self.trials.estimates()
        best = known.get(self.trials.best.metadata["fit_report"]["tuning"]["best_trial"])
        if best is None:  # it was cut short
            return True
        if number == 0:  # on a cluster, it may finish after others
            return not best.clearly_beats(estimate)
        return estimate.error < best.error and (0 not in known or estimate.clearly_beats(known[0]))


def _train_unless_poor(
    plan: Plan,
    resources: Resources,
    *,
    config: Config,
    seed: int,
    medians: dict[int, float],
    budget: Budget,
    on_epoch: OnEpoch,
) -> Bag:
    errors = []

    def watch(fold: int, epoch: Epoch) -> None:
        on_epoch(fold, epoch)
        if fold == 0:
            errors.append(epoch.error)
            if min(errors) > medians.get(epoch.number, math.inf):
                raise optuna.TrialPruned

    return train_bag(plan, resources, config, seed, budget=budget, on_epoch=watch)
