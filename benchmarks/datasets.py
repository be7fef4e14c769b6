"""The datasets of an index.csv, as a study reads and splits them."""

from pathlib import Path

import numpy as np

from tabmkit.metrics import log_loss, rmse
from tabmkit.study.datasets.dataset import Dataset, Rows, Split
from tabmkit.study.datasets.index import read_index

__all__ = [
    "Dataset",
    "Rows",
    "Split",
    "dataset_names",
    "error_on",
    "held_back_names",
    "load_dataset",
]


def error_on(rows: Rows, task: str, prediction: np.ndarray) -> float:
    """RMSE or log-loss."""
    if task == "regression":
        return float(rmse(rows.y[:, None], prediction.reshape(-1, 1), None))
    return float(log_loss(rows.y, prediction, None))


def dataset_names(folder: Path) -> list[str]:
    return [source.name for source in read_index(folder / "index.csv")]


def held_back_names(folder: Path) -> list[str]:
    """Every third dataset in alphabetical order. No setting was ever chosen on these."""
    return sorted(dataset_names(folder))[2::3]


def load_dataset(folder: Path, name: str) -> Dataset:
    return {source.name: source for source in read_index(folder / "index.csv")}[name].load()
