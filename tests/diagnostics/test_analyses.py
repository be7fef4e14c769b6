import io
from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss

from tabmkit import TabMClassifier, TabMRegressor, diagnostics
from tabmkit.diagnostics.experiment import Experiment

TINY = {
    "preset": "paper",
    "k": 4,
    "n_blocks": 2,
    "d_block": 16,
    "n_bins": 4,
    "d_embedding": 4,
    "max_epochs": 3,
    "batch_size": 64,
    "precision": "float32",
    "device": "cpu",
    "random_state": 0,
}
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(400, 2)), columns=["a", "b"])
X["plan"] = rng.choice(list("xyz"), 400)
y = (X["a"] + X["b"]).to_numpy() * 10 + rng.normal(size=400) + 50
labels = np.where(y > 55, "high", "low")


def split(target):
    return X[:300], target[:300], X[300:], target[300:]


def panels_of(result):
    figure = result.plot()
    figure.savefig(io.BytesIO(), format="svg")
    return figure.axes


@pytest.mark.parametrize(
    "model, target",
    [
        (TabMRegressor(**TINY), y),
        (TabMRegressor(**TINY | {"preset": "default"}, n_bags=1, refit=False), y),
        (TabMClassifier(**TINY, class_weight="balanced", metric="log_loss"), labels),
    ],
)
def test_an_experiment_trains_the_network_that_fit_does(model, target):
    trained = Experiment(model, *split(target)).train({})
    fitted = model.fit(X[:300], target[:300])
    assert_allclose(trained.predict_members(X), fitted.predict_members(X), rtol=1e-4)


def test_loss_curves_are_the_losses_of_members_and_of_their_average():
    model = TabMClassifier(**TINY | {"max_epochs": 1})
    losses = diagnostics.loss_curves(model, *split(labels)).table.set_index("curve")["test"]

    members = model.fit(X[:300], labels[:300]).predict_members(X[300:])
    single = model.set_params(k=1).fit(X[:300], labels[:300]).predict_proba(X[300:])
    each = [log_loss(labels[300:], member) for member in members.swapaxes(0, 1)]
    assert_allclose(losses["individual"], np.mean(each), rtol=1e-5)
    assert_allclose(losses["collective"], log_loss(labels[300:], members.mean(1)), rtol=1e-5)
    assert_allclose(losses["k=1"], log_loss(labels[300:], single), rtol=1e-5)


@pytest.mark.parametrize(
    "loss, target, name",
    [("mse", np.c_[y, -y], "mse"), ("quantile:0.2,0.8", y, "pinball")],
)
def test_loss_curves_follow_every_epoch(loss, target, name):
    model = TabMRegressor(**TINY, loss=loss, learning_rate=0.03)
    curves = diagnostics.loss_curves(model, *split(target), max_rows=50)
    train = curves.table.pivot(index="epoch", columns="curve", values="train")
    assert curves.loss == name
    assert train.index.tolist() == [1, 2, 3]
    assert (train.loc[3] < train.loc[1]).all()
    assert_array_equal(panels_of(curves)[0].lines[1].get_ydata(), train["collective"])


@pytest.mark.parametrize("variant, expected", [("tabm", 4 / 16), ("packed", (16 + 3) / 64)])
def test_a_shared_neuron_is_dead_only_if_no_member_uses_it(variant, expected):
    model = TabMRegressor(**TINY | {"max_epochs": 1}, variant=variant).fit(X, y)
    (part,) = model.predictor_.parts
    bias = np.full((4, 16), 1e3, np.float32)
    bias[:, :4] = bias[:3, 4] = -1e3
    weights = part.network.weights | {
        "blocks.0.bias": np.ones_like(bias) * 10,
        "blocks.1.bias": bias,
    }
    part = replace(part, network=replace(part.network, weights=weights))
    model.predictor_ = replace(model.predictor_, parts=(part,))

    dead = diagnostics.dead_neurons(model, X)

    assert dead.by_block == (0, expected)
    assert dead.share == expected / 2
    assert [bar.get_height() for bar in panels_of(dead)[0].patches] == [0, expected]


def test_score_against_k_scores_each_k_on_the_test_rows():
    model = TabMRegressor(**TINY)
    found = diagnostics.score_against_k(model, *split(y), ks=[3, 1], n_repeats=2)
    scores = found.table.set_index(["k", "repeat"])["score"]
    assert scores.index.tolist() == [(1, 0), (1, 1), (3, 0), (3, 1)]
    assert scores.is_unique
    errors = model.set_params(k=3).fit(X[:300], y[:300]).predict(X[300:]) - y[300:]
    assert_allclose(scores[3, 0], np.sqrt(np.mean(errors**2)), rtol=1e-5)
    assert_allclose(panels_of(found)[0].lines[1].get_ydata(), scores.groupby("k").mean())


def test_the_network_without_a_first_adapter_lacks_nothing_else():
    experiment = Experiment(TabMRegressor(**TINY), *split(y))
    naive, bad = (experiment.train({"variant": v}).parts[0].network for v in ("naive", "bad"))
    assert naive.weights.keys() - bad.weights.keys() == {"blocks.0.r"}


def test_the_adapter_comparison_leaves_the_model_and_the_process_alone():
    model = TabMRegressor(**TINY)
    before = model.get_params(), dict.copy(matplotlib.rcParams), torch.get_rng_state().tolist()
    found = diagnostics.first_adapter_effect(model, *split(y), n_repeats=1)
    ticks = [tick.get_text() for tick in panels_of(found)[0].get_xticklabels()]
    assert ticks == ["all", "all but first", "first only", "none"]
    assert found.table["score"].is_unique
    assert not hasattr(model, "predictor_")
    after = model.get_params(), dict.copy(matplotlib.rcParams), torch.get_rng_state().tolist()
    assert before == after


def test_mistakes_are_named_before_any_training():
    model = TabMRegressor()
    with pytest.raises(NotFittedError):
        diagnostics.dead_neurons(model, X)
    with pytest.raises(ValueError, match="k == 0"):
        diagnostics.score_against_k(model, *split(y), ks=[0])
    with pytest.raises(ValueError, match="400 rows and y has 5"):
        diagnostics.loss_curves(model, X, y, X, y[:5])
    with pytest.raises(ValueError, match='Use preset="paper"'):
        diagnostics.first_adapter_effect(TabMRegressor(preset="best"), *split(y))
