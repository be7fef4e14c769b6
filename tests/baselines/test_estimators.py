import pickle
import random
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from sklearn.base import clone
from sklearn.exceptions import DataConversionWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_info

from tabmkit.baselines import list_baselines, make_baseline

OWN = [name for name in list_baselines() if not name.startswith("tabm")]
NETWORKS = OWN[OWN.index("mlp") :]


def global_state():
    threads = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
    generators = (
        random.getstate(),
        np.random.get_state()[1].tolist(),
        torch.get_rng_state().tolist(),
    )
    return threads, (torch.get_num_threads(), generators)


@pytest.mark.parametrize("name", [*OWN, "tabm-greedy"])
def test_classifies_a_raw_frame(name, small, table):
    X, values = table
    y = np.array(["low", "mid", "high"])[np.digitize(values, [0, 1.2])]
    new = X.tail(10).assign(plan="unseen", size=[np.nan, *range(9)])
    threads, rest = global_state()

    model = small(name).fit(X[:150], y[:150], X_val=X[150:], y_val=y[150:])
    probabilities = model.predict_proba(new)

    assert model.score(X, y) > 0.6  # the largest class has 0.4
    assert model.classes_.tolist() == ["high", "low", "mid"]
    np.testing.assert_allclose(probabilities.sum(1), 1, atol=1e-6)
    np.testing.assert_allclose(model.predict_proba(new[3:4]), probabilities[3:4], atol=1e-4)
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba(new), probabilities
    )
    again = clone(model).fit(X[:150], y[:150], X_val=X[150:], y_val=y[150:])
    np.testing.assert_array_equal(again.predict_proba(new), probabilities)
    threads_after, rest_after = global_state()
    assert threads.items() <= threads_after.items()
    assert rest_after == rest


@pytest.mark.parametrize("name", [*OWN, "tabm-greedy"])
def test_regresses_in_the_unit_of_the_target_and_follows_weights(name, small, table):
    if name == "random-forest" and sklearn.__version__.startswith("1.8."):
        pytest.skip("Its forest draws rows without regard to their weights.")
    X, values = table
    y, is_wrong = 1000 + 50 * values, np.arange(len(X)) % 4 == 0
    model = small(name, "regression", metric="mae")
    model.fit(X, np.where(is_wrong, 1200, y), sample_weight=np.where(is_wrong, 1e-6, 1))
    assert model.predict(X).shape == (len(X),)
    # ModernNCA averages labels, wrong ones too: weights act on its loss alone.
    assert model.score(X, y) > (-1 if name.startswith("modernnca") else 0.3)


@pytest.mark.parametrize("name", [*NETWORKS, "linear", "catboost"])
@pytest.mark.parametrize("column", ["plan", "size"])
def test_one_column_of_either_kind_and_a_last_batch_of_one_row(name, column, small, table):
    X, values = table[0][[column]][:33], table[1][:33]
    settings = {"max_epochs": 1} if name in NETWORKS else {}
    model = small(name, **settings).fit(X, values > 0.5, X_val=X, y_val=values > 0.5)
    assert np.isfinite(model.predict_proba(X)).all()
    assert model.predict(X).dtype == bool


@pytest.mark.parametrize("name", ["mlp", "catboost"])
def test_constant_features_or_a_constant_target_give_the_obvious_answer(name, small, table):
    X, values = table
    assert small(name, "regression").fit(X, np.full(len(X), 7.0)).predict(X[:2]) == pytest.approx(7)
    model = small(name, "regression").fit(X[["same"]], values, X_val=X[["same"]], y_val=values)
    assert model.predict(X[:2]) == pytest.approx(values.mean())
    assert model.predict(X[:0]).shape == (0,)


@pytest.mark.parametrize("name", ["mlp", "xgboost", "lightgbm", "catboost"])
def test_a_class_that_only_the_latest_rows_have(name, small, table):
    X, values = table
    y = np.where(np.arange(len(X)) >= 195, 0, 1 + (values > 0.5))
    model = small(name).fit(X, y, times=np.arange(len(X)))
    assert model.predict_proba(X).shape == (len(X), 3)
    assert model.score(X, y) > 0.75


@pytest.mark.parametrize("name", ["mlp", "random-forest"])
def test_another_seed_gives_another_model(name, small, table):
    first, second = (small(name, "regression", seed).fit(*table) for seed in (0, 1))
    assert not np.allclose(first.predict(table[0]), second.predict(table[0]))


def test_a_network_stops_on_its_metric_and_keeps_the_best_epoch(small, table):
    X, values = table
    model = small("resnet", "regression", metric="r2", max_epochs=100, patience=2)
    model.fit(X[:100], values[:100], X_val=X[100:], y_val=values[100:])
    report, scores = model.fit_report_, [epoch["validation_score"] for epoch in model.history_]
    assert (report["stopped_by"], report["n_epochs"]) == ("patience", report["best_epoch"] + 2)
    assert model.score(X[100:], values[100:]) == pytest.approx(max(scores))


def test_a_network_stops_at_the_time_limit(small, table):
    model = small("mlp", "regression", time_limit=1e-9).fit(*table)
    assert (model.fit_report_["stopped_by"], model.fit_report_["n_steps"]) == ("time_limit", 1)


