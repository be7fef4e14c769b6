"""The hardware and versions that a measurement belongs to."""

import os
import platform
import time
from importlib.metadata import version

import numpy as np
import torch
from cpuinfo import get_cpu_info
from threadpoolctl import threadpool_limits

from tabmkit.backends.native.core import choose_isa
from tabmkit.backends.torch.devices import has_fast_bfloat16


def describe(*packages: str) -> str:
    """One line for a benchmark's heading; `packages` names the peers it ran."""
    cpu = get_cpu_info()
    bf16 = "with" if has_fast_bfloat16(torch.device("cpu")) else "without fast"
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "numpy", *packages))
    return (
        f"{cpu['brand_raw']}, {os.cpu_count()} cores, {choose_isa('auto')}, {bf16} bf16; "
        f"{gpu}; Python {platform.python_version()}, {versions}"
    )


def product_rate() -> float:
    """Operations per second of NumPy's float32 product of large matrices, on one thread."""
    x, weight = np.ones((4096, 512), np.float32), np.ones((512, 512), np.float32)
    out, seconds = np.empty_like(x), []
    with threadpool_limits(1):
        for _ in range(20):
            started = time.thread_time()
            np.matmul(x, weight, out=out)
            seconds.append(time.thread_time() - started)
    return 2 * x.size * len(weight) / np.median(seconds)
