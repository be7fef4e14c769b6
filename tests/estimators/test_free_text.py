"""A text column through whole fits: only the text says what the class is."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tabmkit import Predictor, TabMClassifier, load
from tabmkit.baselines import make_baseline
from tabmkit.runtime.consistency import check_model
from tabmkit.tables import sampling

SMALL = {"preset": "fast", "k": 2, "d_block": 16, "max_epochs": 20, "random_state": 0}
ENGLISH = "awful okay superb the box came on time and it was".split(), " "  # noqa: SIM905
CHINESE = "糟糕 一般 完美 这个 产品 包装 快递 我们 觉得 非常 质量".split(), ""  # noqa: SIM905


def reviews(n_rows, seed=0, language=ENGLISH):
    rng, (words, space) = np.random.default_rng(seed), language
    y = rng.integers(3, size=n_rows)
    cells = [space.join(rng.permutation([words[c], *rng.choice(words[3:], 5)])) for c in y]
    shop = [f"s{n}" for n in rng.integers(40, size=n_rows)]
    return pd.DataFrame({"review": cells, "price": rng.normal(size=n_rows), "shop": shop}), y


@pytest.fixture(scope="module")
def model():
    X, y = reviews(400)
    return TabMClassifier(**SMALL, n_bags=2).fit(X.assign(title=reviews(400, 5)[0].review), y)


@pytest.fixture(scope="module")
def new():
    X, y = reviews(60, seed=1)
    return X.assign(title=[None, "", "UNHEARD-OF!", *reviews(57, 6)[0].review]), y


def test_text_is_learnt_and_is_what_matters(model, new):
    assert [column["kind"] for column in model.columns_] == ["text", "number", "category", "text"]
    assert model.score(*new) > 0.9
    importance = model.feature_importance(*new, n_repeats=1).importance
    assert importance["review"] > 5 * importance.drop("review").abs().max()


@pytest.mark.parametrize("step", ["plain"])
def test_the_torch_steps_learn_a_script_without_spaces(step, monkeypatch):
    monkeypatch.setenv("TABMKIT_STEP", step)
    X, y = reviews(400, language=CHINESE)
    fitted = TabMClassifier(**SMALL).fit(X[:300][["review"]], y[:300], X_val=X[300:], y_val=y[300:])
    assert fitted.score(*reviews(60, 1, CHINESE)) > 0.9


def test_the_file_a_record_and_onnx_predict_alike(model, new, tmp_path):
    X, expected = new[0], model.predict_proba(new[0])
    model.save(tmp_path / "model.tabm")
    assert_array_equal(load(tmp_path / "model.tabm").predict_proba(X), expected)
    one = Predictor.load(tmp_path / "model.tabm").predict_proba(X.iloc[5].to_dict())
    assert_allclose(one.ravel(), expected[5], atol=1e-5)

    model.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    feed = {name: X[name].fillna("").to_numpy(object) for name in ("review", "title", "shop")}
    assert_allclose(session.run(None, feed | {"price": X.price.to_numpy()})[1], expected, atol=1e-4)


def test_a_stored_model_gives_the_text_as_its_reason(model, new, tmp_path):
    model.save(tmp_path / "model.tabm")
    values, base = load(tmp_path / "model.tabm").shap_values(new[0][3:5])
    assert_allclose(base + values.sum(1), model.predict_proba(new[0][3:5]), atol=1e-5)
    assert np.abs(values).sum((0, 2)).argmax() == model.feature_importances_.argmax() == 0


def test_a_bag_that_does_not_fit_its_column_is_refused(model):
    part, *others = model.predictor_.parts
    bag = part.encoder.blocks["bags"][0]
    short = replace(bag, vectors=bag.vectors[1:])
    encoder = replace(
        part.encoder, features=[short if f is bag else f for f in part.encoder.features]
    )
    with pytest.raises(ValueError, match="one of the bags does not fit"):
        check_model(replace(model.predictor_, parts=(replace(part, encoder=encoder), *others)))


@pytest.mark.parametrize("split", [{}, {"time_column": "price"}, {"group_column": "shop"}])
def test_text_is_learnt_when_streaming(split, tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 250)
    X, y = reviews(700)
    X.assign(y=y).to_csv(tmp_path / "reviews.csv", index=False)
    fitted = TabMClassifier(**SMALL).fit_files(tmp_path / "reviews.csv", "y", stream=True, **split)
    assert fitted.score(*reviews(60, 1)) > 0.9


def test_the_paper_and_the_baselines_ignore_text_unless_it_is_named():
    X, y = reviews(60)

    def kind(estimator):
        return estimator.set_params(k=2, d_block=8, max_epochs=1).fit(X, y).columns_[0]["kind"]

    assert kind(TabMClassifier(preset="paper")) == "ignored"
    assert kind(make_baseline("tabmkit-fast", "classification")) == "ignored"
    assert kind(TabMClassifier(preset="paper", text_features=["review"])) == "text"
