"""The hardware and versions that a measurement belongs to."""

import os
import platform
from importlib.metadata import version

import torch
from cpuinfo import get_cpu_info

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
