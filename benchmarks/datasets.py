"""The datasets of a folder's index.csv and more.csv, as a study reads and splits them."""

from pathlib import Path

import numpy as np
import pandas as pd

from tabmkit.objectives.metrics import log_loss, rmse
from tabmkit.study.datasets.dataset import Dataset, Rows, Split
from tabmkit.study.datasets.index import read_index

__all__ = [
    "Dataset",
    "Rows",
    "Split",
    "all_names",
    "dataset_names",
    "error_on",
    "generated",
    "held_back_names",
    "load_dataset",
]


def error_on(rows: Rows, task: str, prediction: np.ndarray) -> float:
    """RMSE or log-loss."""
    if task == "regression":
        return float(rmse(rows.y[:, None], prediction.reshape(-1, 1), None))
    return float(log_loss(rows.y, prediction, None))


def generated(n_rows: int, n_columns: int, seed: int = 0) -> Dataset:
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns), np.float32)
    y = np.sin(X[:, 0] * X[:, 1]) + X[:, 2:6].sum(1) + rng.normal(0, 0.3, n_rows)
    y += 0.03 * X[:, 6:].sum(1)  # A fit would leave out columns of noise, and be quicker.
    return Dataset("generated", "regression", pd.DataFrame(X).add_prefix("x"), y)


def dataset_names(folder: Path) -> list[str]:
    """Those of index.csv."""
    return [source.name for source in read_index(folder / "index.csv")]


def all_names(folder: Path) -> list[str]:
    return [name for names in _sorted_lists(folder) for name in names]


def held_back_names(folder: Path) -> list[str]:
    """Every third dataset of each list, alphabetically. No setting was ever chosen on these."""
    return [name for names in _sorted_lists(folder) for name in names[2::3]]


def _sorted_lists(folder: Path) -> list[list[str]]:
    lists = dataset_names(folder), [source.name for source in read_index(folder / "more.csv")]
    return [sorted(names, key=str.casefold) for names in lists]


def load_dataset(folder: Path, name: str) -> Dataset:
    sources = read_index(folder / "index.csv") + read_index(folder / "more.csv")
    return {source.name: source for source in sources}[name].load()
