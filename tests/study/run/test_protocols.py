import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from tabmkit.baselines.estimator import Baseline
from tabmkit.study import make_report, run_study
from tabmkit.study.run.store import Store

DOUBLE = {"name": "doubles.Double", "raw": True}


def trials_in(folder):
    lines = (folder / "trials.jsonl").read_text().splitlines()
    return pd.DataFrame(map(json.loads, lines))


def test_defaults_record_scores_times_and_sizes(study, table, calls, tmp_path):
    results = run_study(study(folds=2, time_limit=9, memory_limit_gb=2), tmp_path / "out")
    assert results[["fold", "seed", "metric", "direction", "status"]].values.tolist() == [
        [fold, 0, "rmse", "min", "ok"] for fold in (0, 1)
    ]
    assert (results.score < 0.4 * table.y.std()).all()
    assert list(results.n_parameters) == [6, 6]
    assert (results.fit_seconds > 0).all()
    assert np.allclose(results.rows_per_second * results.predict_seconds, 20)
    assert [len(calls[0][part].y) for part in ("train", "validation", "test")] == [64, 16, 20]
    assert calls[0]["limits"] == (9, 2e9)
    [facts] = Store(tmp_path / "out").tables()[1].to_dict("records")
    assert (facts["rows"], facts["features"], facts["split_type"]) == (100, 3, "random")
    assert facts["test_variance"] == pytest.approx(np.mean([c["test"].y.var() for c in calls]))


def test_tabm_tunes_on_validation_then_runs_seeds_with_the_best(study, calls, tmp_path):
    results = run_study(study(protocol="tabm", trials=5, seeds=5), tmp_path / "out")
    trials = trials_in(tmp_path / "out")
    best = trials.loc[trials.val_score.idxmin()]
    assert trials.val_score.nunique() > 1
    assert list(results.ensemble_size) == [1, 5, 1, 1, 1, 1]
    assert set(results.config_id) == {best.config_id}
    finals = [call["estimator"].get_params() for call in calls[5:]]
    assert [each["random_state"] for each in finals] == [0, 1, 2, 3, 4]
    assert all(best.settings.items() <= each.items() for each in finals)
    assert finals[0]["metric"] == "rmse"


def test_tpe_follows_the_scores(study, calls, tmp_path, monkeypatch):
    def space(trial, _):
        return {"C": trial.suggest_float("C", 1e-8, 1, log=True)}

    monkeypatch.setattr("tabmkit.study.run.search.draw", space)
    run_study(study(protocol="tabm", trials=25, seeds=1), tmp_path / "out")
    # The error falls as C grows, and random draws would have a median of 1e-4.
    assert np.median([each["C"] for each in trials_in(tmp_path / "out").settings[5:]]) > 1e-2


def test_ensembles_average_the_predictions_of_five_seeds(study, calls, tmp_path):
    results = run_study(study(protocol="tabm", models=[DOUBLE]), tmp_path / "out")
    ensembles = results[results.ensemble_size == 5]
    assert (len(calls), list(ensembles.seed)) == (15, [0, 5, 10])
    errors = calls[0]["test"].y - calls[0]["train"].y.mean()
    expected = [np.sqrt(np.mean((errors - mean_seed) ** 2)) for mean_seed in (2, 7, 12)]
    assert list(ensembles.score) == pytest.approx(expected)


def test_kohli_tries_one_list_with_the_default_first_and_does_not_refit(calls, tmp_path):
    datasets = [{"sklearn": "wine"}, {"sklearn": "breast_cancer", "max_rows": 200}]
    models = [{"name": "linear", "settings": {"penalty": "l2", "max_iter": 20}}]
    study = {"protocol": "kohli", "trials": 4, "datasets": datasets, "models": models}
    results = run_study(study, tmp_path / "out").set_index("dataset")
    trials = trials_in(tmp_path / "out")
    first, second = (list(each.settings) for _, each in trials.groupby("dataset"))
    assert first == second
    assert first[0] == {} and len({each["C"] for each in first[1:]}) == 3
    assert {call["estimator"].get_params()["penalty"] for call in calls} == {"l2"}
    assert results.val_score.equals(trials.groupby("dataset").val_score.max())
    assert set(results.metric) == {"roc_auc"}
    assert [len(calls[-1][part].y) for part in ("train", "validation", "test")] == [120, 30, 50]


@pytest.mark.parametrize("protocol", ["tabm", "kohli"])
def test_test_rows_never_reach_a_choice(protocol, study, table, calls, tmp_path):
    study = study(protocol=protocol, trials=5, seeds=1)
    honest = run_study(study, tmp_path / "honest")
    assert [call["test"] is None for call in calls] == [True] * 5 + [False]
    is_tested = table.row.isin(calls[-1]["test"].X.row)
    table.loc[is_tested, ["x", "y"]] = table[["x", "y"]] * [3, -10]
    table.to_csv(tmp_path / "table.csv", index=False)
    spoilt = run_study(study, tmp_path / "spoilt")
    chosen = ["config_id", "val_score"]
    assert spoilt[chosen].equals(honest[chosen])
    assert spoilt.score[0] > 10 * honest.score[0]
    before, after = (trials_in(tmp_path / name) for name in ("honest", "spoilt"))
    assert after[["settings", "val_score"]].equals(before[["settings", "val_score"]])


def test_classes_that_training_never_saw_are_scored(calls, tmp_path):
    labels = ["b", "c"] * 35 + ["a", "b", "c"] * 10
    frame = pd.DataFrame({"day": range(100), "is_c": [each == "c" for each in labels], "y": labels})
    frame.to_csv(tmp_path / "days.csv", index=False)
    datasets = [{"file": tmp_path / "days.csv", "target": "y", "time_column": "day"}]
    study = {"datasets": datasets, "models": ["linear"], "classification_metric": "accuracy"}
    assert run_study(study, tmp_path / "out").score[0] == pytest.approx(14 / 20)


