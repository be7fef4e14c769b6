"""Train the paper's tuned settings, and print our test scores beside the published ones."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import tabmkit
from benchmarks.datasets import Dataset, Split, load_dataset
from benchmarks.machine import describe
from benchmarks.official import OfficialTabM
from benchmarks.records import recorded
from benchmarks.tables import markdown
from tabmkit.objectives.metrics import METRICS

# Dataset: the paper's model, and how many seeds a CPU can afford of ours and of the official one.
CASES = {
    "churn": ("tabm", 3, 3),
    "house": ("tabm-mini", 2, 1),
    "diamond": ("tabm-ple", 1, 0),
    "adult": ("tabm-ple", 1, 0),
    "california": ("tabm-mini", 1, 0),
}
ADULT_TRAINING_ROWS = 32_561
NARROW = {"k": 8, "d_block": 128}


def paper_split(dataset: Dataset) -> Split:
    if dataset.name == "diamond":
        dataset = replace(dataset, y=dataset.y / dataset.y.std())
    if dataset.name != "adult":
        return dataset.split(seed=0)
    rest, test = np.split(np.arange(len(dataset.y)), [ADULT_TRAINING_ROWS])
    return Split(*map(dataset.rows, (*dataset.hold_out(rest, seed=0), test)))


def tuned_settings(published: pd.Series) -> dict:
    settings = {
        "variant": "mini" if "mini" in published.model else "tabm",
        "embedding": "none",
        "learning_rate": published.lr,
        "weight_decay": published.weight_decay,
        "dropout": published.dropout,
        "share_batches": bool(published.share_batches),
        "metric": published.metric,
    }
    whole_numbers = ["k", "n_blocks", "d_block", "batch_size"]
    if published.model.endswith("-ple"):
        settings["embedding"] = "piecewise"
        whole_numbers += ["n_bins", "d_embedding"]
    return settings | {name: int(published[name]) for name in whole_numbers}


def run(implementation: str, dataset: Dataset, settings: dict, seed: int) -> dict:
    train, validation, test = paper_split(dataset)
    regression = dataset.task == "regression"
    if implementation == "official":
        model = OfficialTabM(dataset.task, random_state=seed, **settings).fit(train, validation)
        prediction, best_epoch = model.predict(test.X), model.best_epoch
    else:
        estimator = tabmkit.TabMRegressor if regression else tabmkit.TabMClassifier
        model = estimator(preset="paper", random_state=seed, **settings)
        model.fit(*train, X_val=validation.X, y_val=validation.y)
        prediction = model.predict(test.X)[:, None] if regression else model.predict_proba(test.X)
        best_epoch = model.fit_report_["best_epoch"]
    y_true = test.y[:, None] if regression else test.y
    return {"score": METRICS[settings["metric"]](y_true, prediction), "best_epoch": best_epoch}


def summary(records: list[dict]) -> str:
    if not records:
        return ""
    scores = [record["score"] for record in records]
    spread = f" ± {np.std(scores, ddof=1):.3g}" if len(scores) > 1 else ""
    epoch = np.mean([record["best_epoch"] for record in records])
    return f"{np.mean(scores):.5g}{spread} ({epoch:.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--datasets", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--only", choices=["tabmkit", "official"])
    parser.add_argument("--seeds", type=int, help="in place of each case's own number")
    parser.add_argument("--narrow", action="store_true", help="a cheap network, for many seeds")
    parser.add_argument("--records", type=Path, default=Path("build/paper_scores.jsonl"))
    arguments = parser.parse_args()
    tuned = pd.read_csv(arguments.data.parent / "reference" / "tabm_tuned.csv")

    rows = []
    for name in arguments.datasets:
        model, *seed_counts = CASES[name]
        published = tuned[(tuned.dataset == name) & (tuned.model == model)].iloc[0]
        dataset, settings = load_dataset(arguments.data, name), tuned_settings(published)
        if arguments.narrow:
            settings |= NARROW
        key = {"dataset": name, "narrow": arguments.narrow}
        mean, std, epoch = published[["test_mean", "test_std", "best_epoch_mean"]]
        row = [name, model, published.metric, f"{mean:.5g} ± {std:.3g} ({epoch:.0f})"]
        for implementation, n_seeds in zip(("tabmkit", "official"), seed_counts, strict=True):
            records = [
                recorded(
                    arguments.records,
                    key | {"implementation": implementation, "seed": seed},
                    partial(run, implementation, dataset, settings, seed),
                )
                for seed in range(arguments.seeds or n_seeds)
                if arguments.only in (None, implementation)
            ]
            row.append(summary(records))
        rows.append(row)
    print(describe("tabm"), "Test score (best epoch)", sep="\n\n", end="\n\n")
    print(markdown(["Dataset", "Model", "Metric", "Published", "tabmkit", "Official"], rows))


if __name__ == "__main__":
    main()
