import bz2
import gzip
import io
import lzma
import shutil
import sys
import zipfile
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from tabmkit.io.files import delimited
from tabmkit.io.files.reading import read_batches, read_table
from tabmkit.io.files.sources import Source
from tabmkit.io.names import find_column
from tabmkit.tables import infer_schema

CLEAN = """code,price,share,city,day
007,1234.5,0.125,Zürich,2024-03-04
012,-20.25,,"Lima, Peru",2024-03-25
100,3.0,0.5,,2024-12-01
"""
EXPECTED = pd.DataFrame(
    {
        "code": ["007", "012", "100"],
        "price": [1234.5, -20.25, 3.0],
        "share": [0.125, np.nan, 0.5],
        "city": ["Zürich", "Lima, Peru", np.nan],
        "day": pd.to_datetime(["2024-03-04", "2024-03-25", "2024-12-01"]).as_unit("us"),
    }
)
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
SPELLINGS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "title": "Sales report\n\n" + CLEAN,
    "padded title": "Sales report,,,,\nExported,2025-01-31,,,\n,,,,\n" + CLEAN,
    "title with commas": "Sales, by city, in euros, 2024\n" + CLEAN,
    "comments": "# made by hand\n" + CLEAN + "# the end\n",
    "blank rows": "\n" + HEADER + "\n" + "  \n".join(ROWS) + ",,,,\n\n",
    "header again": HEADER + ROWS[0] + HEADER + ROWS[1] + ROWS[2],
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "stray spaces": CLEAN.replace(",", " , ").replace("Lima ,  Peru", "Lima, Peru"),
    "declared delimiter": "sep=|\n" + CLEAN.replace(",", "|").replace("Lima|", "Lima,"),
    "tabs": CLEAN.replace(",", "\t").replace('"Lima\t Peru"', "Lima, Peru"),
    "german": """code;price;share;city;day
007;1.234,50 €;0,125;Zürich;04.03.2024
012;-20,25 €;#DIV/0!;Lima, Peru;25.03.2024
100;3,00 €;0,5;N/A;01.12.2024
""",
    "american": """code,price,share,city,day
007,"$1,234.50",12.5%,Zürich,3/4/2024
012,($20.25),n/a,"Lima, Peru",3/25/2024
100,$3.00,50%,NULL,12/1/2024
""",
}


def assert_same(table, expected):
    assert_array_equal(table.numbers, expected.numbers)
    assert_array_equal(table.codes, expected.codes)


def assert_reads_as_expected(path, **options):
    schema, expected = infer_schema(EXPECTED)
    assert_same(infer_schema(read_table(path, **options))[1], expected)
    assert_same(schema.read(pa.concat_tables(read_batches(path, **options))), expected)


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.filterwarnings("ignore:.*skipped")
def test_every_spelling_gives_the_clean_table(saved, spelling):
    path = saved(SPELLINGS[spelling])
    assert_frame_equal(read_table(path), EXPECTED)
    assert_reads_as_expected(path)


def zipped(data):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("inner.csv", data)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "suffix, compress",
    [
        (".gz", gzip.compress),
        (".bz2", bz2.compress),
        (".xz", lzma.compress),
        (".zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
        (".zip", zipped),
    ],
)
def test_compressed(saved, suffix, compress):
    packed = compress(CLEAN.encode())
    assert_reads_as_expected(saved(packed, f"table.csv{suffix}"))
    with pytest.raises(ValueError, match="not a readable compressed file"):
        read_table(saved(packed[:-20], f"cut.csv{suffix}"))


@pytest.mark.parametrize(
    "name, write",
    [
        ("t.parquet", lambda f, path: f.set_axis([5, 9, 2]).to_parquet(path)),
        ("t.feather", lambda f, path: f.to_feather(path)),
        ("t.jsonl", lambda f, p: f.to_json(p, orient="records", lines=True, date_format="iso")),
        ("t.json", lambda f, p: f.to_json(p, orient="records", date_format="iso")),
        ("t.XLSX", lambda f, path: f.to_excel(path, index=False, startrow=2, engine="xlsxwriter")),
    ],
)
def test_other_formats(tmp_path, name, write):
    path = tmp_path / name
    with path.open("wb") as file:
        write(EXPECTED, file)
    assert_reads_as_expected(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=name):
        read_table(path)


@pytest.mark.parametrize("data", [CLEAN.encode(), gzip.compress(CLEAN.encode()), "parquet"])
def test_standard_input_and_open_files(monkeypatch, data):
    stream = io.BytesIO(EXPECTED.to_parquet() if data == "parquet" else data)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(stream))
    assert_frame_equal(read_table("-"), EXPECTED)
    assert not stream.closed
    assert_frame_equal(read_table(io.StringIO(CLEAN)), EXPECTED)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_named_then_read(saved, encoding):
    path = saved(CLEAN.encode(encoding))
    with pytest.raises(ValueError, match="--encoding"):
        read_table(path)
    assert_reads_as_expected(path, encoding=encoding)


