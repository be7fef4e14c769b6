import numpy as np
import pytest
from sklearn import metrics as reference

from tabmkit.objectives.metrics import METRICS, get_metric, pinball

rng = np.random.default_rng(0)
WEIGHTS = [None, rng.uniform(0.1, 3, 200)]


def classified(n_classes):
    # Few distinct rows, so that the ranking metric meets ties.
    probabilities = rng.dirichlet(np.ones(n_classes), 12)[rng.integers(12, size=200)]
    return rng.integers(n_classes, size=200), probabilities


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("n_classes", [2, 4])
def test_classification_metrics_equal_scikit_learn(n_classes, weights):
    truth, probabilities = classified(n_classes)
    scores = probabilities[:, 1] if n_classes == 2 else probabilities
    labels = probabilities.argmax(1)
    expected = {
        "log_loss": reference.log_loss(truth, probabilities, sample_weight=weights),
        "brier": reference.brier_score_loss(truth, scores, sample_weight=weights),
        "accuracy": reference.accuracy_score(truth, labels, sample_weight=weights),
        "balanced_accuracy": reference.balanced_accuracy_score(
            truth, labels, sample_weight=weights
        ),
        "f1": reference.f1_score(
            truth, labels, sample_weight=weights, average="binary" if n_classes == 2 else "macro"
        ),
        "average_precision": reference.average_precision_score(
            truth, scores, sample_weight=weights
        ),
    }
    if n_classes == 2 or weights is None:
        expected["roc_auc"] = reference.roc_auc_score(
            truth, scores, sample_weight=weights, multi_class="ovo"
        )
    ours = {name: METRICS[name](truth, probabilities, weights) for name in expected}
    assert ours == pytest.approx(expected)


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize(
    "name, function",
    [
        ("rmse", reference.root_mean_squared_error),
        ("mse", reference.mean_squared_error),
        ("mae", reference.mean_absolute_error),
        ("r2", reference.r2_score),
    ],
)
def test_regression_metrics_equal_scikit_learn(name, function, weights):
    truth, prediction = rng.normal(size=(2, 200, 3))
    expected = function(truth, prediction, sample_weight=weights)
    assert METRICS[name](truth, prediction, weights) == pytest.approx(expected)


@pytest.mark.parametrize("weights", WEIGHTS)
def test_relative_errors_equal_scikit_learn(weights):
    truth, prediction = rng.normal(1, size=(2, 200, 3))
    expected = reference.mean_absolute_percentage_error(truth, prediction, sample_weight=weights)
    assert METRICS["mape"](truth, prediction, weights) == pytest.approx(expected)
    expected = reference.root_mean_squared_log_error(
        abs(truth), prediction.clip(min=0), sample_weight=weights
    )
    assert METRICS["rmsle"](abs(truth), prediction, weights) == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name, bad, good, n_classes",
    [
        ("mape", [[1.0], [0.0]], [[1.0], [-2.0]], 0),
        ("rmsle", [[1.0], [-2.0]], [[1.0], [0.0]], 0),
        ("f1", [0, 0], [0, 1], 2),
        ("average_precision", [2, 2], [0, 2], 3),
    ],
)
def test_a_metric_knows_where_it_is_undefined(name, bad, good, n_classes):
    assert not METRICS[name].is_defined(np.array(bad), n_classes)
    assert METRICS[name].is_defined(np.array(good), n_classes)


def test_a_threshold_moves_only_the_metrics_of_labels():
    truth, probabilities = classified(2)
    labels = probabilities[:, 1] >= 0.2
    for name, expected in [
        ("f1", reference.f1_score(truth, labels)),
        ("accuracy", reference.accuracy_score(truth, labels)),
        ("balanced_accuracy", reference.balanced_accuracy_score(truth, labels)),
        ("log_loss", reference.log_loss(truth, probabilities)),
    ]:
        metric = METRICS[name].with_threshold(0.2)
        (running := metric.over_batches()).add(truth, probabilities)
        assert [metric(truth, probabilities), running.score()] == pytest.approx([expected] * 2)


def test_pinball_equals_scikit_learn():
    truth, prediction = rng.normal(size=(2, 200, 1))
    expected = reference.mean_pinball_loss(truth, prediction, alpha=0.9)
    assert pinball(truth, prediction, None, (0.9,)) == pytest.approx(expected)


def test_a_metric_of_the_other_task_is_refused():
    with pytest.raises(ValueError, match="one of: rmse"):
        get_metric("accuracy", "regression")


@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize(
    "name, power", [("poisson_deviance", 1), ("gamma_deviance", 2), ("tweedie_deviance:1.3", 1.3)]
)
def test_deviances_equal_scikit_learn(name, power, weights):
    truth, prediction = rng.gamma(2, size=(2, 200, 1))
    truth[:50] *= power == 2
    expected = reference.mean_tweedie_deviance(
        truth, prediction, sample_weight=weights, power=power
    )
    metric = get_metric(name, "regression")
    assert metric(truth, prediction, weights) == pytest.approx(expected)
    assert expected < metric(truth, prediction - 1, weights) < np.inf
    assert np.isnan(metric(truth - 1, prediction, weights))


@pytest.mark.parametrize("name", ["tweedie_deviance", "tweedie_deviance:3", "tweedie_deviance:nan"])
def test_a_tweedie_deviance_needs_its_power(name):
    with pytest.raises(ValueError, match="needs a power from 1 to 2"):
        get_metric(name, "regression")
