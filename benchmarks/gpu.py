"""Run the GPU tests, and time each training step beside the official package, within 8 minutes.

Without a GPU this is a rehearsal on the CPU, with a small network.
"""

import argparse
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch

from benchmarks.datasets import Split, error_on, generated
from benchmarks.tables import markdown
from tabmkit import TabMRegressor
from tabmkit.backends.choice import STEP_VARIABLE
from tabmkit.backends.threads import count_threads
from tabmkit.backends.torch.devices import has_fast_bfloat16
from tabmkit.executors import open_executor

ROOT = Path(__file__).parents[1]
# The rest of the eight minutes is for this process's start and for the last worker's.
ALL_SECONDS, TEST_SECONDS = 420, 150
EAGER, COMPILED = "official, eager", "official, compiled"


@dataclass(frozen=True)
class Case:
    n_columns: int
    n_steps: int  # per epoch
    settings: dict

    def split(self) -> Split:
        n_rows = round(self.n_steps * self.settings["batch_size"] / 0.64)  # the training share
        return generated(n_rows, self.n_columns).split(seed=0)


CASES = {
    "8 columns, batch 256": Case(8, 50, {"batch_size": 256, "max_epochs": 8}),
    "100 columns, batch 1024": Case(100, 25, {"batch_size": 1024, "max_epochs": 8}),
}
REHEARSAL = {"rehearsal": Case(8, 10, {"batch_size": 64, "max_epochs": 4, "k": 4, "d_block": 32})}


@dataclass(frozen=True)
class Timing:
    epoch_seconds: list[float]
    n_steps: int  # per epoch
    error: float
    ran: str

    @property
    def step_seconds(self) -> float:
        """Without the first epoch, which compiles and records."""
        return float(np.median(self.epoch_seconds[1:])) / self.n_steps


def time_ours(case: Case, *, step: str, device: str) -> Timing:
    os.environ[STEP_VARIABLE] = step  # The process is this contender's own.
    split = case.split()
    settings = {"preset": "paper", "share_batches": True, "patience": 0} | case.settings
    model = TabMRegressor(device=device, random_state=0, **settings)
    model.fit(*split.train, X_val=split.validation.X, y_val=split.validation.y)
    seconds = np.diff([0, *(epoch["seconds"] for epoch in model.history_)])
    error = error_on(split.test, "regression", model.predict(split.test.X))
    ran = "{step}, {device}, {precision}".format(**model.fit_report_)
    return Timing(seconds.tolist(), case.n_steps, error, ran)


def time_cpu(case: Case) -> Timing:
    """What device="auto" weighs a GPU against. Few steps, since each may take seconds."""
    short = replace(case, n_steps=4, settings=case.settings | {"max_epochs": 3})
    return time_ours(short, step="auto", device="cpu")


def time_official(case: Case, *, device: str, autocast: bool, compile: bool = False) -> Timing:
    from benchmarks.official import OfficialTabM

    split, how = case.split(), {"device": device, "autocast": autocast, "compile": compile}
    model = OfficialTabM("regression", patience=0, **case.settings, **how)
    model.fit(split.train, split.validation)
    model.network = model.model  # The test rows' shape would be compiled anew.
    error = error_on(split.test, "regression", model.predict(split.test.X))
    return Timing(
        model.epoch_seconds,
        case.n_steps,
        error,
        f"{device}, {'bfloat16' if autocast else 'float32'}",
    )


def contenders(device: str) -> dict[str, tuple[Callable[[Case], Timing], float]]:
    """Each with the seconds that one case may take. Those that matter most come first."""
    autocast = has_fast_bfloat16(torch.device(device))
    official = partial(time_official, device=device, autocast=autocast)
    return {
        "plain step": (partial(time_ours, step="plain", device=device), 40),
        EAGER: (official, 40),
        COMPILED: (partial(official, compile=True), 120),
        "the CPU, on fewer rows": (time_cpu, 40),
    }


def run_tests() -> tuple[bool, str]:
    """Only the files that have GPU tests are collected, so the others' packages are not needed."""
    files = [
        p for p in ROOT.glob("tests/**/test_*.py") if "pytest.mark.gpu" in p.read_text("utf-8")
    ]
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "gpu", *files]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=TEST_SECONDS)
    except subprocess.TimeoutExpired as error:
        print((error.stdout or b"").decode(errors="replace"))
        return False, f"stopped after {TEST_SECONDS} s"
    print(done.stdout, done.stderr, flush=True)
    return not done.returncode, (done.stdout or done.stderr).strip().splitlines()[-1]


def run_contenders(
    cases: dict[str, Case], device: str, deadline: float
) -> dict[str, dict[str, Timing | str]]:
    """By case and contender: the timing, or why there is none."""
    found: dict[str, dict[str, Timing | str]] = {name: {} for name in cases}
    for label, (run, limit) in contenders(device).items():
        # A process for each, since one CUDA error spoils all later calls.
        with open_executor(n_workers=1, n_threads=count_threads(None)) as executor:
            for name, case in cases.items():
                if (seconds := min(limit, deadline - time.monotonic())) <= 0:
                    found[name][label] = "No time was left."
                    continue
                print(f"{name}: {label}", flush=True)
                result = executor.submit(run, case, time_limit=seconds).result()
                if result.status != "ok":
                    print(result.message, *getattr(result.error, "__notes__", ()), sep="\n")
                found[name][label] = result.value or result.message.partition("\n")[0]
    return found


def table(found: dict[str, dict[str, Timing | str]]) -> str:
    header = ["Table", "Contender", "Ran as", "Step, ms", "Against eager", "Against compiled"]
    rows = []
    for name, timings in found.items():
        steps = {n: t.step_seconds for n, t in timings.items() if isinstance(t, Timing)}
        for label, timing in timings.items():
            if isinstance(timing, str):
                rows.append([name, label, f"Failed. {timing}", *[""] * 5])
                continue
            own = steps[label]
            speeds = [f"{steps[n] / own:.1f}x" if n in steps else "" for n in (EAGER, COMPILED)]
            first, error = f"{timing.epoch_seconds[0]:.1f}", f"{timing.error:.3f}"
            rows.append([name, label, timing.ran, f"{1000 * own:.2f}", *speeds, first, error])
    return markdown([*header, "First epoch, s", "Test RMSE"], rows)


def describe(device: str) -> str:
    where = (
        f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}"
        if device == "cuda"
        else "**A rehearsal on the CPU, which says nothing about a GPU**"
    )
    versions = [f"{name} {version(name)}" for name in ("torch", "tabm") if find_spec(name)]
    cores = f"{count_threads(None)} CPU core(s)"
    return f"{where}; {cores}; Python {platform.python_version()}, {', '.join(versions)}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True, help="the Markdown file to write")
    output, deadline = parser.parse_args().output, time.monotonic() + ALL_SECONDS
    device, cases = ("cuda", CASES) if torch.cuda.is_available() else ("cpu", REHEARSAL)
    have_passed, summary = run_tests()
    found = run_contenders(cases, device, deadline)
    text = f"{table(found)}\n\n{describe(device)} GPU tests: {summary}.\n"
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(text, "utf-8")
    print(f"\n{text}\nWritten to {output}.")
    are_timed = all(isinstance(t, Timing) for timings in found.values() for t in timings.values())
    sys.exit(0 if have_passed and are_timed else 1)


if __name__ == "__main__":
    main()
