"""Calls on a Ray cluster. Each Ray worker keeps a worker of ours, so the limits hold there too."""

import logging
import math
import signal
import socket
import threading
import time
import uuid
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tabmkit.executors.base import Executor
from tabmkit.executors.serving import Reply
from tabmkit.executors.worker import POLL_SECONDS, STOPPED, Worker
from tabmkit.extras import importing_extra

with importing_extra("Running on a cluster needs Ray", "ray"):
    import ray

# Ray retries only when a Ray worker or node is lost: a call's crash is an ordinary reply.
RETRIES = 5
# How long to wait for a node that could run a call. An autoscaler takes minutes to start one.
NODE_SECONDS = 600
RECOUNT_SECONDS = 1
MOST_CALLS = 10_000
CONNECT_SECONDS = 5


class RayExecutor(Executor):
    def __init__(
        self,
        address: str,
        n_workers: int | None,
        n_threads: int,
        n_gpus: float,
        modules: Sequence[Path],
    ) -> None:
        super().__init__(n_workers or MOST_CALLS)
        self._n_threads, self._n_gpus, self._name = n_threads, n_gpus, uuid.uuid4().hex
        self._is_closed, self._counted = threading.Event(), (-math.inf, 0)
        as_task = ray.remote(num_cpus=n_threads, num_gpus=n_gpus, max_retries=RETRIES)
        self._task: Any = as_task(_call_on_node)
        with ExitStack() as connection:
            # A connection that the user's program has made is theirs to end.
            if not ray.is_initialized():
                _connect(address, modules)
                connection.callback(ray.shutdown)
            if not self._capacity():
                lack = (
                    f"No node of the Ray cluster at {address} has {n_threads} CPU(s) and "
                    f"{n_gpus:g} GPU(s)"
                )
                warnings.warn(f"{lack} yet. Waiting up to {NODE_SECONDS} seconds.", stacklevel=2)
                # Only a task that waits makes an autoscaler start a node.
                if self._wait(as_task(lambda: Reply("ok")).remote()).status != "ok":
                    raise ValueError(f"{lack}. Add such a node, or ask for less.")
            self._connection = connection.pop_all()

    @property
    def n_slots(self) -> int:
        return min(max(self._capacity(), 1), self._most_calls)

    @property
    def n_wanted(self) -> int:
        """More than can run, so that an autoscaler sees a queue."""
        return min(2 * self.n_slots, self._most_calls)

    def __exit__(self, *error: object) -> None:
        with self._connection:
            super().__exit__(*error)

    def _capacity(self) -> int:
        def slots(resources: dict[str, float]) -> int:
            by_cpu = int(resources.get("CPU", 0) / self._n_threads)
            if not self._n_gpus:
                return by_cpu
            return min(by_cpu, int(resources.get("GPU", 0) / self._n_gpus))

        if time.monotonic() - self._counted[0] > RECOUNT_SECONDS:
            count = sum(slots(node["Resources"]) for node in ray.nodes() if node["Alive"])
            self._counted = time.monotonic(), count
        return self._counted[1]

    def _store(self, pickled: bytes) -> Any:
        return ray.put(pickled)

    def _call(
        self, parts: list[Any], time_limit: float | None, memory_limit: float | None
    ) -> Reply:
        options = self._name, self._n_threads, time_limit, memory_limit
        try:
            return self._wait(self._task.remote(*options, *parts))
        except (ray.exceptions.RayError, ConnectionError) as error:
            return Reply("crashed", f"Ray lost the call: {error}")

    def _wait(self, reference: Any) -> Reply:
        had_node = time.monotonic()
        while not ray.wait([reference], timeout=POLL_SECONDS)[0]:
            if self._is_closed.is_set():
                ray.cancel(reference)
                return STOPPED
            if self._capacity():
                had_node = time.monotonic()
            elif time.monotonic() - had_node > NODE_SECONDS:
                ray.cancel(reference)
                return Reply("crashed", "No node is left that could run this.")
        return ray.get(reference)

    def _stop_calls(self) -> None:
        self._is_closed.set()


def _connect(address: str, modules: Sequence[Path]) -> None:
    handler = signal.getsignal(signal.SIGTERM)
    environment = {"py_modules": list(map(str, modules))} if modules else None
    try:
        if address != "auto":
            # Ray itself would keep trying a wrong address for minutes.
            place = urlsplit(address if "://" in address else f"//{address}")
            if not (place.hostname and place.port):
                raise ValueError("it needs a host and a port")
            socket.create_connection((place.hostname, place.port), CONNECT_SECONDS).close()
        ray.init(
            address=address,
            runtime_env=environment,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"No Ray cluster answers at {address!r} ({error}). Give the HOST:PORT that "
            "`ray start --head` prints."
        ) from None
    finally:
        # Ray replaces the program's own handler.
        if handler is not None and signal.getsignal(signal.SIGTERM) is not handler:
            signal.signal(signal.SIGTERM, handler)


# In a Ray worker: the process that it keeps, by its executor's name.
_kept: dict[str, Worker] = {}


def _call_on_node(
    name: str, n_threads: int, time_limit: float | None, memory_limit: float | None, *parts: bytes
) -> Reply:
    """As on one machine, two executors never share a process, nor the libraries in it."""
    if name not in _kept:
        while _kept:
            _kept.popitem()[1].close()
        # It inherits the GPUs that Ray assigned, and Ray gives each task with GPUs a new process.
        _kept[name] = Worker(n_threads)
    return _kept[name].call(list(parts), time_limit, memory_limit)
