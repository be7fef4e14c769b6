"""Running a study: every fit that its folder lacks is handed to an executor and recorded."""

import os
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from tabmkit.executors import Executor, Result, Shared, open_executor
from tabmkit.study.datasets.dataset import Split
from tabmkit.study.run.experiment import Experiment, Fit
from tabmkit.study.run.local_modules import imported_from
from tabmkit.study.run.manifest import make_manifest, update_manifest, with_stored_settings
from tabmkit.study.run.measuring import measure, modules_named
from tabmkit.study.run.plan import Plan, StudyFile, open_plan
from tabmkit.study.run.progress import Progress
from tabmkit.study.run.store import Record, Store, check_folder, open_store

# These get workers of their own: on macOS, their OpenMP runtime and PyTorch's crash in one process.
APART_FROM_TORCH = {"lightgbm", "xgboost"}


class Fold(NamedTuple):
    split: Split
    shared: list[Shared]  # the three parts that `measure` takes, as the executor holds them
    n_classes: int


def run_study(
    study: StudyFile,
    output: str | os.PathLike[str],
    *,
    ray: str | None = None,
    n_workers: int | None = None,
    retry_failed: bool = False,
    verbose: bool = True,
) -> pd.DataFrame:
    """Run a study, skipping the fits that its folder already holds.

    Parameters
    ----------
    study : str, path or dict
        A study file, or a dictionary with the same keys. docs/study.md lists them.
    output : str or path
        The study's folder, which is created if it does not exist.
    ray : str, optional
        The address of a Ray cluster. By default, fits run in processes on this machine.
    n_workers : int, optional
        How many fits run at once. By default, as many as the cores and GPUs allow.
    retry_failed : bool, default=False
        Whether runs that failed before are tried again.
    verbose : bool, default=True
        Whether progress and failures are shown on standard error.

    Returns
    -------
    pandas.DataFrame
        A row for each final run in the folder, with its scores, times and status.
    """
    if n_workers is not None and n_workers < 1:
        raise ValueError(f"The number of workers must be 1 or more, not {n_workers}.")
    folder = Path(output).expanduser()
    check_folder(folder)
    with ExitStack() as stack:
        plan = with_stored_settings(stack.enter_context(open_plan(study)), folder)
        manifest = make_manifest(plan, folder)
        store = stack.enter_context(open_store(folder))
        update_manifest(store, manifest)
        experiments = _experiments(plan, store, manifest["datasets"])
        for experiment in experiments if retry_failed else ():
            experiment.forget_failures()
        store.save()
        by_resources: dict[tuple[int, float, bool], list[Experiment]] = {}
        for experiment in experiments:
            if not experiment.is_finished():
                model = experiment.model
                needs = model.threads, model.gpus, APART_FROM_TORCH.isdisjoint(model.libraries())
                by_resources.setdefault(needs, []).append(experiment)
        local = imported_from(plan.folder)
        uses_local = any(model.name.partition(".")[0] in local for model in plan.models)
        modules = list(local.values()) if uses_local else []
        # All are opened first, so that resources which do not exist are reported before any work.
        executors = [
            stack.enter_context(open_executor(ray, n_workers, threads, gpus, modules))
            for threads, gpus, _ in by_resources
        ]
        with Progress(experiments, verbose) as progress:
            for executor, unfinished in zip(executors, by_resources.values(), strict=True):
                _work(executor, _with_folds(unfinished, plan, executor), progress)
                executor.close()
    return store.tables()[0]


def _experiments(plan: Plan, store: Store, datasets: Record) -> list[Experiment]:
    return [
        Experiment(store, dataset, facts["task"], model, fold)
        for dataset, facts in datasets.items()
        for fold in range(max(model.folds for model in plan.models))
        for model in plan.models
        if model.runs_on(dataset, facts["task"]) and fold < model.folds
    ]


def _with_folds(
    experiments: list[Experiment], plan: Plan, executor: Executor
) -> Iterator[tuple[Experiment, Fold]]:
    """A dataset is read when its turn comes, and let go after it."""
    sources = {source.name: source for source in plan.sources}
    for name, of_dataset in groupby(experiments, lambda experiment: experiment.dataset):
        checksum = experiments[0].store.manifest["datasets"][name]["checksum"]
        if not (dataset := sources[name].load(checksum)).has_checksum(checksum):
            raise ValueError(f"The dataset {name!r} changed while the study ran. Restore it.")
        for index, of_fold in groupby(of_dataset, lambda experiment: experiment.fold):
            split = dataset.split(index, plan.protocol.cv_folds)
            parts = split if plan.protocol.gives_validation else (*dataset.whole(index), split.test)
            fold = Fold(split, list(map(executor.share, parts)), dataset.n_classes)
            yield from ((experiment, fold) for experiment in of_fold)


def _work(
    executor: Executor, waiting: Iterator[tuple[Experiment, Fold]], progress: Progress
) -> None:
    """Keep every slot busy, beginning an experiment only when those begun have nothing to run."""
    ready: deque[tuple[Experiment, Fold, Fit]] = deque()
    running: dict[Future[Result], tuple[Experiment, Fold, Fit]] = {}
    unrecorded: Counter[Experiment] = Counter()

    def advance(experiment: Experiment, fold: Fold) -> None:
        fits = experiment.next_fits()
        ready.extend((experiment, fold, fit) for fit in fits)
        unrecorded[experiment] = len(fits)
        if not fits:
            experiment.finish(fold.split)
            progress.finish(experiment)

    while True:
        progress.n_slots = executor.n_slots
        while len(running) < executor.n_wanted:
            if ready:
                job = ready.popleft()
                running[_submit(executor, *job)] = job
            elif following := next(waiting, None):
                advance(*following)
            else:
                break
        if not running:
            return
        # Short waits notice a cluster's new nodes, and on Windows Ctrl-C cannot end a wait.
        for future in wait(running, 0.2, FIRST_COMPLETED).done:
            experiment, fold, fit = running.pop(future)
            progress.add(experiment, experiment.record(fit, future.result()))
            unrecorded[experiment] -= 1
            if not unrecorded[experiment]:
                advance(experiment, fold)


def _submit(executor: Executor, experiment: Experiment, fold: Fold, fit: Fit) -> Future[Result]:
    model, (train, validation, test) = experiment.model, fold.shared
    return executor.submit(
        measure,
        model.estimator(experiment.task, fit.record["seed"], fit.record["settings"]),
        modules_named(model.libraries()),
        experiment.metric.name,
        fold.n_classes,
        train,
        validation,
        test if fit.kind == "runs" else None,  # A trial is never even sent the test rows.
        time_limit=model.time_limit,
        memory_limit=model.memory_limit_gb and model.memory_limit_gb * 1e9,
    )
