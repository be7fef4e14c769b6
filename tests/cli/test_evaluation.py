import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics

from tabmkit import Predictor, TabMRegressor


@pytest.fixture
def scores(tabmkit):
    def run(*arguments, **streams):
        result = tabmkit("evaluate", *arguments, "--json", **streams)
        assert result.status == 0, result.err
        return json.loads(result.out, parse_constant=pytest.fail)["metrics"]

    return run


def test_a_classifier_scores_as_in_scikit_learn(scores, classifier, data, customers):
    model, y = Predictor.load(classifier), customers["churn"]
    shares = np.tile(model.metadata["fit_report"]["baseline_prediction"], (len(y), 1))
    found = scores(classifier, data)
    assert found["log_loss"] == {
        "score": pytest.approx(metrics.log_loss(y, model.predict_proba(customers))),
        "baseline": pytest.approx(metrics.log_loss(y, shares)),
        "direction": "min",
        "low": pytest.approx(found["log_loss"]["score"], abs=0.1),
        "high": pytest.approx(found["log_loss"]["score"], abs=0.1),
    }
    assert found["accuracy"]["score"] == pytest.approx(np.mean(model.predict(customers) == y))
    assert found["roc_auc"]["baseline"] == 0.5


def test_several_targets_score_as_in_scikit_learn(scores, two_targets, data, customers):
    y, prediction = customers[["spend", "usage"]], Predictor.load(two_targets).predict(customers)
    expected = metrics.root_mean_squared_error(y, prediction)
    assert scores(two_targets, data)["rmse"]["score"] == pytest.approx(expected)


def test_quantiles_are_scored_by_pinball_loss(scores, quantiles, data, customers):
    low, high = Predictor.load(quantiles).predict(customers).T
    losses = [
        metrics.mean_pinball_loss(customers["spend"], prediction, alpha=alpha)
        for prediction, alpha in ((low, 0.1), (high, 0.9))
    ]
    found = scores(quantiles, data)
    assert list(found) == ["pinball"]
    assert found["pinball"]["score"] == pytest.approx(np.mean(losses))


def test_an_undefined_score_is_null_or_says_so(tabmkit, scores, classifier, customers):
    text = customers[customers["churn"] == "no"].to_csv(index=False).encode()
    assert scores(classifier, "-", stdin=text)["roc_auc"]["score"] is None
    lines = tabmkit("evaluate", classifier, "-", stdin=text).out.splitlines()
    assert ["roc_auc", "undefined", "undefined"] in [line.split()[:3] for line in lines]


def test_decimal_commas_reach_the_target_too(scores, regressor, data, customers):
    text = customers.to_csv(sep=";", decimal=",", index=False).encode()
    assert scores(regressor, "-", stdin=text) == scores(regressor, data)


def test_a_model_fitted_on_arrays_takes_a_named_target(tabmkit, scores, customers, tmp_path):
    table = customers[["spend", "age", "usage"]]
    X, y = table[["age", "usage"]].to_numpy(), table["spend"].to_numpy()
    model = TabMRegressor(k=2, d_block=8, max_epochs=2, n_bags=1, random_state=0).fit(X, y)
    model.save(path := tmp_path / "model.tabm")
    text = table.to_csv(index=False).encode()
    assert "--target" in tabmkit("evaluate", path, "-", stdin=text).refusal()
    found = scores(path, "-", "--target", "spend", stdin=text)
    assert found["r2"]["score"] == pytest.approx(model.score(X, y))


def test_a_model_without_a_training_report_has_no_baseline(
    tabmkit, scores, regressor, data, tmp_path
):
    replace(Predictor.load(regressor), metadata={}).save(path := tmp_path / "bare.tabm")
    assert scores(path, data)["rmse"] == scores(regressor, data)["rmse"] | {"baseline": None}
    assert "regression of 'spend'" in tabmkit("inspect", path).out


def test_mistakes_are_explained(tabmkit, classifier, customers):
    for table, message in [
        (customers.drop(columns="churn"), "'churn' is missing"),
        (customers.assign(churn="maybe"), "'maybe'"),
        (customers[:0], "no rows"),
    ]:
        text = table.to_csv(index=False).encode()
        assert message in tabmkit("evaluate", classifier, "-", stdin=text).refusal()


