"""The processes that train one model together: this one alone, or all that torchrun started.

Each holds all rows and all weights and takes its share of every batch. Summed gradients keep the
weights equal, and whatever else could differ, such as the clock, is settled by a vote.
"""

import os
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from tabmkit.optional_torch import require_torch

T = TypeVar("T")

SWITCH_VARIABLE = "TABMKIT_DATA_PARALLEL"


class ProcessGroup:
    """One process alone. `distributed.py` has the case of several, which needs torch."""

    rank, size = 0, 1

    def all_reduce(self, tensor: Any) -> None:
        """Replaces `tensor` by its sum over the group."""

    def all_gather(self, value: T) -> list[T]:
        return [value]

    def broadcast(self, function: Callable[[], T]) -> T:
        """The first process calls `function`, and all get its result or its error."""
        return function()

    def any(self, flag: bool) -> bool:
        return flag

    def shard(self, n_rows: int) -> slice:
        return slice(n_rows * self.rank // self.size, n_rows * (self.rank + 1) // self.size)


SINGLE_PROCESS = ProcessGroup()


def is_distributed() -> bool:
    """Whether torchrun started several processes, or the caller has initialised a group."""
    if os.environ.get(SWITCH_VARIABLE) == "0":
        return False
    is_launched = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    is_launched = is_launched and int(os.environ["WORLD_SIZE"]) > 1
    if not is_launched and "torch" not in sys.modules:
        return False
    require_torch(f"One fit in several processes, which {SWITCH_VARIABLE}=0 turns off,")
    from torch import distributed

    if not distributed.is_available():
        return False
    if distributed.is_initialized():
        return distributed.get_world_size() > 1
    return is_launched
