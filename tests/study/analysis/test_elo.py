from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression

from tabmkit.study.analysis.elo import elo_ratings


def rate(errors, anchor="a"):
    return elo_ratings(errors, anchor, np.random.default_rng(0))


def logistic_regression_ratings(errors, anchor):
    """Bradley-Terry as a logistic regression on one row for each game."""
    games, outcomes, weights = [], [], []
    for dataset, fold in errors.iterrows():
        for one, other in permutations(fold.dropna().index, 2):
            won = (fold[one] < fold[other]) + (fold[one] == fold[other]) / 2
            games += [1.0 * (errors.columns == one) - (errors.columns == other)] * 2
            outcomes += [1, 0]
            weights += [share / (errors.index == dataset).sum() for share in (won, 1 - won)]
    fit = LogisticRegression(C=1e12, fit_intercept=False, tol=1e-12, max_iter=10_000)
    ratings = pd.Series(fit.fit(games, outcomes, weights).coef_[0], errors.columns)
    return 1000 + (ratings - ratings[anchor]) * 400 / np.log(10)


@pytest.mark.parametrize("seed", range(3))
def test_ratings_are_those_of_an_independent_fit(seed):
    """With ties, failures, models that were not run, and different numbers of folds."""
    rng = np.random.default_rng(seed)
    datasets = np.repeat(np.arange(12), rng.integers(1, 4, 12))
    values = (2 * rng.normal(size=(len(datasets), 5)) + np.arange(5)).round()
    errors = pd.DataFrame(values, datasets, list("abcde"))
    errors.loc[:3, "b"], errors.loc[10:, "c"] = np.nan, np.inf
    found = rate(errors, "d")
    np.testing.assert_allclose(found.rating, logistic_regression_ratings(errors, "d"), atol=0.01)
    assert found.loc["d", ["rating", "low", "high"]].tolist() == [1000] * 3
    assert not found.is_smoothed.any()


def test_odds_of_ten_to_one_are_400_points_within_a_binomial_interval():
    found = rate(pd.DataFrame({"a": 1, "b": [0] * 200 + [2] * 20})).loc["b"]
    assert found.rating == pytest.approx(1400)
    standard_error = np.sqrt(1 / 200 + 1 / 20) * 400 / np.log(10)
    assert found.high - found.low == pytest.approx(3.92 * standard_error, rel=0.15)


def test_two_models_get_the_interval_of_clopper_and_pearson(monkeypatch):
    monkeypatch.setattr("tabmkit.study.analysis.elo.N_RESAMPLES", 20_000)
    found = rate(pd.DataFrame({"a": 1, "b": [0] * 6 + [2] * 2})).loc["b", ["low", "high"]]
    chances = 1 / (1 + 10 ** ((1000 - found.astype(float)) / 400))
    assert list(chances) == pytest.approx([*stats.binomtest(6, 8).proportion_ci()], abs=0.01)


def test_intervals_cover_the_truth_or_are_withheld(monkeypatch):
    monkeypatch.setattr("tabmkit.study.analysis.elo.N_RESAMPLES", 200)
    rng = np.random.default_rng(0)
    world = pd.DataFrame(rng.normal([1, 0, 0.5, 2], size=(600, 4)), columns=[*"abcd"])
    truth = rate(world).rating[1:]
    assert rate(world[:5]).low.isna().all()
    studies = [elo_ratings(world[at : at + 6], "a", rng)[1:] for at in range(0, 600, 6)]
    n_shown = sum(study.low.count() for study in studies)
    n_covered = sum(truth.between(study.low, study.high).sum() for study in studies)
    assert n_shown > 200 and n_covered >= 0.95 * n_shown


def test_an_unbeaten_model_is_marked_and_a_stranger_is_not_rated():
    gap = [np.nan] * 6
    errors = {"a": [1] * 6 + gap, "b": [0] * 6 + gap, "c": gap + [1] * 6}
    found = rate(pd.DataFrame(errors))
    assert found.rating["b"] == pytest.approx(1000 + 400 * np.log10(6.5 / 0.5))
    assert found.is_smoothed.tolist() == [False, True, False] and np.isnan(found.low["b"])
    assert found.loc["c", ["rating", "low", "high"]].isna().all()
