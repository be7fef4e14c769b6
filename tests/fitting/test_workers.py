import _thread
import itertools
import os
import signal
import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from tabmkit import TabMRegressor, threads, tune
from tabmkit.fitting import bagging, workers
from tabmkit.fitting.dataset import read_dataset
from tabmkit.fitting.presets import resolve
from tabmkit.fitting.progress import Monitor
from tabmkit.training.loop import Trainer

SMALL = {"k": 2, "d_block": 16, "max_epochs": 3, "random_state": 0, "device": "cpu"}
X = np.random.default_rng(0).normal(size=(200, 3))
Y = X[:, 0] + X[:, 1] ** 2


@pytest.fixture(autouse=True)
def eight_cores(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda only_physical_cores=False: 8)


@pytest.fixture
def ctrl_c_raises():
    """A process that a shell starts in the background ignores Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def course(model):
    return [record | {"seconds": 0} for record in model.history_]


@pytest.mark.parametrize(
    "fit",
    [
        pytest.param(lambda model: model.fit(X, Y), id="bag"),
        pytest.param(lambda model: model.set_params(preset="best").fit(X, Y), id="best"),
        pytest.param(
            lambda model: model.set_params(preset="best", n_bags=1).fit(X, Y), id="best, one fold"
        ),
        pytest.param(
            lambda model: tune(model.set_params(preset="fast", max_epochs=6), X, Y, n_trials=16),
            id="tune",
        ),
    ],
)
def test_networks_train_on_threads_and_give_the_model_of_one_thread(fit, monkeypatch):
    used, run = set(), Trainer.run
    monkeypatch.setattr(Trainer, "run", lambda t: used.add(threading.get_ident()) or run(t))
    alone = fit(TabMRegressor(n_jobs=1, **SMALL))
    assert used == {threading.get_ident()}
    for n_jobs in (2, 5):
        shared = fit(TabMRegressor(n_jobs=n_jobs, **SMALL))
        assert_array_equal(shared.predict_members(X), alone.predict_members(X))
        assert course(shared) == course(alone)
    assert len(used) > 2


def test_no_thread_outlives_a_fit_even_one_that_fails():
    TabMRegressor(n_jobs=1, **SMALL).fit(X, Y)
    with mock.patch("tabmkit.backends.native.core.core.ThreadPool.close", autospec=True) as close:
        TabMRegressor(n_jobs=4, **SMALL).fit(X, Y)
        with pytest.raises(ValueError, match="diverged"):
            TabMRegressor(n_jobs=4, learning_rate=1e30, **SMALL).fit(X, Y)
    assert close.call_count == 2
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("tabmkit")]


@pytest.mark.parametrize("preset", ["default", "best"])
def test_ctrl_c_stops_every_thread_and_keeps_the_best_model_so_far(
    preset, monkeypatch, ctrl_c_raises
):
    record, calls = Monitor.on_epoch, itertools.count()

    def on_epoch(*told):
        record(*told)
        if next(calls) == 2:
            _thread.interrupt_main()

    monkeypatch.setattr(Monitor, "on_epoch", on_epoch)
    endless = SMALL | {"max_epochs": 10**7, "patience": 0}
    model = TabMRegressor(preset=preset, n_jobs=3, **endless)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y)
    assert model.fit_report_["stopped_by"] == "interrupt"
    assert np.isfinite(model.predict(X)).all()


def test_a_network_that_runs_out_of_memory_costs_best_only_that_network():
    def sixth_is_lost(plan, resources, job, **rest):
        if job.seed == bagging.fold_seed(np.random.default_rng(0).integers(2**31), 5):
            raise MemoryError("No memory is left.")
        return train_network(plan, resources, job, **rest)

    train_network = bagging.train_network
    with (
        mock.patch.object(bagging, "train_network", sixth_is_lost),
        pytest.warns(UserWarning, match="One network was left out. No memory"),
    ):
        model = TabMRegressor(preset="best", n_bags=1, n_jobs=2, **SMALL).fit(X, Y)
    assert (model.fit_report_["n_networks"], model.fit_report_["stopped_by"]) == (
        15,
        "max_networks",
    )
    assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize(
    "settings, room, expected",
    [({}, 2**27, 8), ({}, 30_000, 3), ({}, 0, 1), ({"metric": lambda *_: 0.0}, 2**27, 1)],
)
def test_networks_train_side_by_side_as_far_as_memory_allows(settings, room, expected, monkeypatch):
    monkeypatch.setattr(workers, "MOST_EXTRA_BYTES", room)
    dataset = read_dataset(X, Y, "regression")
    config = resolve("default", dataset.shape, settings)
    assert workers.count_side_by_side(dataset, config, 8) == expected


def test_n_jobs_is_held_to_the_cores_and_by_default_to_openmps_limit(monkeypatch):
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert [threads.count_threads(n) for n in (None, 5, 64, -1, -2, -99)] == [3, 5, 8, 8, 7, 1]


def run(script):
    start = "import os, sys, numpy as np, tabmkit\nX = np.random.rand(600, 4); y = X[:, 0]\n"
    environment = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    subprocess.run([sys.executable, "-c", start + script], check=True, env=environment)


@pytest.mark.skipif(not hasattr(psutil.Process, "cpu_affinity"), reason="needs affinity and fork")
def test_a_forked_child_fits_without_torch_and_within_its_affinity(tmp_path):
    run(f"""
os.environ["CUDA_VISIBLE_DEVICES"] = ""
model = tabmkit.TabMRegressor(max_epochs=2, random_state=0)
expected = model.fit(X, y).predict(X)
if not (child := os.fork()):
    is_same = (model.fit(X, y).predict(X) == expected).all()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    from tabmkit.threads import count_threads
    os._exit(0 if is_same and count_threads(None) == count_threads(4) == 1 else 1)
assert os.waitpid(child, 0)[1] == 0
model.save(r"{tmp_path / "model.tabm"}")
assert (tabmkit.load(r"{tmp_path / "model.tabm"}").predict(X) == expected).all()
assert model.fit_report_["step"] == "native" and "torch" not in sys.modules
""")
