"""What a fit runs on: a device, a precision, threads, a process group and a checkpoint folder."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from joblib import cpu_count

from tabmkit.backends.native import core as native
from tabmkit.fitting.checkpoints import CheckpointFolder
from tabmkit.fitting.config import Config
from tabmkit.fitting.dataset import Dataset
from tabmkit.fitting.options import FitOptions
from tabmkit.fitting.workload import Workload
from tabmkit.optional_torch import has_torch, require_torch
from tabmkit.training.process_group import SINGLE_PROCESS, ProcessGroup
from tabmkit.training.settings import requested_step
from tabmkit.training.threads import count_threads


@dataclass(frozen=True)
class Resources:
    device: str  # "cpu", "cuda:N", or "cuda" for whichever GPU a cluster's worker is given
    precision: str  # "auto" is settled by the machine that trains
    n_jobs: int | None
    group: ProcessGroup = SINGLE_PROCESS
    checkpoints: CheckpointFolder | None = None
    pool: Any = None  # the native core's threads, which all networks of a fit share

    @property
    def n_threads(self) -> int:
        return count_threads(self.n_jobs)

    @contextmanager
    def with_pool(self) -> Iterator[Self]:
        """The threads end with the block, so a process that forks later has none."""
        if self.pool is not None:
            yield self
            return
        pool = native.core.ThreadPool(self.n_threads)
        try:
            yield replace(self, pool=pool)
        finally:
            pool.close()


def choose_resources(
    options: FitOptions, dataset: Dataset, config: Config, group: ProcessGroup = SINGLE_PROCESS
) -> Resources:
    """On Ray these are each worker's, which may have a GPU where this machine has none."""
    device = options.device
    if device == "auto":
        device = _automatic_device(Workload.of(dataset, config), options, config, group)
    if options.ray_address is None:
        return Resources(
            _checked(device, options.precision), options.precision, options.n_jobs, group
        )
    on_gpu = device.startswith("cuda") or _checked(device) != "cpu"
    return Resources("cuda" if on_gpu else "cpu", options.precision, max(options.n_jobs or 1, 1))


def _automatic_device(
    workload: Workload, options: FitOptions, config: Config, group: ProcessGroup
) -> str:
    step = requested_step()
    if step in ("native", "tuned-cpu") or not _may_have_gpu():
        return "cpu"
    # A function as the loss may keep tensors on the GPU, so its device cannot vary with the table.
    is_wanted = step == "cuda-graph" or group.size > 1 or callable(config.loss)
    # All of the machine's cores count, so that the model does not depend on `n_jobs`.
    n_cores = min(cpu_count(), cpu_count(only_physical_cores=True))
    if not is_wanted and not workload.gains_from_gpu(n_cores, options.time_limit):
        return "cpu"
    from tabmkit.training.devices import usable_gpu

    return str(usable_gpu(workload.n_bytes, options.precision) or "cpu")


def _checked(name: str, precision: str = "auto") -> str:
    if name == "cpu":
        return name
    require_torch(f"A device other than 'cpu' or 'auto', such as {name!r},")
    from tabmkit.training.devices import choose_device, choose_dtype

    device = choose_device(name)
    choose_dtype(precision, device)  # refuses bfloat16 on a GPU that lacks it
    return str(device)


def _may_have_gpu() -> bool:
    """Whether to ask PyTorch, whose import takes longer than many fits."""
    if sys.modules.get("torch"):
        return True
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not has_torch():
        return False
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()  # AMD's driver
    return True
