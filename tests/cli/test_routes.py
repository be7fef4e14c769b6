"""One table gives one prediction, and one label, by whichever route it travels."""

from datetime import date, time
from decimal import Decimal

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

from tabmkit import Predictor, TabMClassifier, TabMRegressor, read_table
from tabmkit.io.files.writing import write_batches
from tabmkit.tables import UNSEEN

N = 60
TINY = {"k": 2, "d_block": 16, "n_bags": 1, "max_epochs": 1, "random_state": 0, "verbose": 0}
DAYS = pd.date_range("2023-11-05", periods=9, freq="53D")
MEASURES = {
    "float64": np.linspace(-3, 1e4, 9),
    "float32": np.float32([0.1, 0.7, 1 / 3, 25.5, 1e-4]),
    "integer": pd.array([-5, 0, 950, 8500], "Int64"),
    "boolean": pd.array([True, False], "boolean"),
    "timestamp": DAYS + pd.Timedelta("9h30m"),
    "zoned": DAYS.tz_localize("Asia/Tokyo"),
    "date": DAYS.date,
    "duration": pd.to_timedelta(["1 days 02:03:04", "59min 30s", "-1h", "3 days"]),
    "time": [time(0, 5), time(8, 30), time(17, 45, 10)],
    "decimal": [Decimal("1.50"), Decimal("20.25"), Decimal("-3.00")],
}
LEVELS = {
    "case": ["AA", "Aa", "aa", "bb"],
    "untidy": ["Red", " RED", "red ", "Blue"],
    "version": ["3.1", "3.10", "3.9"],
    "postcode": ["02134", "10001", "00501"],
    "region": ["NA", "EU", "APAC"],
    "town": ["İstanbul", "Zürich", "São Paulo", "東京", "a,b;c"],
    "answer": ["yes", "no"],
    "month": ["2024-01", "2024-02", "2025-01"],
    "dose": np.float32([0.1, 0.2, 1 / 3]),
    "floor": pd.array([1, 2, 2**40], "Int64"),
    "flag": pd.array([True, False], "boolean"),
    "day": DAYS[:3],
    "wait": pd.to_timedelta(["90min", "2 days"]),
}
WRITERS = {
    "comma.csv": lambda X, path: X.to_csv(path, index=False),
    "semicolon.csv": lambda X, path: X.to_csv(path, index=False, sep=";"),
    "t.tsv": lambda X, path: X.to_csv(path, index=False, sep="\t"),
    "t.parquet": lambda X, path: X.to_parquet(path),
    "t.feather": lambda X, path: X.to_feather(path),
    "t.jsonl": lambda X, path: write_batches([as_columns(X)], path),
    "t.xlsx": lambda X, path: write_batches([as_columns(X)], path),
    "t.arff": lambda X, path: path.write_text(as_arff(X), encoding="utf-8"),
}


def as_columns(X):
    table = pa.table(X)
    return dict(zip(table.column_names, table.columns, strict=True))


def as_arff(X):
    rows = ([f"'{cell}'" if pd.notna(cell) else "?" for cell in row] for row in X.to_numpy(object))
    head = ["@relation r", *(f"@attribute {name} string" for name in X), "@data"]
    return "\n".join([*head, *map(",".join, rows)])


def draw_table(rng):
    columns = {}
    for name, values in (MEASURES | LEVELS).items():
        column = pd.Series(values).take(rng.permutation(N) % len(values)).reset_index(drop=True)
        columns[name] = column.mask(rng.random(N) < rng.choice([0, 0.2]))
        if name in LEVELS and column.dtype == "str" and rng.random() < 0.5:
            columns[name] = columns[name].astype(rng.choice(["category", "object"]))
    return pd.DataFrame(columns)


