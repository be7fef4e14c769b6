"""Any container gives the same rows or is refused in our words, and names count everywhere."""

import warnings
from collections import namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tabmkit
from tabmkit import TabMClassifier, TabMRegressor
from tabmkit.fitting.dataset import read_dataset

QUICK = {"preset": "fast", "max_epochs": 2, "n_jobs": 1, "random_state": 0}
N = 60
RNG = np.random.default_rng(0)
X = pd.DataFrame({"a": RNG.normal(size=N), "b": RNG.normal(size=N), "c": RNG.integers(0, 3, N)})

pytestmark = pytest.mark.filterwarnings("ignore:A column-vector y")

CONTAINERS = {
    "tuple": tuple,
    "column of an array": lambda v: np.array(v)[:, None],
    "dict": lambda v: {"v": v},
    "Series": lambda v: pd.Series(v, index=np.arange(N)[::-1] + 1000),
    "objects": lambda v: pd.Series(v, dtype=object),
    "nullable": lambda v: pd.Series(v).convert_dtypes(),
    "Arrow-backed": lambda v: pd.Series(v).convert_dtypes(dtype_backend="pyarrow"),
    "extension array": pd.array,
    "Categorical": pd.Categorical,
    "Index": pd.Index,
    "DataFrame": lambda v: pd.DataFrame({"v": v}),
    "Polars Series": pl.Series,
    "Polars frame": lambda v: pl.DataFrame({"v": v}),
    "LazyFrame": lambda v: pl.LazyFrame({"v": v}),
    "Arrow array": pa.array,
    "chunks": lambda v: pa.chunked_array([v[:7], v[7:]]),
    "Arrow table": lambda v: pa.table({"v": v}),
}
VALUES = {
    "numbers": RNG.integers(0, 5, N).tolist(),
    "text": [f"{2010 + at} Q1" for at in RNG.integers(0, 5, N)],
    "dates": [pd.Timestamp(2020, 1, 1 + at).to_pydatetime() for at in RNG.integers(0, 5, N)],
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("kind", VALUES)
def test_every_container_gives_what_a_list_does(container, kind):
    def read(wrap, known=None):
        values, weights = wrap(VALUES[kind]), wrap([at % 4 for at in range(N)])
        given = {"sample_weight": weights, "groups": values, "times": values, "known": known}
        validation = {"X_val": X + 1, "y_val": values, "sample_weight_val": weights}
        return read_dataset(X, values, "classification", **given, **validation)

    plain = read(list)
    for known in (None, (plain.schema, plain.target)):
        dataset = read(CONTAINERS[container], known)
        for name in ("y", "weights", "groups", "times"):
            assert np.array_equal(getattr(dataset.sample, name), getattr(plain.sample, name))
        assert np.array_equal(dataset.validation.y, plain.validation.y)


@pytest.mark.parametrize("argument", ["y", "sample_weight", "groups", "times"])
@pytest.mark.parametrize(
    "given", [set(range(N)), iter(range(N)), pl.col("a"), range(N - 1), X[:5], X.groupby("c")]
)
def test_what_is_no_column_is_refused_by_name(argument, given):
    with pytest.raises(ValueError, match=rf"\b{argument}\b"):
        read_dataset(X, task="regression", **{"y": X.a, argument: given})


@pytest.fixture(scope="module")
def classifier():
    return TabMClassifier(**QUICK).fit(X, X.a > 0)


@pytest.mark.parametrize("container", CONTAINERS)
def test_score_takes_every_container(classifier, container):
    y, weights, wrap = (X.a > 0).tolist(), list(range(N)), CONTAINERS[container]
    expected = np.average(classifier.predict(X) == y, weights=weights)
    assert classifier.score(X, wrap(y), wrap(weights)) == pytest.approx(expected)


def test_a_class_that_training_lacked_counts_as_wrong(classifier):
    assert classifier.score(X, ["other"] * N) == 0


def test_rows_with_names_are_read_by_them(classifier):
    expected, turned = classifier.predict_proba(X[:3]), X[["c", "b", "a"]][:3]
    rows = [namedtuple("Row", "c b a")(*row) for row in turned.to_numpy()]
    for given in (rows, list(turned.itertuples()), [row for _, row in turned.iterrows()]):
        assert classifier.predict_proba(given) == pytest.approx(expected, abs=1e-6)
        assert classifier.predict_proba(given[0]) == pytest.approx(expected[:1], abs=1e-6)


def test_targets_are_matched_by_name():
    y = pd.DataFrame({"u": X.a + X.b, "v": 100 * (X.b - X.a)})
    model = TabMRegressor(**QUICK).fit(X, y)
    for turned in (y[["v", "u"]], pl.from_pandas(y[["v", "u"]]), y.assign(w=0).to_dict("list")):
        assert model.score(X, turned) == model.score(X, y.to_numpy())
    with pytest.raises(ValueError, match="'u' is missing"):
        model.score(X, y[["v", "u"]].rename(columns={"u": "uu"}))


def test_settings_in_a_series_are_matched_by_name(tmp_path):
    signs, flags = pd.Series({"b": -1, "a": 1}), pd.Series({"c": True, "a": False, "b": False})
    model = TabMRegressor(monotonic_cst=signs, categorical_features=flags, **QUICK)
    assert model._read(X, X.a - X.b, {}).directions == {0: 1, 1: -1}
    model.fit(X, X.a - X.b).save(tmp_path / "model.tabm")
    loaded = tabmkit.load(tmp_path / "model.tabm")
    assert [column["kind"] for column in loaded.columns_] == ["number", "number", "category"]
    assert (loaded.monotonic_cst, loaded.categorical_features) == ({"b": -1, "a": 1}, ["c"])


def test_class_weights_in_a_series_are_matched_by_label(tmp_path):
    model = TabMClassifier(class_weight=pd.Series({2: 5.0, 0: 1.0, 1: 3.0}), **QUICK)
    assert model._read(X, X.c, {}).class_weights.tolist() == [1, 3, 5]
    model.fit(X[["a"]], X.c).save(tmp_path / "model.tabm")
    assert tabmkit.load(tmp_path / "model.tabm").class_weight == {0: 1, 1: 3, 2: 5}


def test_an_index_in_another_order_is_pointed_out():
    with pytest.warns(UserWarning, match=r"y\.loc\[X\.index\]"):
        read_dataset(X, X.a.sort_values(), "regression")


@pytest.mark.parametrize(
    "cells", [[f"id-{at}" for at in range(N)], [f"{at} of a b c d" for at in range(N)], range(N)]
)
def test_an_ignored_column_that_varies_is_named(cells):
    table = X.assign(**{"Unnamed: 0": cells, "same": 1, "none": np.nan})
    with pytest.warns(UserWarning, match=r"ignores 'Unnamed: 0' \([^)]*\)\. "):
        read_dataset(table, X.a, "regression")


def test_an_exposure_of_one_asks_for_rates_and_another_unit_is_noticed():
    table = X.assign(days=np.linspace(30, 365, N))
    schema = read_dataset(table, X.c, "regression", loss="poisson", exposure="days").schema
    with warnings.catch_warnings(action="error"):
        schema.read(table.assign(days=1))
    with pytest.warns(UserWarning, match="'days' lie far outside"):
        schema.read(table.assign(days=table.days / 365))


def test_a_size_in_place_of_its_logarithm_is_refused():
    table = X.assign(log_days=np.log(np.linspace(30, 365, N)))
    schema = read_dataset(table, X.c, "regression", loss="poisson", offset="log_days").schema
    schema.read(table.assign(log_days=0))
    for rows in (table.assign(log_days=30), {"a": 0, "b": 0, "c": 0, "log_days": 365}):
        with pytest.raises(ValueError, match=r"'log_days' is .* takes it for a logarithm"):
            schema.read(rows)
