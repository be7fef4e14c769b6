import numpy as np
import pytest
from sklearn import metrics

from tabmkit.fitting.dataset import read_dataset
from tabmkit.fitting.scoring import choose_metric, loss_metric

X = np.random.default_rng(0).normal(size=(60, 2))
Y = np.exp(X.sum(1))


def chosen(function, y, task="regression", rows=slice(None)):
    dataset = read_dataset(X, y, task)
    return choose_metric(function, (), dataset.target, [dataset.sample.take(rows)])


@pytest.mark.parametrize(
    "function, direction",
    [
        (lambda y, p: abs(p.mean() - y.mean()), "min"),
        (lambda y, p: -abs(p.sum() - y.sum()), "max"),
        (lambda y, p: np.corrcoef(y, p)[0, 1] ** 2, "max"),
        (lambda y, p: np.mean(y <= p), "max"),
        (lambda y, p: -10 * np.log10(np.mean((y - p) ** 2)), "max"),
        (metrics.mean_gamma_deviance, "min"),
        (metrics.mean_squared_log_error, "min"),
        (metrics.r2_score, "max"),
    ],
)
def test_the_direction_of_a_metric_that_is_blind_to_some_errors(function, direction):
    assert chosen(function, Y).direction == direction


@pytest.mark.parametrize(
    "function, direction",
    [
        (lambda y, p: metrics.accuracy_score(y, p > 0.5), "max"),
        (lambda y, p: metrics.recall_score(y, p > 0.5), "max"),
        (lambda y, p: np.mean((y - p) ** 2), "min"),
        (lambda y, p: -abs(p.mean() - y.mean()), "max"),
    ],
)
@pytest.mark.parametrize("rows", [slice(None), Y > 1, np.append(np.flatnonzero(Y > 1), Y.argmin())])
def test_the_direction_holds_on_few_or_no_rows_of_a_class(function, direction, rows):
    assert chosen(function, Y > 1, "classification", rows).direction == direction


def test_the_direction_holds_on_a_constant_target():
    assert chosen(lambda y, p: -np.abs(y - p).mean(), np.ones(60)).direction == "max"


def test_a_metric_without_a_direction_must_state_one():
    def bias(y_true, y_pred):
        return np.mean(y_pred - y_true)

    with pytest.raises(ValueError, match="<bias> does not show"):
        chosen(bias, Y)
    bias.greater_is_better = True
    assert chosen(bias, Y).direction == "max"


def test_a_loss_function_scores_as_its_named_metric_does():
    from torch.nn.functional import cross_entropy

    dataset, weights = read_dataset(X, Y > 1, "classification"), np.arange(60.0)
    metric = loss_metric(
        lambda *pair: cross_entropy(*pair, reduction="none"), "classification", (None, None), "cpu"
    )
    y_pred = np.random.default_rng(0).dirichlet([1, 1], 60)
    expected = metrics.log_loss(Y > 1, y_pred, sample_weight=weights)
    assert metric(dataset.sample.y, y_pred, weights) == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("metric, cause", [("mape", "a target of zero"), ("rmsle", "a negative")])
def test_a_metric_that_is_undefined_on_the_rows_gives_way(metric, cause):
    assert chosen(metric, Y).name == metric
    with pytest.warns(UserWarning, match=f"{cause}.* {metric} is undefined; rmse chooses"):
        assert chosen(metric, np.round(Y) - 1).name == "rmse"
