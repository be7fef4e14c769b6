"""How many threads a call may use, and sharing rows or columns among them."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from threading import Lock
from typing import Any

# Below this, starting threads takes longer than they save.
LEAST_SHARED_CELLS = 2**20
SLICE_CELLS = 2**17  # fit a core's cache

# BLAS has one thread count per process, so only one call at a time may borrow it.
_borrowing = Lock()
_n_jobs: ContextVar[int | None] = ContextVar("n_jobs", default=None)


def count_threads(n_jobs: int | None) -> int:
    """Never more than the process's affinity and its container's quota allow.

    As in scikit-learn, -1 is every core and -2 all but one. None is the physical cores, or fewer
    if OpenMP or PyTorch has been limited, as joblib does in its workers.
    """
    from joblib import cpu_count  # slow to import, and a small prediction needs no threads

    if n_jobs is not None:
        return min(int(n_jobs), cpu_count()) if n_jobs > 0 else max(1, cpu_count() + 1 + n_jobs)
    limits = [cpu_count(), cpu_count(only_physical_cores=True)]
    if (variable := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]).isdecimal():
        limits.append(int(variable))
    if torch := sys.modules.get("torch"):
        limits.append(torch.get_num_threads())
    return max(1, min(limits))


@contextmanager
def using_threads(n_jobs: int | None) -> Iterator[None]:
    token = _n_jobs.set(n_jobs)
    try:
        yield
    finally:
        _n_jobs.reset(token)


def on_own_threads(method: Callable[..., Any]) -> Callable[..., Any]:
    """`using_threads` for a method of something that has `n_jobs`, at the least cost for a call."""

    @wraps(method)
    def limited(self: Any, *arguments: Any, **keywords: Any) -> Any:
        token = _n_jobs.set(self.n_jobs)
        try:
            return method(self, *arguments, **keywords)
        finally:
            _n_jobs.reset(token)

    return limited


def run_all(task: Callable[[Any], Any], items: Sequence[Any], n_cells: int | None = None) -> list:
    """Each item's result, or the first item's error. `n_cells` is the size of the whole work.

    BLAS alone would leave all but one core idle between matrix products.
    """
    is_small = n_cells is not None and n_cells < LEAST_SHARED_CELLS
    limits = [1 if is_small else count_threads(_n_jobs.get())]
    if limits == [1] or not _borrowing.acquire(blocking=False):
        return list(map(task, items))
    try:
        from concurrent.futures import ThreadPoolExecutor

        if _n_jobs.get() is None:  # threadpoolctl limits a process through its BLAS
            limits += [library["num_threads"] for library in _blas().info()]
        with _blas().limit(limits=1), ThreadPoolExecutor(min(limits)) as pool:
            return list(pool.map(task, items) if min(limits) > 1 else map(task, items))
    finally:
        _borrowing.release()


def run_in_slices(task: Callable[[slice], Any], length: int, cells_each: int) -> list:
    """Over slices of `length` rows or columns, which are the same on any number of threads."""
    step = max(SLICE_CELLS // max(cells_each, 1), 1)
    slices = [slice(start, start + step) for start in range(0, max(length, 1), step)]
    return run_all(task, slices, length * cells_each)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
