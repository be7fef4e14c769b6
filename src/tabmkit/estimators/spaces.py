"""The paper's search spaces, as its published tuning files have them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tabmkit.estimators.config import Config

if TYPE_CHECKING:
    from optuna import Trial


def suggest(trial: "Trial", config: Config, fixed: set[str]) -> dict[str, Any]:
    """Values for the searched settings, other than the `fixed` ones."""

    def zero_or(name: str, low: float, high: float, *, log: bool) -> float:
        is_on = trial.suggest_categorical(f"use_{name}", [False, True])
        return trial.suggest_float(name, low, high, log=log) if is_on else 0.0

    embeds = config.embedding != "none"
    lowest_rate = 3e-5 if config.variant == "packed" else 1e-4
    space: dict[str, Callable[[str], Any]] = {
        "n_blocks": lambda name: trial.suggest_int(name, 1, 4 if embeds else 5),
        "d_block": lambda name: trial.suggest_int(name, 64, 1024, step=16),
        "dropout": lambda name: zero_or(name, 0.0, 0.5, log=False),
        "learning_rate": lambda name: trial.suggest_float(name, lowest_rate, 3e-3, log=True),
        "weight_decay": lambda name: zero_or(name, 1e-4, 0.1, log=True),
    }
    if embeds:
        space["d_embedding"] = lambda name: trial.suggest_int(name, 8, 32, step=4)
    if config.embedding == "piecewise":
        space["n_bins"] = lambda name: trial.suggest_int(name, 2, 128)
    if config.embedding in ("periodic", "periodic-lite"):
        space["n_frequencies"] = lambda name: trial.suggest_int(name, 16, 96, step=4)
    if config.embedding in ("periodic", "periodic-lite", "cosine"):
        space["frequency_scale"] = lambda name: trial.suggest_float(name, 0.01, 10, log=True)
    return {name: draw(name) for name, draw in space.items() if name not in fixed}
