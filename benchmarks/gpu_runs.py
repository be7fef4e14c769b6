"""What `gpu.py` measures. Without a GPU, each runs on the CPU with a tiny table."""

import os
import tempfile
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.boosters import fit_catboost, fit_stopped_xgboost
from benchmarks.contenders import fit_tabmkit, measure
from benchmarks.datasets import error_on, generated
from benchmarks.large import load_problem
from benchmarks.problems import Problem
from tabmkit import TabMRegressor, load
from tabmkit.backends.choice import STEP_VARIABLE
from tabmkit.backends.torch.devices import has_fast_bfloat16
from tabmkit.threads import count_threads

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
SHRINK = 1 if HAS_GPU else 1000  # what a rehearsal divides the rows by

# The columns, and the settings that differ from the paper's network.
STEP_CASES = [(8, {"batch_size": 256}), (100, {"batch_size": 1024})]
if not HAS_GPU:
    STEP_CASES = [(8, {"batch_size": 16, "k": 2, "d_block": 8})]
STEPS_PER_EPOCH, N_EPOCHS = 100, 4
HUGE_ROWS, HUGE_COLUMNS, HUGE_FILES = 13_000_000 // SHRINK, 100, 100

FITS = {
    "tabmkit": partial(fit_tabmkit, device=DEVICE),
    "catboost": partial(fit_catboost, task_type="GPU" if HAS_GPU else "CPU"),
    "xgboost": partial(fit_stopped_xgboost, device=DEVICE),
    "tabmkit, CPU": fit_tabmkit,
}


def installed_boosters() -> list[str]:
    found = [name for name in ("catboost", "xgboost") if find_spec(name)]
    if HAS_GPU and "xgboost" in found and not import_module("xgboost").build_info()["USE_CUDA"]:
        found.remove("xgboost")  # It would train on the CPU.
    return found


def epoch_seconds(contender: str, n_columns: int, settings: dict, n_steps: int) -> list[float]:
    """Validation is one batch."""
    size = settings["batch_size"]
    train, held = (generated(n * size, n_columns, n).rows(slice(None)) for n in (n_steps, 1))
    settings = {"patience": 0, "max_epochs": N_EPOCHS, "device": DEVICE} | settings
    if contender.startswith("official"):
        from benchmarks.official import OfficialTabM

        how = {"autocast": has_fast_bfloat16(torch.device(DEVICE))}
        how["compile"] = contender.endswith("compiled") and HAS_GPU
        return OfficialTabM("regression", **settings, **how).fit(train, held).epoch_seconds
    os.environ[STEP_VARIABLE] = "plain" if contender.endswith("plain") or not HAS_GPU else ""
    model = TabMRegressor(preset="paper", share_batches=True, random_state=0, **settings)
    model.fit(*train, X_val=held.X, y_val=held.y)
    return np.diff([0, *(epoch["seconds"] for epoch in model.history_)]).tolist()


def time_step(contender: str, n_columns: int, settings: dict) -> dict:
    """The median epoch after the first, which compiles or captures."""
    seconds = epoch_seconds(contender, n_columns, settings, STEPS_PER_EPOCH)
    return {"ms": 1000 * float(np.median(seconds[1:])) / STEPS_PER_EPOCH}


def count_operations(contender: str, n_columns: int, settings: dict) -> dict:
    """The calls into PyTorch, other than for views, that one more step adds to a fit."""

    class Counter(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            counts[-1] += not function.is_view
            return function(*args, **kwargs or {})

    counts = []
    for n_steps in (4, 5):
        counts.append(0)
        with Counter():
            epoch_seconds(contender, n_columns, settings | {"max_epochs": 1}, n_steps)
    return {"count": counts[1] - counts[0]}


def generated_problem(n_rows: int) -> Problem:
    return Problem(generated(n_rows, 20), generated(n_rows // 4, 20, 1).rows(slice(None)), 0)


@cache
def warm_up(contender: str) -> float:
    """A process's first fit also loads libraries and kernels, so a tiny one comes first."""
    few = {"max_epochs": 1} if contender.startswith("tabmkit") else {"n_rounds": 10}
    fit = partial(FITS[contender], **few)
    return measure(fit, generated_problem(2000), count_threads(None))["seconds"]


def time_fit(contender: str, folder: Path | None, table: str) -> dict:
    warnings.filterwarnings("ignore", "The model ignores")
    n_rows, first = 10**6 // SHRINK, warm_up(contender)
    problem = load_problem(folder, table, n_rows) if folder else generated_problem(n_rows)
    return measure(FITS[contender], problem, count_threads(None)) | {"warm_up": first}


def time_huge_fit() -> dict:
    def write(number: int) -> Path:
        dataset = generated(HUGE_ROWS // HUGE_FILES, HUGE_COLUMNS, seed=number)
        path = Path(folder, f"{number}.parquet")
        dataset.X.assign(y=dataset.y).to_parquet(path, use_dictionary=False, compression=None)
        return path

    with tempfile.TemporaryDirectory() as folder:
        with ThreadPoolExecutor(count_threads(None)) as threads:
            paths = list(threads.map(write, range(HUGE_FILES)))
        started, path = time.perf_counter(), Path(folder, "model.tabm")
        model = TabMRegressor(device=DEVICE, random_state=0, **{} if HAS_GPU else {"max_epochs": 1})
        model.fit_files(paths, "y").save(path)
        seconds = time.perf_counter() - started
        test = generated(100_000 // SHRINK, HUGE_COLUMNS, seed=HUGE_FILES).rows(slice(None))
        return {
            "seconds": seconds,
            "error": error_on(test, "regression", load(path).predict(test.X)),
        }
