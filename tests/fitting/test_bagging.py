import itertools
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import root_mean_squared_error

import tabmkit
from tabmkit import TabMClassifier, TabMRegressor
from tabmkit.fitting import phases, presets

SMALL = {"k": 2, "d_block": 24, "max_epochs": 10, "random_state": 0, "precision": "float32"}
FOLDS = SMALL | {"n_bags": 3, "refit": False}
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(300, 3)), columns=list("abc"))
Y = (X["a"] + X["b"] ** 2 + 0.3 * rng.normal(size=300)).to_numpy()


def by_fold(model):
    """Each fold model's predictions for X, (rows, folds)."""
    return model.predict_members(X).reshape(len(X), -1, SMALL["k"]).mean(2)


def predicting_fold(model):
    """Which fold model gave each row's out-of-fold prediction."""
    gaps = np.abs(by_fold(model) - model.oof_predictions_[:, None])
    assert np.nanmax(gaps.min(1)) < 1e-4
    return np.where(np.isnan(gaps[:, 0]), -1, gaps.argmin(1))


def test_a_bag_is_one_estimator_and_one_file(tmp_path):
    model = TabMRegressor(**FOLDS).fit(X, Y)
    model.save(tmp_path / "bag.tabm")
    assert_allclose(model.member_weights_, np.full(6, 1 / 6))
    assert np.bincount(predicting_fold(model)).tolist() == [100, 100, 100]
    assert_array_equal(tabmkit.load(tmp_path / "bag.tabm").predict(X), model.predict(X))
    score = root_mean_squared_error(Y, model.oof_predictions_)
    assert model.fit_report_["validation_score"] == pytest.approx(score)


def test_out_of_fold_predictions_know_nothing_of_their_rows():
    noise = np.random.default_rng(1).normal(size=len(X))
    settings = SMALL | {"max_epochs": 30, "patience": 0, "batch_size": 32, "learning_rate": 0.01}
    calls = itertools.count()

    def rising(y_true, y_pred):
        """Keeps the last and most overfitted epoch."""
        return next(calls)

    rising.greater_is_better = True
    model = TabMRegressor(n_bags=3, metric=rising, **settings)
    model.fit(X, noise)
    assert np.corrcoef(model.predict(X), noise)[0, 1] > 0.5
    assert np.corrcoef(model.oof_predictions_, noise)[0, 1] < 0.2


def test_folds_keep_groups_whole():
    groups = np.arange(len(X)) % 17
    folds = predicting_fold(TabMRegressor(**FOLDS).fit(X, Y, groups=groups))
    assert all(len(set(folds[groups == group])) == 1 for group in range(17))


def test_folds_by_time_predict_only_later_rows():
    times = rng.permutation(len(X))
    folds = predicting_fold(TabMRegressor(**FOLDS).fit(X, Y, times=times))
    in_time_order = folds[np.argsort(times)]
    assert (np.diff(in_time_order) >= 0).all() and set(in_time_order) == {-1, 0, 1, 2}


def test_rows_of_weight_zero_keep_their_place_in_the_out_of_fold_predictions():
    weights = np.arange(len(X)) % 3
    model = TabMClassifier(n_bags=2, **SMALL).fit(X, Y > 1, weights)
    assert_array_equal(np.isnan(model.oof_predictions_).all(1), weights == 0)
    assert_allclose(model.oof_predictions_[weights > 0].sum(1), 1, rtol=1e-5)


def test_given_validation_rows_leave_no_out_of_fold_predictions():
    model = TabMRegressor(n_bags=2, **SMALL).fit(X, Y).fit(X, Y, X_val=X[:50], y_val=Y[:50])
    assert not hasattr(model, "oof_predictions_")
    assert not np.allclose(*by_fold(model).T)


def test_small_tables_are_bagged_by_default_with_two_kinds_of_network():
    model = TabMRegressor(**SMALL).fit(X, Y)
    kinds = [part.network.spec.embedding.kind for part in model.predictor_.parts]
    assert kinds == ["piecewise", "cosine"] * 2
    assert np.isfinite(model.oof_predictions_).all()


