import numpy as np
import polars as pl
import pytest

import ratewright as rw

# Claims a year are 0.1 in area A, and 0.2 and 0.05 in B and C; the young claim twice as often.
CELLS = pl.DataFrame(
    {
        "area": ["A", "A", "B", "B", "C", "C"],
        "age": [20, 40] * 3,
        "exposure": [100, 400, 100, 100, 100, 200],
        "claims": [20, 40, 40, 20, 10, 10],
    }
)


@pytest.fixture(scope="module")
def tariff():
    return rw.Tariff.from_models(
        rw.glm("claims ~ area + band(age, [25])", CELLS, family="poisson", exposure="exposure")
    )


def get_relativities(tariff, name):
    return pytest.approx(tariff.tables[name]["relativity"].to_list())


def test_overrides_change_only_their_cells_and_are_recorded(tariff):
    changed = tariff.with_relativities({"age": {21: 1.5}}, area={"B": 1.8}, base_rate=100)
    np.testing.assert_allclose(changed.rate(CELLS), [150, 100, 270, 180, 75, 50])
    assert changed.adjustments == [
        "Set age: (-inf, 25) from 2 to 1.5",
        "Set area: B from 2 to 1.8",
        "Set base rate from 0.1 to 100",
    ]
    assert get_relativities(tariff, "area") == [1, 2, 0.5]


def test_cap_and_round(tariff):
    assert get_relativities(tariff.cap(0.8, 1.5), "area") == [1, 1.5, 0.8]
    assert get_relativities(tariff.cap(high=1.5, tables="area"), "age") == [2, 1]
    assert get_relativities(tariff.with_relativities(area={"B": 1.005, "C": 0.124}).round(2), "area") == [
        1,
        1.01,
        0.12,
    ]


def test_current_indicated_and_selected_stand_side_by_side(tariff):
    table = tariff.cap(high=1.5).relativities(tariff.with_relativities(area={"B": 1.2}))
    assert table.filter(level="B").row(0) == pytest.approx(("area", "B", 200, 1.2, 2, 1.5))


def test_a_refit_balances_the_other_terms_around_an_override(tariff):
    refitted = tariff.with_relativities(area={"B": 1.5}).refit()
    young = 70 / (100 + 150 + 50)
    old = 70 / (400 + 150 + 100)
    assert refitted.base_rate == pytest.approx(old)
    assert get_relativities(refitted, "age") == [young / old, 1]
    assert get_relativities(refitted, "area") == [1, 1.5, 0.5]
    assert refitted.tables["age"]["indicated"].to_list() == pytest.approx([2, 1])


def test_a_refit_leaves_severity_alone_and_holds_interactions(motor):
    frequency = rw.glm(
        "claims ~ ns(age, df=3) * gender + I(age < 25) + area", motor, family="poisson", exposure="exposure"
    )
    severity = rw.glm(
        "I(cost / claims) ~ age + area + fuel",
        motor.filter(pl.col("claims") > 0),
        family="gamma",
        weights="claims",
    )
    with pytest.warns(rw.FitWarning, match="age < 25 multiplies the capped age"):
        capped = rw.Tariff.from_models(frequency, severity).cap(high=1.2, tables="age")
    refitted = capped.refit()
    for name in ["age", "gender", "age:gender", "age < 25", "fuel"]:
        assert get_relativities(refitted, name) == capped.tables[name]["relativity"].to_list()
    expected = refitted.rate(motor) / severity.predict(motor) * motor["exposure"].to_numpy()
    totals = motor.with_columns(expected=expected).group_by("area").agg(pl.sum("claims", "expected"))
    np.testing.assert_allclose(totals["expected"], totals["claims"], rtol=1e-8)


@pytest.mark.parametrize(
    ("options", "total"),
    [
        ({}, 140),
        ({"total": 500}, 500),
        ({"loss_ratio": 0.7}, 200),
        ({"loss_ratio": 0.5, "losses": "age"}, 360),
        ({"fixed_expense": 0.02, "variable_expense": 0.2}, 200),
    ],
)
def test_rebalancing_meets_its_target(tariff, options, total):
    balanced = tariff.cap(high=1.5).rebalance(CELLS, total=7).rebalance(CELLS, **options)
    assert balanced.rate(CELLS) @ CELLS["exposure"].to_numpy() == pytest.approx(total)
    assert balanced.fee == pytest.approx(0.025 if "fixed_expense" in options else 0)


def test_explain_multiplies_up_to_the_price(tariff):
    steps = tariff.rebalance(CELLS, fixed_expense=1).explain({"area": "B", "age": 20})
    assert steps["table"].to_list() == ["base rate", "area", "age", "fee", "total"]
    assert steps["value"].to_list() == [None, "B", "20", None, None]
    assert steps["rate"].to_list() == pytest.approx([0.1, 0.2, 0.4, 1, 1.4])


