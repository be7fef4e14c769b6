import io

import numpy as np
import pandas as pd
import pytest

from tabmkit import read_table
from tabmkit.io.files.reading import read_batches
from tabmkit.tables import infer_schema
from tabmkit.tables.kinds import date


def test_calendar_arithmetic_agrees_with_pandas():
    stamps = pd.date_range("1890-01-01", "2110-01-01", freq="31h", unit="us")
    moments = stamps.to_numpy().view(np.int64)
    march = pd.to_datetime({"year": stamps.year - (stamps.month < 3), "month": 3, "day": 1})
    assert (date.weekday(moments) == stamps.day_of_week).all()
    assert (date.hour(moments) == stamps.hour).all()
    assert (date.day_of_month(moments) == stamps.day).all()
    assert (date.day_of_year(moments) == (stamps - pd.Index(march)).days).all()


def csv(*cells):
    return io.StringIO("d,n\n" + "".join(f"{cell},1\n" for cell in cells))


def days(schema, X):
    return schema.read(X).numbers[:, 0].tolist()


@pytest.fixture
def iso():
    return infer_schema({"d": ["2024-01-01", "2024-06-01"]})[0]


@pytest.mark.parametrize("read", [read_table, lambda file, **o: next(read_batches(file, **o))])
@pytest.mark.parametrize("cell", ["24-03-11", "24/03/11", "24.03.11", "24-03-11 10:00"])
def test_a_year_that_may_come_first_is_refused_after_iso_dates(iso, cell, read):
    for X in ({"d": cell}, read(csv(cell)), read(csv(cell, cell.replace("11", "12")))):
        with pytest.raises(ValueError, match=f"'{cell}' in data row 1, which may have the year"):
            iso.read(X)
    assert days(iso, read(csv(cell), day_first=True)) == days(iso, {"d": f"2011-03-24{cell[8:]}"})


@pytest.mark.parametrize("cell", ["25/04/24", "25-04-2024", "04-25-24", "25-Apr-24"])
def test_a_year_that_is_plainly_last_is_read(iso, cell):
    assert days(iso, {"d": cell}) == days(iso, {"d": "2024-04-25"})


@pytest.mark.parametrize("mark", "-/.")
def test_training_tells_a_leading_year_from_a_leading_day(mark):
    stamps = pd.date_range("2024-01-01", periods=400)
    day_first, year_first = (
        stamps.strftime(mark.join(f)) for f in (["%d", "%m", "%y"], ["%y", "%m", "%d"])
    )
    for form in (lambda cells: {"d": cells}, lambda cells: read_table(csv(*cells))):
        schema, table = infer_schema(form(day_first))
        assert table.numbers[:, 0].tolist() == list(range(400))
        assert days(schema, {"d": day_first[23]}) == [23]
        with pytest.raises(ValueError, match=r"'d' holds '24.01.01', which may have the year"):
            infer_schema(form(year_first))


@pytest.mark.parametrize("frequency", ["M", "Q", "W", "D"])
def test_a_period_is_its_start_as_an_object_and_as_text(frequency):
    periods = pd.period_range("2024-01", periods=5, freq=frequency)
    schema, table = infer_schema({"d": periods})
    for cell in (periods[3], str(periods[3])):
        assert days(schema, {"d": cell}) == [table.numbers[3, 0]]
