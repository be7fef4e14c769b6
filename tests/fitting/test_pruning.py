import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss, mean_absolute_error, mean_pinball_loss

from tabmkit import TabMClassifier, TabMRegressor, load
from tabmkit.fitting.blending import select_greedily

TINY = {"k": 6, "n_blocks": 2, "d_block": 16, "max_epochs": 3, "n_bags": 1, "random_state": 0}
X = np.random.default_rng(0).normal(size=(400, 3))
y = X[:, 0] + np.random.default_rng(1).normal(size=400)
X_val, y_val = X[300:], y[300:]


def squared(prediction):
    return float(np.square(prediction).sum())


def select(points, *args, **options):
    return select_greedily(np.array(points, float)[:, None], squared, *args, **options)


def test_selection_takes_what_helps_the_average_not_the_second_best():
    assert_array_equal(select([[1], [1.1], [-1.2]]), [0.5, 0, 0.5])


def test_a_member_can_be_picked_again():
    assert_allclose(select([[1], [-2], [50]]), [2 / 3, 1 / 3, 0])


def test_the_limit_counts_distinct_members():
    assert_allclose(select([[1], [-2], [50]], 2), [2 / 3, 1 / 3, 0])
    assert_array_equal(select([[-2], [1], [50]], 1), [0, 1, 0])


def test_selection_goes_on_while_the_whole_ensemble_is_better():
    points = [[0, 1], [5, -0.5], [-5, -0.5]]
    assert_array_equal(select(points), [1, 0, 0])
    assert_allclose(select(points, to_beat=0), [1 / 3, 1 / 3, 1 / 3])


def test_an_undefined_metric_is_refused():
    with pytest.raises(ValueError, match="undefined"):
        select_greedily(np.ones((3, 2, 1)), lambda _: np.nan)


@pytest.mark.parametrize("variant", ["tabm", "mini", "packed", "naive"])
def test_one_member_is_the_best_by_the_models_metric(variant, tmp_path):
    model = TabMRegressor(variant=variant, metric="mae", **TINY).fit(X[:300], y[:300])
    members = model.predict_members(X_val).T

    single = model.prune(X_val, y_val, max_members=1)

    best = min(members, key=lambda member: mean_absolute_error(y_val, member))
    assert_allclose(single.predict(X_val), best, atol=1e-5)
    assert (single.n_members_, model.n_members_) == (1, 6)
    single.save(tmp_path / "single.tabm")
    assert load(tmp_path / "single.tabm").predictor_.parts[0].network.k == 1
    assert_array_equal(load(tmp_path / "single.tabm").predict(X_val), single.predict(X_val))


def test_a_pruned_bag_is_no_worse_on_the_rows_that_chose_it_and_loses_its_calibration():
    labels = np.where(y > 0, "up", "down")
    model = TabMClassifier(**TINY | {"n_bags": 3}).fit(X[:200], labels[:200])
    model.calibrate(X[200:300], labels[200:300])

    smaller = model.prune(X_val, labels[300:])

    losses = [log_loss(labels[300:], each.predict_proba(X_val)) for each in (smaller, model)]
    assert losses[0] <= losses[1]
    assert smaller.n_members_ < model.n_members_
    assert model.predictor_.is_calibrated and not smaller.predictor_.is_calibrated
    assert smaller.predict_set(X_val).shape == (100, 2)
    assert len(model.prune(X_val, labels[300:], max_members=1).predictor_.parts) == 1


def test_quantile_members_are_chosen_by_pinball_loss():
    model = TabMRegressor(loss="quantile:0.9", **TINY).fit(X[:300], y[:300])
    members = model.predict_members(X_val).T
    best = min(members, key=lambda member: mean_pinball_loss(y_val, member, alpha=0.9))
    assert_allclose(model.prune(X_val, y_val, max_members=1).predict(X_val), best, atol=1e-5)


def test_mistakes_are_explained():
    with pytest.raises(NotFittedError):
        TabMRegressor().prune(X, y)
    model = TabMRegressor(**TINY).fit(X, y)
    for max_members in (0, 1.5):
        with pytest.raises(ValueError, match="max_members must be a positive integer"):
            model.prune(X, y, max_members)


def test_a_function_as_the_loss_chooses_the_members(tmp_path):
    def costly_shortfall(outputs, y):
        return (outputs - y).abs() * (1 + 30 * (outputs < y))

    X = np.random.default_rng(0).normal(size=(300, 2))
    y = X[:, 0] + np.random.default_rng(1).normal(size=300)
    settings = {"preset": "fast", "k": 8, "d_block": 8, "max_epochs": 3, "random_state": 0}
    model = TabMRegressor(loss=costly_shortfall, **settings).fit(X[:200], y[:200])
    errors = model.predict_members(X[200:]) - y[200:, None]
    best = (np.abs(errors) * (1 + 30 * (errors < 0))).mean(0).argmin()
    assert best != np.square(errors).mean(0).argmin()
    pruned = model.prune(X[200:], y[200:], max_members=1)
    np.testing.assert_allclose(pruned.predict(X[200:]), errors[:, best] + y[200:], atol=1e-5)
    model.save(tmp_path / "model.tabm")
    with pytest.raises(ValueError, match=r"set_params\(loss="):
        load(tmp_path / "model.tabm").prune(X[200:], y[200:])
