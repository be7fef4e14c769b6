from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tabmkit import Predictor
from tabmkit.fitting.calibration import calibrated_on
from tabmkit.runtime.conformal import Calibration, calibrate_classes, class_sets


def with_validation(predictor, X, y):
    table, y_true = predictor.read_labelled(X, y)
    return calibrated_on(predictor, table, y_true, predictor.average_output(table))


def covered(intervals, y):
    return (intervals[..., 0] <= y) & (y <= intervals[..., 1])


@pytest.fixture
def noisy_rows():
    """Rows whose noise depends on a category, on a number and on that number's absence."""

    def draw(predictor, n_rows, seed):
        rng = np.random.default_rng(seed)
        size = np.where(rng.random(n_rows) < 0.2, np.nan, rng.normal(size=n_rows))
        X = pd.DataFrame({"size": size, "plan": rng.choice(["a", "b", "c"], n_rows)})
        noise = np.where(X["plan"] == "b", 4, 1) * np.where(np.isnan(size), 3, 1 + (size > 0))
        centre = 0 if predictor is None else predictor.predict(X)
        return X, centre + noise * rng.normal(size=n_rows), noise

    return draw


@pytest.mark.parametrize("n, coverage, rank", [(9, 0.9, 9), (109, 0.9, 99), (100, 0.9, 91)])
def test_threshold_is_the_conformal_rank(n, coverage, rank):
    assert Calibration(np.arange(1.0, n + 1)[:, None], True).threshold(coverage) == rank


def test_too_few_rows_say_how_many_are_needed():
    with pytest.raises(ValueError, match="at least 9 held-out rows, but the model has 8"):
        Calibration(np.ones((8, 1)), True).threshold(0.9)


@pytest.mark.parametrize("coverage", [0, 1, 90, np.nan, "0.9", None])
def test_coverage_must_be_a_proportion(coverage):
    with pytest.raises(ValueError, match="between 0 and 1"):
        Calibration(np.ones((80, 1)), True).threshold(coverage)


@pytest.mark.parametrize("calibrate", [False, True])
def test_widths_follow_the_rows_noise_and_cover_every_kind_of_row(
    calibrate, draw_predictor, noisy_rows
):
    predictor = draw_predictor("regression", X=noisy_rows(None, 200, 0)[0])
    predictor = with_validation(predictor, *noisy_rows(predictor, 3000, 1)[:2])
    if calibrate:
        predictor = predictor.calibrated(*noisy_rows(predictor, 3000, 2)[:2])
    X, y, noise = noisy_rows(predictor, 10_000, 3)

    intervals = predictor.predict_interval(X)

    assert predictor.is_calibrated == calibrate
    assert 0.88 < covered(intervals, y).mean() < 0.92
    assert np.corrcoef(np.diff(intervals)[:, 0], noise)[0, 1] > 0.9
    # One width for all would cover the noisiest rows less than half the time.
    assert pd.Series(covered(intervals, y)).groupby(noise).mean().between(0.78, 0.96).all()


def test_even_noise_gives_nearly_even_widths(draw_predictor, draw_frame):
    predictor, X = draw_predictor("regression"), draw_frame(1000)
    y = predictor.predict(X) + np.random.default_rng(1).normal(size=1000)
    widths = np.diff(with_validation(predictor, X, y).predict_interval(draw_frame(1000, seed=1)))
    assert widths.std() < 0.1 * widths.mean()


@pytest.mark.parametrize("validated", [False, True])
@pytest.mark.parametrize("kind", ["regression", "multi-target", "quantile", "quantiles"])
def test_calibration_rows_are_covered_at_the_exact_rate(
    kind, validated, bag, draw_predictor, draw_frame, draw_target
):
    predictor = draw_predictor(kind, bag[:2])
    if validated:
        predictor = with_validation(predictor, draw_frame(100, 2), draw_target(kind, 100, 2))
    X, y = draw_frame(199, seed=1), draw_target(kind, 199, seed=1)

    intervals = predictor.calibrated(X, y).predict_interval(X, coverage=0.8)

    assert intervals.shape == (*y.shape, 2)
    # The 160th row lies on the bound itself, give or take rounding.
    assert np.isin(covered(intervals, y).sum(axis=0), [159, 160]).all()


def test_sets_cover_and_hold_the_predicted_class(draw_predictor, draw_frame):
    predictor, X = draw_predictor("multiclass"), draw_frame(6000, seed=1)
    probabilities = predictor.predict_proba(X)
    y_true = (probabilities.cumsum(1) < np.random.default_rng(0).random((6000, 1))).sum(axis=1)
    predictor = predictor.calibrated(X[:3000], predictor.target.classes[y_true[:3000]])

    sets = predictor.predict_set(X[3000:], 0.9)

    assert 0.88 < sets[np.arange(3000), y_true[3000:]].mean() < 0.92
    assert_array_equal(predictor.predict_set(X, 0.01).nonzero()[1], probabilities.argmax(axis=1))


def test_a_perfect_fit_has_intervals_of_no_width(draw_predictor, draw_frame):
    predictor, X = draw_predictor("regression"), draw_frame(100)
    assert not np.diff(
        with_validation(predictor, X, predictor.predict(X)).predict_interval(X)
    ).any()


def test_errors_that_are_nearly_all_zero_give_finite_intervals(draw_predictor, draw_frame):
    predictor, X = draw_predictor("regression"), draw_frame(100)
    y = predictor.predict(X) + np.eye(100)[0]
    assert np.isfinite(with_validation(predictor, X, y).predict_interval(X, 0.99)).all()


def test_a_model_without_held_out_rows_asks_for_calibration(draw_predictor, draw_frame):
    with pytest.raises(ValueError, match="Call calibrate"):
        draw_predictor("regression").predict_interval(draw_frame(1))


def test_calibration_needs_a_target_for_each_row(draw_predictor, draw_frame):
    with pytest.raises(ValueError, match="X has 5 rows and y has 1"):
        draw_predictor("regression").calibrated(draw_frame(5), [1.0])


def test_a_rare_class_is_covered_only_when_each_is_covered_separately():
    rng = np.random.default_rng(0)
    risk = rng.uniform(0, 0.12, 40_000)
    y, probabilities = (rng.random(len(risk)) < risk).astype(int), np.column_stack([1 - risk, risk])
    calibration = calibrate_classes(y[::2], probabilities[::2], True)
    rare = probabilities[1::2][y[1::2] == 1]
    assert not class_sets(rare, calibration.threshold(0.9))[:, 1].any()
    sets = class_sets(rare, calibration.class_thresholds(0.9, np.arange(2)))
    assert sets[:, 1].mean() == pytest.approx(0.9, abs=0.03)


def test_each_class_takes_its_own_rank_after_saving(draw_predictor, draw_frame, tmp_path):
    X, y = draw_frame(100), np.random.default_rng(0).permutation([3] * 60 + [5] * 32 + [8] * 8)
    draw_predictor("multiclass").calibrated(X, y).save(tmp_path / "model.tabm")
    predictor = Predictor.load(tmp_path / "model.tabm")
    with pytest.warns(UserWarning, match="at least 9 held-out rows.* 8 must be in every set"):
        sets = predictor.predict_set(X, 0.9, per_class=True)
    assert [sets[y == 3, 0].sum(), sets[y == 5, 1].sum(), sets[:, 2].sum()] == [55, 30, 100]
    old = replace(predictor, calibration=replace(predictor.calibration, classes=None))
    with pytest.raises(ValueError, match="Call calibrate"):
        old.predict_set(X, per_class=True)
