"""Test error and fit time of the presets beside CatBoost, LightGBM and the official TabM."""

import argparse
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks import contenders
from benchmarks.datasets import dataset_names, held_back_names, load_dataset
from benchmarks.machine import describe
from benchmarks.records import recorded
from benchmarks.tables import markdown

MODELS = ["catboost", "lightgbm", "fast", "default", "best", "paper", "official"]
# The paper's network takes minutes on even these.
SLOW_SUBSET = ["blood_transfusion", "credit_g", "churn"]
COMPARISONS = [
    ("fast", "lightgbm"),
    ("fast", "catboost"),
    ("default", "catboost"),
    ("default", "paper"),
    ("default", "official"),
    ("best", "catboost"),
    ("best", "default"),
]


def run(arguments: argparse.Namespace, name: str, model: str, seed: int) -> dict:
    warnings.simplefilter("ignore")
    time_limit = arguments.time_limit if model == "best" else None
    fit = getattr(contenders, f"fit_{model}", None)
    fit = fit or partial(contenders.fit_tabmkit, preset=model, time_limit=time_limit)

    def measure() -> dict:
        dataset = load_dataset(arguments.data, name).capped(arguments.max_rows)
        return contenders.measure(fit, dataset.task, dataset.split(seed), seed, arguments.threads)

    key = {"dataset": name, "model": model, "split": seed, "time_limit": time_limit}
    key |= {"max_rows": arguments.max_rows, "threads": arguments.threads}
    return recorded(arguments.records, key, measure)


def against(results: pd.DataFrame, model: str, peer: str) -> pd.DataFrame:
    """By dataset, over the splits that both ran: the percent of error removed, the time ratio."""
    own, other = (results[results.model == name] for name in (model, peer))
    means = own.merge(other, on=["dataset", "split"]).groupby("dataset").mean(numeric_only=True)
    gain = 100 * (1 - means.error_x / means.error_y)
    return pd.DataFrame({"gain": gain, "time": means.seconds_x / means.seconds_y})


def summary_table(results: pd.DataFrame, held_back: list[str]) -> str:
    def wins(both: pd.DataFrame) -> str:
        return f"{(both.gain > 0).sum()} of {len(both)}, {both.gain.median():+.1f}%"

    rows = []
    for model, peer in COMPARISONS:
        if len(both := against(results, model, peer)):
            is_held = both.index.isin(held_back)
            groups = map(wins, (both, both[~is_held], both[is_held]))
            worst, time = f"{both.gain.min():+.1f}%", f"{both.time.median():.2g}x"
            rows.append([model, peer, *groups, worst, time])
    return markdown(["Preset", "Against", "All", "Development", "Held back", "Worst", "Time"], rows)


def dataset_table(results: pd.DataFrame, held_back: list[str]) -> str:
    models = [model for model in MODELS[1:5] if model in set(results.model)]
    compared = [against(results, model, "catboost") for model in models]
    base = results[results.model == "catboost"].groupby("dataset")[["error", "seconds"]].mean()
    rows = [
        [
            name + (" *" if name in held_back else ""),
            f"{error:,.0f}" if error >= 1000 else f"{error:.4g}",
            f"{seconds:.1f}",
            *(f"{both.gain[name]:+.1f}% ({both.time[name]:.2g}x)" for both in compared),
        ]
        for name, error, seconds in base.itertuples()
    ]
    return markdown(["Dataset", "CatBoost's error", "Its seconds", *models], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--max-rows", type=int, help="a random sample of larger datasets")
    parser.add_argument("--splits", type=int, default=2)
    parser.add_argument("--slow-splits", type=int, default=1, help="for best, paper and official")
    parser.add_argument("--time-limit", type=float, default=60, help="seconds for best")
    parser.add_argument("--threads", type=int, default=1, help="per fit; fits run side by side")
    parser.add_argument("--records", type=Path, help="keep finished runs here, to continue later")
    arguments = parser.parse_args()

    runs = [
        (name, model, seed)
        for model in arguments.models
        for name in (SLOW_SUBSET if model in MODELS[5:] else dataset_names(arguments.data))
        for seed in range(arguments.slow_splits if model in MODELS[4:] else arguments.splits)
    ]
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(arguments.threads)
    workers = max(1, os.cpu_count() // arguments.threads)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        results = pd.DataFrame(pool.map(partial(run, arguments), *zip(*runs, strict=True)))
    held_back = held_back_names(arguments.data)
    tables = summary_table(results, held_back), dataset_table(results, held_back)
    print(describe("catboost", "lightgbm", "tabm"), *tables, sep="\n\n")


if __name__ == "__main__":
    main()
