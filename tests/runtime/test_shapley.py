from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def numbers(n_columns):
    return np.random.default_rng(0).normal(size=(200, n_columns))


def predicted(predictor, X):
    return predictor.predict(X) if predictor.target.classes is None else predictor.predict_proba(X)


def test_few_columns_equal_the_exact_explainer_of_shap(draw_predictor, draw_frame):
    shap, X = pytest.importorskip("shap"), draw_frame(12, seed=1).drop(columns="plan")
    predictor = draw_predictor("multiclass", X=draw_frame(200)[list(X)])
    # Without the floor, each of a few rows is a centre.
    predictor = replace(predictor, metadata={"params": {"min_support": 1}}).with_background(X[3:])

    def of_sources(sources):  # each cell says which row of X its value comes from
        cells = {name: X[name].to_numpy()[sources[:, at].astype(int)] for at, name in enumerate(X)}
        return predictor.predict_proba(pd.DataFrame(cells))

    sources = np.tile(np.arange(12.0)[:, None], X.shape[1])
    expected = shap.ExactExplainer(of_sources, sources[3:])(sources[:3], silent=True)
    values, base, std = predictor.shap_values(X[:3], return_std=True)
    assert_allclose(values, expected.values, atol=1e-6)
    assert_allclose(base, expected.base_values[0], atol=1e-6)
    assert not std.any()


@pytest.mark.parametrize("n_columns", [1, 3, 9])
def test_values_add_up_to_the_prediction(task, n_columns, draw_predictor):
    X = np.column_stack([np.ones(200), numbers(n_columns)])
    predictor = draw_predictor(task, X=X).with_background(X, max_rows=5)
    values, base = predictor.shap_values(X[:4])
    prediction = predicted(predictor, X[:4])
    assert values.shape == (4, 1 + n_columns, *prediction.shape[1:])
    assert np.shape(base) == prediction.shape[1:]
    assert_allclose(values.sum(axis=1), prediction - base, atol=1e-4)
    assert values[:, 1:].all() and not values[:, 0].any()
    assert predictor.shap_values(X[:0])[0].shape == (0, *values.shape[1:])


def test_sampled_values_err_as_much_as_they_state(draw_predictor):
    X = numbers(8)
    predictor = draw_predictor("regression", X=X).with_background(X, max_rows=16)
    exact, _, none = predictor.shap_values(X[:12], n_permutations=32, return_std=True)
    assert not none.any()
    for n_permutations in (2, 8):
        values, _, std = predictor.shap_values(
            X[:12], n_permutations=n_permutations, return_std=True
        )
        assert np.sqrt(np.mean((values - exact) ** 2) / np.mean(std**2)) == pytest.approx(
            1, abs=0.35
        )
        assert std.mean() < exact.std() / 5
        assert_allclose(
            predictor.shap_values(X[:12], n_permutations=n_permutations)[0], values, atol=1e-5
        )


def test_values_do_not_depend_on_the_other_rows(draw_predictor, monkeypatch):
    X = numbers(12)
    predictor = draw_predictor("regression", X=X).with_background(X, max_rows=3)
    together = predictor.shap_values(X[:4])[0]
    monkeypatch.setattr("tabmkit.runtime.columns.TILE_VALUES", 1)
    assert_allclose(predictor.shap_values(X[:4])[0], together, atol=1e-5)


def test_progress_shows_on_a_terminal_or_on_request(draw_predictor, capsys, monkeypatch):
    monkeypatch.setattr("tabmkit.runtime.columns.TILE_VALUES", 1)
    predictor = draw_predictor(X=numbers(2)).with_background(numbers(2), max_rows=1)

    def shown(**arguments):
        predictor.shap_values(numbers(2)[:3], **arguments)
        return capsys.readouterr().err

    assert "100%" in shown(progress=True) and not shown()
    monkeypatch.setenv("FORCE_COLOR", "1")  # Rich then takes any stream for a terminal.
    assert "100%" in shown() and not shown(progress=False)


def test_mistakes_are_explained(draw_predictor, draw_frame):
    X = draw_frame(9)
    predictor = draw_predictor().with_background(X)
    for n_permutations in (0, 3, 2.0, 10**9):
        with pytest.raises(ValueError, match="must be even"):
            predictor.shap_values(X, n_permutations=n_permutations)
    with pytest.raises(ValueError, match="no rows"):
        predictor.with_background(X[:0])
    with pytest.raises(ValueError, match="max_rows"):
        predictor.with_background(X, max_rows=0)
