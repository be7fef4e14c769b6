"""An ablation of the recipe: how much the error grows without each of its parts.

It uses the development datasets only.
"""

import argparse
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import pandas as pd

from benchmarks.contenders import fit_tabmkit, measure
from benchmarks.datasets import held_back_names
from benchmarks.machine import describe
from benchmarks.problems import Problem, add_options, chosen_names, load_problem
from benchmarks.records import recorded
from benchmarks.tables import markdown


@dataclass(frozen=True)
class Ablation:
    changes: dict  # `refit` is given to the estimator, since other settings follow from it
    applies: Callable[[Problem], bool] = lambda problem: True
    preset: str | None = None  # None: the one chosen on the command line
    n_noisy: int = 0  # columns of noise, added with and without the change


def has_large_categories(problem: Problem) -> bool:
    others = problem.train.X.select_dtypes(exclude=["number", "datetime", "datetimetz"])
    return bool((others.nunique() >= 32).any())


def has_missing_values(problem: Problem) -> bool:
    return bool((problem.train.X.isna().mean() >= 0.05).any())


ABLATIONS = {
    "No refit": Ablation({"refit": False}),
    "AdamW for Muon": Ablation({"optimizer": "adamw"}),
    "No running average of the weights": Ablation({"average_steps": 0}),
    "Shared batches": Ablation({"share_batches": True}),
    "Weight decay 0.01, and none on the bins": Ablation({"weight_decay": 0.01, "bin_decay": 0}),
    "The quantile transform for the robust one": Ablation({"numerical_transform": "quantile"}),
    "Three blocks for two": Ablation({"n_blocks": 3}),
    "Dropout 0.1": Ablation({"dropout": 0.1}),
    "No counts and target means": Ablation({"statistics_from": 0}, has_large_categories),
    "No statistics of exact values": Ablation({"value_statistics": False}),
    "No contrasts": Ablation({"max_contrasts": 0}),
    "No weighting by relevance": Ablation({"relevance_from": 0}),
    "No selection of columns": Ablation({"selects_columns": False}),
    "The same, with 50 columns of noise added": Ablation({"selects_columns": False}, n_noisy=50),
    "No pairs of categories": Ablation({"max_pairs": 0}, has_large_categories),
    "No missing-value flags": Ablation({"missing_flags": False}, has_missing_values),
    "One network for the bag": Ablation({"n_bags": 1, "cross_validate": False}, preset="default"),
    "A bag of one kind of network": Ablation({"variations": []}, preset="default"),
}


def with_noise(problem: Problem, n_columns: int) -> Problem:
    rng, (train, test) = np.random.default_rng(0), (problem.train, problem.test)

    def widened(X: pd.DataFrame) -> pd.DataFrame:
        return X.join(pd.DataFrame(rng.normal(size=(len(X), n_columns))).add_prefix("noise"))

    train = replace(train, name=f"{train.name}+{n_columns}", X=widened(train.X))
    return Problem(train, test._replace(X=widened(test.X)), problem.seed)


def error(options: argparse.Namespace, problem: Problem, preset: str, changes: dict) -> float:
    key = problem.key | {"preset": preset, "changes": changes}
    fit = partial(fit_tabmkit, preset=preset, changes=changes, refit=changes.get("refit"))
    return recorded(options.records, key, partial(measure, fit, problem, 1))["error"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser, datasets="development")
    parser.add_argument("--preset", choices=["fast", "default"], default="fast")
    parser.add_argument("--only", nargs="+", metavar="SETTING", help="such as refit or dropout")
    options = parser.parse_args()
    settings = sorted({name for ablation in ABLATIONS.values() for name in ablation.changes})
    if not set(options.only or ()) <= set(settings):
        parser.error(f"--only takes: {', '.join(settings)}")
    warnings.simplefilter("ignore")
    names = chosen_names(options)
    if set(names) & set(held_back_names(options.data)):
        parser.error("no setting is chosen on the datasets that are held back")
    load = cache(partial(load_problem, options.data, max_rows=options.max_rows))

    @cache
    def posed(name: str, seed: int, n_noisy: int) -> Problem:
        return with_noise(load(name, seed=seed), n_noisy) if n_noisy else load(name, seed=seed)

    @cache
    def unchanged(name: str, seed: int, n_noisy: int, preset: str) -> float:
        return error(options, posed(name, seed, n_noisy), preset, {})

    def percent_added(name: str, ablation: Ablation) -> float:
        cases = [(name, seed, ablation.n_noisy) for seed in range(options.splits)]
        preset = ablation.preset or options.preset
        changed = sum(error(options, posed(*case), preset, ablation.changes) for case in cases)
        return 100 * (changed / sum(unchanged(*case, preset) for case in cases) - 1)

    rows = []
    for label, ablation in ABLATIONS.items():
        if options.only and ablation.changes.keys().isdisjoint(options.only):
            continue
        applicable = [name for name in names if ablation.applies(load(name, seed=0))]
        added = np.array([percent_added(name, ablation) for name in applicable])
        if len(added := added[added != 0]):
            counts = f"{(added > 0).sum()} / {(added < 0).sum()}"
            spread = f"{added.min():+.1f}% to {added.max():+.1f}%"
            rows.append([label, counts, f"{np.median(added):+.1f}%", spread])
    header = ["Change", "Datasets worse / better", "Median error added", "Range"]
    print(describe(), markdown(header, rows), sep="\n\n")


if __name__ == "__main__":
    main()
