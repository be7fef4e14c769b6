"""OpenML's datasets, tasks and suites. All that is fetched is cached, and then works offline."""

import json
import os
import shutil
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock
from xml.etree import ElementTree
from xml.parsers.expat import ExpatError

import numpy as np

from tabmkit.atomic import write_text
from tabmkit.extras import importing_extra
from tabmkit.io.files.reading import read_table
from tabmkit.study.datasets.dataset import TEST, TRAIN, LoadedTable

with importing_extra("OpenML datasets need the openml package", "openml"):
    import openml
    import urllib3
    from minio.error import MinioException

SILENT_SECONDS = 60


def suite_tasks(suite_id: int) -> list[int]:
    # The package caches everything but suites.
    cached = _cache() / "tabmkit" / f"suite-{suite_id}.json"
    if not cached.exists():
        with _fetching(f"suite {suite_id}"):
            tasks = openml.study.get_suite(suite_id).tasks or []
        cached.parent.mkdir(parents=True, exist_ok=True)
        write_text(cached, json.dumps(tasks))
    return json.loads(cached.read_text())


def dataset_of(task_id: int) -> int:
    with _cache_copy(None, task_id):
        return _task(task_id).dataset_id


def dataset_name(dataset_id: int) -> str:
    with _cache_copy(dataset_id, None), _fetching(f"dataset {dataset_id}"):
        return openml.datasets.get_dataset(dataset_id).name


def download(dataset_id: int, task_id: int | None) -> LoadedTable:
    with _cache_copy(dataset_id, task_id):
        return _download(dataset_id, task_id)


def _download(dataset_id: int, task_id: int | None) -> LoadedTable:
    with _fetching(f"dataset {dataset_id}"):
        dataset = openml.datasets.get_dataset(
            dataset_id, download_data=True, download_features_meta_data=True
        )
    frame = read_table(str(dataset.parquet_file or dataset.data_file))
    # OpenML's Parquet files store some nominal columns as numbers.
    nominal = [each.name for each in dataset.features.values() if each.data_type == "nominal"]
    frame = frame.astype(dict.fromkeys(frame.columns.intersection(nominal), "category"))
    unused = [dataset.row_id_attribute, *(dataset.ignore_attribute or [])]
    target, kind, official = dataset.default_target_attribute, None, None
    task = None if task_id is None else _task(task_id)
    # The catalogue's authors published no pairing of tasks and datasets, so ours may be wrong.
    if task is not None and task.dataset_id != dataset_id:
        message = f"OpenML's task {task_id} is not on dataset {dataset_id}, so its folds go unused."
        warnings.warn(message, stacklevel=2)
        task = None
    if task is None:
        kind = "classification" if target in nominal else None
    else:
        is_regression = isinstance(task, openml.tasks.OpenMLRegressionTask)
        target, kind = task.target_name, "regression" if is_regression else "classification"
        official = _folds(task, len(frame))
    frame = frame.drop(columns=[name for name in unused if name in frame and name != target])
    return LoadedTable(frame, target, kind, official)


def _task(task_id: int) -> Any:
    with _fetching(f"task {task_id}"):
        task = openml.tasks.get_task(task_id)
    kinds = openml.tasks.OpenMLClassificationTask, openml.tasks.OpenMLRegressionTask
    if type(task) not in kinds:
        raise ValueError(
            f"OpenML's task {task_id} is neither classification nor regression. Leave it out."
        )
    return task


def _folds(task: Any, n_rows: int) -> np.ndarray:
    """Every fold of the first repeat, then of the second, and so on."""
    with _fetching(f"splits of task {task.task_id}"):
        n_repeats, n_folds, _ = task.get_split_dimensions()
    roles = np.zeros((n_rows, n_repeats * n_folds), np.int8)
    for column, (repeat, fold) in enumerate(product(range(n_repeats), range(n_folds))):
        train, test = task.get_train_test_split_indices(fold=fold, repeat=repeat)
        if np.concatenate([train, test]).max() >= n_rows:
            raise ValueError(f"The splits of task {task.task_id} name rows that its data lacks.")
        roles[train, column], roles[test, column] = TRAIN, TEST
    return roles


@contextmanager
def _cache_copy(dataset_id: int | None, task_id: int | None) -> Iterator[None]:
    """Let the openml package work on a copy of these entries, and keep its downloads on success.

    After any failure, the package deletes all that it has cached of the dataset or the task.
    """
    root, cache = openml.config.get_config_as_dict()["cachedir"], _cache()
    entries = {f"datasets/{dataset_id}"}
    # A description that is absent or damaged is left out, so that it is fetched again.
    with suppress(OSError, ElementTree.ParseError):
        task = ElementTree.parse(cache / f"tasks/{task_id}/task.xml")
        entries |= {f"tasks/{task_id}", f"datasets/{task.findtext('.//{*}data_set_id')}"}
    with suppress(OSError):  # A shared cache may be read-only.
        cache.mkdir(parents=True, exist_ok=True)
    is_writable = os.access(cache, os.W_OK)
    with TemporaryDirectory(prefix=".tabmkit-", dir=cache if is_writable else None) as scratch:
        openml.config.set_root_cache_directory(scratch)
        try:
            copy = _cache()
            for entry in entries:
                if (cache / entry).is_dir():
                    shutil.copytree(cache / entry, copy / entry, copy_function=_link)
            yield
        finally:
            openml.config.set_root_cache_directory(root)
        for file in list(copy.rglob("*")) if is_writable else ():
            kept = cache / file.relative_to(copy)
            if file.is_file() and not (kept.exists() and kept.samefile(file)):
                kept.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(file, kept)


def _cache() -> Path:
    return Path(openml.config.get_cache_directory())


def _link(source: str, destination: str) -> None:
    try:
        os.link(source, destination)
    except OSError:  # Not every file system has hard links.
        shutil.copyfile(source, destination)


@contextmanager
def _fetching(what: str) -> Iterator[None]:
    pool, thread = urllib3.HTTPConnectionPool, threading.current_thread()

    def urlopen(*args: Any, _plain: Any = pool.urlopen, **options: Any) -> Any:
        # The package sets no timeout and takes none. Other threads' requests stay as they are.
        if threading.current_thread() is thread:
            options["timeout"] = SILENT_SECONDS
        return _plain(*args, **options)

    try:
        with mock.patch.object(pool, "urlopen", urlopen):
            yield
    except (openml.exceptions.PyOpenMLError, ExpatError) as error:
        reason = str(getattr(error, "message", error)).splitlines()[0].removesuffix(" - None")
        raise ValueError(
            f"OpenML did not give the {what} ({reason}). Check the id, or try again later."
        ) from error
    except (KeyError, MinioException, ElementTree.ParseError) as error:
        # The package looks for this key in any page of an error.
        if isinstance(error, KeyError) and error.args != ("oml:error",):
            raise
        raise ValueError(
            f"OpenML answered with an error page instead of the {what}. Try again later."
        ) from error
    except (OSError, urllib3.exceptions.HTTPError) as error:
        if getattr(error, "filename", None):  # The cache is at fault, not the network.
            raise
        raise ConnectionError(
            f"The connection to {openml.config.server} failed or stalled on the {what}, and the "
            "cache lacks it. Check the network, or try again later."
        ) from error
