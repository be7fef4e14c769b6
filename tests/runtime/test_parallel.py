import threading

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController, threadpool_limits

from tabmkit import TabMRegressor, threads
from tabmkit.runtime.ensemble import Ensemble

X = np.random.default_rng(0).normal(size=(4000, 2))
MODEL = TabMRegressor(preset="fast", k=1, d_block=4, max_epochs=1)


@pytest.fixture
def count_threads(monkeypatch):
    """How many threads a prediction takes, in a container of three cores."""
    model, members = MODEL.fit(X[:50], X[:50].sum(1)), Ensemble._members
    monkeypatch.setattr("joblib.cpu_count", lambda only_physical_cores=False: 3)
    monkeypatch.setattr(threads, "sys", type("sys", (), {"modules": {}}))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    def count(n_jobs):
        seen = set()

        def noted(self, table):
            seen.update([threading.get_ident()] * bool(len(table)))
            threading.Event().wait(0.05)  # so that no thread is free for a second chunk at once
            return members(self, table)

        monkeypatch.setattr(Ensemble, "_members", noted)
        model.set_params(n_jobs=n_jobs).predict(X)
        return len(seen)

    return count


def test_n_jobs_reaches_prediction(count_threads):
    assert [count_threads(n_jobs) for n_jobs in (1, 2, -1)] == [1, 2, 3]


def test_without_n_jobs_the_container_and_threadpoolctl_limit_it(count_threads):
    for blas, expected in (64, 3), (1, 1):
        with threadpool_limits(blas):
            assert count_threads(None) == expected


def test_a_blas_that_cannot_be_asked_does_not_limit_it(count_threads, monkeypatch):
    monkeypatch.setattr(threads, "_blas", lambda: ThreadpoolController().select(user_api="none"))
    assert count_threads(None) == 3
