import pickle
import subprocess
import sys

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from tabmkit.baselines import make_baseline
from tabmkit.baselines.registry import find

BOOSTERS = ["xgboost", "lightgbm", "catboost"]


@pytest.fixture
def noisy():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"kind": rng.choice(list("abcde"), 400), "x": rng.normal(size=400)})
    y = (X["x"] + (X["kind"] == "b") + rng.normal(size=400) > 0).to_numpy(int)
    return (X[:300], y[:300]), {"X_val": X[300:], "y_val": y[300:]}


@pytest.fixture
def spy(monkeypatch):
    """The import path of a classifier, and what it has been given."""
    seen = []

    class Spy(ClassifierMixin, BaseEstimator):
        def __init__(self, metric="own", random_state=None):
            self.metric, self.random_state = metric, random_state

        def fit(self, X, y):
            seen.append({"X": X, "y": y, **self.get_params()})
            return self

        def predict_proba(self, X):
            return np.full((len(X), 2), 0.5)

    name = f"Spy{id(seen)}"
    monkeypatch.setattr(np, name, Spy, raising=False)
    return f"numpy.{name}", seen


QUIET = {"verbose": 0, "allow_writing_files": False}
LIBRARIES = {
    "xgboost": (xgboost.XGBClassifier, xgboost.XGBRegressor, {}),
    "lightgbm": (lightgbm.LGBMClassifier, lightgbm.LGBMRegressor, {"verbose": -1}),
    "catboost": (catboost.CatBoostClassifier, catboost.CatBoostRegressor, QUIET),
    "hist-gradient-boosting": (HistGradientBoostingClassifier, HistGradientBoostingRegressor, {}),
}


@pytest.mark.parametrize("name", LIBRARIES)
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_default_booster_predicts_as_its_library_does(name, task):
    X = np.random.default_rng(0).normal(size=(150, 3)).round(1)
    values = X[:, 0] + np.random.default_rng(1).normal(size=150)
    classifier, regressor, quiet = LIBRARIES[name]
    is_regression = task == "regression"
    y = values if is_regression else (values > 0).astype(int)
    # Of the libraries, only CatBoost uses validation rows by default.
    held = {"X_val": X[100:], "y_val": y[100:]} if is_regression else {}
    watched = {"eval_set": tuple(held.values())} if held and name == "catboost" else {}
    theirs = (regressor if is_regression else classifier)(random_state=3, **quiet)
    theirs.fit(X[:100], y[:100], **watched)
    ours = make_baseline(f"{name}-default", task, 3, n_jobs=1).fit(X[:100], y[:100], **held)
    method = "predict" if is_regression else "predict_proba"
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-6)


def test_catboost_can_be_the_library_with_its_defaults(noisy):
    (X, y), held = noisy
    theirs = catboost.CatBoostClassifier(30, random_seed=3, verbose=0, allow_writing_files=False)
    theirs.fit(X, y, cat_features=["kind"], eval_set=tuple(held.values()))
    ours = make_baseline("catboost", random_state=3, n_estimators=30, patience=0).fit(X, y, **held)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-12)


def test_lightgbm_can_be_the_library_with_its_defaults(noisy):
    (X, y), held = noisy
    kinds = pd.CategoricalDtype(X["kind"].unique())
    train = lightgbm.Dataset(X.astype({"kind": kinds}), y)
    validation = lightgbm.Dataset(held["X_val"].astype({"kind": kinds}), held["y_val"])
    settings = {"objective": "binary", "seed": 3, "verbosity": -1, "early_stopping_round": 50}
    theirs = lightgbm.train(settings, train, 10_000, [validation])
    ours = make_baseline("lightgbm", random_state=3, n_estimators=10_000, patience=50)
    probabilities = ours.fit(X, y, **held).predict_proba(X)
    np.testing.assert_allclose(probabilities[:, 1], theirs.predict(X.astype({"kind": kinds})))


@pytest.mark.parametrize("name", BOOSTERS)
def test_a_booster_keeps_the_round_that_its_metric_likes_best(name, small, noisy):
    train, held = noisy
    # CatBoost would choose this by the number of rounds, as it does more from 200 on.
    fixed = {"leaf_estimation_iterations": 1} if name == "catboost" else {}

    def fitted(**settings):
        model = small(name, learning_rate=0.5, metric="roc_auc", **fixed, **settings).fit(
            *train, **held
        )
        return model, roc_auc_score(held["y_val"], model.predict_proba(held["X_val"])[:, 1])

    model, best = fitted(n_estimators=150, patience=5)
    n_kept = model.fit_report_["best_round"]
    assert model.fit_report_["n_rounds"] == n_kept + 5
    assert fitted(n_estimators=n_kept, patience=0)[1] == best
    assert fitted(n_estimators=1)[1] <= best
    assert model.fit_report_.get("n_parameters") is None


@pytest.mark.parametrize(
    ("name", "n_rounds"),
    [
        *((name + kind, 1) for name in BOOSTERS for kind in ("", "-default")),
        ("random-forest", 10),
        ("hist-gradient-boosting", 50),
    ],
)
def test_an_ensemble_stops_growing_at_the_time_limit(name, n_rounds, small, noisy):
    settings = {} if name.endswith(("forest", "default")) else {"patience": 0}
    model = small(name, n_estimators=500, time_limit=1e-9, **settings).fit(*noisy[0])
    assert model.fit_report_["n_rounds"] == n_rounds
    assert np.ptp(model.predict_proba(noisy[0][0])) > 0


