"""The paragraphs of a methods section that only a study's folder can give."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd

from tabmkit.study.report.words import joined, plural, span
from tabmkit.study.run.protocols import PROTOCOLS
from tabmkit.study.run.store import Record, Store, by_task

_TEST_ROWS = {
    "random": "a random {share} of the rows",
    "stratified": "a random {share} of the rows, stratified by class",
    "group": "a random {share} of the groups, so that no group was in two sets",
    "time": "the latest {share} of the rows (each further fold first dropped the latest 15%)",
    "official": "that of the OpenML task's fold",
}


class StudyRecord:
    """What a folder holds about the datasets and models of a report."""

    def __init__(self, store: Store, was_run: pd.DataFrame) -> None:
        self.manifest = store.manifest
        self.protocol = PROTOCOLS[self.manifest["protocol"]["name"]]
        # A report reads names without the spaces around them.
        self.datasets = {
            name: facts
            for name, facts in self.manifest["datasets"].items()
            if name.strip() in was_run.index
        }
        self.labels = [each for each in self.manifest["models"] if each.strip() in was_run.columns]
        self.trials, runs = (
            [
                r
                for r in records.values()
                if r["dataset"] in self.datasets and r["model"] in self.labels
            ]
            for records in (store.records["trials"], store.records["runs"])
        )
        self.runs = [run for run in runs if run["ensemble_size"] == 1]

    def paragraphs(self) -> Iterator[tuple[str, str]]:
        yield "Datasets", " ".join(self._datasets())
        yield "Protocol", " ".join(self._splits())
        yield "Tuning", " ".join(self._tuning())
        for label in self.labels:
            yield from self._models(label)
        yield "Computing", " ".join(self._computing())

    def failed_trials(self) -> Iterator[str]:
        failed = Counter((t["model"], t["status"]) for t in self.trials if t["status"] != "ok")
        if failed:
            causes = "; ".join(f"{n:,} of {model} ({why})" for (model, why), n in failed.items())
            yield (
                f"Of {plural(len(self.trials), 'tuning trial')}, {failed.total():,} failed and "
                f"could not be chosen: {causes}."
            )
        elif self.trials:
            yield "No tuning trial failed."

    def chosen_settings(self) -> pd.DataFrame:
        tuned = {trial["model"] for trial in self.trials}
        rows = {
            (run["model"], run["dataset"], run["fold"]): (
                run["config_id"],
                _listed(run["settings"]) or "the defaults",
            )
            for run in self.runs
            if run["model"] in tuned and run["status"] == "ok"
        }
        columns = ["Model", "Dataset", "Fold", "Trial", "Settings"]
        table = pd.DataFrame([(*key, *rows[key]) for key in sorted(rows)], columns=columns)
        return table.set_index(columns[:3])

    def _datasets(self) -> Iterator[str]:
        for task, names in self._grouped("task").items():
            yield f"For {task}: {joined(map(self._dataset, names), 2000)}."

    def _dataset(self, name: str) -> str:
        facts = self.datasets[name]
        sample = "a fixed random sample of " * (facts["rows"] == facts.get("max_rows"))
        parts = [sample + plural(facts["rows"], "row"), plural(facts["features"], "feature")]
        parts += [f"OpenML id {facts['openml_id']}"] if facts["openml_id"] else []
        return f"{name} ({', '.join(parts)})"

    def _splits(self) -> Iterator[str]:
        n_parts, groups = self.protocol.cv_folds, self._grouped("split_type")
        yield f"We used the “{self.protocol.name}” protocol of tabmkit."
        for kind, names in groups.items():
            where = "every dataset" if len(groups) == 1 else joined(names, 2000)
            rows = _TEST_ROWS[kind].format(share=f"{1 / (n_parts or 5):.0%}")
            yield f"On {where}, the test set was {rows}."
        if groups.keys() - {"time", "official"}:
            yield (
                f"The random test sets are the first folds of one {n_parts}-fold cross-validation."
                if n_parts
                else "Each fold is a new random split, seeded by its number."
            )
        official = " (at random for OpenML's tasks)" if "official" in groups else ""
        yield (
            f"The validation set was 20% of the remainder, split off in the same way{official}. "
            "Models were trained on the rest and not refitted. All models had the same splits, and "
            "seeds count from 0."
        )
        for label in self.labels:
            models = by_task(self.manifest["models"][label]).values()
            if any(model["settings"].get("refit") is True for model in models):
                yield f"The exception is {label}, which has refit=True."

    def _tuning(self) -> Iterator[str]:
        if not self.trials:
            yield "No model was tuned."
            return
        budgets = defaultdict(list)
        for label in self.labels:
            counts = Counter((t["dataset"], t["fold"]) for t in self.trials if t["model"] == label)
            budgets[span(counts.values(), "trial") if counts else None].append(label)
        untuned = budgets.pop(None, [])
        spent = "; ".join(f"{n} for {joined(labels, 100)}" for n, labels in budgets.items())
        search = (
            "Optuna's TPE, whose first fifth of the trials (at least 2, at most 20) are random"
            if self.protocol.search == "tpe"
            else "random search, whose first trial has the default settings"
        )
        yield f"Models were tuned on each fold of each dataset by {search}: {spent}."
        yield (
            "Each trial was one fit with seed 0 and had no access to the test set. The trial with "
            "the best validation score gave the settings of the final runs."
        )
        if untuned:
            yield f"Not tuned: {joined(untuned, 100)}."

    def _models(self, label: str) -> Iterator[tuple[str, str]]:
        """A paragraph for the label, or one each for its classifier and its regressor."""
        runs = defaultdict(list)
        for run in self.runs:
            if run["model"] == label:
                runs[self.datasets[run["dataset"]]["task"]].append(run)
        entry = self.manifest["models"][label]
        if "name" not in entry:
            for task in sorted(runs):
                yield f"Model {label}, for {task}", " ".join(self._model(label, task, runs[task]))
        elif runs:
            every_run = [run for of_task in runs.values() for run in of_task]
            yield f"Model {label}", " ".join(self._model(label, min(runs), every_run))

    def _model(self, label: str, task: str, runs: list[Record]) -> Iterator[str]:
        identity = by_task(self.manifest["models"][label])[task]
        description = self.manifest.get("descriptions", {}).get(label, {}).get(task)
        if description is None:
            # Release 0.1.0 did not store descriptions. Its baselines had today's defaults.
            from tabmkit.study.run.models import describe_stored

            description = describe_stored(identity, self.protocol, task)
        if identity["name"] != label:
            yield f"This is {identity['name']}."
        if description["settings"]:
            yield f"Fixed settings: {_listed(description['settings'])}."
        if resolved := _ranges(run.get("preset_settings", {}) for run in runs):
            yield f"Set by the preset: {resolved}."
        if space := description["space"]:
            yield f"Search space: {'; '.join(f'{name} {space[name]}' for name in space)}."
        yield "Other settings had their defaults."
        yield description["stopping"]

    def _computing(self) -> Iterator[str]:
        fits = [*self.runs, *self.trials]
        groups: dict[str, dict[str, None]] = defaultdict(dict)
        for fit in fits:
            task = self.datasets[fit["dataset"]]["task"]
            identity = by_task(self.manifest["models"][fit["model"]])[task]
            groups[_resources(identity, fit)][fit["model"]] = None
        for resources, labels in groups.items():
            who = "Each fit" if len(groups) == 1 else f"Fits of {joined(labels, 100)}"
            yield f"{who} had {resources}."
        finished = [fit for fit in fits if fit["status"] == "ok"]
        machines = Counter(fit.get("machine") for fit in finished)
        if n_unknown := machines.pop(None, 0):
            yield f"The machine was not recorded for {plural(n_unknown, 'fit')}."
        for machine, count in machines.items():
            yield f"{plural(count, 'fit')} ran on {machine}."
        versions: dict[str, dict[str, None]] = defaultdict(dict)
        for fit in finished:
            for library, version in fit.get("versions", {}).items():
                versions[library][version] = None
        if self.trials and "optuna" in self.manifest["versions"]:
            versions["optuna"][self.manifest["versions"]["optuna"]] = None
        yield f"Versions: {', '.join(f'{name} {joined(versions[name])}' for name in versions)}."

    def _grouped(self, key: str) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for name, facts in self.datasets.items():
            groups[facts[key]].append(name)
        return groups


def _resources(identity: Record, fit: Record) -> str:
    seconds, gigabytes = fit.get("time_limit"), fit.get("memory_limit_gb")
    return joined(
        [
            plural(identity["threads"], "thread"),
            *(
                [f"{identity['gpus']:g} GPU(s)"]
                if identity["gpus"] and fit["device"] != "cpu"
                else []
            ),
            f"a time limit of {seconds:,.10g} seconds" if seconds else "no time limit",
            f"a memory limit of {gigabytes:g} GB" if gigabytes else "no memory limit",
        ]
    )


def _listed(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_value(value)}" for name, value in settings.items())


def _ranges(settings: Iterable[Mapping[str, Any]]) -> str:
    """Settings that may differ from run to run."""
    values = defaultdict(list)
    for of_run in settings:
        for name, value in of_run.items():
            values[name].append(value)

    def summary(values: list[Any]) -> str:
        distinct = list(dict.fromkeys(map(_value, values)))
        if len(distinct) > 1 and all(type(value) in (int, float) for value in values):
            return f"{_value(min(values))} to {_value(max(values))}"
        return " or ".join(distinct)

    return _listed({name: summary(values[name]) for name in values})


def _value(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
