"""A study file, checked and resolved into a protocol, datasets and models."""

import json
import os
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from tabmkit.baselines.registry import find
from tabmkit.study.datasets.sources import Source
from tabmkit.study.run import keys
from tabmkit.study.run.entries import check_entry, matching, sources_of
from tabmkit.study.run.local_modules import importing_from
from tabmkit.study.run.models import Model
from tabmkit.study.run.protocols import PROTOCOLS, Protocol
from tabmkit.study.run.store import TASKS

StudyFile = str | os.PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Plan:
    protocol: Protocol
    sources: list[Source]
    models: list[Model]
    folder: Path  # that its paths and modules start from


@contextmanager
def open_plan(study: StudyFile) -> Iterator[Plan]:
    """Within the block, the modules beside the study file can be imported."""
    document, folder = _checked(study)
    with importing_from(folder, [entry["name"] for entry in document["models"]]):
        yield _plan(document, folder)


def _plan(document: dict[str, Any], folder: Path) -> Plan:
    if not document.get("models"):
        raise ValueError('The study has no models. Add some, as in: models = ["linear", "tabm"].')
    protocol = PROTOCOLS[document.get("protocol", "defaults")]
    protocol = replace(protocol, **_given(document, keys.PROTOCOL))
    budget = _given(vars(protocol), keys.BUDGET) | _given(document, keys.BUDGET)
    entries = [budget | entry for entry in document["models"]]
    models = [_model(entry, protocol) for entry in entries]
    for task in TASKS:
        _check_unique([model.label for model in models if task in model.tasks], "models", "label")
    sources = _sources(document, folder, fetch_names=True)
    for at, entry in enumerate(entries):
        if "only" in entry:
            names = frozenset(source.name for source in matching(sources, entry["only"]))
            models[at] = replace(models[at], only=names)
    return Plan(protocol, sources, models, folder)


def listed_datasets(study: StudyFile) -> pd.DataFrame:
    """What is known of a study's datasets without reading them."""
    columns = ["name", "openml_id", "year", "rows", "features", "task", "category"]
    sources = _sources(*_checked(study), fetch_names=False)
    table = pd.DataFrame([vars(source) for source in sources], columns=columns)
    return table.astype(dict.fromkeys(columns[1:5], float)).rename(columns={"name": "dataset"})


def _checked(study: StudyFile) -> tuple[dict[str, Any], Path]:
    """The study's keys, and the folder that its paths start from."""
    if isinstance(study, Mapping):
        document, folder = dict(study), Path.cwd()
    else:
        path = Path(study).expanduser()
        document, folder = _read_toml(path), path.absolute().parent
    keys.check_keys(document, keys.STUDY, "the study")
    if not document.get("datasets"):
        raise ValueError('The study has no datasets. Add [[datasets]], then: sklearn = "iris".')
    for number, entry in enumerate(document["datasets"], 1):
        check_entry(entry, f"dataset {number}")
    models = document.get("models", [])
    document["models"] = [
        {"name": each} if isinstance(each, str) else dict(each) for each in models
    ]
    for number, entry in enumerate(document["models"], 1):
        keys.check_keys(entry, keys.MODEL, f"model {number}")
        if "name" not in entry:
            raise ValueError(f'Give model {number} a name, as in: name = "catboost".')
    return document, folder


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeError:
        raise ValueError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, and paths need "
            "forward slashes."
        ) from None


def _sources(document: dict[str, Any], folder: Path, *, fetch_names: bool) -> list[Source]:
    sources = [
        source
        for entry in document["datasets"]
        for source in sources_of(
            _given(document, ["max_rows"]) | dict(entry), folder, fetch_names=fetch_names
        )
    ]
    # Suites overlap, and what is the same in every respect counts once.
    sources = list({repr(source): source for source in sources}.values())
    if not sources:
        raise ValueError("The study's only and exclude keys leave no dataset. Widen them.")
    _check_unique([source.name for source in sources], "datasets", "name")
    return sources


def _model(entry: dict[str, Any], protocol: Protocol) -> Model:
    label = entry.get("label", entry["name"])
    try:
        # As the folder will hold them, so that a resumed study passes the same values.
        settings = json.loads(json.dumps(dict(entry.get("settings", {}))))
    except TypeError as error:
        raise ValueError(
            f"The settings of {label!r} must be numbers, text, lists or tables: {error}."
        ) from None
    try:
        task = find(entry["name"], entry.get("task")).task or entry.get("task")
    except ValueError as error:
        raise ValueError(f"Model {label!r}: {error}") from error
    options = _given(entry, [*keys.BUDGET, "raw"])
    model = Model(entry["name"], label, protocol, settings, task=task, **options)
    if model.trials and not protocol.gives_validation:
        raise ValueError("This protocol has no validation rows to tune on. Remove trials.")
    if protocol.cv_folds and model.folds > protocol.cv_folds:
        raise ValueError(
            f"This protocol has {protocol.cv_folds} folds. Lower folds to that or less."
        )
    return model


def _given(table: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: table[name] for name in names if name in table}


def _check_unique(names: list[str], what: str, key: str) -> None:
    for name in names:
        if (count := names.count(name)) > 1:
            raise ValueError(f"{count} {what} are called {name!r}. Give each a different {key}.")
