from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tabmkit.runtime.explanation import Explanation

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture
def why():
    values = np.array([[0.3, -0.5, 0.1, 0.25], [-0.2, 0.0, 0.4, -0.1]])
    cells = np.array([[41, "basic", 1, 2], [19, "pro", 0, 0]], object)
    names = ["age", "plan", "late_30", "late_60"]
    return Explanation(values, np.zeros(2), names, cells, np.ones(2), pd.Index(["ann", "bo"]))


def test_reasons_add_up_to_each_output(task, bag, draw_predictor, draw_frame, monkeypatch):
    monkeypatch.setattr("tabmkit.runtime.columns.TILE_VALUES", 2000)
    X = draw_frame(200).assign(constant=1)
    predictor = draw_predictor(task, bag, X).with_background(X, 5)
    prediction = predictor.explained_output(predictor.schema.read(X[:12]))
    for at, output in enumerate(predictor.output_names):
        why = predictor.explain(X[:12], output)
        assert_allclose(why.base_values + why.values.sum(axis=1), prediction[:, at], 0, 1e-5)
        assert why.values[:, :-1].all() and not why.values[:, -1].any()
        assert why.outputs.tolist() == [output] * 12
    assert predictor.explain(X[:0], output).top().empty
    for record in (X.iloc[11], X.iloc[11].to_dict()):
        assert_allclose(predictor.explain(record, output).values, why.values[11:], atol=1e-6)


def test_where_no_relu_bends_they_are_the_shapley_values(draw_predictor, draw_frame, variant):
    predictor = draw_predictor("regression", [(variant, "cosine")])
    network = (part := predictor.parts[0]).network
    raised = {"blocks.0.bias": 30, "blocks.1.bias": 300}
    weights = {name: array + raised.get(name, 0) for name, array in network.weights.items()}
    part = replace(part, network=replace(network, weights=weights))
    predictor, X = replace(predictor, parts=[part]).with_background(draw_frame(50)), draw_frame(5)
    assert_allclose(predictor.explain(X).values, predictor.shap_values(X)[0], atol=1e-3)


def test_the_output_that_is_explained(draw_predictor, draw_frame):
    X = draw_frame(30)

    def explained(task, output=None):
        return draw_predictor(task).with_background(X, 2).explain(X, output).outputs

    assert set(explained("binary")) == {"yes"} and set(explained("quantiles")) == {0.5}
    assert_array_equal(explained("multiclass"), draw_predictor("multiclass").predict(X))
    with pytest.raises(ValueError, match="has several outputs"):
        explained("multi-target")
    with pytest.raises(ValueError, match=r"no output 1\. .* 3, 5, 8"):
        explained("multiclass", 1)


def test_top_ranks_by_size_or_keeps_one_sign(why):
    top = why.top(2)
    assert top.loc["ann"].tolist() == pytest.approx(["plan", "basic", -0.5, "age", 41, 0.3, 0.35])
    assert why.top(9).filter(like="column").count(axis=1).tolist() == [4, 3]
    lowering = why.top(2, sign=-1)
    assert lowering["column_1"].tolist() == ["plan", "age"]
    assert lowering.loc["ann", ["column_2", "value_2", "effect_2"]].isna().all()
    assert_allclose(lowering.filter(like="effect").sum(axis=1), why.values.sum(axis=1))


def test_a_group_counts_as_one_reason(why):
    top = why.top(1, sign=+1, groups={"history": ["late_30", "late_60"]})
    assert top["column_1"].tolist() == ["history"] * 2
    assert_allclose(top["effect_1"], [0.35, 0.3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n": 0}, "positive integer"),
        ({"sign": "+"}, r"\+1 or -1"),
        ({"groups": {"history": ["late_90"]}}, "late_90"),
        ({"groups": {"a": ["age"], "b": "age"}}, "'age' is named twice"),
        ({"groups": {"plan": ["age"]}}, "'plan' is named twice"),
    ],
)
def test_mistakes_are_explained(why, arguments, message):
    with pytest.raises(ValueError, match=message):
        why.top(**arguments)


def test_shap_draws_them(draw_predictor, draw_frame):
    shap, X = pytest.importorskip("shap"), draw_frame(200).assign(constant=1)
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    why = draw_predictor(X=X).with_background(X, 4).explain(X[:30])
    converted, largest = why.to_shap(), X.columns[np.abs(why.values).mean(axis=0).argmax()]
    drawings = [
        (shap.plots.bar, converted, largest),
        (shap.plots.beeswarm, converted, largest),
        (shap.plots.waterfall, converted[0], f"{X['plan'][0]} = plan"),
    ]
    for plot, given, label in drawings:
        plot(given, show=False)
        assert label in [tick.get_text() for tick in pyplot.gcf().axes[0].get_yticklabels()]
        pyplot.close("all")
