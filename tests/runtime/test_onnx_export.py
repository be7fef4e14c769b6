import json
from dataclasses import replace
from datetime import date
from decimal import Decimal

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tabmkit import TabMRegressor
from tabmkit.features.encoder import Encoder
from tabmkit.runtime.onnx_export import add_inputs
from tabmkit.runtime.onnx_export.graph import Graph
from tabmkit.tables import infer_schema


def start(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options)


def run(session, frame):
    """Feeds a frame by the documented conventions."""
    feed = {}
    for declared in session.get_inputs():
        column = frame[declared.name]
        if declared.type == "tensor(string)":
            feed[declared.name] = column.astype("string").fillna("").to_numpy(object)
        elif declared.type == "tensor(double)":
            feed[declared.name] = column.to_numpy("float64", na_value=np.nan)
        elif column.dtype.kind == "M":
            feed[declared.name] = column.to_numpy("datetime64[us]").view("int64")
        else:
            feed[declared.name] = column.to_numpy("int64", na_value=-(2**63))
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feed), strict=True))


@pytest.fixture
def export(tmp_path):
    def export(predictor):
        predictor.to_onnx(tmp_path / "model.onnx")
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        return start(tmp_path / "model.onnx")

    return export


@pytest.fixture
def awkward(draw_frame):
    """Training rows, which lie on knots and thresholds, and missing, unseen and extreme ones."""
    frame = pd.concat([draw_frame(200), draw_frame(40, seed=1)], ignore_index=True)
    frame.loc[200:204, "town"] = "Atlantis"
    frame.loc[203:208, "plan"] = None
    frame.loc[207:211, "rooms"] = [np.nan, -1e300, 1e300, 2.5, 0]
    frame.loc[212, "sold"] = pd.Timestamp("1931-02-28 23:59:59")
    return frame


def test_every_network_matches(variant, embedding, draw_predictor, export, awkward):
    predictor = draw_predictor("regression", [(variant, embedding)])
    outputs = run(export(predictor), awkward)
    assert_allclose(outputs["prediction"], predictor.predict(awkward), atol=1e-4, rtol=0)


@pytest.mark.parametrize("n_rows", [1, 240])
def test_every_task_matches_as_a_bag(task, n_rows, bag, draw_predictor, export, awkward):
    predictor, rows = draw_predictor(task, bag), awkward[:n_rows]
    session = export(predictor)
    outputs, properties = run(session, rows), session.get_modelmeta().custom_metadata_map
    if predictor.target.task == "classification":
        assert outputs["label"].tolist() == predictor.predict(rows).tolist()
        assert_allclose(outputs["probabilities"], predictor.predict_proba(rows), atol=1e-5)
        assert json.loads(properties["classes"]) == predictor.target.classes.tolist()
    else:
        expected = predictor.predict(rows)
        assert_allclose(outputs["prediction"], expected, atol=1e-4, rtol=0, strict=True)
        assert tuple(json.loads(properties.get("quantiles", "[]"))) == predictor.quantiles


@pytest.mark.parametrize("kept", [(), ("curves",), ("lookups",), ("flags", "levels")])
def test_encoders_with_only_some_inputs(
    kept, variant, draw_predictor, draw_network, export, awkward
):
    predictor = draw_predictor("regression")
    part = predictor.parts[0]
    encoder = Encoder(tuple(each for each in part.encoder.features if each.name in kept))
    sizes = encoder.n_numeric, encoder.cardinalities, 1
    network = draw_network(np.random.default_rng(0), *sizes, variant)
    predictor = replace(predictor, parts=[replace(part, encoder=encoder, network=network)])
    outputs = run(export(predictor), awkward)
    assert_allclose(outputs["prediction"], predictor.predict(awkward), atol=1e-4, rtol=0)


