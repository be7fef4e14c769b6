"""The processes that train one model together: this one alone, or all that torchrun started.

Each holds all rows and all weights and takes its share of every batch. Summed gradients keep the
weights equal, and whatever else could differ, such as the clock, is settled by a vote.
"""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from itertools import count
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

T = TypeVar("T")

SWITCH_VARIABLE = "TABMKIT_DATA_PARALLEL"
TIMEOUT_VARIABLE = "TABMKIT_WORKER_TIMEOUT"
TIMEOUT_SECONDS = 600

_fit_numbers = count()


class Team:
    """One process alone."""

    rank, size = 0, 1

    def add_up(self, tensor: Tensor) -> None:
        """Replaces `tensor` by its sum over the team."""

    def gather(self, value: T) -> list[T]:
        return [value]

    def from_leader(self, function: Callable[[], T]) -> T:
        """The first process calls `function`, and all get its result or its error."""
        return function()

    def share_of(self, n_rows: int) -> slice:
        return slice(n_rows * self.rank // self.size, n_rows * (self.rank + 1) // self.size)

    def is_past(self, deadline: float) -> bool:
        return time.monotonic() > deadline


ALONE = Team()


class ProcessTeam(Team):
    def __init__(self, group: Any) -> None:
        self.group = group
        self.rank, self.size = distributed.get_rank(group), distributed.get_world_size(group)

    def add_up(self, tensor: Tensor) -> None:
        with _loss_explained():
            distributed.all_reduce(tensor, group=self.group)

    def gather(self, value: T) -> list[T]:
        values = [value] * self.size
        with _loss_explained():
            distributed.all_gather_object(values, value, group=self.group)
        return values

    def from_leader(self, function: Callable[[], T]) -> T:
        answer: list[Any] = [None, None]
        if not self.rank:
            try:
                answer[0] = function()
            except (ValueError, OSError) as error:
                answer[1] = error
        with _loss_explained():
            distributed.broadcast_object_list(answer, 0, group=self.group)
        if answer[1] is not None:
            raise answer[1]
        return answer[0]

    def is_past(self, deadline: float) -> bool:
        if math.isinf(deadline):
            return False
        votes = torch.tensor(float(super().is_past(deadline)))
        self.add_up(votes)
        return bool(votes)


def is_in_team() -> bool:
    if os.environ.get(SWITCH_VARIABLE) == "0" or not distributed.is_available():
        return False
    if distributed.is_initialized():
        return distributed.get_world_size() > 1
    is_launched = {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    return is_launched and int(os.environ["WORLD_SIZE"]) > 1


@contextmanager
def joined_team() -> Iterator[Team]:
    """A process group of the caller's is left as it is, and one made here is taken down."""
    if not is_in_team():
        yield ALONE
        return
    timeout = timedelta(seconds=float(os.environ.get(TIMEOUT_VARIABLE, TIMEOUT_SECONDS)))
    backend = "cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo"
    group, excepthook = None, sys.excepthook
    with _loss_explained():
        if distributed.is_initialized():
            group = distributed.new_group(backend=backend, timeout=timeout)
        else:
            store, rank, size = _rendezvous(timeout)
            # The store outlives a group, whose addresses must not be taken for the next one's.
            prefix = f"tabmkit/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{next(_fit_numbers)}"
            store = distributed.PrefixStore(prefix, store)
            distributed.init_process_group(
                backend, timeout=timeout, world_size=size, rank=rank, store=store
            )
    try:
        yield ProcessTeam(group)
    finally:
        distributed.destroy_process_group(group)
        sys.excepthook = excepthook


@cache
def _rendezvous(timeout: timedelta) -> tuple[Any, int, int]:
    return next(distributed.rendezvous("env://", timeout=timeout))


@contextmanager
def _loss_explained() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError(
            "Another process of this fit has died or does not answer. Start the fit again; with a "
            "checkpoint folder it goes on where it was. Under torchrun every process must make "
            f"the same fit, unless {SWITCH_VARIABLE}=0 is set."
        ) from error
