import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import f1_score, log_loss, mean_absolute_error, roc_auc_score

import tabmkit
from tabmkit import TabMClassifier, TabMRegressor
from tabmkit.estimators.on_device import on_device
from tabmkit.fitting import progress

SMALL = {"k": 3, "n_blocks": 2, "d_block": 24, "n_bags": 1, "random_state": 0}
SMALL |= {"max_epochs": 10, "batch_size": 48, "learning_rate": 0.005}
FLOAT32 = SMALL | {"device": "cpu", "precision": "float32"}


def make_table(n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "size": rng.normal(size=n_rows),
            "age": rng.integers(18, 80, n_rows),
            "plan": rng.choice(["basic", "plus", "pro"], n_rows),
        }
    )
    signal = X["size"] + (X["plan"] == "pro") + X["age"] / 40
    return X, (signal + 0.2 * rng.normal(size=n_rows)).to_numpy()


X, Y = make_table()
X_NEW, Y_NEW = make_table(400, seed=1)
LABELS, LABELS_NEW = (np.where(y > 1.6, "yes", "no") for y in (Y, Y_NEW))


@pytest.mark.parametrize("preset", ["default", "fast", "paper"])
def test_each_preset_learns_on_the_tuned_step(preset):
    model = TabMRegressor(preset=preset, **SMALL | {"max_epochs": 20, "device": "cpu"}).fit(X, Y)
    assert model.fit_report_["step"] == "native"
    assert model.score(X_NEW, Y_NEW) > 0.85


@pytest.mark.parametrize(
    "variant, embedding, transform",
    [
        ("tabm", "piecewise", "quantile"),
        ("mini", "periodic", "standard"),
        ("packed", "periodic-lite", "robust"),
        ("naive", "linear-relu", "quantile"),
        ("tabm", "cosine", "robust"),
        ("mini", "none", "none"),
    ],
)
def test_the_stored_model_scores_what_training_saw_at_its_best_epoch(variant, embedding, transform):
    model = TabMClassifier(
        variant=variant, embedding=embedding, numerical_transform=transform, dropout=0.1, **FLOAT32
    ).fit(X, LABELS, X_val=X_NEW, y_val=LABELS_NEW)
    scores = [epoch["validation_score"] for epoch in model.history_]
    assert model.fit_report_["best_epoch"] == np.argmin(scores) + 1
    assert model.fit_report_["validation_score"] == min(scores)
    assert log_loss(LABELS_NEW, model.predict_proba(X_NEW)) == pytest.approx(min(scores), 1e-4)
    through_torch = on_device(model.predictor_, "cpu").predict_proba(X_NEW)
    assert_allclose(through_torch, model.predict_proba(X_NEW), atol=1e-5)


def test_the_paper_stops_when_patience_runs_out_and_restores_the_best_epoch():
    settings = FLOAT32 | {"max_epochs": 500, "patience": 4, "learning_rate": 0.03}
    model = TabMClassifier(preset="paper", **settings)
    report = model.fit(X, LABELS, X_val=X_NEW, y_val=LABELS_NEW).fit_report_
    assert (report["stopped_by"], report["n_epochs"]) == ("patience", report["best_epoch"] + 4)
    assert model.score(X_NEW, LABELS_NEW) == report["validation_score"]


def test_the_plain_step_gives_the_same_model(monkeypatch):
    settings = FLOAT32 | {"preset": "paper", "dropout": 0.0, "max_epochs": 5}
    tuned = TabMRegressor(**settings).fit(X, Y)
    monkeypatch.setenv("TABMKIT_STEP", "plain")
    plain = TabMRegressor(**settings).fit(X, Y)
    assert plain.fit_report_["step"] == "plain"
    assert_allclose(tuned.predict(X_NEW), plain.predict(X_NEW), atol=1e-3)


@pytest.mark.parametrize("step", ["auto", "plain"])
def test_bfloat16_learns_too(monkeypatch, step):
    monkeypatch.setenv("TABMKIT_STEP", step)
    model = TabMRegressor(precision="bfloat16", **SMALL | {"device": "cpu"}).fit(X, Y)
    assert model.fit_report_["precision"] == "bfloat16"
    assert model.score(X_NEW, Y_NEW) > TabMRegressor(**FLOAT32).fit(X, Y).score(X_NEW, Y_NEW) - 0.02


