import numpy as np
import pytest

from tabmkit.fitting.blending import blocks
from tabmkit.fitting.dataset import read_dataset
from tabmkit.fitting.plan import FitOptions, Plan

rng = np.random.default_rng(0)
Y = rng.normal(size=(400, 1))
DATASET = read_dataset(rng.normal(size=(400, 2)), Y[:, 0], "regression")
CV = Plan.of(DATASET, FitOptions().config(DATASET.shape), 0)


def guesses(spreads):
    rng = np.random.default_rng(1)
    return [Y + spread * rng.normal(size=Y.shape) for spread in spreads]


@pytest.mark.parametrize("spread, least, most", [(1, 0, 8), (0.8, 90, 100)])
def test_luck_seldom_passes_for_a_lead_and_a_real_one_mostly_does(spread, least, most):
    estimates = [CV.estimate(y_pred) for y_pred in guesses([spread, 1] * 100)]
    pairs = zip(estimates[::2], estimates[1::2], strict=True)
    assert least <= sum(first.clearly_beats(second) for first, second in pairs) <= most


def test_blocks_are_periods_or_whole_groups():
    rows, related = np.arange(100, 400), np.arange(300) // 3
    assert np.array_equal(np.concatenate(blocks(rows, None, related)), rows)
    by_group = blocks(rows, related, None)
    assert sorted(np.concatenate(by_group)) == list(rows) and len(by_group) == 20
    assert all(len(block) == 3 * len(set(related[block - 100])) for block in by_group)
