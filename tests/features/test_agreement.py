"""Every way to fit a table and every way to predict from it agree, whatever its columns are."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tabmkit import Predictor, TabMRegressor
from tabmkit.tables import sampling

pytestmark = pytest.mark.filterwarnings("ignore:.*nearly determines")

N, N_TRAIN = 3400, 3000
SMALL = {"preset": "fast", "k": 2, "d_block": 32, "max_epochs": 8, "n_jobs": 1, "random_state": 0}
WORDS = np.array([f"{a}{b}ing" for a in "bcdfg" for b in "aeio"])


def by_index(n_values, make):
    def draw(rng):
        index = rng.integers(n_values, size=N)
        return make(index), rng.normal(size=n_values)[index]

    return draw


def number(rng):
    x = rng.lognormal(size=N)
    return x, np.log(x)


def date(rng):
    days = rng.integers(900, size=N)
    return np.datetime64("2020-01-01", "us") + days.astype("m8[D]"), days / 300 + (days % 7 > 4)


def text(rng):
    picks = rng.integers(len(WORDS), size=(N, 5))
    return [" ".join(row) for row in WORDS[picks]], rng.normal(size=len(WORDS))[picks].sum(1) / 2


def rare_levels(rng):
    index = rng.zipf(1.5, N)
    return [f"Kind {at}" for at in index], 1.0 * (index == 1)


KINDS = {
    "number": number,
    "constrained": number,
    "flag": by_index(2, lambda index: 5.0 * index),
    "code": by_index(30, lambda index: 100.0 + 7 * index),
    "few levels": by_index(4, lambda index: np.array(["é", "b b", "007", "7"])[index]),
    "many levels": by_index(200, lambda index: [f"shop {at}" for at in index]),
    "rare levels": rare_levels,
    "date": date,
    "text": text,
}


def draw(seed):
    """Each seed has every other kind, and gaps in some of its columns."""
    rng = np.random.default_rng(seed)
    X, y = pd.DataFrame(), rng.normal(size=N)
    for name in rng.permutation(list(KINDS)[seed % 2 :: 2]).tolist():
        X[name], effect = KINDS[name](rng)
        is_present = rng.random(N) > rng.choice([0, 0.1])
        X[name], y = X[name].where(is_present), y + effect * is_present
    return X, y


def for_onnx(column):
    if column.dtype.kind == "M":
        return column.to_numpy("M8[us]").view(np.int64)
    return column.to_numpy() if column.dtype == float else column.fillna("").to_numpy(object)


def check_every_way_to_predict(model, X, folder):
    expected = model.predict(X)
    model.save(folder / "m.tabm")
    loaded = Predictor.load(folder / "m.tabm")
    assert_array_equal(loaded.predict(X), expected)
    records = X[:30].to_dict("records")
    assert_allclose([loaded.predict(record)[0] for record in records], expected[:30], atol=1e-4)
    loaded.to_onnx(folder / "m.onnx")
    session = onnxruntime.InferenceSession(folder / "m.onnx")
    feed = {each.name: for_onnx(X[each.name]) for each in session.get_inputs()}
    assert_allclose(session.run(None, feed)[0], expected, atol=1e-3)
    return expected


def estimator(X):
    return TabMRegressor(**SMALL, monotonic_cst={"constrained": 1} if "constrained" in X else None)


@pytest.mark.parametrize("seed", range(2))
def test_in_memory_streamed_reloaded_one_record_and_onnx_agree(seed, monkeypatch, tmp_path):
    monkeypatch.setattr(sampling, "MOST_ROWS", N_TRAIN // 2)
    X, y = draw(seed)
    X.assign(y=y)[:N_TRAIN].to_parquet(tmp_path / "rows.parquet")
    in_memory = estimator(X).fit(X[:N_TRAIN], y[:N_TRAIN])
    streamed = estimator(X).fit_files(tmp_path / "rows.parquet", "y", stream=True)
    assert [c["kind"] for c in streamed.columns_] == [c["kind"] for c in in_memory.columns_]
    errors = [
        np.sqrt(np.mean((check_every_way_to_predict(m, X[N_TRAIN:], tmp_path) - y[N_TRAIN:]) ** 2))
        for m in (in_memory, streamed)
    ]
    assert errors[1] < 1.1 * errors[0] < 0.9 * y.std()


@pytest.mark.parametrize("seed", range(2))
def test_they_agree_on_columns_that_an_update_takes_up(seed, tmp_path):
    X, y = draw(seed)
    empty = X[:600].assign(**dict.fromkeys(X.columns[:-1:2]))
    model = estimator(X).fit(empty, y[:600]).update(X[600:900], y[600:900])
    assert "ignored" not in [column["kind"] for column in model.columns_]
    check_every_way_to_predict(model, X[N_TRAIN:], tmp_path)
    assert np.isfinite(model.predict_interval(X[N_TRAIN:])).all()
    assert_allclose(model.explain(X[:5]).values.shape, (5, X.shape[1]))
    assert len(model.drift(X[N_TRAIN:])) == X.shape[1]