def test_networks_that_share_validation_rows_are_weighted_by_them():
    model = TabMRegressor(**SMALL).fit(X[:200], Y[:200], X_val=X[200:], y_val=Y[200:])
    errors = [root_mean_squared_error(Y[200:], own) for own in by_fold(model)[200:].T]
    weights = model.member_weights_.reshape(4, -1).sum(1)
    assert weights[np.argmin(errors)] > 0.25 > weights[np.argmax(errors)] > 0
    score = root_mean_squared_error(Y[200:], model.predict(X[200:]))
    assert model.fit_report_["validation_score"] == pytest.approx(score, 1e-4)


def test_a_chosen_setting_holds_for_every_network():
    model = TabMRegressor(embedding="piecewise", **SMALL).fit(X, Y)
    assert {part.network.spec.embedding.kind for part in model.predictor_.parts} == {"piecewise"}


@pytest.mark.parametrize("by", ["groups", "times"])
def test_the_default_bag_needs_no_more_groups_or_times_than_one_split(by):
    model = TabMRegressor(**SMALL).fit(X, Y, **{by: np.arange(len(X)) >= 250})
    assert (model.fit_report_["n_networks"], model.fit_report_["n_validation_rows"]) == (4, 50)


def test_many_small_groups_get_folds_by_default():
    assert np.isfinite(TabMRegressor(**SMALL).fit(X, Y, groups=X.index // 3).oof_predictions_).all()


def test_best_weights_different_networks_by_their_held_out_predictions():
    given = {"X_val": X[200:], "y_val": Y[200:]}
    model = TabMRegressor(preset="best", n_bags=1, **SMALL).fit(X[:200], Y[:200], **given)
    score = root_mean_squared_error(Y[200:], model.predict(X[200:]))
    singles = pd.DataFrame(model.history_).groupby("network")["validation_score"].min()

    assert len(singles) == 16 and score < singles.median()
    assert model.fit_report_["validation_score"] == pytest.approx(score, 1e-4)
    assert model.member_weights_.sum() == pytest.approx(1)
    assert {part.network.spec.d_block for part in model.predictor_.parts} == {24}


def test_best_trains_round_after_round_on_the_same_folds():
    model = TabMRegressor(preset="best", **SMALL).fit(X, Y)
    networks = pd.DataFrame(model.history_).groupby("network")
    assert networks["fold"].first().tolist() == [0, 1, 2, 3] * 4
    assert model.fit_report_["stopped_by"] == "max_networks"
    assert model.member_weights_ == pytest.approx(1 / model.n_members_)
    score = root_mean_squared_error(Y, model.oof_predictions_)
    assert model.fit_report_["validation_score"] == pytest.approx(score)
    assert score**2 < (networks["validation_score"].min() ** 2).mean()
    timed = TabMRegressor(preset="best", time_limit=1000, **SMALL | {"max_epochs": 1}).fit(X, Y)
    assert timed.fit_report_["n_networks"] == 64


def test_best_returns_a_model_however_little_time_there_is():
    model = TabMRegressor(preset="best", time_limit=1e-6, random_state=0).fit(X, Y)
    assert model.fit_report_["stopped_by"] == "time_limit"
    assert np.isfinite(model.predict(X)).all()


@pytest.mark.parametrize("noise, n_networks", [(0.0, 1), (10.0, 3)])
def test_on_a_large_table_noise_buys_networks_that_share_their_rows(noise, n_networks, monkeypatch):
    monkeypatch.setattr(presets, "SMALL_TABLE_ROWS", 1000)
    monkeypatch.setattr(presets, "USUAL_ROWS", 3000)
    monkeypatch.setattr(phases, "encode", encode := mock.Mock(wraps=phases.encode))
    rng = np.random.default_rng(0)
    features = rng.normal(size=(3000, 4))
    target = np.sin(features[:, :2]).prod(1) + noise * rng.normal(size=3000)
    models = [
        TabMRegressor(d_block=24, batch_size=64, random_state=0, n_jobs=n).fit(features, target)
        for n in (1, 2)
    ]
    assert (models[0].fit_report_["n_networks"], encode.call_count) == (n_networks, 2)
    np.testing.assert_array_equal(*(model.predict(features) for model in models))
