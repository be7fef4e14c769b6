import pickle

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from tabmkit import TabMClassifier, TabMRegressor

TINY = {"k": 2, "n_blocks": 1, "d_block": 16, "d_embedding": 2, "n_bins": 4, "n_bags": 1}
QUICK = TINY | {"max_epochs": 12, "batch_size": 64, "learning_rate": 0.02}

MINIBATCHES = "Repeating a row changes the batches and the validation split; weighting it does not."
EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": MINIBATCHES,
    "check_sample_weight_equivalence_on_sparse_data": MINIBATCHES,
}


@parametrize_with_checks(
    [TabMClassifier(**QUICK), TabMRegressor(**QUICK)],
    expected_failed_checks=lambda estimator: EXCEPTIONS,
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_grid_search_over_a_pipeline():
    X, y = load_iris(return_X_y=True, as_frame=True)
    pipeline = make_pipeline(StandardScaler(), TabMClassifier(**QUICK, random_state=0))
    rates = {"tabmclassifier__learning_rate": [1e-7, 0.02]}
    search = GridSearchCV(pipeline, rates, cv=2).fit(X, y)
    assert search.best_params_ == {"tabmclassifier__learning_rate": 0.02}
    assert search.best_score_ > 0.8


def test_a_pickle_holds_nothing_of_torch_and_a_clone_nothing_fitted():
    X = pd.DataFrame({"a": np.arange(40.0), "b": list("xy") * 20})
    model = TabMRegressor(**QUICK).fit(X, X["a"])
    pickled = pickle.dumps(model)
    assert b"torch" not in pickled
    np.testing.assert_array_equal(pickle.loads(pickled).predict(X), model.predict(X))
    assert not hasattr(clone(model), "predictor_")
