"""Model files that a release wrote open, and predict as they did then."""

import json
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

import tabmkit
from tabmkit import Predictor

MODELS = sorted(Path(__file__).parent.glob("*/models/*.tabm"))
# Networks run in float32, whose last digits depend on the kernel. Targets are of order 1.
TOLERANCE = 1e-4

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # The rows have drifted on purpose.


def assert_kept(now, then, where="answer"):
    """Dictionaries may have gained keys."""
    if isinstance(then, dict):
        assert then.keys() <= now.keys(), where
        for key in then:
            assert_kept(now[key], then[key], f"{where}[{key!r}]")
    elif isinstance(then, list):
        assert len(now) == len(then), where
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_kept(*pair, f"{where}[{index}]")
    elif isinstance(then, float):
        assert now == pytest.approx(then, rel=TOLERANCE, abs=TOLERANCE, nan_ok=True), where
    else:
        assert (type(now), now) == (type(then), then), where


@pytest.fixture(params=MODELS, ids=lambda path: f"{path.parents[1].name}-{path.stem}")
def path(request):
    return request.param


@pytest.fixture
def expected(path):
    return json.loads(path.with_suffix(".json").read_text())


@pytest.fixture
def rows_path(path):
    return path.parents[1] / "new.csv"


def test_no_sample_is_lost():
    assert Counter(path.parents[1].name for path in MODELS) == {
        "0.1.0": 23,
        "0.2.0": 31,
        "0.3.0": 36,
    }


def test_a_predictor_predicts_the_same(path, rows_path, expected, observations):
    predictor, frame = Predictor.load(path), pd.read_csv(rows_path)
    for rows in (frame, frame.to_dict("records"), tabmkit.read_table(rows_path)):
        now = observations.predictions(predictor, rows, expected["task"])
        assert_kept(now, expected["predictions"])


def test_an_estimator_is_the_same_also_when_saved_again(
    path, rows_path, expected, observations, tmp_path
):
    tabmkit.load(path).save(tmp_path / "again.tabm")
    for model in map(tabmkit.load, (path, tmp_path / "again.tabm")):
        now = observations.predictions(model, pd.read_csv(rows_path), expected["task"])
        assert_kept(now, expected["predictions"])
        assert_kept(observations.attributes(model), expected["attributes"])


def test_the_command_line_answers_the_same(path, rows_path, expected, observations):
    now = observations.command_line(path, rows_path, expected["task"])
    assert_kept(now, expected["command_line"])


def test_the_onnx_export_is_the_same(path, rows_path, expected, observations, tmp_path):
    now = observations.onnx_model(Predictor.load(path), pd.read_csv(rows_path), tmp_path)
    assert_kept(now, expected["onnx"])


def test_a_background_is_centres_and_explains(path, rows_path, tmp_path):
    predictor, rows = Predictor.load(path), pd.read_csv(rows_path)[:3]
    assert (predictor.background is None) == (path.parents[1].name == "0.1.0")
    if predictor.background is not None:
        predictor.save(again := tmp_path / "again.tabm")
        assert b"background.numbers" not in again.read_bytes()
        why = Predictor.load(again).explain(rows, predictor.output_names[0])
        expected = predictor.explained_output(predictor.schema.read(rows))[:, 0]
        assert_kept((why.base_values + why.values.sum(axis=1)).tolist(), expected.tolist())
