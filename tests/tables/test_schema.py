import json
import pickle
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from tabmkit.io import names
from tabmkit.io.frames import count_rows
from tabmkit.tables import UNSEEN, Schema, infer_schema
from tabmkit.tables.leaks import hash_rows
from tabmkit.threads import using_threads

N = 30


def assert_same(table, expected):
    assert_array_equal(table.numbers, expected.numbers)
    assert_array_equal(table.codes, expected.codes)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=N),
            "count": rng.integers(0, 9, N).astype(float),
            "flag": rng.random(N) < 0.5,
            "city": rng.choice(["Oslo", "Zürich", "Lima"], N).astype(object),
            "day": pd.date_range("2020-01-01", periods=N, freq="401h"),
        }
    )
    frame.loc[3, ["size", "count", "city", "day"]] = None
    return frame


FORMS = {
    "nullable": lambda f: f.convert_dtypes(),
    "arrow-backed": lambda f: f.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda f: f.astype(object),
    "text": lambda f: f.astype(str).where(f.notna()),
    "categorical": lambda f: f.astype({"city": "category"}),
    "sparse column": lambda f: f.astype({"count": pd.SparseDtype(float)}),
    "zoned": lambda f: f.assign(day=f.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "arrow": pa.Table.from_pandas,
    "arrow in chunks": lambda f: pa.concat_tables([pa.table(f)[:7], pa.table(f)[7:]]),
    "polars": pl.from_pandas,
    "polars categorical": lambda f: pl.from_pandas(f).cast({"city": pl.Categorical}),
    "polars lazy": lambda f: pl.from_pandas(f).lazy(),
    "records": lambda f: f.to_dict("records"),
    "columns": lambda f: f.to_dict("list"),
    "array": lambda f: f.to_numpy(),
    "lists": lambda f: f.to_numpy().tolist(),
}


@pytest.mark.filterwarnings("ignore:.*time zone")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_reads_as_the_plain_one(frame, form):
    schema, expected = infer_schema(frame)
    other = FORMS[form](frame)
    assert count_rows(other) == N
    assert_same(infer_schema(other)[1], expected)
    assert_same(schema.read(other), expected)


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array, sparse.dok_array])
def test_sparse_reads_as_dense(kind):
    dense = np.random.default_rng(0).poisson(0.5, (N, 40)).astype(float)
    assert_array_equal(infer_schema(kind(dense))[1].numbers, dense)
    assert_array_equal(infer_schema(dense)[1].numbers, dense)


def test_a_masked_cell_is_missing():
    masked = np.ma.masked_equal([[1.0], [-999.0], [3.0]], -999.0)
    assert_array_equal(infer_schema(masked)[1].numbers[:, 0], [1, np.nan, 3])


def test_a_row_reads_the_same_alone(frame):
    schema, table = infer_schema(frame)
    for row in range(5):
        expected = table.take(slice(row, row + 1))
        assert_same(schema.read(frame.iloc[[row]]), expected)
        assert_same(schema.read(frame.iloc[row].to_dict()), expected)
        assert_same(schema.read(pa.table(frame)[row : row + 1]), expected)


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, pd.NaT, "", "n/a"])
@pytest.mark.parametrize("n_rows", [1, 10])
def test_any_gap_is_missing_in_any_column(frame, gap, n_rows):
    schema, _ = infer_schema(frame.dropna())
    table = schema.read(pd.DataFrame({name: [gap] * n_rows for name in frame}))
    assert np.isnan(table.numbers).all()
    assert (table.codes == UNSEEN).all()


def test_columns_are_matched_by_name(frame):
    frame.columns = [0, 1.5, "a [b]", "Home City", "x,y"]
    schema, expected = infer_schema(frame)
    other = frame.iloc[:, ::-1].rename(columns={0: "0", "Home City": " home  city"})
    assert_same(schema.read(other.assign(extra=[[1]] * N)), expected)


def test_names_that_differ_only_in_case_stay_apart():
    schema, _ = infer_schema({"x": [1, 2], "X": [3, 4]})
    assert schema.read({"X": 3, "x": 1}).numbers.tolist() == [[1, 3]]
    with pytest.raises(ValueError, match="'X' is missing"):
        schema.read({"x": 1})


