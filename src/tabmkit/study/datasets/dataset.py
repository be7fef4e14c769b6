"""A dataset in memory, and its splits into training, validation and test rows."""

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import model_selection as splitters

HELD_OUT_SHARE = 0.2
# Each further split by time keeps this share of the rows, the earliest, so its test period differs.
EARLIER_SHARE = 0.85
TRAIN, TEST = 1, 2


class LoadedTable(NamedTuple):
    """A source's table, and what the source itself knows about it."""

    frame: pd.DataFrame
    target: str | None = None
    task: str | None = None
    official: np.ndarray | None = None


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
    official: np.ndarray | None = None  # (rows, folds): TRAIN, TEST, or 0 for neither
    stratify: bool = True

    @property
    def split_type(self) -> str:
        given = {"official": self.official, "time": self.times, "group": self.groups}
        otherwise = "stratified" if self._is_stratified else "random"
        return next((name for name, values in given.items() if values is not None), otherwise)

    @property
    def n_classes(self) -> int:
        """0 in regression."""
        return int(self.y.max()) + 1 if self.task == "classification" else 0

    @property
    def _is_stratified(self) -> bool:
        return self.stratify and self.task == "classification"

    def checksum(self, missing: object = np.nan) -> str:
        """Of all that a run depends on, whatever file it came from and whichever pandas read it.

        pandas 2 has None for missing text, and earlier folders hashed it as such.
        """
        X = self.X.copy(deep=False)
        for name, column in self.X.items():
            if pd.api.types.infer_dtype(column) == "string":
                X[name] = column.astype(object).where(column.notna(), missing)
        columns = [
            (str(name), pd.api.types.is_numeric_dtype(t)) for name, t in self.X.dtypes.items()
        ]
        digest = hashlib.sha256(repr((self.task, self.split_type, columns)).encode())
        digest.update(pd.util.hash_pandas_object(X, categorize=False).to_numpy().tobytes())
        for values in (self.y, self.groups, self.times, self.official):
            digest.update(b"" if values is None else values.tobytes())
        return digest.hexdigest()

    def has_checksum(self, checksum: str) -> bool:
        return checksum == self.checksum() or checksum == self.checksum(missing=None)

    def take(self, rows: np.ndarray) -> "Dataset":
        by_row = {name: getattr(self, name) for name in ("groups", "times", "official")}
        taken = {name: values[rows] for name, values in by_row.items() if values is not None}
        return replace(self, **self.rows(rows)._asdict(), **taken)

    def capped(self, max_rows: int | None) -> "Dataset":
        if max_rows is None or len(self.y) <= max_rows:
            return self
        return self.take(np.sort(np.random.default_rng(0).permutation(len(self.y))[:max_rows]))

    def rows(self, rows: np.ndarray) -> Rows:
        return Rows(self.X.iloc[rows].reset_index(drop=True), self.y[rows])

    def split(self, seed: int, cv_folds: int | None = None) -> Split:
        return Split(*map(self.rows, self.split_indices(seed, cv_folds)))

    def whole(self, seed: int) -> tuple[Rows, dict[str, np.ndarray]]:
        """All but the test rows, and their `groups` or `times`."""
        rows = np.sort(self._test_split(seed, None)[0])
        by_row = {"groups": self.groups, "times": self.times}
        return self.rows(rows), {name: v[rows] for name, v in by_row.items() if v is not None}

    def split_indices(
        self, seed: int, cv_folds: int | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A new 64/16/20 split for each seed. With `cv_folds`, the test rows are that fold's."""
        rest, test = self._test_split(seed, cv_folds)
        train, validation = self.hold_out(rest, seed)
        if not (len(train) and len(validation) and len(test)):
            raise ValueError("Too few rows, or too few different times, are left.")
        return train, validation, test

    def hold_out(
        self, rows: np.ndarray, seed: int, share: float = HELD_OUT_SHARE
    ) -> tuple[np.ndarray, np.ndarray]:
        """By time, `rows` must be in the order of time."""
        if self.times is not None and len(rows):
            earlier = self.times[rows] < self.times[rows[int((1 - share) * len(rows))]]
            return rows[earlier], rows[~earlier]
        if self.groups is not None:
            splitter = splitters.GroupShuffleSplit(1, test_size=share, random_state=seed)
            kept, held = next(splitter.split(rows, groups=self.groups[rows]))
            return rows[kept], rows[held]
        if not self._is_stratified:
            return splitters.train_test_split(rows, test_size=share, random_state=seed)
        is_singleton = np.bincount(self.y[rows])[self.y[rows]] == 1
        others = rows[~is_singleton]
        kept, held = splitters.train_test_split(
            others, test_size=share, random_state=seed, stratify=self.y[others]
        )
        return np.concatenate([kept, rows[is_singleton]]), held

    def _test_split(self, fold: int, cv_folds: int | None) -> tuple[np.ndarray, np.ndarray]:
        rows = np.arange(len(self.y))
        if self.official is not None:
            if fold >= self.official.shape[1]:
                raise ValueError(f"Its task has only {self.official.shape[1]} fold(s).")
            return rows[self.official[:, fold] == TRAIN], rows[self.official[:, fold] == TEST]
        if self.times is not None:
            rows = np.argsort(self.times, kind="stable")[: int(len(rows) * EARLIER_SHARE**fold)]
            return self.hold_out(rows, fold, 1 / cv_folds if cv_folds else HELD_OUT_SHARE)
        if cv_folds is None:
            return self.hold_out(rows, fold)
        kinds = {"group": splitters.GroupKFold, "stratified": splitters.StratifiedKFold}
        kind = kinds.get(self.split_type, splitters.KFold)
        splitter = kind(cv_folds, shuffle=True, random_state=0)
        return list(splitter.split(rows, self.y, self.groups))[fold]
