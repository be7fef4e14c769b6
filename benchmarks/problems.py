"""A dataset as a benchmark poses it: rows to fit, and rows to test on."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.datasets import Dataset, Rows, all_names, error_on, held_back_names, load_dataset

# CatBoost takes minutes on tables that are wide or have many classes, so these are cut further.
MOST_CELLS_PER_ROW, CELLS_PER_TEXT_COLUMN = 70, 3
LEAST_SHARE_OF_ROWS = 1 / 3


@dataclass(frozen=True)
class Problem:
    train: Dataset
    test: Rows
    seed: int

    @property
    def key(self) -> dict:
        return {"dataset": self.train.name, "rows": len(self.train.y), "split": self.seed}

    def error(self, prediction: np.ndarray) -> float:
        return error_on(self.test, self.train.task, prediction)


def load_problem(folder: Path, name: str, max_rows: int, seed: int) -> Problem:
    """A fifth of the rows is for testing: the latest, whole groups, or a stratified sample."""
    dataset = load_dataset(folder, name)
    is_text = [dtype.kind == "O" for dtype in dataset.X.dtypes]
    n_outputs = dataset.n_classes if dataset.n_classes > 2 else 1
    cells_per_row = np.where(is_text, CELLS_PER_TEXT_COLUMN, 1).sum() * n_outputs
    share = np.clip(MOST_CELLS_PER_ROW / cells_per_row, LEAST_SHARE_OF_ROWS, 1)
    dataset = dataset.capped(round(share * max_rows))
    *fitted, test = dataset.split_indices(seed)
    return Problem(dataset.take(np.sort(np.concatenate(fitted))), dataset.rows(test), seed)


def add_options(parser: argparse.ArgumentParser, datasets: str = "all") -> None:
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument(
        "--datasets", nargs="+", default=[datasets], help="names, all, development or held-back"
    )
    parser.add_argument("--every", type=int, default=1, metavar="N", help="use every Nth of them")
    parser.add_argument("--max-rows", type=int, default=6000, help="larger datasets are sampled")
    parser.add_argument("--splits", type=int, default=1)
    parser.add_argument("--records", type=Path, help="keep finished fits here, to continue later")


def chosen_names(options: argparse.Namespace) -> list[str]:
    names, held_back = all_names(options.data), held_back_names(options.data)
    development = [name for name in names if name not in held_back]
    lists = {"all": names, "development": development, "held-back": held_back}
    chosen = [name for given in options.datasets for name in lists.get(given, [given])]
    if unknown := [name for name in chosen if name not in names]:
        raise SystemExit(f"No dataset is called {unknown[0]!r}.")
    return chosen[:: options.every]