FIRST_FIT = """
import sys
import pandas as pd
from tabmkit.baselines import make_baseline
from tabmkit.study.datasets.dataset import Rows
from tabmkit.study.run import measuring

def listing_imports(work):
    before = set(sys.modules)
    result = work()
    print(sorted(set(sys.modules) - before))
    return result, 1.0

measuring.timed = listing_imports
rows = Rows(pd.DataFrame({"x": range(9), "kind": [*"abc"] * 3}), pd.Series(range(9)).to_numpy())
measuring.measure(make_baseline("linear", "regression"), [], "rmse", 0, rows, rows, rows)
"""


def test_imports_are_not_fit_time():
    printed = subprocess.check_output([sys.executable, "-c", FIRST_FIT], text=True)
    assert printed.split() == ["[]", "[]"]


def test_kohli_has_the_limits_of_its_paper_unless_others_are_given(study, calls, tmp_path):
    models = ["linear", {"name": "linear", "label": "brief", "time_limit": 5}]
    run_study(study(protocol="kohli", trials=0, models=models), tmp_path / "out")
    assert [call["limits"] for call in calls] == [(10_800, 12e9), (5, 12e9)]


@pytest.mark.parametrize(
    "entry, expected",
    [
        ({}, (100, None)),
        ({"settings": {"num_leaves": 2}}, (100, None)),
        ({"settings": {"patience": 5}}, (1000, 5)),
        ({"settings": {"n_estimators": 7}}, (7, 20)),
        ({"trials": 1}, (1000, 20)),
    ],
)
def test_defaults_leave_stopping_to_the_library_unless_asked(
    entry, expected, study, calls, tmp_path
):
    run_study(study(models=[{"name": "lightgbm"} | entry]), tmp_path / "out")
    settings = calls[-1]["estimator"].get_params()
    assert (settings["n_estimators"], settings["patience"]) == expected


def test_a_metric_that_a_dataset_cannot_have_is_refused_before_any_fit(study, calls, tmp_path):
    with pytest.raises(ValueError, match=r"'table'.* a negative target, so rmsle is undefined"):
        run_study(study(regression_metric="rmsle"), tmp_path / "refused")
    assert not calls
    results = run_study(study(regression_metric="mape"), tmp_path / "out")
    assert set(zip(results.metric, results.direction, results.status, strict=True)) == {
        ("mape", "min", "ok")
    }


def test_a_run_records_the_device_that_its_model_was_given(study, calls, tmp_path):
    models = ["linear", "lightgbm", {"name": "catboost", "settings": {"n_estimators": 2}}]
    results = run_study(study(gpus=1, models=models), tmp_path / "out")
    assert set(zip(results.device, results.status, strict=True)) == {("cpu", "ok")}
    assert "GPU" not in make_report(tmp_path / "out").methods
    results = run_study(study(gpus=1, models=["xgboost"]), tmp_path / "xgboost")
    assert list(results.device) == [calls[-1]["estimator"].get_params()["device"]] == ["cuda"]
    insisting = {"name": "lightgbm", "settings": {"device": "cuda"}}
    with pytest.raises(ValueError, match="cannot be given the device 'cuda'"):
        run_study(study(models=[insisting]), tmp_path / "refused")


def test_lightgbm_and_pytorch_never_share_a_worker(study, calls, tmp_path):
    models = [{"name": "mlp", "settings": {"max_epochs": 1}}, "lightgbm"]
    run_study(study(models=models), tmp_path / "out")
    assert calls[0]["executor"] is not calls[1]["executor"]


def test_every_metric_is_there_without_a_new_fit(study, calls, tmp_path):
    keys = {"datasets": [*study()["datasets"], {"sklearn": "iris"}], "folds": 2, "seeds": 2}
    keys |= {"ensemble_size": 2}
    run_study(study(**keys), tmp_path / "out")
    others = {"classification_metric": "brier", "regression_metric": "r2"}
    run_study(study(**keys | others), tmp_path / "others")
    for size in (1, 2):
        asked = make_report(tmp_path / "out", metrics=["brier", "r2"], ensemble_size=size)
        fitted = make_report(tmp_path / "others", ensemble_size=size)
        assert asked.tables["scores_with_deviations"].equals(
            fitted.tables["scores_with_deviations"]
        )
    assert "2 splits per dataset" in asked.methods and "fold" not in asked.methods


@pytest.mark.parametrize("key, name", [("time_column", "times"), ("group_column", "groups")])
def test_a_plain_fit_gets_all_but_the_test_rows(key, name, study, calls, tmp_path, monkeypatch):
    fits, fit = [], Baseline.fit

    def spy(self, X, y, groups=None, times=None):
        fits.append({"y": y, "groups": groups, "times": times})
        return fit(self, X, y, groups=groups, times=times)

    monkeypatch.setattr(Baseline, "fit", spy)
    keys = {"datasets": [study()["datasets"][0] | {key: "row"}], "seeds": 2, "ensemble_size": 2}
    results = run_study(study(protocol="plain", **keys), tmp_path / "out")
    assert list(results.status) == ["ok"] * 3 and results.val_score.isna().all()
    table = pd.read_csv(tmp_path / "table.csv")
    assert list(table.y[fits[0][name]]) == list(fits[0]["y"])
    assert sorted([*fits[0]["y"], *calls[0]["test"].y]) == sorted(table.y)
    assert "fitted on all other rows" in make_report(tmp_path / "out").methods
    with pytest.raises(ValueError, match="no validation rows to tune on"):
        run_study(study(protocol="plain", trials=2), tmp_path / "tuned")