def test_wide_categories_match(variant, draw_predictor, export):
    X = pd.DataFrame(np.random.default_rng(0).choice([f"c{i}" for i in range(60)], (900, 2)))
    X.columns = ["a", "b"]
    predictor = draw_predictor("regression", [(variant, "none")], X)
    X[:20] = "unseen"
    outputs = run(export(predictor), X)
    assert_allclose(outputs["prediction"], predictor.predict(X), atol=1e-4, rtol=0)


@pytest.mark.parametrize("labels", [[False, True], [1.0, 2.0], np.uint8([1, 2]), ["é", "b"]])
def test_labels_keep_their_type(labels, draw_predictor, export, awkward):
    predictor = draw_predictor("binary", y=np.tile(labels, 100))
    exported, expected = run(export(predictor), awkward)["label"], predictor.predict(awkward)
    assert list(map(repr, exported.tolist())) == list(map(repr, expected.tolist()))


@pytest.mark.parametrize(
    "labels",
    [[Decimal("1.50"), Decimal(2)], [date(2024, 1, 5), date(2024, 1, 6)], ["hid", "hId"]],
)
@pytest.mark.filterwarnings("ignore:.*spelt alike")
def test_other_labels_come_as_their_text(labels, draw_predictor, export, awkward):
    predictor = draw_predictor("binary", y=labels * 100)
    exported = run(export(predictor), awkward)["label"]
    assert exported.tolist() == list(map(str, predictor.predict(awkward)))


def test_columns_keep_any_name_and_ignored_ones_are_left_out(draw_frame, draw_predictor, export):
    frame = draw_frame(200)
    frame.columns = ["label", "constant_1", "Add_2", "a b/ç", "rows", "probabilities"]
    predictor = draw_predictor("binary", X=frame.assign(same=1))
    session = export(predictor)
    assert [declared.name for declared in session.get_inputs()] == list(frame)
    assert_allclose(
        run(session, frame)["probabilities_"], predictor.predict_proba(frame), atol=1e-5
    )


def test_a_model_without_inputs_is_refused(draw_predictor, tmp_path):
    with pytest.raises(ValueError, match="at least one input"):
        draw_predictor("binary", X=np.ones((200, 2))).to_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def read_both_ways(training, new, **options):
    schema, _ = infer_schema(pd.DataFrame({"x": training}), **options)
    g = Graph(["x"])
    typed = add_inputs(g, schema)
    values = [*typed["numbers"], *typed["codes"]]
    g.output("typed", g.stack([g.cast(v, np.float64) for v in values]), np.float64, len(values))
    frame = pd.DataFrame({"x": new})
    table = schema.read(frame, warn=False)
    exported = run(start(g.model.SerializeToString()), frame)["typed"]
    return exported, np.hstack([table.numbers, table.codes])


WIDE = "東京\u3000\uff21\uff11"
SENTENCE = "one two three four five six seven eight nine ten"
LEVELS = ["New York", " padded ", "ÉCOLE", "Нижний Новгород", WIDE, "3", "1.5", "007", SENTENCE]


@pytest.mark.parametrize("training", [LEVELS, [*LEVELS, None, "unknown"]])
@pytest.mark.parametrize(
    "new",
    [
        LEVELS,
        ["  NEW   york ", "new", "newyork", "new york city", "padded", "pad ded", SENTENCE + " "],
        ["école", "École", "E\u0301cole", "нижний Новгород", "НИЖНИЙ НОВГОРОД", SENTENCE + " x"],
        ["3.0", "3.00", "30", "1.50", "7", "N/A", "Not Available", "unknown", "?", "TRUE", " "],
        [""],
    ],
)
def test_categories_are_read_as_predict_reads_them(training, new):
    assert_array_equal(*read_both_ways(training * 5, new, categorical_features=["x"]))


