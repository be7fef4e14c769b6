"""`update` after a tenth more rows, beside a fresh fit: test error and CPU time on one thread.

The target is an error within 2% of the fresh fit's, given all rows or only the new ones. The exit
status is 1 if a table misses it.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.datasets import error_on, load_dataset
from benchmarks.machine import describe
from tabmkit import TabMClassifier, TabMRegressor

TARGET_ERROR = 1.02
TABLES = ("california", "churn", "house_sales", "amazon_employee")


def timed(call, *arguments):
    started = time.process_time()
    return call(*arguments), time.process_time() - started


def measure(folder: Path, name: str, max_rows: int, preset: str, seed: int) -> list[float]:
    """The fresh fit's error, and as ratios to that fit: the old model's error, an update's error
    and time with all rows, and the same with only the new ones."""
    dataset = load_dataset(folder, name)
    train, _, test = dataset.split(seed)
    rows = np.random.default_rng(seed).permutation(len(train.y))[:max_rows]
    X, y, n_old = train.X.iloc[rows], train.y[rows], round(len(rows) / 1.1)
    is_regression = dataset.task == "regression"
    kind = TabMRegressor if is_regression else TabMClassifier

    def error(model) -> float:
        y_pred = model.predict(test.X) if is_regression else model.predict_proba(test.X)
        return error_on(test, dataset.task, y_pred)

    old = kind(preset=preset, n_jobs=1, random_state=seed).fit(X[:n_old], y[:n_old])
    fresh, seconds = timed(kind(preset=preset, n_jobs=1, random_state=seed).fit, X, y)
    figures = [reference := error(fresh), error(old) / reference]
    for given in (slice(None), slice(n_old, None)):
        newer, own_seconds = timed(old.update, X[given], y[given])
        figures += [error(newer) / reference, own_seconds / seconds]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds index.csv and its tables")
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--max-rows", type=int, default=8800)
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print(describe())
    print("| Table | Fresh error | Old model | All rows | Time | New rows only | Time |")
    is_missed = False
    for name in args.tables:
        fresh, *ratios = measure(args.folder, name, args.max_rows, args.preset, args.seed)
        print(f"| {name} | {fresh:.4g} |", " | ".join(f"{r:.3f}" for r in ratios), "|", flush=True)
        is_missed |= max(ratios[1], ratios[3]) > TARGET_ERROR
    sys.exit(int(is_missed))


if __name__ == "__main__":
    main()
