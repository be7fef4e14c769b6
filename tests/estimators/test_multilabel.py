from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import metrics as reference

from tabmkit import TabMClassifier, load, tune
from tabmkit.objectives.metrics import get_metric
from tabmkit.runtime import background
from tabmkit.tables import sampling

pytestmark = pytest.mark.filterwarnings("ignore:.*nearly determines the target")

SMALL = {"k": 2, "d_block": 32, "max_epochs": 12, "batch_size": 32, "n_bags": 1, "random_state": 0}
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(400, 2)), columns=["a", "b"])
X["c"] = rng.choice(["p", "q", "r"], 400)
Y = pd.DataFrame({"up": X["a"] > 0, "far": X["b"].abs() > 1, "q": X["c"] == "q"}).astype(int)


@pytest.fixture(scope="module")
def model():
    return TabMClassifier(**SMALL).fit(X, Y)


def test_each_label_is_learnt(model):
    probabilities = model.predict_proba(X)
    assert reference.roc_auc_score(Y, probabilities, average=None).min() > 0.97
    assert_array_equal(model.predict(X), probabilities > 0.5)
    assert model.score(X, Y[["q", "up", "far"]]) == reference.accuracy_score(Y, model.predict(X))
    assert_allclose(model.fit_report_["baseline_prediction"], Y.mean())
    values, base = model.shap_values(X[:3])
    assert_allclose(base + values.sum(1), probabilities[:3], atol=1e-5)


def test_scikit_learn_scores_two_labels_as_labels():
    two = TabMClassifier(**SMALL, metric=reference.roc_auc_score).fit(X, Y[["up", "q"]])
    assert reference.get_scorer("roc_auc")(two, X, Y[["up", "q"]]) > 0.97


def test_labels_as_people_write_them(model):
    written = Y.astype(bool).assign(far=Y["far"].map({0: "No", 1: " yes"}), q=Y["q"].astype(float))
    found = TabMClassifier(**SMALL).fit(X, written).predict_proba(X)
    assert_array_equal(found, model.predict_proba(X))


@pytest.mark.parametrize("threshold", [None, 0.02])
def test_the_file_and_onnx(model, threshold, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model.with_threshold(threshold).save(tmp_path / "m.tabm")
    loaded, expected = load(tmp_path / "m.tabm"), model.predict_proba(X)
    assert_array_equal(loaded.predict_proba(X), expected)
    assert_array_equal(loaded.predict(X), expected >= (threshold or 0.5))
    loaded.predictor_.to_onnx(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    label, probabilities = session.run(None, {name: X[name].to_numpy() for name in X})
    assert_allclose(probabilities, expected, atol=1e-5)
    assert_array_equal(label, probabilities >= (threshold or 0.5))


def test_streaming(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 150)
    X.join(Y.astype(bool)).to_csv(tmp_path / "rows.csv", index=False)
    streamed = TabMClassifier(**SMALL).fit_files(tmp_path / "rows.csv", list(Y), stream=True)
    assert streamed.fit_report_["n_train_rows"] > 300
    assert reference.roc_auc_score(Y, streamed.predict_proba(X)) > 0.95


def test_bags_searches_pruning_and_the_page(tmp_path):
    start = TabMClassifier(**SMALL | {"n_bags": 2, "max_epochs": 3}, metric="f1")
    assert start.fit(X, Y).oof_predictions_.shape == Y.shape
    assert tune(start, X, Y, n_trials=2).fit_report_["metric"] == "f1"
    assert start.prune(X.assign(a=X["a"] + 0.01), Y).predict(X).shape == Y.shape
    start.with_threshold(0.3).evaluate(X[:40], Y[:40]).save(tmp_path / "page.html")
    assert "which of 3 labels" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("step", ["plain"])
def test_the_torch_steps_and_a_loss_function(step, monkeypatch):
    from torch.nn.functional import binary_cross_entropy_with_logits

    monkeypatch.setenv("TABMKIT_STEP", step)
    settings = SMALL | {"max_epochs": 2, "precision": "float32", "device": "cpu"}
    loss = partial(binary_cross_entropy_with_logits, reduction="none")
    named, own = (TabMClassifier(**settings, loss=each).fit(X, Y) for each in (None, loss))
    assert named.fit_report_["step"] == step
    assert_allclose(own.predict_proba(X), named.predict_proba(X), atol=5e-3)
    scores = (each.fit_report_["validation_score"] for each in (own, named))
    assert next(scores) == pytest.approx(next(scores), rel=1e-2)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("log_loss", lambda y, p: reference.log_loss(y.ravel(), p.ravel())),
        ("brier", lambda y, p: np.mean((y - p) ** 2)),
        ("accuracy", lambda y, p: reference.accuracy_score(y, p >= 0.3)),
        ("f1", lambda y, p: reference.f1_score(y, p >= 0.3, average="macro")),
        ("roc_auc", reference.roc_auc_score),
        ("average_precision", reference.average_precision_score),
    ],
)
def test_metrics_whole_and_over_batches(name, expected):
    y = Y.to_numpy(float)
    p = 0.2 * y + 0.8 * np.random.default_rng(1).random(y.shape)
    metric = get_metric(name, "multilabel").with_threshold(0.3)
    running = metric.over_batches()
    for rows in (slice(1), slice(1, 90), slice(90, None)):
        running.add(y[rows], p[rows])
    assert [metric(y, p), running.score()] == pytest.approx([expected(y, p)] * 2)