def test_several_targets_keep_their_own_scales():
    model = TabMRegressor(**SMALL).fit(X, np.column_stack([Y, 1e9 - 1e-3 * Y]))
    prediction = model.predict(X_NEW)
    assert np.abs(prediction[:, 0] - Y_NEW).mean() < 0.35
    assert np.abs(prediction[:, 1] - (1e9 - 1e-3 * Y_NEW)).mean() < 0.35e-3


def test_one_seed_gives_one_model_also_beside_other_threads():
    def predictions(seed):
        settings = FLOAT32 | {"random_state": seed, "dropout": 0.2, "max_epochs": 3}
        return TabMRegressor(**settings).fit(X, Y).predict(X_NEW)

    alone = predictions(1)
    with ThreadPoolExecutor(2) as pool:
        same, other = pool.map(predictions, [1, 2])
    assert_array_equal(alone, same)
    assert not np.array_equal(alone, other)


@pytest.mark.parametrize("step", ["auto", "plain"])
def test_the_process_and_the_data_are_left_as_they_were(step, monkeypatch):
    def state():
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
        return generators, random.getstate(), torch.get_num_threads(), torch.is_grad_enabled()

    monkeypatch.setenv("TABMKIT_STEP", step)
    table, target, weights = X.copy(), Y.copy(), np.full(len(Y), 2.0)
    with torch.no_grad():
        before = state()
        settings = SMALL | {"random_state": None, "max_epochs": 2, "dropout": 0.1}
        TabMRegressor(n_jobs=torch.get_num_threads() % 2 + 1, **settings).fit(
            table, target, weights
        )
        assert state() == before
    assert table.equals(X) and (target == Y).all() and (weights == 2).all()


def test_another_default_dtype_changes_nothing():
    settings = FLOAT32 | {"max_epochs": 2, "dropout": 0.1}
    torch.set_default_dtype(torch.float64)
    try:
        model = TabMRegressor(**settings).fit(X, Y)
    finally:
        torch.set_default_dtype(torch.float32)
    assert model.fit_report_["precision"] == "float32"
    assert np.isfinite(model.predict(X_NEW)).all()


def test_heavier_rows_decide():
    doubled, targets = pd.concat([X, X]), np.concatenate([Y, Y + 4])
    weights = np.repeat([3.0, 1.0], len(Y))
    model = TabMRegressor(**SMALL).fit(doubled, targets, weights)
    assert np.mean(model.predict(X_NEW) - Y_NEW) == pytest.approx(1, abs=0.3)


def test_class_weights_are_sample_weights_by_class():
    by_class = TabMClassifier(class_weight={"yes": 4}, **FLOAT32).fit(X, LABELS)
    by_row = TabMClassifier(**FLOAT32).fit(X, LABELS, np.where(LABELS == "yes", 4, 1))
    assert_array_equal(by_class.predict_proba(X_NEW), by_row.predict_proba(X_NEW))


def test_balanced_class_weights_even_out_a_rare_class():
    rare = np.arange(len(X)) % 10 == 0
    model = TabMClassifier(class_weight="balanced", **SMALL).fit(np.ones((len(X), 1)), rare)
    assert model.predict_proba([[1.0]])[0, 1] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize(
    "metric, named, direction",
    [(roc_auc_score, "roc_auc", "max"), (log_loss, "log_loss", "min")],
)
def test_a_callable_metric_equals_the_named_one_whatever_its_direction(metric, named, direction):
    reports = [
        TabMClassifier(metric=m, **FLOAT32 | {"max_epochs": 4}).fit(X, LABELS).fit_report_
        for m in (metric, named)
    ]
    assert reports[0]["direction"] == direction
    assert reports[0]["validation_score"] == pytest.approx(reports[1]["validation_score"], 1e-5)


def test_a_callable_loss_equals_the_named_one_and_the_model_can_be_saved(tmp_path, monkeypatch):
    monkeypatch.setenv("TABMKIT_STEP", "plain")

    def squared(outputs, target):
        return (outputs - target).square()

    TabMRegressor(loss=squared, metric=mean_absolute_error, **FLOAT32).fit(X, Y).save(
        tmp_path / "m"
    )
    named = TabMRegressor(loss="mse", metric="mae", **FLOAT32).fit(X, Y)
    assert_allclose(tabmkit.load(tmp_path / "m").predict(X_NEW), named.predict(X_NEW), atol=1e-6)


def test_quantiles_cover_their_shares():
    table, target = make_table(3000)
    model = TabMRegressor(loss="quantile:0.1,0.9", **SMALL).fit(table, target)
    below = (Y_NEW[:, None] < model.predict(X_NEW)).mean(0)
    assert below == pytest.approx([0.1, 0.9], abs=0.07)


