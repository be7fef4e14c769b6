import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tabmkit import Predictor, TabMClassifier, TabMRegressor
from tabmkit.features import selection

N_COLUMNS = 60
LEVELS = {"shop": 200, "ticket": 300, "clerk": 40, "few": 5}


def table(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(n_rows, N_COLUMNS))).add_prefix("x"), rng


def few_matter(n_rows, seed=0):
    X, rng = table(n_rows, seed)
    return X, np.sin(2 * X.x0) + X.x1**2 / 2 + rng.normal(0, 0.3, n_rows)


def fit(X, y, kind=TabMRegressor, **keywords):
    return kind(preset="fast", random_state=0, max_epochs=1).fit(X, y, **keywords)


def columns_read(model, part=0):
    predictor = model.predictor_
    encoder, schema = predictor.parts[part].encoder, predictor.schema
    sources = encoder.sources(schema, "numeric") + encoder.sources(schema, "one_hot")
    return {schema.columns[at].name for source in sources for at in source}


@pytest.fixture(scope="module")
def model():
    return TabMRegressor(preset="fast", random_state=0).fit(*few_matter(1000))


def test_most_columns_of_noise_are_left_out(model):
    assert {"x0", "x1"} <= columns_read(model)
    assert len(columns_read(model)) <= 15
    X, y = few_matter(2000, seed=1)
    assert np.sqrt(np.mean((model.predict(X) - y) ** 2)) < 0.42


def test_the_file_onnx_and_reasons_agree_without_those_columns(model, tmp_path):
    X = few_matter(20, seed=1)[0]
    model.save(tmp_path / "model.tabm")
    assert_allclose(Predictor.load(tmp_path / "model.tabm").predict(X), model.predict(X))
    model.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    inputs = {each.name: X[each.name].to_numpy() for each in session.get_inputs()}
    assert_allclose(session.run(None, inputs)[0].ravel(), model.predict(X), atol=1e-4)
    why = model.explain(X)
    assert_allclose(why.values.sum(1) + why.base_values, model.predict(X), atol=1e-4)
    assert set(X.columns[np.abs(why.values).max(0) > 0]) == columns_read(model)


def test_columns_that_matter_only_together_stay():
    X, rng = table(2000)
    y = (X.x40 * X.x50 > 0) ^ (rng.random(len(X)) < 0.2)
    assert {"x40", "x50"} <= columns_read(fit(X, y, TabMClassifier))


def test_a_column_that_tells_only_two_rare_classes_apart_stays():
    X, rng = table(2000)
    y = rng.choice(7, len(X), p=[0.19] * 5 + [0.05, 0])
    y[(y == 5) & (X.x50 > 0)] = 6
    assert "x50" in columns_read(fit(X, y, TabMClassifier))


def test_a_column_that_sets_only_the_spread_stays():
    X, rng = table(2000)
    assert {"x40", "x50"} <= columns_read(
        fit(X, X.x0 + rng.normal(size=len(X)) * np.exp((X.x40 + X.x50) / 3))
    )


def test_gaps_categories_and_mostly_missing_values_can_matter():
    X, rng = table(2000)
    X["kind"] = rng.choice([*"abcdef"], len(X))
    X.loc[rng.random(len(X)) < 0.1, "x40"] = np.nan
    X.loc[rng.random(len(X)) < 0.85, "x50"] = np.nan
    y = X.x40.isna() + X.kind.isin(["b", "e"]) + X.x50.fillna(0) + rng.normal(size=len(X))
    assert {"x40", "x50", "kind"} <= columns_read(fit(X, y))


def test_a_column_that_only_undoes_an_offset_stays():
    X, rng = table(1000)
    X["prior"], y = 2 * X.x50, X.iloc[:, :15].sum(axis=1) + rng.logistic(size=len(X)) > 0
    model = TabMClassifier(preset="fast", offset="prior", random_state=0, max_epochs=1).fit(X, y)
    assert "x50" in columns_read(model)


def test_a_wild_target_hides_no_column():
    X, y = few_matter(1000)
    y[:3] = 1e4
    assert {"x0", "x1"} <= columns_read(fit(X[X.columns[::-1]], y))


def test_many_weak_effects_all_stay():
    X, rng = table(1500)
    assert len(columns_read(fit(X, X.sum(axis=1) + rng.normal(0, 8, len(X))))) == N_COLUMNS


def test_a_narrow_table_and_the_paper_preset_keep_all():
    X, y = few_matter(300)
    assert len(columns_read(fit(X.iloc[:, :19], y))) == 19
    paper = TabMRegressor(preset="paper", k=2, d_block=8, max_epochs=1).fit(X, y)
    assert len(columns_read(paper)) == N_COLUMNS


def test_one_network_of_the_default_reads_every_column():
    model = TabMRegressor(random_state=0, max_epochs=1).fit(*few_matter(300))
    assert [len(columns_read(model, at)) == N_COLUMNS for at in range(4)] == [0, 0, 0, 1]


def test_a_refit_on_later_rows_does_not_bring_the_noise_back():
    X, y = few_matter(1000)
    assert len(columns_read(fit(X, y, times=np.arange(len(X))))) <= 15


def test_an_update_takes_in_just_the_column_that_has_begun_to_matter(model):
    name = min(set(model.feature_names_in_) - columns_read(model))
    X, y = few_matter(1000, seed=2)
    updated = model.update(X, y + X[name])
    assert columns_read(updated) - columns_read(model) == {name}


def shops(n_rows):
    rng = np.random.default_rng(0)
    codes = {name: rng.integers(n, size=n_rows) for name, n in LEVELS.items()}
    X = pd.DataFrame(codes).map("k{}".format).assign(x=rng.normal(size=n_rows))
    y = X.x + rng.normal(0, 0.4, LEVELS["shop"])[codes["shop"]] + rng.normal(size=n_rows)
    return X, y


def test_a_narrow_table_loses_only_its_large_categories_of_noise():
    assert columns_read(fit(*shops(3000))) == {"x", "shop", "few"}


def test_that_holds_for_a_rare_class_too():
    X, y = shops(6000)
    assert columns_read(fit(X, y > 2, TabMClassifier)) == {"x", "shop", "few"}


@pytest.mark.parametrize("preset", ["fast", "default"])
def test_a_table_of_nothing_but_such_a_category_predicts_the_mean(preset, tmp_path):
    X, y = shops(1000)
    model = TabMRegressor(preset=preset, random_state=0).fit(X[["ticket"]], y)
    assert not columns_read(model)
    model.save(tmp_path / "model.tabm")
    assert_allclose(Predictor.load(tmp_path / "model.tabm").predict(X[:50]), y.mean(), atol=0.2)


def test_an_effect_too_weak_for_the_first_sample_is_found_in_the_second(monkeypatch):
    X, rng = table(8000)
    weak = set(X.columns[50:])
    y = X.x0 + 0.1 * X.iloc[:, 50:].sum(axis=1) + rng.normal(size=len(X))
    monkeypatch.setattr(selection, "SAMPLE_ROWS", (200, 200))
    assert not weak <= columns_read(fit(X, y))
    monkeypatch.setattr(selection, "SAMPLE_ROWS", (200, 8000))
    read = columns_read(fit(X, y))
    assert weak <= read
    assert len(read) < 30


def test_a_sample_with_few_rows_for_each_level_does_not_judge_a_category(monkeypatch):
    monkeypatch.setattr(selection, "SAMPLE_ROWS", (200, 1000))
    assert "ticket" in columns_read(fit(*shops(3000)))
