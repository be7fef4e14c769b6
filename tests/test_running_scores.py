import numpy as np
import pytest

from tabmkit import running_scores
from tabmkit.metrics import METRICS


def scored_in_batches(task, truth, prediction):
    metrics = [metric for metric in METRICS.values() if metric.task == task]
    scores = running_scores.RunningScores(metrics)
    for rows in np.split(np.arange(len(truth)), [1, 40, *range(500, len(truth), 500)]):
        scores.add(truth[rows], prediction[rows])
    pairs = {m.name: (scores.score(m), m(truth, prediction)) for m in metrics}
    return scores, pairs


def sorted_classes(counts):
    rng, truth = np.random.default_rng(0), np.repeat(range(len(counts)), counts)
    odds = np.exp(rng.normal(size=(len(truth), len(counts))) + np.eye(len(counts))[truth])
    return truth, odds / odds.sum(1, keepdims=True)


def test_regression_scores_are_those_of_all_rows():
    rng = np.random.default_rng(0)
    truth = np.sort(rng.normal(size=(2000, 3)), 0) * [1, 50, 0] + [1e9, 0, 7]
    _, pairs = scored_in_batches("regression", truth, truth + rng.normal(size=truth.shape))
    assert [own for own, _ in pairs.values()] == pytest.approx([e for _, e in pairs.values()])


def test_classification_scores_are_those_of_all_rows():
    scores, pairs = scored_in_batches("classification", *sorted_classes([900, 0, 30, 1000]))
    assert not scores.is_sampled
    assert [own for own, _ in pairs.values()] == pytest.approx([e for _, e in pairs.values()])


def test_only_the_auc_is_sampled_and_a_rare_class_keeps_its_rows(monkeypatch):
    monkeypatch.setattr(running_scores, "MOST_RANKED_CELLS", 8000)
    scores, pairs = scored_in_batches("classification", *sorted_classes([30_000, 25]))
    assert scores.is_sampled and len(scores.summary.truth) <= 5000
    assert scores.summary.truth.sum() == 25
    for name, (own, exact) in pairs.items():
        assert own == pytest.approx(exact, abs=0.015 if name == "roc_auc" else 1e-9)
