"""What a back end offers. Arrays go in and out as NumPy, on any device."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tabmkit.backends.settings import TrainingSettings
from tabmkit.network.parameters import Weights
from tabmkit.network.spec import Network
from tabmkit.objectives.objective import Objective
from tabmkit.optional_torch import require_torch

T = TypeVar("T")

SWITCH_VARIABLE = "TABMKIT_DATA_PARALLEL"
# What `Backend.load` makes of `EncodedRows`. Any number of networks may read one.
Table = Any


class ProcessGroup:
    """The processes that train one model: here one alone, in `torch/distributed.py` several.

    Each holds all rows and all weights and takes its share of every batch. Summed gradients keep
    the weights equal, and whatever else could differ, such as the clock, is settled by a vote.
    """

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


class EncodedRows(NamedTuple):
    numeric: np.ndarray  # float32 (rows, n_numeric)
    categorical: np.ndarray  # (rows, n_categorical) of codes, -1 for none
    target: np.ndarray  # class indices (rows), or scaled float32 (rows, targets); see `Head`
    weight: np.ndarray | None = None  # float32 (rows), with mean 1

    @property
    def arrays(self) -> list[np.ndarray]:
        return [array for array in self if array is not None]

    def take(self, rows: np.ndarray | slice) -> "EncodedRows":
        return EncodedRows(*(array[rows] for array in self.arrays))


class Step(ABC):
    """One network in training. Weights are named as in its table of parameters, so a step of one
    back end can go on from another's."""

    name: str
    settings: TrainingSettings
    seed: int
    n_rows: int  # that it holds at once
    n_orders: int  # 1 if the members share their batches, else k
    group: ProcessGroup = SINGLE_PROCESS

    def shuffled_rows(self, n_rows: int, seed: list[int]) -> Any:
        """Row numbers (n_orders, n_rows) for `train`, as an array that may lie on the device."""
        rng, orders = np.random.default_rng(seed), np.empty((self.n_orders, n_rows), np.int32)
        for order in orders:
            order[:] = rng.permutation(n_rows)
        return orders

    @abstractmethod
    def train(
        self,
        orders: np.ndarray,
        start: int,
        first_step: int,
        rate_factors: Sequence[float],
        seconds: float,
    ) -> list[float]:
        """Takes a step for each rate factor, or fewer if `seconds` pass, but at least one.

        Batches are cut from the row numbers `orders` (n_orders, rows), from column `start` on.
        Returns their losses.
        """

    @abstractmethod
    def predict(self, table: Table) -> np.ndarray:
        """The members' mean probabilities or scaled targets, float32 (rows, outputs)."""

    @abstractmethod
    def load_rows(self, rows: EncodedRows) -> None:
        """Called when the arrays that its table was loaded from have been overwritten."""

    @abstractmethod
    def averaged(self) -> AbstractContextManager[None]:
        """Puts the running average, if there is one, in the weights' place for a while."""

    @abstractmethod
    def weights(self) -> Weights:
        """A copy."""

    @abstractmethod
    def load_weights(self, weights: Weights) -> None: ...

    @abstractmethod
    def state(self) -> dict[str, Weights]:
        """The optimizer's "mean", "square" and "average", and whatever else resuming needs."""

    @abstractmethod
    def load_state(self, state: dict[str, Weights]) -> None: ...


class Backend(ABC):
    """Trains a fit's networks, up to `n_side_by_side` of them at once, each from its own thread."""

    report: dict[str, str | None]  # "device", "precision" and "isa"
    n_side_by_side: int = 1

    @abstractmethod
    def load(self, rows: EncodedRows) -> Table: ...

    @abstractmethod
    def open_step(
        self,
        network: Network,
        table: Table,
        objective: Objective,
        settings: TrainingSettings,
        seed: int,
    ) -> AbstractContextManager[Step]:
        """A step that starts from the network's weights."""

    @abstractmethod
    def interrupt(self) -> None:
        """Makes the steps on other threads raise KeyboardInterrupt."""

    @abstractmethod
    def close(self) -> None: ...
