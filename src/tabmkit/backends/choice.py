"""Which device and which back end train a fit, and on how many threads."""

import ctypes
import os
import sys
import warnings
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from tabmkit.backends.interface import SINGLE_PROCESS, Backend, ProcessGroup
from tabmkit.backends.native import core as native
from tabmkit.backends.native.backend import NativeBackend
from tabmkit.backends.workload import Workload
from tabmkit.optional_torch import has_torch, require_torch
from tabmkit.threads import count_threads

PRECISIONS = ("auto", "float32", "bfloat16")
STEP_VARIABLE = "TABMKIT_STEP"
STEPS = ("auto", "native", "plain")
# A fit of fewer multiply-adds takes one core a few seconds, and is not worth timing.
LEAST_WORK_TO_TIME = 1e11
# What importing PyTorch, starting CUDA and loading its kernels add to a fit.
GPU_START_SECONDS = 6


@dataclass(frozen=True)
class Machine:
    device: str  # "cpu", "cuda:N", or "cuda" for whichever GPU a cluster's worker is given
    precision: str  # "auto" is settled by the machine that trains
    n_jobs: int | None
    group: ProcessGroup = SINGLE_PROCESS

    @property
    def n_threads(self) -> int:
        return count_threads(self.n_jobs)

    def open_backend(self, embedding: str, loss: object) -> Backend:
        """The native core, unless something stands in its way. The caller closes it."""
        if (requested := requested_step()) == "plain":
            require_torch(f"{STEP_VARIABLE}={requested}")
        elif not (obstacle := self._obstacle(embedding, loss)):
            return NativeBackend(str(native.choose_isa(self.precision)), self.n_threads)
        elif requested == "native":
            raise ValueError(f"{STEP_VARIABLE} is 'native', but {obstacle}.")
        else:
            require_torch(f"Since {obstacle}, this fit")
        from tabmkit.backends.torch.backend import TorchBackend  # takes seconds to import

        # A graph would repeat the kernels of a function's first call, whatever it did later.
        may_capture = requested != "plain" and not callable(loss)
        return TorchBackend(self.device, self.precision, self.n_jobs, self.group, may_capture)

    def _obstacle(self, embedding: str, loss: object) -> str | None:
        if self.device != "cpu" or self.group.size > 1:
            return "the native step runs on the CPU, in one process"
        if callable(loss):
            return "the native core cannot call a function as the loss"
        if embedding not in native.NATIVE_EMBEDDINGS:
            return f"the native core lacks the embedding {embedding!r}"
        if native.core is None:
            if has_torch():
                _warn_once(native.why_missing)
            return f"tabmkit has no native core, because {native.why_missing}"
        if native.choose_isa(self.precision) is None:
            return "this processor has no bfloat16 instructions"
        return None


def requested_step() -> str:
    name = os.environ.get(STEP_VARIABLE) or "auto"
    if name not in STEPS:
        raise ValueError(f"{STEP_VARIABLE} is {name!r}. Use one of: {', '.join(STEPS)}.")
    return name


def automatic_device(
    cpu: Machine, on_cpu: Workload, on_gpu: Workload | None, time_limit: float | None
) -> str:
    """The device that would finish first. Without `on_gpu`, any GPU that works."""
    if requested_step() == "native" or not _may_have_gpu():
        return "cpu"
    if on_gpu is not None:
        is_brief = time_limit is not None and time_limit < 2 * GPU_START_SECONDS
        if is_brief or on_cpu.multiply_adds < LEAST_WORK_TO_TIME:
            return "cpu"
        if (cpu_seconds := _seconds(cpu, on_cpu)) < GPU_START_SECONDS:
            return "cpu"
    from tabmkit.backends.torch.devices import passing_over, usable_gpu

    if (gpu := usable_gpu(on_cpu.n_bytes, cpu.precision)) is not None:
        with passing_over():
            machine = replace(cpu, device=str(gpu))
            if on_gpu is None or GPU_START_SECONDS + _seconds(machine, on_gpu) < cpu_seconds:
                return machine.device
    return "cpu"


def _seconds(machine: Machine, work: Workload) -> float:
    # On a CPU, networks side by side share the cores.
    n_at_once = min(work.n_networks, machine.n_threads) if machine.device == "cpu" else 1
    machine = replace(machine, n_jobs=machine.n_threads // n_at_once)
    with closing(machine.open_backend(work.network.embedding, "mse")) as backend:
        return work.seconds_on(backend) / (n_at_once if backend.report["isa"] else 1)


def agreed_device(device: str, was_named: bool, group: ProcessGroup) -> str:
    """One kind for all processes, since the sums of a CPU and of a GPU would never meet."""
    devices, were_named = zip(*group.all_gather((device, was_named)), strict=True)
    if "cpu" not in devices or set(devices) == {"cpu"}:
        return device
    rank = devices.index("cpu")
    if any(named and other != "cpu" for other, named in zip(devices, were_named, strict=True)):
        raise ValueError(
            f"Process {rank} trains on the CPU, but another was told to use a GPU. Give every "
            "process a GPU, or all of them device='cpu'."
        )
    if device != "cpu":
        warnings.warn(f"Process {rank} has no GPU, so all train on the CPU.", stacklevel=2)
    return "cpu"


def checked_device(name: str, precision: str = "auto") -> str:
    if name == "cpu":
        return name
    require_torch(f"A device other than 'cpu' or 'auto', such as {name!r},")
    from tabmkit.backends.torch.devices import choose_device, choose_dtype

    device = choose_device(name)
    choose_dtype(precision, device)  # refuses bfloat16 on a GPU that lacks it
    return str(device)


def _may_have_gpu() -> bool:
    """Whether to ask PyTorch, whose import takes longer than many fits."""
    if sys.modules.get("torch"):
        return True
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists() and has_torch()  # AMD's driver
    return has_torch()


@cache
def _warn_once(cause: str) -> None:
    warnings.warn(
        f"tabmkit has no native core, because {cause}. It trains with PyTorch instead, which "
        "takes several times as long. Install a wheel, or install a compiler and then tabmkit "
        "again.",
        stacklevel=2,
    )
