"""A study's manifest. Before any fit, check that the study can run and agrees with its folder."""

import json
import warnings
from collections import defaultdict
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from tabmkit.objectives.metrics import METRICS
from tabmkit.study.datasets.dataset import Dataset
from tabmkit.study.datasets.sources import Source
from tabmkit.study.run import keys
from tabmkit.study.run.measuring import modules_named, versions
from tabmkit.study.run.models import Model
from tabmkit.study.run.plan import Plan
from tabmkit.study.run.protocols import Protocol
from tabmkit.study.run.store import MANIFEST, TASKS, Record, Store, by_task, read_manifest

DATASET_IDENTITY = ("task", "split_type", "rows", "features", "checksum")


def with_stored_settings(plan: Plan, folder: Path) -> Plan:
    """A label keeps the protocol's settings that it began with, even if a later release differs."""
    if not (folder / MANIFEST).exists():
        return plan
    manifest, models = read_manifest(folder), []
    if manifest["protocol"].get("name") != plan.protocol.name:
        return plan
    for model in plan.models:
        stored = by_task(manifest["models"].get(model.label, {})).get(model.tasks[0], {})
        kept = replace(model, stored_protocol_settings=stored.get("protocol_settings"))
        if kept.identity() == stored != model.identity():
            warnings.warn(
                f"{model.label!r} goes on with the settings that it began with in {folder}. In a "
                f"new folder, or under a new label, it would get {model.protocol_settings}.",
                stacklevel=3,
            )
        models.append(kept if kept.identity() == stored else model)
    return replace(plan, models=models)


def make_manifest(plan: Plan, folder: Path) -> Record:
    """The manifest of this study, with its models by label and then by task.

    Every dataset is read and split, one at a time.
    """
    libraries = [library for model in plan.models for library in model.libraries()]
    if any(model.n_trials for model in plan.models):
        libraries.append(import_module("tabmkit.tuning.sampler").optuna.__name__)
    stored = read_manifest(folder)["datasets"] if (folder / MANIFEST).exists() else {}
    datasets: Record = {}
    identities: Record = defaultdict(dict)
    descriptions: Record = defaultdict(dict)
    for source in plan.sources:
        if not (asked := [model for model in plan.models if model.runs_on(source.name)]):
            continue
        checksum = stored.get(source.name, {}).get("checksum")
        dataset = source.load(checksum)
        models = [model for model in asked if dataset.task in model.tasks]
        for model in asked:
            if model.only and model.label not in [each.label for each in models]:
                raise ValueError(
                    f"Model {model.label!r} cannot do {dataset.task}, which {source.name!r} needs. "
                    "Remove it from only, or add an estimator for that task under the same label."
                )
        for model in models:
            if dataset.task not in identities[model.label]:
                model.check(dataset.task)
                identities[model.label][dataset.task] = model.identity()
                descriptions[model.label][dataset.task] = model.describe(dataset.task)
        if models:
            datasets[source.name] = _facts(source, dataset, models, checksum)
    for model in plan.models:
        if model.task and not model.only and model.label not in identities:
            [other] = set(TASKS) - {model.task}
            raise ValueError(
                f"Model {model.label!r} cannot do {other}, which every dataset needs. Name the "
                "estimator for that task."
            )
    manifest = {
        "protocol": {key: getattr(plan.protocol, key) for key in ("name", *keys.PROTOCOL)},
        "datasets": datasets,
        "models": identities,
        "descriptions": descriptions,
        "versions": versions(modules_named(libraries)),
    }
    return json.loads(json.dumps(manifest))


