from datetime import time, timedelta

import pandas as pd
import pytest

from tabmkit import read_table
from tabmkit.io.files import delimited
from tabmkit.io.files.reading import read_batches
from tabmkit.tables import Target, infer_schema, infer_target

pytestmark = pytest.mark.filterwarnings("error")

SPANS = pd.to_timedelta(["1h", "2h"])


def numbers(cells):
    return infer_schema({"c": cells})[1].numbers[:, 0].tolist()


@pytest.mark.parametrize(
    "cell, seconds",
    [
        ("1 days 02:03:04", 93_784),
        ("1 day, 2:03:04.5", 93_784.5),
        ("-1 days +23:00:00", -3600),
        ("-1 day, 23:00:00", -3600),
        ("-0:30:00", -1800),
        ("100:00:01", 360_001),
        ("3 days", 259_200),
        ("P1DT2H3M4S", 93_784),
        ("P-1DT23H0M0S", -3600),
        ("-PT1H30M", -5400),
        ("1h30m", 5400),
        ("-1h -30m", -5400),
        ("2 hours 5 min", 7500),
        ("12:30.5", 750.5),
        ("8:30 PM", 73_800),
        ("12:05:00 am", 300),
    ],
)
def test_spellings_of_a_duration(cell, seconds):
    assert numbers([cell, "0:00:07"]) == [seconds, 7]
    schema, _ = infer_schema({"c": SPANS})
    assert schema.read({"c": cell}).numbers[0, 0] == seconds


def test_a_duration_is_no_plain_number():
    with pytest.raises(ValueError, match="'3 days' in data row 1, which is not a number"):
        infer_schema({"c": [1, 2]})[0].read({"c": "3 days"})


@pytest.mark.parametrize(
    "cells, seconds",
    [
        (["59:30", "1:02:03", "9:05"], [3570, 3723, 545]),
        (["08:30", "17:45"], [30_600, 63_900]),
        (["08:30", "17:45:10"], [30_600, 63_910]),
        (["08:30", time(1)], [30_600, 3600]),
        (["12:30", "12:31.5"], [750, 751.5]),
    ],
)
def test_the_other_cells_say_what_two_parts_count(cells, seconds):
    schema, table = infer_schema({"c": cells})
    assert table.numbers[:, 0].tolist() == seconds
    assert schema.read({"c": cells[0]}).numbers[0, 0] == seconds[0]
    target, y = infer_target(cells, "regression")
    assert y[:, 0].tolist() == seconds
    assert Target.from_stored(*target.to_stored()).read(cells[:1]).tolist() == [seconds[:1]]


@pytest.mark.parametrize(
    "cells, first, reading",
    [
        (["21:30", "1:02:03"], 1290, "minutes and seconds"),
        (["59:30", "45:00"], 3570, "minutes and seconds"),
        (["36:30", "37:15:20"], 131_400, "hours and minutes"),
        (["1:30", "1:02:03"], 5400, "hours and minutes"),
    ],
)
def test_a_likelier_reading_is_reported(cells, first, reading):
    with pytest.warns(UserWarning, match=f"'c' holds '{cells[0]}', which is read as {reading}"):
        assert numbers(cells)[0] == first


@pytest.mark.parametrize("training", [SPANS, ["1:02:03", "1:10:00"], [timedelta(1), timedelta(2)]])
def test_two_parts_are_refused_where_training_had_none(training):
    with pytest.raises(ValueError, match=r"'59:30' in data row 1.*write h:mm:ss"):
        infer_schema({"c": training})[0].read({"c": "59:30"})


@pytest.mark.parametrize("training", [[time(1), time(2)], ["08:00:00", "17:00:00"]])
def test_two_parts_are_a_time_of_day_after_such_times(training):
    assert infer_schema({"c": training})[0].read({"c": "08:30"}).numbers[0, 0] == 30_600


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        (tmp_path / "t.csv").write_text(text)
        return tmp_path / "t.csv"

    return saved


@pytest.mark.parametrize("read", [read_table, lambda path, **o: next(read_batches(path, **o))])
@pytest.mark.parametrize(
    "training, new, mark",
    [
        ("n,x\n900,0.5\n7000,1.25\n", "n;x\n8.500;1\n950;2\n", ","),
        ("n,x\n900,1\n7000,2\n", "n;x\n8.500;1\n950;2\n", ","),
        ("n;x\n900;0,5\n7000;1,25\n", "n;x\n8,500;1\n950;2\n", "."),
    ],
)
def test_whole_numbers_do_not_settle_the_decimal_mark(training, new, mark, read, saved):
    frame = read_table(saved(training))
    schema, (target, _) = infer_schema(frame)[0], infer_target(frame[["n"]], "regression")
    for attempt in (schema.read, lambda table: target.read(table_of_n(table))):
        with pytest.raises(ValueError, match=r"'8[.,]500' in data row 1, which may mean"):
            attempt(read(saved(new)))
    assert schema.read(read(saved(new), decimal=mark)).numbers[:, 0].tolist() == [8500, 950]


def table_of_n(table):
    return table[["n"]] if isinstance(table, pd.DataFrame) else table.select(["n"])


def test_fractions_in_training_do_settle_it(saved):
    schema, _ = infer_schema(read_table(saved("n,x\n1.25,1\n7.5,2\n")))
    assert schema.read(read_table(saved("n;x\n8.500;1\n950;2\n"))).numbers[0, 0] == 8.5


def test_a_doubtful_number_is_refused_in_a_later_batch_too(saved, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 100)
    schema, _ = infer_schema({"n": [900, 7000]})
    first, *_, last = read_batches(saved("n;x\n" + "950;1\n" * 300 + "8.500;1\n"))
    assert set(schema.read(first).numbers[:, 0]) == {950}
    with pytest.raises(ValueError, match=r"'8\.500' in data row 301"):
        schema.read(last)
