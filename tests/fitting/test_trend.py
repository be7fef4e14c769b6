"""With `times`, generated series with a known truth are forecast, and every path agrees."""

import warnings
from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tabmkit import Predictor, TabMRegressor, load
from tabmkit.fitting.dataset import read_dataset
from tabmkit.fitting.smoothing import Periods
from tabmkit.fitting.trend import _series_columns

SMALL = {"preset": "fast", "d_block": 48, "random_state": 0, "n_jobs": 1}
N_MONTHS = 144


def panel(first=0, last=N_MONTHS, sign=1, shops="abcd"):
    """Shops of sizes from 1 to 1,000 that grow at their own rates, and their true means."""
    X = pd.MultiIndex.from_product([range(first, last), [*shops]]).to_frame(False, ["n", "shop"])
    n, shop = X.pop("n").to_numpy(), X.shop.map("abcde".index).to_numpy()
    X["month"] = (np.datetime64("2000-01") + n).astype("datetime64[us]")
    rng = np.random.default_rng(first)
    X["offer"] = rng.integers(2, size=len(X))
    mean = sign * 10.0**shop * np.exp((0.012 - 0.002 * shop) * n)
    mean *= (1 + 0.3 * np.sin(n * np.pi / 6)) * (1 + 0.2 * X.offer.to_numpy())
    return X, mean * rng.normal(1, 0.03, len(X)), mean


def fitted(X, y, times="month", **settings):
    return TabMRegressor(**SMALL | settings).fit(X, y, times=times)


@pytest.fixture(scope="module")
def model():
    return fitted(*panel()[:2])


@pytest.fixture(scope="module", params=[1, -1], ids=["factor", "sum"])
def either(request, model):
    return model if request.param == 1 else fitted(*panel(sign=-1)[:2], n_bags=2)


def worst_shop_error(model, X, mean):
    return pd.Series(np.abs(model.predict(X) / mean - 1)).groupby(X.shop).mean().max()


@pytest.mark.parametrize("loss", ["mse", "mae", "gamma"])
def test_series_of_every_size_go_on_growing(loss, model):
    model = model if loss == "mse" else fitted(*panel()[:2], loss=loss)
    X, _, mean = panel(N_MONTHS, N_MONTHS + 24)
    assert model.fit_report_["trend"]
    assert worst_shop_error(model, X, mean) < 0.04  # A flat level is 14% off.


def test_two_categories_name_a_series_and_times_may_be_values():
    def split(X):
        return X.assign(
            town=X.shop.replace([*"bd"], [*"ac"]), shop=X.shop.replace([*"cd"], [*"ab"])
        )

    (X, y, _), (X_new, _, mean) = panel(), panel(N_MONTHS, N_MONTHS + 24)
    model = fitted(split(X), y, times=X.month.to_numpy())
    assert np.abs(model.predict(split(X_new)) / mean - 1).mean() < 0.03


def test_intervals_follow_the_size_and_grow_with_the_distance(model):
    X, y, mean = panel(N_MONTHS, N_MONTHS + 24)
    low, high = model.predict_interval(X).T
    assert np.mean((low <= y) & (y <= high)) > 0.75 and (high - low < 0.3 * mean).all()
    widths = ((high - low) / mean).reshape(2, -1).mean(1)
    assert (np.diff(widths) > 0).all()


def test_intervals_of_random_walks_cover_near_and_far():
    rng, weeks = np.random.default_rng(0), np.tile(np.arange(230), 60)
    X = pd.DataFrame({"item": np.repeat([f"i{at}" for at in range(60)], 230), "week": weeks})
    y = (rng.normal(size=(60, 230)).cumsum(1) + rng.normal(size=(60, 230))).ravel()
    model = fitted(X[weeks < 200], y[weeks < 200], "week", max_epochs=3)
    low, high = model.predict_interval(X, 0.8).T
    near, far = (weeks >= 200) & (weeks < 205), weeks >= 220
    for rows in (near, far):
        assert np.mean(((low <= y) & (y <= high))[rows]) == pytest.approx(0.8, abs=0.08)
    assert (high - low)[far].mean() > 1.7 * (high - low)[near].mean()
    # The score is that of a forecast, and not of a trend that has seen these rows.
    assert model.fit_report_["validation_score"] > 3


