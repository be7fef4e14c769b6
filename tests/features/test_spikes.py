import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tabmkit import Predictor, TabMRegressor

NOISE = 0.5
EFFECTS = np.random.default_rng(1).normal(size=300)


def shops(n_rows, n_shops=200, seed=0):
    """The shop's code is a number, and says nothing by its size."""
    rng = np.random.default_rng(seed)
    shop = rng.integers(n_shops, size=n_rows)
    X = pd.DataFrame({"shop": 1000 + 7.0 * shop, "price": rng.normal(size=n_rows).round(1)})
    return X, EFFECTS[shop] + X["price"] + rng.normal(0, NOISE, n_rows)


def fit(X, y, settings=None, **given):
    return TabMRegressor(preset="fast", random_state=0, **settings or {}).fit(X, y, **given)


def spiked_columns(model):
    encoder = model.predictor_.parts[0].encoder
    return {spikes.columns[0] for spikes in encoder.blocks["spikes"]}


def rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


@pytest.fixture(scope="module")
def model():
    return fit(*shops(3000))


def test_a_code_that_was_read_as_a_number_is_learnt(model):
    plain = fit(*shops(3000), {"category_statistics": False})
    assert (spiked_columns(model), spiked_columns(plain)) == ({0}, set())
    test = shops(2000, seed=5)
    assert rmse(model, *test) < 1.15 * NOISE < 1.5 * NOISE < rmse(plain, *test)


def test_an_unseen_value_takes_nothing_from_its_neighbours(model):
    unseen = pd.DataFrame({"shop": 1001 + 7.0 * np.arange(200), "price": 0.0})
    seen = unseen.assign(shop=unseen["shop"] - 1)
    assert model.predict(unseen).std() < 0.3 < 0.8 < model.predict(seen).std()


def test_a_value_that_only_its_own_group_has_says_nothing():
    X, y = shops(3000)
    assert spiked_columns(fit(X, y, {"max_epochs": 1}, groups=X["shop"].to_numpy())) == set()


def test_rows_that_repeat_do_not_make_every_column_a_code():
    rng = np.random.default_rng(0)
    rows = rng.integers(150, size=1500)
    X = rng.integers(1000, size=(150, 6))[rows]
    assert spiked_columns(fit(X, EFFECTS[rows], {"max_epochs": 1})) == set()


def test_a_float32_copy_of_a_fraction_is_the_same_value():
    X, y = shops(3000)
    X["shop"] /= 100
    encoder = fit(X, y, {"max_epochs": 1}).predictor_.parts[0].encoder
    means = encoder.blocks["spikes"][0].curves[-1]
    exact, copy = X["shop"], X["shop"].astype(np.float32)
    assert means.columns == (0,)
    assert_array_equal(*(np.interp(x, means.knots, means.values) for x in (exact, copy)))


def test_the_file_a_record_and_onnx_agree(model, tmp_path):
    X, _ = shops(50, n_shops=300, seed=2)
    X.loc[:3, "shop"] = np.nan
    expected = model.predict(X)
    model.save(tmp_path / "m.tabm")
    loaded = Predictor.load(tmp_path / "m.tabm")
    assert_allclose([loaded.predict(r)[0] for r in X.to_dict("records")], expected, atol=1e-4)
    model.to_onnx(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    [exported] = session.run(None, {name: X[name].to_numpy() for name in X})
    assert_allclose(exported, expected, atol=1e-3)


def test_an_update_learns_new_values(model):
    updated = model.update(*shops(4500, n_shops=300, seed=3))
    X, y = shops(3000, n_shops=300, seed=4)
    is_new = X["shop"] >= 1000 + 7 * 200
    assert rmse(updated, X[is_new], y[is_new]) < 1.3 * NOISE < rmse(model, X[is_new], y[is_new])
    assert rmse(updated, X[~is_new], y[~is_new]) < 1.15 * NOISE