def onnx_feed(session, X):
    """By the documented conventions."""
    for declared in session.get_inputs():
        column = X[declared.name]
        if declared.type == "tensor(string)":
            values = column.astype("string").fillna("").to_numpy(object)
        elif declared.type == "tensor(int64)":
            moments = pd.to_datetime(column, utc=True).dt.tz_localize(None)
            values = moments.to_numpy("datetime64[us]").view("int64")
        elif declared.name in ("duration", "time"):
            values = pd.to_timedelta(column.astype("string")).dt.total_seconds().to_numpy()
        else:
            values = column.astype("Float64").to_numpy("float64", na_value=np.nan)
        yield declared.name, values


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(3))
def test_every_route_gives_the_same_prediction(seed, tabmkit, tmp_path):
    rng = np.random.default_rng(seed)
    X = draw_table(rng)
    model = TabMRegressor(**TINY, categorical_features=list(LEVELS)).fit(X, rng.normal(size=N))
    model.save(tmp_path / "m.tabm")
    model.to_onnx(tmp_path / "m.onnx")
    predictor, expected = Predictor.load(tmp_path / "m.tabm"), model.predict(X)
    typed = predictor.schema.read(X)
    assert len(predictor.schema.used) == X.shape[1]
    assert UNSEEN not in typed.codes

    records = X.to_dict("records")
    tables = {
        "records": records,
        "objects": X.astype(object),
        "text": X.astype("string"),
        "float64": X.astype({"dose": "float64", "float32": "float64"}),
        "arrow": pa.table(X),
        "polars": pl.from_pandas(X),
    }
    predictions = {"record": np.concatenate([predictor.predict(record) for record in records])}
    for name, write in WRITERS.items():
        write(X, tmp_path / name)
        tables[name] = read_table(tmp_path / name)
        result = tabmkit("predict", tmp_path / "m.tabm", tmp_path / name)
        predictions[f"the command on {name}"] = result.table().prediction
        assert not result.err, name
    for name, table in tables.items():
        read = predictor.schema.read(table)
        assert read.codes.tolist() == typed.codes.tolist(), name
        assert_allclose(read.numbers, typed.numbers, rtol=1e-6, err_msg=name)
        predictions[name] = predictor.predict(table)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    (predictions["onnx"],) = session.run(None, dict(onnx_feed(session, X)))
    for name, predicted in predictions.items():
        assert_allclose(predicted, expected, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    "labels",
    [
        ["2024-01", "2024-02"],
        ["1-", "2-", "1"],
        ["TRUE", "FALSE"],
        ["3.1", "3.10"],
        ["$5", "$1,000"],
        ["hid", "hId"],
    ],
)
def test_labels_come_back_as_the_file_spelt_them(labels, fit, tabmkit, tmp_path):
    frame = pd.DataFrame({"x": np.arange(N), "y": np.resize(labels, N)})
    frame.to_csv(tmp_path / "t.csv", index=False)
    stream = ["--stream"] * (len(labels) > 2)
    result = fit(tmp_path / "t.csv", "y", tmp_path / "m.tabm", "--set=max_epochs=1", *stream)
    assert result.status == 0, result.err
    predicted = tabmkit("predict", tmp_path / "m.tabm", tmp_path / "t.csv").table(dtype=str)
    assert list(predicted)[1:] == [f"probability_{label}" for label in sorted(labels)]
    assert set(predicted.prediction) <= set(labels)
    assert tabmkit("evaluate", tmp_path / "m.tabm", tmp_path / "t.csv").status == 0


@pytest.mark.parametrize(
    "labels", [[date(2024, 1, 5), date(2024, 2, 6)], [Decimal("1.50"), Decimal("2.00")], [3, 7]]
)
def test_typed_labels_keep_their_type_from_file_to_file(labels, tabmkit, tmp_path):
    data, model = tmp_path / "t.parquet", tmp_path / "m.tabm"
    pq.write_table(pa.table({"x": np.arange(N), "y": labels * (N // 2)}), data)
    TabMClassifier(**TINY).fit_files(data, "y").save(model)
    assert tabmkit("predict", model, data, "-o", tmp_path / "p.parquet").status == 0
    written = pq.read_table(tmp_path / "p.parquet")["prediction"].to_pylist()
    assert set(map(repr, written)) <= set(map(repr, labels))
    assert set(tabmkit("predict", model, data).table(dtype=str).prediction) <= {*map(str, labels)}


def test_a_whole_number_with_and_without_a_point_is_one_class(tmp_path):
    frame = pd.DataFrame({"x": np.arange(N), "y": np.resize(["0", "1", "1.0"], N)})
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert TabMClassifier(**TINY).fit_files(tmp_path / "t.csv", "y").classes_.tolist() == [0, 1]


def test_a_declared_column_of_a_file_keeps_its_levels(fit, tmp_path):
    levels = {"dose": ["1.5", "1.50", "2"], "region": ["NA", "Asia", "Europe"]}
    pd.DataFrame({name: values * (N // 3) for name, values in levels.items()}).assign(
        y=np.arange(N)
    ).to_csv(tmp_path / "t.csv", index=False)
    settings = "--set=max_epochs=1", "--set=categorical_features=dose,region"
    assert fit(tmp_path / "t.csv", "y", tmp_path / "m.tabm", *settings).status == 0
    for column in Predictor.load(tmp_path / "m.tabm").schema.columns:
        assert set(column.levels) == set(levels[column.name])