def test_a_time_limit_stops_within_an_epoch_and_leaves_a_model():
    model = TabMRegressor(time_limit=1e-6, **SMALL).fit(X, Y)
    assert (model.fit_report_["stopped_by"], model.fit_report_["n_steps"]) == ("time_limit", 1)
    assert np.isfinite(model.predict(X_NEW)).all()


def test_ctrl_c_reaches_the_caller_and_keeps_the_best_model(monkeypatch):
    on_epoch = progress.Monitor.on_epoch

    def interrupt_third(self, config, fold, epoch):
        on_epoch(self, config, fold, epoch)
        if epoch.number == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(progress.Monitor, "on_epoch", interrupt_third)
    model = TabMClassifier(**FLOAT32)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, LABELS, X_val=X_NEW, y_val=LABELS_NEW)
    best = min(epoch["validation_score"] for epoch in model.history_)
    assert model.fit_report_["stopped_by"] == "interrupt"
    assert log_loss(LABELS_NEW, model.predict_proba(X_NEW)) == pytest.approx(best, 1e-4)


def test_load_restores_arguments_and_records(tmp_path):
    model = TabMClassifier(
        class_weight={0: 1, np.int64(1): 2.0}, categorical_features=["age"], **SMALL
    ).fit(X, (Y > 1.6).astype(int))
    model.save(tmp_path / "model.tabm")
    loaded = tabmkit.load(tmp_path / "model.tabm")
    assert loaded.get_params() == model.get_params()
    for name in ("config_", "columns_", "history_", "fit_report_", "n_members_"):
        assert getattr(loaded, name) == getattr(model, name)
    assert_array_equal(loaded.predict_proba(X_NEW), model.predict_proba(X_NEW))


@pytest.mark.parametrize(
    "settings, given, message",
    [
        ({"k": 0}, {}, "'k' parameter"),
        ({"k": True}, {}, "k takes a number"),
        ({"class_weight": {"yes": "x"}}, {}, "weight 'x'"),
        ({"preset": "fastest"}, {}, "'preset' parameter"),
        ({"metric": "rmse"}, {}, "Unknown classification metric"),
        ({"metric": f1_score}, {}, "<f1_score> failed"),
        ({"loss": "hinge"}, {}, "log_loss, brier"),
        ({"loss": torch.nn.functional.cross_entropy}, {}, "one value per row"),
        ({"loss": lambda outputs, target: outputs[:, 0] * torch.nan}, {}, "diverged"),
        ({"device": "cuda:99"}, {}, "device='cpu'"),
        ({"class_weight": {"Yes": 2}}, {}, "'Yes'"),
        ({"metric": lambda y_true, y_pred: 0}, {}, "greater_is_better"),
        ({}, {"groups": "plann"}, "plann"),
        ({}, {"sample_weight": -np.ones(len(X))}, "-1 in data row 1"),
        ({}, {"X_val": X_NEW}, "both X_val and y_val"),
        ({}, {"X_val": X_NEW, "y_val": LABELS}, "y_val has 600"),
        ({}, {"groups": [1, 2]}, "groups has 2"),
    ],
)
def test_mistakes_are_named(settings, given, message):
    with pytest.raises(ValueError, match=message):
        TabMClassifier(**SMALL | settings).fit(X, LABELS, **given)


def test_running_out_of_gpu_memory_names_the_remedy(monkeypatch):
    def exhausted(*arguments, **keywords):
        raise torch.OutOfMemoryError

    monkeypatch.setenv("TABMKIT_STEP", "plain")
    monkeypatch.setattr("tabmkit.training.loop.Trainer.run", exhausted)
    with pytest.raises(MemoryError, match="Lower batch_size"):
        TabMRegressor().fit(X, Y)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("requested, step", [("auto", "plain"), ("cuda-graph", "cuda-graph")])
def test_a_whole_fit_on_a_gpu(requested, step, monkeypatch):
    monkeypatch.setenv("TABMKIT_STEP", requested)
    model = TabMRegressor(dropout=0.05, device="cuda", **SMALL).fit(X, Y)
    assert (model.fit_report_["device"][:4], model.fit_report_["step"]) == ("cuda", step)
    assert model.score(X_NEW, Y_NEW) > 0.8
    many = make_table(20_000)[0]
    assert_allclose(model.predict(many), model.set_params(device="cpu").predict(many), atol=1e-2)
