"""The GPU tests, then a step beside the official package, then whole fits beside the boosters.

Without a GPU this is a rehearsal on the CPU, with tiny tables.
"""

import argparse
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.gpu_runs import (
    HAS_GPU,
    HUGE_COLUMNS,
    HUGE_ROWS,
    STEP_CASES,
    count_operations,
    installed_boosters,
    time_fit,
    time_huge_fit,
    time_step,
)
from benchmarks.machine import describe
from benchmarks.records import recorded
from benchmarks.tables import markdown
from tabmkit.executors import open_executor
from tabmkit.threads import count_threads

ROOT = Path(__file__).parents[1]


class Check:
    """Each part yields its text so far, whenever it has a new result."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.deadline = options, time.monotonic() + options.seconds
        self.failures: list[str] = []

    def seconds_for(self, limit: float) -> float:
        return max(min(limit, self.deadline - time.monotonic()), 0)

    @contextmanager
    def worker(self, limit: float) -> Iterator[Callable[..., dict | None]]:
        """A process of its own, since one CUDA error spoils all later calls."""

        def call(function: Callable[..., dict], *arguments: object) -> dict | None:
            def run() -> dict:
                if not (seconds := self.seconds_for(limit)):
                    raise ChildProcessError("No time was left.")
                result = executor.submit(function, *arguments, time_limit=seconds).result()
                if result.status != "ok":
                    print(*getattr(result.error, "__notes__", ()), sep="\n")
                    raise ChildProcessError(result.message.partition("\n")[0])
                return result.value

            named = ", ".join(str(a) for a in arguments if not isinstance(a, Path | None))
            key = f"{function.__name__}({named})"
            try:
                print(found := recorded(self.options.records, {"run": key}, run), flush=True)
            except ChildProcessError as error:
                self.failures.append(f"- Failed: {key}. {error}")
                return None
            return found

        with open_executor(n_workers=1, n_threads=count_threads(None)) as executor:
            yield call

    def tests(self) -> Iterator[str]:
        """Only files with GPU tests are collected, so the others' packages are not needed."""
        files = [p for p in ROOT.glob("tests/**/test_*.py") if "mark.gpu" in p.read_text("utf-8")]
        files += ROOT.glob("tests/backends/test_*.py")
        command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "gpu", *{*files}]
        try:
            done = subprocess.run(command, capture_output=True, timeout=self.seconds_for(120))
        except subprocess.TimeoutExpired as error:
            done = subprocess.CompletedProcess(
                command, 1, (error.stdout or b"") + b"\nToo slow", b""
            )
        print(text := (done.stderr + done.stdout).decode(errors="replace"), flush=True)
        if done.returncode:
            self.failures.append("- Failed: the GPU tests.")
        yield f"GPU tests: {text.strip().splitlines()[-1]}."

    def steps(self) -> Iterator[str]:
        contenders = ["tabmkit", "tabmkit, plain"]
        contenders += ["official, eager", "official, compiled"] if find_spec("tabm") else []
        names = [f"{n} columns, batch {settings['batch_size']}" for n, settings in STEP_CASES]
        table = pd.DataFrame(np.nan, names, contenders)
        with self.worker(90) as call:
            for contender in contenders:
                for name, case in zip(names, STEP_CASES, strict=True):
                    if found := call(time_step, contender, *case):
                        table.loc[name, contender] = found["ms"]
                    rows = [
                        [name, *(f"{ms:.2f} ms ({ms / row.iloc[0]:.1f}x)" for ms in row)]
                        for name, row in table.iterrows()
                    ]
                    yield (text := markdown(["A step of the paper's network", *contenders], rows))
            text += "\n"
            for contender in contenders[1:3]:
                if found := call(count_operations, contender, *STEP_CASES[0]):
                    yield (text := f"{text}\n{contender}: {found['count']} operations in a step.")

    def fits(self) -> Iterator[str]:
        folder = self.options.data if HAS_GPU else None
        contenders = ["tabmkit", *installed_boosters(), "tabmkit, CPU"]
        names = list(pd.read_csv(folder / "index.csv")["name"]) if folder else ["generated"]
        names = (folder and self.options.datasets) or names
        seconds, errors = (pd.DataFrame(np.nan, names, contenders) for _ in range(2))
        for contender in contenders:
            with self.worker(120) as call:
                for name in names:
                    if found := call(time_fit, contender, folder, name):
                        seconds.loc[name, contender] = found["seconds"]
                        errors.loc[name, contender] = found["error"]
                    yield fit_table(seconds, errors)

    def huge(self) -> Iterator[str]:
        with self.worker(300) as call:
            if found := call(time_huge_fit):
                yield (
                    f"{HUGE_ROWS:,} rows of {HUGE_COLUMNS} columns, from Parquet to a "
                    f"model file: {found['seconds']:.0f} s, with a test RMSE of "
                    f"{found['error']:.3f} where the noise is 0.3."
                )


def fit_table(seconds: pd.DataFrame, errors: pd.DataFrame) -> str:
    ours, *others = seconds
    times, gains = seconds.rdiv(seconds[ours], axis=0), 1 - errors.rdiv(errors[ours], axis=0)
    times.loc["Median"], gains.loc["Median"] = times.median(), gains.median()
    own = seconds[ours].map("{:.1f} s".format)
    rows = (
        [name, own.get(name, "")]
        + [f"{times.loc[name, other]:.2f}, {gains.loc[name, other]:+.1%}" for other in others]
        for name in times.index
    )
    note = "Our time over each other's, and the share of its test error that we remove."
    return f"{markdown(['A default fit', ours, *others], rows)}\n\n{note}"


def main() -> None:
    parts = ["tests", "steps", "fits", "huge"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True, help="the Markdown file to write")
    parser.add_argument("--data", type=Path, help="large tables; by default, a generated one")
    parser.add_argument("--datasets", nargs="+")
    parser.add_argument("--parts", nargs="+", default=parts, choices=parts)
    parser.add_argument("--seconds", type=float, default=460, help="for all parts together")
    parser.add_argument("--records", type=Path, help="keep finished runs here, to continue later")
    options = parser.parse_args()
    check, sections = (
        Check(options),
        {"machine": describe(*chain(*map(packages_distributions().get, installed_boosters())))},
    )
    if not HAS_GPU:
        sections["warning"] = "**A rehearsal on the CPU, which says nothing about a GPU.**"
    options.output.parent.mkdir(parents=True, exist_ok=True)

    def write() -> str:
        text = "\n\n".join([*sections.values(), "\n".join(check.failures)])
        text = re.sub(r"(?<=\| )nan[^|]*", "", text)  # a result that is missing
        options.output.write_text(text.strip() + "\n", "utf-8")
        return text

    for part in options.parts:
        for text in getattr(check, part)():
            sections[part] = text
            write()
    print(f"\n{write()}\nWritten to {options.output}.")
    sys.exit(bool(check.failures))


if __name__ == "__main__":
    main()
