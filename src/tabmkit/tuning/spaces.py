"""Search spaces as data. TabM has the paper's, and one around the settings of a preset."""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from optuna import Trial

    from tabmkit.fitting.presets import Config


@dataclass(frozen=True)
class Integer:
    low: int
    high: int
    step: int = 1
    log: bool = False

    def draw(self, trial: "Trial", name: str) -> int:
        return trial.suggest_int(name, self.low, self.high, step=self.step, log=self.log)


@dataclass(frozen=True)
class Real:
    low: float
    high: float
    log: bool = False

    def draw(self, trial: "Trial", name: str) -> float:
        return trial.suggest_float(name, self.low, self.high, log=self.log)


@dataclass(frozen=True)
class ZeroOr:
    """A searched yes or no, and then a draw."""

    otherwise: Real

    def draw(self, trial: "Trial", name: str) -> float:
        is_on = trial.suggest_categorical(f"use_{name}", [False, True])
        return self.otherwise.draw(trial, name) if is_on else 0.0


@dataclass(frozen=True)
class Choice:
    values: tuple[Any, ...]
    shares: tuple[float, ...] = ()  # equal, unless given

    def draw(self, trial: "Trial", name: str) -> Any:
        if not self.shares:
            return trial.suggest_categorical(name, self.values)
        return self.values[np.searchsorted(np.cumsum(self.shares[:-1]), _quantile(trial, name))]


@dataclass(frozen=True)
class NormalInteger:
    mean: float
    deviation: float
    least: int

    def draw(self, trial: "Trial", name: str) -> int:
        value = NormalDist(self.mean, self.deviation).inv_cdf(_quantile(trial, name))
        return max(round(value), self.least)


@dataclass(frozen=True)
class LogNormal:
    median: float
    factor: float  # what one standard deviation multiplies by

    def draw(self, trial: "Trial", name: str) -> float:
        return self.median * math.pow(self.factor, NormalDist().inv_cdf(_quantile(trial, name)))


Space = Mapping[str, Integer | Real | ZeroOr | Choice | NormalInteger | LogNormal]

DROPOUT = ZeroOr(Real(0.0, 0.5))
WEIGHT_DECAY = ZeroOr(Real(1e-4, 0.1, log=True))


def draw(trial: "Trial", space: Space, without: Container[str] = ()) -> dict[str, Any]:
    return {name: values.draw(trial, name) for name, values in space.items() if name not in without}


def space_around(config: "Config") -> Space:
    """Holds `config`'s own values. A bag keeps its different embeddings and variants."""

    def times(value: int, low: float, high: float) -> Integer:
        return Integer(math.ceil(low * value), math.ceil(high * value), log=True)

    space: dict[str, Integer | Real | ZeroOr] = {
        "n_blocks": Integer(1, 4),
        "d_block": Integer(config.d_block - 64, config.d_block + 96, step=32),
        "dropout": ZeroOr(Real(0.05, 0.35)),
        "learning_rate": Real(config.learning_rate / 2.5, config.learning_rate * 2.5, log=True),
        "weight_decay": Real(config.weight_decay / 10, config.weight_decay * 10, log=True),
        "max_epochs": times(config.max_epochs, 1, 4),
        "patience": times(max(config.patience, 1), 1, 4),
    }
    if config.embedding == "piecewise":
        space["n_bins"] = times(config.n_bins, 0.25, 2)
    return space


def tabm_space(variant: str, embedding: str) -> Space:
    """As the paper's published tuning files have it."""
    embeds = embedding != "none"
    space: dict[str, Integer | Real | ZeroOr] = {
        "n_blocks": Integer(1, 4 if embeds else 5),
        "d_block": Integer(64, 1024, step=16),
        "dropout": DROPOUT,
        "learning_rate": Real(3e-5 if variant == "packed" else 1e-4, 3e-3, log=True),
        "weight_decay": WEIGHT_DECAY,
    }
    if embeds:
        space["d_embedding"] = Integer(8, 32, step=4)
    if embedding == "piecewise":
        space["n_bins"] = Integer(2, 128)
    if embedding in ("periodic", "periodic-lite"):
        space["n_frequencies"] = Integer(16, 96, step=4)
    if embedding in ("periodic", "periodic-lite", "cosine"):
        space["frequency_scale"] = Real(0.01, 10, log=True)
    return space


def _quantile(trial: "Trial", name: str) -> float:
    """Optuna has only uniform distributions, so the others are searched by their quantile."""
    return trial.suggest_float(f"{name}_quantile", 1e-6, 1 - 1e-6)
