import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from tabmkit.tables import Target, infer_schema, infer_target, infer_task, warn_of_leaks


def restored(target):
    stored, arrays = target.to_stored()
    return Target.from_stored(json.loads(json.dumps(stored)), arrays)


@pytest.mark.parametrize(
    "y, classes",
    [
        (["b", "a", "b"], np.array(["a", "b"], object)),
        (np.array(["b", "a", "b"]), np.array(["a", "b"])),
        ([True, False, True], np.array([False, True])),
        (pd.Series([True, False, True], dtype="boolean"), np.array([False, True])),
        (np.array([10, -1, 10], np.int8), np.array([-1, 10], np.int8)),
        (np.array([2.0, 1.0, 2.0]), np.array([1.0, 2.0])),
        (np.array([[2], [1], [2]]), np.array([1, 2])),
        (pd.Categorical(["b", "a", "b"], ["never", "b", "a"]), np.array(["a", "b"], object)),
        (pl.Series(["None", "NA", "None"]), np.array(["NA", "None"], object)),
        (pa.array(["7", "007", "7"]), np.array(["007", "7"], object)),
        (["a", "A", "a"], np.array(["A", "a"], object)),
        (np.array([5, 0, 5], "M8[D]").astype("M8[ns]"), np.array([0, 5], "M8[D]").astype("M8[ns]")),
        (["x", 1, "x"], np.array([1, "x"], object)),
    ],
)
def test_labels_come_back_as_given(y, classes):
    target, encoded = infer_target(y, "classification")
    assert encoded.tolist() == [1, 0, 1]
    for each in (target, restored(target)):
        assert_array_equal(each.classes, classes, strict=True)
        assert each.read(y).tolist() == [1, 0, 1]


def test_spellings_of_one_class_are_merged_with_a_warning():
    with pytest.warns(UserWarning, match="all read as 'Yes'"):
        target, encoded = infer_target(["Yes", "yes ", "Yes", "No"], "classification")
    assert target.classes.tolist() == ["No", "Yes"]
    assert encoded.tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize(
    "trained, given", [([0, 1], ["0", "1.0"]), ([False, True], ["FALSE", "1"]), (["n", "y"], "NY")]
)
def test_labels_from_a_file_match_those_of_training(trained, given):
    assert infer_target(trained, "classification")[0].read(list(given)).tolist() == [0, 1]


def test_an_unknown_label_is_named():
    with pytest.raises(ValueError, match="holds 'c', which is none of the classes"):
        infer_target(["a", "b"], "classification")[0].read(["a", "c"])


@pytest.mark.parametrize(
    "y, task, message",
    [
        (None, "regression", "requires y to be passed, but the target y is None"),
        (pd.Series(["a", None, "b"], name="t"), "classification", "'t' is missing.*data row 2"),
        ([1.0, np.nan], "regression", "is missing"),
        ([1.0, np.inf], "regression", "holds infinity"),
        ([1.0, np.inf], "classification", "holds infinity"),
        (["a", "a"], "classification", "only one class, 'a'"),
        ([0.5, 1.5], "classification", "Unknown label type: continuous"),
        (["1", "high"], "regression", "'high' in data row 2.*use a classifier"),
        (np.eye(2), "classification", "takes one target"),
        (np.arange(10_001), "classification", "the limit is 10,000"),
    ],
)
def test_an_unusable_target_is_refused(y, task, message):
    with pytest.raises(ValueError, match=message):
        infer_target(y, task)


def test_rows_left_out_need_no_label():
    target, encoded = infer_target(["a", None, "b", "c"], "classification", rows=np.array([0, 2]))
    assert target.classes.tolist() == ["a", "b"]
    assert encoded.tolist() == [0, 1]
    with pytest.raises(ValueError, match="data row 3"):
        infer_target([1, 2, None], "regression", rows=np.array([1, 2]))


def test_regression_targets_go_by_name_and_keep_their_decimal_mark():
    target, encoded = infer_target(pd.DataFrame({"a": ["1,5", "2"], "b": [3, 4]}), "regression")
    assert encoded.tolist() == [[1.5, 3], [2, 4]]
    assert not target.is_vector
    assert restored(target).read(pa.table({"b": [5], "a": ["1,234"]})).tolist() == [[1.234, 5]]


@pytest.mark.parametrize(
    "y, task",
    [
        (["a", "b"], "classification"),
        ([True, False], "classification"),
        ([0.0, 1.0, 2.0] * 5, "classification"),
        (["01", "02"], "classification"),
        ([0.5, 1.5] * 5, "regression"),
        (["$1.50", "$2.25"], "regression"),
        (list(range(50)) * 5, "regression"),
        (list(range(3, 10)) * 5, "regression"),
        ([120, 450, 300, 900], "regression"),
    ],
)
def test_task(y, task):
    assert infer_task(y) == task


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_only_a_column_that_determines_the_target_is_reported(task):
    rng = np.random.default_rng(0)
    rain = np.sort(rng.exponential(size=2000))
    y = rain > 1 if task == "classification" else 3 * rain
    honest = {
        "humidity": rain + rng.normal(0, 0.3, 2000),
        "flag": rng.random(2000) < 0.5,
        "station": [f"s{n}" for n in rng.integers(0, 1500, 2000)],
    }
    warn_of_leaks(*infer_schema(honest), *infer_target(y, task))
    with pytest.warns(UserWarning, match="Column 'rain' alone nearly determines"):
        warn_of_leaks(*infer_schema(honest | {"rain": rain}), *infer_target(y, task))
