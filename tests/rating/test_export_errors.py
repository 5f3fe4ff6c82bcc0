"""Tariffs that a form cannot hold, and workbooks whose rows were changed."""

import sqlite3
from contextlib import closing
from datetime import time

import openpyxl
import polars as pl
import pytest

import ratewright as rw
from ratewright.cli import main

DATA = {"y": [1, 2, 3, 6], "area": list("abab"), "age": [20, 20, 40, 40], "doors": [3, 5, 3, 5]}


def build_tariff(terms, **columns):
    return rw.Tariff.from_models(rw.glm(f"y ~ {terms}", DATA | columns, family="poisson"))


def write_edited_workbook(tariff, path, sheet, cells):
    tariff.to_excel(path)
    workbook = openpyxl.load_workbook(path)
    for cell, value in cells.items():
        workbook[sheet][cell] = value
    workbook.save(path)
    return rw.Tariff.read(path)


@pytest.mark.parametrize(
    ("terms", "columns", "extension", "message"),
    [
        (
            'I(hour > "12:00")',
            {"hour": pl.Series([time(9), time(15)] * 2)},
            "sql",
            "puts text in order.*Use group",
        ),
        (
            'I(hour > "12:00")',
            {"hour": pl.Series([time(9), time(15)] * 2)},
            "pmml",
            "puts text in order, which PMML may do differently",
        ),
        ("rate", {"rate": DATA["area"]}, "pmml", "column named rate.*Rename it"),
        ('C(area, missing="x")', {"area": ["(blank)", None] * 2}, "xlsx", "area has levels.*alike.*Rename"),
        (f"I({'+'.join(['age'] * 2_000)} > 50000)", {}, "xlsx", "too long for Excel. Compute it as a column"),
        (
            f"I({'clip(' * 14}age{', 1, 50)' * 14} > 30)",
            {},
            "sql",
            "too deep for SQL. Compute it as a column",
        ),
    ],
    ids=["ordered text", "ordered text in PMML", "rate", "blank", "long", "deep"],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, terms, columns, extension, message):
    with pytest.raises(rw.DataError, match=message):
        build_tariff(terms, **columns).export(tmp_path / f"tariff.{extension}")
    assert not list(tmp_path.iterdir())


def test_the_calculator_is_not_for_a_portfolio(tmp_path):
    with pytest.raises(rw.DataError, match=r"1 to 1,000 quotes.*rate\(\) the rest"):
        build_tariff("area").to_excel(tmp_path / "tariff.xlsx", quotes={"area": ["a"] * 1_001})


def test_sql_gives_no_rate_when_one_side_of_an_and_is_missing():
    query = build_tariff("I((age > 30) & (doors > 4))").to_sql("sqlite")
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("create table policies (age, doors)")
        database.executemany("insert into policies values (?, ?)", [(40, 5), (40, 3), (20, None)])
        assert [row[-1] for row in database.execute(query)] == pytest.approx([6, 2, None])


def test_a_missing_workbook_is_named(tmp_path):
    with pytest.raises(rw.DataError, match="absent.xlsx.*Check"):
        rw.Tariff.read(tmp_path / "absent.xlsx")


def test_a_workbook_from_a_later_release_asks_for_an_upgrade(tmp_path):
    with pytest.raises(rw.DataError, match="tariff.xlsx.*later release. Upgrade"):
        write_edited_workbook(
            build_tariff("area"), tmp_path / "tariff.xlsx", "Definition", {"A1": '|{"version": 999}|'}
        )


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"A6": "five"}, "row 6 of the sheet doors has no valid doors"),
        ({column + row: None for column in "ABCD" for row in "56"}, "sheet doors.*Put its rows back"),
    ],
)
def test_corrupt_rows_are_located(tmp_path, cells, message):
    with pytest.raises(rw.DataError, match=message):
        write_edited_workbook(build_tariff("C(doors)"), tmp_path / "tariff.xlsx", "doors", cells)


def test_a_numbered_level_can_be_added_in_the_workbook(tmp_path):
    tariff = write_edited_workbook(
        build_tariff("C(doors)"), tmp_path / "tariff.xlsx", "doors", {"A7": 4, "D7": 1.5}
    )
    assert tariff.rate({"doors": [3, 4, 5]}) == pytest.approx([2, 3, 4])


def test_the_points_of_a_curve_can_be_moved_in_the_workbook(tmp_path):
    ends = build_tariff("age", age=[0, 0, 1, 1])
    tariff = write_edited_workbook(ends, tmp_path / "tariff.xlsx", "age", {"A6": 10})
    assert tariff.rate({"age": [0, 10]}) == pytest.approx([1.5, 4.5])


def test_the_log_of_workbook_edits_keeps_a_level_that_starts_with_nan(tmp_path):
    tariff = build_tariff("area", area=["lyon", "nantes"] * 2)
    edited = write_edited_workbook(tariff, tmp_path / "tariff.xlsx", "area", {"D5": None, "D6": 3})
    assert edited.adjustments == ["Set area in the workbook: lyon from 1 to no price and nantes from 2 to 3"]


def test_the_command_line_reads_a_macro_enabled_workbook(tmp_path, capsys):
    build_tariff("area").to_excel(tmp_path / "tariff.xlsx")
    path = (tmp_path / "tariff.xlsx").rename(tmp_path / "tariff.xlsm")
    (tmp_path / "quotes.csv").write_text("area\na\nb\n")
    main(["predict", str(path), str(tmp_path / "quotes.csv")])
    assert pl.read_csv(capsys.readouterr().out.encode())["rate"].to_list() == pytest.approx([2, 4])
