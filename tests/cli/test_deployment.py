import shutil
import sys

import onnxruntime
from numpy.testing import assert_allclose

from tabmkit import Predictor, load


def test_calibrate_may_replace_the_model(tabmkit, regressor, data, customers, tmp_path):
    path = shutil.copy(regressor, tmp_path / "model.tabm")
    assert "240 rows" in tabmkit("calibrate", path, data, "-o", path).out
    result = tabmkit("predict", path, data, "--interval", 0.9)
    expected = load(regressor).calibrate(customers, customers["spend"]).predict_interval(customers)
    assert_allclose(result.table()[["lower", "upper"]], expected)
    assert result.err == ""


def test_prune_keeps_few_members_and_warns_of_a_lost_calibration(
    tabmkit, classifier, data, tmp_path
):
    path = tmp_path / "model.tabm"
    tabmkit("calibrate", classifier, data, "-o", path)
    result = tabmkit("prune", path, data, "-o", path, "--max-members", 1)
    assert "Kept 1 of 3 members" in result.out
    assert "Warning: Pruning discards the calibration" in result.err
    assert Predictor.load(path).n_members == 1


def test_export_predicts_as_the_model_does(tabmkit, trained, data, customers, tmp_path):
    model = trained(data, "spend", "--drop=churn", "--drop=joined", "--drop=plan")
    assert tabmkit("export", model, "-o", tmp_path / "model.onnx").status == 0
    inputs = {name: customers[name].to_numpy(float) for name in ("age", "usage")}
    values = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, inputs)[0]
    assert_allclose(values.ravel(), Predictor.load(model).predict(customers), rtol=1e-4)


def test_a_missing_extra_gives_the_line_that_installs_it(tabmkit, regressor, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.delitem(sys.modules, "tabmkit.runtime.onnx_export", raising=False)
    assert "pip install" in tabmkit("export", regressor, "-o", tmp_path / "model.onnx").refusal()


def test_no_command_writes_over_its_input(tabmkit, regressor, data):
    assert ".onnx" in tabmkit("export", regressor, "-o", regressor).refusal()
    for command in ("calibrate", "prune"):
        assert "overwrite" in tabmkit(command, regressor, data, "-o", data).refusal()


def test_probabilities_a_threshold_and_sets_reach_onnx(
    tabmkit, classifier, data, customers, tmp_path
):
    path, y = tmp_path / "model.tabm", customers["churn"]
    assert "--probabilities" in tabmkit("calibrate", classifier, data, "-o", path).out
    tabmkit("calibrate", classifier, data, "-o", path, "--probabilities")
    assert "'yes' from a" in tabmkit("choose-threshold", path, data, "-o", path, "--cost", 4, 1).out
    assert "Probabilities are calibrated" in tabmkit("inspect", path).out
    model = load(classifier).calibrate(customers, y, probabilities=True)
    expected = model.choose_threshold(customers, y, cost=(4, 1)).predictor_.decision_threshold
    assert_allclose(Predictor.load(path).decision_threshold, expected)
    tabmkit("export", path, "-o", tmp_path / "model.onnx", "--sets", 0.9, "--unseen")
    outputs = onnxruntime.InferenceSession(tmp_path / "model.onnx").get_outputs()
    assert [each.name for each in outputs] == ["label", "probabilities", "set", "unseen"]


def test_a_setting_of_catboosts_names_ours(fit, data, tmp_path):
    for name, ours in (("cat_features", "categorical_features"), ("eval_set", "--validation")):
        assert ours in fit(data, "churn", tmp_path / "model.tabm", f"--set={name}=x").refusal()
