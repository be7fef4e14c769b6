"""Losses with a log link, exposures and offsets."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_tweedie_deviance

import tabmkit
from tabmkit import TabMClassifier, TabMRegressor
from tabmkit.io.files import columnar
from tabmkit.tables import sampling

SMALL = {"k": 2, "d_block": 32, "max_epochs": 10, "n_bags": 1, "n_jobs": 1, "random_state": 0}
N = 1200
rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "risk": rng.normal(size=N),
        "region": rng.choice([f"r{at}" for at in range(40)], N),
        "years": np.exp(rng.uniform(-2, 2, N)),
        "prior": rng.normal(0, 0.5, N),
    }
)
MEAN = (20 * X.years * np.exp(0.7 * X.risk + X.prior)).to_numpy()
Y = rng.poisson(MEAN).astype(float)
RATES = {"loss": "poisson", "exposure": "years", "offset": "prior"}


def regressor(**changes):
    return TabMRegressor(**SMALL | RATES | changes)


def relative_error(prediction):
    return np.median(np.abs(prediction / MEAN - 1))


@pytest.fixture(scope="module")
def model():
    return regressor(n_bags=2).fit(X, Y)


@pytest.mark.parametrize("step", ["native", "plain"])
@pytest.mark.parametrize("loss, power", [("poisson", 1), ("gamma", 2), ("tweedie:1.4", 1.4)])
def test_the_true_mean_is_learnt_and_validation_scores_the_model(loss, power, step, monkeypatch):
    monkeypatch.setenv("TABMKIT_STEP", step)
    y = np.random.default_rng(0).gamma(20, MEAN / 20) if power == 2 else Y
    fitted = regressor(loss=loss, refit=False).fit(X[:900], y[:900], X_val=X[900:], y_val=y[900:])
    assert fitted.fit_report_["step"] == step
    assert relative_error(fitted.predict(X)) < 0.1
    score = mean_tweedie_deviance(y[900:], fitted.predict(X[900:]), power=power)
    assert fitted.fit_report_["validation_score"] == pytest.approx(score, rel=0.02)


@pytest.mark.filterwarnings("ignore:Many values")
def test_predictions_are_positive_and_proportional_to_exposure(model):
    prediction = model.predict(X)
    assert_array_equal(model.predict(X.assign(years=X.years * 1024)), prediction * 1024)
    assert_allclose(model.predict(X.assign(prior=X.prior + 1)), prediction * np.e, rtol=1e-12)
    assert model.predict(X[:1].assign(years=0)) == 0
    assert model.predict(X[:2].assign(risk=[-1e300, 1e300], region="new")).min() > 0
    assert relative_error(model.oof_predictions_) < 0.15


def test_the_exposure_takes_its_part_in_an_explanation(model):
    values, base = model.shap_values(X[:3])
    assert_allclose(base + values.sum(1), model.predict(X[:3]), rtol=1e-5)
    assert values[:, 2].all()


def test_intervals_cover_and_stay_in_range(model):
    low, high = model.predict_interval(X, 0.95).T
    assert low.min() == 0 and np.mean((low <= Y) & (high >= Y)) > 0.9


def test_the_file_and_onnx_predict_alike(model, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model.save(tmp_path / "m.tabm")
    loaded = tabmkit.load(tmp_path / "m.tabm")
    assert loaded.get_params() == model.get_params()
    assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    assert_allclose(loaded.predictor_.predict(X.iloc[3].to_dict()), model.predict(X)[3], rtol=1e-5)
    loaded.to_onnx(tmp_path / "m.onnx")
    feed = {name: X[name].to_numpy(object if name == "region" else float, copy=True) for name in X}
    feed["years"][0] = -1
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, feed)
    assert np.isnan(found[0])
    assert_allclose(found[1:], model.predict(X)[1:], rtol=1e-4)


def test_an_exposure_that_is_constant_in_training_still_counts():
    matrix = X[["risk", "years"]].assign(years=1).to_numpy()
    fitted = regressor(exposure=-1, offset=None, max_epochs=1).fit(matrix, np.c_[Y, 2 * Y])
    assert_allclose(fitted.predict(matrix * [1, 3]), 3 * fitted.predict(matrix))
    matrix[5, 1] = -1
    with pytest.raises(ValueError, match="in data row 6,"):
        fitted.predict(matrix)


def test_rows_without_exposure_or_events_are_harmless():
    empty = X[:300].assign(years=0.0)
    fitted = regressor().fit(pd.concat([X, empty]), np.append(Y, np.zeros(300)))
    assert relative_error(fitted.predict(X)) < 0.1


@pytest.mark.parametrize("loss", ["mse", "quantile:0.5"])
def test_a_large_offset_is_added_without_a_loss_of_precision(loss):
    table = X.assign(prior=1e12 * np.exp(X.prior))
    y = table.prior + X.risk
    fitted = regressor(loss=loss, exposure=None).fit(table, y)
    assert np.abs(fitted.predict(table) - y).mean() < 0.2


def test_a_classifiers_offset_moves_the_log_odds():
    table = X.assign(prior=4 * X.prior)
    labels = table.prior + X.risk + np.random.default_rng(0).logistic(size=N) > 0
    fitted = TabMClassifier(**SMALL, offset="prior").fit(table, labels)
    before, after = (fitted.predict_members(table.assign(prior=prior)) for prior in (0, 2))
    assert_allclose(np.diff(np.log(after)) - np.diff(np.log(before)), 2)
    best = log_loss(labels, 1 / (1 + np.exp(-table.prior - X.risk)))
    assert log_loss(labels, fitted.predict_proba(table)) < best + 0.03


@pytest.mark.filterwarnings("ignore:.*nearly determines")
@pytest.mark.parametrize("link", ["log", "identity"])
def test_a_loss_function_with_a_link_gets_the_targets_as_they_are(link):
    y, seen = Y if link == "log" else 1e4 + 300 * X.risk + X.prior, set()

    def loss(outputs, target):
        seen.update(target.ravel().tolist())
        return outputs.exp() - target * outputs if link == "log" else (outputs - target).square()

    loss.link = link
    fitted = regressor(loss=loss, exposure="years" if link == "log" else None).fit(X, y)
    assert seen == set(np.float32(y).tolist())
    prediction = fitted.predict(X)
    assert relative_error(prediction) < 0.1 if link == "log" else np.abs(prediction - y).mean() < 60


@pytest.mark.parametrize(
    "column, value, message",
    [
        ("y", -1, "target 'y' is negative in data row 8,"),
        ("years", -0.5, "exposure 'years' is -0.5 in data row 8,"),
        ("years", np.nan, "exposure 'years' is missing in data row 8,"),
        ("years", 0, "exposure 'years' is zero in data row 8,"),
        ("prior", np.inf, "offset 'prior' is inf in data row 8,"),
        ("prior", 5000, "offset 'prior' is 5000.0 in data row 8, but this loss takes it for a log"),
    ],
)
def test_a_bad_cell_is_named(column, value, message):
    table = X.assign(y=Y + 1)
    table.loc[7, column] = value
    y, weights = table.pop("y"), np.arange(N)  # The first row is left out.
    with pytest.raises(ValueError, match=message):
        regressor().fit(table, y, weights)
    with pytest.raises(ValueError, match=message):
        regressor().fit(X, Y, X_val=table, y_val=y, sample_weight_val=weights)


@pytest.mark.parametrize("years", [-1, None, "long"])
def test_a_record_needs_its_exposure(model, years):
    with pytest.raises(ValueError, match=r"'years'.* in data row 1,"):
        model.predictor_.predict(X.iloc[0].to_dict() | {"years": years})


@pytest.mark.parametrize(
    "estimator, y, message",
    [
        (regressor(loss="mse"), Y, "needs a regressor with a log link"),
        (regressor(loss="gamma"), Y, "is zero in data row"),
        (regressor(), 0 * Y, "zero in every row"),
        (regressor(exposure="year"), Y, "Did you mean 'years'"),
        (regressor(offset="years"), Y, "another role"),
        (regressor(exposure="region"), Y, "An exposure must be"),
        (TabMClassifier(exposure="years"), Y > 9, "needs a regressor with a log link"),
        (TabMClassifier(offset="prior"), Y % 3, "two classes"),
    ],
)
def test_what_cannot_work_is_refused(estimator, y, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, y)


def test_streaming_learns_from_every_row_and_names_a_bad_one(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 200)
    monkeypatch.setattr(columnar, "_BATCH_CELLS", 1)
    table, path = X.assign(claims=Y), tmp_path / "claims.parquet"
    table.to_parquet(path, row_group_size=300)
    fitted = regressor(monotonic_cst={"risk": 1}).fit_files(path, "claims", stream=True)
    assert fitted.fit_report_["n_train_rows"] > 1000
    assert mean_poisson_deviance(Y, fitted.predict(X)) < 2 * mean_poisson_deviance(Y, MEAN)
    for column, value in (("claims", -1), ("years", -1), ("years", 0)):
        for row in (N - 2, N - 1):
            bad = table.assign(claims=Y + 1)
            bad.loc[row, column] = value
            bad.to_parquet(path, row_group_size=300)
            with pytest.raises(ValueError, match=f"'{column}' is .* in data row {row + 1},"):
                regressor().fit_files(path, "claims", stream=True)
