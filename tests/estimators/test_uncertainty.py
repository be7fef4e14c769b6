import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

from tabmkit import TabMClassifier, TabMRegressor, load

TINY = {"k": 4, "n_blocks": 1, "d_block": 16, "max_epochs": 8, "random_state": 0}


def draw(n_rows, seed):
    """The second column sets the noise and says nothing of the mean."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(n_rows, 3))
    return X, 3 * X[:, 0] + np.where(X[:, 1] > 0.5, 2, 0.4) * rng.normal(size=n_rows)


@pytest.mark.parametrize("settings", [{"n_bags": 1}, {"n_bags": 3}, {"loss": "quantile:0.1,0.9"}])
def test_intervals_cover_and_widen_where_the_noise_is(settings, tmp_path):
    model = TabMRegressor(**TINY, **settings).fit(*draw(3000, 0))
    X, y = draw(5000, 1)
    prediction, approximate = model.predict(X), model.predict_interval(X)

    assert model.calibrate(*draw(4000, 2)) is model
    model.save(tmp_path / "model.tabm")
    calibrated = load(tmp_path / "model.tabm").predict_interval(X)

    assert_array_equal(model.predict(X), prediction)
    for (low, high), tolerance in ((approximate.T, 0.05), (calibrated.T, 0.02)):
        assert np.mean((low <= y) & (y <= high)) == pytest.approx(0.9, abs=tolerance)
        assert np.mean((high - low)[X[:, 1] > 0.5]) > 2 * np.mean((high - low)[X[:, 1] <= 0.5])


def test_sets_cover_and_members_average_to_the_probabilities():
    (X, y), (X_new, y_new), (X_test, y_test) = (
        (X, np.digitize(y, [1, 2])) for X, y in (draw(1000, 0), draw(4000, 1), draw(4000, 2))
    )
    model = TabMClassifier(n_bags=1, **TINY).fit(X, y).calibrate(X_new, y_new)

    sets, members = model.predict_set(X_test, coverage=0.8), model.predict_members(X_test)

    assert sets[np.arange(4000), y_test].mean() == pytest.approx(0.8, abs=0.025)
    assert_allclose(model.member_weights_ @ members, model.predict_proba(X_test))
    assert_allclose(members.std(axis=1), model.predict_spread(X_test))


@pytest.mark.parametrize("method", ["predict_members", "predict_spread", "predict_interval"])
def test_an_unfitted_model_says_so(method):
    with pytest.raises(NotFittedError):
        getattr(TabMRegressor(), method)([[1.0]])