def test_missing_and_duplicated_columns_are_named(frame):
    schema, _ = infer_schema(frame)
    with pytest.raises(ValueError, match=r"'city' is missing.*Did you mean 'citty'"):
        schema.read(frame.rename(columns={"city": "citty"}))
    doubled = pd.concat([frame, frame[["size"]]], axis=1)
    for read in (infer_schema, schema.read, lambda f: schema.read(f[:1])):
        with pytest.raises(ValueError, match="'size' appears 2 times"):
            read(doubled)


def test_an_ignored_column_is_not_needed():
    schema, _ = infer_schema({"same": [1, 1], "x": [1, 2]})
    assert schema.read({"x": 2}).numbers.tolist() == [[2]]


@pytest.mark.parametrize(
    "form",
    [
        np.array,
        list,
        lambda values: np.array(values, np.uint64),
        lambda values: [str(value) for value in values],
        lambda values: pa.array([str(value) for value in values]),
        lambda values: pd.array([*values, None], "Int64"),
    ],
)
def test_huge_integers_stay_apart(form):
    values = [2**60 + step for step in range(5)]
    schema, table = infer_schema({"n": form(values)})
    assert np.diff(table.numbers[:5, 0]).tolist() == [1, 1, 1, 1]
    assert schema.read({"n": values[3]}).numbers[0, 0] == table.numbers[3, 0]


def test_nanoseconds_stay_apart():
    stamps = pd.DataFrame({"t": pd.to_datetime(1_700_000_000 * 10**9 + np.arange(12))})
    schema, table = infer_schema(stamps)
    assert (np.diff(table.numbers[:, 0]) > 0).all()
    assert_same(schema.read(stamps[5:6]), table.take(slice(5, 6)))


def test_infinity_is_extreme_and_leaves_the_callers_array_alone():
    X = np.array([[1.0], [np.inf], [-np.inf]], order="F")
    with pytest.warns(UserWarning, match="Infinity in column 'x0'"):
        schema, table = infer_schema(X)
    assert table.numbers[:, 0].tolist() == [1, 1e150, -1e150]
    assert np.isinf(X[1:]).all()
    with pytest.warns(UserWarning, match="Infinity"):
        assert schema.read({"x0": np.inf}).numbers[0, 0] == 1e150


def test_cells_mean_what_they_meant_in_training():
    schema, table = infer_schema(
        {
            "code": ["007", "7", "A1"],
            "amount": ["1,234", "2,5", "3"],
            "answer": ["Yes", "No", "No"],
            "day": ["03/04/2025", "25/04/2025", "26/04/2025"],
        }
    )
    record = {"code": "007", "amount": "1,234", "answer": "Yes", "day": "03/04/2025"}
    assert_same(schema.read(record), table.take(slice(1)))
    assert table.numbers[:2, :2].tolist() == [[1.234, 0], [2.5, 22]]
    assert len(set(table.codes[:, 0])) == 3


@pytest.mark.parametrize(
    "level, cell",
    [("007", 7), ("Yes", True), ("5%", 0.05), ("25/04/2025", pd.Timestamp("2025-04-25"))],
)
def test_a_level_that_another_reader_converted_is_still_found(level, cell):
    schema, table = infer_schema({"c": [level, "other", "more"]})
    assert schema.read({"c": cell}).codes[0, 0] == table.codes[0, 0]


@pytest.mark.parametrize(
    "name, cell", [("size", "large"), ("size", b"x"), ("day", "soon"), ("day", 45000)]
)
def test_an_unreadable_cell_is_named(frame, name, cell):
    schema, _ = infer_schema(frame)
    frame = frame.astype(object)
    frame.loc[6, name] = cell
    with pytest.raises(ValueError, match=f"'{name}' holds {cell!r} in data row 7.*leave it empty"):
        schema.read(frame)


@pytest.mark.filterwarnings("error")
def test_a_column_suddenly_missing_or_unseen_is_reported(frame):
    schema, _ = infer_schema(frame)
    schema.read(frame)
    schema.read(frame.assign(size=None), warn=False)
    with pytest.warns(UserWarning, match="column 'size' are missing"):
        schema.read(frame.assign(size=None))
    with pytest.warns(UserWarning, match="column 'city' are unseen"):
        schema.read(frame.assign(city="Rome"))


