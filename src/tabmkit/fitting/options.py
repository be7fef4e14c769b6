"""What the caller of a fit asked for, before the preset has seen the table."""

from collections.abc import Callable
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np

from tabmkit.backends.process_group import ProcessGroup
from tabmkit.fitting.presets import Config, Shape, resolve


class Callback:
    """The user's function that hears of each epoch, and may end the fit."""

    def __init__(self, function: Callable[[dict[str, Any]], Any]) -> None:
        if not callable(function):
            raise TypeError(
                f"callback must be one function of an epoch's record, not {function!r}."
            )
        self.function, self.has_stopped = function, False

    def tell(self, record: dict[str, Any], group: ProcessGroup, *, has_model: bool) -> None:
        """A stop takes the way of Ctrl-C, on which every stage keeps the best that it has."""
        answer = self.function(record)
        # Only True, so that a function may end in a call such as `file.write`.
        if group.any(answer is True or answer is np.True_) and has_model:
            self.has_stopped = True
            raise KeyboardInterrupt


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    preset: str = "default"
    overrides: dict[str, Any] = field(default_factory=dict)  # fields of `Config` that are fixed
    time_limit: float | None = None
    checkpoint_dir: str | PathLike[str] | None = None
    ray_address: str | None = None
    device: str = "auto"
    precision: str = "auto"
    n_jobs: int | None = None
    random_state: int | np.random.RandomState | None = None
    verbose: int = 0
    callback: Callback | None = None
    # JSON that the model file stores as "params", and that a resumed fit must repeat.
    params: dict[str, Any] = field(default_factory=dict)

    def config(self, shape: Shape, searched: dict[str, Any] | None = None) -> Config:
        return resolve(self.preset, shape, self.overrides | (searched or {}))

    @property
    def was_stopped_by_callback(self) -> bool:
        return self.callback is not None and self.callback.has_stopped

    def draw_seed(self) -> int:
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        # Without a seed, fresh entropy: NumPy's global generator stays as it is.
        return int(np.random.default_rng(self.random_state).integers(2**31))
