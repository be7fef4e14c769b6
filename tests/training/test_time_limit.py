"""On a clock that counts steps, so that a busy machine changes nothing."""

from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.datasets import make_friedman1

from tabmkit import TabMRegressor
from tabmkit.backends.native.backend import NativeStep
from tabmkit.training import budget

X, Y = make_friedman1(400, 5, random_state=0)
MODEL = TabMRegressor(
    preset="fast", k=2, d_block=16, batch_size=16, max_epochs=20, patience=0, random_state=0
)


@pytest.fixture
def rates(monkeypatch):
    """Each step's rate factor. A step takes one second."""
    taken, train = [], NativeStep.train

    def counted(self, orders, start, first_step, rate_factors, seconds):
        taken.extend(rate_factors[:3])
        return train(self, orders, start, first_step, rate_factors[:3], 1e9)

    monkeypatch.setenv("TABMKIT_STEP", "native")
    monkeypatch.setattr(NativeStep, "train", counted)
    monkeypatch.setattr(budget, "time", SimpleNamespace(monotonic=lambda: float(len(taken))))
    return taken


@pytest.mark.parametrize("refit", [False, True])
def test_the_rate_has_decayed_when_time_runs_out(rates, refit):
    model = clone(MODEL).set_params(time_limit=150, refit=refit).fit(X, Y)
    assert model.fit_report_["stopped_by"] == "time_limit" and len(rates) <= 153
    assert set(rates[20:100]) == {1}
    assert rates[120:] == sorted(rates[120:], reverse=True) and rates[-1] < 0.05


def test_the_papers_rate_stays_constant(rates):
    clone(MODEL).set_params(preset="paper", time_limit=50).fit(X, Y)
    assert set(rates) == {1}


@pytest.mark.parametrize("refit", [False, True])
def test_hurried_fits_resume_to_the_model_of_an_unhurried_one(rates, refit, tmp_path):
    model = clone(MODEL).set_params(refit=refit, checkpoint_dir=tmp_path, time_limit=100)
    reasons = [model.fit(X, Y).fit_report_["stopped_by"] for _ in range(10)]
    assert (reasons[0], reasons[-1]) == ("time_limit", "max_epochs")
    assert_array_equal(model.predict(X), clone(MODEL).set_params(refit=refit).fit(X, Y).predict(X))
