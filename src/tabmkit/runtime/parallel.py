"""Shares chunks of rows among threads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from threading import Lock
from typing import Any

# BLAS has one thread count per process, so only one call at a time may borrow it.
_borrowing = Lock()
_n_jobs: ContextVar[int | None] = ContextVar("n_jobs", default=None)


@contextmanager
def predicting_with(n_jobs: int | None) -> Iterator[None]:
    token = _n_jobs.set(n_jobs)
    try:
        yield
    finally:
        _n_jobs.reset(token)


def run_all(task: Callable[[int], None], items: Sequence[int]) -> None:
    """BLAS alone would leave all but one core idle between matrix products."""
    from concurrent.futures import ThreadPoolExecutor

    from tabmkit.backends.threads import count_threads  # joblib is slow to import

    limits = [count_threads(n_jobs := _n_jobs.get())]
    if limits == [1] or not _borrowing.acquire(blocking=False):
        for item in items:
            task(item)
        return
    try:
        if n_jobs is None:  # threadpoolctl limits a process through its BLAS
            limits += [library["num_threads"] for library in _blas().info()]
        with _blas().limit(limits=1), ThreadPoolExecutor(min(limits)) as pool:
            list(pool.map(task, items) if min(limits) > 1 else map(task, items))
    finally:
        _borrowing.release()


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")
