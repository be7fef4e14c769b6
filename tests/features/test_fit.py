import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import QuantileTransformer

from tabmkit import TabMRegressor
from tabmkit.features.encoder import fit_encoder, widen_encoder
from tabmkit.features.feature import EncoderSettings, Training
from tabmkit.tables import Schema, infer_schema
from tabmkit.tables.kinds.category import CategoryColumn
from tabmkit.tables.kinds.number import NumberColumn
from tabmkit.tables.typed import HUGE, UNSEEN, TypedTable

TRANSFORMS = ["quantile", "robust", "standard"]


def numbers(*columns):
    return TypedTable(np.column_stack(columns).astype(float), np.empty((len(columns[0]), 0), "i4"))


def categories(*columns):
    return TypedTable(np.empty((len(columns[0]), 0)), np.column_stack(columns).astype("i4"))


def training(table, y=None, weights=None, groups=None, times=None, **settings):
    columns = (
        CategoryColumn(name=f"c{at}", reason="", codes=(at,), levels=tuple(map(str, range(n))))
        for at, n in enumerate(table.codes.max(0, initial=0) + 1)
    )
    slots = range(table.numbers.shape[1])
    plain = (NumberColumn(name=f"n{at}", reason="", numbers=(at,)) for at in slots)
    return Training(
        table=table,
        y=np.zeros((len(table), 1)) if y is None else y.reshape(-1, 1),
        weights=weights,
        groups=groups,
        times=times,
        schema=Schema((*plain, *columns), True),
        settings=EncoderSettings(category_statistics=True, **settings),
        seed=0,
        others=tuple,
    )


def fit(*arguments, **keywords):
    fitted = fit_encoder(training(*arguments, **keywords))
    return fitted.encoder, fitted.inputs


def test_the_quantile_transform_is_the_papers():
    values = np.random.default_rng(0).lognormal(size=6000)
    expected = QuantileTransformer(n_quantiles=200, output_distribution="normal")
    assert_allclose(
        fit(numbers(values))[1].numeric, expected.fit_transform(values[:, None]), atol=0.02
    )


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_tied_values_survive_a_round_trip_through_float32(transform):
    values = np.random.default_rng(0).choice([0.1, 0.2, 0.3, 0.7, 1.1], 3000)
    encoder, inputs = fit(numbers(values), numerical_transform=transform)
    rounded = encoder.transform(numbers(values.astype(np.float32)))
    assert len(np.unique(inputs.numeric)) == 5
    assert_allclose(rounded.numeric, inputs.numeric, atol=1e-4)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("scale, offset", [(1e-200, 0), (1e200, 0), (1, 1e11)])
def test_units_and_offsets_change_nothing(transform, scale, offset):
    values = np.random.default_rng(0).integers(1000, size=500)
    plain, moved = (
        fit(numbers(own), numerical_transform=transform)[1].numeric
        for own in (values, values * scale + offset)
    )
    assert_allclose(moved, plain, atol=0.02)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_infinity_is_the_largest_value_and_flattens_no_other(transform):
    encoded = fit(numbers([*range(99), HUGE]), numerical_transform=transform)[1].numeric[:, 0]
    assert (np.diff(encoded) > 1e-3).all() and np.abs(encoded).max() < 10


@pytest.mark.parametrize(
    "column",
    [[-99999] * 600 + [*np.linspace(0, 1, 400)], [*np.geomspace(1e-20, 1e20, 1000)]],
    ids=["a common code for missing", "forty orders of magnitude"],
)
def test_the_robust_curve_keeps_every_tenth_of_the_values_apart(column):
    encoded = fit(numbers(column), numerical_transform="robust")[1].numeric[:, 0]
    tenths = encoded[np.unique(column, return_index=True)[1]][1::100]
    assert np.diff(tenths).min() > 0.03
    assert_allclose(encoded.std(), 1, atol=0.01)


@pytest.mark.parametrize("transform", ["quantile", "robust"])
def test_values_beyond_training_count_as_its_extremes(transform):
    encoder, inputs = fit(numbers(np.arange(100)), numerical_transform=transform)
    assert_array_equal(encoder.transform(numbers([-1e9, 1e9])).numeric, inputs.numeric[[0, -1]])


def test_two_values_become_a_category_and_one_value_nothing():
    encoder, inputs = fit(numbers([3, 3, 8, np.nan], [5, 5, 5, np.nan]))
    assert (encoder.n_numeric, encoder.cardinalities) == (0, [2])
    assert inputs.categorical[:, 0].tolist() == [0, 0, 1, -1]


def test_flags_tell_gaps_from_every_value():
    table = numbers([1, 2, 3, np.nan], [3, 3, 8, np.nan], [5, 5, 5, np.nan])
    _, inputs = fit(table, missing_flags=True, binary_columns=1)
    assert inputs.categorical.T.tolist() == [[-1, -1, -1, 0], [-1, -1, 0, 1], [-1, -1, -1, 0]]


