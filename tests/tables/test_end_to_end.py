"""Awkward tables through whole estimators: each gives the clean table's result, or says why not."""

import warnings
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tabmkit import Predictor, TabMClassifier, TabMRegressor, load, read_table
from tabmkit.tables import infer_schema

N = 120
TINY = {"k": 2, "d_block": 16, "max_epochs": 2, "random_state": 0, "verbose": 0}
# Long enough to learn one straight line.
LEARNING = TINY | {"max_epochs": 30, "batch_size": 32}


def table():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "size": rng.normal(size=N).round(2),
            "count": rng.integers(0, 9, N),
            "city": rng.choice(["Oslo", "Zürich", "Lima"], N),
            "day": pd.date_range("2020-01-01", periods=N, freq="5D"),
        }
    )
    return X, (X["size"] + (X.city == "Oslo")).to_numpy()


def predictions(X, y, new=None, **fit_options):
    return TabMRegressor(**TINY).fit(X, y, **fit_options).predict(X if new is None else new)


def assert_close(actual, expected):
    assert np.isfinite(actual).all()
    assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


@pytest.fixture(scope="module")
def model():
    return TabMRegressor(**TINY).fit(*table())


@pytest.mark.parametrize("name", ["size", "count", "city", "day"])
def test_gaps_that_only_prediction_meets(model, name):
    X, _ = table()
    batch = X[:40].astype(object)
    batch.loc[:3, name] = [None, np.nan, pd.NA, pd.NaT]
    together = model.predict(batch)
    assert_close(together[4:], model.predict(X[4:40]))
    for row in range(4):
        assert_close(model.predict(X[row : row + 1].assign(**{name: None})), together[[row]])


def test_constant_and_empty_columns_change_nothing(model):
    X, y = table()
    assert_close(predictions(X.assign(same=1, word="a", empty=None), y), model.predict(X))


@pytest.mark.parametrize("value", [7.0, "a"])
def test_one_value_and_gaps_is_informative(value):
    y = np.arange(N) % 2
    X = pd.DataFrame({"x": [value if label else None for label in y]})
    assert_array_equal(TabMClassifier(**LEARNING).fit(X, y).predict(X), y)


def test_a_constant_target_is_predicted():
    assert_close(predictions(table()[0], np.full(N, 42.0)), 42)


def test_nothing_but_constant_columns_still_fits():
    predicted = predictions(pd.DataFrame({"x": np.ones(N)}), table()[1])
    assert_close(predicted, predicted[0])


def test_infinity_is_an_extreme_value(model):
    X, y = table()
    with pytest.warns(UserWarning, match="Infinity in column 'size'"):
        assert_close(model.predict(X.assign(size=np.inf)), model.predict(X.assign(size=1e30)))
    X.loc[:1, "size"] = [np.inf, -np.inf]
    with pytest.warns(UserWarning, match="Infinity in column 'size'"):
        assert np.corrcoef(TabMRegressor(**LEARNING).fit(X, y).predict(X), y)[0, 1] > 0.8


@pytest.mark.parametrize(
    "form",
    [
        lambda X: X.convert_dtypes(),
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: X.astype({"city": "category"}),
        lambda X: X.astype(object),
        lambda X: X.astype(str),
        lambda X: X.assign(day=X.day.dt.tz_localize("UTC"), city=X.city.str.upper()),
        lambda X: X.assign(day=X.day.dt.strftime("%d/%m/%Y")),
        pl.from_pandas,
    ],
)
def test_other_types_give_the_plain_model(model, form):
    X, y = table()
    assert_close(predictions(form(X), y), model.predict(X))


def test_sparse_gives_the_dense_model():
    X = np.random.default_rng(0).poisson(0.5, (N, 4)).astype(float)
    assert_close(predictions(sparse.csr_array(X), X[:, 0]), predictions(X, X[:, 0]))


def test_a_category_arrives_in_any_type():
    X = pd.DataFrame({"c": np.arange(N) % 4})
    model = TabMRegressor(**TINY, categorical_features=["c"]).fit(X, X.c)
    three, *same, two = model.predict(pd.DataFrame({"c": [3, 3.0, "3", 2]}, dtype=object))
    assert_close(same, three)
    assert two != three


STEPS = np.random.default_rng(0).permutation(N)


