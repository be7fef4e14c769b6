"""What the executors share: results, shared arguments, and a thread for each running call."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import cloudpickle

from tabmkit.executors.serving import Reply, describe


@dataclass(frozen=True)
class Result:
    status: str  # "ok", "error", "crashed", "timeout" or "memory"
    value: Any = None
    message: str = ""
    error: BaseException | None = None  # what the call raised, if it could be sent back


@dataclass(frozen=True, repr=False)
class Shared:
    """An argument that was pickled once. Its memory is freed with the last reference to it."""

    stored: Any


class Executor(ABC):
    def __init__(self, most_calls: int) -> None:
        self._most_calls = most_calls
        self._threads = ThreadPoolExecutor(most_calls, "tabmkit-executor")

    @property
    def n_slots(self) -> int:
        """How many calls can run at once now."""
        return self._most_calls

    @property
    def n_wanted(self) -> int:
        """How many calls to keep submitted."""
        return self.n_slots

    def submit(
        self,
        function: Callable[..., Any],
        *args: Any,
        time_limit: float | None = None,
        memory_limit: float | None = None,
    ) -> Future[Result]:
        """Call `function(*args)` elsewhere. Its failure is a `Result`, never an exception.

        The limits are seconds and bytes. Both count from the moment when the function and its
        arguments are loaded, so the imports that this takes are free.
        """
        parts = [
            part.stored if isinstance(part, Shared) else cloudpickle.dumps(part)
            for part in (function, *args)
        ]
        return self._threads.submit(lambda: _read(self._call(parts, time_limit, memory_limit)))

    def share(self, value: Any) -> Shared:
        """Pickle `value` once. As a top-level argument of `submit`, it arrives as a copy."""
        return Shared(self._store(cloudpickle.dumps(value)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops whatever still runs. A connection to Ray lasts until the `with` block ends."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._stop_calls()
        self._threads.shutdown()

    def _store(self, pickled: bytes) -> Any:
        return pickled

    @abstractmethod
    def _call(
        self, parts: list[Any], time_limit: float | None, memory_limit: float | None
    ) -> Reply: ...

    @abstractmethod
    def _stop_calls(self) -> None: ...


def first_finished(running: Collection[Future[Result]]) -> set[Future[Result]]:
    """In short waits, because on Windows Ctrl-C cannot end one."""
    while not (finished := wait(running, 0.2, FIRST_COMPLETED).done):
        pass
    return finished


def _read(reply: Reply) -> Result:
    if reply.status == "ok":
        try:
            return Result("ok", pickle.loads(reply.pickled))
        except Exception as unreadable:
            return Result("error", message=describe(unreadable), error=unreadable)
    error = None
    with suppress(Exception):  # There may be none, and not every exception survives pickling.
        error = pickle.loads(reply.pickled)
    return Result(reply.status, message=reply.message, error=error)