@pytest.mark.parametrize("shape", ["line", "growth", "step", "line and step"])
def test_quantiles_and_intervals_hold_their_shares(shape):
    rng, days = np.random.default_rng(0), np.r_[np.arange(4000) // 20, 200 + np.arange(4000) // 200]
    X = pd.DataFrame({"day": days, "a": rng.normal(size=len(days))})
    y = X.a.to_numpy() + 0.5 * rng.normal(size=len(days))
    y += 0.05 * days * ("line" in shape) + 5 * (days >= 175) * ("step" in shape)
    y = np.exp(0.02 * days + 0.2 * y) if shape == "growth" else y
    model = fitted(X[:4000], y[:4000], "day", loss="quantile:0.1,0.5,0.9")
    X, y = X[4000:], y[4000:]
    assert (y[:, None] < model.predict(X)).mean(0) == pytest.approx([0.1, 0.5, 0.9], abs=0.1)
    low, high = model.predict_interval(X, 0.8).T
    assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.8, abs=0.08)


def test_a_steady_level_or_a_lag_gets_no_trend():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": np.arange(600), "a": rng.normal(size=600)})
    model = fitted(X, rng.poisson(0.3, 600), "day", max_epochs=2)
    assert not model.fit_report_["trend"]
    assert model.predict_interval(X)[:, 0].min() == 0
    y = 30 * np.sin(np.arange(601) / 20) + rng.normal(size=601).cumsum()
    assert not fitted(X.assign(lag=y[:-1]), y[1:], "day", max_epochs=2).fit_report_["trend"]


def test_a_rare_level_or_a_constant_of_the_series_brings_no_trend():
    rng, days = np.random.default_rng(0), np.arange(4000) // 8
    X = pd.DataFrame({"day": days, "plane": [f"p{at}" for at in rng.integers(150, size=4000)]})
    assert _series_columns(read_dataset(X, days, "regression", times="day").sample.table, 0) == []
    shop = np.arange(4000) % 8
    X = pd.DataFrame({"day": days, "shop": [f"s{at}" for at in shop], "area": 100.0 * shop})
    rows = (shop < 7) | (days > 450)
    model = fitted(X[rows], rng.normal(size=4000)[rows], "day", max_epochs=1)
    assert not model.fit_report_["trend"]


def test_the_time_is_no_leak_and_the_paper_has_no_trend():
    X = pd.DataFrame({"day": np.arange(300)})
    with warnings.catch_warnings(action="error"):
        assert fitted(X, 2.0 * X.day, "day", max_epochs=2).predict({"day": 320}) > 630
    with pytest.warns(UserWarning, match="'copy' alone nearly"):
        paper = fitted(X.assign(copy=X.day % 299), X.day % 299, "day", max_epochs=1, preset="paper")
    assert not paper.fit_report_["trend"]


def awkward_rows():
    X = panel(N_MONTHS - 3, N_MONTHS + 3, shops="abcde")[0]
    X.loc[:2, "month"] = pd.to_datetime([None, "1950-01-01", "2200-01-01"])
    return X


def test_a_file_and_onnx_predict_the_same(either, tmp_path):
    X = awkward_rows()
    either.save(tmp_path / "model.tabm")
    loaded = load(tmp_path / "model.tabm")
    assert_allclose(loaded.predict_interval(X), either.predict_interval(X), rtol=1e-12)
    loaded.to_onnx(tmp_path / "model.onnx", coverage=0.9)
    feed = {"shop": X.shop.to_numpy(object), "offer": X.offer.to_numpy(float)}
    feed["month"] = X.month.to_numpy("datetime64[us]").view(np.int64)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    found = np.column_stack(session.run(["prediction", "lower", "upper"], feed))
    expected = np.column_stack([either.predict(X), either.predict_interval(X)])
    assert_allclose(found, expected, rtol=1e-4, atol=1e-3)


