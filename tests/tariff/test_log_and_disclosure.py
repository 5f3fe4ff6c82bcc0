"""What a tariff logs, prints and shares is true, and holds no policy."""

import copy
import pickle

import numpy as np
import openpyxl
import polars as pl
import pytest

import ratewright as rw

POISSON = {"family": "poisson", "exposure": "exposure"}


@pytest.fixture(scope="module")
def tariff(motor):
    frequency = rw.glm("claims ~ area + band(age, [25, 60]) + bonus", motor, **POISSON)
    claimed = motor.filter(pl.col("claims") > 0)
    severity = rw.glm("I(cost / claims) ~ body", claimed, family="gamma", weights="claims")
    return rw.Tariff.from_models(frequency, severity)


def test_conflicting_keys_in_one_cell_are_refused(tariff):
    with pytest.raises(rw.OptionError, match=r"18 and 21 are both in the cell \(-inf, 25\)"):
        tariff.with_relativities(age={18: 2.0, 21: 1.5})
    with pytest.raises(rw.OptionError, match="given twice"):
        tariff.with_relativities({"age": {18: 2.0}}, age={70: 1.5})
    assert tariff.with_relativities(age={18: 2.0, 21: 2.0}).adjustments[0].count(" to 2") == 1


def test_the_printed_range_covers_cells_without_exposure(tariff):
    last_point = tariff.tables["bonus"].row(-1, named=True)
    assert last_point["exposure"] == 0
    assert "77.0000" in str(tariff.with_relativities(bonus={last_point["bonus"]: 77}))


@pytest.mark.parametrize(
    "right", ["area + bonus", "area * gender + band(age, [25]) + band(age, [25]):fuel", "0 + area:gender"]
)
def test_tariffs_with_equal_prices_have_equal_relativities(motor, right):
    model = rw.glm(f"claims ~ {right}", motor, **POISSON)
    selected = rw.Tariff.from_models(model)
    other_bases = rw.glm(f"claims ~ {right}", motor.reverse(), base_level="first", **POISSON)
    table = selected.relativities(current=rw.Tariff.from_models(other_bases))
    np.testing.assert_allclose(table["current"], table["selected"], rtol=1e-7)


def test_rebased_relativities_multiply_to_the_current_price(motor):
    selected = rw.Tariff.from_models(rw.glm("claims ~ area * gender", motor, **POISSON))
    current = rw.Tariff.from_models(
        rw.glm("claims ~ area * gender", motor.head(9_000), base_level="first", **POISSON)
    )
    values = {
        row[:2]: row[2] for row in selected.relativities(current).select("table", "level", "current").rows()
    }
    for area, gender in motor.select("area", "gender").unique().rows():
        product = values["base rate", None] * values["area", area] * values["gender", gender]
        product *= values["area:gender", f"{area}:{gender}"]
        assert product == pytest.approx(current.rate({"area": area, "gender": gender})[0])


def test_a_refit_logs_what_moved_and_nothing_else(motor):
    policies = motor.with_columns(is_city=pl.col("area").is_in(["E", "F"]) ^ (pl.col("policy_id") % 5 == 0))
    frequency = rw.glm("claims ~ area + is_city", policies, **POISSON)
    severity = rw.glm(
        "I(cost / claims) ~ body", policies.filter(pl.col("claims") > 0), family="gamma", weights="claims"
    )
    before = (
        rw.Tariff.from_models(frequency, severity).with_relativities(area=dict.fromkeys("ABCDEF", 1)).round(2)
    )
    after = before.refit()
    move = after.tables["is_city"]["relativity"][1] / before.tables["is_city"]["relativity"][1] - 1
    assert move > 0.1
    assert (
        f"around area, which moved is_city by up to {move:+.2%} (at TRUE) and base rate"
        in after.adjustments[-1]
    )
    assert after.tables["body"].equals(before.tables["body"])


@pytest.mark.parametrize(
    "bounds", [{"low": 150}, {"low": 5}, {"high": 0.15}, {"high": 2_000}, {"low": 80, "high": 120}]
)
def test_bounds_that_are_not_relativities_are_refused(tariff, bounds):
    with pytest.raises(rw.OptionError, match="bounds relativities"):
        tariff.cap(**bounds)


def test_a_pickle_holds_no_rows_and_a_copy_can_be_refitted(motor):
    policies = motor.with_columns(holder=pl.format("SECRET-{}", "policy_id"))
    tariff = rw.Tariff.from_models(rw.glm("claims ~ area + bonus", policies, **POISSON))
    content = pickle.dumps(tariff)
    assert b"SECRET" not in content
    assert len(content) < 20_000
    assert np.array_equal(pickle.loads(content).rate(motor), tariff.rate(motor))
    assert copy.deepcopy(tariff).with_relativities(area={"F": 1}).refit().base_rate != tariff.base_rate


@pytest.mark.parametrize(("options", "expected"), [({}, None), ({"min_cell_policies": 0}, 4 * 0.123456)])
def test_a_workbook_hides_the_exposure_of_a_small_cell(options, expected, tmp_path):
    policies = {"area": ["A"] * 5 + ["B"] * 4, "exposure": [0.5] * 5 + [0.123456] * 4, "claims": [1] * 9}
    rw.Tariff.from_models(rw.glm("claims ~ area", policies, **POISSON)).to_excel(
        tmp_path / "t.xlsx", **options
    )
    workbook = openpyxl.load_workbook(tmp_path / "t.xlsx")
    assert (workbook["area"]["B5"].value, workbook["area"]["B6"].value) == (2.5, expected)
    assert ("0.4938" in workbook["Definition"]["A1"].value) == (expected is not None)


@pytest.mark.parametrize("name", ["^x$", "*"])
def test_a_column_name_is_never_read_as_a_pattern(name, tmp_path):
    tariff = rw.Tariff.from_models(
        rw.glm(f"y ~ `{name}`", {name: list("aabb"), "y": [1, 1, 2, 4]}, family="poisson")
    )
    assert tariff.tables[name].columns[0] == name
    assert pl.read_csv(tariff.to_csv(tmp_path)[-1]).height in (1, 2)
    tariff.to_excel(tmp_path / "tariff.xlsx")
    assert rw.Tariff.read(tmp_path / "tariff.xlsx").rate({name: "b"}) == pytest.approx(3)


def test_a_single_policy_has_no_exposure_in_csv_and_a_warning_in_json(tmp_path):
    policies = {"area": ["A"] * 5 + ["B"], "exposure": [0.5] * 6, "claims": [1] * 6}
    tariff = rw.Tariff.from_models(rw.glm("claims ~ area", policies, **POISSON))
    assert pl.read_csv(tariff.to_csv(tmp_path)[1])["exposure"].to_list() == [2.5, None]
    with pytest.warns(rw.FitWarning, match="single policies, in area = B"):
        tariff.save(tmp_path / "tariff.json")