@pytest.mark.parametrize(
    "x, offset",
    [
        (2**60 + STEPS, 0),
        (pd.to_datetime(1_700_000_000 + STEPS, unit="s"), 0),
        (STEPS * 1e-30, 0),
        (STEPS * 1e200, 0),
        (STEPS, 1e9),
    ],
)
def test_no_information_is_lost_to_scale(x, offset):
    X, y = pd.DataFrame({"x": x}), STEPS / N + offset
    assert TabMRegressor(**LEARNING).fit(X, y).score(X, y) > 0.9


def test_dates_give_a_trend_and_a_calendar_that_last():
    days = pd.date_range("2020-01-01", periods=300)
    y = np.arange(300) / 300 + 3.0 * (days.day_of_week >= 5)
    later = pd.date_range("2031-01-06", periods=7)
    settings = LEARNING | {"d_block": 32, "max_epochs": 60}
    predicted = TabMRegressor(**settings).fit({"day": days}, y).predict({"day": later})
    assert_allclose(predicted, 1 + 3.0 * (later.day_of_week >= 5), atol=0.7)


def test_identifiers_and_text_that_is_turned_off_are_reported_and_left_out(model):
    X, y = table()
    wordy = X.assign(id=[f"u{n}" for n in range(N)], note=[f"a b c d e {n}" for n in range(N)])
    fitted = TabMRegressor(**TINY, text_features=[]).fit(wordy, y)
    assert_close(fitted.predict(X), model.predict(X))
    assert "an identifier" in str(fitted.columns_)
    assert "free text" in str(fitted.columns_)


