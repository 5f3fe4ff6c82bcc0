import numpy as np
import openpyxl
import pytest
from rating.calculator_sheet import read_calculator_rates, recalculate_workbook

import ratewright as rw


def write_edited_workbook(tariff, path, edit, quotes=None):
    tariff.to_excel(path, quotes)
    workbook = openpyxl.load_workbook(path)
    edit(workbook)
    workbook.save(path)
    return path


@pytest.fixture(scope="module")
def small(motor):
    formula = "claims ~ area + band(age, [25, 60]) + bonus"
    return rw.Tariff.from_models(rw.glm(formula, motor, family="poisson", exposure="exposure"))


def test_the_calculator_gives_the_rate_and_the_workbook_reads_back(export_case, tmp_path, tmp_path_factory):
    data, expected = export_case.sample(min(len(export_case.rows), 25))
    export_case.tariff.to_excel(path := tmp_path / "tariff.xlsx", quotes=data, min_cell_policies=0)
    np.testing.assert_allclose(read_calculator_rates(path), expected, rtol=1e-9)
    assert np.array_equal(
        rw.Tariff.read(path).rate(export_case.rows), export_case.tariff.rate(export_case.rows)
    )
    path = recalculate_workbook(path, tmp_path_factory.getbasetemp())
    np.testing.assert_allclose(read_calculator_rates(path), expected, rtol=1e-9)
    reloaded = rw.Tariff.read(path)
    assert reloaded.adjustments == export_case.tariff.adjustments
    assert all(table.equals(export_case.tariff.tables[name]) for name, table in reloaded.tables.items())


def test_edits_reach_the_calculator_and_the_tariff(small, tmp_path, tmp_path_factory):
    def edit(workbook):
        workbook["Tariff"]["B5"] = 100
        workbook["Tariff"]["B6"] = 7
        workbook["area"]["A5"] = "B"
        workbook["area"]["D5"] = 2
        workbook["area"]["A6"] = "A"
        workbook["area"]["A11"] = "007"
        workbook["area"]["D11"] = 3
        workbook["age"]["B5"] = 30
        workbook["age"]["A6"] = 30
        workbook["age"]["E5"] = 1.5
        workbook["age"]["E6"] = 1
        workbook["bonus"]["D5"] = 1
        workbook["bonus"]["D6"] = 0.8

    quotes = {"area": ["B", "007"], "age": [29, 30], "bonus": [0, 0.5]}
    path = write_edited_workbook(small, tmp_path / "tariff.xlsx", edit, quotes)
    tariff = rw.Tariff.read(path)
    np.testing.assert_allclose(tariff.rate(quotes), [307, 277])
    assert len(tariff.adjustments) == 5
    np.testing.assert_allclose(
        read_calculator_rates(recalculate_workbook(path, tmp_path_factory.getbasetemp())), [307, 277]
    )


@pytest.mark.parametrize(
    ("sheet", "cell", "value", "message"),
    [
        ("area", "D6", "high", "row 6 of the sheet area is 'high'"),
        ("area", "D6", -1, "area has -1 at B"),
        ("area", "A6", "A", "rows 5 and 6 of the sheet area"),
        ("area", "D4", "Factor", "row 4 of the sheet area"),
        ("age", "B5", 30, "overlaps"),
        ("bonus", "D6", None, "curve with a gap"),
        ("Tariff", "B5", None, "no number beside 'base rate'"),
        ("Definition", "A1", None, "not a complete workbook"),
    ],
)
def test_a_corrupt_workbook_says_where(small, tmp_path, sheet, cell, value, message):
    path = write_edited_workbook(
        small, tmp_path / "tariff.xlsx", lambda workbook: workbook[sheet].__setitem__(cell, value)
    )
    with pytest.raises(rw.DataError, match=message):
        rw.Tariff.read(path)


def test_levels_are_text_and_the_calculator_starts_with_a_price(awkward, tmp_path):
    awkward.tariff.to_excel(path := tmp_path / "tariff.xlsx")
    cells = [row[0] for row in openpyxl.load_workbook(path).worksheets[2].iter_rows(min_row=5)]
    assert {cell.value for cell in cells} == set(awkward.rows['owner\'s "name"'])
    assert {cell.data_type for cell in cells} == {"s"}
    assert read_calculator_rates(path)[0] > 0


def test_an_edge_that_the_sheet_shortens_is_not_an_edit(tmp_path):
    data = {"x": [0.0, 1.0], "y": [1, 2]}
    tariff = rw.Tariff.from_models(rw.glm(f"y ~ band(x, [{0.1 + 0.2}])", data, family="poisson"))
    tariff.to_excel(path := tmp_path / "tariff.xlsx")
    assert rw.Tariff.read(path).adjustments == []
    assert rw.Tariff.read(path).rate({"x": 0.3}) == pytest.approx(1)


def test_the_workbook_does_not_replace_its_quotes(small, motor, tmp_path):
    motor.head(3).select(small.columns).write_excel(path := tmp_path / "quotes.xlsx")
    with pytest.raises(rw.DataError, match="is an input"):
        small.to_excel(path, quotes=path)


def test_quotes_may_come_in_several_files(small, motor, tmp_path):
    (directory := tmp_path / "quotes").mkdir()
    for part in range(2):
        motor.slice(3 * part, 3).write_parquet(directory / f"{part}.parquet")
    small.to_excel(path := tmp_path / "tariff.xlsx", quotes=directory)
    np.testing.assert_allclose(read_calculator_rates(path), small.rate(motor.head(6)))