@pytest.mark.parametrize(
    "training, new, n_unseen",
    [
        (["AA", "Aa", "aa", "Bb"], ["AA", " Aa ", "aa", "BB", "aA"], 1),
        (["İstanbul", "Straße", "ǅ"], ["İstanbul", " İSTANBUL", "I\u0307stanbul", "STRAßE"], 0),
        (["3.1", "3.10", "3.2"], ["3.1", "3.10", "3.20", "3.100"], 1),
        (["02134", "10001"], ["2134", "2134.0", " 010001", "213", "1e400", "9" * 30], 3),
        (["yes", "no"], ["1", "0", "True", "FALSE", "1.0", "2"], 1),
        (np.float32([0.1, 1 / 3, 2]), ["0.1", "0.3333333333333333", "0.33333334", "2", "0.2"], 1),
        (["NA", "EU", None], ["NA", "", "N/A", "eu", "na"], 0),
        (["NA", "EU"], ["NA", ""], 1),
        (pd.to_datetime(["2024-01-05", "2024-02-06"]), ["2024-01-05", "2024-02-06 00:00:00"], 0),
        (["a\xa0b", "c\td"], ["a\xa0b", "A b", "c\td"], 0),
    ],
)
def test_levels_are_matched_as_predict_matches_them(training, new, n_unseen):
    exported, expected = read_both_ways(training, new, categorical_features=["x"])
    assert_array_equal(exported, expected)
    assert np.count_nonzero(expected[:, 0] < 0) == n_unseen


def test_dates_are_read_as_predict_reads_them():
    rng = np.random.default_rng(0)
    moments = rng.integers(-(10**16), 8 * 10**15, 2000).astype("datetime64[us]")
    moments[:3] = ["NaT", "2000-02-29", "1969-12-31T23:59:59"]
    exported, expected = read_both_ways(moments, moments)
    assert expected.shape[1] > 2
    assert_allclose(exported, expected, rtol=1e-14)


def test_long_integers_stay_exact():
    training = 2**62 + np.arange(200) % 50
    exported, expected = read_both_ways(training, pd.array([2**62 + 1, 2**62 + 2, None], "Int64"))
    assert expected[1] - expected[0] == 1
    assert_array_equal(exported, expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "settings, n_targets",
    [
        ({"n_bags": 2}, 1),
        ({}, 2),
        ({"loss": "quantile:0.1,0.9"}, 1),
        ({"loss": "poisson", "exposure": "rooms"}, 1),
    ],
)
def test_intervals_and_the_unseen_flag_on_request(settings, n_targets, draw_frame, tmp_path):
    X, new = draw_frame(1500), draw_frame(200, seed=1)
    noise = np.random.default_rng(1).exponential(np.where(X.plan == "pro", 9, 1), (2, len(X)))
    small = {"k": 3, "d_block": 8, "max_epochs": 2, "n_bags": 1, "random_state": 0}
    model = TabMRegressor(**small | settings).fit(X, noise.T if n_targets > 1 else noise[0])
    assert len(model.predictor_.calibration.noise[0].leaves)
    new.loc[:2, "town"] = "Atlantis"
    model.to_onnx(tmp_path / "model.onnx", coverage=0.8, unseen=True)
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    outputs = run(start(tmp_path / "model.onnx"), new)
    bounds = np.stack([outputs["lower"], outputs["upper"]], axis=-1)
    assert_allclose(bounds, model.predict_interval(new, 0.8), atol=1e-3)
    assert np.flatnonzero(outputs["unseen"]).tolist() == [0, 1, 2]


def test_sets_on_request(draw_predictor, draw_frame, draw_target, tmp_path):
    X = draw_frame(200)[["size", "rooms"]]
    predictor = draw_predictor("multiclass", X=X).calibrated(X[:99], draw_target("multiclass", 99))
    predictor.to_onnx(tmp_path / "model.onnx", coverage=0.6, unseen=True)
    outputs = run(start(tmp_path / "model.onnx"), X[99:])
    assert_array_equal(outputs["set"], predictor.predict_set(X[99:], 0.6))
    assert not outputs["unseen"].any()
