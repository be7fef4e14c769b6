"""A study's folder, whose format docs/study.md specifies."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from tabmkit.atomic import atomic_path, write_text

FORMAT_VERSION = 1
MANIFEST, LOCK, PREDICTIONS = "study.json", ".lock", "predictions"
FILES = {"trials": "trials.jsonl", "runs": "runs.jsonl"}
KEYS = {
    "trials": ("dataset", "model", "fold", "config_id"),
    "runs": ("dataset", "model", "fold", "seed", "ensemble_size"),
}
MEASURES = ["score", "val_score", "fit_seconds", "predict_seconds", "rows_per_second"]
RESULT_COLUMNS = [
    *KEYS["runs"],
    *("metric", "direction", "config_id"),
    *MEASURES,
    *("n_parameters", "device", "status", "message"),
]
DATASET_NUMBERS = ["openml_id", "year", "rows", "features", "test_variance"]
TASKS = ("classification", "regression")

Record = dict[str, Any]


def by_task(entry: Record) -> Record:
    """A label's entry in the manifest is one model, or else a model for each task."""
    return dict.fromkeys(TASKS, entry) if "name" in entry else entry


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.manifest = read_manifest(folder)
        self.records = {
            kind: {_key(kind, record): record for record in _read_lines(folder / name, KEYS[kind])}
            for kind, name in FILES.items()
        }

    def tables(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The results of the final runs so far, and the datasets."""
        runs = list(self.records["runs"].values())
        others = pd.DataFrame([run.get("scores", {}) for run in runs])
        results = pd.DataFrame(runs, columns=RESULT_COLUMNS).join(others)
        results = results.astype(dict.fromkeys([*MEASURES, "n_parameters"], float))
        datasets = pd.DataFrame(
            [
                facts
                | {"dataset": name, "test_variance": np.mean(facts["test_variances"] or np.nan)}
                for name, facts in self.manifest["datasets"].items()
            ],
            columns=["dataset", "task", "split_type", *DATASET_NUMBERS, "category"],
        )
        return (
            results.sort_values(list(KEYS["runs"]), ignore_index=True),
            datasets.astype(dict.fromkeys(DATASET_NUMBERS, float)),
        )

    def get(self, kind: str, *key: Any) -> Record | None:
        return self.records[kind].get(key)

    def add(self, kind: str, record: Record) -> None:
        with (self.folder / FILES[kind]).open("ab") as file:
            file.write(_line(record).encode())
            file.flush()
            os.fsync(file.fileno())
        self.records[kind][_key(kind, record)] = record

    def forget_if_failed(self, datasets: list[str] | None = None, model: str | None = None) -> bool:
        """Drop the records of these datasets and this model in memory, unless one succeeded."""
        matching = [
            (records, key)
            for records in self.records.values()
            for key, record in records.items()
            if (datasets is None or record["dataset"] in datasets)
            and model in (None, record["model"])
        ]
        if any(records[key]["status"] == "ok" for records, key in matching):
            return False
        for records, key in matching:
            del records[key]
        return True

    def save(self) -> None:
        """Write everything afresh, which also drops a line that a kill has cut short."""
        for kind, name in FILES.items():
            write_text(self.folder / name, "".join(map(_line, self.records[kind].values())))
        write_text(self.folder / MANIFEST, _line(self.manifest, indent=2))

    def save_predictions(self, run: Record, predictions: dict[str, Any]) -> None:
        path = self._predictions_path(run)
        path.parent.mkdir(exist_ok=True)
        with atomic_path(path) as temporary:
            np.savez(temporary, **predictions)

    def predictions(self, run: Record) -> dict[str, np.ndarray]:
        with np.load(self._predictions_path(run)) as arrays:
            return dict(arrays)

    def _predictions_path(self, run: Record) -> Path:
        # Names are users' text, which no file system would take as it is.
        name = hashlib.sha256(json.dumps(_key("runs", run)).encode()).hexdigest()[:32]
        return self.folder / PREDICTIONS / f"{name}.npz"


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    """For writing. The lock is the operating system's, so a killed process frees it."""
    check_folder(folder)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise ValueError(
            f"A study is already running in {folder}. Wait for it, or use another folder."
        ) from None
    with held:
        if not (folder / MANIFEST).exists():
            parts: Record = {part: {} for part in ("protocol", "datasets", "models", "versions")}
            write_text(folder / MANIFEST, _line({"format_version": FORMAT_VERSION} | parts))
        yield Store(folder)


def check_folder(folder: Path) -> None:
    if not folder.exists() or (folder / MANIFEST).exists():
        return
    if not folder.is_dir() or any(not each.name.startswith(".") for each in folder.iterdir()):
        raise ValueError(f"{folder} holds something other than a study. Name a new folder.")


def read_manifest(folder: Path) -> Record:
    path = folder / MANIFEST
    if not path.is_file():
        raise ValueError(f"{folder} has no {MANIFEST}. Give the folder that a study was run in.")
    try:
        manifest = json.loads(path.read_bytes())
        is_newer = manifest["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError):
        raise ValueError(f"{path} is damaged, or is not a study's. Use another folder.") from None
    if is_newer:
        raise ValueError(
            f"{folder} has format version {manifest['format_version']}, and this tabmkit reads up "
            f"to {FORMAT_VERSION}. Upgrade tabmkit."
        )
    return manifest


def _read_lines(path: Path, key: tuple[str, ...]) -> Iterator[Record]:
    lines = path.read_bytes().split(b"\n") if path.exists() else []
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line)
        except ValueError:
            record = None
        if isinstance(record, dict) and record.keys() >= {*key, "status"}:
            yield record
        elif line.strip() and number < len(lines):  # The last may be half written.
            raise ValueError(f"{path}, line {number}, is damaged. Delete it to repeat that run.")


def _key(kind: str, record: Record) -> tuple[Any, ...]:
    return tuple(record[name] for name in KEYS[kind])


def _line(value: Record, indent: int | None = None) -> str:
    return json.dumps(value, indent=indent) + "\n"
