"""The datasets of an index.csv, and their 64/16/20 splits."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupShuffleSplit, train_test_split

from tabmkit.metrics import log_loss, rmse


class Rows(NamedTuple):
    X: pd.DataFrame
    y: np.ndarray


class Split(NamedTuple):
    train: Rows
    validation: Rows
    test: Rows


@dataclass(frozen=True)
class Dataset:
    name: str
    task: str  # "classification" or "regression"
    X: pd.DataFrame
    y: np.ndarray  # class indices, or float64
    groups: np.ndarray | None = None
    times: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Dataset":
        return replace(
            self,
            X=self.X.iloc[rows].reset_index(drop=True),
            y=self.y[rows],
            groups=None if self.groups is None else self.groups[rows],
            times=None if self.times is None else self.times[rows],
        )

    def capped(self, max_rows: int | None) -> "Dataset":
        if max_rows is None or len(self.y) <= max_rows:
            return self
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self.y))[:max_rows]))

    def rows(self, rows: np.ndarray) -> Rows:
        return Rows(self.X.iloc[rows].reset_index(drop=True), self.y[rows])

    def split(self, seed: int) -> Split:
        return Split(*map(self.rows, self.split_indices(seed)))

    def split_indices(self, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By time, each further seed first drops the latest 15% of the rows."""
        rows = np.arange(len(self.y))
        if self.times is not None:
            rows = np.argsort(self.times, kind="stable")[: int(len(rows) * 0.85**seed)]
        rest, test = self.hold_out(rows, seed)
        return *self.hold_out(rest, seed), test

    def hold_out(self, rows: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
        if self.times is not None:
            earlier = self.times[rows] < self.times[rows[int(0.8 * len(rows))]]
            return rows[earlier], rows[~earlier]
        if self.groups is not None:
            splitter = GroupShuffleSplit(1, test_size=0.2, random_state=seed)
            kept, held = next(splitter.split(rows, groups=self.groups[rows]))
            return rows[kept], rows[held]
        classes = self.y[rows] if self.task == "classification" else None
        return train_test_split(rows, test_size=0.2, random_state=seed, stratify=classes)


def error_on(rows: Rows, task: str, prediction: np.ndarray) -> float:
    """RMSE or log-loss."""
    if task == "regression":
        return float(rmse(rows.y[:, None], prediction.reshape(-1, 1), None))
    return float(log_loss(rows.y, prediction, None))


def dataset_names(folder: Path) -> list[str]:
    return list(pd.read_csv(folder / "index.csv")["name"])


def held_back_names(folder: Path) -> list[str]:
    """Every third dataset in alphabetical order. No setting was ever chosen on these."""
    return sorted(dataset_names(folder))[2::3]


def load_dataset(folder: Path, name: str) -> Dataset:
    entry = pd.read_csv(folder / "index.csv", index_col="name", keep_default_na=False).loc[name]
    frame = pd.read_parquet(folder / entry["file"])
    dropped = [column for column in entry["drop"].split(";") if column]
    X = frame.drop(columns=[entry["target"], *dropped])
    if entry["task"] == "regression":
        dataset = Dataset(name, "regression", X, frame[entry["target"]].to_numpy(np.float64))
    else:
        dataset = Dataset(name, "classification", X, pd.factorize(frame[entry["target"]], True)[0])
    if not entry["split_column"]:
        return dataset
    column = frame[entry["split_column"]]
    if pd.api.types.is_numeric_dtype(column):
        return replace(dataset, groups=column.to_numpy())
    # Every model gets the typed date, so that none has to read it as a category.
    dates = pd.to_datetime(column)
    return replace(dataset, X=X.assign(**{column.name: dates}), times=dates.to_numpy())