def test_a_forest_is_the_same_with_and_without_a_time_limit(small, noisy):
    whole, in_steps = (small("random-forest", time_limit=t).fit(*noisy[0]) for t in (None, 1e6))
    X = noisy[1]["X_val"]
    np.testing.assert_array_equal(whole.predict_proba(X), in_steps.predict_proba(X))


def test_kohlis_pipeline_imputes_means_and_gives_missing_levels_a_column():
    X = pd.DataFrame({"x": [1, 2, np.nan, 9, 4, 4], "kind": ["a", "b", None, "a", "b", None]})
    y = [0, 1, 1, 0, 1, 0]
    by_hand = np.column_stack([[1, 2, 4, 9, 4, 4], np.eye(3)[[0, 1, 2, 0, 1, 2]]])
    ours = make_baseline("linear", **find("linear").protocols["kohli"]).fit(X, y)
    expected = LogisticRegression().fit(by_hand, y).predict_proba([[4, 0, 0, 0], [2, 0, 0, 1]])
    new = pd.DataFrame({"x": [np.nan, 2], "kind": ["unseen", None]})
    np.testing.assert_allclose(ours.predict_proba(new), expected, atol=1e-6)
    assert ours.fit_report_.get("n_parameters") == 5


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*BOOSTERS, "hist-gradient-boosting", "sklearn-mlp"])
def test_many_levels_infinity_and_a_class_of_one_row(name, small):
    X = pd.DataFrame({"zip": [f"z{n % 300}" for n in range(900)], "x": np.arange(900.0) % 7})
    y = np.append(2, X["x"][1:] > 3)
    X.loc[1, "x"] = np.inf
    settings = {"max_iter": 3} if name == "sklearn-mlp" else {"n_estimators": 3}
    assert np.isfinite(small(name, **settings).fit(X, y).predict_proba(X)).all()


def test_a_foreign_estimator_gets_a_stratified_subsample_that_follows_the_seed(spy, noisy):
    path, seen = spy
    X, y = noisy[0]
    for seed in (1, 1, 2):
        make_baseline(path, random_state=seed, max_rows=50, categories="ordinal").fit(X, y)
    first, same, other = seen
    assert first["X"].shape == (50, 2)
    assert first["y"].mean() == pytest.approx(y.mean(), abs=0.03)
    assert np.array_equal(first["X"], same["X"])
    assert set(first["X"][:, 1]) != set(other["X"][:, 1])
    assert other["random_state"] == 2


def test_a_foreign_parameter_whose_name_is_taken_has_a_prefix(spy, noisy):
    path, seen = spy
    make_baseline(path, metric="roc_auc", estimator__metric="theirs").fit(*noisy[0])
    assert seen[0]["metric"] == "theirs"
    with pytest.raises(ValueError, match="takes no sample_weight"):
        make_baseline(path).fit(*noisy[0], sample_weight=np.arange(300))


@pytest.mark.parametrize(
    ("path", "settings"),
    [
        ("sklearn.svm.LinearSVC", {"C": 2.0}),
        ("sklearn.neighbors.KNeighborsClassifier", {"n_neighbors": 3}),
        ("lightgbm.LGBMClassifier", {"n_estimators": 20, "categories": "native"}),
    ],
)
def test_foreign_estimators_take_raw_frames(path, settings, table):
    X, values = table
    y = np.where(values > 0.5, "yes", "no")
    model = pickle.loads(pickle.dumps(make_baseline(path, n_jobs=1, **settings).fit(X, y)))
    assert roc_auc_score(y == "yes", model.predict_proba(X)[:, 1]) > 0.9
    assert model.fit_report_.get("n_parameters") is None


@pytest.mark.parametrize("name", ["catboost", "hist-gradient-boosting"])
@pytest.mark.parametrize("metric, n_classes", [("average_precision", 2), ("f1", 2), ("f1", 3)])
def test_libraries_that_need_their_own_names_stop_on_the_metrics_of_rare_classes(
    name, metric, n_classes
):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = pd.qcut(X[:, 0] + 0.4 * X[:, 1], n_classes, labels=False)
    model = make_baseline(
        name, metric=metric, n_estimators=20, patience=5, random_state=0, n_jobs=1
    )
    assert model.fit(X, y).score(X, y) > 0.8


@pytest.mark.parametrize("name", [*BOOSTERS, "linear", "sklearn.svm.SVC"])
def test_a_device_that_would_go_unused_is_refused(name, noisy):
    if name == "xgboost" and xgboost.build_info()["USE_CUDA"]:
        pytest.skip("This build may use the device.")
    with pytest.raises(ValueError, match="the device 'cuda'"):
        make_baseline(name, device="cuda").fit(*noisy[0])


def test_a_booster_leaves_pytorch_unimported():
    script = (
        "import sys, numpy; from tabmkit.baselines import list_baselines, make_baseline\n"
        "from tabmkit.study import run_study; X = numpy.arange(60.0)[:, None]; list_baselines()\n"
        "make_baseline('lightgbm', 'regression').fit(X, X[:, 0]).predict(X)\n"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
