"""The configurations of a search. Each depends only on its number and on the scores before it."""

from collections.abc import Callable

from tabmkit.baselines.registry import find
from tabmkit.objectives.metrics import metric_named
from tabmkit.study.run.models import Model
from tabmkit.study.run.store import Record
from tabmkit.tuning.sampler import ask, new_study, optuna
from tabmkit.tuning.spaces import draw

# The paper's TPE starts with 20 random trials of its 100. A smaller budget keeps that share.
MOST_RANDOM_STARTS = 20


class Search:
    def __init__(self, model: Model, task: str) -> None:
        self._model, self._space = model, find(model.name).space(model.protocol.name, task)
        self._metric = metric_named(model.protocol.metric(task))
        self._is_tpe = model.protocol.search == "tpe"
        share = min(max(2, model.n_trials // 5), MOST_RANDOM_STARTS)
        self._n_random = min(share, model.n_trials) if self._is_tpe else model.n_trials
        self._history = new_study()

    def next_trials(self, recorded: Callable[[int], Record | None]) -> dict[int, Record]:
        """The trials that can run now, by their numbers. TPE goes on one at a time."""
        missing = [number for number in range(self._model.n_trials) if not recorded(number)]
        if random := [number for number in missing if number < self._n_random]:
            drawn = {n: self._sample(ask(new_study(), n, n_random=1)) for n in random}
            has_default = 0 in drawn and not self._is_tpe
            return drawn | ({0: {"parameters": {}, "settings": {}}} if has_default else {})
        if not missing:
            return {}
        for number in range(len(self._history.get_trials(deepcopy=False)), missing[0]):
            self._replay(recorded(number) or {})
        study = new_study()
        study.add_trials(self._history.get_trials(deepcopy=False))
        return {missing[0]: self._sample(ask(study, missing[0], n_random=1))}

    def _sample(self, trial: optuna.Trial) -> Record:
        drawn = draw(trial, self._space)
        free = {name: value for name, value in drawn.items() if name not in self._model.settings}
        return {"parameters": trial.params, "settings": free}

    def _replay(self, record: Record) -> None:
        """Suggesting the recorded values again tells Optuna their distributions."""
        self._history.enqueue_trial(record["parameters"])
        trial = ask(self._history, 0, n_random=self._model.n_trials)
        self._sample(trial)
        if record["status"] == "ok":
            self._history.tell(trial, self._metric.as_error(record["val_score"]))
        else:
            self._history.tell(trial, state=optuna.trial.TrialState.FAIL)