def test_values_that_other_readers_lose(saved):
    frame = read_table(saved(f"country,big,dose,ok\nNA,{2**60 + 1},None,TRUE\nDE,,2,\n"))
    assert frame.iloc[0].tolist() == ["NA", 2**60 + 1, "None", True]


@pytest.mark.parametrize(
    "text, names, n_rows",
    [
        ('x\n1\n""\n\n3\n', ["x"], 3),
        (",x\n0,5\n1,6\n", ["Unnamed: 0", "x"], 2),
        ("name,2020\n" + "a,1\nb,oops\n" + "c,3\n" * 12, ["name", "2020"], 14),
        (",a,b\n" + "r,x,1\nr,x,oops\n" + "r,x,3\n" * 12, ["Unnamed: 0", "a", "b"], 14),
        ("a,b\n" + "x,p;q\n" * 3, ["a", "b"], 3),
        ("Exported,2025-01-31\n\na,b\n1,2\n3,4\n", ["a", "b"], 2),
        ("a,b\nx,y\n\nz,w\nu,v\n", ["a", "b"], 3),
        ("cover,n\nPartial,5\nBasic,9\nTotal,2\n", ["cover", "n"], 3),
        ("doors,seats,size\n5more,more,low\n" + "2,4,low\n" * 5, ["doors", "seats", "size"], 6),
        ("a,b,c\nx,1,p\n\ny,oops,q\nz,3,r\n", ["a", "b", "c"], 3),
        ("x\n1,5\n2\n3,25\n", ["x"], 3),
        ("% notes\n\n@relation r\n@attribute x real\n@data\n1\n", ["x"], 1),
        ("a,b\n", ["a", "b"], 0),
        ("0,1\n1,1\n0,1\n0,0\n", ["0", "1"], 3),
        ("id,n\n#1,5\n#2,6\n# 3,7\n", ["id", "n"], 3),
        ('"two\nlines",b\n1,2\n', ["two lines", "b"], 1),
    ],
)
@pytest.mark.filterwarnings("ignore:.*skipped")
def test_no_data_row_is_taken_for_anything_else(saved, text, names, n_rows):
    frame = read_table(saved(text))
    assert (frame.columns.tolist(), len(frame)) == (names, n_rows)
    assert sum(batch.num_rows for batch in read_batches(saved(text))) == n_rows


@pytest.mark.parametrize(
    "text, message",
    [
        ("a,b\n1,2\n,\n3,4\n", "rows without any value"),
        ("5.1,3.5\n4.9,3.0\n", "no header"),
        ("x\n1\n\n2\n", "empty lines"),
        ("a,b,c\n,-,-\n" + "x,1,2\n" * 5, "row of dashes"),
        ("a,b\n,\n1,2\n3,4\n", "rows without any value"),
        ("a,b\n1,2\n3,4\n,\n", "rows without any value"),
        ("a,b\nb,a\na,b\na,a\n", "repeat the header"),
        (CLEAN + "# checked, twice\n#end\n", r"line\(s\) 5, 6 start with #"),
        ("#id,name,n\na,Ann,absent\nb,Bo,2\nc,Cy,3\n", "'#id', 'name', 'n' above it is skipped"),
        ('a,b,c\n1,x,2\n3,",4\n5,",6\n', "quotes join into one"),
        (CLEAN + "Source: the census,,,,\n", "only 'Source: the census'"),
    ],
)
def test_doubtful_layouts_warn(saved, text, message):
    with pytest.warns(UserWarning, match=message):
        read_table(saved(text))


@pytest.mark.parametrize(
    "text, message",
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b,a\n1,2,3\n", "'a' appears 2 times"),
        (CLEAN + "1,2,3,4,5,6\n" + ROWS[0], "line 5.*has 6 cell"),
        (CLEAN + "1,2\n", "line 5.*has 2 cell"),
        ('a,b\n1,x\n2,"y\n3,z\n4,w\n', "line 3: a quote is opened"),
        ('a,b\n1,"x\n2,y\n3,"z"\n', "line 2: a quote is opened"),
        ('a,b\n1,x\n2,"y', "line 3: a quote is opened"),
        ('a,b\n1,x\n2,"y""\n', "line 3: a quote is opened"),
        ('a,"b\n1,x\n2,y\n', "line 1: a quote is opened"),
        ("id,name,n\n#1008,Lee,8\n#1009,Smith, Jr,9\n", "line 3.*has 4 cell"),
        ("id,name,n\n#1008,Lee,8\n# 1009,Smith, Jr,9\n", "line 3.*has 4 cell"),
        ("id,name,n\n#1008,Lee,8\n#red,9\n", "line 3.*has 2 cell"),
        ("id,name,n\n#1008,Lee,8\n#1009\n", "line 3.*has 1 cell"),
        (CLEAN + "Total,1217.25,,,\n", "row of totals"),
        (CLEAN + "Total,1217.25,,,\nSource: the census,,,,\n", "row of totals"),
        ("a,b,c\n,kg,\n" + "x,1,2\n" * 5, "second row of headings or units"),
        pytest.param("a,b\n1," + "x" * 1_000_001, "1,000,000", id="long cell"),
        pytest.param("a,b\n" + "1,2\n" * 300 + "1," + "x" * 1_000_001, "'b'", id="late long cell"),
        pytest.param("c," * 100_001 + "c\n", "the limit is 100,000", id="wide"),
    ],
)
def test_a_broken_file_is_explained(saved, text, message):
    with pytest.raises(ValueError, match=message):
        read_table(saved(text))