def test_a_damaged_trend_is_refused(model, tmp_path):
    schema = model.predictor_.schema
    damaged = replace(schema, trend=replace(schema.trend, levels=schema.trend.levels[1:]))
    replace(model.predictor_, schema=damaged).save(tmp_path / "model.tabm")
    with pytest.raises(ValueError, match="the trend"):
        Predictor.load(tmp_path / "model.tabm")


def test_reasons_add_up_and_tell_the_series_from_the_time(either):
    X = awkward_rows()
    why, (values, base) = either.explain(X), either.shap_values(X)
    for total in (why.base_values + why.values.sum(1), base + values.sum(1)):
        assert_allclose(total, either.predict(X), rtol=1e-4, atol=0.02)
    shop, month, _ = np.abs(why.values[3:][X.shop[3:] == "d"]).mean(0)
    assert shop > month > 0


def test_pruning_and_calibration_keep_the_trend(model):
    X, y, _ = panel(N_MONTHS, N_MONTHS + 12)
    X_new, y_new, mean = panel(N_MONTHS + 12, N_MONTHS + 36)
    for changed in (model.prune(X, y, 2), model.predictor_.calibrated(X, y)):
        low, high = changed.predict_interval(X_new).T
        assert worst_shop_error(changed, X_new, mean) < 0.05
        assert np.mean((low <= y_new) & (y_new <= high)) > 0.75 and (high - low < 0.4 * mean).all()


@pytest.mark.parametrize("given", ["all", "new", "month by month"])
def test_an_update_follows_a_new_level_and_a_new_series(given, model):
    end = N_MONTHS + 9
    X, y, _ = panel(N_MONTHS, end, shops="abcd" if "month" in given else "abcde")
    X_old, y_old, mean_old = panel()
    if given == "all":
        model = model.update(pd.concat([X_old, X]), np.append(y_old, 1.3 * y))
    for rows in np.split(np.arange(len(y)), 9 if "month" in given else 1) * (given != "all"):
        model = model.update(X.iloc[rows], 1.3 * y[rows])
    X_new, _, mean = panel(end, end + 6, shops=X.shop.unique())
    assert worst_shop_error(model, X_new, 1.3 * mean) < 0.15  # The old model is 23% off.
    assert worst_shop_error(model, X_old[:400], mean_old[:400]) < 0.04
    assert_allclose(
        (why := model.explain(X_new)).values.sum(1) + why.base_values,
        model.predict(X_new),
        1e-3,
        0.1,
    )


def test_no_period_comes_from_fewer_rows_than_the_floor():
    rng = np.random.default_rng(0)
    series, times = rng.integers(30, size=300), rng.uniform(0, 20, 300)
    periods = Periods.of(np.arange(1.0, 21), 3, series, times, times, *np.ones((2, 300)))
    assert periods.weights[periods.weights > 0].min() == 3 and periods.weights.sum() > 240


@pytest.mark.parametrize("seed", range(12))
def test_ragged_series_give_finite_forecasts(seed):
    rng = np.random.default_rng(seed)
    n = int(rng.choice([12, 40, 400]))
    X = pd.DataFrame({"t": rng.exponential(size=n).cumsum().round(), "a": rng.normal(size=n)})
    X["s"], X["a"] = (
        rng.choice([*"uvwxyz"], n, p=[0.5, 0.3, 0.1, 0.06, 0.03, 0.01]),
        X.a.where(X.a < 1),
    )
    y = [X.t, X.t * (X.s == "u"), rng.poisson(X.t / 20), np.exp(X.t / 20) - 5][seed % 4]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        model = fitted(X, y, "t", max_epochs=2)
    later = X.assign(t=X.t + n)
    assert np.isfinite(model.predict(later)).all()
    assert np.isfinite(model.predict_interval(later, 0.5)).all()
