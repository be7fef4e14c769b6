"""A worker process seen from outside: kept warm between calls, watched, and replaced if lost."""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from tabmkit.executors.serving import Reply, forward, kill_tree, memory_of

POLL_SECONDS = 0.1
# Starting and importing are not held to the call's time limit, but may not last for ever.
LOADING_SECONDS = 600
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Unlike multiprocessing, this never runs the user's script again. Ctrl-C is the parent's to handle.
BOOTSTRAP = (
    "import signal, sys; signal.signal(signal.SIGINT, signal.SIG_IGN); sys.path[:] = sys.argv[1:]; "
    "from tabmkit.executors.serving import serve; serve()"
)
STOPPED = Reply("crashed", "The executor was closed.")


class Worker:
    def __init__(self, n_threads: int, environment: dict[str, str] | None = None) -> None:
        self._environment = dict.fromkeys(THREAD_VARIABLES, str(n_threads)) | (environment or {})
        self._process: Any = None
        self._is_closed = False
        self._lock = threading.Lock()

    def call(
        self, parts: list[bytes], time_limit: float | None, memory_limit: float | None
    ) -> Reply:
        with self._lock:
            if self._is_closed:
                return STOPPED
            if self._process is None or self._process.poll() is not None:
                self._start()
        try:
            with suppress(OSError, ValueError):  # The wait below says how the process ended.
                pickle.dump(parts, self._process.stdin)
                self._process.stdin.flush()
            answer = self._wait(LOADING_SECONDS, None, 0)
            if not isinstance(answer, Reply):
                answer = self._wait(time_limit, memory_limit, baseline=answer)
        except BaseException:
            self._kill()
            raise
        if answer.status not in ("ok", "error"):
            self._kill()
        return answer

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._kill()

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", BOOTSTRAP, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | self._environment,
        )
        self._messages: SimpleQueue[Any] = SimpleQueue()
        reading = (self._process.stdout, self._messages)
        threading.Thread(target=forward, args=reading, daemon=True).start()

    def _wait(self, seconds: float | None, n_bytes: float | None, baseline: int) -> Any:
        """The process's next message, or a Reply that says why none will come."""
        started = time.monotonic()
        while True:
            with suppress(Empty):
                return self._messages.get(timeout=POLL_SECONDS)
            if (code := self._process.poll()) is not None:
                how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
                return Reply("crashed", f"The process ended: {how}.")
            if seconds is not None and time.monotonic() - started > seconds:
                return Reply("timeout", f"Stopped at the limit of {seconds:g} s.")
            if n_bytes is not None and memory_of(self._process.pid) - baseline > n_bytes:
                return Reply("memory", f"Stopped at the limit of {n_bytes / 1e9:g} GB.")

    def _kill(self) -> None:
        if self._process is None:
            return
        if self._process.poll() is None:
            kill_tree(self._process.pid)
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()
