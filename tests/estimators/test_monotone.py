"""Monotone constraints hold for every input, whatever the weights."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tabmkit
from tabmkit import Predictor, TabMClassifier, TabMRegressor

SMALL = {"k": 3, "d_block": 16, "max_epochs": 3, "n_bags": 2, "n_jobs": 1}
SIGNS = {"up": 1, "down": -1, "flag": 1}
EXTREMES = [-1e300, -1e9, 1e9, 1e300]


def draw(rng, n):
    """The target goes against each constraint somewhere, so that only the guarantee holds it."""
    X = pd.DataFrame(
        {
            "up": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
            "down": rng.poisson(2, n).astype(float),
            "flag": np.where(rng.random(n) < 0.1, np.nan, rng.integers(2, size=n)),
            "other": rng.normal(size=n),
            "prior": rng.normal(size=n),
            "town": rng.integers(40, size=n).astype(str).astype(object) + "t",
            "shop": rng.integers(35, size=n).astype(str).astype(object) + "s",
        }
    )
    known = X.fillna(0.5)
    y = np.sin(3 * known.up) + X.other * X.down / 2 - known.flag + rng.normal(0, 0.1, n)
    return X, y.to_numpy()


def assert_monotone(predict, rows, rng, tolerance=1e-6):
    for name, sign in SIGNS.items():
        values = np.sort([*EXTREMES, 0, 1, 2, *rng.normal(0, 3, 20)])
        swept = rows.loc[rows.index.repeat(len(values))]
        found = predict(swept.assign(**{name: np.tile(values, len(rows))}))
        found = found.reshape(len(rows), len(values), -1)
        steps = sign * np.diff(found, axis=1)
        assert (steps >= -tolerance * (1 + np.abs(found[:, 1:]))).all(), name
        assert steps.max() > 0, name


def with_random_weights(predictor, rng):
    def shaken_part(part):
        weights = {
            name: array + rng.normal(0, 0.3 * name.endswith(".weight"), array.shape).astype("f4")
            for name, array in part.network.weights.items()
        }
        return replace(part, network=replace(part.network, weights=weights))

    return replace(predictor, parts=tuple(map(shaken_part, predictor.parts)))


@pytest.mark.filterwarnings("ignore:Most values", "ignore:.*training")
@pytest.mark.parametrize(
    "seed, settings",
    list(
        enumerate(
            [
                {},
                {"loss": "log_loss", "offset": "prior"},
                {"loss": "brier", "preset": "paper", "variant": "packed"},
                {"loss": "poisson", "offset": "prior", "numerical_transform": "standard"},
                {"loss": "quantile:0.2,0.8", "embedding": "cosine", "offset": "prior"},
                {"loss": "mae", "embedding": "periodic", "variant": "mini"},
            ]
        )
    ),
    ids=str,
)
def test_no_input_breaks_a_constraint(seed, settings, tmp_path):
    rng, loss = np.random.default_rng(seed), settings.get("loss")
    (X, y), (X_new, y_new) = draw(rng, 400), draw(rng, 60)
    is_classifier = loss in ("log_loss", "brier")
    if is_classifier or loss == "poisson":
        y, y_new = (each > 0 if is_classifier else np.exp(each / 2) for each in (y, y_new))
    kind = TabMClassifier if is_classifier else TabMRegressor
    model = kind(**SMALL | settings, monotonic_cst=SIGNS, random_state=seed).fit(X, y)
    rows = X_new[:15].copy()
    rows.loc[:3, "other"], rows.loc[3:6, "town"], rows.loc[7, "down"] = EXTREMES, "new", np.nan

    def values_of(predictor):
        return (lambda X: predictor.predict_proba(X)[:, 1]) if is_classifier else predictor.predict

    model.save(tmp_path / "m.tabm")
    loaded = Predictor.load(tmp_path / "m.tabm")
    assert_array_equal(values_of(loaded)(rows), values_of(model)(rows))
    for each in (model, model.prune(X_new, y_new, 2), with_random_weights(loaded, rng)):
        assert_monotone(values_of(each), rows, rng)

    loaded.to_onnx(tmp_path / "m.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "m.onnx")

    def by_onnx(X):
        found = session.run(None, {name: X[name].to_numpy() for name in X})[-1]
        return found[:, 1] if is_classifier else found

    assert_monotone(by_onnx, rows, rng, 1e-5)
    assert_allclose(by_onnx(X_new), values_of(loaded)(X_new), rtol=1e-3, atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*nearly determines")
@pytest.mark.parametrize("step", ["native", "plain"])
def test_a_true_constraint_is_learnt_with_its_interaction(step, monkeypatch, tmp_path):
    monkeypatch.setenv("TABMKIT_STEP", step)
    X = np.random.default_rng(0).normal(size=(1000, 3))
    y = np.c_[np.tanh(2 * X[:, 0]) * (1 + (X[:, 2] > 0)) - X[:, 1], X[:, 0]]
    settings = SMALL | {"d_block": 32, "max_epochs": 15, "n_bags": 1, "refit": False}
    model = TabMRegressor(**settings, monotonic_cst=np.array([1, -1, 0]), random_state=0)
    model.fit(X[:700], y[:700], X_val=X[700:], y_val=y[700:])
    error = np.sqrt(np.square(model.predict(X[700:]) - y[700:]).mean(0)).mean()
    assert error < 0.2 and model.fit_report_["validation_score"] == pytest.approx(error, rel=0.03)
    model.save(tmp_path / "m.tabm")
    assert tabmkit.load(tmp_path / "m.tabm").monotonic_cst == [1, -1, 0]


def test_two_constrained_columns_interact():
    X = np.random.default_rng(0).uniform(-1, 1, (800, 2))
    y = (X[:, 0] + 1) * (1 - X[:, 1])  # The best sum of two curves has an error of 1/3.
    model = TabMRegressor(**SMALL | {"max_epochs": 20}, monotonic_cst=[1, -1], random_state=0)
    assert np.std(model.fit(X, y).predict(X) - y) < 0.15


@pytest.mark.parametrize("x", [[1.0] * 40, [1.0, np.nan] * 20, [*range(40)]])
def test_a_constrained_column_may_be_the_only_one(x):
    X = pd.DataFrame({"x": x, "same": 0})
    with warnings.catch_warnings(action="ignore"):
        model = TabMRegressor(**SMALL, monotonic_cst={"x": -1}).fit(X, np.arange(40.0))
        assert (np.diff(model.predict(X.assign(x=np.arange(40) - 5))) <= 0).all()


@pytest.mark.parametrize(
    "arguments, n_classes, message",
    [
        ({"monotonic_cst": {"upp": 1}}, 2, "Did you mean 'up'"),
        ({"monotonic_cst": {"up": 2}}, 2, "gives 2 for column 'up'"),
        ({"monotonic_cst": {"up": 1, "UP": -1}}, 2, "twice|missing from the table"),
        ({"monotonic_cst": {"town": 1}}, 2, "Only a number"),
        ({"monotonic_cst": {"prior": 1}, "offset": "prior"}, 2, "Only a number"),
        ({"monotonic_cst": [1, 0]}, 2, "X has 7 columns"),
        ({"monotonic_cst": {"up": 1}}, 3, "two classes"),
    ],
)
def test_what_cannot_work_is_refused(arguments, n_classes, message):
    X, _ = draw(np.random.default_rng(0), 90)
    with pytest.raises(ValueError, match=message):
        TabMClassifier(**arguments).fit(X, np.arange(90) % n_classes)


def test_a_file_whose_ramps_do_not_fit_is_damaged(tmp_path):
    model = TabMRegressor(**SMALL, monotonic_cst=SIGNS).fit(*draw(np.random.default_rng(0), 90))
    part, *others = model.predictor_.parts
    *features, lines = part.encoder.features
    for wrong in (
        replace(lines, columns=(0, 99)),
        replace(lines, points=lines.points[:, [1, 0, 2, 3]]),
        replace(lines, points=lines.points[..., 1:]),
        replace(lines, points=lines.points[:1]),
    ):
        encoder = replace(part.encoder, features=(*features, wrong))
        parts = replace(part, encoder=encoder), *others
        replace(model.predictor_, parts=parts).save(tmp_path / "m.tabm")
        with pytest.raises(ValueError, match="damaged"):
            Predictor.load(tmp_path / "m.tabm")


@pytest.mark.parametrize(
    "shape",
    [lambda x: 10.0 * (x >= 50), lambda x: x // 20 * 2.0, lambda x: np.exp(x / 30)],
    ids=["a step", "stairs", "a curve"],
)
@pytest.mark.filterwarnings("ignore:.*nearly determines")
def test_a_true_constraint_costs_little(shape):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": rng.integers(18, 90, 6000), "other": rng.normal(size=6000)})
    target = shape(rows.age) + rows.other + rng.normal(size=6000)
    free, constrained = (
        TabMRegressor(preset="fast", d_block=48, monotonic_cst=signs, random_state=0)
        .fit(rows[:3000], target[:3000])
        .predict(rows[3000:])
        for signs in (None, {"age": 1})
    )
    assert np.std(constrained - target[3000:]) < 1.05 * np.std(free - target[3000:])
