import io
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from tabmkit.cli import main

TINY = ["k=3", "d_block=16", "n_blocks=1", "n_bins=8", "batch_size=32", "n_bags=1", "max_epochs=8"]


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def table(self, **options):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out), **options)

    def refusal(self):
        """The message, having checked that the command ended as it must after a mistake."""
        assert (self.status, self.out) == (2, "")
        *_, last = self.err.splitlines()
        assert last.startswith("Error: ")
        return last


@pytest.fixture(scope="session")
def tabmkit():
    """Runs a command in this process."""

    def run(*arguments, stdin=b"", stdout=None):
        out, err = stdout or io.StringIO(), io.StringIO()
        with (
            redirect_stdout(out),
            redirect_stderr(err),
            mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin))),
            pytest.raises(SystemExit) as ending,
        ):
            main([str(argument) for argument in arguments])
        return Result(ending.value.code, out.getvalue(), err.getvalue())

    return run


@pytest.fixture(scope="session")
def tiny():
    return [f"--set={setting}" for setting in TINY]


@pytest.fixture(scope="session")
def fit(tabmkit, tiny):
    def run(data, target, output, *more, **streams):
        return tabmkit("fit", data, "--target", target, "-o", output, *tiny, *more, **streams)

    return run


@pytest.fixture(scope="session")
def customers():
    rng, n = np.random.default_rng(0), 240
    age, plan = rng.integers(18, 80, n), rng.choice(["basic", "plus", "café"], n)
    usage = rng.normal(5, 2, n).round(2)
    return pd.DataFrame(
        {
            "id": [f"{index:05}" for index in range(n)],
            "age": age,
            "plan": plan,
            "usage": usage,
            "joined": pd.date_range("2024-01-01", periods=n).strftime("%Y-%m-%d"),
            "spend": (age + 10 * usage + rng.normal(0, 8, n)).round(2),
            "churn": np.where(
                age + 20 * (plan == "basic") + rng.normal(0, 12, n) > 60, "yes", "no"
            ),
        }
    )


@pytest.fixture(scope="session")
def data(customers, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "customers.csv"
    customers.to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def trained(fit, tmp_path_factory):
    def run(data, target, *more):
        path = tmp_path_factory.mktemp("model") / "model.tabm"
        result = fit(data, target, path, *more)
        assert result.status == 0, result.err
        return path

    return run


@pytest.fixture(scope="session")
def classifier(trained, data):
    return trained(data, "churn", "--drop", "spend")


@pytest.fixture(scope="session")
def regressor(trained, data):
    return trained(data, "spend", "--drop", "churn")


@pytest.fixture(scope="session")
def two_targets(trained, data):
    return trained(data, "spend", "--target", "usage")


@pytest.fixture(scope="session")
def quantiles(trained, data):
    return trained(data, "spend", "--set", "loss=quantile:0.1,0.9")
