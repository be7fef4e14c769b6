"""The user's function that hears of each epoch, and may end the fit."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tabmkit.backends.process_group import ProcessGroup


class Callback:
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
