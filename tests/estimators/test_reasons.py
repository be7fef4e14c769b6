from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import RFE

from tabmkit import TabMClassifier, TabMRegressor, load
from tabmkit.diagnostics.page.reasons import describe_reasons

SMALL = {"k": 2, "d_block": 16, "n_bags": 1, "max_epochs": 20, "batch_size": 32, "random_state": 0}
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(400, 4)), columns=list("abcd")).assign(constant=1.0)
y = 3 * X["b"] - 2 * X["d"]


@pytest.fixture(scope="module")
def classifier():
    return TabMClassifier(**SMALL).fit(X.assign(a=np.where(X["a"] > 0, "up", "down")), y > 0)


def test_elimination_keeps_the_columns_that_matter():
    selector = RFE(TabMRegressor(**SMALL), n_features_to_select=2, step=3).fit(X, y)
    assert selector.get_feature_names_out().tolist() == ["b", "d"]
    assert_allclose(selector.estimator_.feature_importances_, [0.6, 0.4], atol=0.08)


def test_importances_are_shares_and_need_a_background(classifier):
    assert not hasattr(TabMClassifier(), "feature_importances_")
    importances = classifier.feature_importances_
    assert importances.sum() == pytest.approx(1)
    assert (importances.argmax(), importances[4]) == (1, 0)
    with pytest.raises(AttributeError, match="with_background"):
        _ = classifier.with_background(None).feature_importances_


def test_the_kernel_explainer_of_shap_takes_the_model_and_agrees(classifier):
    shap, rows = pytest.importorskip("shap"), X[:10].assign(a=["up", "down"] * 5)
    explainer = shap.KernelExplainer(classifier.predict_proba, rows)
    unfloored = replace(classifier.predictor_, metadata={"params": {"min_support": 1}})
    values, base = unfloored.with_background(rows).shap_values(rows[:2])
    assert_allclose(explainer.shap_values(rows[:2], silent=True), values, atol=1e-5)
    assert_allclose(explainer.expected_value, base, atol=1e-5)
    assert classifier.feature_names_in_.tolist() == list(X)
    with pytest.raises(AttributeError, match="cannot be changed"):
        classifier.feature_names_in_ = list("vwxyz")


def test_exposures_offsets_and_constrained_columns_are_reasons_too(tmp_path):
    table = X[["a", "b", "c"]].assign(years=np.exp(X["d"] / 2))
    claims = np.random.default_rng(1).poisson(table["years"] * np.exp(X["b"] / 2 + X["c"]))
    roles = {"exposure": "years", "offset": "c", "monotonic_cst": {"b": 1}}
    TabMRegressor(**SMALL, loss="poisson", **roles).fit(table, claims).save(tmp_path / "m.tabm")
    model = load(tmp_path / "m.tabm")
    for at, name in enumerate(["b", "c", "years"], 1):
        rows = table.loc[[0] * 4].assign(**{name: [0.0, 0.5, 1.0, 2.0]})
        values, base = model.shap_values(rows)
        assert_allclose(base + values.sum(axis=1), model.predict(rows), atol=1e-6)
        assert (np.diff(values[:, at]) >= 0).all() and values[-1, at] > values[0, at]
        assert model.explain(rows).values[:, at] == pytest.approx(values[:, at], abs=0.15)
    assert model.feature_importances_.argmin() == 0
    described = describe_reasons(model.predictor_, model.predictor_.schema.read(table), 0)
    assert {panel["name"] for panel in described["dependences"]} == set(table)


def assert_explains(model, rows):
    prediction = model.predictor_.explained_output(model.predictor_.schema.read(rows))
    values, base = model.shap_values(rows)
    assert_allclose((base + values.sum(axis=1)).ravel(), prediction.ravel(), 1e-4, 1e-5)
    values = values.reshape(*values.shape[:2], -1)
    for at, output in enumerate(model.predictor_.output_names):
        why = model.explain(rows, output)
        assert_allclose(why.base_values + why.values.sum(axis=1), prediction[:, at], 1e-4, 1e-5)
        assert np.linalg.norm(why.values - values[..., at]) <= 0.45 * np.linalg.norm(
            values[..., at]
        )


BOTH = {"monotonic_cst": {"b": 1, "d": -1}}


