"""Against a real store: SQLite and a folder."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import tabmkit

mlflow = pytest.importorskip("mlflow")

SMALL = {"k": 2, "d_block": 8, "max_epochs": 2, "n_bags": 1, "random_state": 0}
rng = np.random.default_rng(0)
X = pd.DataFrame(
    {
        "age": rng.integers(18, 80, 200),
        "plan": pd.Categorical(rng.choice(["basic", "plus", None], 200)),
        "joined": pd.date_range("2024", periods=200, tz="Europe/Oslo"),
    }
)
y = np.where(X.age + rng.normal(0, 9, 200) > 50, "yes", "no")


@pytest.fixture(scope="module")
def model():
    return tabmkit.TabMClassifier(**SMALL).fit(X, y).with_threshold(0.4)


def test_a_logged_model_is_the_file_and_comes_back(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path.as_posix()}/store.db")
    with mlflow.start_run():
        info = tabmkit.mlflow.log_model(
            model, name="model", registered_model_name="churn", input_example=X[:3]
        )
    assert info.signature.inputs.input_names() == list(X)
    folder = Path(mlflow.artifacts.download_artifacts(info.model_uri))
    assert (folder / "model.tabm").exists() and not list(folder.rglob("*.pkl"))
    loaded = tabmkit.mlflow.load_model("models:/churn/1")
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    function = mlflow.pyfunc.load_model(info.model_uri)
    assert_array_equal(function.predict(X), model.predict(X))
    assert_array_equal(function.predict(X, {"method": "predict_proba"}), model.predict_proba(X))
    # What `mlflow models serve` does with a request.
    from mlflow.pyfunc.scoring_server import invocations

    request = (folder / "serving_input_example.json").read_text()
    answer = invocations(request, "application/json", function, info.signature.inputs)
    assert json.loads(answer.response)["predictions"] == model.predict(X[:3]).tolist()
    with pytest.raises(ValueError, match="must be one of"):
        function.predict(X, {"method": "save"})
    with pytest.raises(mlflow.MlflowException, match="missing inputs"):
        function.predict(X[["age"]])


def test_a_regressor_of_arrays_gives_intervals(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("work"))  # Older releases make a store here.
    rows = np.column_stack([np.ones(200), rng.normal(size=(200, 2))])
    model = tabmkit.TabMRegressor(**SMALL).fit(rows, X.age)
    with pytest.raises(ValueError, match="predict_proba is for classification"):
        tabmkit.mlflow.save_model(model, tmp_path, method="predict_proba")
    tabmkit.mlflow.save_model(model, tmp_path, method="predict_interval")
    found = mlflow.pyfunc.load_model(tmp_path).predict(rows, {"coverage": 0.8})
    assert_array_equal(found, model.predict_interval(rows, 0.8))
    with pytest.raises(FileExistsError):
        tabmkit.mlflow.save_model(model, tmp_path)


def test_the_command_exports_what_loads_without_pytorch(model, tmp_path):
    model.save(tmp_path / "model.tabm")
    program = (
        "import sys, mlflow, tabmkit.cli; sys.modules['torch'] = None\n"
        "try: tabmkit.cli.main('export model.tabm -o folder --mlflow'.split())\n"
        "except SystemExit: pass\n"
        "row = {'age': 70, 'plan': 'basic', 'joined': '2024-02-01T00:00Z'}\n"
        "print(*mlflow.pyfunc.load_model('folder').predict(row))"
    )
    told = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    row = {"age": 70, "plan": "basic", "joined": "2024-02-01T00:00Z"}
    assert told.split() == ["Saved", "folder", *model.predict(row)]
    assert "tabmkit @ file://" in (tmp_path / "folder" / "requirements.txt").read_text()
