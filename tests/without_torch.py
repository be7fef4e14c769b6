"""What test_packaging.py runs where PyTorch is absent. Each call's error goes to outcomes.json."""

import io
import json
import os
from contextlib import redirect_stderr
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import tabmkit
from tabmkit import diagnostics
from tabmkit.backends.native import core as native
from tabmkit.cli import main

X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 2)), columns=["a", "b"])
Y = X.a + X.b**2
SMALL = {"k": 2, "d_block": 8, "max_epochs": 1, "n_bags": 1, "random_state": 0}
TORCHRUN = {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
FIT = "fit table.csv --target y -o other.tabm --set max_epochs=1 --set n_bags=1"


def model(**settings):
    return tabmkit.TabMRegressor(**SMALL | settings)


def fit(environment=(), **settings):
    with mock.patch.dict(os.environ, environment):
        return model(**settings).fit(X, Y)


def fit_without_core():
    with mock.patch.object(native, "core", None):
        fit()


def absolute_error(outputs, target):
    return (outputs - target).abs()


def command(line):
    def run():
        with redirect_stderr(io.StringIO()) as told:
            try:
                main(line.split())
            except SystemExit as end:
                if end.code:
                    raise RuntimeError(told.getvalue()) from None

    return run


WORK = {
    "fit": lambda: fit().save("model.tabm"),
    "the paper's preset": lambda: fit(preset="paper"),
    "one process of torchrun": lambda: fit(TORCHRUN | {"WORLD_SIZE": "1"}),
    "a GPU's model": lambda: fit().set_params(device="cuda").predict(pd.concat([X] * 100)),
    "tune": lambda: tabmkit.tune(model(), X, Y, n_trials=2),
    "score_against_k": lambda: diagnostics.score_against_k(model(), X, Y, X, Y, n_repeats=1),
    "first_adapter_effect": lambda: diagnostics.first_adapter_effect(model(), X, Y, X, Y),
    "loss_curves": lambda: diagnostics.loss_curves(model(), X, Y, X, Y),
    "update": command(f"{FIT.partition(' --set')[0]} --from model.tabm"),
    "explain": command("explain model.tabm table.csv -o reasons.csv"),
    "export": command("export model.tabm -o model.onnx"),
    "evaluate": command("evaluate model.tabm table.csv --by a -o page.html"),
    "drift": command("drift model.tabm table.csv -o page.html"),
    "inspect": command("inspect model.tabm"),
    "study report": command("study report example:tabm -o report.md"),
    "study run": command("study run linear.toml -o linear --workers 1"),
}
NEED = {
    "nn": lambda: import_module("tabmkit.nn"),
    "a neural baseline": lambda: import_module("tabmkit.baselines").make_baseline("mlp"),
    "a function as the loss": lambda: fit(loss=absolute_error),
    "and another metric": lambda: fit(loss=absolute_error, metric="mae"),
    "an embedding": lambda: fit(embedding="periodic"),
    "a GPU": lambda: fit(device="cuda"),
    "a step": lambda: fit({"TABMKIT_STEP": "plain"}),
    "bfloat16": lambda: fit({"TABMKIT_ISA": "baseline"}, precision="bfloat16"),
    "torchrun": lambda: fit(TORCHRUN),
    "no core": fit_without_core,
    "fit --set embedding": command(f"{FIT} --set embedding=periodic"),
    "fit --set device": command(f"{FIT} --set device=cuda"),
    "a study of a network": command("study run mlp.toml -o mlp"),
}


def error_of(call):
    try:
        call()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return ""


X.assign(y=Y).to_csv("table.csv", index=False)
for name in ("linear", "mlp"):
    Path(f"{name}.toml").write_text(f'datasets = [{{sklearn = "iris"}}]\nmodels = ["{name}"]\n')
outcomes = {
    kind: {name: error_of(call) for name, call in calls.items()}
    for kind, calls in {"work": WORK, "need": NEED}.items()
}
Path("outcomes.json").write_text(json.dumps(outcomes))
