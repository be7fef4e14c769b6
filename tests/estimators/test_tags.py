"""A multilabel target as a list of tags for each row."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import tabmkit
from tabmkit import TabMClassifier
from tabmkit.tables.target import classifier_task, infer_target

QUICK = {"preset": "fast", "max_epochs": 2, "n_jobs": 1, "random_state": 0}
NAMES = ("a, b", "it's", "é")
X = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 3)), columns=["u", "v", "w"])
FLAGS = (X + X.shift(1, fill_value=0) > 0).to_numpy()
TAGS = [[name for name, flag in zip(NAMES, row, strict=True) if flag][::-1] for row in FLAGS]


@pytest.mark.parametrize(
    "y",
    [
        TAGS,
        list(map(set, TAGS)),
        np.array(TAGS, object),
        pd.Series(map(tuple, TAGS), index=range(80, 0, -1)),
        pd.DataFrame({"t": TAGS}),
        pl.Series(TAGS),
        pl.LazyFrame({"t": TAGS}),
        pa.table({"t": TAGS}),
        list(map(json.dumps, TAGS)),
        pd.Series(map(str, TAGS)),
    ],
)
def test_tags_become_indicators(y):
    target, encoded = infer_target(y, classifier_task(y))
    assert target.names == NAMES
    assert np.array_equal(encoded, FLAGS)


@pytest.mark.parametrize(
    ("y", "names"),
    [
        ([["a", "b"], ["b", "c"]], ("a", "b", "c")),
        ([[10, 2], [1]], ("1", "2", "10")),
        ([["yes", "no"], ["no", "yes"]], ("y0", "y1")),
        ([["a"], ["b"]], ("y0",)),
        (["[0, 18]", "[19, 40]"], ("y",)),
    ],
)
def test_tags_are_told_from_rows_and_labels(y, names):
    assert infer_target(y, classifier_task(y))[0].names == names


def test_a_missing_list_is_refused_and_a_new_tag_is_named():
    target = infer_target(TAGS, "multilabel")[0]
    with pytest.raises(ValueError, match=r"missing in data row 2, .* Write \[\]"):
        target.read([["é"], None])
    with pytest.warns(UserWarning, match="left out: 'new'"):
        assert target.read([["é", "new"]]).tolist() == [[0, 0, 1]]


@pytest.mark.parametrize(("suffix", "stream"), [("csv", False), ("parquet", True)])
def test_a_file_of_tags_gives_the_model_of_its_indicators(suffix, stream, tmp_path):
    path = tmp_path / f"t.{suffix}"
    getattr(X.assign(t=TAGS), f"to_{suffix}")(path, index=False)
    TabMClassifier(**QUICK).fit_files(path, "t", stream=stream).save(tmp_path / "model.tabm")
    model = tabmkit.load(tmp_path / "model.tabm")
    assert (model.predictor_.target.columns, model.predictor_.target.names) == (("t",), NAMES)
    assert model.score(X, TAGS) == model.score(X, FLAGS)
    if not stream:
        expected = TabMClassifier(**QUICK).fit(X, FLAGS).predict_proba(X)
        assert model.predict_proba(X) == pytest.approx(expected, abs=1e-5)