def test_impact_against_a_tariff_or_a_column(tariff):
    proposed = tariff.with_relativities(area={"B": 2.2, "C": 0.44})
    data = CELLS.with_columns(premium=pl.col("claims") / pl.col("exposure"))
    for impact in (proposed.impact(tariff, data), proposed.impact("premium", data)):
        assert (impact.current, impact.proposed) == pytest.approx((140, 143.6))
        assert (impact.largest_decrease, impact.largest_increase) == pytest.approx((-0.12, 0.1))
        assert impact.by("area")["change"].to_list() == pytest.approx([0, 0.1, -0.12], abs=1e-9)
        assert impact.by("age").select("level", "exposure").rows() == [("20", 300), ("40", 700)]
        assert "+2.57%" in repr(impact)
    bands = proposed.impact(tariff, data).distribution.filter(pl.col("policies") > 0)
    assert bands["band"].to_list() == ["-15% to -10%", "+0% to +5%", "+10% to +15%"]


def test_impact_bands_a_number_with_many_values(tariff, motor):
    data = motor.filter(pl.col("area").is_in(["A", "B"]))
    first = tariff.impact("premium", data).by("age").row(0, named=True)
    assert (first["level"], first["policies"]) == ("(-inf, 20)", (data["age"] < 20).sum())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.with_relativities(aera={"A": 1}), "Did you mean 'area'"),
        (lambda t: t.with_relativities(area={"Z": 1}), "no cell 'Z'"),
        (lambda t: t.with_relativities(area={"A": 0}), "above 0"),
        (lambda t: t.with_relativities(area={"A": float("nan")}), "above 0"),
        (lambda t: t.with_relativities(area={"A": 0.001}).round(2), "round to zero"),
        (lambda t: t.cap(2, 1), "low no more than high"),
        (lambda t: t.refit(), "nothing to refit"),
        (lambda t: t.cap(high=1.5).refit(CELLS), "fitted models"),
        (lambda t: t.relativities("premium"), "must be a tariff"),
        (lambda t: t.rebalance(CELLS, total=1, fixed_expense=1), "nothing after expenses"),
        (lambda t: t.rebalance(CELLS, variable_expense=20), "below 1"),
        (lambda t: t.rebalance(CELLS.head(0)), "no rows"),
        (lambda t: t.impact("premium", CELLS.with_columns(premium=0)), "premium is 0 in 6 rows"),
    ],
)
def test_mistakes_are_named(tariff, change, message):
    with pytest.raises(rw.RatewrightError, match=message):
        change(tariff)


@pytest.mark.parametrize(
    ("formula", "options", "total"),
    [("claims ~ area", {}, 6), ("I(claims / exposure) ~ area", {"weights": "exposure"}, 1_000)],
)
def test_severity_weights_are_never_taken_for_exposure(formula, options, total):
    frequency = rw.glm(formula, CELLS, family="poisson", **options)
    severity = rw.glm("I(age / claims) ~ 1", CELLS, family="gamma", weights="claims")
    for models in [(frequency, severity), (severity, frequency)]:
        tariff = rw.Tariff.from_models(*models)
        assert tariff.tables["area"]["exposure"].sum() == total
        assert tariff.impact(tariff, CELLS).distribution["exposure"].sum() == total


def test_a_refit_holds_a_fixed_table():
    model = rw.glm(
        'claims ~ fixed(area, {"B": 2}) + band(age, [25])', CELLS, family="poisson", exposure="exposure"
    )
    refitted = rw.Tariff.from_models(model).with_relativities(area={"B": 1.5}).refit()
    young = 70 / (100 + 150 + 100)
    old = 70 / (400 + 150 + 200)
    np.testing.assert_allclose(refitted.rate(CELLS), [young, old, 1.5 * young, 1.5 * old, young, old])


def test_a_refit_passes_over_empty_rows_and_the_penalty_of_a_held_term():
    data = pl.concat([CELLS, pl.DataFrame({"area": "Z", "age": 20, "exposure": 0, "claims": 0})])
    penalty = rw.Ridge(1e-12, weights={"area": 0})
    with pytest.warns(rw.FitWarning, match="exposure is 0"):
        model = rw.glm("claims ~ area + C(age)", data, family="poisson", exposure="exposure", penalty=penalty)
        refitted = rw.Tariff.from_models(model).with_relativities(area={"B": 1.5, "C": 0.5}).refit()
    assert refitted.rate(CELLS.head(2)) == pytest.approx([70 / 300, 70 / 650])


def test_a_band_is_found_by_a_number_in_text_as_a_project_file_gives_it(tariff):
    assert get_relativities(tariff.with_relativities(age={"21": 1.5}), "age") == [1.5, 1]


def test_unsound_amounts_are_counted_over_all_pieces(tariff):
    data = pl.concat([CELLS] * 10_000, rechunk=True).with_columns(premium=pl.col("age") - 20)
    negative = data.with_columns(exposure=pl.col("exposure") - 150)
    for attempt, message in [
        (lambda: tariff.rebalance(negative), "exposure is .* in 40,000 rows"),
        (lambda: tariff.impact(tariff, negative), "exposure is .* in 40,000 rows"),
        (lambda: rw.Tariff.from_perils(tariff.models, data=negative), "exposure is .* in 40,000 rows"),
        (lambda: tariff.impact("premium", data), "premium is 0 in 30,000 rows"),
    ]:
        with pytest.raises(rw.DataError, match=message):
            attempt()
