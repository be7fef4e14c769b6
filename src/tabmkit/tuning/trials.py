"""The record of a search: Optuna's study and the best model, in a folder if it is to resume."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median

import optuna
from optuna.trial import TrialState

from tabmkit.fitting.blending import Estimate
from tabmkit.runtime import Predictor
from tabmkit.tuning.sampler import quiet_optuna

LEAST_TRIALS_TO_PRUNE = 4
LEAST_EPOCHS_TO_PRUNE = 4


class Trials:
    def __init__(self, study: optuna.Study, folder: Path | None) -> None:
        self.study = study
        self.best_path = None if folder is None else folder / "best.tabm"
        self.best: Predictor | None = None
        for killed in study.get_trials(states=[TrialState.RUNNING, TrialState.WAITING]):
            is_waiting = killed.state == TrialState.WAITING
            study.tell(study.ask() if is_waiting else killed.number, state=TrialState.FAIL)
        if self.best_path is not None and self.best_path.exists() and study.trials:
            self.best = Predictor.load(self.best_path)

    def start(self, proposal: optuna.Trial) -> optuna.Trial:
        """Records a trial with the settings that were drawn in another study."""
        self.study.enqueue_trial(proposal.params)
        return self.study.ask(proposal.distributions)

    def finished(self) -> list[optuna.trial.FrozenTrial]:
        """Trials that were not killed, and so count towards the budget."""
        return [trial for trial in self.study.get_trials(False) if trial.user_attrs.get("finished")]

    def estimates(self) -> dict[int, Estimate]:
        """By the number of each trial that trained all its networks."""
        stored = (trial.user_attrs.get("estimate") for trial in self.study.get_trials(False))
        return {number: Estimate(*estimate) for number, *estimate in filter(None, stored)}

    def keep(self, predictor: Predictor) -> None:
        self.best = predictor
        if self.best_path is not None:
            predictor.save(self.best_path)


def median_errors(study: optuna.Study) -> dict[int, float]:
    """By epoch, the error that a trial must have reached to go on.

    Optuna's pruner has to be asked after each epoch, which a distant worker cannot do.
    """
    complete = study.get_trials(False, [TrialState.COMPLETE])
    errors = defaultdict(list)
    for trial in complete if len(complete) >= LEAST_TRIALS_TO_PRUNE else []:
        for epoch, error in trial.intermediate_values.items():
            errors[epoch].append(error)
    return {e: median(seen) for e, seen in errors.items() if e >= LEAST_EPOCHS_TO_PRUNE}


@contextmanager
def open_trials(folder: Path | None) -> Iterator[Trials]:
    with quiet_optuna(), ExitStack() as stack:
        storage = None
        if folder is not None:
            # Connecting by ourselves keeps the path from being read as part of a URL.
            engine = {"creator": lambda: sqlite3.connect(folder / "trials.sqlite")}
            storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs=engine)
            stack.callback(storage.engine.dispose)
        study = optuna.create_study(study_name="tabmkit", storage=storage, load_if_exists=True)
        yield Trials(study, folder)