def test_rare_and_unseen_levels_set_no_column():
    encoder, _ = fit(categories([0] * 5 + [7] * 5 + list(range(20))), min_level_count=5)
    assert encoder.cardinalities == [2]
    assert encoder.transform(categories([0, 7, 3, UNSEEN])).categorical.T.tolist() == [
        [0, 1, -1, -1]
    ]


def test_a_training_rows_statistics_leave_out_its_own_target():
    rng = np.random.default_rng(0)
    table, noise = categories(rng.integers(1000, size=3000)), rng.normal(size=3000)
    encoder, inputs = fit(table, noise, statistics_from=32)
    assert abs(np.corrcoef(inputs.numeric[:, 1], noise)[0, 1]) < 0.06
    assert np.corrcoef(encoder.transform(table).numeric[:, 1], noise)[0, 1] > 0.4


def test_only_a_pair_that_says_more_than_its_features_is_kept():
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(12, size=(3, 4000))
    signal = rng.normal(size=(12, 12))[a, c] + rng.normal(size=12)[b]
    encoder, _ = fit(categories(a, b, c), signal, statistics_from=8, max_pairs=3)
    assert [lookup.columns for lookup in encoder.blocks["lookups"]] == [(0,), (1,), (2,), (0, 2)]


@pytest.mark.parametrize("split_by", [["groups"], ["times"], ["groups", "times"]])
def test_statistics_hold_nothing_of_a_rows_own_group_or_of_later_rows(split_by):
    rng = np.random.default_rng(0)
    codes, y = rng.integers(20, size=(2000, 1), dtype="i4"), rng.normal(size=(2000, 1))
    groups, times = rng.integers(40, size=(2, 2000))
    given = {"groups": groups, "times": times}
    given = {name: given[name] if name in split_by else None for name in given}
    is_hidden = (groups == 3) * ("groups" in split_by) | (times >= 20) * ("times" in split_by)
    watched = np.flatnonzero(
        (groups == 3) & (times == 20) | (times == 20) * (split_by == ["times"])
    )
    watched = np.append(watched, np.flatnonzero((groups == 3) & (times <= 20)))

    def means(y):
        fitted = fit_encoder(training(categories(codes), y, **given, statistics_from=8))
        values = fitted.inputs.numeric
        if len(split_by) == 1:  # as streaming has
            assert_allclose(fitted.further(categories(codes), **given).numeric, values, atol=1e-6)
        return values[watched, 1]

    def correlation_after_shuffling(rows):
        shuffled = y.copy()
        shuffled[rows] = rng.permutation(y[rows])
        return np.corrcoef(means(y), means(shuffled))[0, 1]

    assert correlation_after_shuffling(is_hidden) == pytest.approx(1, abs=1e-9)
    assert correlation_after_shuffling(~is_hidden) < 0.8


def test_a_level_that_one_group_has_to_itself_gets_no_statistics():
    groups = np.arange(1000) // 20
    assert not fit(categories(groups), np.sin(groups), groups=groups, statistics_from=8)[
        0
    ].n_numeric


def test_target_means_are_weighted():
    level, is_heavy = np.arange(2000) % 10, np.arange(2000) < 1000
    y, weights = np.where(is_heavy, level, -5.0 * level), np.where(is_heavy, 1.999, 0.001)
    encoder, inputs = fit(categories(level), y, weights, statistics_from=8)
    assert np.corrcoef(inputs.numeric[:, 1], level)[0, 1] > 0.99
    assert (np.diff(encoder.blocks["lookups"][0].values[:-1, 1]) > 0).all()


def test_a_widening_tells_where_each_input_was():
    old, _ = fit(categories([0, 1] * 9, [0, 1, 2] * 6))
    wide = widen_encoder(old, training(categories([0, 1, 2] * 6, [0, 1, 2] * 6)))
    assert wide.origins["one_hot"].tolist() == [0, 1, -1, 2, 3, 4] and wide.has_changed
    assert not widen_encoder(old, training(categories([0, 1] * 9, [0, 1, 2] * 6))).has_changed


def test_each_input_names_its_columns():
    X = {"same": [1] * 12, "town": ["a", "b", "c"] * 4, "size": [1, 2, 3, None] * 3}
    schema, table = infer_schema(X)
    settings = EncoderSettings(missing_flags=True)
    given = Training(table=table, y=np.zeros((12, 1)), schema=schema, settings=settings, seed=0)
    encoder = fit_encoder(given).encoder
    assert encoder.sources(schema, "numeric") == [(2,)]
    assert encoder.sources(schema, "one_hot") == [(2,), (1,), (1,), (1,)]


def test_knots_from_a_sample_reach_every_row(monkeypatch):
    monkeypatch.setattr("tabmkit.features.feature.MOST_ROWS_FOR_KNOTS", 50)
    X = np.zeros((2000, 2))
    X[:, 0], X[-3:, 1] = np.arange(2000), [-5, 1, 7]
    model = TabMRegressor(preset="fast", max_epochs=1, random_state=0)
    model.fit(X, X[:, 0], X_val=X[:50] + 0.5, y_val=X[:50, 0])
    curves = model.predictor_.parts[0].encoder.blocks["curves"]
    assert [curve.knots[[0, -1]].tolist() for curve in curves] == [[0, 1999], [-5, 7]]
