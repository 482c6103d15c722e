import datetime

import numpy as np
import openpyxl
import pytest
import xlwt
from reading.helpers import HOUSES, assert_values, read

from scaleback import ScalebackError
from scaleback.data.formats import workbook
from scaleback.errors import UsageError

NAMES = ("Size", "Rooms", "Price")


@pytest.fixture
def book(tmp_path):
    def write(top=1, left=1, **sheets):
        made = openpyxl.Workbook()
        made.remove(made.active)
        for title, rows in sheets.items():
            sheet = made.create_sheet(title)
            for down, row in enumerate(rows):
                for across, value in enumerate(row):
                    sheet.cell(top + down, left + across, value)
        made.save(path := tmp_path / "book.xlsx")
        return path

    return write


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ([NAMES], []),
        ([], []),
        ([["Title"], [], NAMES, ["sqft", None, "USD"]], [[], ["Total", 39, 1], ["Source: county"]]),
    ],
)
def test_small_numbers_keep_their_digits_in_any_layout(book, above, below):
    table = [[float(f"{cell / 7e13:.15g}") for cell in row] for row in HOUSES]
    assert_values(read(book(top=3, left=2, data=[*above, *table, *below])), table)


def test_numbers_as_text_and_bad_cells(book):
    table = [list(row) for row in HOUSES]
    table[0][0], table[1][2], table[7][0] = " 2104", "$329,900", "oops"
    found = read(book(top=3, left=2, data=[NAMES, *table]))
    assert_values(found, [*HOUSES[:7], (np.nan, *HOUSES[7][1:]), *HOUSES[8:]])
    assert "'oops' (cell B11)" in found.notes


def test_dates_truths_and_repeated_names(book):
    rows = [[datetime.date(1970, 1, n), n % 2 == 0, n, n * n] for n in range(1, 6)]
    path = book(data=[["day", "a", "a", "y"], *rows])
    assert read(path).dataset.ignored == {"day": "dates or times"}
    found = read(path, features=[1, 2, 3])
    assert found.names == ["day", "a", "a_2", "y"]
    assert_values(found, [[n - 1, n % 2 == 0, n, n * n] for n in range(1, 6)])


def test_sheets(book):
    path = book(
        empty=[], notes=[["About"], ["Houses"]], data=[NAMES, *HOUSES], more=[NAMES, *HOUSES[:3]]
    )
    found = read(path)
    assert_values(found, HOUSES)
    assert "'data'" in found.notes
    for sheet in ("MORE", 4):
        assert_values(read(path, sheet=sheet), HOUSES[:3])
    with pytest.raises(UsageError, match="no sheet 'houses'"):
        read(path, sheet="houses")
    with pytest.raises(ScalebackError, match="empty"):
        read(path, sheet="empty")


def test_xls(tmp_path):
    made = xlwt.Workbook()
    sheet = made.add_sheet("data")
    for down, row in enumerate([NAMES, *HOUSES]):
        for across, value in enumerate(row):
            sheet.write(down, across, value)
    made.save(path := tmp_path / "book.xls")
    assert_values(read(path), HOUSES)


def test_limits(book, monkeypatch):
    with pytest.raises(ScalebackError, match="too far"):
        read(book(top=1_000_000, left=16_000, data=[NAMES, *HOUSES]))
    monkeypatch.setattr(workbook, "MAX_UNPACKED", 1000)
    with pytest.raises(ScalebackError, match="unpacks"):
        read(book(data=[NAMES, *HOUSES]))
