import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from tabmkit import TabMRegressor
from tabmkit.features.screening import bins_by_rank, times_chance


def test_equal_values_share_a_bin_and_gaps_have_their_own():
    x = np.array([5, np.nan, 1, 1, 1, 7, 9, np.nan])
    assert_array_equal(bins_by_rank(x, 4), [2, 0, 1, 1, 1, 3, 3, 0])


def test_random_bins_explain_what_chance_does():
    rng = np.random.default_rng(0)
    values, binned = rng.normal(3, 5, (2000, 2)), rng.integers(6, size=(200, 2000))
    assert_allclose(times_chance(binned, values, np.ones(2000)).mean(), 1, atol=0.1)
    assert times_chance([1 * (values[:, 0] > 3)], values, np.ones(2000)) > 500


def test_a_few_telling_flags_are_found_among_many():
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((3000, 400)) < 0.1)
    y = X[:, :4].sum(1) + rng.normal(0, 0.3, len(X))
    model = TabMRegressor(preset="fast", random_state=0).fit(X[:800], y[:800])
    assert np.sqrt(np.mean((model.predict(X[800:]) - y[800:]) ** 2)) < 0.37
