"""PyTorch, which the distribution tabmkit-cpu leaves out."""

import platform
from importlib.util import find_spec


def has_torch() -> bool:
    """Without importing it, which takes longer than many fits."""
    return find_spec("torch") is not None


def require_torch(purpose: str) -> None:
    if not has_torch():
        remedy = "Install it with: pip install torch"
        if (platform.system(), platform.machine()) == ("Darwin", "x86_64"):
            remedy = "It has no current release for Intel Macs, so use another machine."
        raise ModuleNotFoundError(f"{purpose} needs PyTorch. {remedy}", name="torch")
