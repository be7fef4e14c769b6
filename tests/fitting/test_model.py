import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_friedman1

from tabmkit import TabMRegressor
from tabmkit.fitting.assembly import out_of_fold
from tabmkit.fitting.dataset import read_dataset
from tabmkit.fitting.model import fit_model, prepare
from tabmkit.fitting.plan import FitOptions
from tabmkit.training.budget import Budget

UNTIL_THE_FIRST_NETWORK = """
import sys
import tabmkit.diagnostics, tabmkit.tuning.search
from sklearn.datasets import make_friedman1
from tabmkit import TabMRegressor
from tabmkit.fitting import bagging

def stop(*args, **kwargs):
    sys.exit("torch" in sys.modules)

bagging.train_network = stop
TabMRegressor(device="cpu", checkpoint_dir=sys.argv[1]).fit(*make_friedman1())
sys.exit("No network was trained.")
"""


def test_a_fit_needs_no_estimator():
    X, y = make_friedman1(random_state=0)
    settings = {"k": 2, "d_block": 8, "max_epochs": 2, "n_bags": 2}
    options = FitOptions(overrides=settings, device="cpu", random_state=0)
    dataset = read_dataset(X, y, "regression", min_support=3)
    predictor, plan, bag = fit_model(dataset, options, Budget.start())
    estimator = TabMRegressor(device="cpu", random_state=0, **settings).fit(X, y)
    assert_array_equal(predictor.predict(X), estimator.predict(X))
    assert_array_equal(out_of_fold(plan, bag), estimator.oof_predictions_)


def test_torch_is_not_imported_before_the_first_network(tmp_path):
    subprocess.run([sys.executable, "-c", UNTIL_THE_FIRST_NETWORK, tmp_path], check=True)


@pytest.mark.parametrize("seconds, n_rows", [(None, 4000), (3, 1000), (600, 4000)])
def test_a_short_time_limit_validates_on_a_stratified_sample(seconds, n_rows):
    X, y = np.random.default_rng(0).normal(size=(20_000, 2)), np.arange(20_000) % 100 == 0
    options = FitOptions(preset="paper", time_limit=seconds, device="cpu")
    with prepare(read_dataset(X, y, "classification"), options, "fit") as (cv, _, _):
        assert (len(cv.validated), len(cv.folds[0].train)) == (n_rows, len(X) - n_rows)
        assert y[cv.validated].mean() == pytest.approx(0.01, abs=0.002)


def test_probabilities_are_kept_for_the_validation_rows_alone():
    X, y = np.random.default_rng(0).normal(size=(20_000, 2)), np.arange(20_000) % 300
    small = {"k": 1, "d_block": 8, "max_epochs": 1, "validation_fraction": 0.05}
    dataset = read_dataset(X, y, "classification")
    tracemalloc.start()
    try:
        fit_model(dataset, FitOptions(preset="fast", overrides=small, device="cpu"), Budget.start())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(X) * 300 * 8
