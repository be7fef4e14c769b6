import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from threadpoolctl import threadpool_info, threadpool_limits

from tabmkit.runtime import blocks, ensemble


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 500)
    monkeypatch.setattr(blocks, "MIN_BLOCK_ROWS", 50)
    monkeypatch.setattr(ensemble, "CHUNK_ROWS", 37)


@pytest.mark.parametrize("n_rows", [1, 130])
def test_prediction_is_the_weighted_average_of_members(
    task, n_rows, bag, draw_predictor, draw_frame, plain_forward
):
    predictor, X = draw_predictor(task, bag), draw_frame(n_rows, seed=1)
    table, classes = predictor.schema.read(X), predictor.target.classes
    members = np.hstack(
        [
            plain_forward(p.network, p.encoder.cardinalities, p.encoder.transform(table))
            * p.target_scale
            + p.target_offset
            for p in predictor.parts
        ]
    )
    members = members if classes is None else softmax(members, axis=2)
    members = members[..., 0] if task in ("regression", "quantile") else members
    weights = np.concatenate([part.member_weights for part in predictor.parts])
    average = np.average(members, axis=1, weights=weights)
    variance = np.average((members - average[:, None]) ** 2, axis=1, weights=weights)
    close = {"atol": 1e-4, "rtol": 0, "strict": True}

    assert_allclose(predictor.predict_members(X), members, **close)
    assert_allclose(predictor.predict_spread(X), np.sqrt(variance), **close)
    if classes is None:
        expected = np.sort(average) if task == "quantiles" else average
        assert_allclose(predictor.predict(X), expected, **close)
    else:
        assert_allclose(predictor.predict_proba(X), average, **close)
        assert_array_equal(predictor.predict(X), classes[average.argmax(axis=1)])


def test_records_are_predicted_as_in_a_frame(draw_predictor, draw_frame):
    predictor, X = draw_predictor(), draw_frame(30, seed=1)
    records, expected = X.to_dict("records"), predictor.predict_proba(X)
    assert_allclose(predictor.predict_proba(records), expected, atol=1e-5)
    assert_allclose(np.vstack(list(map(predictor.predict_proba, records))), expected, atol=1e-5)


def test_an_empty_list_of_records_gives_no_predictions(draw_predictor, draw_frame):
    predictor = draw_predictor()
    assert predictor.predict([]).shape == predictor.predict(draw_frame(0)).shape


def test_no_rows_give_no_predictions(draw_predictor, draw_frame):
    assert draw_predictor("multiclass").predict_proba(draw_frame(5)[:0]).shape == (0, 3)


def test_rows_of_a_small_double_array_do_not_affect_each_other(bag, draw_predictor):
    X = np.random.default_rng(0).normal(size=(200, 4))
    predictor = draw_predictor("multiclass", bag, X)
    alone = np.vstack([predictor.predict_proba(row[None]) for row in X[:30]])
    assert_allclose(predictor.predict_proba(X[:30]), alone, atol=1e-13, rtol=0)


@pytest.mark.parametrize("convert", [lambda X: X, pl.from_pandas, pa.Table.from_pandas])
def test_blocks_and_threads_change_nothing(convert, draw_predictor, draw_frame, request):
    X = draw_frame(501, seed=1)
    expected = draw_predictor().predict_members(X)
    request.getfixturevalue("small_blocks")
    X.index = X.index[::-1] / 2
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        assert_allclose(draw_predictor().predict_members(convert(X)), expected, atol=1e-5)
        assert threadpool_info() == before


def test_sparse_input_is_read_in_blocks(draw_predictor, small_blocks):
    X = np.random.default_rng(0).normal(size=(400, 5)).clip(min=0)
    predictor = draw_predictor(X=X)
    assert_allclose(predictor.predict_proba(scipy.sparse.coo_matrix(X)), predictor.predict_proba(X))


def test_an_error_in_a_later_block_names_the_tables_row(draw_predictor, draw_frame, small_blocks):
    X = draw_frame(500).astype({"size": object})
    X.loc[432, "size"] = "large"
    with pytest.raises(ValueError, match=r"'size' holds 'large' in data row 433"):
        draw_predictor().predict(X)


def test_memory_grows_only_by_the_result(draw_predictor, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_CELLS", 40_000)
    X = np.random.default_rng(0).normal(size=(40_000, 20))
    predictor = draw_predictor("regression", X=X[:200])

    def peak(rows):
        tracemalloc.start()
        try:
            with threadpool_limits(1):
                result = predictor.predict(rows)
            return tracemalloc.get_traced_memory()[1] - result.nbytes
        finally:
            tracemalloc.stop()

    assert peak(X) < 1.2 * peak(X[:4000])


def test_threads_can_share_a_predictor(bag, draw_predictor, draw_frame, small_blocks):
    frames = [draw_frame(n_rows, seed) for seed, n_rows in enumerate([1, 3, 90, 200] * 4)]
    expected = list(map(draw_predictor(networks=bag).predict_proba, frames))
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        shared = list(pool.map(draw_predictor(networks=bag).predict_proba, frames))
        assert threadpool_info() == before
    assert_allclose(np.vstack(shared), np.vstack(expected), atol=1e-6)


def test_a_pickle_holds_no_derived_weights(draw_predictor, draw_frame):
    predictor, X = draw_predictor(), draw_frame(3)
    expected = predictor.predict_proba(X)
    pickled = pickle.dumps(predictor)
    assert b"Kernel" not in pickled
    assert_array_equal(pickle.loads(pickled).predict_proba(X), expected)


def test_a_method_of_the_other_task_names_the_right_one(draw_predictor, draw_frame):
    with pytest.raises(ValueError, match=r"regression model\. Use predict\."):
        draw_predictor("regression").predict_proba(draw_frame(1))
    with pytest.raises(ValueError, match="Use predict_set"):
        draw_predictor("binary").predict_interval(draw_frame(1))


def test_loading_and_predicting_import_nothing_heavy(draw_predictor, tmp_path):
    draw_predictor().save(tmp_path / "model.tabm")
    program = (
        "import sys; from tabmkit import Predictor\n"
        "record = dict(size=1, rooms=2, offset=None, town='Oslo', plan='pro', sold='2021-03-04')\n"
        "Predictor.load('model.tabm').predict(record)\n"
        "print({'torch', 'sklearn', 'scipy', 'pandas', 'onnx'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True)
    assert printed.strip() == "set()"
