import io
import shutil
import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from tabmkit import TabMClassifier, TabMRegressor, read_table
from tabmkit.io.files import columnar
from tabmkit.tables import labelled, sampling
from tabmkit.training import disk_rows
from tabmkit.training.loop import Trainer

SETTINGS = {"k": 2, "d_block": 32, "max_epochs": 4, "n_bags": 1, "device": "cpu", "random_state": 0}
N_ROWS, N_SAMPLED = 2400, 400


@pytest.fixture(autouse=True)
def small_memory(monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", N_SAMPLED)
    monkeypatch.setattr(disk_rows, "CHUNK_BYTES", 10_000)
    monkeypatch.setattr(columnar, "_BATCH_CELLS", 1)


@pytest.fixture(scope="module")
def table():
    """Sorted by its class, and by time."""
    rng = np.random.default_rng(0)
    x, colour = rng.normal(size=N_ROWS).round(3), rng.choice(["red", "green"], N_ROWS)
    value = np.sin(2 * x) + (colour == "red")
    rows = pd.DataFrame({"x": x, "colour": colour, "value": value.round(4)}).sort_values("value")
    return rows.assign(
        label=np.repeat(["low", "middle", "high"], N_ROWS // 3),
        row=np.arange(N_ROWS),
        shop=np.arange(N_ROWS) % 30,
        day=pd.date_range("2020-01-01", periods=N_ROWS // 2).repeat(2),
    ).reset_index(drop=True)


@pytest.fixture
def outside(table):
    """A row of the eleventh file that the sample leaves out."""
    sampler = sampling.Sampler("label")
    sampler.add(pa.table(table))
    return min(set(range(2001, 2200)) - set(sampler.sample(with_every_class=True)[1]))


def write_parts(table, folder, suffix="parquet", **options):
    for number, rows in enumerate(np.array_split(np.arange(len(table)), 12), 1):
        write = getattr(table.iloc[rows], f"to_{suffix}")
        write(folder / f"part-{number}.{suffix}", index=False, **options)
    return str(folder / f"*.{suffix}")


def fit_labels(files, stream=True, **settings):
    model = TabMClassifier(**SETTINGS | settings)
    return model.fit_files(files, "label", drop=["value", "row", "shop", "day"], stream=stream)


@pytest.fixture
def seen(monkeypatch):
    """Each step's targets and weights."""
    steps, take_steps = [], Trainer._take_steps

    def watch(trainer, orders, start):
        n_steps, size = take_steps(trainer, orders, start), trainer.settings.batch_size
        if trainer.disk_rows is not None:
            labels = trainer.disk_rows.chunk[2:]
            for first in range(start, start + n_steps * size, size):
                batch = orders[0, first : first + size]
                steps.append([None if a is None else torch.from_numpy(a[batch]) for a in labels])
        return n_steps

    monkeypatch.setattr(Trainer, "_take_steps", watch)
    return steps


def rows_trained_on(seen, model):
    """For a model whose target is the row's number."""
    part = model.predictor_.parts[0]
    targets = torch.cat([target for target, _ in seen]).numpy()[:, 0]
    return (targets * part.target_scale + part.target_offset).round().astype(int)


def test_files_sorted_by_class_give_mixed_batches_and_the_score_of_memory(table, tmp_path, seen):
    files = write_parts(table, tmp_path)
    streamed = fit_labels(files, max_epochs=16)
    shares = [np.bincount(t, minlength=3) / len(t) for t, _ in seen if len(t) == 128]
    assert np.abs(np.array(shares) - 1 / 3).max() < 0.2
    whole = fit_labels(files, stream=False, max_epochs=16)
    assert (streamed.fit_report_["streamed"], whole.fit_report_["streamed"]) == (True, False)
    assert streamed.fit_report_["step"] == "native"
    assert streamed.score(table, table.label) > whole.score(table, table.label) - 0.02 > 0.7


def test_each_epoch_has_every_row_but_those_of_validation_once(table, tmp_path, seen):
    model = TabMRegressor(**SETTINGS | {"max_epochs": 2})
    model.fit_files(write_parts(table[["colour", "row"]], tmp_path), "row", stream=True)
    first, second = rows_trained_on(seen, model).reshape(2, -1)
    report = model.fit_report_
    assert len(set(first)) == len(first) == report["n_train_rows"]
    assert len(first) + report["n_validation_rows"] == N_ROWS
    assert set(first) == set(second) and set(first[:500]) != set(second[:500])


@pytest.mark.parametrize("suffix, options", [("parquet", {}), ("csv", {"date_format": "%d/%m/%Y"})])
def test_no_row_from_the_validation_period_is_trained_on(
    table, tmp_path, seen, suffix, options, monkeypatch
):
    # A trend would take the row numbers out of the targets.
    monkeypatch.setattr("tabmkit.fitting.trend.LEAST_GAIN", 1)
    files = write_parts(table[["colour", "row", "day"]], tmp_path, suffix, **options)
    model = TabMRegressor(**SETTINGS | {"max_epochs": 1}, validation_fraction=0.25, refit=False)
    model.fit_files(files, "row", time_column="day", stream=True)
    rows = np.sort(rows_trained_on(seen, model))
    assert_array_equal(rows, np.arange(len(rows)))
    assert len(rows) % 2 == 0 and 0.68 < len(rows) / N_ROWS < 0.82


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_no_row_of_a_validation_group_is_trained_on(table, tmp_path, seen, suffix):
    files = write_parts(table[["colour", "row", "shop"]], tmp_path, suffix)
    model = TabMRegressor(**SETTINGS | {"max_epochs": 1})
    model.fit_files(files, "row", group_column="shop", stream=True)
    per_shop = np.bincount(rows_trained_on(seen, model) % 30, minlength=30)
    assert set(per_shop) == {0, N_ROWS // 30}


def test_a_class_with_one_row_is_found_and_weighted(table, tmp_path, seen):
    table = table.copy()
    table.loc[[5, 1234, N_ROWS - 1], "label"] = ["rare 1", "rare 2", "rare 3"]
    model = fit_labels(write_parts(table, tmp_path), class_weight={"low": 4}, max_epochs=1)
    assert model.classes_.tolist() == sorted(set(table.label))
    targets, weights = (torch.cat(own).numpy() for own in zip(*seen, strict=True))
    assert set(targets) == set(range(6))
    assert_allclose(weights / weights.min(), np.where(model.classes_[targets] == "low", 4, 1), 1e-6)


def test_the_format_and_the_cut_into_files_change_nothing(table, tmp_path):
    table.to_parquet(tmp_path / "whole.pq")
    expected = fit_labels(tmp_path / "whole.pq", max_epochs=1).predict_proba(table)
    files = write_parts(table, tmp_path, "csv", sep=";", decimal=",", encoding="utf-8-sig")
    shouted = pd.read_csv(tmp_path / "part-10.csv", sep=";", dtype=str).rename(columns=str.upper)
    shouted.iloc[:, ::-1].to_csv(tmp_path / "part-10.csv", sep=";", index=False)
    assert_array_equal(fit_labels(files, max_epochs=1).predict_proba(table), expected)


def test_only_what_would_not_fit_is_streamed(table, tmp_path, monkeypatch):
    files = write_parts(table, tmp_path)
    in_memory = TabMClassifier(**SETTINGS).fit(table[["x", "colour"]], table.label)
    assert_array_equal(fit_labels(files, None).predict_proba(table), in_memory.predict_proba(table))
    monkeypatch.setattr(labelled, "memory_for_a_table", lambda: 300_000)
    automatic, asked = fit_labels(files, None), fit_labels(files, True)
    assert automatic.fit_report_["streamed"]
    assert_array_equal(automatic.predict_proba(table), asked.predict_proba(table))


@pytest.mark.parametrize(
    "settings, targets",
    [({"n_bags": 2}, "value"), ({"loss": "quantile:0.1,0.9"}, "value"), ({}, ["value", "row"])],
)
def test_bags_quantiles_and_several_targets_stream(table, tmp_path, settings, targets):
    files = write_parts(table[["x", "colour", *np.atleast_1d(targets)]], tmp_path)
    model = TabMRegressor(**SETTINGS | settings).fit_files(files, targets, stream=True)
    assert model.fit_report_["validation_score"] < 0.7 * model.fit_report_["baseline_score"]


def cut_short(path, rows):
    path.write_bytes(path.read_bytes()[:-100])


FAULTS = {
    "is not a readable Parquet": cut_short,
    "lacks 'x' and adds 'z'": lambda path, rows: rows.rename(columns={"x": "z"}).to_parquet(path),
    "'x' holds .*string": lambda path, rows: rows.assign(x="many").to_parquet(path),
    "'label' is missing .* row 7,": lambda path, rows: rows.assign(
        label=rows.label.mask(np.arange(len(rows)) == 6)
    ).to_parquet(path),
}


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("message", FAULTS)
def test_a_bad_file_is_named_before_training(table, tmp_path, seen, message, stream):
    files, path = write_parts(table, tmp_path), tmp_path / "part-11.parquet"
    FAULTS[message](path, pd.read_parquet(path))
    with pytest.raises(ValueError, match=message) as refusal:
        fit_labels(files, stream)
    assert "part-11.parquet" in str(refusal.value) and not seen


def test_a_bad_cell_outside_the_sample_is_named_by_file_and_row(table, tmp_path, seen, outside):
    table = table.astype({"x": object})
    table.loc[outside, "x"] = "broken"
    with pytest.raises(
        ValueError, match=rf"part-11\.csv: .*'broken' in data row {outside - 1999},"
    ):
        fit_labels(write_parts(table, tmp_path, "csv"))
    assert not seen


def test_a_checkpoint_knows_the_rows_outside_the_sample(table, tmp_path, outside):
    model = fit_labels(write_parts(table, tmp_path), checkpoint_dir=tmp_path / "kept", max_epochs=1)
    files = write_parts(table.assign(x=table.x.mask(table.row == outside, 9.0)), tmp_path)
    with pytest.raises(ValueError, match="other data"):
        fit_labels(files, **clone(model).get_params())


def test_too_small_a_disk_and_a_pipe_are_refused(table, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(OSError, match="TMPDIR"):
        fit_labels(write_parts(table, tmp_path))
    with pytest.raises(ValueError, match="pipe"):
        fit_labels(io.StringIO(table.to_csv()))


@pytest.mark.parametrize("n_rows, batch_size", [(1, 8), (999, 7), (4096, 64), (20_001, 256)])
def test_disk_rows_return_each_row_once_in_chunks_that_span_all(monkeypatch, n_rows, batch_size):
    monkeypatch.setattr(disk_rows, "CHUNK_BYTES", 2**15)
    monkeypatch.setattr(disk_rows, "LEAST_BLOCKS_PER_CHUNK", 128)
    rows = np.arange(n_rows)
    numeric, codes = rows[:, None].astype(np.float32), np.empty((n_rows, 0), np.int32)
    encoded = disk_rows.EncodedRows(numeric, codes, rows)
    with tempfile.TemporaryFile() as file:
        on_disk = disk_rows.DiskRows(file, encoded, n_rows + 5, batch_size)
        pieces = ([a[at : at + 777] for a in encoded.arrays] for at in range(0, n_rows, 777))
        on_disk.write((disk_rows.EncodedRows(*piece) for piece in pieces), seed=0)
        chunks = []
        for chunk in range(-(-n_rows // on_disk.chunk_rows)):
            n_loaded = on_disk.load(0, chunk)
            assert_array_equal(on_disk.chunk.numeric[:n_loaded, 0], on_disk.chunk.target[:n_loaded])
            chunks.append(on_disk.chunk.target[:n_loaded].copy())
    assert_array_equal(np.sort(np.concatenate(chunks)), rows)
    for chunk in chunks[:-1]:
        assert len(chunk) % batch_size == 0 and abs(chunk.mean() / n_rows - 0.5) < 0.03


def test_read_table_joins_files_in_natural_order_and_widens_types(tmp_path):
    pd.DataFrame({"a": [1], "b": [np.nan]}).to_parquet(tmp_path / "2.parquet")
    pd.DataFrame({"B": ["x"], "a": [2.5]}).to_parquet(tmp_path / "10.parquet")
    (tmp_path / "_SUCCESS").touch()
    frame = read_table(tmp_path / "*")
    assert frame.a.tolist() == [1, 2.5] and frame.b.fillna("none").tolist() == ["none", "x"]


def test_what_a_pattern_may_not_do(tmp_path):
    (tmp_path / "sales[1].csv").write_text("a,b\n1,2\n")
    (tmp_path / "sales1.csv").write_text("a;b\n3;4\n")
    assert read_table(tmp_path / "sales[1].csv").a.tolist() == [1]
    with pytest.raises(ValueError, match="separated by ';'"):
        read_table(tmp_path / "*.csv")
    with pytest.raises(ValueError, match="named twice"):
        read_table([tmp_path / "sales1.csv", tmp_path / "*.csv"])
    with pytest.raises(FileNotFoundError, match="No file matches"):
        read_table(tmp_path / "*.tsv")


@pytest.mark.parametrize("split", [{}, {"group_column": "visit"}, {"time_column": "visit"}])
def test_a_large_category_is_learnt_from_every_row(split, tmp_path):
    rng = np.random.default_rng(0)
    shop, effects = rng.integers(500, size=8000), rng.normal(size=500)
    rows = pd.DataFrame({"shop": [f"shop {at}" for at in shop], "visit": np.arange(8000) // 2})
    rows["y"] = effects[shop] + rng.normal(size=8000) / 2
    rows.loc[[5, 4000], "shop"] = "zqshop"
    rows[:7000].to_parquet(tmp_path / "rows.parquet")
    errors = []
    for stream in False, True:
        model = TabMRegressor(preset="fast", **SETTINGS)
        model.fit_files(tmp_path / "rows.parquet", "y", stream=stream, **split)
        errors.append(np.sqrt(np.mean((model.predict(rows[7000:]) - rows.y[7000:]) ** 2)))
        assert set(model.predictor_.schema.columns[0].levels) == set(rows.shop) - {"zqshop"}
    assert errors[1] < 1.05 * errors[0] < 0.65


def test_the_limit_on_validation_rows_counts_those_of_the_sample(table, tmp_path, monkeypatch):
    monkeypatch.setattr("tabmkit.fitting.presets.MOST_VALIDATION_ROWS", 60)
    table.to_parquet(path := tmp_path / "rows.parquet")
    model = TabMRegressor(preset="fast", max_epochs=1).fit_files(path, "value", stream=True)
    assert model.fit_report_["n_validation_rows"] == pytest.approx(60, abs=2)
