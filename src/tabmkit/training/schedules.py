"""How the learning rate moves, and when training stops."""

import math

from tabmkit.training.settings import TrainingSettings


class Constant:
    """The paper's: one rate, until `patience` epochs pass without a better validation score."""

    def __init__(self, settings: TrainingSettings, steps_per_epoch: int) -> None:
        self.settings, self.steps_per_epoch = settings, steps_per_epoch
        self.best_error, self.best_epoch = math.inf, 0
        self.rewinds = False

    def rate_factor(self, step: int) -> float:
        return 1.0

    def reason_to_stop(self, epoch: int, error: float) -> str | None:
        if self._has_stalled(epoch, error, tolerance=0):
            return "patience"
        return "max_epochs" if epoch >= self.settings.max_epochs else None

    def planned_epochs(self) -> int:
        patience, most = self.settings.patience, self.settings.max_epochs
        return min(self.best_epoch + patience, most) if patience else most

    def _has_stalled(self, epoch: int, error: float, tolerance: float) -> bool:
        if error + tolerance * abs(error) < self.best_error:
            self.best_error, self.best_epoch = error, epoch
        return 0 < self.settings.patience <= epoch - self.best_epoch


class Linear(Constant):
    def rate_factor(self, step: int) -> float:
        total = self.settings.max_epochs * self.steps_per_epoch
        return min((step + 1) / max(0.03 * total, 1), 1 - step / total)


class Adaptive(Constant):
    """Holds the rate while validation improves, then lowers it to zero."""

    def __init__(self, settings: TrainingSettings, steps_per_epoch: int) -> None:
        super().__init__(settings, steps_per_epoch)
        self.last_epoch = settings.max_epochs
        self.cooling_from = int(settings.max_epochs * (1 - settings.cooldown))

    def rate_factor(self, step: int) -> float:
        epochs_left = self.last_epoch - step / self.steps_per_epoch
        return min((step + 1) / 20, 1, epochs_left / (self.last_epoch - self.cooling_from))

    def reason_to_stop(self, epoch: int, error: float) -> str | None:
        self.rewinds = False
        stalled = self._has_stalled(epoch, error, self.settings.tolerance)
        if stalled and epoch < self.cooling_from:
            share = self.settings.cooldown
            length = max(1, round(self.best_epoch * share / (1 - share)))
            self.cooling_from, self.last_epoch = epoch, min(epoch + length, self.last_epoch)
            self.rewinds = self.settings.rewind
        if epoch < self.last_epoch:
            return None
        return "max_epochs" if epoch >= self.settings.max_epochs else "patience"


SCHEDULES = {"constant": Constant, "linear": Linear, "adaptive": Adaptive}
