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
from tabmkit.study.run.admission import admit, examine
from tabmkit.study.run.measuring import measure
from tabmkit.study.run.plan import Plan, StudyFile, read_plan
from tabmkit.study.run.progress import Progress
from tabmkit.study.run.series import Fit, Series
from tabmkit.study.run.store import Record, Store, check_folder, open_store, read_folder


class Fold(NamedTuple):
    split: Split
    shared: list[Shared]  # the same three parts, as the executor holds them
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
    """Run what the folder `output` lacks of a study, and return all the results that it holds.

    Parameters
    ----------
    study : the path of a study file, or a dictionary with the same keys.
    output : the study's folder. It is made if need be.
    ray : the address of a Ray cluster. By default, fits run in processes on this machine.
    n_workers : how many fits run at once. By default, as many as cores and GPUs allow.
    retry_failed : whether runs that failed before are tried again.
    verbose : whether progress and failures are shown on standard error.
    """
    if n_workers is not None and n_workers < 1:
        raise ValueError(f"The number of workers must be 1 or more, not {n_workers}.")
    folder = Path(output).expanduser()
    check_folder(folder)
    plan = read_plan(study)
    manifest = examine(plan)
    with open_store(folder) as store, ExitStack() as stack:
        admit(store, manifest)
        all_series = _all_series(plan, store, manifest["datasets"])
        for series in all_series if retry_failed else ():
            series.forget_failures()
        store.save()
        by_resources: dict[tuple[int, float], list[Series]] = {}
        for series in all_series:
            if not series.is_finished():
                by_resources.setdefault((series.model.threads, series.model.gpus), []).append(
                    series
                )
        # All are opened first, so that resources which do not exist are reported before any work.
        executors = [stack.enter_context(open_executor(ray, n_workers, *r)) for r in by_resources]
        with Progress(all_series, verbose) as progress:
            for executor, unfinished in zip(executors, by_resources.values(), strict=True):
                progress.n_slots = executor.n_slots
                _work(executor, _with_folds(unfinished, plan, executor), progress)
                executor.close()
    return read_folder(folder)[0]


def _all_series(plan: Plan, store: Store, datasets: Record) -> list[Series]:
    return [
        Series(store, dataset, facts["task"], model, fold)
        for dataset, facts in datasets.items()
        for fold in range(max(model.folds for model in plan.models))
        for model in plan.models
        if model.runs_on(dataset) and fold < model.folds
    ]


def _with_folds(
    all_series: list[Series], plan: Plan, executor: Executor
) -> Iterator[tuple[Series, Fold]]:
    """A dataset is read when its turn comes, and let go after it."""
    sources = {source.name: source for source in plan.sources}
    for name, of_dataset in groupby(all_series, lambda series: series.dataset):
        dataset = sources[name].load()
        if dataset.checksum() != all_series[0].store.manifest["datasets"][name]["checksum"]:
            raise ValueError(f"The dataset {name!r} changed while the study ran. Restore it.")
        for index, of_fold in groupby(of_dataset, lambda series: series.fold):
            split = dataset.split(index, plan.protocol.out_of)
            fold = Fold(split, list(map(executor.share, split)), dataset.n_classes)
            yield from ((series, fold) for series in of_fold)


def _work(executor: Executor, waiting: Iterator[tuple[Series, Fold]], progress: Progress) -> None:
    """Keep every slot busy, beginning a series only when those begun have nothing to run."""
    ready: deque[tuple[Series, Fold, Fit]] = deque()
    running: dict[Future[Result], tuple[Series, Fold, Fit]] = {}
    unrecorded: Counter[Series] = Counter()

    def advance(series: Series, fold: Fold) -> None:
        fits = series.next_fits()
        ready.extend((series, fold, fit) for fit in fits)
        unrecorded[series] = len(fits)
        if not fits:
            series.finish(fold.split)
            progress.finish(series)

    while True:
        while len(running) < executor.n_slots:
            if ready:
                job = ready.popleft()
                running[_submit(executor, *job)] = job
            elif following := next(waiting, None):
                advance(*following)
            else:
                break
        if not running:
            return
        finished = wait(running, return_when=FIRST_COMPLETED).done
        for future in finished:
            series, fold, fit = running.pop(future)
            progress.add(series, series.record(fit, future.result()))
            unrecorded[series] -= 1
            if not unrecorded[series]:
                advance(series, fold)


def _submit(executor: Executor, series: Series, fold: Fold, fit: Fit) -> Future[Result]:
    model, (train, validation, test) = series.model, fold.shared
    return executor.submit(
        measure,
        model.estimator(series.task, fit.record["seed"], fit.record["settings"]),
        model.libraries(),
        series.metric.name,
        fold.n_classes,
        train,
        validation,
        test if fit.kind == "runs" else None,  # A trial is never even sent the test rows.
        time_limit=model.time_limit,
        memory_limit=model.memory_limit_gb and model.memory_limit_gb * 1e9,
    )
