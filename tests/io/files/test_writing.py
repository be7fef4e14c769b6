import csv
import errno
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from tabmkit.atomic import atomic_path
from tabmkit.io.files.reading import read_batches
from tabmkit.io.files.writing import write_batches

IDS = ["007", "1e5", "1.10", "NA", '=HYPERLINK("x")', "a,\tb\nc", "x\ry", "<r>é</r>", "9" * 20]
SUFFIXES = [".csv", ".tsv", ".csv.gz", ".jsonl", ".parquet", ".feather", ".xlsx"]


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".arrows"])
def test_batches_are_written_in_order_and_identifiers_unchanged(tmp_path, suffix):
    ids, scores = (
        pa.array(IDS),
        np.append(np.random.default_rng(0).random(7), [0.1 + 0.2, 1e-30 / 3]),
    )
    big = pa.array([2**60 + 1] * len(IDS))
    parts = (slice(0, 3), slice(3, None))
    batches = ({"id": ids[p].dictionary_encode(), "big": big[p], "p": scores[p]} for p in parts)
    write_batches(batches, tmp_path / f"out{suffix}", escape_formulas=False)
    written = pa.concat_tables(read_batches(tmp_path / f"out{suffix}")).to_pydict()
    assert written["id"] == IDS
    assert list(map(int, written["big"])) == big.to_pylist()
    assert list(map(float, written["p"])) == scores.tolist()


def test_text_never_becomes_a_formula_or_a_link(tmp_path):
    texts = np.array(["=1+1", "{=1+1}", "http://example.com", "<r><f>1</f></r>"], object)
    write_batches([{"=name": texts}], tmp_path / "out.xlsx")
    with zipfile.ZipFile(tmp_path / "out.xlsx") as book:
        sheet = book.read("xl/worksheets/sheet1.xml").decode()
    assert "=1+1" in sheet
    assert "<f>" not in sheet
    assert "hyperlink" not in sheet


def test_formulas_in_csv_are_escaped_unless_the_user_declines(tmp_path):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "\r1", "\uff1d1"]
    harmless = ["-5", "-1,5", "+3.2e-4", "-7%", "-", "a=b"]
    batch = {"=name": pa.array(formulas + harmless), "p": np.full(14, -0.5)}

    def written(**options):
        write_batches([batch], tmp_path / "out.csv", **options)
        with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
            texts, numbers = zip(*csv.reader(file), strict=True)
        assert set(numbers) == {"p", "-0.5"}
        return list(texts)

    with pytest.warns(UserWarning, match="'=name'.*--no-escape-formulas"):
        assert written() == [f"'{t}" for t in ["=name", *formulas]] + harmless
    assert written(escape_formulas=False) == ["=name", *formulas, *harmless]


@pytest.mark.filterwarnings("ignore:Text such as")
@pytest.mark.parametrize("suffix", [".csv", ".tsv"])
def test_no_delimiter_uncovers_a_formula(tmp_path, suffix):
    rng, pieces = np.random.default_rng(0), [*"a;,\t\n\r", "=A1", "@SUM(A1)", "+cmd|x", "-F(1)"]
    texts = np.array(["".join(rng.choice(pieces, 4)) for _ in range(500)], object)
    write_batches([{"first": texts, "last": texts[::-1]}], tmp_path / f"out{suffix}")
    for delimiter in ",;\t":
        with (tmp_path / f"out{suffix}").open(newline="") as file:
            cells = [cell for row in csv.reader(file, delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.startswith(tuple("=@+-"))]


def test_a_sheet_may_outgrow_a_plain_zip_file(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 1000)
    write_batches([{"p": np.arange(100)}], tmp_path / "out.xlsx")
    assert len(next(read_batches(tmp_path / "out.xlsx"))) == 100


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_full_disk_is_explained_and_leaves_the_old_file(tmp_path, monkeypatch, suffix):
    resource = pytest.importorskip("resource")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    path, limits = tmp_path / f"out{suffix}", resource.getrlimit(resource.RLIMIT_FSIZE)
    write_batches([{"p": np.ones(1)}], path)
    before = path.read_bytes()
    with pytest.raises(OSError, match=r"Cannot write .*Make room") as caught:
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
        try:
            write_batches([{"p": np.random.default_rng(0).random(5000)}], path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_an_output_that_another_program_has_locked_is_explained(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EACCES, "Access is denied")

    monkeypatch.setattr(Path, "replace", refuse)
    with pytest.raises(PermissionError, match=r"out\.xlsx.*open in another program such as Excel"):
        write_batches([{"p": np.ones(1)}], tmp_path / "out.xlsx")
    assert not list(tmp_path.iterdir())


def test_standard_output(capsys):
    write_batches([{"label": np.array(["a", "b"]), "p": np.array([0.1, np.nan], np.float32)}])
    assert capsys.readouterr().out == "label,p\na,0.1\nb,\n"


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failure_leaves_the_old_file(tmp_path, suffix):
    def batches():
        yield {"p": np.ones(2)}
        raise ValueError("a bad cell")

    path = tmp_path / f"out{suffix}"
    path.write_text("old")
    with pytest.raises(ValueError, match="a bad cell"):
        write_batches(batches(), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_an_unknown_extension_or_folder_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"End the name in \.csv"):
        write_batches([], tmp_path / "out.pdf")
    with pytest.raises(FileNotFoundError, match="nowhere does not exist"):
        write_batches([], tmp_path / "nowhere" / "out.csv")


def test_replacing_a_file_keeps_its_links_and_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    with atomic_path(link) as temporary:
        temporary.write_text("new")
    assert link.is_symlink()
    assert real.read_text() == "new"
    assert real.stat().st_mode & 0o777 == 0o600
