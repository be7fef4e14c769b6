"""Worker processes on this machine."""

import math
import os
from queue import LifoQueue
from typing import Any

from tabmkit.executors.base import Executor
from tabmkit.executors.serving import Reply
from tabmkit.executors.worker import Worker


class LocalExecutor(Executor):
    def __init__(self, n_workers: int | None, n_threads: int, n_gpus: float) -> None:
        from joblib import cpu_count  # It knows of affinity and of containers' quotas.

        n_slots = n_workers or max(1, cpu_count() // n_threads)
        environments: list[dict[str, str]] = [{}] * n_slots
        if n_gpus:
            shares = share_gpus(_visible_gpus(), n_gpus)[:n_slots]
            environments = [{"CUDA_VISIBLE_DEVICES": share} for share in shares]
        super().__init__(len(environments))
        self._workers = [Worker(n_threads, environment) for environment in environments]
        # Last in, first out: a warm worker is used again before another is started.
        self._idle: LifoQueue[Worker] = LifoQueue()
        for worker in reversed(self._workers):
            self._idle.put(worker)

    def _call(
        self, parts: list[Any], time_limit: float | None, memory_limit: float | None
    ) -> Reply:
        worker = self._idle.get()
        try:
            return worker.call(parts, time_limit, memory_limit)
        finally:
            self._idle.put(worker)

    def _stop_calls(self) -> None:
        for worker in self._workers:
            worker.close()


def share_gpus(gpus: list[str], n_gpus: float) -> list[str]:
    """CUDA_VISIBLE_DEVICES for each of the workers that fit."""
    each = math.ceil(n_gpus)
    if len(gpus) < each:
        raise ValueError(
            f"Each run asks for {n_gpus:g} GPU(s), but this machine has {len(gpus)}. Ask for "
            "fewer, or use a Ray cluster that has them."
        )
    shares = [
        ",".join(gpus[start : start + each]) for start in range(0, len(gpus) - each + 1, each)
    ]
    return shares * max(1, int(1 / n_gpus))


def _visible_gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]
