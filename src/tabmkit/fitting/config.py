"""Every setting of one fit, as the preset and the user's arguments resolve it."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any

from tabmkit.backends.settings import TrainingSettings
from tabmkit.features.feature import EncoderSettings
from tabmkit.network.spec import NetworkSettings


@dataclass(frozen=True, kw_only=True)
class Config(EncoderSettings, NetworkSettings, TrainingSettings):
    """The defaults are the paper's, and frozen with its preset."""

    n_bags: int = 1
    # If the first network shows that all would take more epochs than this together, fewer follow.
    most_epochs_in_all: int = 0  # 0: off
    cross_validate: bool = False  # whether each network of a bag validates on its own fold
    # What a bag's networks after the first do differently, since unlike errors average out.
    variations: list[dict[str, Any]] = field(default_factory=list)
    validation_fraction: float = 0.2
    refit: bool = False  # whether each network goes on to learn its validation rows too
    metric: str | Callable[..., float]
    loss: str | Callable[..., Any]

    def of_network(self, number: int) -> "Config":
        kinds = [{}, *self.variations]
        return replace(self, **kinds[number % len(kinds)])

    def first_alike(self, number: int) -> int:
        """The first network of a bag that has the same encoded rows as this one."""
        if self.cross_validate:
            return number
        configs = map(self.of_network, range(number + 1))
        settings = [[getattr(each, f.name) for f in fields(EncoderSettings)] for each in configs]
        return settings.index(settings[-1])

    def as_json(self) -> dict[str, Any]:
        return {f.name: describable(getattr(self, f.name)) for f in fields(self)}


def describable(value: Any) -> Any:
    """A setting as JSON can hold it. Functions are not stored, only named."""
    if callable(value):
        return f"<{getattr(value, '__name__', type(value).__name__)}>"
    return value.tolist() if hasattr(value, "tolist") else value
