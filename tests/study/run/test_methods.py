"""The methods section says what the study's folder records."""

import json
import platform

import pytest
import sklearn

from tabmkit.baselines import list_baselines
from tabmkit.study import make_report, run_study
from tabmkit.study.run.models import Model
from tabmkit.study.run.protocols import PROTOCOLS


def test_the_methods_name_what_was_run(study, calls, tmp_path):
    datasets = [
        study()["datasets"][0] | {"time_column": "row"},
        {"sklearn": "iris", "max_rows": 90},
    ]
    models = [
        "linear",
        {"name": "lightgbm", "trials": 0, "settings": {"n_estimators": 9}, "time_limit": 50},
        {
            "name": "tabmkit-fast",
            "trials": 0,
            "seeds": 1,
            "settings": {"max_epochs": 1, "refit": True},
        },
        {"name": "doubles.Double", "raw": True, "label": "bad", "settings": {"fault": "error"}},
    ]
    keys = {"protocol": "kohli", "folds": 2, "seeds": 2, "trials": 3}
    run_study(study(datasets=datasets, models=models, **keys), tmp_path / "out")
    report = make_report(tmp_path / "out")
    expected = [
        "iris (a fixed random sample of 90 rows, 4 features)",
        "On iris, the test set was a random 25% of the rows, stratified by class",
        "On table, the test set was the latest 25% of the rows",
        "tabmkit-fast had 2 splits per dataset and 1 seed per split",
        "random search, whose first trial has the default settings: 3 trials for linear.",
        "C log-uniform on [1e-12, 1.609]",
        "stopped after 20 rounds without a better validation loss, or after 9 rounds",
        "Fits of lightgbm had 1 thread, a time limit of 50 seconds and a memory limit of 12 GB",
        "Set by the preset: ",
        "The exception is tabmkit-fast, which has refit=True.",
        "8 of bad on iris and table (error)",
        f"Python {platform.python_version()}",
        f"sklearn {sklearn.__version__}",
    ]
    assert [part for part in expected if part not in report.methods] == []
    assert len(report.tables["chosen_settings"]) == 4
    assert list(report.tables["datasets"].Split) == ["stratified", "time"]
    assert "lightgbm" not in make_report(tmp_path / "out", models=["linear", "bad"]).methods


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=list(PROTOCOLS))
def test_every_baseline_has_a_description(protocol):
    for name in list_baselines():
        model = Model(name, name, protocol, trials=protocol.trials)
        description = model.describe("regression")
        assert json.loads(json.dumps(description)) == description
        assert description["stopping"].endswith(".")
        assert bool(description["space"]) == bool(model.n_trials)
        assert not description["space"].keys() & description["settings"].keys()


def test_a_report_never_imports_what_a_folder_names(study, calls, tmp_path):
    run_study(study(models=["sklearn.svm.SVR"]), tmp_path / "out")
    path = tmp_path / "out" / "study.json"
    manifest = json.loads(path.read_text())
    del manifest["descriptions"]
    manifest["models"]["sklearn.svm.SVR"]["name"] = "absent.Model"
    path.write_text(json.dumps(manifest))
    assert "This is absent.Model." in make_report(tmp_path / "out").methods