def test_a_label_that_no_row_has_is_left_out_of_a_ranking_metric():
    y = np.array([[0.0, 0], [1, 0]])
    assert get_metric("roc_auc", "multilabel")(y, y) == 1


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"class_weight": "balanced"}, Y, "multilabel row has several"),
        ({"loss": "brier"}, Y, "multilabel target takes"),
        ({"monotonic_cst": {"a": 1}}, Y, "single target"),
        ({"offset": "a"}, Y, "single target"),
        ({}, Y.assign(q=Y["q"].mask(Y.index == 6, 2)), "'q' holds 2 in data row 7"),
        ({}, Y.assign(q=Y["q"].mask(Y["q"] == 0)), "'q' is missing .* has no 0"),
    ],
)
def test_what_cannot_be_fitted(settings, y, message):
    with pytest.raises(ValueError, match=message):
        TabMClassifier(**settings).fit(X, y)


def test_there_are_no_sets(model):
    for call in (lambda: model.predict_set(X), lambda: model.calibrate(X, Y)):
        with pytest.raises(ValueError, match="not for a multilabel model"):
            call()


@pytest.mark.filterwarnings("ignore:Most .* repeat training rows")
def test_a_missing_label_is_unknown_and_not_a_zero(monkeypatch):
    monkeypatch.setattr(background, "SAMPLE_ROWS", (200, 200))
    is_missing = np.random.default_rng(2).random(Y.shape) < 0.6
    given, rows = Y.mask(is_missing), X.assign(level=[f"l{n % 50}" for n in range(len(X))])
    fitted = TabMClassifier(**SMALL).fit(rows, given)
    p = fitted.predict_proba(rows)
    assert_allclose(p.mean(0), Y.mean(), atol=0.06)
    assert_allclose(fitted.fit_report_["baseline_prediction"], given.mean())
    assert np.isfinite(fitted.explain(rows, "up").values).all()

    report, known = fitted.evaluate(rows, given), ~is_missing.T
    each = [reference.log_loss(Y.iloc[at, n], p[at, n]) for n, at in enumerate(known)]
    assert report.scores.loc["log_loss", "score"] == pytest.approx(np.mean(each), 1e-4)
    right = ((p > 0.5) == Y) | is_missing
    assert (
        fitted.score(rows, given)
        == report.scores.loc["accuracy", "score"]
        == right.all(axis=1).mean()
    )
    assert "nan" not in report._repr_html_().partition("<h2>Calibration")[2].partition("<table>")[2]
    decided = fitted.calibrate(rows, given, probabilities=True).choose_threshold(rows, given)
    assert (decided.predict(rows) == Y).mean(axis=None) > 0.85
