import json

import numpy as np
import optuna
import pytest

from tabmkit.baselines import list_baselines, make_baseline
from tabmkit.baselines.registry import find
from tabmkit.tuning.spaces import draw

TASKS = ("classification", "regression")
UNTUNED = {"trompt", "tabmkit-best"} | {
    f"{name}-default" for name in ("hist-gradient-boosting", "xgboost", "lightgbm", "catboost")
}


def protocol_settings(name, protocol):
    return find(name).protocols.get(protocol, {})


def draws(name, protocol, task, n):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    return [draw(study.ask(), find(name).space(protocol, task)) for _ in range(n)]


@pytest.mark.parametrize("name", list_baselines())
def test_every_draw_is_a_valid_setting(name):
    for protocol, task in zip(("tabm", "kohli", "defaults"), (*TASKS, TASKS[0]), strict=True):
        for drawn in draws(name, protocol, task, 3):
            settings = protocol_settings(name, protocol) | drawn
            assert json.loads(json.dumps(settings)) == settings
            assert bool(drawn) == bool(find(name).spaces) == (name not in UNTUNED)
            model = make_baseline(name, task, **settings)
            model._validate_params()
            params = model.get_params()
            if name != "saint":
                assert params.get("d_token", 0) % params.get("n_heads", 1) == 0


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", [n for n in list_baselines() if find(n).libraries != ("torch",)])
@pytest.mark.parametrize(("protocol", "task"), [("tabm", TASKS[0]), ("kohli", TASKS[1])])
def test_the_libraries_accept_what_is_drawn(name, protocol, task, small, table):
    X, values = table
    y = values if task == "regression" else np.digitize(values, [0, 1])
    settings = protocol_settings(name, protocol) | draws(name, protocol, task, 1)[0]
    settings |= {"n_estimators": 2} if "n_estimators" in small(name).get_params() else {}
    settings |= {"max_iter": 2} if name == "sklearn-mlp" else {}
    assert np.isfinite(small(name, task, **settings).fit(X, y).predict(X)).all()


def test_each_protocol_has_its_own_space_or_borrows_the_other():
    def names(model, protocol):
        return set(draws(model, protocol, "classification", 1)[0])

    assert "batch_size" in names("mlp", "kohli") - names("mlp", "tabm")
    assert names("tabr", "kohli") == names("tabr", "tabm")
    assert names("linear", "tabm") == names("linear", "kohli")
    assert protocol_settings("mlp", "defaults") == {}


def test_weighted_and_normal_draws_follow_their_distributions():
    drawn = draws("hist-gradient-boosting", "kohli", "classification", 400)
    rates = np.log10([own["learning_rate"] for own in drawn])
    leaves = [own["max_leaf_nodes"] for own in drawn]
    assert (rates.mean(), rates.std()) == pytest.approx((-2, 1), abs=0.15)
    assert (np.mean(leaves), np.std(leaves)) == pytest.approx((31, 5), abs=0.75)
    assert np.mean([own["max_depth"] == 3 for own in drawn]) == pytest.approx(0.7, abs=0.07)
