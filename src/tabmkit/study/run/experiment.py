"""One model on one fold of one dataset: its trials, then its seeds, then its ensembles.

What comes next is read from the store alone, so a resumed study carries on as if never stopped.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from tabmkit.executors import Result
from tabmkit.objectives.metrics import metric_named
from tabmkit.study.datasets.dataset import Split
from tabmkit.study.run.measuring import score, scores_on_test
from tabmkit.study.run.models import Model
from tabmkit.study.run.store import Record, Store

if TYPE_CHECKING:
    from tabmkit.study.run.search import Search


@dataclass(frozen=True)
class Fit:
    kind: str  # "trials" or "runs"
    record: Record  # what is known before it runs


@dataclass(eq=False)
class Experiment:
    store: Store
    dataset: str
    task: str
    model: Model
    fold: int

    def __post_init__(self) -> None:
        self.key = (self.dataset, self.model.label, self.fold)
        self.metric = metric_named(self.model.protocol.metric(self.task))

    def trial(self, number: int) -> Record | None:
        return self.store.get("trials", *self.key, number)

    def run(self, seed: int, ensemble_size: int = 1) -> Record | None:
        return self.store.get("runs", *self.key, seed, ensemble_size)

    def fits_done(self) -> list[Record]:
        records = [*map(self.trial, range(self.model.n_trials))]
        return [each for each in (*records, *map(self.run, range(self.model.seeds))) if each]

    @property
    def n_fits(self) -> int:
        return self.model.n_trials + self.model.seeds

    def is_finished(self) -> bool:
        return len(self.fits_done()) == self.n_fits and not self._missing_ensembles()

    def forget_failures(self) -> None:
        """Keep failed trials once a final run succeeded: a retry could change the best trial."""
        sizes = {1, self.model.protocol.ensemble_size}
        runs = [(seed, size) for seed in range(self.model.seeds) for size in sizes]
        retried: list[tuple[str, tuple[int, ...]]] = [("runs", run) for run in runs]
        if not any((self.run(*run) or {}).get("status") == "ok" for run in runs):
            retried += [("trials", (number,)) for number in range(self.model.n_trials)]
        for kind, rest in retried:
            if (record := self.store.get(kind, *self.key, *rest)) and record["status"] != "ok":
                del self.store.records[kind][*self.key, *rest]

    def next_fits(self) -> list[Fit]:
        """Those that can run side by side now. Ask again once all of them are recorded."""
        if self.model.n_trials and (trials := self._search.next_trials(self.trial)):
            return [self._fit("trials", config_id=n, seed=0, **t) for n, t in trials.items()]
        chosen = self._chosen()
        config = {key: chosen[key] for key in ("config_id", "settings")}
        seeds = [seed for seed in range(self.model.seeds) if not self.run(seed)]
        fits = [self._fit("runs", seed=seed, ensemble_size=1, **config) for seed in seeds]
        if chosen["status"] == "ok":
            return fits
        for fit in fits:
            message = f"Every trial failed. The first: {chosen['message']}"
            self.record(fit, Result(chosen["status"], message=message))
        return []

    def record(self, fit: Fit, result: Result) -> Record:
        record = fit.record | {"status": result.status, "message": result.message}
        if result.status == "ok":
            measures, predictions = result.value
            record |= measures
            if fit.kind == "runs" and self.model.protocol.ensemble_size > 1:
                self.store.save_predictions(record, predictions)
        self.store.add(fit.kind, record)
        return record

    def finish(self, split: Split) -> None:
        size = self.model.protocol.ensemble_size
        for first in self._missing_ensembles():
            members = [self.run(seed) or {} for seed in range(first, first + size)]
            failed = [member for member in members if member["status"] != "ok"]
            record = failed[0] if failed else members[0] | self._ensemble(members, split)
            self.store.add("runs", record | {"seed": first, "ensemble_size": size})
        vars(self).pop("_search", None)  # Its history is of no more use.

    @cached_property
    def _search(self) -> "Search":
        from tabmkit.study.run.search import Search

        return Search(self.model, self.task)

    def _chosen(self) -> Record:
        """The trial that did best on validation, and of equals the earliest."""
        trials = [self.trial(number) or {} for number in range(self.model.n_trials)]
        trials = trials or [{"config_id": 0, "settings": {}, "status": "ok", "val_score": 0}]
        scored = [trial for trial in trials if trial["status"] == "ok"]
        return min(scored, key=lambda t: self.metric.as_error(t["val_score"]), default=trials[0])

    def _fit(self, kind: str, **record: Any) -> Fit:
        known = dict(zip(("dataset", "model", "fold"), self.key, strict=True)) | record
        known |= {"metric": self.metric.name, "direction": self.metric.direction}
        limits = {key: getattr(self.model, key) for key in ("time_limit", "memory_limit_gb")}
        return Fit(kind, known | {"device": self.model.device} | limits)

    def _missing_ensembles(self) -> list[int]:
        """Their first seeds."""
        size = self.model.protocol.ensemble_size
        firsts = range(0, self.model.seeds - size + 1, size) if size > 1 else ()
        return [first for first in firsts if not self.run(first, size)]

    def _ensemble(self, members: list[Record], split: Split) -> Record:
        predictions = list(map(self.store.predictions, members))
        mean = {part: np.mean([p[part] for p in predictions], axis=0) for part in predictions[0]}
        record = scores_on_test(self.metric.name, split.test.y, mean["test"])
        if "validation" in mean:
            record["val_score"] = score(self.metric.name, split.validation.y, mean["validation"])
        for key in ("fit_seconds", "predict_seconds", "n_parameters"):
            values = [member[key] for member in members]
            record[key] = None if None in values else sum(values)
        return record | {"rows_per_second": len(split.test.y) / record["predict_seconds"]}
