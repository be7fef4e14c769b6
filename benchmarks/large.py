"""Test error and processor time on large tables, beside CatBoost and an early-stopped LightGBM."""

import argparse
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.boosters import fit_catboost, fit_stopped_lightgbm
from benchmarks.contenders import fit_tabmkit, measure
from benchmarks.machine import describe
from benchmarks.problems import Problem
from benchmarks.records import recorded
from benchmarks.tables import markdown
from tabmkit.study.datasets.sources import TASKS, Source

FITS = {
    "catboost": fit_catboost,
    "lightgbm": fit_stopped_lightgbm,
    "fast": partial(fit_tabmkit, preset="fast"),
    "default": fit_tabmkit,
}


def load_problem(folder: Path, name: str, max_rows: int, seed: int = 0) -> Problem:
    """A random `max_rows` rows, of which the latest fifth, or a random one, is for testing."""
    row = pd.read_csv(folder / "index.csv", index_col="name").loc[name]
    time_column = None if pd.isna(row["time"]) else row["time"]
    given = {"target": row["target"], "task": TASKS[row["task"]], "time_column": time_column}
    dataset = Source(name, file=folder / f"{name}.parquet", **given).load()
    rows = np.random.default_rng(seed).permutation(len(dataset.y))[:max_rows]
    dataset = dataset.take(np.sort(rows))
    *fitted, test = dataset.split_indices(seed)
    return Problem(dataset.take(np.sort(np.concatenate(fitted))), dataset.rows(test), seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--datasets", nargs="+")
    parser.add_argument("--models", nargs="+", default=[*FITS], choices=[*FITS])
    parser.add_argument("--max-rows", type=int, default=125_000)
    parser.add_argument("--records", type=Path, help="keep finished fits here, to continue later")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    records = []
    for name in options.datasets or pd.read_csv(options.data / "index.csv")["name"]:
        problem = load_problem(options.data, name, options.max_rows)
        for model in options.models:
            run = partial(measure, FITS[model], problem, 1)
            records.append(recorded(options.records, problem.key | {"model": model}, run))

    table = pd.DataFrame(records).pivot(index="dataset", columns="model")
    peer, *others = options.models
    gains = 1 - table["error"].div(table["error"][peer], axis=0)
    times = table["cpu_seconds"].div(table["cpu_seconds"][peer], axis=0)
    gains.loc["Median"], times.loc["Median"] = gains.median(), times.median()
    seconds = table["cpu_seconds"][peer].map("{:.0f} s".format)
    lines = (
        [name, seconds.get(name, "")]
        + [f"{gains.loc[name, model]:+.1%}, {times.loc[name, model]:.2f}" for model in others]
        for name in gains.index
    )
    print(f"The share of {peer}'s error removed, and the time over its time, on one thread.\n")
    print(markdown(["Table", peer, *others], lines), describe("catboost", "lightgbm"), sep="\n\n")


if __name__ == "__main__":
    main()