def test_a_pickle_stores_each_weight_once(small, table):
    model = small("mlp", "regression", n_blocks=4, d_block=128, max_epochs=1).fit(*table)
    assert len(pickle.dumps(model)) < 1.2 * 4 * model.fit_report_.get("n_parameters")


def test_grid_search_over_a_pipeline(small, table):
    pipeline = Pipeline([("model", small("mlp", "regression"))])
    search = GridSearchCV(pipeline, {"model__learning_rate": np.array([1e-7, 0.02])}, cv=2)
    assert search.fit(*table).best_params_ == {"model__learning_rate": 0.02}


UNWEIGHTED = "Imputation and scaling count each row once."


@parametrize_with_checks(
    [make_baseline("linear", random_state=0)],
    expected_failed_checks=lambda estimator: {
        "check_sample_weight_equivalence_on_dense_data": UNWEIGHTED,
        "check_sample_weight_equivalence_on_sparse_data": UNWEIGHTED,
        "check_do_not_raise_errors_in_init_or_set_params": "The name decides the parameters.",
    },
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_tabm_names_are_the_papers_variants():
    def described(name):
        params = make_baseline(name, "regression").get_params()
        return [params[key] for key in ("preset", "variant", "embedding", "share_batches")]

    assert described("tabm") == ["paper", "tabm", "none", False]
    assert described("tabm-shared-batches") == ["paper", "tabm", "none", True]
    assert described("tabm-mini-ple") == ["paper", "mini", "piecewise", False]
    assert described("tabmkit-fast") == ["fast", None, None, None]


def test_greedy_tabm_is_tabm_pruned_on_the_validation_rows(small, table):
    X, values = table
    validation = {"X_val": X[150:], "y_val": values[150:]}
    whole, greedy = (
        small(name, "regression", k=8).fit(X[:150], values[:150], **validation)
        for name in ("tabm", "tabm-greedy")
    )
    assert greedy.n_members_ < 8
    np.testing.assert_array_equal(greedy.predict(X), whole.prune(**validation).predict(X))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "dcn2"}, "Did you mean 'dcnv2'"),
        ({"name": "mlp", "task": "binary"}, "Unknown task"),
        ({"name": "mlp", "n_block": 2}, "Did you mean 'n_blocks'"),
        ({"name": "tabm", "droput": 0.1}, "Did you mean 'dropout'"),
        ({"name": "random-forest", "task": "regression", "criterion": "gini"}, "no setting"),
        ({"name": "no_such_package.Model"}, "install its package"),
        ({"name": "sklearn.svm.SVD"}, "Cannot import"),
        ({"name": ".svm.SVC"}, "no import path"),
        ({"name": "math.sqrt"}, "not a scikit-learn estimator"),
        ({"name": "sklearn.svm.SVR"}, "cannot do classification"),
    ],
)
def test_mistakes_are_named_at_once(arguments, message):
    with pytest.raises(ValueError, match=message):
        make_baseline(**arguments)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("mlp", {"d_block": 0}, "d_block"),
        ("tabr", {"context_dropout": 1.0}, "context_dropout"),
        ("resnet", {"activation": "gelu"}, "Use one of: 'relu', 'reglu'"),
        ("ft-transformer", {"d_token": 9}, "multiple of n_heads"),
        ("lightgbm", {"categories": "onehot"}, "categories"),
        ("linear", {"metric": "accuracy"}, "Unknown regression metric"),
    ],
)
def test_bad_values_are_named_by_fit(name, settings, message, small, table):
    with pytest.raises(ValueError, match=message):
        small(name, "regression", **settings).fit(*table)


def test_a_target_given_as_a_column_is_flattened(small, table):
    X, values = table
    with pytest.warns(DataConversionWarning):
        assert small("linear", "regression").fit(X, values[:, None]).predict(X).shape == (len(X),)


def test_several_targets_and_prediction_before_fit_are_refused(small, table):
    X, values = table
    with pytest.raises(ValueError, match="single target"):
        small("mlp", "regression").fit(X, pd.DataFrame({"a": values, "b": -values}))
    with pytest.raises(NotFittedError):
        small("mlp").predict(X)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", NETWORKS)
def test_trains_on_a_gpu(name, small, table):
    assert small(name, "regression", device="cuda").fit(*table).score(*table) > 0.3


@pytest.mark.parametrize("n_gpus, expected", [(2, "cuda:1"), (1, "cpu"), (0, "cpu")])
def test_a_network_predicts_on_the_gpu_that_trained_it(n_gpus, expected, small, table, monkeypatch):
    model = small("mlp", "regression", max_epochs=1).fit(*table)
    model._predict = replace(model._predict, device=torch.device("cuda:1"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: n_gpus)
    monkeypatch.setattr(torch.nn.Module, "to", lambda module, device: module)

    def stop(device, n_jobs):
        raise InterruptedError(device)

    monkeypatch.setattr("tabmkit.baselines.networks.fitting.running_on", stop)
    with pytest.raises(InterruptedError, match=expected):
        model.predict(table[0])
