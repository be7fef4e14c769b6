"""Where and how a fit runs: the device, the precision and the threads."""

import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from tabmkit.backends.interface import is_distributed
from tabmkit.threads import count_threads

# A GPU's matrix units need rows whose length is a multiple of this.
GPU_ALIGNMENT = 8
# Held by the thread that changes the global generators, or that queues work on a GPU.
turn = threading.RLock()


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return usable_gpu() or torch.device("cpu")
    if name == "cuda" and is_distributed() and "LOCAL_RANK" in os.environ:
        name = f"cuda:{os.environ['LOCAL_RANK']}"
    kind, _, number = name.partition(":")
    if name == "cpu":
        return torch.device(name)
    if kind != "cuda" or not (number or "0").isdecimal():
        raise ValueError(f"Unknown device {name!r}. Use 'auto', 'cpu', 'cuda' or 'cuda:N'.")
    if int(number or 0) >= torch.cuda.device_count():
        raise ValueError(
            f"device={name!r} was asked for, but PyTorch sees {torch.cuda.device_count()} CUDA "
            "device(s). Use device='cpu'."
        )
    return torch.device("cuda", int(number) if number else torch.cuda.current_device())


def usable_gpu(n_bytes: int = 0, precision: str = "auto") -> torch.device | None:
    """The current GPU, if it computes and has `n_bytes` free.

    PyTorch also lists cards that its build has no kernels for, and those that another process
    holds exclusively.
    """
    if not torch.cuda.is_available():
        return None
    with passing_over():
        device = choose_device("cuda")
        if (free := _try_out(device, choose_dtype(precision, device))) < n_bytes:
            raise MemoryError(
                f"it has {free / 1e9:.1f} GB free, and the fit may need {n_bytes / 1e9:.1f}"
            )
        return device
    return None


@contextmanager
def passing_over() -> Iterator[None]:
    """Turns a GPU's failure in a trial into a warning."""
    try:
        yield
    except (RuntimeError, ValueError, MemoryError) as error:
        warnings.warn(
            f"The GPU cannot be used ({first_sentence(error)}), so the CPU trains. Set "
            "device='cpu' or device='cuda' to choose yourself.",
            stacklevel=2,
        )


def first_sentence(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(". ")[0].rstrip(".")


def _try_out(device: torch.device, dtype: torch.dtype) -> int:
    """The bytes left for a fit. Reading the product back brings its errors to light."""
    ones = torch.ones(8, 8, dtype=dtype, device=device)
    (ones @ ones).sum().item()
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def is_gpu(device: torch.device) -> bool:
    """Whether to arrange the arithmetic in few large kernels. Tests have a CPU do that too."""
    return device.type == "cuda"


def padding(length: int, device: torch.device) -> int:
    return -length % GPU_ALIGNMENT if is_gpu(device) else 0


def has_fast_bfloat16(device: torch.device) -> bool:
    """Elsewhere bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # Intel's AVX-512 bf16 has half its float32 rate, so there only AMX is worth using.
    has: dict[str, bool] = getattr(torch.cpu, "get_capabilities", dict)()
    is_fast = has.get("amx_bf16") or (has.get("sse4a") and has.get("avx512_bf16"))  # SSE4a is AMD's
    return torch.backends.mkldnn.is_available() and bool(is_fast)


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        return torch.bfloat16 if has_fast_bfloat16(device) else torch.float32
    if precision == "bfloat16" and device.type == "cuda" and not has_fast_bfloat16(device):
        raise ValueError("This GPU has no bfloat16 arithmetic. Use precision='float32'.")
    return getattr(torch, precision)


def default_device(device: torch.device) -> AbstractContextManager[Any]:
    """Changes nothing unless it must, because a default device slows every call into torch."""
    return nullcontext() if torch.get_default_device() == device else device


@contextmanager
def running_on(device: torch.device, n_jobs: int | None) -> Iterator[None]:
    """Sets what training assumes of torch's global state, and puts the caller's back."""
    threads = torch.get_num_threads()
    if n_jobs is not None:
        torch.set_num_threads(count_threads(n_jobs))
    try:
        with (
            default_device(torch.device("cpu")),
            torch.inference_mode(False),
            torch.autocast(device.type, enabled=False),
            torch.cuda.device(device if device.type == "cuda" else -1),
        ):
            yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(
            "The GPU ran out of memory. Lower batch_size, k or d_block, or use device='cpu'."
        ) from error
    finally:
        if n_jobs is not None:
            torch.set_num_threads(threads)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds torch's global generators for a while. Fits in several threads take turns."""
    with turn, torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.manual_seed(seed)
        yield
