"""A study's wins against one model, on the development tables and on those that are held back."""

import argparse
from pathlib import Path

import pandas as pd

from benchmarks.datasets import held_back_names
from benchmarks.tables import markdown


def wins(gains: pd.Series) -> str:
    return f"{(gains > 0).sum()} of {len(gains)}, {gains.median():+.1%}" if len(gains) else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path, help="the folder of headline.toml or best.toml")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--against", default="CatBoost")
    options = parser.parse_args()

    runs = pd.read_json(options.study / "runs.jsonl", lines=True)
    errors, seconds = (
        runs.pivot_table(name, index="dataset", columns="model")
        for name in ("score", "fit_seconds")
    )
    is_held = errors.index.isin(held_back_names(options.data))
    rows = []
    for model in errors.columns.drop(options.against):
        gains = 1 - errors[model] / errors[options.against]
        times = seconds[model] / seconds[options.against]
        worst = ", ".join(f"{name} {gain:+.1%}" for name, gain in gains.nsmallest(3).items())
        cells = map(wins, (gains, gains[~is_held], gains[is_held]))
        rows.append([model, *cells, worst, f"{times.median():.2f}, at most {times.max():.1f}"])
    print(markdown(["Model", "All", "Development", "Held back", "Worst", "Time"], rows))


if __name__ == "__main__":
    main()
