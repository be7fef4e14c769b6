"""The native core beside release 0.1.0, which trains with PyTorch and predicts with NumPy.

Each side runs in a process of its own, and they take turns. A figure is the median of the turns.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import tabmkit
from benchmarks.datasets import load_dataset
from benchmarks.machine import describe, product_rate
from benchmarks.tables import markdown
from tabmkit.backends.native.core import INSTRUCTION_SETS, core

ROOT = Path(__file__).parents[1]
RELEASE = "963197f"
# So that both sides take the same steps.
FIXED = {"patience": 0, "refit": False, "device": "cpu", "random_state": 0}
BATCH_SIZES = {"credit_g": 64, "phoneme": 128, "california": 256}
BATCH_ROWS = 8000
# The default's first network under 30,000 rows, and from there on.
DEFAULT_NETWORKS = {
    "k=4, 2x128": {},
    "k=8, 3x192": {"k": 8, "n_blocks": 3, "d_block": 192, "d_embedding": 8},
}


class Side:
    def __init__(self, source: Path, isa: str = "") -> None:
        # Without `site`, an editable installation cannot take the place of `source`.
        paths = os.pathsep.join([str(source), *sys.path[1:]])
        self.environment = os.environ | {"PYTHONPATH": paths, "TABMKIT_ISA": isa}
        self.python = (
            [sys.executable, "-S", "-P"] if source.name == RELEASE else [sys.executable, "-P"]
        )
        self.process = subprocess.Popen(
            [*self.python, ROOT / "benchmarks" / "release_worker.py"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=self.environment,
        )

    def call(self, name: str, *arguments: object) -> dict:
        pickle.dump((name, arguments), self.process.stdin)
        self.process.stdin.flush()
        return pickle.load(self.process.stdout)

    def command(self, folder: Path) -> dict:
        arguments = ["-m", "tabmkit", "fit", "train.csv", "--target", "diagnosis", "-o", "m.tabm"]
        started = time.perf_counter()
        subprocess.run(
            [*self.python, *arguments],
            cwd=folder,
            env=self.environment,
            check=True,
            capture_output=True,
        )
        return {"seconds": time.perf_counter() - started}


def in_turns(calls: list[Callable[[], dict]], n_turns: int) -> list[float]:
    turns = [[call() for call in calls] for _ in range(n_turns)]
    return np.median([[result["seconds"] for result in turn] for turn in turns], axis=0).tolist()


def operations(report: dict, n_columns: int) -> float:
    """Those of the blocks' products, counted as if dense. Muon's are not counted."""
    config = report["config"]
    d_in = n_columns * config["d_embedding"] + (config["n_blocks"] - 1) * config["d_block"]
    rows = report["n_epochs"] * (3 * report["n_train_rows"] + report["n_validation_rows"])
    return 2 * config["k"] * d_in * config["d_block"] * rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--turns", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        print(describe(), *measure(Path(name), options.data, options.turns), sep="\n\n")


def measure(folder: Path, data: Path, n_turns: int) -> list[str]:
    archive = subprocess.check_output(["git", "archive", f"--prefix={RELEASE}/", f"{RELEASE}:src"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    sets = [isa for isa in reversed(INSTRUCTION_SETS) if isa in core.instruction_sets()]
    source = Path(tabmkit.__file__).parents[1]
    release, ours = Side(folder / RELEASE), [Side(source, isa) for isa in sets]
    sides, rows = [release, *ours], []
    splits = {name: load_dataset(data, name) for name in (*BATCH_SIZES, "adult")}
    splits = {name: (dataset.task, dataset.split(seed=0)) for name, dataset in splits.items()}

    def fit(side: Side, name: str, path: Path | None = None, **settings: object) -> dict:
        task, split = splits[name]
        validation = {"X_val": split.validation.X, "y_val": split.validation.y}
        return side.call("fit", task, *split.train, validation, FIXED | settings, path)

    def compare(title: str, call: Callable[[Side], dict], sides: list[Side] = sides) -> None:
        before, *after = in_turns([partial(call, side) for side in sides], n_turns)
        cells = [f"{before / seconds:.1f}x" for seconds in after] + [""] * len(ours)
        rows.append([title, f"{1000 * before:,.{2 if before < 0.01 else 0}f}", *cells[: len(ours)]])
        print(rows[-1], file=sys.stderr)

    for side in sides:  # Imports are paid for here.
        fit(side, "credit_g", preset="fast", max_epochs=1)
    peaks = []
    for side in sides[:2]:
        fit(side, "adult", folder / "adult.tabm" if side is release else None, max_epochs=1)
        peaks.append(side.call("peak_megabytes"))

    for name, batch_size in BATCH_SIZES.items():
        n_epochs = round(200 * batch_size / len(splits[name][1].train.y))
        settings = {"preset": "fast", "n_jobs": 1, "max_epochs": n_epochs, "batch_size": batch_size}
        settings |= {"n_blocks": 3}  # as the release's "fast" has
        compare(f'"fast" on {name}, one thread', partial(fit, name=name, **settings))
    wide = {"preset": "paper", "max_epochs": 1}
    compare("k=32, 2x512 on phoneme", partial(fit, name="phoneme", **wide), sides[:2])

    for name in ("credit_g", "california"):
        fit(release, name, folder / f"{name}.tabm", max_epochs=4)
    for name in ("credit_g", "california", "adult"):
        path, X = folder / f"{name}.tabm", splits[name][1].train.X
        batch, record = X.sample(BATCH_ROWS, replace=True, random_state=0), X.iloc[0].to_dict()
        for title, *given in ((f"{BATCH_ROWS:,} rows", batch, 3), ("One record", record, 500)):
            compare(f"{title} of {name}", lambda s, a=(path, *given): s.call("predict", *a))

    subprocess.run(
        [sys.executable, ROOT / "examples" / "demo_data.py"],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    compare("`tabmkit fit` on the demo table", lambda side: side.command(folder), sides[:2])

    others = [["Peak memory of a fit on adult", f"{peaks[1]:.0f} MB, against {peaks[0]:.0f} MB"]]
    for name in ("phoneme", "california"):
        calls = [partial(fit, ours[0], name, n_jobs=n, patience=None) for n in (1, 2)]
        one, two = in_turns(calls, n_turns)
        others.append([f"The default bag on {name}, two cores over one", f"{one / two:.2f}x"])
    for title, network in DEFAULT_NETWORKS.items():
        shares = []
        for _ in range(n_turns):
            report = fit(ours[0], "california", n_jobs=1, n_bags=1, **network)
            rate = operations(report, splits["california"][1].train.X.shape[1]) / report["seconds"]
            shares.append((rate / (best := product_rate()), best))
        share, best = np.median(shares, axis=0)
        others.append(
            [f"Share of the product rate, {title}", f"{share:.0%} of {best / 1e9:.0f} GFLOP/s"]
        )
    for side in sides:
        side.process.communicate()
    return [markdown(["Job", "0.1.0, ms", *sets], rows), markdown(["", sets[0]], others)]


if __name__ == "__main__":
    main()
