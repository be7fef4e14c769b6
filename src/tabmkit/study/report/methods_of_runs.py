"""The paragraphs of a methods section that only a study's folder can give."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from tabmkit.study.report.words import grouped, joined, plural, span
from tabmkit.study.run.protocols import PROTOCOLS
from tabmkit.study.run.store import Record, Store, by_task

_TEST_ROWS = {
    "random": "a random {share} of the rows",
    "stratified": "a random {share} of the rows, stratified by class",
    "group": "a random {share} of the groups, so that no group was in two sets",
    "time": "the latest {share} of the rows (each further split first dropped the latest 15%)",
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
        self.labels = labels = [each for each in self.manifest["models"] if each.strip() in was_run]
        self.trials, runs = (
            [r for r in of_kind.values() if r["dataset"] in self.datasets and r["model"] in labels]
            for of_kind in (store.records["trials"], store.records["runs"])
        )
        self.runs = [run for run in runs if run["ensemble_size"] == 1]

    def paragraphs(self) -> Iterator[tuple[str, str]]:
        tasks = grouped((self._task(name), self._dataset(name)) for name in self.datasets)
        yield "Datasets", " ".join(f"For {task}: {joined(tasks[task], 2000)}." for task in tasks)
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
            (r["model"], r["dataset"], r["fold"], r["config_id"], _listed(r["settings"]))
            for r in self.runs
            if r["model"] in tuned and r["status"] == "ok"
        }
        columns = ["Model", "Dataset", "Split", "Trial", "Settings"]
        table = pd.DataFrame(sorted(rows), columns=columns).replace("", "the defaults")
        return table.set_index(columns[:3])

    def _task(self, dataset: str) -> str:
        return self.datasets[dataset]["task"]

    def _identity(self, fit: Record) -> Record:
        return by_task(self.manifest["models"][fit["model"]])[self._task(fit["dataset"])]

    def _dataset(self, name: str) -> str:
        facts = self.datasets[name]
        sample = "a fixed random sample of " * (facts["rows"] == facts.get("max_rows"))
        parts = [sample + plural(facts["rows"], "row"), plural(facts["features"], "feature")]
        parts += [f"OpenML id {facts['openml_id']}"] if facts["openml_id"] else []
        return f"{name} ({', '.join(parts)})"

    def _splits(self) -> Iterator[str]:
        n_parts = self.protocol.cv_folds
        groups = grouped((facts["split_type"], name) for name, facts in self.datasets.items())
        yield f"We used the “{self.protocol.name}” protocol of tabmkit."
        for kind, names in groups.items():
            where = "every dataset" if len(groups) == 1 else joined(names, 2000)
            rows = _TEST_ROWS[kind].format(share=f"{1 / (n_parts or 5):.0%}")
            yield f"On {where}, the test set was {rows}."
        if groups.keys() - {"time", "official"}:
            yield (
                f"The random test sets are the first folds of one {n_parts}-fold cross-validation."
                if n_parts
                else "Each random split is drawn anew, seeded by its number, so test sets overlap."
            )
        if not self.protocol.gives_validation:
            yield (
                "Each model was fitted on all other rows, with their groups or times, and held out "
                "any validation rows itself. All had the same splits, and seeds count from 0."
            )
            return
        official = " (at random for OpenML's tasks)" if "official" in groups else ""
        yield (
            f"The validation set was 20% of the remainder, split off in the same way{official}. "
            "Models were trained on the rest and not refitted. All models had the same splits, and "
            "seeds count from 0."
        )
        refitted = [r["model"] for r in self.runs if self._identity(r)["settings"].get("refit")]
        for label in dict.fromkeys(refitted):
            yield f"The exception is {label}, which has refit=True."

    def _tuning(self) -> Iterator[str]:
        if not self.trials:
            yield "No model was tuned."
            return
        counts = Counter((t["model"], t["dataset"], t["fold"]) for t in self.trials)
        by_label = grouped((key[0], count) for key, count in counts.items())
        budgets = grouped((span(each, "trial"), label) for label, each in by_label.items())
        spent = "; ".join(f"{n} for {joined(labels, 100)}" for n, labels in budgets.items())
        search = (
            "Optuna's TPE, whose first fifth of the trials (at least 2, at most 20) are random"
            if self.protocol.search == "tpe"
            else "random search, whose first trial has the default settings"
        )
        yield f"Models were tuned on each split of each dataset by {search}: {spent}."
        yield (
            "Each trial was one fit with seed 0 and had no access to the test set. The trial with "
            "the best validation score gave the settings of the final runs."
        )
        if untuned := [label for label in self.labels if label not in by_label]:
            yield f"Not tuned: {joined(untuned, 100)}."

    def _models(self, label: str) -> Iterator[tuple[str, str]]:
        """A paragraph for the label, or one each for its classifier and its regressor."""
        runs = [run for run in self.runs if run["model"] == label]
        tasks = sorted({self._task(run["dataset"]) for run in runs})
        if "name" not in self.manifest["models"][label]:
            for task in tasks:
                of_task = [run for run in runs if self._task(run["dataset"]) == task]
                yield f"Model {label}, for {task}", " ".join(self._model(label, task, of_task))
        elif runs:
            yield f"Model {label}", " ".join(self._model(label, tasks[0], runs))

    def _model(self, label: str, task: str, runs: list[Record]) -> Iterator[str]:
        identity = self._identity(runs[0])
        description = self.manifest.get("descriptions", {}).get(label, {}).get(task)
        if description is None:
            # Release 0.1.0 did not store descriptions. Its baselines had today's defaults.
            from tabmkit.study.run.models import describe_stored

            description = describe_stored(identity, self.protocol, task)
        if identity["name"] != label:
            yield f"This is {identity['name']}."
        if description["settings"]:
            yield f"Fixed settings: {_listed(description['settings'])}."
        if chosen := grouped(pair for r in runs for pair in r.get("preset_settings", {}).items()):
            yield f"Set by the preset: {_listed({name: _range(chosen[name]) for name in chosen})}."
        if space := description["space"]:
            yield f"Search space: {'; '.join(f'{name} {space[name]}' for name in space)}."
        yield "Other settings had their defaults."
        yield description["stopping"]

    def _computing(self) -> Iterator[str]:
        fits = [*self.runs, *self.trials]
        groups = grouped((_resources(self._identity(fit), fit), fit["model"]) for fit in fits)
        for resources, labels in groups.items():
            who = "Each fit" if len(groups) == 1 else f"Fits of {joined(labels, 100)}"
            yield f"{who} had {resources}."
        finished = [fit for fit in fits if fit["status"] == "ok"]
        machines = Counter(fit.get("machine") for fit in finished)
        if n_unknown := machines.pop(None, 0):
            yield f"The machine was not recorded for {plural(n_unknown, 'fit')}."
        for machine, count in machines.items():
            yield f"{plural(count, 'fit')} ran on {machine}."
        versions = grouped(pair for fit in finished for pair in fit.get("versions", {}).items())
        if self.trials and "optuna" in self.manifest["versions"]:
            versions["optuna"] = [self.manifest["versions"]["optuna"]]
        yield f"Versions: {', '.join(f'{name} {joined(versions[name])}' for name in versions)}."


def _resources(identity: Record, fit: Record) -> str:
    seconds, gigabytes = fit.get("time_limit"), fit.get("memory_limit_gb")
    parts = [plural(identity["threads"], "thread")]
    parts += [f"{identity['gpus']:g} GPU(s)"] if identity["gpus"] and fit["device"] != "cpu" else []
    parts += [f"a time limit of {seconds:,.10g} seconds" if seconds else "no time limit"]
    parts += [f"a memory limit of {gigabytes:g} GB" if gigabytes else "no memory limit"]
    return joined(parts)


def _listed(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_value(value)}" for name, value in settings.items())


def _range(values: list[Any]) -> str:
    """Of a setting that may differ from run to run."""
    if len(values) > 1 and all(type(value) in (int, float) for value in values):
        return f"{_value(min(values))} to {_value(max(values))}"
    return " or ".join(map(_value, values))


def _value(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
