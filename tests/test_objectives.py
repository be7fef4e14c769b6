import pickle

import numpy as np
import pytest
import torch
from scipy.special import softmax

from tabmkit.backends.torch.losses import LOSSES as TORCH_LOSSES
from tabmkit.objectives.metrics import get_metric
from tabmkit.objectives.objective import OBJECTIVES, get_objective

SUFFIXES = {"quantile": ":0.1,0.9", "tweedie": ":1.3"}
LOSSES = [(o.name + SUFFIXES.get(o.name, ""), o.task) for o in OBJECTIVES.values()]


@pytest.mark.parametrize("loss, task", LOSSES)
def test_each_objective_has_a_loss_a_metric_and_one_link_in_numpy_and_torch(loss, task):
    objective = get_objective(loss, task)
    assert objective.name in TORCH_LOSSES
    assert get_metric(objective.default_metric, task, objective.quantiles).task == task
    assert pickle.loads(pickle.dumps(objective)) == objective
    raw = np.random.default_rng(0).normal(size=(5, 3))
    by_torch = objective.link.torch_inverse(torch.tensor(raw)).numpy()
    np.testing.assert_allclose(objective.link.inverse(raw), by_torch)


@pytest.mark.parametrize("shape", [(4, 3), (4, 2, 3)])
def test_a_classifier_predicts_the_softmax_even_of_huge_logits(shape):
    objective = get_objective("brier", "classification")
    logits = np.random.default_rng(0).normal(size=shape) + 1e4
    scaling = objective.fit_scaling(np.array([0, 2]), None, n_outputs=3)
    np.testing.assert_allclose(objective.predict(logits.copy(), *scaling), softmax(logits, -1))


@pytest.mark.parametrize("loss, centres", [("mse", [3.75]), ("quantile:0.1,0.9", [2, 2])])
def test_prediction_undoes_the_scaling_of_the_target(loss, centres):
    objective, y = get_objective(loss, "regression"), 1e9 + np.array([[1.0], [2], [6]])
    offset, scale = objective.fit_scaling(y, np.array([1, 1, 2]))
    assert offset.tolist() == [1e9 + centre for centre in centres]
    scaled = objective.scale_target(y, offset, scale)
    if loss == "mse":
        assert np.average(scaled[:, 0] ** 2, weights=[1, 1, 2]) == pytest.approx(1)
    assert np.abs(objective.predict(scaled, offset, scale) - y).max() < 1e-5


@pytest.mark.parametrize("loss", ["mae", "huber", "quantile:0.9"])
@pytest.mark.parametrize("wild", [1e9, -1e300])
def test_a_wild_cell_does_not_move_the_scaling_of_a_robust_loss(loss, wild):
    objective, y = get_objective(loss, "regression"), np.random.default_rng(0).normal(size=(999, 1))
    y[0] = wild
    scaling = objective.fit_scaling(y, None)
    assert np.ravel(scaling) == pytest.approx([0, 1], abs=0.1)
    assert np.isfinite(objective.scale_target(y, *scaling)).all()


def test_a_target_that_is_mostly_zero_keeps_a_scale_and_a_constant_one_has_none():
    y = np.array([[0.0, 7]] * 9 + [[50, 7]])
    offset, scale = get_objective("mae", "regression").fit_scaling(y, None)
    assert (offset.tolist(), scale.round().tolist()) == ([0, 7], [74, 0])


def test_constant_predictions_are_shares_means_and_quantiles():
    y, weights = np.array([0, 0, 2]), np.array([1.0, 1, 6])
    for loss, task, expected in [
        ("log_loss", "classification", [0.25, 0, 0.75, 0]),
        ("mse", "regression", [1.5]),
        ("mae", "regression", [2]),
        ("quantile:0.1,0.5", "regression", [0, 2]),
    ]:
        target = y if task == "classification" else y[:, None]
        found = get_objective(loss, task).constant_prediction(target, weights, 4)
        assert found.tolist() == expected


@pytest.mark.parametrize(
    "loss, task, message",
    [
        ("mse", "classification", "callable or: log_loss, brier"),
        ("l1", "regression", "callable or: mse, mae, huber, quantile:LEVEL"),
        ("quantile", "regression", "needs levels"),
        ("tweedie", "regression", "needs a power from 1 to 2, as in 'tweedie:1.5'"),
        ("tweedie:2.5", "regression", "needs a power"),
        ("quantile:0.9,0.1", "regression", "must increase"),
    ],
)
def test_a_wrong_loss_is_refused_with_the_choices(loss, task, message):
    with pytest.raises(ValueError, match=message):
        get_objective(loss, task)


def test_quantiles_take_one_target():
    with pytest.raises(ValueError, match="single target"):
        get_objective("quantile:0.5", "regression").check_target(np.zeros((3, 2)))
