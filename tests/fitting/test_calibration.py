"""On generated rows with a known truth, stated shares and totals hold on every path."""

import numpy as np
import pandas as pd
import pytest

from tabmkit import TabMRegressor
from tabmkit.tables import sampling

SMALL = {"preset": "fast", "k": 4, "d_block": 48, "random_state": 0, "n_jobs": 1}
N, LEVELS = 2500, [0.1, 0.5, 0.9]
pytestmark = pytest.mark.filterwarnings("ignore:.*nearly determines", "ignore:Most values")


def draw(n_rows, seed, noise=0.3, first_day=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(-2, 2, (n_rows, 3)), columns=[*"abc"])
    X["day"] = first_day + np.arange(n_rows) // 10
    y = 8 + X.a + np.sin(2 * X.b) * X.c + noise * (1 + (X.a > 0)) * rng.normal(size=n_rows)
    return X, y.to_numpy()


def fitted(path, X, y, tmp_path, monkeypatch, **settings):
    model, late = TabMRegressor(**SMALL | settings), len(y) * 4 // 5
    match path:
        case "bag":
            return model.set_params(n_bags=3).fit(X, y)
        case "times":
            return model.fit(X, y, times="day")
        case "groups":
            return model.fit(X, y, groups=np.arange(len(y)) % 100)
        case "X_val" | "X_val, refit":
            model.set_params(refit="refit" in path)
            return model.fit(X[:late], y[:late], X_val=X[late:], y_val=y[late:])
        case "update":
            return model.fit(X[:-250], y[:-250]).update(X, y)
        case "update, new rows":
            return model.fit(X[:late], y[:late]).update(X[late:], y[late:])
        case "streamed":
            monkeypatch.setattr(sampling, "MOST_ROWS", 2000)
            X.assign(y=y).to_parquet(tmp_path / "rows.parquet")
            return model.fit_files(tmp_path / "rows.parquet", "y", stream=True)
    return model.set_params(refit=path == "refit").fit(X, y)


PATHS = ["plain", "refit", "bag", "times", "groups", "X_val", "X_val, refit", "streamed"]
PATHS += ["update", "update, new rows"]


def rows_for(path, noise):
    (X, y), (X_new, y_new) = draw(N, 0, noise), draw(3000, 1, noise)
    if path == "times":
        return X, y, X_new.assign(day=N // 10 + X_new.day // 10), y_new
    return X.drop(columns="day"), y, X_new.drop(columns="day"), y_new


@pytest.mark.parametrize("path", PATHS)
def test_quantiles_have_their_shares_below_them(path, tmp_path, monkeypatch):
    X, y, X_new, y_new = rows_for(path, 0.3)
    model = fitted(path, X, y, tmp_path, monkeypatch, loss="quantile:0.1,0.5,0.9")
    assert (y_new[:, None] < model.predict(X_new)).mean(0) == pytest.approx(LEVELS, abs=0.05)


@pytest.mark.parametrize(
    "path, loss, noise",
    # With hardly any noise, the error on later days is one draw of the last day's bias.
    [(path, "mse", 0.3 if path == "times" else 0.03) for path in PATHS]
    + [("bag", loss, 0.3) for loss in ("mae", "huber", "gamma", "poisson", "quantile:0.2,0.8")],
)
def test_intervals_cover_what_they_state(path, loss, noise, tmp_path, monkeypatch):
    X, y, X_new, y_new = rows_for(path, noise)
    model = fitted(path, X, y, tmp_path, monkeypatch, loss=loss)
    low, high = model.predict_interval(X_new, 0.8).T
    assert np.mean((low <= y_new) & (y_new <= high)) == pytest.approx(0.8, abs=0.06)
    if loss == "mse" and "update" not in path:
        error = np.sqrt(np.mean(np.square(model.predict(X_new) - y_new)))
        assert error < 1.1 * model.fit_report_["validation_score"]


def test_a_late_change_of_level_is_learnt_once():
    def rows(first_day, n_rows, seed):
        X, y = draw(n_rows, seed, first_day=first_day)
        return X, y + 5 * (X.day.to_numpy() >= 225)

    model = TabMRegressor(loss="quantile:0.1,0.5,0.9", **SMALL).fit(*rows(0, N, 0), times="day")
    X, y = rows(250, 1000, 1)
    assert (y[:, None] < model.predict(X)).mean(0) == pytest.approx(LEVELS, abs=0.12)


def test_the_end_of_a_growing_series_is_fitted():
    X = pd.DataFrame({"week": np.arange(400)})
    y = 100 * np.exp(X.week / 150) + np.random.default_rng(0).normal(0, 3, 400)
    model = TabMRegressor(**SMALL).fit(X, y, times="week")
    assert model.predict(X[-3:]) == pytest.approx(y[-3:].to_numpy(), rel=0.03)


@pytest.mark.parametrize("loss", ["poisson", "tweedie:1.5", "gamma"])
@pytest.mark.parametrize("spread", [0.5, 2.3])
def test_means_add_up_to_the_total_in_each_tenth(loss, spread):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-2, 2, (6000, 3)), columns=[*"abc"])
    mean = 300 * np.exp(spread * X.a.to_numpy())  # over one order of magnitude, or four
    if loss == "tweedie:1.5":
        counts = rng.poisson(np.sqrt(mean) / 4)
        y = rng.gamma(counts + 1e-12, 4 * np.sqrt(mean))
    else:
        y = rng.poisson(mean) if loss == "poisson" else rng.gamma(2, mean / 2)
    y_pred = TabMRegressor(loss=loss, **SMALL | {"d_block": 128}).fit(X, y).predict(X)
    assert y_pred.sum() == pytest.approx(y.sum(), rel=0.01)
    tenths = np.argsort(mean).reshape(10, -1)
    assert y_pred[tenths].sum(1) == pytest.approx(y[tenths].sum(1), rel=0.2)