def test_the_confusion_matrix_and_labels_follow_a_threshold(
    tabmkit, trained, classifier, data, customers
):
    model, y = Predictor.load(classifier), customers["churn"]
    chosen = np.where(model.predict_proba(customers)[:, 1] >= 0.3, "yes", "no")
    assert (chosen != model.predict(customers)).any()
    counts = metrics.confusion_matrix(y, chosen).tolist()
    stored = trained(data, "churn", "--drop", "spend", "--threshold", 0.3)
    for arguments in ((stored, data), (classifier, data, "--threshold", 0.3)):
        found = json.loads(tabmkit("evaluate", *arguments, "--json").out)
        assert found["confusion"] == {"classes": ["no", "yes"], "counts": counts}
        f1 = metrics.f1_score(y, chosen, pos_label="yes")
        assert found["metrics"]["f1"]["score"] == pytest.approx(f1)
        assert tabmkit("predict", *arguments).table()["prediction"].tolist() == chosen.tolist()
    text = tabmkit("evaluate", stored, data).out
    assert ["yes", *map(str, counts[1])] in map(str.split, text.splitlines())
    assert "'yes' from a probability of 0.3" in text


def test_many_classes_get_their_commonest_mistakes(
    tabmkit, classifier, data, customers, monkeypatch
):
    monkeypatch.setattr("tabmkit.cli.evaluation.MAX_MATRIX_CLASSES", 1)
    lines = tabmkit("evaluate", classifier, data, "--threshold", 0).out.splitlines()
    assert ["no", "yes", str((customers["churn"] == "no").sum())] in map(str.split, lines)


def test_a_threshold_that_cannot_work_is_refused_before_training(fit, data, tmp_path):
    for target, threshold, cause in [("plan", 0.2, "has 3"), ("churn", 20, "from 0 to 1")]:
        result = fit(data, target, tmp_path / "model.tabm", "--threshold", threshold)
        assert cause in result.refusal()
        assert len(result.err.splitlines()) == 1


def test_an_undefined_regression_score_leaves_the_others(scores, regressor, customers):
    text = customers.assign(spend=np.arange(len(customers)) - 1).to_csv(index=False).encode()
    found = scores(regressor, "-", stdin=text)
    assert found["mape"]["score"] is found["rmsle"]["score"] is None
    assert found["rmse"]["score"] > 0


def test_levels_and_a_page(tabmkit, classifier, data, customers, tmp_path):
    arguments = ("evaluate", classifier, data, "--by", "PLAN")
    found = json.loads(tabmkit(*arguments, "--json", "-o", tmp_path / "page.html").out)
    rows = customers[customers["plan"] == "café"]
    accuracy = np.mean(Predictor.load(classifier).predict(rows) == rows["churn"])
    assert found["by_level"]["café"]["accuracy"] == pytest.approx(accuracy)
    assert "café" in (tmp_path / "page.html").read_text("utf-8")
    assert ["café", str(len(rows))] in [
        line.split()[:2] for line in tabmkit(*arguments).out.split("\n")
    ]


def test_scores_are_of_all_rows_even_where_the_rest_is_sampled(
    scores, regressor, data, monkeypatch
):
    whole = scores(regressor, data)["mae"]
    monkeypatch.setattr("tabmkit.cli.evaluation.SAMPLED_ROWS", 50)
    found = scores(regressor, data)["mae"]
    assert found["low"] < found["score"] == whole["score"] < found["high"] != whole["high"]


def test_drift(tabmkit, classifier, data, customers, tmp_path):
    assert "Drift in 0 of" in tabmkit("drift", classifier, data).out
    changed = customers.assign(age=customers["age"] * 12, plan="plus", joined=None)
    changed.to_csv(path := tmp_path / "new.csv", index=False)
    found = json.loads(tabmkit("drift", classifier, path, "--json").out)
    assert {row["column"] for row in found["columns"] if row["drifted"]} == {
        "age",
        "plan",
        "joined",
    }
    assert "constant at 'plus'" in tabmkit("drift", classifier, path, "-o", tmp_path / "a.html").out
    assert "Drift in 3 of" in (tmp_path / "a.html").read_text("utf-8")
    assert "Drift in 0 of" in tabmkit("drift", classifier, path, "--reference", path).out
    assert ".html" in tabmkit("drift", classifier, path, "-o", tmp_path / "b.csv").refusal()
    assert (
        "no rows"
        in tabmkit("drift", classifier, "-", stdin=customers[:0].to_csv().encode()).refusal()
    )
