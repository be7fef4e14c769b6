"""Thresholds, calibrated probabilities, evaluation and CatBoost's names."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics
from sklearn.base import clone

from tabmkit import Predictor, TabMClassifier, TabMRegressor

pytestmark = pytest.mark.filterwarnings("error")

SMALL = {"k": 3, "d_block": 16, "max_epochs": 8, "batch_size": 64, "n_bags": 1, "random_state": 0}


def draw(seed, n=1500):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    logits = pd.DataFrame({"rare": 1.5 * X.a + X.c - 2, "common": 2 * X.b + 1})
    return X, (logits + rng.logistic(size=(n, 2)) > 0).astype(int)


(X, Y), (X_NEW, Y_NEW), (X_TEST, Y_TEST) = draw(0), draw(1), draw(2, 4000)


@pytest.fixture(scope="module")
def weighted():
    return TabMClassifier(**SMALL, class_weight="balanced").fit(X, Y.rare)


@pytest.fixture(scope="module")
def tagger():
    return TabMClassifier(**SMALL).fit(X, Y, 1 + 4 * Y.rare)


def calibrated(model, y=Y_NEW.rare):
    return model.with_threshold(None).calibrate(X_NEW, y, probabilities=True)


def in_onnx(model, path):
    model.to_onnx(path)
    return onnxruntime.InferenceSession(path).run(None, {c: X_TEST[c].to_numpy() for c in X_TEST})


def total_cost(y, chosen):
    return -np.sum(7 * (y > chosen) + (y < chosen))


@pytest.mark.parametrize(
    "rule, score",
    [
        ({}, metrics.f1_score),
        ({"metric": "accuracy"}, metrics.accuracy_score),
        ({"metric": "balanced_accuracy"}, metrics.balanced_accuracy_score),
        ({"cost": (7, 1)}, total_cost),
    ],
)
def test_no_threshold_beats_the_chosen_one(weighted, rule, score):
    rows, y = X_NEW[:60], Y_NEW.rare[:60]
    p = weighted.predict_proba(rows)[:, 1]
    best = max(score(y, (p >= cut).astype(int)) for cut in [*p, 2])
    assert score(y, weighted.choose_threshold(rows, y, **rule).predict(rows)) == best
    assert weighted.predictor_.decision_threshold is None


def test_each_label_gets_a_threshold_that_the_file_and_onnx_keep(tagger, tmp_path):
    decided = tagger.choose_threshold(X_NEW, Y_NEW, cost=[(1, 9), (9, 1)])
    high, low = decided.predictor_.decision_threshold
    assert low < 0.3 and high > 0.7
    expected = tagger.predict_proba(X_TEST) >= [high, low]
    decided.save(tmp_path / "model.tabm")
    assert_array_equal(Predictor.load(tmp_path / "model.tabm").predict(X_TEST), expected)
    assert_array_equal(in_onnx(decided, tmp_path / "model.onnx")[0], expected)
    by_name = tagger.with_threshold({"common": low, "rare": high})
    f1 = by_name.evaluate(X_TEST, Y_TEST).scores.score["f1"]
    assert f1 == pytest.approx(metrics.f1_score(Y_TEST, expected, average="macro"))
    with pytest.warns(UserWarning, match="all agree on 'rare'"):
        assert (
            tagger.choose_threshold(X_NEW, Y_NEW.assign(rare=0)).predictor_.decision_threshold[0]
            == 0.5
        )


@pytest.mark.parametrize(
    "y, rule, message",
    [
        (Y_NEW.rare, {"metric": "roc_auc"}, "'f1', 'accuracy'"),
        (Y_NEW.rare, {"metric": "f1", "cost": (1, 2)}, "Leave out one"),
        *((Y_NEW.rare, {"cost": c}, "two positive") for c in (5, (0, 1), "51", (1, np.nan))),
        (0 * Y_NEW.rare, {}, "same in all these rows"),
    ],
)
def test_a_threshold_that_cannot_be_chosen_is_refused(weighted, y, rule, message):
    with pytest.raises(ValueError, match=message):
        weighted.choose_threshold(X_NEW, y, **rule)


def test_calibration_undoes_class_weights_in_the_file_and_in_onnx(weighted, tmp_path):
    model, rate = calibrated(weighted), Y_NEW.rare.mean()
    assert weighted.predict_proba(X_NEW)[:, 1].mean() > rate + 0.08
    assert model.predict_proba(X_NEW)[:, 1].mean() == pytest.approx(rate, abs=0.002)
    p = model.predict_proba(X_TEST)
    assert metrics.log_loss(Y_TEST.rare, p) < 0.9 * metrics.log_loss(
        Y_TEST.rare, weighted.predict_proba(X_TEST)
    )
    assert_allclose(model.member_weights_ @ model.predict_members(X_TEST), p)
    why = model.explain(X_TEST[:9])
    assert_allclose(why.base_values + why.values.sum(axis=1), p[:9, 1], atol=1e-4)
    assert why.base_values[0] == pytest.approx(rate, abs=0.03)
    assert_allclose(in_onnx(model, tmp_path / "model.onnx")[1], p, atol=1e-5)
    model.save(tmp_path / "model.tabm")
    stored = Predictor.load(tmp_path / "model.tabm")
    assert_array_equal(stored.predict_proba(X_TEST), p)
    assert (
        stored.has_calibrated_probabilities and not weighted.predictor_.has_calibrated_probabilities
    )
    covered = stored.predict_set(X_TEST, 0.95)[np.arange(len(p)), Y_TEST.rare]
    assert covered.mean() == pytest.approx(0.95, abs=0.02)
    assert not stored.drift(X_TEST).attrs["prediction"]["drifted"]


@pytest.mark.parametrize("settings", [{}, {"monotonic_cst": {"a": 1, "b": 1}}, {"offset": "c"}])
def test_a_second_calibration_finds_nothing_left_to_correct(settings):
    # One epoch leaves the logits too small, so the scale matters.
    model = TabMClassifier(**SMALL | {"max_epochs": 1}, **settings).fit(X, Y.rare)
    once = calibrated(model)
    p = once.predict_proba(X_TEST)
    assert np.abs(p - model.predict_proba(X_TEST)).max() > 0.1
    assert_allclose(calibrated(once).predict_proba(X_TEST), p, atol=0.03)


def test_several_classes_and_several_labels_get_their_rates_back(tagger):
    y, y_new = Y.rare + Y.common, Y_NEW.rare + Y_NEW.common
    model = calibrated(TabMClassifier(**SMALL, class_weight={2: 6}).fit(X, y), y_new)
    assert_allclose(model.predict_proba(X_NEW).mean(0), np.bincount(y_new) / len(y), atol=0.003)
    assert_allclose(
        calibrated(tagger, Y_NEW).predict_proba(X_NEW).mean(0), Y_NEW.mean(), atol=0.003
    )
    with pytest.raises(ValueError, match="regressor has no probabilities"):
        TabMRegressor(**SMALL).fit(X, y).calibrate(X_NEW, y_new, probabilities=True)


def test_a_chosen_threshold_decides_alike_after_calibration(weighted):
    decided = weighted.choose_threshold(X_NEW, Y_NEW.rare)
    before, threshold = decided.predict(X_TEST), decided.predictor_.decision_threshold
    decided.calibrate(X_NEW, Y_NEW.rare, probabilities=True)
    assert decided.predictor_.decision_threshold < threshold - 0.1
    assert np.mean(decided.predict(X_TEST) == before) > 0.98


def test_changed_networks_say_what_no_longer_holds(weighted):
    model = calibrated(weighted).choose_threshold(X_NEW, Y_NEW.rare)
    with pytest.warns(UserWarning, match="no longer calibrated.*threshold is kept"):
        pruned = model.prune(X_TEST, Y_TEST.rare).predictor_
    assert pruned.decision_threshold == model.predictor_.decision_threshold
    with pytest.warns(UserWarning) as caught:
        updated = model.update(X_TEST, Y_TEST.rare).predictor_
    assert "threshold that relied on them is removed" in str(caught[-1].message)
    assert updated.decision_threshold is None
    assert not pruned.has_calibrated_probabilities and not updated.has_calibrated_probabilities


def test_an_evaluation_has_scores_intervals_and_levels(weighted, tmp_path):
    shop = np.where(X_TEST.index == 0, "secret", np.where(X_TEST.b > 0, "<b>north", None))
    report = weighted.evaluate(X_TEST.assign(shop=shop), Y_TEST.rare, by="shop")
    p, is_right = weighted.predict_proba(X_TEST)[:, 1], weighted.predict(X_TEST) == Y_TEST.rare
    assert report.scores.score["roc_auc"] == pytest.approx(metrics.roc_auc_score(Y_TEST.rare, p))
    assert report.scores.baseline["roc_auc"] == 0.5
    low, high = report.scores.loc["accuracy", ["low", "high"]]
    assert high - low == pytest.approx(3.92 * is_right.std() / len(p) ** 0.5, rel=0.2)
    assert report.by_level.index.tolist() == ["(missing)", "<b>north", "(others)"]
    assert report.by_level.accuracy["<b>north"] == is_right[shop == "<b>north"].mean()
    assert "roc_auc" in repr(report)
    report.save(tmp_path / "page.html")
    for html in (report._repr_html_(), (tmp_path / "page.html").read_text("utf-8")):
        assert "&lt;b&gt;north" in html and "secret" not in html and 'id="ranking"' in html


def test_an_interval_from_a_sample_is_as_wide_as_that_of_all_rows(weighted, monkeypatch):
    whole = weighted.evaluate(X_TEST, Y_TEST.rare).scores
    monkeypatch.setattr("tabmkit.runtime.scores.RESAMPLED_CELLS", 1)
    sampled = weighted.evaluate(X_TEST, Y_TEST.rare).scores
    assert_allclose(sampled.high - sampled.low, whole.high - whole.low, rtol=0.35)


@pytest.mark.parametrize("by", ["a", pd.Series(pd.date_range("2020", periods=200))])
def test_numbers_and_dates_are_scored_in_ranges(weighted, by):
    levels = weighted.evaluate(X_NEW[:200], Y_NEW.rare[:200], by=by).by_level
    assert levels["rows"].tolist() == [40] * 5
    assert levels.index[0].startswith("up to -0." if isinstance(by, str) else "up to 2020-02-09")


@pytest.mark.parametrize("start", [1.7e9, 2**60, np.datetime64("2020-01-01T00:00:00.000")])
def test_ranges_that_lie_close_together_keep_names_of_their_own(weighted, start):
    levels = weighted.evaluate(X_NEW[:200], Y_NEW.rare[:200], by=start + np.arange(200)).by_level
    assert levels["rows"].tolist() == [40] * 5


def test_catboosts_arguments_get_an_error_that_names_ours():
    with pytest.raises(TypeError, match=r"For iterations, use preset.*categorical_features"):
        TabMClassifier(iterations=500, cat_features=["a"])
    with pytest.raises(TypeError, match="For embedding_features, use nothing"):
        TabMClassifier(embedding_features=["a"])
    with pytest.raises(TypeError, match=r"For eval_set, use fit\(X, y, X_val"):
        TabMRegressor().fit(X, Y.rare, eval_set=(X_NEW, Y_NEW.rare))
    with pytest.raises(ValueError, match="For thread_count, use n_jobs"):
        clone(TabMRegressor()).set_params(thread_count=2)
