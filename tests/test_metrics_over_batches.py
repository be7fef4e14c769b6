import numpy as np
import pytest

from tabmkit.objectives.metrics import metrics_for


def scored_in_batches(task, y_true, y_pred):
    scores = {metric.name: metric.over_batches() for metric in metrics_for(task)}
    for rows in np.split(np.arange(len(y_true)), [1, 40, *range(500, len(y_true), 500)]):
        for running in scores.values():
            running.add(y_true[rows], y_pred[rows])
    pairs = {name: (s.score(), s.metric(y_true, y_pred)) for name, s in scores.items()}
    return scores, pairs


def sorted_classes(counts):
    rng, y_true = np.random.default_rng(0), np.repeat(range(len(counts)), counts)
    odds = np.exp(rng.normal(size=(len(y_true), len(counts))) + np.eye(len(counts))[y_true])
    return y_true, odds / odds.sum(1, keepdims=True)


@pytest.mark.parametrize("centres", [[1e9, 0, 7], [1e9, 500, 7], [1e9, 500, 0]])
def test_regression_scores_are_those_of_all_rows(centres):
    rng = np.random.default_rng(0)
    y_true = np.sort(rng.normal(size=(2000, 3)), 0) * [1, 50, 0] + centres
    _, pairs = scored_in_batches("regression", y_true, y_true + rng.normal(size=y_true.shape))
    assert np.isnan(pairs["rmsle"][0]) == (centres[1] == 0)
    assert np.isnan(pairs["mape"][0]) == (centres[2] == 0)
    for got, exact in pairs.values():
        assert got == pytest.approx(exact, nan_ok=True)


def test_classification_scores_are_those_of_all_rows():
    scores, pairs = scored_in_batches("classification", *sorted_classes([900, 0, 30, 1000]))
    assert not any(running.is_sampled for running in scores.values())
    assert [got for got, _ in pairs.values()] == pytest.approx([e for _, e in pairs.values()])


def test_only_the_rankings_are_sampled_and_a_rare_class_keeps_its_rows(monkeypatch):
    monkeypatch.setattr("tabmkit.objectives.metrics.MOST_RANKED_CELLS", 8000)
    scores, pairs = scored_in_batches("classification", *sorted_classes([30_000, 25]))
    assert scores["roc_auc"].is_sampled and len(scores["roc_auc"].y_true) <= 5000
    assert scores["roc_auc"].y_true.sum() == 25
    got, exact = pairs.pop("average_precision")
    assert got == pytest.approx(exact, rel=0.5)
    for name, (got, exact) in pairs.items():
        assert got == pytest.approx(exact, abs=0.015 if name == "roc_auc" else 1e-9)
