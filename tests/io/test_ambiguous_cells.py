"""Cells whose meaning would change silently if they were read as plain numbers or dates."""

from datetime import date

import openpyxl
import pytest
import xlsxwriter

import ratewright as rw


def write_column(write_csv, cells, header="x", name="policies.csv"):
    return write_csv(f"y,{header}", *(f"1,{cell}" for cell in cells), name=name)


@pytest.mark.parametrize(
    ("cell", "order"),
    [("13/02/55", None), ("2/13/55", None), ("13-Feb-55", None), ("13FEB55", None), ("55/02/13", "ymd")],
)
def test_a_two_digit_year_far_ahead_needs_earliest_year(write_csv, cell, order):
    path = write_column(write_csv, ["2060-01-01"] * 1_500 + [cell])
    with pytest.raises(rw.DataError, match=f"'x'.*'{cell}' in row 1501.*1955 or 2055.*earliest_year"):
        rw.read(path, date_order=order)
    for earliest_year, year in [(1930, 1955), (1955, 1955), (1956, 2055), (2000, 2055)]:
        assert rw.read(path, date_order=order, earliest_year=earliest_year)["x"][-1] == date(year, 2, 13)


def test_recent_two_digit_years_are_read_but_no_birth_is_in_the_future(write_csv):
    next_year = date.today().year + 1
    cells = ["2/13/24", "2/29/00", "2/13/85", f"2/13/{next_year % 100}"]
    assert rw.read(write_column(write_csv, cells))["x"].dt.year().to_list() == [2024, 2000, 1985, next_year]
    with pytest.raises(rw.DataError, match="row 4.*earliest_year"):
        rw.read(write_column(write_csv, cells, "driver_dob"))
    with pytest.raises(rw.OptionError, match="earliest_year must be a four-digit year"):
        rw.read("policies.csv", earliest_year=30)


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ("£100", "€200", "currencies"),
        ("100 $", "(£2.50)", "currencies"),
        ("50%", "50", "percentages"),
        ("0.5", "50%", "percentages"),
        ("1.1", "1.10", "different codes"),
    ],
)
def test_mixed_notation_is_refused_in_one_file_and_across_files(write_csv, tmp_path, first, second, cause):
    path = write_column(write_csv, [first] * 1_500 + [second])
    with pytest.raises(rw.DataError, match=f"'x'.* in row 1 and .* in row 1501.*{cause}.*--text"):
        rw.read(path)
    assert rw.read(path, text=["x"])["x"][-1] == second
    write_column(write_csv, [first], name="part-1.csv")
    write_column(write_csv, [second], name="part-2.csv")
    with pytest.raises(rw.DataError, match=f"'x'.*part-.*part-.*{cause}"):
        rw.glm("y ~ x", tmp_path / "part-*.csv", family="poisson")


@pytest.mark.parametrize(
    "cells",
    [
        ["1.1", "1.10", "2.35"],
        ["1.5", "1.50"],
        ["1.1", "1.10", "1.05"],
        ["1.10", "1.20"],
        ["£1.5", "2", "£3"],
    ],
)
def test_amounts_are_numbers_however_they_are_padded(write_csv, cells):
    expected = [float(cell.lstrip("£")) for cell in cells]
    assert rw.read(write_column(write_csv, cells))["x"].to_list() == expected


def test_the_column_name_or_decimal_decides_between_codes_and_amounts(write_csv):
    assert rw.read(write_column(write_csv, ["1.1", "1.10"]), decimal=".")["x"].to_list() == [1.1, 1.1]
    with pytest.raises(rw.DataError, match="different codes"):
        rw.read(write_column(write_csv, ["1.1", "1.10", "2.35"], "trade_code"))


@pytest.mark.parametrize("other_row", ["1,2", ",2", '1,"two\nlines"'])
@pytest.mark.parametrize("blank_count", [3, 4, 40])
def test_a_long_row_is_refused_after_any_number_of_blank_cells(write_csv, other_row, blank_count):
    lines = ["x,y", *[other_row, "1,2"] * 150, f"3,4{',' * blank_count}"]
    assert len(rw.read(write_csv(*lines, "5,6"), columns=["x"])) == 302
    lines[-1] += ",9"
    with pytest.raises(rw.DataError, match=f"has {blank_count + 3} values, but the header has 2"):
        rw.read(write_csv(*lines, "5,6"), columns=["x"])


def test_a_formula_with_no_stored_value_is_refused_only_in_a_selected_column(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Data")
    cells = {"B1": "=TODAY()", "C3": "x", "D3": "cost", "C4": 1, "D4": 5, "C5": 2, "D5": "=C5*2"}
    for reference, value in cells.items():
        sheet[reference] = value
    book.save(path := tmp_path / "a.xlsx")
    with pytest.raises(rw.DataError, match="'cost'.*1 formula with no stored value .first: cell D5"):
        rw.read(path)
    assert rw.read(path, columns=["x"])["x"].to_list() == [1, 2]


def test_a_placeholder_zero_is_refused_and_stored_values_are_read(tmp_path):
    def write_formulas(values):
        with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["x", "cost"])
            for row, value in enumerate(values, 1):
                sheet.write(row, 0, row)
                sheet.write_formula(row, 1, f"=2*A{row + 1}-2", None, value)
        return path

    assert rw.read(write_formulas([0, 2]))["cost"].to_list() == [0, 2]
    with pytest.raises(rw.DataError, match="2 formulas with no stored value"):
        rw.read(write_formulas([0, 0]))


def test_currency_formats_may_differ_between_columns_but_not_within_one(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        pounds, euros = (book.add_format({"num_format": code}) for code in ('"£"0', "[$€-407]0"))
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["pounds", "mixed"])
        sheet.write_row(1, 0, [1, 2], pounds)
        sheet.write(2, 1, 3, euros)
    assert rw.read(path, columns=["pounds"])["pounds"].to_list() == [1, None]
    with pytest.raises(rw.DataError, match="'mixed'.*£ in cell B2 and € in cell B3"):
        rw.read(path)