@pytest.mark.parametrize(
    ("kind", "target", "settings"),
    [
        (TabMRegressor, y + X["c"], BOTH | {"offset": "c"}),
        (TabMRegressor, np.column_stack([y, 1e9 * y]), BOTH),
        (TabMRegressor, np.exp(y / 5), BOTH | {"loss": "gamma", "offset": "c"}),
        (TabMRegressor, y.clip(0), {"loss": "tweedie:1.5", "exposure": "years"}),
        (TabMRegressor, np.exp(y / 2.5), {"loss": "mae"}),
        (TabMRegressor, y, {"loss": "quantile:0.1,0.5,0.9"}),
        (TabMClassifier, y > 0, BOTH | {"offset": "c"}),
        (TabMClassifier, np.digitize(y, [-2, 0, 2]), {}),
        (TabMClassifier, np.column_stack([y > 0, X["a"] > 1]).astype(int), {}),
    ],
)
def test_every_objective_is_explained(kind, target, settings):
    table = X.assign(years=np.exp(X["a"] / 3), b=X["b"].where(X.index % 20 > 0))
    assert_explains(kind(**SMALL | {"max_epochs": 5}, **settings).fit(table, target), table[:8])


def test_a_table_of_constants_has_no_reasons():
    model = TabMRegressor(**SMALL | {"max_epochs": 1}).fit(X[["constant"]], y)
    assert not model.explain(X[:2]).values.any() and not model.shap_values(X[:2])[0].any()
    assert not model.feature_importances_.any()


@pytest.mark.parametrize("seed", range(4))
def test_whatever_is_rare_and_matters_is_important(seed):
    rng, n = np.random.default_rng(seed), 6000
    is_rare = rng.random((4, n)) < rng.uniform(0.003, 0.008, (4, 1))
    table = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "noise", "more"]).assign(
        flag=is_rare[0],
        level=np.where(is_rare[1], "rare", rng.choice(["x", "y"], n)),
        gap=np.where(is_rare[2], np.nan, rng.normal(size=n)),
        amount=is_rare[3] * rng.uniform(1, 2, n),
    )
    target = table["a"] + 10 * is_rare.sum(axis=0) + rng.normal(0, 0.1, n)
    model = TabMRegressor(**SMALL | {"batch_size": 128}).fit(table, target)
    shares = model.feature_importances_
    assert_allclose(shares[3:] / shares[0], 10 * is_rare.std(axis=1), rtol=0.5)
    assert shares[3:].min() > 3 * shares[1:3].max()


@pytest.mark.parametrize("seed", range(4))
def test_the_base_of_a_rare_class_is_its_mean_probability(seed):
    rng, n = np.random.default_rng(seed), 6000
    table, weights = rng.normal(size=(n, 4)), rng.uniform(0, 2, n) if seed % 2 else None
    score = [table[:, 0], table[:, 0] * table[:, 1]][seed // 2] + rng.normal(0, 0.2, n)
    target = np.where(score > np.quantile(score, 0.995), 0, 1 + (table[:, 2] > 0) * (seed % 3))
    settings = SMALL | {"batch_size": 128, "class_weight": "balanced" if seed == 0 else None}
    model = TabMClassifier(**settings).fit(table, target, sample_weight=weights)
    mean = np.average(model.predict_proba(table), 0, weights)
    assert_allclose(model.shap_values(table[:1])[1], mean, rtol=0.2)
    assert model.explain(table[:1], 0).base_values == pytest.approx(mean[0], rel=0.2)


def test_the_background_survives_pruning_and_updates(tmp_path):
    table = X.assign(plan=np.where(X["a"] > 0, "up", "down"))
    settings = SMALL | {"n_bags": 2, "monotonic_cst": {"b": 1, "d": -1}}
    model = TabMRegressor(**settings).fit(table[:300], y[:300])
    changed = table[300:].assign(plan="new", c=np.nan, b=X["b"] + 3)
    for name, later in {
        "pruned": model.prune(table[300:], y[300:], 1),
        "few": copy(model).update(changed[:40], y[300:340] + 9),
        "all": copy(model).update(table, y + 3),
    }.items():
        later.save(tmp_path / name)
        assert_explains(later := load(tmp_path / name), table[:5])
        assert later.explain(table[:1]).base_values == pytest.approx(
            later.predict(table[:300]).mean(), abs=0.1 * y.std()
        ), name
        assert later.feature_importances_.argmax() == 1