def update_manifest(store: Store, new: Record) -> None:
    """Add the study to the store, in memory, unless they disagree.

    A dataset or model may change under the same name only if all its runs have failed.
    """
    old, folder = store.manifest, store.folder
    if (changes := _changes(old["protocol"], new["protocol"])) and not store.forget_if_failed():
        raise ValueError(
            f"{folder} holds results of another protocol ({changes}). Use a new folder."
        )
    for name, facts in new["datasets"].items():
        changes = _changes(old["datasets"].get(name, facts), facts, DATASET_IDENTITY)
        if changes and not store.forget_if_failed(datasets=[name]):
            raise ValueError(
                f"The dataset {name!r} has changed since its results in {folder} were made "
                f"({changes}). Give it a new name, or use a new folder."
            )
    for label, identities in new["models"].items():
        for task, identity in identities.items():
            changes = _changes(by_task(old["models"].get(label, {})).get(task, identity), identity)
            datasets = [name for name, facts in old["datasets"].items() if facts["task"] == task]
            if changes and not store.forget_if_failed(datasets, label):
                raise ValueError(
                    f"The model {label!r} has changed since its results in {folder} were made "
                    f"({changes}). Give it a new label, or use a new folder."
                )
    _merge(old, new)


def _facts(source: Source, dataset: Dataset, models: list[Model], stored: str | None) -> Record:
    folds = range(max(model.folds for model in models))
    tested = [dataset.y[_test_rows(dataset, fold, models[0].protocol)] for fold in folds]
    variances = [float(y.var()) for y in tested] if dataset.task == "regression" else []
    return {
        "task": dataset.task,
        "split_type": dataset.split_type,
        "rows": len(dataset.y),
        "features": dataset.X.shape[1],
        "checksum": stored if stored and dataset.has_checksum(stored) else dataset.checksum(),
        "test_variances": variances,
        **{key: getattr(source, key) for key in ("openml_id", "openml_task", "year", "category")},
        "max_rows": source.max_rows,
    }


def _test_rows(dataset: Dataset, fold: int, protocol: Protocol) -> np.ndarray:
    try:
        _, validation, test = dataset.split_indices(fold, protocol.cv_folds)
    except ValueError as error:
        raise ValueError(
            f"Dataset {dataset.name!r} cannot give split {fold + 1}. {str(error).rstrip('.')}. Use "
            "more rows, fewer folds or another split, and check that its task is right."
        ) from error
    metric = METRICS[protocol.metric(dataset.task)]
    for y in (dataset.y[validation if protocol.gives_validation else test], dataset.y[test]):
        if not metric.is_defined(y if dataset.n_classes else y[:, None], dataset.n_classes):
            remedy = "more rows, fewer folds or another split, or " * bool(dataset.n_classes)
            raise ValueError(
                f"Dataset {dataset.name!r} cannot give split {fold + 1}. Its held-out rows have "
                f"{metric.undefined_for}, so {metric.name} is undefined. Use {remedy}another "
                f"{dataset.task}_metric, or leave the dataset out."
            )
    return test


def _changes(old: Record, new: Record, compared: tuple[str, ...] | None = None) -> str:
    return "; ".join(
        "its values differ" if key == "checksum" else f"{key} was {old.get(key)}, is {new[key]}"
        for key in compared or new
        if old.get(key) != new[key]
    )


def _merge(manifest: Record, new: Record) -> None:
    if changes := _changes(new["versions"] | manifest["versions"], new["versions"]):
        warnings.warn(
            f"Libraries have changed since this study last ran ({changes}). Each run's record "
            "names the versions that it used.",
            stacklevel=2,
        )
    for name, facts in new["datasets"].items():
        before = manifest["datasets"].get(name, facts)
        if before["checksum"] == facts["checksum"]:
            facts["test_variances"] = max(
                facts["test_variances"], before["test_variances"], key=len
            )
    for part in ("protocol", "datasets", "versions"):
        manifest[part] |= new[part]
    descriptions = manifest.setdefault("descriptions", {})
    for label, described in new["descriptions"].items():
        descriptions[label] = descriptions.get(label, {}) | described
        both = by_task(manifest["models"].get(label, {})) | new["models"][label]
        first, *others = both.values()
        manifest["models"][label] = first if others in ([], [first]) else both
