from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tabmkit.study.analysis import pairs, ranks, stability
from tabmkit.study.analysis.cherry_picking import largest_winning_subsets


def random_ranks(seed, n_datasets, n_models):
    """With ties, and with later models worse."""
    noise = np.random.default_rng(seed).normal(size=(n_datasets, n_models))
    return ranks.rank_models(pd.DataFrame((2 * noise + np.arange(n_models) / 2).round()))


def test_ties_share_ranks_and_missing_scores_come_last():
    errors = pd.DataFrame([[1, 1, 3, 0], [np.nan, 5, np.nan, 6]])
    assert ranks.rank_models(errors).to_numpy().tolist() == [[2.5, 2.5, 4, 1], [3.5, 1, 3.5, 2]]


def test_a_tier_reaches_one_deviation_from_its_best_in_exact_decimals():
    errors = pd.DataFrame([[0.7, 0.8, 0.81, 0.82, np.nan]])
    deviations = pd.DataFrame([[0.1, 0.5, np.nan, 0, 0]])
    assert ranks.tier_ranks(errors, deviations).iloc[0].tolist() == [1, 1, 2, 3, 4]


@pytest.mark.parametrize("seed", range(12))
def test_the_largest_subsets_are_those_of_trying_all(seed):
    table = random_ranks(seed, 11, 5)
    subsets = np.array(list(product([0, 1], repeat=11)))
    totals = subsets @ table.to_numpy()
    found = largest_winning_subsets(table, 1e6)
    for model in table:
        wins = totals[:, model] < np.delete(totals, model, 1).min(1)
        largest = subsets[wins].sum(1).max(initial=0)
        assert found.at_least[model] == found.at_most[model] == largest
        if largest:
            assert ranks.winners(table.loc[found.datasets[model]]) == [model]


def test_without_time_the_subsets_are_bounds():
    table = random_ranks(0, 30, 6)
    hurried, exact = (largest_winning_subsets(table, seconds) for seconds in (0, 1e6))
    assert (hurried.at_least <= exact.at_least).all() and (exact.at_most <= hurried.at_most).all()
    assert (hurried.at_least < hurried.at_most).any()


def test_the_tests_are_scipys():
    table = random_ranks(1, 20, 4)
    expected = stats.friedmanchisquare(*table.to_numpy().T).pvalue
    assert pairs.friedman_p_value(table) == pytest.approx(expected)
    record = pairs.head_to_head(table).loc[0, 3]
    wins, losses = (table[0] < table[3]).sum(), (table[0] > table[3]).sum()
    assert (record.wins, record.ties, record.losses) == (wins, 20 - wins - losses, losses)
    assert record.p_value == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)


def test_the_critical_difference_is_that_of_demsars_example():
    assert pairs.critical_difference(14, 4) == pytest.approx(1.25, abs=0.005)
    assert pairs.cliques(pd.Series([1, 1.5, 2.2, 4]), 1) == [(1, 1.5), (1.5, 2.2)]


def test_the_datasets_needed_give_the_sign_test_its_power():
    records = pd.DataFrame({"wins": [10, 15, 10], "ties": 0, "losses": [0, 5, 10]})
    always, mostly, evenly = pairs.datasets_needed(records)
    assert (always, evenly) == (6, np.inf)

    def power(n):
        wins = np.arange(n + 1)
        return stats.binom.pmf(wins, n, 0.75)[2 * stats.binom.sf(wins - 1, n, 0.5) < 0.05].sum()

    assert power(int(mostly) - 1) < 0.8 <= min(power(int(mostly) + more) for more in range(20))


def test_intervals_of_many_datasets_have_the_width_of_the_standard_error():
    table = random_ranks(2, 300, 3)
    means = ranks.mean_ranks(table, np.random.default_rng(0))
    np.testing.assert_allclose(means.high - means.low, 3.92 * table.sem(), rtol=0.08)
    assert means["first"].sum() == pytest.approx(1)


@pytest.mark.parametrize("n_datasets", [2, 4, 10])
@pytest.mark.parametrize("skills", [[0, 2.3], [0, 0, 0, 0], [0, 2.2, 2.4, 2.6, 3]])
def test_intervals_of_mean_ranks_cover_the_truth(skills, n_datasets, monkeypatch):
    monkeypatch.setattr(ranks, "N_RESAMPLES", 500)
    rng = np.random.default_rng(0)
    world = ranks.rank_models(pd.DataFrame(skills + rng.normal(size=(20_000, len(skills)))))
    truth = world.mean()
    studies = (ranks.mean_ranks(world[at : at + n_datasets], rng) for at in range(0, 1500, 10))
    covered = [truth.between(means.low, means.high) for means in studies]
    assert np.mean(covered, axis=0).min() >= 0.95


@pytest.mark.parametrize("n", range(1, 40))
def test_the_interval_of_a_median_is_the_narrowest_that_covers_95_percent(n):
    _, low, high = ranks.median_interval(pd.Series([*range(n), np.nan]))
    if n < 6:
        assert np.isnan([low, high]).all()
    else:
        assert high == n - 1 - low
        assert 2 * stats.binom.cdf(low, n, 0.5) <= 0.05 < 2 * stats.binom.cdf(low + 1, n, 0.5)


def test_the_chance_of_the_same_winner_is_exact_enough_and_never_dips():
    table = pd.DataFrame([[1, 2]] * 8 + [[2, 1]] * 4)
    chances = stability.same_winner(table, np.random.default_rng(0))
    wins = stats.binom(chances.index, 2 / 3)
    exact = wins.sf(chances.index / 2) + wins.pmf(chances.index / 2) / 2
    np.testing.assert_allclose(chances["resample"], exact, atol=0.005)
    assert chances.diff().min(axis=None) > -0.005


def test_orders_by_use_and_age_do_not_depend_on_how_ties_are_listed():
    table = random_ranks(3, 14, 3)
    keys = pd.Series([5, 5, 1, 1, 1, 9, 2, 2, 7, 7, 3, 3, 4, np.nan])
    for analyse in (stability.by_popularity, stability.by_age):
        pd.testing.assert_frame_equal(analyse(table, keys), analyse(table[::-1], keys[::-1]))
    assert stability.by_popularity(table, keys).iloc[0].tolist() == table.iloc[5].tolist()
    windows = stability.by_age(table, keys)
    assert (len(windows), windows.index[0]) == (4, (1, 5))
    np.testing.assert_allclose(windows.iloc[0], table[keys <= 5].mean())
