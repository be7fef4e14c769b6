from datetime import datetime

import numpy as np
import pytest
import xlsxwriter
from numpy.testing import assert_array_equal

from tabmkit.io.files.reading import read_batches, read_table


@pytest.fixture
def book(tmp_path):
    return xlsxwriter.Workbook(tmp_path / "t.xlsx")


def cells(book):
    book.close()
    return next(read_batches(book.filename)).to_pydict()


def test_cells_keep_their_precision_and_the_table_is_found(book):
    book.add_worksheet("Notes").write(0, 0, "See the next sheet")
    book.add_worksheet("Empty")
    sheet = book.add_worksheet("Data")
    rows = [["tiny", "number", "text"], [1.2345678912e-7, 1.234, "1.234"], ["-", 2.345, "2,5"]]
    for number, row in enumerate(rows):
        sheet.write_row(number, 0, row)
    book.close()
    with pytest.warns(UserWarning, match="only the largest, 'Data'"):
        frame = read_table(book.filename)
    assert_array_equal(frame, [[1.2345678912e-7, 1.234, 1234], [np.nan, 2.345, 2.5]])


@pytest.mark.parametrize("date_1904", [False, True])
@pytest.mark.parametrize(
    "style, days, texts",
    [
        ("h:mm AM/PM", [0, 0.75], ["00:00:00", "18:00:00"]),
        ("mm:ss.0", [90.5 / 86_400, 0.5], ["00:01:30.500", "12:00:00"]),
        ("[h]:mm", [0.25, 100, -0.5], ["06:00:00", "2400:00:00", "-12:00:00"]),
        ("hh:mm", [0.5, 1, 1.25], ["12:00:00", "24:00:00", "30:00:00"]),
    ],
)
def test_times_and_durations_are_no_dates(tmp_path, style, days, texts, date_1904):
    book = xlsxwriter.Workbook(tmp_path / "t.xlsx", {"date_1904": date_1904})
    book.add_worksheet().write_column(0, 0, ["t", *days], book.add_format({"num_format": style}))
    assert cells(book) == {"t": texts}


def test_dates_stay_dates_and_day_zero_is_a_gap(book):
    style = book.add_format({"num_format": "dd/mm/yyyy"})
    book.add_worksheet().write_column(0, 0, ["day", datetime(2024, 3, 4), 0], style)
    assert cells(book) == {"day": ["2024-03-04 00:00:00", None]}


def test_a_merged_cell_holds_for_all_that_it_covers(book):
    sheet = book.add_worksheet()
    sheet.merge_range("B2:D2", "Sales")
    sheet.merge_range("B4:B5", "region")
    sheet.merge_range("C4:D4", "units")
    sheet.write_row("C5", ["old", "new"])
    sheet.merge_range("B6:B7", "north")
    sheet.write_row("C6", [1, 2])
    sheet.merge_range("C7:D7", 3)
    sheet.merge_range("B8:D8", "Checked by hand")
    sheet.write_row("B9", [None, 4, 5])
    with pytest.warns(UserWarning, match="'Checked by hand'"):
        assert cells(book) == {
            "region": ["north", "north", None],
            "old": ["1", "3", "4"],
            "new": ["2", "3", "5"],
        }


@pytest.mark.parametrize("results", [(0, 0), ("", ""), (2, "")])
def test_a_formula_without_a_result_is_refused(book, results):
    book.add_worksheet("Notes")
    sheet = book.add_worksheet("R&D")
    sheet.write_column("A1", ["n", 1, 2])
    sheet.write("B1", "twice")
    for row, result in enumerate(results, 2):
        sheet.write_formula(f"B{row}", f"=2*A{row}", value=result)
    with pytest.raises(ValueError, match="formulas without a stored result, as in column B"):
        cells(book)


def test_a_formula_is_read_as_its_result(book):
    sheet = book.add_worksheet()
    sheet.write("A1", "n")
    for row, result in enumerate([0, 4], 1):
        sheet.write_formula(row, 0, "=B1", value=result)
    assert cells(book) == {"n": ["0", "4"]}
