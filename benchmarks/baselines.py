"""Every baseline with its defaults on churn and california, beside the published tuned score.

Models that fall behind are run again at a size that one core can train for longer.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pandas as pd

from benchmarks.datasets import Dataset, load_dataset
from benchmarks.machine import describe
from benchmarks.records import recorded
from benchmarks.tables import markdown
from tabmkit.baselines import list_baselines, make_baseline
from tabmkit.objectives.metrics import METRICS

# Dataset: its metric, and the CPU seconds after which a costly model is stopped.
DATASETS = {"churn": ("accuracy", 15), "california": ("rmse", 40)}
SECOND_LOOK_SECONDS = 60
PUBLISHED_AS = {"dcnv2": "dcn2"}

NARROW_TOKENS = {"d_token": 32, "n_heads": 4, "attention_dropout": 0.0, "learning_rate": 1e-3}
NARROW_TABR = {"d_block": 64, "context_size": 32, "dropout": 0.0, "learning_rate": 2e-3}
NARROW_NCA = {"d_key": 32, "n_blocks": 1, "d_block": 128, "sample_rate": 0.2}
NARROW_TABM = {"k": 8, "d_block": 128}
# The costly models, and the settings of their second look.
COSTLY = {
    "ft-transformer": NARROW_TOKENS,
    "saint": {"d_token": 8, "ffn_dropout": 0.0, "context_size": 64, "learning_rate": 1e-3},
    "t2g-former": NARROW_TOKENS,
    "excelformer": NARROW_TOKENS,
    "trompt": {"n_blocks": 3, "n_prompts": 8, "d_token": 32, "learning_rate": 3e-3},
    "tabr": NARROW_TABR,
    "tabr-plr": NARROW_TABR | {"n_frequencies": 16, "d_embedding": 8},
    "modernnca": NARROW_NCA,
    "modernnca-plr": NARROW_NCA | {"n_frequencies": 16, "d_embedding": 8},
    **{name: NARROW_TABM for name in list_baselines() if name.split("-")[0] == "tabm"},
    "tabmkit-paper": NARROW_TABM,
    "tabmkit-best": {},
}


def run(name: str, dataset: Dataset, settings: dict, seconds: float | None) -> dict:
    train, validation, test = dataset.split(seed=0)
    metric, _ = DATASETS[dataset.name]
    common = {"metric": metric, "time_limit": seconds, "n_jobs": 1, "device": "cpu"}
    model = make_baseline(name, dataset.task, random_state=0, **common, **settings)
    started = time.process_time()
    # The limit counts this process's own time, so a busy machine gives the same table.
    with patch("time.monotonic", time.process_time):
        model.fit(*train, X_val=validation.X, y_val=validation.y)
    fit_seconds = time.process_time() - started
    if dataset.task == "regression":
        score = METRICS[metric](test.y[:, None], model.predict(test.X)[:, None])
    else:
        score = METRICS[metric](test.y, model.predict_proba(test.X))
    return {
        "score": score,
        "seconds": fit_seconds,
        "n_parameters": model.fit_report_.get("n_parameters"),
        "report": {
            key: model.fit_report_.get(key) for key in ("stopped_by", "n_epochs", "n_steps")
        },
        "curve": [epoch["validation_score"] for epoch in model.history_],
    }


def is_behind(record: dict, published: float | None) -> bool:
    if published is None:
        return False
    if DATASETS[record["dataset"]][0] == "accuracy":
        return record["score"] < published - 0.02
    return record["score"] > 1.1 * published


def cells(record: dict, published: float | None) -> list[str]:
    score, seconds = f"{record['score']:.3f}", f"{record['seconds']:.1f}"
    if record["report"]["stopped_by"] == "time_limit":
        seconds += f" (cap, epoch {record['report']['n_epochs']})"
    return [
        f"**{score}**" if is_behind(record, published) else score,
        "" if published is None else f"{published:.3f}",
        seconds,
        "" if record["n_parameters"] is None else f"{record['n_parameters']:,}",
    ]


def trend(record: dict) -> str:
    """The validation score at the start, halfway and at the end."""
    curve = record["curve"]
    return " → ".join(f"{curve[i]:.3f}" for i in sorted({0, len(curve) // 2, len(curve) - 1}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--models", nargs="+", default=list_baselines())
    parser.add_argument("--no-cap", action="store_true", help="train every model to its end")
    parser.add_argument("--records", type=Path, default=Path("build/baselines.jsonl"))
    arguments = parser.parse_args()
    results = pd.read_csv(arguments.data.parent / "reference" / "tabm_results.csv")
    scores = results.set_index(["dataset", "model"])["single_mean"].dropna()
    datasets = {name: load_dataset(arguments.data, name) for name in DATASETS}

    def measure(
        model: str, name: str, settings: dict, cap: int | None
    ) -> tuple[dict, float | None]:
        cap = None if arguments.no_cap else cap
        key = {"model": model, "dataset": name, "settings": settings, "cap": cap}
        record = recorded(
            arguments.records, key, partial(run, model, datasets[name], settings, cap)
        )
        return record, scores.get((name, PUBLISHED_AS.get(model, model)))

    rows, behind = [], []
    for model in arguments.models:
        rows.append([model])
        for name, (_, cap) in DATASETS.items():
            record, published = measure(model, name, {}, cap if model in COSTLY else None)
            rows[-1] += cells(record, published)
            if is_behind(record, published):
                behind.append(record)
    rest = ["Published", "CPU s", "Parameters"]
    print(describe("scikit-learn", "xgboost-cpu", "lightgbm", "catboost"), end="\n\n")
    print(markdown(["Model", "churn", *rest, "california", *rest], rows), end="\n\n", flush=True)

    rows = []
    for record in behind:
        model, name = record["model"], record["dataset"]
        if COSTLY.get(model):
            again = measure(model, name, COSTLY[model], SECOND_LOOK_SECONDS)
            rows.append([model, name, trend(record), *cells(*again)])
    print(markdown(["Model", "Dataset", "Validation with defaults", "Smaller", *rest], rows))


if __name__ == "__main__":
    main()
