"""How quick, faithful and stable the reasons of `explain` are. The exit status is 1 on a miss.

Time is processor time on one thread, for 10,000 rows of the first table, over that of CatBoost's
ShapValues. A row's main reason is its largest effect. It is compared with the main reason from
Shapley values that are sampled against the real training rows, through whole predictions, and
with that from a model of another seed.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.boosters import tree_encoder
from benchmarks.machine import describe
from benchmarks.problems import Problem, load_problem
from tabmkit import Predictor, TabMClassifier, TabMRegressor
from tabmkit.diagnostics.page.reasons import swapped

DATASETS = ["telco_churn", "adult", "california", "churn", "credit_g", "wine_quality"]
MOST_TIME, LEAST_AGREEMENT = 1.0, {"Shapley": 0.9, "another seed": 0.85}
MAX_ROWS, TIMED_ROWS, SEED_ROWS, SHAPLEY_ROWS, N_ORDERS = 7500, 10_000, 500, 100, 512


def seconds(call, *arguments, **keywords) -> float:
    started = time.process_time()
    call(*arguments, **keywords)
    return time.process_time() - started


def catboost_seconds(problem: Problem, rows: pd.DataFrame, folder: Path) -> float:
    from catboost import CatBoostClassifier, CatBoostRegressor, Pool

    train, encode = problem.train, tree_encoder(problem.train.X)
    X, path = encode(train.X), folder / f"{train.name}.cbm"
    categories = list(X.select_dtypes("category"))
    kind = CatBoostClassifier if train.n_classes else CatBoostRegressor
    model = kind(thread_count=1, verbose=0, allow_writing_files=False)
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        model.fit(X, train.y, cat_features=categories).save_model(path)
    pool = Pool(encode(rows), cat_features=categories)
    explain = model.load_model(path).get_feature_importance
    return seconds(explain, pool, type="ShapValues", thread_count=1)


def shapley_values(model: Predictor, train: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """Of the last output. Each order of the columns starts from a training row of its own."""
    rng, columns = np.random.default_rng(0), model.schema.columns
    background, table = model.schema.read(train), model.schema.read(rows, warn=False)
    ranked, values = model.average_output(background)[:, -1].argsort(), np.zeros(rows.shape)
    orders = (rng.permutation(len(columns)) for _ in range(N_ORDERS // 2))
    for number, order in enumerate(each[::step] for each in orders for step in (1, -1)):
        shares = (number + rng.random(len(table))) / N_ORDERS  # evenly over the predictions
        mixed = background.take(ranked[(shares * len(ranked)).astype(int)])
        before = model.average_output(mixed)[:, -1]
        for at in order:
            after = model.average_output(mixed := swapped(mixed, columns[at], table))[:, -1]
            values[:, at] += (after - before) / N_ORDERS
            before = after
    return values


def agreement(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.mean(np.abs(first).argmax(axis=1) == np.abs(second).argmax(axis=1)))


def compare(problem: Problem, model: Predictor, other: Predictor) -> dict[str, float]:
    rows = problem.test.X[:SEED_ROWS]
    output = None if model.target.classes is None else model.target.classes[-1]
    quick = model.explain(rows, output).values
    reference = shapley_values(model, problem.train.X, rows[:SHAPLEY_ROWS])
    sampled = model.shap_values(rows[:SHAPLEY_ROWS], progress=False)[0]
    sampled, size = sampled.reshape(*reference.shape, -1)[..., -1], np.linalg.norm(reference)
    return {
        "another seed": agreement(quick, other.explain(rows, output).values),
        "Shapley": agreement(quick[:SHAPLEY_ROWS], reference),
        "error": np.linalg.norm(quick[:SHAPLEY_ROWS] - reference) / size,
        "shap_values: Shapley": agreement(sampled, reference),
        "shap_values: error": np.linalg.norm(sampled - reference) / size,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--datasets", nargs="+", default=DATASETS)
    parser.add_argument("--fits", type=Path, required=True, help="a folder for CatBoost's fits")
    options, found, ratio = parser.parse_args(), {}, 0.0
    print(describe("catboost"))
    for name in options.datasets:
        train = (problem := load_problem(options.data, name, MAX_ROWS, 0)).train
        kind = TabMClassifier if train.n_classes else TabMRegressor
        model, other = (
            kind(n_jobs=1, random_state=seed).fit(train.X, train.y).predictor_ for seed in (0, 1)
        )
        if not found:
            rows = problem.test.X.sample(TIMED_ROWS, replace=True, random_state=0)
            ours, peer = seconds(model.explain, rows), catboost_seconds(problem, rows, options.fits)
            sampled = seconds(model.shap_values, rows[:SHAPLEY_ROWS], progress=False)
            print(f"{name}: {ours:.2f} s, or {(ratio := ours / peer):.2f} of CatBoost's time.")
            print(f"shap_values takes {sampled / SHAPLEY_ROWS * TIMED_ROWS / peer:.0f} times its.")
        found[name] = compare(problem, model, other)
    table = pd.DataFrame(found).T
    table.loc["median"] = medians = table.median()
    print(table.round(3).to_string(), f"\nTargets: {MOST_TIME} of the time; {LEAST_AGREEMENT}")
    is_met = all(medians[name] >= least for name, least in LEAST_AGREEMENT.items())
    sys.exit(int(ratio > MOST_TIME or not is_met))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
