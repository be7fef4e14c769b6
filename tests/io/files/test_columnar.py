import subprocess
import sys
import uuid
from datetime import datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from pyarrow import feather

from tabmkit.io.files.reading import TableFiles, read_batches, read_table
from tabmkit.io.files.writing import write_batches
from tabmkit.io.frames import as_cells
from tabmkit.tables import infer_schema
from tabmkit.tables.labelled import Roles, read_labelled

PANDAS_TYPES = pd.DataFrame(
    {
        "month": pd.PeriodIndex(["2024-01", None, "2024-05"], freq="M"),
        "week": pd.period_range("2024-01-01", periods=3, freq="W"),
        "span": pd.interval_range(0, 3),
    }
)


def assert_read_alike(frame, *others):
    schema, expected = infer_schema(frame)
    assert len(schema.used) == frame.shape[1]
    for other in others:
        for table in (schema.read(other), infer_schema(other)[1]):
            assert_array_equal(table.numbers, expected.numbers)
            assert_array_equal(table.codes, expected.codes)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_periods_and_intervals_are_read_as_in_pandas(tmp_path, suffix):
    frame, path = PANDAS_TYPES, tmp_path / f"t.{suffix}"
    getattr(frame, f"to_{suffix}")(path)
    assert_read_alike(frame, read_table(path), next(read_batches(path)), pa.table(frame))
    # Only in a new process has pandas not yet taught Arrow its types.
    copy = (
        "import sys; from tabmkit.io.files.reading import *; "
        "from tabmkit.io.files.writing import *; batch = next(read_batches(sys.argv[1])); "
        "write_batches([dict(zip(batch.column_names, batch.columns))])"
    )
    written = subprocess.check_output([sys.executable, "-c", copy, path], text=True)
    assert written == frame.to_csv(index=False, lineterminator="\n")


def test_categories_of_intervals_keep_their_names_in_arrow():
    frame = pd.DataFrame({"band": pd.cut([1, 5, 9], [0, 4, 10])})
    assert_read_alike(frame, pa.table(frame))


def test_other_arrow_types(tmp_path):
    ids = [uuid.UUID(int=n) for n in (1, 2, 1)]
    frame = pd.DataFrame({"id": list(map(str, ids)), "flag": [True, False, True], "j": [*"aba"]})
    table = pa.table(
        {
            "id": pa.array([each.bytes for each in ids], pa.uuid()),
            "flag": pa.array([1, 0, 2], pa.int8()).cast(pa.bool8()),
            "j": pa.array([*"aba"], pa.json_()),
        }
    )
    with pa.ipc.new_file(tmp_path / "t.arrow", table.schema) as writer:
        writer.write(table)
    runs = table.set_column(2, "j", pa.compute.run_end_encode(pa.array([*"aba"])))
    assert_read_alike(frame, table, runs, read_table(tmp_path / "t.arrow"))


def test_polars_objects_are_their_values():
    words = ["red", "blue", None, "red"]
    frame = pl.DataFrame({"c": pl.Series(words, dtype=pl.Object), "n": [1, 2, 3, 4]})
    assert_read_alike(pd.DataFrame({"c": words, "n": [1, 2, 3, 4]}), frame, frame.lazy())
    assert as_cells("y", frame["c"]).values == words[:3]


def test_timestamps_beyond_the_range_of_nanoseconds(tmp_path):
    days = [datetime(9999, 12, 31), datetime(1, 1, 1), datetime(2024, 1, 1, 0, 0, 0, 5)]
    spark = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pq.write_table(pa.table({"t": days}), tmp_path / "1.parquet", **spark)
    pq.write_table(pa.table({"t": pa.array([1001], pa.timestamp("ns"))}), tmp_path / "2.parquet")
    assert next(read_batches(tmp_path))["t"].to_pylist() == days
    assert read_table(tmp_path).t.tolist() == [*days, datetime(1970, 1, 1, 0, 0, 0, 1)]
    assert_read_alike(pd.DataFrame({"t": days}), read_table(tmp_path / "1.parquet"))


def test_a_year_that_python_lacks_is_written(capsys):
    write_batches([{"t": pa.array([300_000_000_000], pa.timestamp("s"))}])
    assert capsys.readouterr().out == "t\n11476-08-15 05:20:00\n"


@pytest.mark.parametrize("name", ["t.arrow", "t.arrows", "t.feather", "unnamed"])
def test_an_arrow_stream(tmp_path, name):
    table = pa.table({"x": [1, 2, 3], "c": pa.array([*"aba"]).dictionary_encode()})
    with pa.ipc.new_stream(tmp_path / name, table.schema) as writer:
        writer.write_table(table, max_chunksize=2)
    assert read_table(tmp_path / name).to_dict("list") == table.to_pydict()
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-20])
    with pytest.raises(ValueError, match="not a readable"):
        read_table(tmp_path / name)


def test_a_named_range_is_a_column(tmp_path):
    frame = pd.DataFrame({"a": range(600)}, index=pd.RangeIndex(1000, 2200, 2, name="id"))
    feather.write_feather(pa.Table.from_pandas(frame), tmp_path / "t.feather", chunksize=250)
    frame.to_parquet(tmp_path / "t.parquet")
    for name in ("t.feather", "t.parquet"):
        assert read_table(tmp_path / name).id.tolist() == frame.index.tolist()


def test_integers_that_another_file_would_round_are_refused_by_name(tmp_path):
    for at, keys in enumerate([[2**60 + 1], [0.5]]):
        pd.DataFrame({"x": 1, "key": keys}).to_parquet(tmp_path / f"{at}.parquet")
    with pytest.raises(ValueError, match="Column 'key' has different types"):
        read_table(tmp_path)


@pytest.mark.filterwarnings("error")
@pytest.mark.skipif(pa.__version__.startswith("19."), reason="it cannot store such columns")
def test_bins_with_gaps_in_feather_can_be_learnt_and_copied(tmp_path):
    frame = pd.DataFrame({"band": pd.cut([float("nan"), 1, 5, 9] * 5, [0, 4, 10]), "x": range(20)})
    frame["month"] = pd.Categorical(pd.period_range("2024-01", periods=4, freq="M").repeat(5))
    feather.write_feather(frame, path := tmp_path / "t.feather", chunksize=8)
    pd.testing.assert_frame_equal(read_table(path), frame)
    assert_read_alike(frame, pa.concat_tables(read_batches(path)))
    rows = read_labelled(
        TableFiles(path, None, None, None), Roles(["band"], [], [], []), "classification", True
    )
    assert rows.y.tolist()[1:4] == frame.band.tolist()[1:4]
    for name in ("out.csv", "out.parquet", "out.xlsx"):
        write_batches(
            ({"band": b["band"], "x": b["x"]} for b in read_batches(path)), tmp_path / name
        )
        assert read_table(tmp_path / name).band.fillna("").tolist()[:3] == ["", "(0, 4]", "(4, 10]"]