def test_a_category_of_50000_levels_gives_a_small_network():
    rows = np.arange(100_000)
    X = pd.DataFrame({"shop": [f"s{n}" for n in rows // 2]})
    fitted = TabMRegressor(**TINY | {"max_epochs": 1, "batch_size": 4096}).fit(X, rows % 7)
    assert "50,000 levels" in str(fitted.columns_)
    assert sum(fitted.predictor_.parts[0].encoder.cardinalities) < 2000


def test_columns_go_by_name_whatever_the_names(model):
    X, y = table()
    odd = X.set_axis([2020, 'a "b", [c]', 1.5, "é/ü:{}"], axis=1)
    assert_close(predictions(odd, y, odd.iloc[:, ::-1].assign(extra="x")), model.predict(X))


def test_mistakes_are_named(model):
    X, y = table()
    with pytest.raises(ValueError, match="'city' is missing"):
        model.predict(X.drop(columns="city"))
    with pytest.raises(ValueError, match="'city' appears 2 times"):
        TabMRegressor(**TINY).fit(pd.concat([X, X.city], axis=1), y)
    with pytest.raises(ValueError, match="'price' is missing"):
        TabMRegressor(**TINY).fit(X, pd.Series(y, name="price").where(y > 0))
    with pytest.raises(ValueError, match="one class, 'yes'"):
        TabMClassifier(**TINY).fit(X, ["yes"] * N)


@pytest.mark.parametrize(
    "y",
    [
        ["no", "yes"] * (N // 2),
        [True, False] * (N // 2),
        pd.Categorical(["a", "b"] * (N // 2), ["never", "a", "b"]),
        ["a", "b"] * (N // 2 - 1) + ["a", "once"],
    ],
)
def test_labels_come_back_as_given(y):
    X, _ = table()
    fitted = TabMClassifier(**TINY).fit(X, y)
    assert fitted.classes_.tolist() == sorted(set(y))
    assert {type(label) for label in fitted.predict(X).tolist()} == {type(y[0])}
    assert_close(fitted.predict_proba(X).sum(axis=1), 1)


@pytest.mark.parametrize(
    "n_rows, names, batch_size",
    [
        (10, None, 256),
        (N, ["size"], 256),
        (N, ["city"], 256),
        *((n, None, 4) for n in range(10, 15)),
    ],
)
def test_small_tables_train(n_rows, names, batch_size):
    X, y = (part[:n_rows] for part in table())
    X = X[names or X.columns]
    predicted = TabMRegressor(**TINY, batch_size=batch_size).fit(X, y).predict(X)
    assert np.isfinite(predicted).all()
    assert np.ptp(predicted) > 0


def test_rows_of_weight_zero_have_no_influence(model):
    X, y = table()
    junk = pd.DataFrame({"size": ["huge"] * 50, "count": 10**9, "city": "Atlantis", "day": None})
    weights = np.r_[np.zeros(50), np.ones(N)]
    padded = pd.concat([junk, X.astype(object)]), np.r_[np.full(50, np.nan), y]
    assert_close(predictions(*padded, X, sample_weight=weights), model.predict(X))


@pytest.mark.parametrize(
    "levels", [["AA", "Aa", "aa"], ["3.1", "3.10", "3.2"], ["NA", "EU", None], ["a b", "a  b", "c"]]
)
def test_levels_that_are_spelt_alike_are_learnt_apart(levels):
    X, y = pd.DataFrame({"c": levels * (N // 3)}), np.arange(N) % 3
    assert TabMRegressor(**LEARNING).fit(X, y).score(X, y) > 0.9


def test_untidy_spellings_give_the_plain_model(model):
    X, y = table()
    styles = np.random.default_rng(0).choice([str, str.upper, str.lower, " {} ".format], N)
    untidy = X.assign(city=[style(city) for style, city in zip(styles, X.city, strict=True)])
    assert_close(predictions(untidy, y, X.assign(city=X.city.str.swapcase())), model.predict(X))


@pytest.mark.parametrize("pair", [[Decimal("1.5"), Decimal(2)], [date(2024, 1, 5), date.max]])
def test_labels_of_other_types_are_weighted_scored_and_saved(pair, tmp_path):
    X, y = table()[0], pair * (N // 2)
    TabMClassifier(**TINY, class_weight={pair[0]: 2}).fit(X, y).save(tmp_path / "m.tabm")
    loaded = load(tmp_path / "m.tabm")
    assert loaded.class_weight == {pair[0]: 2}
    assert loaded.classes_.tolist() == pair
    assert loaded.score(X, y) == np.mean(loaded.predict(X) == np.array(y))


def test_a_leak_is_reported():
    X = pd.DataFrame({"id": np.arange(300)})
    with pytest.warns(UserWarning, match="'id' alone nearly determines"):
        TabMClassifier(**TINY).fit(X, X.id // 100)


def test_a_european_file_gives_the_plain_model(model, tmp_path):
    X, y = table()
    X.to_csv(tmp_path / "t.csv", sep=";", decimal=",", date_format="%d.%m.%Y", index=False)
    assert_close(predictions(read_table(tmp_path / "t.csv"), y), model.predict(X))
    assert_close(model.predict(read_table(tmp_path / "t.csv")), model.predict(X))


def random_column(rng, n):
    days = pd.Timestamp("1965-01-01") + pd.to_timedelta(rng.integers(0, 10**6, n), "h")
    choices = [
        rng.normal(size=n) * 10.0 ** rng.integers(-20, 20),
        rng.normal(size=n).astype(np.float32),
        rng.choice([0, 1, np.inf, -np.inf], n),
        pd.array(rng.integers(0, 50, n) + int(rng.choice([0, 2**60, -(2**62)])), "Int64"),
        pd.array(rng.random(n) < 0.5, "boolean"),
        rng.choice(["a", " A", "é", "007", "", "n/a", "3.0"], n),
        rng.choice(np.array([1, 2.5, "x", None], object), n),
        pd.Categorical(rng.integers(0, 4, n), range(6)),
        [f"${value:,.2f}" for value in rng.uniform(0, 1e5, n)],
        [f"id{value}" for value in range(n)],
        np.ones(n),
        days,
        days.tz_localize("UTC").tz_convert("America/Lima"),
        days.strftime("%d %b %Y %H:%M"),
        days - days[0],
    ]
    return pd.Series(choices[rng.integers(len(choices))]).mask(
        rng.random(n) < rng.choice([0, 0.3, 0.9])
    )


@pytest.mark.parametrize("seed", range(30))
def test_any_frame_fits_survives_saving_and_ignores_order(seed, tmp_path):
    rng = np.random.default_rng(seed)
    n = rng.integers(10, 80)
    X = pd.DataFrame({f"c{at}": random_column(rng, n) for at in range(rng.integers(1, 7))})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Infinity in")
        if seed % 2:
            fitted = TabMClassifier(**TINY).fit(X, np.arange(n) % 3)
            method = "predict_proba"
        else:
            fitted, method = TabMRegressor(**TINY).fit(X, rng.normal(size=n)), "predict"
        expected = getattr(fitted, method)(X)
        fitted.save(tmp_path / "m.tabm")
        predict = getattr(Predictor.load(tmp_path / "m.tabm"), method)

        assert_array_equal(predict(X), expected)
        rows = rng.permutation(n)
        assert_close(predict(X.iloc[rows, rng.permutation(X.shape[1])]), expected[rows])
        assert infer_schema(X.iloc[rows])[0] == infer_schema(X)[0]
        assert_close(predict(X.iloc[rows[:1]]), expected[rows[:1]])
        assert_close(predict(X.to_dict("records")[:3]), expected[:3])