@pytest.mark.parametrize(
    "text, options, values",
    [
        ("x;y\n1.234;a\n2.500;b\n", {"decimal": ","}, [1234, 2500]),
        ("x;y\n1.234;a\n2.500;b\n", {"decimal": "."}, [1.234, 2.5]),
        ("x,y\n01/02/2024,a\n02/02/2024,b\n", {"day_first": True}, [0, 1]),
        ("x,y\n01/02/2024,a\n02/02/2024,b\n", {"day_first": False}, [0, 31]),
    ],
)
def test_an_ambiguous_file_needs_an_option(saved, text, options, values):
    with pytest.raises(ValueError, match=f"Column 'x' holds.*{next(iter(options))}="):
        infer_schema(read_table(saved(text)))
    assert infer_schema(read_table(saved(text), **options))[1].numbers[:, 0].tolist() == values


def test_other_columns_settle_an_ambiguous_one(saved):
    assert read_table(saved("x;y\n1.234;0,5\n")).x[0] == 1234


TRAINING = """code;amount;answer;day;dose;rate
007;1.234;Yes;03/04/2025;None;5%
7;2,5;No;25/04/2025;2;7%
A1;3;No;26/04/2025;high;9%
"""


@pytest.mark.parametrize("read", [read_table, lambda path: next(read_batches(path))])
@pytest.mark.parametrize("row", range(3))
def test_one_row_means_what_it_meant_in_training(saved, read, row):
    schema, table = infer_schema(read_table(saved(TRAINING)), categorical_features=["rate"])
    header, *lines = TRAINING.splitlines(keepends=True)
    assert_same(schema.read(read(saved(header.upper() + lines[row]))), table.take([row]))


@pytest.mark.parametrize(
    "training, new, option",
    [
        ('x,y\n"1,5",a\n2,b\n', 'x,y\n"1,234",a\n', {"decimal": ","}),
        ("x,y\n25/04/2025,a\n26/04/2025,b\n", "x,y\n04/25/2025,a\n", {"day_first": False}),
        ("x,y\n04/25/2025,a\n04/26/2025,b\n", "x,y\n03.04.2025,a\n", {"day_first": True}),
    ],
)
def test_a_reading_that_contradicts_training_needs_an_option(saved, training, new, option):
    schema, _ = infer_schema(read_table(saved(training)))
    with pytest.raises(ValueError, match=f"Column 'x'.*training.*{next(iter(option))}="):
        schema.read(read_table(saved(new)))
    by_batch = schema.read(next(read_batches(saved(new), **option)))
    assert_same(schema.read(read_table(saved(new), **option)), by_batch)


def test_batches_keep_every_row_and_count_rows_from_the_top(saved, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 200)
    notes = ["two\nlines, quoted, twice" if n % 3 == 0 and n > 150 else "plain" for n in range(400)]
    text = pd.DataFrame({"n": range(400), "note": notes}).to_csv(index=False)
    batches = list(read_batches(saved(text)))
    assert len(batches) > 5
    assert pa.concat_tables(batches).to_pydict() == {"n": list(map(str, range(400))), "note": notes}
    schema, _ = infer_schema(batches[0])
    with pytest.raises(ValueError, match="'oops' in data row 401"):
        for batch in read_batches(saved(text + "oops,plain\n")):
            schema.read(batch)


@pytest.mark.parametrize("is_abandoned", [True, False])
@pytest.mark.parametrize("text", [CLEAN + "1,2\n", '{"a": 1}\n{"a": 2}\n{"a": 3}\n'])
def test_a_temporary_copy_is_closed_before_it_is_removed(saved, monkeypatch, text, is_abandoned):
    """Windows cannot remove an open file."""
    opened, were_closed, open_text, rmtree = [], [], Source.text, shutil.rmtree

    def remove(*args, **options):
        were_closed.append(all(file.closed for file in opened))
        rmtree(*args, **options)

    monkeypatch.setattr(Source, "text", lambda self: opened.append(open_text(self)) or opened[-1])
    monkeypatch.setattr(shutil, "rmtree", remove)
    batches = read_batches(saved(gzip.compress(text.encode()), "t.gz"))
    with suppress(ValueError):
        next(batches) if is_abandoned else list(batches)
    batches.close()
    assert opened
    assert were_closed == [True]


def test_find_column():
    assert find_column("income ", ["Age", "Income"]) == "Income"
    with pytest.raises(ValueError, match="Did you mean 'Income'"):
        find_column("incme", ["Age", "Income"])
