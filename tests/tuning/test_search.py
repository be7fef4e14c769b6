import signal
import subprocess
import sys

import numpy as np
import optuna
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_friedman1

from tabmkit import TabMRegressor, tune
from tabmkit.fitting import presets
from tabmkit.fitting.plan import Plan
from tabmkit.fitting.presets import Shape, resolve
from tabmkit.tuning import search
from tabmkit.tuning.spaces import ZeroOr, space_around

SETTINGS = {"k": 2, "d_block": 16, "d_embedding": 2, "max_epochs": 8, "n_bags": 1, "device": "cpu"}
MODEL = TabMRegressor(random_state=0, n_jobs=1, **SETTINGS)
X, Y = make_friedman1(200, 5, random_state=0)

KILLED_IN_THE_THIRD_TRIAL = f"""
import os, signal, sys
from sklearn.datasets import make_friedman1
from tabmkit import TabMRegressor, tune
from tabmkit.tuning import search

train_bag, calls = search.train_bag, []
def train_or_die(*arguments, **keywords):
    calls.append(1)
    if len(calls) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return train_bag(*arguments, **keywords)

search.train_bag = train_or_die
model = TabMRegressor(random_state=0, n_jobs=1, **{SETTINGS})
tune(model, *make_friedman1(200, 5, random_state=0), n_trials=5, checkpoint_dir=sys.argv[1])
"""


@pytest.fixture
def trained(monkeypatch):
    """The settings of each trial that starts training."""
    configs, train_bag = [], search.train_bag

    def record(cv, resources, config, *arguments, **keywords):
        configs.append(config)
        return train_bag(cv, resources, config, *arguments, **keywords)

    monkeypatch.setattr(search, "train_bag", record)
    return configs


def test_the_result_is_the_best_trial_and_can_be_refitted(trained):
    verbosity = optuna.logging.get_verbosity()
    tuned = tune(MODEL, X, Y, n_trials=14)
    report = tuned.fit_report_

    assert report["tuning"]["n_trials"] == len(trained) == 14
    assert report["tuning"]["n_pruned"] > 0
    assert {config.d_block for config in trained} == {16}
    assert len({config.learning_rate for config in trained}) == 14
    assert_array_equal(clone(tuned).fit(X, Y).predict(X), tuned.predict(X))
    assert not hasattr(MODEL, "predictor_") and optuna.logging.get_verbosity() == verbosity


def test_a_search_beats_a_preset_that_stops_too_soon(monkeypatch):
    # On a smooth target more steps always help. On a rugged one, luck decides which run escapes.
    monkeypatch.setattr(presets, "MOST_EPOCHS", 3)
    X = np.random.default_rng(1).uniform(-1, 1, (3000, 3))
    y = X[:, 0] * X[:, 1] + X[:, 2]
    model = TabMRegressor(preset="fast", k=2, d_block=16, n_jobs=1, random_state=0)
    tuned = tune(model, X[:2000], y[:2000], n_trials=8)
    untuned = model.fit(X[:2000], y[:2000])
    assert 1 - tuned.score(X[2000:], y[2000:]) < 0.7 * (1 - untuned.score(X[2000:], y[2000:]))


def test_a_lead_within_noise_leaves_the_first_trial(monkeypatch):
    errors, estimate = [], Plan.estimate

    def recorded(cv, y_pred):
        errors.append(cv.error(y_pred))
        return estimate(cv, y_pred)

    monkeypatch.setattr(Plan, "estimate", recorded)
    noise = np.random.default_rng(1).normal(size=len(X))
    tuned = tune(MODEL, X, noise, n_trials=12)
    assert min(errors) < errors[0] and tuned.fit_report_["tuning"]["best_settings"] == {}
    assert_array_equal(tuned.predict(X), clone(MODEL).fit(X, noise).predict(X))


@pytest.mark.parametrize("n_rows", [100, 5000, 500_000])
def test_the_space_holds_the_presets_own_settings(n_rows):
    config = resolve("default", Shape("classification", n_rows, 8, True, True), {})
    for name, values in space_around(config).items():
        if isinstance(values, ZeroOr):
            assert getattr(config, name) == 0
            continue
        assert values.low <= getattr(config, name) <= values.high
        assert name != "d_block" or (config.d_block - values.low) % values.step == 0


def test_the_paper_preset_keeps_the_papers_space(trained):
    tune(clone(MODEL).set_params(preset="paper", max_epochs=1), X, Y, n_trials=8)
    rates = [config.learning_rate for config in trained]
    assert 1e-4 <= min(rates) < 5e-4 and max(rates) <= 3e-3


def test_a_failed_trial_does_not_end_the_search(monkeypatch):
    train_bag, calls = search.train_bag, []

    def fail_first(*arguments, **keywords):
        calls.append(1)
        if len(calls) == 1:
            raise RuntimeError("no luck")
        return train_bag(*arguments, **keywords)

    monkeypatch.setattr(search, "train_bag", fail_first)
    with pytest.warns(UserWarning, match="Trial 0 failed.*no luck"):
        report = tune(MODEL, X, Y, n_trials=3).fit_report_["tuning"]
    assert (report["n_trials"], report["n_failed"]) == (3, 1)


def test_the_shortest_time_limit_still_gives_a_model():
    tuned = tune(MODEL, X, Y, time_limit=1e-6)
    assert tuned.fit_report_["stopped_by"] == "time_limit"
    assert np.isfinite(tuned.predict(X)).all()


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_killed_search_resumes_to_the_result_of_an_unbroken_one(tmp_path, trained):
    folder = tmp_path / "odd?name#"
    killed = subprocess.run([sys.executable, "-c", KILLED_IN_THE_THIRD_TRIAL, folder], check=False)
    assert killed.returncode == -signal.SIGKILL

    resumed = tune(MODEL, X, Y, n_trials=5, checkpoint_dir=folder)
    assert len(trained) == 3
    unbroken = tune(MODEL, X, Y, n_trials=5)
    assert trained[:3] == trained[-3:]
    assert_array_equal(resumed.predict(X), unbroken.predict(X))


def test_a_checkpoint_from_another_search_is_refused(tmp_path):
    tune(MODEL, X, Y, n_trials=1, checkpoint_dir=tmp_path)
    with pytest.raises(ValueError, match="other data"):
        tune(MODEL, X, Y + 1, n_trials=2, checkpoint_dir=tmp_path)
    with pytest.raises(ValueError, match="other settings"):
        tune(clone(MODEL).set_params(k=3), X, Y, n_trials=2, checkpoint_dir=tmp_path)
