"""Streaming beside fitting in memory: peak memory, rows per second and the score."""

import argparse
import multiprocessing
import resource
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

from benchmarks.datasets import error_on, generated, load_dataset
from benchmarks.machine import describe
from benchmarks.tables import markdown
from tabmkit import TabMClassifier, TabMRegressor
from tabmkit.tables import sampling
from tabmkit.training import disk_rows
from tabmkit.training.loop import Outcome, Trainer

N_COLUMNS, N_FILES = 100, 100
CAP_BYTES = 4 * 10**9
# Real tables are small, so the sample and the chunks shrink to this share of their rows.
SHRUNK_TO = 0.1
REAL = ["otto", "diamond"]
N_SEEDS = 3


def write_files(folder: Path, n_rows: int) -> list[Path]:
    paths = [folder / f"part-{number}.parquet" for number in range(N_FILES)]
    for number, path in enumerate(paths):
        dataset = generated(n_rows // N_FILES, N_COLUMNS, seed=number)
        dataset.X.assign(y=dataset.y).to_parquet(path, use_dictionary=False)
    return paths


def fit(paths: list[Path], preset: str, epochs: int, stream: bool | None) -> dict:
    """Unless `stream` decides, memory is capped and the estimator must see that for itself."""
    if stream is None:
        resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
    model = TabMRegressor(
        preset=preset, max_epochs=epochs, refit=False, device="cpu", random_state=0
    )
    training, train = [], Trainer.run

    def timed(trainer: Trainer) -> Outcome:
        started = time.perf_counter()
        outcome = train(trainer)
        training.append(time.perf_counter() - started)
        return outcome

    started = time.perf_counter()
    with mock.patch.object(Trainer, "run", timed):
        report = model.fit_files(paths, "y", stream=stream).fit_report_
    seconds = time.perf_counter() - started
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return report | {"seconds": seconds, "epoch_seconds": sum(training) / epochs, "peak": peak}


def sizes(n_rows: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        paths = write_files(Path(folder), n_rows)
        tenth, runs = paths[: N_FILES // 10], []
        for case in [
            (tenth, "fast", 2, False),
            (tenth, "fast", 2, None),
            (paths, "fast", 1, None),
            (tenth, "default", 1, None),
        ]:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                runs.append((case, pool.submit(fit, *case).result()))
    rows = [
        [
            f"{n_rows * len(files) // N_FILES:,}",
            preset,
            "streamed" if run["streamed"] else "in memory",
            epochs,
            f"{run['seconds']:.0f}",
            f"{run['seconds'] - epochs * run['epoch_seconds']:.0f}",
            f"{run['n_train_rows'] / run['epoch_seconds']:,.0f}",
            f"{run['peak'] / 1e9:.2f}",
            f"{run['validation_score']:.3f}",
        ]
        for (files, preset, epochs, _), run in runs
    ]
    header = ["Rows", "Preset", "How", "Epochs", "Seconds", "Before training", "Rows/s", "Peak GB"]
    whole, streamed, large = (run for _, run in runs[:3])
    speed = {
        key: (streamed["n_train_rows"] / streamed[key]) / (whole["n_train_rows"] / whole[key])
        for key in ("epoch_seconds", "seconds")
    }
    return (
        f"{markdown([*header, 'RMSE'], rows)}\n\n"
        f"Peak memory at ten times the rows: {large['peak'] / streamed['peak']:.2f}x. Streaming "
        f"has {speed['epoch_seconds']:.0%} of the throughput in memory during epochs, and "
        f"{speed['seconds']:.0%} over the whole fit."
    )


def real_scores(data: Path, name: str) -> list[str]:
    dataset = load_dataset(data, name)
    rest, test = map(dataset.rows, dataset.hold_out(np.arange(len(dataset.y)), seed=0))
    table = rest.X.assign(target=rest.y).sort_values("target", kind="stable")
    estimator = TabMRegressor if dataset.task == "regression" else TabMClassifier
    cells = [name]
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(sampling, "MOST_ROWS", int(SHRUNK_TO * len(table))),
        mock.patch.object(disk_rows, "CHUNK_BYTES", int(SHRUNK_TO * 4 * table.size)),
    ):
        for number, rows in enumerate(np.array_split(np.arange(len(table)), 20)):
            table.iloc[rows].to_parquet(f"{folder}/{number}.parquet", index=False)
        for stream in (False, True):
            errors = []
            for seed in range(N_SEEDS):
                model = estimator(preset="fast", device="cpu", random_state=seed)
                model.fit_files(f"{folder}/*.parquet", "target", stream=stream)
                predict = getattr(model, "predict_proba", model.predict)
                errors.append(error_on(test, dataset.task, predict(test.X)))
            cells.append(f"{np.mean(errors):.4g} ± {np.std(errors, ddof=1):.2g}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--rows", type=int, default=13_000_000, help="needs 800 bytes of disk each")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    scores = [real_scores(arguments.data, name) for name in REAL]
    print(
        describe("pyarrow"),
        markdown(["Dataset", "In memory", "Streamed"], scores),
        sep="\n\n",
        flush=True,
    )
    print(f"\n{sizes(arguments.rows)}")


if __name__ == "__main__":
    main()
