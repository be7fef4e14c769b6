"""Which device and which back end train a fit, and on how many threads."""

import ctypes
import os
import sys
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tabmkit.backends.interface import Backend
from tabmkit.backends.native import core as native
from tabmkit.backends.native.backend import NativeBackend
from tabmkit.backends.native.network import NATIVE_EMBEDDINGS
from tabmkit.backends.process_group import SINGLE_PROCESS, ProcessGroup
from tabmkit.backends.threads import count_threads
from tabmkit.optional_torch import has_torch, require_torch

PRECISIONS = ("auto", "float32", "bfloat16")
STEP_VARIABLE = "TABMKIT_STEP"
STEPS = ("auto", "native", "plain")
# A fit of fewer multiply-adds ends on a CPU about as soon as PyTorch has started.
LEAST_WORK_FOR_GPU = 1e12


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
        if embedding not in NATIVE_EMBEDDINGS:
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


def automatic_device(multiply_adds: float, precision: str, prefers_gpu: bool) -> str:
    if requested_step() == "native" or not _may_have_gpu():
        return "cpu"
    if not prefers_gpu and multiply_adds < LEAST_WORK_FOR_GPU:
        return "cpu"
    from tabmkit.backends.torch.devices import usable_gpu

    return str(usable_gpu(0, precision) or "cpu")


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
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not has_torch():
        return False
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()  # AMD's driver
    return True


@cache
def _warn_once(cause: str) -> None:
    warnings.warn(
        f"tabmkit has no native core, because {cause}. It trains with PyTorch instead, which "
        "takes several times as long. Install a wheel, or install a compiler and then tabmkit "
        "again.",
        stacklevel=2,
    )
