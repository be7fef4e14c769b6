"""`tune`: TPE over the paper's spaces, with poor trials pruned."""

import math
import time
import warnings
from dataclasses import dataclass
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from sklearn.base import clone

from tabmkit.estimators.assembly import Selection, assemble
from tabmkit.estimators.bagging import held_out_score, train_bag
from tabmkit.estimators.base import TabMEstimator
from tabmkit.estimators.config import Config
from tabmkit.estimators.parts import Job
from tabmkit.estimators.progress import Monitor
from tabmkit.estimators.spaces import suggest
from tabmkit.training.devices import running_on
from tabmkit.training.loop import Epoch

if TYPE_CHECKING:
    from optuna import Trial

    from tabmkit.estimators.trials import Trials

Model = TypeVar("Model", bound=TabMEstimator)

DEFAULT_TRIALS = 50
N_RANDOM_TRIALS = 10


def tune(
    model: Model,
    X: Any,
    y: Any,
    *,
    n_trials: int | None = None,
    time_limit: float | None = None,
    checkpoint_dir: str | PathLike[str] | None = None,
    sample_weight: Any = None,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
    groups: Any = None,
    times: Any = None,
) -> Model:
    """A fitted copy of `model` with the settings that scored best on validation.

    Settings given on `model` stay fixed, and the first trial is `model` as it stands. The search
    ends after `n_trials` in all, or after `time_limit` seconds of this call; with neither, after
    50 trials. With the same `checkpoint_dir` a later call goes on where this one ended or was
    killed. After Ctrl-C the best model so far is returned.
    """
    started = time.monotonic()
    _check_arguments(model, n_trials, time_limit)
    try:
        from tabmkit.estimators.trials import open_trials
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError("Tuning needs Optuna: pip install optuna") from error
    given = {
        "sample_weight": sample_weight,
        "X_val": X_val,
        "y_val": y_val,
        "sample_weight_val": sample_weight_val,
        "groups": groups,
        "times": times,
    }
    model = clone(model)
    with open_trials(None if checkpoint_dir is None else Path(checkpoint_dir)) as trials:
        seed = trials.seed(model._seed())
        job, config = model._plan(X, y, given, seed)
        trials.resume(job, model._stored_params())
        search = Search(model, job, config, seed, trials, started + (time_limit or math.inf))
        with running_on(job.device, model.n_jobs):
            stopped_by = search.run(n_trials or (math.inf if time_limit else DEFAULT_TRIALS))
        states = [trial.state.name for trial in trials.finished()]
    if trials.best is None:
        raise ValueError(f"Every trial failed, the last with: {search.last_failure}")
    report = trials.best.metadata["fit_report"]
    report["tuning"] |= {
        "n_trials": len(states),
        "n_pruned": states.count("PRUNED"),
        "n_failed": states.count("FAIL"),
    }
    report |= {"stopped_by": stopped_by, "fit_seconds": time.monotonic() - started}
    model.set_params(**report["tuning"]["best_settings"]).predictor_ = trials.best
    return model


@dataclass
class Search:
    model: TabMEstimator
    job: Job
    config: Config
    seed: int
    trials: "Trials"
    deadline: float
    last_failure: str = "an error in an earlier run"

    def run(self, n_trials: float) -> str:
        """Why the search ended."""
        try:
            while (number := len(self.trials.finished())) < n_trials:
                if number and time.monotonic() > self.deadline:
                    return "time_limit"
                self._run_trial(number)
        except KeyboardInterrupt:
            if self.trials.best is None:
                raise
            return "interrupt"
        return "n_trials"

    def _run_trial(self, number: int) -> None:
        from optuna import TrialPruned, samplers
        from optuna.trial import TrialState

        study = self.trials.study
        # Seeded by the trial, so that a resumed search draws what an unbroken one would have.
        study.sampler = samplers.TPESampler(
            seed=self.seed + number, n_startup_trials=N_RANDOM_TRIALS
        )
        trial = study.ask()
        error, state = None, TrialState.COMPLETE
        try:
            error = self._train(trial, number)
        except TrialPruned:
            state = TrialState.PRUNED
        except (ValueError, RuntimeError, MemoryError, ArithmeticError) as failure:
            state, self.last_failure = TrialState.FAIL, str(failure)
            warnings.warn(f"Trial {number} failed, and the search goes on: {failure}", stacklevel=4)
        trial.set_user_attr("finished", True)
        study.tell(trial, error, state)

    def _train(self, trial: "Trial", number: int) -> float:
        """The trial's validation error. Its model is kept if it is the best so far."""
        from optuna import TrialPruned

        job, now = self.job, time.monotonic()
        settings = suggest(trial, self.config, set(self.model._chosen())) if number else {}
        config = self.model._resolve(job.problem.shape, settings)
        deadline = min(self.deadline, now + (self.model.time_limit or math.inf))

        def on_epoch(fold: int, epoch: Epoch) -> None:
            monitor.on_epoch(config, fold, epoch)
            if fold == 0 and epoch.number % (1 + epoch.number // 16) == 0:
                trial.report(job.metric.as_error(monitor.best), epoch.number)
                if trial.should_prune():
                    raise TrialPruned

        with Monitor(job.metric, now, self.model.verbose) as monitor:
            monitor.label = f"trial {number}, "
            bag = train_bag(job, config, self.seed, deadline=deadline, on_epoch=on_epoch)
        best = self.trials.best
        # A bag that lacks folds was scored on other rows than the rest.
        is_comparable = len(bag.trained) == len(job.folds)
        error = job.metric.as_error(held_out_score(job, bag.prediction))
        if best is None or (
            is_comparable
            and error < job.metric.as_error(best.metadata["fit_report"]["validation_score"])
        ):
            params = self.model._stored_params() | settings
            predictor = assemble(job, Selection.of(bag), monitor, params)
            tuning = {"best_trial": number, "best_settings": settings}
            predictor.metadata["fit_report"]["tuning"] = tuning
            self.trials.keep(predictor)
        if bag.interrupted:
            raise KeyboardInterrupt
        if not is_comparable:
            raise TrialPruned
        return error


def _check_arguments(model: Any, n_trials: Any, time_limit: Any) -> None:
    if not isinstance(model, TabMEstimator):
        raise TypeError(
            "tune takes the estimator first, as in tune(TabMClassifier(), X, y), but was given "
            f"a {type(model).__name__}."
        )
    model._validate_params()
    if model.preset == "best":
        raise ValueError("The 'best' preset varies its settings itself. Tune another preset.")
    if n_trials is not None and (not isinstance(n_trials, Integral) or n_trials < 1):
        raise ValueError(f"n_trials must be a positive integer, not {n_trials!r}.")
    if time_limit is not None and not time_limit > 0:
        raise ValueError(f"time_limit must be a positive number of seconds, not {time_limit!r}.")
