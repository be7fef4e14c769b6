"""The presets. Settings follow from a table's size and task, never from which table it is."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tabmkit.estimators.config import Config

PRESETS = ("default", "fast", "best", "paper")


@dataclass(frozen=True)
class Shape:
    task: str
    n_rows: int
    n_numeric: int
    has_validation: bool  # the user brought validation rows


def resolve(preset: str, shape: Shape, chosen: dict[str, Any]) -> Config:
    """The preset's settings, under those that the user has `chosen`."""
    loss = chosen.get("loss", "log_loss" if shape.task == "classification" else "mse")
    settings = _paper(shape, chosen) if preset == "paper" else _modern(preset, shape, chosen)
    settings |= {"loss": loss, "metric": _metric(preset, shape.task, loss)}
    return Config(**settings | chosen)


def _metric(preset: str, task: str, loss: Any) -> str:
    if task == "classification":
        return "accuracy" if preset == "paper" else "brier" if loss == "brier" else "log_loss"
    if isinstance(loss, str) and loss.startswith("quantile"):
        return "pinball"
    return "mae" if loss == "mae" else "rmse"


def _paper(shape: Shape, chosen: dict[str, Any]) -> dict[str, Any]:
    embedding = chosen.get("embedding", "piecewise")
    return {
        "share_batches": False,
        "n_blocks": 3 if embedding == "none" or not shape.n_numeric else 2,
        "d_embedding": {"periodic": 24, "periodic-lite": 24, "linear-relu": 32}.get(embedding, 16),
    }


def _modern(preset: str, shape: Shape, chosen: dict[str, Any]) -> dict[str, Any]:
    batch_size = chosen.get("batch_size", 256)
    steps_per_epoch = math.ceil(shape.n_rows / batch_size)
    return {
        "numerical_transform": "quantile",
        "missing_flags": True,
        "binary_columns": 1,
        "min_level_count": 5,
        "max_levels": 1000,
        "k": 8 if preset != "fast" else 4,
        "n_blocks": 3,
        "d_block": 128,
        "dropout": 0.0,
        "n_bins": 96,
        "value_aware_bins": True,
        "d_embedding": 8,
        "optimizer": "muon",
        "weight_decay": 0.01,
        "batch_size": batch_size,
        "schedule": "linear",
        "patience": 0,
        "max_epochs": max(16, math.ceil(600 / steps_per_epoch)),
    }


def draw_variation(config: Config, rng: np.random.Generator) -> dict[str, Any]:
    """Settings for one more network of the "best" preset."""
    return {"dropout": float(rng.choice([0.0, 0.1]))}
