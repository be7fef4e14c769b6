"""The time that a fit, or a piece of one, may take."""

import math
import time
from dataclasses import dataclass, replace
from typing import Self

from tabmkit.backends.interface import SINGLE_PROCESS, ProcessGroup


@dataclass(frozen=True)
class Budget:
    """Both times are on this machine's monotonic clock. Send another machine `seconds_left`."""

    started: float
    deadline: float

    @classmethod
    def start(cls, seconds: float | None = None) -> Self:
        now = time.monotonic()
        return cls(now, math.inf if seconds is None else now + seconds)

    @property
    def is_limited(self) -> bool:
        return self.deadline < math.inf

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def is_spent(self, group: ProcessGroup = SINGLE_PROCESS) -> bool:
        """For any process of `group`, so that all of them stop at the same step."""
        return self.is_limited and group.any(self.seconds_left < 0)

    def limited_to(self, seconds: float | None) -> Self:
        """Ends `seconds` after its start, unless it already ends sooner."""
        return replace(self, deadline=min(self.deadline, self.started + (seconds or math.inf)))

    def within(self, seconds: float | None) -> Self:
        """A budget that starts now, and ends after `seconds` or with this one."""
        return replace(self, started=time.monotonic()).limited_to(seconds)

    def share(self, n_shares: int) -> Self:
        """The first of `n_shares` equal parts of the time that is left."""
        return self.start(self.seconds_left / n_shares)

    def reserve(self, seconds: float) -> Self:
        return replace(self, deadline=self.deadline - seconds)

    def reserve_fraction(self, fraction: float) -> Self:
        return self.reserve(fraction * (self.deadline - self.started)) if self.is_limited else self


UNLIMITED = Budget.start()
