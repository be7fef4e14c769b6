"""How the learning rate moves, and when training stops."""

import math
from itertools import pairwise

from tabmkit.backends.settings import TrainingSettings

WARM_UP_STEPS = 20
WARM_UP_STEPS_WHEN_TRAINED = 5
COOLING_SHARE = 0.3
LEAST_IMPROVEMENT = 0.001  # relative
CLEAN_SHARE = 0.1  # of the first epoch's error


class Constant:
    """The paper's: one rate, until `patience` epochs pass without a better validation score."""

    tolerance = 0.0
    cools = False  # whether the rate ends at zero

    def __init__(self, settings: TrainingSettings, steps_per_epoch: int) -> None:
        self.settings, self.steps_per_epoch = settings, steps_per_epoch
        self.best_error, self.best_epoch = math.inf, 0
        self.errors: list[float] = []

    def rate_factor(self, step: int) -> float:
        return 1.0

    def reason_to_stop(self, epoch: int, error: float) -> str | None:
        if self._has_stalled(epoch, error):
            return "patience"
        return "max_epochs" if epoch >= self.settings.max_epochs else None

    def planned_epochs(self) -> int:
        patience, most = self.settings.patience, self.settings.max_epochs
        return min(self.best_epoch + patience, most) if patience else most

    def _has_stalled(self, epoch: int, error: float) -> bool:
        if error + self.tolerance * abs(error) < self.best_error:
            self.best_error, self.best_epoch = error, epoch
        self.errors.append(error)
        patience = self.settings.patience
        if self.settings.adapts_patience and 0 <= self.best_error < CLEAN_SHARE * self.errors[0]:
            patience *= 2  # With so little noise, a rise comes from the rate, not from overfitting.
        elif self.settings.adapts_patience and patience:
            n_rises = max(math.ceil(patience / 2), 2)
            if sum(a < b for a, b in pairwise(self.errors[-n_rises - 1 :])) == n_rises:
                return True
        return 0 < patience <= epoch - self.best_epoch


class Plateau(Constant):
    """Holds the rate while validation improves, and leaves the cooling to a refit."""

    tolerance = LEAST_IMPROVEMENT

    def rate_factor(self, step: int) -> float:
        return min((step + 1) / WARM_UP_STEPS, 1)


class Adaptive(Plateau):
    """Holds the rate while validation improves, then lowers it to zero.

    Noisy tables stall within a few epochs and clean ones only after many, so no fixed length
    suits both.
    """

    cools = True

    def __init__(self, settings: TrainingSettings, steps_per_epoch: int) -> None:
        super().__init__(settings, steps_per_epoch)
        self.last_epoch = settings.max_epochs
        self.cooling_from = int(settings.max_epochs * (1 - COOLING_SHARE))

    def rate_factor(self, step: int) -> float:
        epochs_left = self.last_epoch - step / self.steps_per_epoch
        return min(super().rate_factor(step), epochs_left / (self.last_epoch - self.cooling_from))

    def reason_to_stop(self, epoch: int, error: float) -> str | None:
        if self._has_stalled(epoch, error) and epoch < self.cooling_from:
            length = max(1, round(self.best_epoch * COOLING_SHARE / (1 - COOLING_SHARE)))
            self.cooling_from, self.last_epoch = epoch, min(epoch + length, self.last_epoch)
        if epoch < self.last_epoch:
            return None
        return "max_epochs" if epoch >= self.settings.max_epochs else "patience"

    def planned_epochs(self) -> int:
        return self.last_epoch


class Cooling(Constant):
    """For a network that is already trained: straight down to zero over `max_epochs`."""

    cools = True

    def rate_factor(self, step: int) -> float:
        done = step / (self.settings.max_epochs * self.steps_per_epoch)
        return min((step + 1) / WARM_UP_STEPS_WHEN_TRAINED, 1 - done)


def deadline_factors(n_taken: int, n_affordable: float, n_wanted: int) -> list[float]:
    """The highest rate factors of the next steps, if time is left for `n_affordable` more."""
    length = COOLING_SHARE * (n_taken + n_affordable)
    return [min(max(n_affordable - step, 0) / length, 1) for step in range(n_wanted)]


SCHEDULES = {"constant": Constant, "plateau": Plateau, "adaptive": Adaptive, "cooling": Cooling}
