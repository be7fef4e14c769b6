import importlib
import pickle
import sys
from pathlib import Path
from unittest import mock

import cloudpickle
import numpy as np
import pandas as pd
import pytest

from tabmkit.executors import Executor
from tabmkit.executors.serving import _answer


@pytest.fixture(scope="module", autouse=True)
def doubles():
    """Sent by value, so that no worker has to find the file."""
    with mock.patch.object(sys, "path", [str(Path(__file__).parent), *sys.path]):
        module = importlib.import_module("doubles")
    cloudpickle.register_pickle_by_value(module)


class Inline(Executor):
    """Spares a test the seconds that a worker takes to import its libraries."""

    def __init__(self, calls):
        super().__init__(1)
        self.calls = calls

    def _call(self, parts, time_limit, memory_limit):
        _, estimator, *_, train, validation, test = map(pickle.loads, parts)
        limits = time_limit, memory_limit
        rows = {"train": train, "validation": validation, "test": test}
        self.calls.append({"estimator": estimator, "limits": limits, "executor": self, **rows})
        return _answer(parts, lambda message: None)

    def _stop_calls(self):
        pass


@pytest.fixture
def calls(monkeypatch):
    """Runs studies in this process, and lists their fits."""
    made = []
    monkeypatch.setattr("tabmkit.study.run.runner.open_executor", lambda *_: Inline(made))
    return made


@pytest.fixture
def table(tmp_path):
    rng, n = np.random.default_rng(0), 100
    x, colour = rng.normal(size=n).round(3), rng.choice(["red", "green", "blue"], n)
    y = (2 * x + (colour == "red") + rng.normal(0, 0.5, n)).round(3)
    frame = pd.DataFrame({"row": range(n), "x": x, "colour": colour, "y": y})
    frame.to_csv(tmp_path / "table.csv", index=False)
    return frame


@pytest.fixture
def study(table, tmp_path):
    """A study of the table, with the given keys."""
    datasets = [{"file": tmp_path / "table.csv", "target": "y"}]
    return lambda **keys: {"datasets": datasets, "models": ["linear"]} | keys
