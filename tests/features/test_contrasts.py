from itertools import combinations, permutations

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tabmkit import Predictor, TabMRegressor

NOISE = 0.1


def orders(n_rows, seed=0):
    """The target follows a delay and a price per item, which no column shows alone."""
    rng = np.random.default_rng(seed)
    sent, items = rng.uniform(0, 1000, n_rows), np.exp(rng.normal(3, 1.5, n_rows))
    delay, price = rng.uniform(0, 5, n_rows), rng.uniform(1, 1.2, n_rows)
    X = pd.DataFrame({"sent": sent, "arrived": sent + delay, "items": items})
    X = X.assign(total=items * price, other=rng.normal(size=n_rows))
    return X, np.sin(delay) + 10 * price + rng.normal(0, NOISE, n_rows)


def fit(X, y, **settings):
    return TabMRegressor(preset="fast", random_state=0, **settings).fit(X, y)


def contrasts(model):
    block = model.predictor_.parts[0].encoder.blocks["contrasts"]
    return {(each.columns, "ratio" if each.balance else "difference") for each in block}


@pytest.fixture(scope="module")
def model():
    return fit(*orders(2000))


def test_a_small_difference_and_a_ratio_are_learnt(model):
    assert {((0, 1), "difference"), ((2, 3), "ratio")} <= contrasts(model)
    X, y = orders(2000, seed=1)
    assert np.sqrt(np.mean((model.predict(X) - y) ** 2)) < 1.5 * NOISE < y.std() / 5


@pytest.mark.parametrize("seed", range(4))
def test_an_additive_target_gets_none(seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(size=(1500, 8))
    y = X[:, 0] - np.sin(4 * X[:, 1]) + rng.normal(0, 0.5, len(X))
    assert contrasts(fit(X, y, max_epochs=1)) == set()


def test_a_constrained_column_is_in_none():
    model = fit(*orders(2000), max_epochs=1, monotonic_cst={"sent": 1})
    assert contrasts(model)
    assert all(0 not in columns for columns, _ in contrasts(model))


def test_infinite_and_missing_cells_in_training_spoil_none():
    X, y = orders(2000)
    X.iloc[:8, :4] = np.tile([[np.inf, -np.inf, np.inf, 0], [np.nan, 1, 0, 0]], (4, 1))
    dirty = fit(X, y)
    X, y = orders(2000, seed=1)
    assert np.sqrt(np.mean((dirty.predict(X) - y) ** 2)) < 2.5 * NOISE


def test_the_file_a_record_and_onnx_agree(model, tmp_path):
    X, _ = orders(50, seed=2)
    X.iloc[:5, :4] = [
        [np.nan, 1, 1, np.nan],
        [1, np.nan, 0, 0],
        [0, 9e9, -1, 2],
        [5, 1, 2, -1],
        [0] * 4,
    ]
    expected = model.predict(X)
    assert np.isfinite(expected).all()
    model.save(tmp_path / "m.tabm")
    loaded = Predictor.load(tmp_path / "m.tabm")
    assert_allclose([loaded.predict(r)[0] for r in X.to_dict("records")], expected, atol=1e-4)
    model.to_onnx(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    [exported] = session.run(None, {name: X[name].to_numpy() for name in X})
    assert_allclose(exported, expected, atol=1e-3)


def test_an_update_keeps_them_and_adds_none(model):
    assert contrasts(model.update(*orders(500, seed=3))) == contrasts(model)


@pytest.mark.parametrize("embedding", ["piecewise", "cosine", "periodic-lite", "none"])
def test_shapley_values_are_those_of_rows_with_mixed_cells(embedding):
    X, y = orders(1000)
    model = fit(X, y, min_support=1, max_epochs=3, embedding=embedding)
    assert contrasts(model)
    row, other = X.iloc[0], X.iloc[1]

    def worth(columns):
        return model.predict(other.mask(other.index.isin(columns), row).to_frame().T)[0]

    worths = {frozenset(c): worth(c) for n in range(6) for c in combinations(X.columns, n)}
    expected = [
        np.mean(
            [
                worths[(before := frozenset(o[: o.index(c)])) | {c}] - worths[before]
                for o in permutations(X)
            ]
        )
        for c in X
    ]
    values, _ = model.with_background(X[1:2]).shap_values(X[:1])
    assert_allclose(values[0], expected, atol=1e-3)


def test_reasons_and_importances_blame_only_the_column_that_moved():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"debt": rng.lognormal(size=2000), "income": rng.lognormal(0, 0.5, 2000)})
    y = np.sin(2 * np.log(X["debt"] / X["income"])) + rng.normal(0, NOISE, 2000)
    model = fit(X, y, min_support=1)
    assert contrasts(model)
    usual = pd.DataFrame({"debt": [1.0], "income": 1.0})
    [[of_debt, of_income]] = model.with_background(usual).explain(usual.assign(debt=2.0)).values
    assert abs(of_income) < 1e-3 and of_debt == pytest.approx(np.sin(2 * np.log(2)), abs=0.2)
    # Incomes that hardly differ move no prediction.
    alike = X[:500].assign(income=rng.uniform(1, 1.001, 500))
    assert model.with_background(alike).feature_importances_[1] < 0.01
