"""Time whole fits beside the official package, at the same network, rows and epochs."""

import argparse
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.datasets import Split, error_on, generated, load_dataset
from benchmarks.machine import describe
from benchmarks.official import OfficialTabM
from benchmarks.records import recorded
from benchmarks.tables import markdown
from tabmkit import TabMClassifier, TabMRegressor
from tabmkit.backends.torch.devices import has_fast_bfloat16


@dataclass(frozen=True)
class Case:
    dataset: str
    steps: int  # per epoch, which sets how many rows are used; the wide tables are slow
    settings: dict = field(default_factory=dict)
    compiled: bool = False  # also time the official model with torch.compile


CASES = {
    "narrow": Case("california", 8, compiled=True),
    "narrow, own batches": Case("california", 8, {"share_batches": False}),
    "narrow, mini": Case("california", 8, {"variant": "mini"}),
    "narrow, mini, own batches": Case("california", 8, {"variant": "mini", "share_batches": False}),
    "wide numeric": Case("otto", 4),
    "wide binary": Case("mercedes", 4),
    "high cardinality": Case("amazon_employee", 4),
}


def load_case(folder: Path, case: Case, scale: int) -> tuple[str, Split]:
    n_rows = int(scale * case.steps * case.settings.get("batch_size", 256) / 0.64)
    dataset = load_dataset(folder, case.dataset).capped(n_rows)
    return dataset.task, dataset.split(seed=0)


def time_official(task: str, split: Split, settings: dict, **how) -> dict:
    started = time.perf_counter()
    model = OfficialTabM(task, **settings, **how).fit(split.train, split.validation)
    seconds = time.perf_counter() - started
    # Compiling happens in the first epoch. Counting it would flatter us on a short fit.
    first, *later = model.epoch_seconds
    warm_up = max(first - np.mean(later), 0) if model.compile else 0
    model.network = model.model
    error = error_on(split.test, task, model.predict(split.test.X))
    return {"seconds": seconds - warm_up, "warm_up": warm_up, "error": error}


def time_ours(task: str, split: Split, settings: dict, **how) -> dict:
    estimator = TabMRegressor if task == "regression" else TabMClassifier
    model = estimator(**{"preset": "paper", "random_state": 0} | settings | how)
    started = time.perf_counter()
    model.fit(*split.train, X_val=split.validation.X, y_val=split.validation.y)
    seconds = time.perf_counter() - started
    predict = model.predict if task == "regression" else model.predict_proba
    error = error_on(split.test, task, predict(split.test.X))
    return {"seconds": seconds, "error": error}


def compare(name: str, case: Case, arguments: argparse.Namespace) -> list[list[str]]:
    task, split = load_case(arguments.data, case, arguments.scale)
    settings = {"share_batches": True, "patience": 0, "device": "cpu"} | case.settings
    settings["max_epochs"] = arguments.epochs
    settings["metric"] = "rmse" if task == "regression" else "log_loss"
    bf16 = has_fast_bfloat16(torch.device("cpu"))
    contenders = {
        "float32": partial(time_ours, precision="float32"),
        "example loop": time_official,
    }
    if bf16:
        contenders["bf16"] = partial(time_ours, precision="bfloat16")
    if case.compiled:
        contenders["compile"] = partial(time_official, compile=True, autocast=bf16)
    if case.compiled and bf16:
        contenders["autocast"] = partial(time_official, autocast=True)
    # They take turns, so that a busy spell of the machine slows all of them.
    runs = pd.DataFrame(
        recorded(
            arguments.records,
            {"case": name, "device": "cpu", "run": label, "seed": seed},
            partial(fit, task, split, settings | {"random_state": seed}),
        )
        for seed in range(arguments.seeds)
        for label, fit in contenders.items()
    ).groupby("run")
    seconds = runs.seconds.median()
    errors = runs.error.agg(lambda error: f"{error.mean():.3f} ± {error.std():.3f}")
    ours = [label for label in ("float32", "bf16") if label in contenders]
    pairs = [(precision, "example loop", "example loop") for precision in ours]
    if case.compiled:
        pairs.append((ours[-1], "best setting", seconds.drop(ours).idxmin()))
    return [
        [
            f"{name} ({case.dataset})",
            f"{precision} against {peer_name}",
            f"{seconds[precision]:.2f}",
            f"{seconds[peer]:.2f}",
            f"{seconds[peer] / seconds[precision]:.1f}x",
            errors[precision],
            errors[peer],
        ]
        for precision, peer_name, peer in pairs
    ]


def plot(rows: list[list[str]], path: Path) -> None:
    from matplotlib.figure import Figure

    table = pd.DataFrame([row[:5] for row in rows], columns=["case", "what", "s", "peer", "speed"])
    table = table[table.what.str.endswith("example loop")]
    speeds = table.assign(what=table.what.str.split().str[0], speed=table.speed.str[:-1].map(float))
    cases = list(speeds.case.unique())
    figure = Figure(figsize=(7.5, 0.42 * len(cases) + 1), layout="constrained")
    axes = figure.subplots()
    precisions = sorted(speeds.what.unique())
    height = 0.75 / len(precisions)
    for at, (precision, colour) in enumerate(zip(precisions, ("#2a6fb0", "#a9c4de"), strict=False)):
        shown = speeds[speeds.what == precision]
        places = shown.case.map(cases.index) + (at - (len(precisions) - 1) / 2) * height
        bars = axes.barh(places, shown.speed, height, color=colour, label=precision)
        axes.bar_label(bars, fmt="%.1fx", padding=3, fontsize=9)
    axes.set_yticks(range(len(cases)), cases)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.legend(frameon=False, loc="upper right")
    axes.set_xlabel("Speed of a whole fit (the official package's example = 1)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--epochs", type=int, default=5, help="at least 2")
    parser.add_argument("--seeds", type=int, default=3, help="fits of each contender")
    parser.add_argument("--scale", type=int, default=1, help="multiplies every case's rows")
    parser.add_argument("--records", type=Path, help="keep finished runs here, to continue later")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()

    # Both sides first pay for their imports and thread pools outside the clock.
    tiny = generated(400, 6).split(seed=0)
    for function in (time_ours, time_official):
        function("regression", tiny, {"max_epochs": 2, "k": 2, "device": "cpu"})
    rows = [row for item in CASES.items() for row in compare(*item, arguments)]

    header = ["Table", "Comparison", "tabmkit, s", "Official, s", "Speed", "Error", "Its error"]
    print(describe("tabm"), markdown(header, rows), sep="\n\n", end="\n\n")
    if not has_fast_bfloat16(torch.device("cpu")):
        print("\nNot measured: bf16, which is slower than float32 on this processor.")
    if arguments.plot:
        plot(rows, arguments.plot)


if __name__ == "__main__":
    main()
