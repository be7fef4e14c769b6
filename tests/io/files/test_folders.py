import pandas as pd
import pytest

from tabmkit.io.files.reading import read_batches, read_table

ROWS = pd.DataFrame(
    {"x": [1, 2, 3], "year": [2023, 2024, 2024], "region": ["a/b c", None, "north"]}
)


@pytest.fixture
def folder(tmp_path, saved):
    root = tmp_path / "lr=0.1" / "t[1]"
    ROWS.to_parquet(root, partition_cols=["year", "region"])
    for clutter in ("_SUCCESS", ".part.crc", "_temporary/0/part.parquet"):
        saved("unfinished", root / clutter)
    return root


@pytest.mark.parametrize("way", ["folder", "pattern", "list"])
def test_partitions_become_columns(folder, way):
    source = {
        "folder": folder,
        "pattern": folder.parent / "t*" / "**" / "*.parquet",
        "list": sorted(folder.glob("year=*/*/*")),
    }[way]
    pd.testing.assert_frame_equal(read_table(source), ROWS)


def test_one_file_has_its_partitions_only_for_prediction(folder):
    (file,) = folder.glob("*/region=north/*")
    assert next(read_batches(file)).to_pylist() == [{"x": 3, "year": "2024", "region": "north"}]
    assert read_table(file).columns.tolist() == ["x"]
    assert read_table(file.parent).columns.tolist() == ["x", "year", "region"]


def test_a_file_s_own_column_wins_and_other_files_are_named(saved, tmp_path):
    saved("x,code\n1,a\n", "code=1/zip=007/part 10.csv")
    saved("x,code\n2,b\n", "code=1/zip=007/part 2.csv")
    saved("Notes", "README.md")
    with pytest.warns(UserWarning, match=r"'README\.md', left unread"):
        assert read_table(tmp_path).to_numpy().tolist() == [[2, "b", "007"], [1, "a", "007"]]


def test_folders_that_are_no_plain_table_are_refused(folder, tmp_path):
    (folder / "_delta_log").mkdir()
    with pytest.raises(ValueError, match="Delta Lake"):
        read_table(folder)
    with pytest.raises(FileNotFoundError, match="without tables"):
        read_table(folder / "_delta_log")
