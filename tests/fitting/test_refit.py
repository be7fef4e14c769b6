import itertools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import root_mean_squared_error as rmse

from tabmkit import TabMRegressor
from tabmkit.fitting import phases
from tabmkit.tables import sampling

SMALL = {"preset": "fast", "k": 2, "d_block": 32, "batch_size": 64, "random_state": 0}


def shops(n_rows=1500):
    """In time order. The last shop opens in the last tenth, and sells more than the others."""
    rng, day = np.random.default_rng(0), np.arange(n_rows)
    shop = rng.choice([*"abc"], n_rows)
    shop[(day > 0.9 * n_rows) & (day % 2 == 0)] = "z"
    X = pd.DataFrame({"shop": shop, "x": rng.normal(size=n_rows)})
    return X, X.x + 3 * (shop == "z") + 0.2 * rng.normal(size=n_rows), day


X, Y, DAY = shops()
IS_NEW = (X.shop == "z").to_numpy()


def error_on_the_new_shop(model):
    return rmse(Y[IS_NEW], model.predict(X[IS_NEW]))


@pytest.mark.parametrize("step", ["auto", "plain"])
def test_the_latest_rows_are_learnt_and_scored_before_that(step, monkeypatch):
    monkeypatch.setenv("TABMKIT_STEP", step)
    model = TabMRegressor(max_epochs=6, **SMALL).fit(X, Y, times=DAY)
    assert error_on_the_new_shop(model) < 0.5
    assert model.fit_report_["n_refit_rows"] == len(X)
    # A quarter of the validation rows are of the new shop, and were then off by 3.
    assert model.fit_report_["validation_score"] > 1
    assert np.ptp(model.predict_interval(X[IS_NEW]), axis=1).mean() > 2


def test_refit_can_be_turned_off():
    model = TabMRegressor(refit=False, **SMALL).fit(X, Y, times=DAY)
    assert error_on_the_new_shop(model) > 2 and model.fit_report_["n_refit_rows"] == 0


def test_the_latest_rows_of_a_streamed_file_are_learnt(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 600)
    X.assign(day=DAY, y=Y).to_parquet(tmp_path / "sales.parquet")
    model = TabMRegressor(**SMALL)
    model.fit_files(tmp_path / "sales.parquet", "y", time_column="day", stream=True)
    assert model.fit_report_["streamed"] and model.fit_report_["n_refit_rows"] == len(X)
    assert rmse(Y[IS_NEW], model.predict(X.assign(day=DAY)[IS_NEW])) < 1


@pytest.mark.parametrize("asked, is_learnt", [(None, False), (True, True)])
def test_given_validation_rows_are_learnt_only_on_request(asked, is_learnt):
    # A few rows make the shop a known level.
    is_early = (DAY < 1200) | (DAY == 1498)
    given = {"X_val": X[~is_early], "y_val": Y[~is_early], "groups": DAY[is_early] // 3}
    y = Y.where(DAY != 1498, X.x)[is_early]
    model = TabMRegressor(refit=asked, **SMALL).fit(X[is_early], y, np.full(len(y), 1e6), **given)
    assert (error_on_the_new_shop(model) < 1) == is_learnt


@pytest.mark.parametrize("step", ["auto", "plain"])
def test_a_refit_learns_its_held_out_rows_but_does_not_predict_them(step, monkeypatch):
    monkeypatch.setenv("TABMKIT_STEP", step)
    rng, calls = np.random.default_rng(0), itertools.count()
    features, noise = rng.normal(size=(128, 8)), rng.normal(size=128)

    def rising(y_true, y_pred):
        """Keeps the last and most overfitted epoch."""
        return next(calls)

    rising.greater_is_better = True
    model = TabMRegressor(n_bags=2, max_epochs=40, metric=rising, **SMALL | {"batch_size": 16})
    model.fit(features, noise)
    by_network = model.predict_members(features).reshape(128, 2, -1).mean(2)
    # Half of the rows, learnt by heart, would give about 0.55.
    assert min(np.corrcoef(own, noise)[0, 1] for own in by_network.T) > 0.8
    assert np.corrcoef(model.oof_predictions_, noise)[0, 1] < 0.25


def test_an_interrupted_refit_leaves_the_validated_network(monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(phases, "widen", interrupt)
    model = TabMRegressor(**SMALL)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, Y, times=DAY)
    score = rmse(Y[1200:], model.predict(X[1200:]))
    assert model.fit_report_["validation_score"] == pytest.approx(score, 1e-2)


def test_a_generous_time_limit_changes_nothing():
    unlimited, limited = (TabMRegressor(time_limit=t, **SMALL).fit(X, Y) for t in (None, 1e5))
    assert_array_equal(limited.predict(X), unlimited.predict(X))
