"""The inside of a worker process: it reads calls from its input and writes replies."""

import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import IO, Any, NamedTuple

import cloudpickle
import psutil


class Reply(NamedTuple):
    status: str
    message: str = ""
    pickled: bytes = b""  # the value or the exception


def serve() -> None:
    """Each call is answered twice: with the memory in use once it is loaded, then with a Reply."""
    # The pipes move to other descriptors, so that nothing a call prints or reads can touch them.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    calls: SimpleQueue[list[bytes]] = SimpleQueue()

    def listen() -> None:
        forward(requests, calls)
        kill_tree(os.getpid())  # The pipe closes however the parent ends, SIGKILL included.

    def send(message: Any) -> None:
        pickle.dump(message, replies)
        replies.flush()

    threading.Thread(target=listen, daemon=True).start()
    while True:
        reply = _answer(calls.get(), send)
        sys.stdout.flush()
        send(reply)


def _answer(parts: list[bytes], send: Callable[[Any], None]) -> Reply:
    try:
        function, *args = map(pickle.loads, parts)
        parts.clear()
        send(memory_of(os.getpid()))
        return Reply("ok", pickled=cloudpickle.dumps(function(*args)))
    except Exception as error:
        status = "memory" if isinstance(error, MemoryError) else "error"
        message, pickled = describe(error), b""
        error.add_note("In the worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
        with suppress(Exception):
            pickled = cloudpickle.dumps(error)
        return Reply(status, message, pickled)


def forward(pipe: IO[bytes], messages: SimpleQueue[Any]) -> None:
    """Until the other end is gone."""
    with pipe, suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            messages.put(pickle.load(pipe))


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def memory_of(pid: int) -> int:
    """Resident bytes of a process and its descendants."""
    total = 0
    for process in _tree(pid):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def kill_tree(pid: int) -> None:
    for process in _tree(pid):
        with suppress(psutil.Error):
            process.kill()


def _tree(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [*root.children(recursive=True), root]
    except psutil.Error:
        return []
