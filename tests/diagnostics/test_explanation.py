from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.inspection import permutation_importance

from tabmkit import TabMClassifier, TabMRegressor
from tabmkit.diagnostics import explanation

TINY = {"k": 3, "n_blocks": 2, "d_block": 16, "max_epochs": 8, "batch_size": 64, "n_bags": 1}
TINY |= {"preset": "paper", "n_bins": 8, "learning_rate": 0.01}
rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "noise": rng.normal(size=400),
        "constant": 1,
        "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=400), "D"),
        "size": np.where(rng.random(400) < 0.1, np.nan, rng.normal(size=400)),
        "plan": rng.choice(["a", "b", "c"], 400),
    }
)
y = 3 * X["size"].fillna(0) + 2 * (X["plan"] == "a") + 2 * (X["day"] > "2021-01-01")
y = y.to_numpy() + rng.normal(size=400) / 10


@pytest.fixture(scope="module")
def model():
    return TabMRegressor(**TINY, random_state=0).fit(X, y)


def test_importance_finds_the_columns_that_made_the_target(model):
    found = model.feature_importance(X, y)["importance"]
    assert found.index.tolist() == X.columns.tolist()
    assert found.idxmax() == "size"
    assert min(found["plan"], found["day"]) > 3 * abs(found["noise"])
    assert found["constant"] == 0


def test_importance_equals_shuffling_the_raw_frame(model):
    seed = int(np.random.default_rng(7).integers(2**31))
    plain = permutation_importance(
        model, X, y, scoring="neg_mean_absolute_error", n_repeats=2, random_state=seed
    )
    found = model.feature_importance(X, y, metric="mae", n_repeats=2, random_state=7)
    assert_allclose(found["importance"], plain.importances_mean, atol=1e-5)
    assert_allclose(found["std"], plain.importances_std, atol=1e-5)


@pytest.mark.parametrize(
    "convert",
    [
        pa.Table.from_pandas,
        lambda frame: pytest.importorskip("polars").from_pandas(frame),
        lambda frame: frame.to_dict("records"),
        lambda frame: frame[frame.columns[::-1]].drop(columns="constant").assign(extra=0),
    ],
    ids=["arrow", "polars", "records", "reordered"],
)
def test_every_kind_of_table_gives_the_same_importance(model, convert):
    assert_frame_equal(model.feature_importance(convert(X), y), model.feature_importance(X, y))


@pytest.mark.parametrize("metric", ["log_loss", "accuracy"])
def test_a_useful_column_is_positive_in_either_direction(metric):
    matrix = np.random.default_rng(1).normal(size=(300, 3))
    labels = np.where(matrix[:, 1] + 0.4 * matrix[:, 0] > 0, "yes", "no")
    model = TabMClassifier(**TINY, metric=metric, random_state=0).fit(matrix, labels)
    found = model.feature_importance(sparse.csr_array(matrix), labels)["importance"]
    assert found["x1"] > 0.1
    assert found.idxmax() == "x1"


def test_quantiles_are_scored_together():
    model = TabMRegressor(**TINY, loss="quantile:0.1,0.9", random_state=0).fit(X, y)
    assert model.feature_importance(X, y)["importance"].idxmax() == "size"
    with pytest.raises(ValueError, match="Leave metric unset"):
        model.feature_importance(X, y, metric="rmse")


def test_importance_uses_at_most_max_rows(model):
    rows = explanation.sample_rows(len(X), 50)
    assert_frame_equal(
        model.feature_importance(X, y, max_rows=50), model.feature_importance(X.iloc[rows], y[rows])
    )


def test_mistakes_are_named(model):
    with pytest.raises(NotFittedError):
        TabMRegressor().feature_importance(X, y)
    with pytest.raises(ValueError, match="n_repeats"):
        model.feature_importance(X, y, n_repeats=0)
    with pytest.raises(ValueError, match="Unknown regression metric 'accuracy'"):
        model.feature_importance(X, y, metric="accuracy")
    classifier = TabMClassifier(**TINY, random_state=0).fit(X, y > 2)
    with pytest.raises(ValueError, match="roc_auc is undefined"):
        classifier.feature_importance(X, np.ones(len(X), bool), metric="roc_auc")


@pytest.mark.parametrize("variant", ["tabm", "mini", "packed"])
def test_heads_turn_representations_into_the_members_predictions(variant, monkeypatch):
    monkeypatch.setattr("tabmkit.network.forward.TILE_VALUES", 3000)
    model, wider = (
        TabMRegressor(**TINY | {"d_block": d, "max_epochs": 1}, variant=variant, random_state=0)
        for d in (8, 12)
    )
    parts = model.fit(X, y).predictor_.parts + wider.fit(X, y).predictor_.parts
    model.predictor_ = replace(model.predictor_, parts=parts)

    hidden = model.member_representations(X)

    assert [layer.shape for layer in hidden] == [(400, 8)] * 3 + [(400, 12)] * 3
    assert min(layer.min() for layer in hidden) == 0
    members = model.predict_members(X)
    for number, layer in enumerate(hidden):
        part, i = parts[number // 3], number % 3
        output = (
            layer @ part.network.weights["head.weight"][i] + part.network.weights["head.bias"][i]
        )
        expected = (output * part.target_scale + part.target_offset)[:, 0]
        assert_allclose(members[:, number], expected, atol=1e-4)


def test_representations_of_one_record_and_of_no_rows(model):
    record = model.member_representations(X.iloc[0].to_dict())
    assert_allclose(record[1][0], model.member_representations(X)[1][0], atol=1e-5)
    assert_array_equal(
        [layer.shape for layer in model.member_representations(X[:0])], [(0, 16)] * 3
    )


@pytest.mark.parametrize("column", ["plan", "size"])
def test_representations_of_only_categories_or_only_numbers(column):
    model = TabMRegressor(**TINY | {"max_epochs": 1}, random_state=0).fit(X[[column]], y)
    assert np.shape(model.member_representations(X)) == (3, 400, 16)
