import json
import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tabmkit.fitting.calibration import calibrated_on
from tabmkit.runtime import Predictor, model_file

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def path(tmp_path, draw_predictor, draw_frame, draw_target):
    predictor = draw_predictor("regression")
    predictor.calibrated(draw_frame(50), draw_target("regression", 50)).save(tmp_path / "a.tabm")
    return tmp_path / "a.tabm"


def read_raw(path):
    with safe_open(path, "numpy") as file:
        return file.metadata(), load_file(path)


def test_round_trip_is_exact(task, bag, draw_predictor, draw_frame, draw_target, tmp_path):
    metadata = {"history": [{"score": np.nan, "epoch": np.int64(1)}], "note": "ü\ud800"}
    X, y = draw_frame(300, seed=1), draw_target(task, 300)
    predictor = replace(draw_predictor(task, bag), metadata=metadata)
    table, y_true = predictor.read_labelled(X, y)
    members = predictor.member_outputs(table)
    predictor = calibrated_on(predictor, table, y_true, members.mean(axis=1))

    predictor.save(tmp_path / "model.tabm")
    loaded = Predictor.load(str(tmp_path / "model.tabm"))

    uncertainty = "predict_interval" if predictor.target.classes is None else "predict_set"
    for method in ("predict", "predict_members", uncertainty):
        found, expected = (getattr(each, method)(X) for each in (loaded, predictor))
        if expected.dtype.kind == "f":  # NumPy's products may round by where an array lies.
            assert_allclose(found, expected, rtol=0, atol=1e-6, strict=True)
        else:
            assert_array_equal(found, expected, strict=True)
    for found, expected in zip(loaded.parts, predictor.parts, strict=True):
        assert_equal(found.network.weights, expected.network.weights)
        assert_equal(found.encoder.to_stored(), expected.encoder.to_stored())
    assert_equal(loaded.metadata, metadata)
    assert loaded.schema == predictor.schema
    assert not loaded.is_calibrated


def test_a_calibration_is_stored(path):
    assert Predictor.load(path).is_calibrated


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_version_1_samples_predict_as_they_always_did(name):
    expected = json.loads((SAMPLES / "expected.json").read_text())
    predictor = Predictor.load(SAMPLES / f"{name}.tabm")
    for method, values in expected[name].items():
        predicted = getattr(predictor, method)(expected["records"])
        if predicted.dtype.kind == "f":
            assert_allclose(predicted, values, atol=1e-4, rtol=0)
        else:
            assert predicted.tolist() == values


@pytest.mark.parametrize("name", ["classifier", "regressor"])
def test_a_version_1_file_is_saved_again_with_all_that_it_held(name, tmp_path):
    Predictor.load(SAMPLES / f"{name}.tabm").save(tmp_path / "again.tabm")
    assert read_raw(tmp_path / "again.tabm")[0]["format_version"] == "3"
    then, now = map(Predictor.load, (SAMPLES / f"{name}.tabm", tmp_path / "again.tabm"))
    records = json.loads((SAMPLES / "expected.json").read_text())["records"]
    assert_equal(now.predict_members(records), then.predict_members(records))
    assert_equal(now.metadata, then.metadata)
    assert_equal(now.calibration.scores, then.calibration.scores)


def test_the_levels_of_version_1_stay_folded(tmp_path):
    Predictor.load(SAMPLES / "regressor.tabm").save(tmp_path / "again.tabm")
    record = json.loads((SAMPLES / "expected.json").read_text())["records"][0]
    for path in (SAMPLES / "regressor.tabm", tmp_path / "again.tabm"):
        predictor = Predictor.load(path)
        (town,) = (column for column in predictor.schema.columns if column.name == "town")
        assert "oslo" in town.levels
        towns = ["Oslo", " OSLO", "Atlantis"]
        oslo, untidy, unseen = predictor.predict([record | {"town": name} for name in towns])
        assert oslo == pytest.approx(untidy) != unseen


def test_the_header_does_not_grow_with_history_or_vocabulary(draw_predictor, tmp_path):
    def header_bytes(n):
        X = pd.DataFrame({"town": [f"town {i % n}" for i in range(20_000)]})
        predictor = replace(draw_predictor(X=X), metadata={"history": [0.5] * n})
        predictor.save(tmp_path / "model.tabm")
        return int.from_bytes((tmp_path / "model.tabm").read_bytes()[:8], "little")

    assert header_bytes(2000) < 1.2 * header_bytes(10)


@pytest.mark.parametrize("kept", [0, 5, 9, 100, -1000, -1])
def test_a_truncated_file_is_refused(kept, path):
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=r"a\.tabm is damaged: it is truncated"):
        Predictor.load(path)


def test_a_changed_byte_is_refused(path):
    content = bytearray(path.read_bytes())
    content[-3000] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="checksum"):
        Predictor.load(path)


def test_foreign_files_are_refused(tmp_path):
    (tmp_path / "table.csv").write_text("size,rooms,town\n1,2,Oslo\n")
    (tmp_path / "model.pkl").write_bytes(pickle.dumps({"weights": [1.0] * 10}))
    save_file({"weight": np.ones(3)}, tmp_path / "other.safetensors")
    for foreign in tmp_path.iterdir():
        with pytest.raises(ValueError, match="is not a tabmkit model file"):
            Predictor.load(foreign)
    with pytest.raises(FileNotFoundError):
        Predictor.load(tmp_path / "absent.tabm")


def test_a_newer_file_asks_for_an_upgrade(path):
    header, tensors = read_raw(path)
    save_file(tensors, path, header | {"format_version": "4"})
    with pytest.raises(ValueError, match=r"version 4, which is newer.*Upgrade"):
        Predictor.load(path)


def test_every_missing_or_misshapen_tensor_is_refused(path):
    header, tensors = read_raw(path)
    optional = ("fences",)
    for name, tensor in tensors.items():
        others = {key: value for key, value in tensors.items() if key != name}
        edits = [others] * (name.split(".")[-1] not in optional)
        edits += [others | {name: tensor[:-1]}] * (tensor.size > 1 and name != "calibration.scores")
        for edited in edits:
            save_file(
                edited, path, header | {"crc32": model_file._checksum(header["model"], edited)}
            )
            with pytest.raises(ValueError, match="is damaged"):
                Predictor.load(path)
                pytest.fail(f"The change to {name} went unnoticed")


@pytest.mark.parametrize(
    "name, value",
    [
        ("member_weights", 0.9),
        ("network.blocks.0.weight", np.nan),
        ("curves.knots", 1e99),
        ("network.edges", 9),
        ("levels.codes", 99),
        ("lookups.columns", -1),
        ("flags.index", 99),
    ],
)
def test_impossible_values_are_refused(name, value, path):
    header, tensors = read_raw(path)
    tensors[f"parts.0.{name}"].flat[0] = value
    save_file(tensors, path, header | {"crc32": model_file._checksum(header["model"], tensors)})
    with pytest.raises(ValueError, match="is damaged"):
        Predictor.load(path)


def test_a_failed_save_keeps_the_old_file(path, draw_predictor, monkeypatch):
    def fill_the_disk(self, content):
        self.write_text("half")
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        draw_predictor().save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]
