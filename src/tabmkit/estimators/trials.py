"""The record of a search: Optuna's study and the best model, in a folder if it is to resume."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from tabmkit.estimators.parts import Job
from tabmkit.runtime import Predictor

# Arguments that may differ when a search goes on, perhaps on another machine.
_FREE_TO_CHANGE = ("device", "n_jobs", "verbose")


class Trials:
    def __init__(self, study: optuna.Study, folder: Path | None) -> None:
        self.study = study
        self.best_path = None if folder is None else folder / "best.tabm"
        self.best: Predictor | None = None

    def seed(self, fresh: int) -> int:
        """The seed that the search began with, so that it validates on the same rows."""
        return self._recorded("seed", fresh)

    def resume(self, job: Job, params: dict[str, Any]) -> None:
        """Refuses a search that began on other rows or with other arguments."""
        kept = {name: value for name, value in params.items() if name not in _FREE_TO_CHANGE}
        for what, value in (("data", _fingerprint(job)), ("settings", json.dumps(kept))):
            if self._recorded(what, value) != value:
                raise ValueError(
                    f"The checkpoint folder holds a search with other {what}. Use an empty "
                    f"folder, or the {what} that it began with."
                )
        for killed in self.study.get_trials(states=[TrialState.RUNNING]):
            self.study.tell(killed.number, state=TrialState.FAIL)
        if self.best_path is not None and self.best_path.exists() and self.study.trials:
            self.best = Predictor.load(self.best_path)

    def finished(self) -> list[optuna.trial.FrozenTrial]:
        """Trials that ran to an end of their own, and so count towards the budget."""
        return [trial for trial in self.study.get_trials(False) if trial.user_attrs.get("finished")]

    def keep(self, predictor: Predictor) -> None:
        self.best = predictor
        if self.best_path is not None:
            predictor.save(self.best_path)

    def _recorded(self, key: str, value: Any) -> Any:
        if key not in self.study.user_attrs:
            self.study.set_user_attr(key, value)
        return self.study.user_attrs[key]


@contextmanager
def open_trials(folder: Path | None) -> Iterator[Trials]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    storage = None
    try:
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)
            # Connecting by ourselves keeps the path from being read as part of a URL.
            engine = {"creator": lambda: sqlite3.connect(folder / "trials.sqlite")}
            storage = optuna.storages.RDBStorage("sqlite://", engine_kwargs=engine)
        study = optuna.create_study(
            study_name="tabmkit",
            storage=storage,
            load_if_exists=True,
            pruner=optuna.pruners.MedianPruner(n_startup_trials=4, n_warmup_steps=4),
        )
        yield Trials(study, folder)
    finally:
        optuna.logging.set_verbosity(verbosity)
        if storage is not None:
            storage.engine.dispose()


def _fingerprint(job: Job) -> str:
    problem = job.problem
    digest = hashlib.sha256(repr([column.name for column in problem.schema.columns]).encode())
    arrays: list[np.ndarray | None] = [fold.validation for fold in job.folds]
    for sample in (problem.sample, problem.held_out):
        arrays += [sample.table.numbers, sample.table.codes, sample.truth, sample.weights]
    for array in arrays:
        digest.update(b"" if array is None else array.tobytes())
    return digest.hexdigest()
