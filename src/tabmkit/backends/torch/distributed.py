"""The process group of a fit under torchrun, on `torch.distributed`."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from itertools import count
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed

from tabmkit.backends.interface import SWITCH_VARIABLE, ProcessGroup

T = TypeVar("T")

TIMEOUT_VARIABLE = "TABMKIT_WORKER_TIMEOUT"
TIMEOUT_SECONDS = 600

_fit_numbers = count()


class _TorchGroup(ProcessGroup):
    def __init__(self, group: Any) -> None:
        self.group = group
        self.rank, self.size = distributed.get_rank(group), distributed.get_world_size(group)

    def all_reduce(self, tensor: Tensor) -> None:
        with _loss_explained():
            distributed.all_reduce(tensor, group=self.group)

    def all_gather(self, value: T) -> list[T]:
        values = [value] * self.size
        with _loss_explained():
            distributed.all_gather_object(values, value, group=self.group)
        return values

    def broadcast(self, function: Callable[[], T]) -> T:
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

    def any(self, flag: bool) -> bool:
        votes = torch.tensor(float(flag), device="cpu")
        self.all_reduce(votes)
        return bool(votes)


@contextmanager
def joined_group() -> Iterator[ProcessGroup]:
    """A process group of the caller's is left as it is, and one made here is taken down."""
    timeout = timedelta(seconds=float(os.environ.get(TIMEOUT_VARIABLE, TIMEOUT_SECONDS)))
    backend, group, excepthook = choose_backend(), None, sys.excepthook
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
        yield _TorchGroup(group)
    finally:
        distributed.destroy_process_group(group)
        sys.excepthook = excepthook


def choose_backend() -> str:
    """PyTorch for Windows has no NCCL. Gloo also sums a GPU's tensors, through the host."""
    has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
    return "cpu:gloo,cuda:nccl" if has_nccl else "gloo"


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