@pytest.mark.parametrize("form", [lambda d: d, lambda d: d.astype(str), lambda d: d.astype(object)])
@pytest.mark.parametrize("n_rows", [1, N])
def test_a_zone_that_comes_or_goes_is_reported(form, n_rows):
    naive = pd.DataFrame({"t": pd.date_range("2025-01-01", periods=N)})
    zoned = naive.assign(t=naive.t.dt.tz_localize("Europe/Berlin"))
    for trained, new in ((naive, zoned), (zoned, naive)):
        with warnings.catch_warnings(action="error"):
            schema, _ = infer_schema(form(trained))
            schema.read(form(trained)[:n_rows])
        with pytest.warns(UserWarning, match="'t' had (a|no) time zone in training"):
            schema.read(form(new)[:n_rows])


def test_stored_and_pickled_schemas_read_alike(frame):
    schema, expected = infer_schema(frame)
    stored, arrays = schema.to_stored()
    for copy in (
        Schema.from_stored(json.loads(json.dumps(stored)), arrays),
        pickle.loads(pickle.dumps(schema)),
    ):
        assert copy == schema
        assert_same(copy.read(frame), expected)


@pytest.mark.parametrize(
    "X, message",
    [
        (np.ones(3), "Reshape your data"),
        (np.ones((0, 3)), r"0 sample\(s\)"),
        (np.ones((3, 0)), r"0 feature\(s\) \(shape=\(3, 0\)\) while a minimum of 1 is required."),
        (np.ones((3, 1), complex), "Complex data not supported"),
        ([[1, 2], [3]], "Row 1 has 1 values"),
        ("train.csv", "read_table"),
        (pd.DataFrame({"tags": [["a"], ["b"]]}), r"'tags' holds \['a'\]"),
        (pa.table({"tags": [["a"], ["b"]]}), "'tags' holds values of type list"),
        (np.ones((1, names.MAX_COLUMNS + 1)), "the limit is 100,000"),
        ({"c": ["x" * (names.MAX_CELL_LENGTH + 1)]}, "'c' holds a cell of 1,000,001"),
        (pa.table({"c": ["x" * (names.MAX_CELL_LENGTH + 1)]}), "'c' holds a cell of 1,000,001"),
    ],
)
def test_what_is_not_a_usable_table_is_refused(X, message):
    with pytest.raises(ValueError, match=message):
        infer_schema(X)


def test_an_array_needs_the_columns_of_training():
    schema, _ = infer_schema(np.eye(3))
    with pytest.raises(ValueError, match=r"X has 2 features, but \w+ is expecting 3 features"):
        schema.read(np.eye(2))


def test_predicting_from_a_file_imports_no_heavy_library(tmp_path):
    (tmp_path / "in.csv").write_text('id;x;day\n"a";1,5;25/04/2025\n;;\nb;2,5;26/04/2025\n')
    script = """
import sys
from tabmkit.tables import infer_schema
assert "pyarrow" not in sys.modules
from tabmkit.io.files.reading import read_batches
from tabmkit.io.files.writing import write_batches
for batch in read_batches("in.csv"):
    numbers = infer_schema(batch)[0].read(batch).numbers
    write_batches([{"id": batch["id"], "x": numbers[:, 0]}])
assert not {"pandas", "scipy", "sklearn", "torch"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout == b"id,x\na,1.5\nb,2.5\n"


@pytest.mark.parametrize("as_array", [False, True])
def test_a_large_table_reads_alike_on_any_number_of_threads(as_array, monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda only_physical_cores=False: 3)
    X = np.random.default_rng(0).normal(size=(70_000, 20)).astype(np.float32)
    X[-1, 17] = np.inf
    given = X if as_array else pd.DataFrame(X).assign(job=np.where(X[:, 0] > 0, "a", "b"))
    rows, results = np.arange(70_000)[::-3], []
    for n_jobs in (1, 3):
        with using_threads(n_jobs), pytest.warns(UserWarning, match="Infinity in column 'x?17'"):
            schema, table = infer_schema(given)
            results.append((schema, schema.fences.tolist(), hash_rows(table, X[:, 0]).tolist()))
            assert np.array_equal(table.numbers[:-1], X[:-1])
            assert np.array_equal(table.take(rows).numbers, table.numbers[rows])
    assert results[0] == results[1]


def test_the_fences_of_a_long_column_lie_beyond_its_exact_ends():
    x = np.random.default_rng(0).uniform(1, 2, 100_000)
    x[1:12], x[21:32] = 1000, 0.001  # so few that a sample has under half of them
    ((low, high, least),) = infer_schema(x[:, None])[0].fences
    assert (low, high, least) == pytest.approx((0.001 - 2.4, 1000 + 2.4, 0.0005), abs=0.05)
    assert least == 0.0005
