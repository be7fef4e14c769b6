"""Awkward targets and weights, and rows that are not independent."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tabmkit import TabMClassifier, TabMRegressor, load
from tabmkit.baselines import make_baseline
from tabmkit.fitting.dataset import read_dataset

SMALL = {"preset": "fast", "d_block": 32, "max_epochs": 10, "random_state": 0}
BRIEF = SMALL | {"max_epochs": 1}


def make_table(n_rows, seed):
    """Groups of 25 rows, each with an effect and a device of its own."""
    rng, group = np.random.default_rng(seed), np.arange(n_rows) // 25
    X = pd.DataFrame(rng.normal(size=(n_rows, 2)), columns=["a", "b"])
    X["device"] = [f"device {seed} {each}" for each in group]
    signal = 0.8 * X["a"] + 0.5 * X["b"] + 0.4 * rng.normal(size=n_rows)
    return X, signal.to_numpy(), group


X, Y, GROUPS = make_table(1500, 0)
X_NEW, Y_NEW, GROUPS_NEW = make_table(2000, 1)
NUMBERS = ["a", "b"]


@pytest.mark.filterwarnings("ignore:Most values in column 'device'")
def test_a_device_within_a_group_does_no_harm_on_new_groups():
    effects = np.random.default_rng(2).normal(size=100)
    model = TabMRegressor(**SMALL).fit(X, Y + effects[GROUPS], groups=GROUPS)
    assert np.sqrt(np.mean(np.square(model.predict(X_NEW) - Y_NEW))) < 0.6


@pytest.mark.parametrize(
    "preset, given, n_lookups", [("fast", None, 1), ("fast", False, 0), ("paper", True, 1)]
)
def test_category_statistics_can_be_turned_off_and_on(preset, given, n_lookups):
    model = TabMRegressor(**BRIEF | {"preset": preset}, k=2, category_statistics=given)
    model.fit(X, Y + np.sin(X["device"].factorize()[0]))
    assert len(model.predictor_.parts[0].encoder.blocks["lookups"]) == n_lookups


@pytest.mark.parametrize("loss", ["mae", "huber"])
def test_wild_cells_do_no_harm_to_a_robust_loss(loss):
    level = np.arange(len(X)) % 100
    table, y = X[NUMBERS].assign(level=[f"level {each}" for each in level]), Y + np.sin(level)
    wild = np.where(np.arange(len(y)) % 149 == 0, 1e9, y)
    model = TabMRegressor(loss=loss, **SMALL).fit(table, wild)
    assert np.median(np.abs(model.predict(table) - y)) < 0.35
    assert np.median(np.diff(model.predict_interval(table))) < 2.5


def test_the_quantiles_of_a_skewed_target_cover_their_shares():
    model = TabMRegressor(loss="quantile:0.1,0.5,0.9", random_state=0)
    model.fit(X[NUMBERS], np.exp(3 * Y))
    below = np.mean(np.exp(3 * Y_NEW)[:, None] < model.predict(X_NEW), axis=0)
    assert below == pytest.approx([0.1, 0.5, 0.9], abs=0.05)
    small = X_NEW["a"] < -1
    assert np.mean(np.exp(3 * Y_NEW[small]) < model.predict(X_NEW[small])[:, 1]) == pytest.approx(
        0.5, abs=0.15
    )


@pytest.mark.parametrize("floor", [0, 1])
def test_a_skewed_target_has_one_prediction_in_training_the_file_and_onnx(floor, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    y, y_new = (np.where(np.exp(3 * each) > floor, np.exp(3 * each), 0) for each in (Y, Y_NEW))
    model = TabMRegressor(loss="mae", precision="float32", **SMALL)
    model.fit(X[NUMBERS], y, X_val=X_NEW, y_val=y_new).save(tmp_path / "model.tabm")
    model.to_onnx(tmp_path / "model.onnx")
    y_pred = load(tmp_path / "model.tabm").predict(X_NEW)
    assert model.predictor_.link == "log"
    assert np.abs(y_pred - y_new).mean() == pytest.approx(
        model.fit_report_["validation_score"], 1e-4
    )
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    exported = session.run(None, {name: X_NEW[name].to_numpy() for name in NUMBERS})[0]
    assert_allclose(exported, y_pred, rtol=1e-3, atol=1e-3)


def test_several_quantiles_are_scored_against_the_best_constants():
    model = TabMRegressor(loss="quantile:0.1,0.9", **SMALL).fit(X[NUMBERS], Y)
    # The signal leaves noise of 0.4 in a target whose deviation is 1.02.
    assert model.score(X_NEW, Y_NEW) == pytest.approx(1 - 0.4 / 1.02, abs=0.05)


def test_a_loss_function_chooses_the_epoch():
    def pinball(outputs, target):
        return (0.9 * (target - outputs)).maximum(0.1 * (outputs - target))

    model = TabMRegressor(loss=pinball, **SMALL).fit(X[NUMBERS], Y)
    assert model.fit_report_["metric"] == "loss"
    assert np.mean(model.predict(X_NEW) > Y_NEW) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("form", [pd.DataFrame, pa.table, lambda frame: frame.to_dict("records")])
@pytest.mark.parametrize("argument, name", [("groups", "device"), ("times", "day"), ("times", "a")])
def test_groups_and_times_may_be_the_name_of_a_column(form, argument, name):
    table = X.assign(day=pd.Timestamp("2025-01-01") + pd.to_timedelta(GROUPS % 7, "D"))
    named, given = (
        getattr(read_dataset(form(table), Y, "regression", **{argument: column}).sample, argument)
        for column in (name, table[name])
    )
    assert_array_equal(named, given)


def test_a_name_needs_columns_with_names():
    with pytest.raises(ValueError, match="times='date' names a column"):
        TabMRegressor().fit(np.eye(4), np.arange(4), times="date")


def test_class_weight_may_name_a_class_that_these_rows_lack():
    labels = np.where(Y > 0, "high", "low")
    every_class = {"high": 2, "low": 1, "rare": 9}
    dataset = read_dataset(X, labels, "classification", class_weight=every_class)
    assert dataset.class_weights.tolist() == [2, 1]
    with pytest.warns(UserWarning, match="class_weight names 'rare'"):
        TabMClassifier(class_weight={"rare": 9}, **BRIEF).fit(X, labels)


@pytest.mark.parametrize("name", ["tabm", "linear", "random-forest"])
def test_a_class_whose_rows_weigh_zero_keeps_its_column(name):
    labels = np.where(Y < -1, "a", np.where(Y < 0, "b", "c")).astype(object)
    weights = (labels != "a").astype(float)
    labels[weights.argmin()] = None
    model = TabMClassifier(**SMALL) if name == "tabm" else make_baseline(name, "classification")
    probabilities = model.fit(X[NUMBERS], labels, weights).predict_proba(X_NEW)
    assert model.classes_.tolist() == ["a", "b", "c"]
    assert probabilities[:, 0].mean() < 0.02
    assert probabilities[Y_NEW > 1, 2].mean() > 0.8
