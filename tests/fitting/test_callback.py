import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tabmkit import TabMRegressor, tune

SMALL = {"k": 2, "d_block": 16, "max_epochs": 4, "n_bags": 3, "random_state": 0, "device": "cpu"}
X = np.random.default_rng(0).normal(size=(200, 3))
Y = X[:, 0] + X[:, 1] ** 2


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda only_physical_cores=False: 4)


def stop_at(**place):
    return lambda record: place.items() <= record.items()


def test_logging_hears_the_history_on_this_thread_and_changes_nothing():
    heard = []

    def log(record):
        heard.append((record, threading.current_thread()))
        return 17  # as `file.write` would

    model = TabMRegressor(**SMALL, n_jobs=3).fit(X, Y, callback=log)
    records, on = zip(*heard, strict=True)
    assert set(on) == {threading.current_thread()}
    assert all(record.pop("is_best") or record["epoch"] > 1 for record in records)
    assert list(records) == model.history_
    assert_array_equal(model.predict(X), TabMRegressor(**SMALL, n_jobs=3).fit(X, Y).predict(X))


def test_a_stop_keeps_one_model_whatever_the_threads():
    stop = stop_at(network=1, epoch=2)
    one, three = (TabMRegressor(**SMALL, n_jobs=n).fit(X, Y, callback=stop) for n in (1, 3))
    assert (three.fit_report_["stopped_by"], three.fit_report_["n_networks"]) == ("callback", 2)
    assert stop(three.history_[-1])
    assert_array_equal(one.predict(X), three.predict(X))


def test_a_stop_keeps_the_best_epoch():
    model = TabMRegressor(**SMALL | {"n_bags": 1, "max_epochs": 60, "learning_rate": 0.1})
    model.fit(X[50:], Y[50:], X_val=X[:50], y_val=Y[:50], callback=stop_at(is_best=False))
    *_, best, last = (record["validation_score"] for record in model.history_)
    assert best < last
    assert np.sqrt(np.mean((model.predict(X[:50]) - Y[:50]) ** 2)) == pytest.approx(best, rel=5e-3)


def test_a_stop_ends_best_and_a_search():
    best = TabMRegressor(**SMALL, preset="best", n_jobs=2).fit(X, Y, callback=stop_at(network=4))
    assert (best.fit_report_["stopped_by"], best.history_[-1]["network"]) == ("callback", 4)
    tuned = tune(TabMRegressor(**SMALL, n_jobs=2), X, Y, n_trials=5, callback=stop_at(trial=1))
    assert tuned.fit_report_["stopped_by"] == "callback"
    assert tuned.fit_report_["tuning"]["n_trials"] == 1


def test_a_resumed_fit_can_be_stopped_among_its_earlier_epochs(tmp_path):
    model = TabMRegressor(**SMALL, checkpoint_dir=tmp_path).fit(X, Y)
    assert model.fit(X, Y, callback=stop_at(epoch=1)).fit_report_["stopped_by"] == "callback"


def test_mistakes():
    with pytest.raises(ZeroDivisionError):
        TabMRegressor(**SMALL).fit(X, Y, callback=lambda record: 1 / 0)
    with pytest.raises(TypeError, match="one function"):
        TabMRegressor(**SMALL).fit(X, Y, callback=[print])
    with pytest.raises(ValueError, match="Leave out callback or ray_address"):
        TabMRegressor(**SMALL, ray_address="local").fit(X, Y, callback=print)
