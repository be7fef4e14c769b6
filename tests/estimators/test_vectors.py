"""Columns whose cells are lists of numbers."""

import json

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tabmkit import Predictor, TabMRegressor, read_table

SMALL = {"preset": "fast", "k": 2, "d_block": 32, "max_epochs": 8, "n_jobs": 1, "random_state": 0}
LENGTH = 60
MIXING = np.random.default_rng(0).normal(size=(LENGTH, LENGTH)) * 0.9 ** np.arange(LENGTH)[:, None]


def draw(n_rows, seed):
    """The target depends on a strong direction, not in a line, and on faint ones."""
    rng = np.random.default_rng(seed)
    hidden, size = rng.normal(size=(n_rows, LENGTH)), rng.normal(size=n_rows)
    vectors = list((hidden @ MIXING).astype(np.float32).astype(float))
    vectors[::10] = [None] * len(vectors[::10])
    effect = np.where(np.arange(n_rows) % 10, np.abs(hidden[:, 0]) + hidden[:, 25], 3)
    return pd.DataFrame({"vector": vectors, "size": size}), effect + size + rng.normal(
        0, 0.2, n_rows
    )


X, Y = draw(1500, 1)
NEW, Y_NEW = draw(300, 2)


def error(model):
    return np.sqrt(np.mean((model.predict(NEW) - Y_NEW) ** 2))


def as_lists(frame):
    return frame.assign(vector=[cell if cell is None else cell.tolist() for cell in frame.vector])


@pytest.fixture(scope="module")
def model():
    return TabMRegressor(**SMALL).fit(X, Y)


def test_a_vector_is_learnt_as_one_column(model):
    assert error(model) < 0.55
    assert [column["kind"] for column in model.columns_] == ["vector", "number"]
    why = model.explain(NEW[:20])
    assert_allclose(why.values.sum(1) + why.base_values, model.predict(NEW[:20]), atol=1e-3)
    assert why.values.shape == (20, 2) and model.feature_importances_.argmax() == 0
    assert model.drift(NEW.assign(vector=None)).index[0] == "vector"


def test_every_container_and_file_gives_the_same(model, tmp_path):
    expected, lists = model.predict(NEW), as_lists(NEW)
    arrow = pa.Table.from_pandas(lists)
    lists.to_parquet(tmp_path / "a.parquet")
    lists.to_csv(tmp_path / "a.csv", index=False)
    lines = (json.dumps(record) for record in lists.to_dict("records"))
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    fixed = pl.from_arrow(arrow).cast({"vector": pl.Array(pl.Float32, LENGTH)})
    files = [read_table(path) for path in sorted(tmp_path.iterdir())]
    for table in lists, arrow, pl.from_arrow(arrow), fixed, lists.to_dict("list"), *files:
        assert_allclose(model.predict(table), expected, atol=1e-5)
        assert (
            TabMRegressor(**SMALL | {"max_epochs": 1}).fit(table, Y_NEW).columns_ == model.columns_
        )
    assert_array_equal(model.predict(arrow[7:]), model.predict(NEW[7:]))


def test_the_file_a_record_and_onnx_agree(model, tmp_path):
    expected = model.predict(NEW)
    model.save(tmp_path / "m.tabm")
    loaded = Predictor.load(tmp_path / "m.tabm")
    records = as_lists(NEW[:12]).to_dict("records")
    assert_allclose([loaded.predict(record)[0] for record in records], expected[:12], atol=1e-4)
    loaded.to_onnx(tmp_path / "m.onnx", coverage=0.9)
    matrix = np.array([np.full(LENGTH, np.nan) if v is None else v for v in NEW.vector], "f4")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    prediction, lower, _ = session.run(None, {"vector": matrix, "size": NEW["size"].to_numpy()})
    assert_allclose(prediction, expected, atol=1e-3)
    assert_allclose(lower, model.predict_interval(NEW)[:, 0], atol=1e-2)


def test_a_record_of_a_single_vector_is_one_row():
    model = TabMRegressor(**SMALL | {"max_epochs": 1}).fit(X[["vector"]], Y)
    cells = as_lists(X[1:4]).vector.tolist()
    assert_allclose(model.predict({"vector": cells[0]}), model.predict({"vector": cells})[:1], 1e-4)


@pytest.mark.parametrize(
    "cell, message",
    [([1.0, 2.0], "length 2 in data row 4"), ("[1, 2]", "data row 4"), ("word", "data row 4")],
)
def test_a_wrong_cell_names_its_row(cell, message, model):
    cells = as_lists(NEW).vector.tolist()
    cells = list(map(json.dumps, cells)) if isinstance(cell, str) else cells
    wrong = NEW.assign(vector=[*cells[:3], cell, *cells[4:]])
    for act in model.predict, lambda table: TabMRegressor(**SMALL).fit(table, Y_NEW):
        with pytest.raises(ValueError, match=message):
            act(wrong)


def test_it_streams_and_updates(model, monkeypatch, tmp_path):
    monkeypatch.setattr("tabmkit.tables.sampling.MOST_ROWS", 800)
    as_lists(X).assign(y=Y).to_parquet(tmp_path / "a.parquet")
    streamed = TabMRegressor(**SMALL).fit_files(tmp_path / "a.parquet", "y", stream=True)
    assert error(streamed) < 1.2 * error(model)
    for n_rows in 5, 500:
        assert error(model.update(*draw(n_rows, 3))) < 1.1 * error(model)


def test_one_far_vector_cannot_be_read_back():
    canary = 1000 * np.random.default_rng(5).normal(size=LENGTH)
    planted = X.assign(vector=[canary, *X.vector[1:]])
    model = TabMRegressor(**SMALL | {"max_epochs": 1}).fit(planted, Y)
    (stored,) = model.predictor_.parts[0].encoder.blocks["projections"]
    directions = np.column_stack([stored.mean, stored.matrix])
    cosines = canary @ directions / np.linalg.norm(canary) / np.linalg.norm(directions, axis=0)
    assert np.abs(cosines).max() < 0.6
