import numpy as np
import polars as pl
import pytest

import ratewright as rw


def fit_frequency(right, data, **options):
    return rw.glm(f"claims ~ {right}", data, **{"family": "poisson", "exposure": "exposure"} | options)


def fit_severity(right, data, family="gamma"):
    return rw.glm(
        f"I(cost / claims) ~ {right}", data.filter(pl.col("claims") > 0), family=family, weights="claims"
    )


def measure_max_error(tariff, data, *models):
    expected = np.prod([model.predict(data, kind="rate") for model in models], axis=0)
    return np.abs(tariff.rate(data) / expected - 1).max()


@pytest.mark.parametrize(
    "right",
    [
        "1",
        "0 + area + fuel",
        "area * gender + area:fuel",
        "0 + area:gender",
        "band(age, [25, 60]) * gender + band(age, [40])",
        'group(area, {"low": ["A", "B"]}) + lump(body, min_share=0.1)',
        "bonus:gender + ns(age, df=4) * fuel",
        "band(age, [25]) + hinge(age, 60) + age:band(age, [40])",
        'I(age < 25) * gender + I((area == "F") & (bonus > 3)) + band(log(value), quantiles=4)',
        'area + fixed(gender, {"M": 1.1}) + fixed(band(age, [25]), {"(-inf, 25)": 1.5})',
        "credibility(postcode, strength=50) + fuse(vehicle_age, strength=0.0005)",
        "s(age, by=gender, strength=1) + gender",
    ],
)
def test_levels_bands_and_whole_numbers_are_exact(motor, right):
    model = fit_frequency(right, motor)
    assert measure_max_error(rw.Tariff.from_models(model), motor, model) < 1e-11


@pytest.mark.parametrize("tolerance", [1e-3, 1e-4])
@pytest.mark.parametrize(
    "right",
    [
        "log(value) + I(log(value)^2) + price_change",
        "bs(value, df=6) * gender",
        "I(value / age) + I(1 / value) + clip(price_change, -0.033, 0.117)",
        "log(value) * age",
        "s(age, price_change, k=4, strength=1)",
    ],
)
def test_curves_are_within_tolerance_and_the_worst_error_is_recorded(motor, right, tolerance):
    model = fit_frequency(right, motor)
    tariff = rw.Tariff.from_models(model, tolerance=tolerance)
    assert tariff.worst_error == pytest.approx(measure_max_error(tariff, motor, model), rel=1e-6)
    assert tolerance / 20 < tariff.worst_error <= tolerance


def test_frequency_and_severity_share_tables(motor):
    models = (
        fit_frequency("band(age, [25, 60]) + area", motor),
        fit_severity("band(age, [40]) + area + log(value)", motor),
    )
    tariff = rw.Tariff.from_models(*models)
    assert list(tariff.tables) == ["age", "area", "value"]
    assert tariff.tables["age"]["age"].to_list() == ["(-inf, 25)", "[25, 40)", "[40, 60)", "[60, inf)"]
    assert {motor["value"].min(), motor["value"].max()} < set(tariff.tables["value"]["value"])
    by_area = motor.group_by("area").agg(pl.sum("exposure")).sort("area")["exposure"]
    np.testing.assert_allclose(tariff.tables["area"]["exposure"], by_area)
    assert measure_max_error(tariff, motor, *models) <= 0.001


def test_one_factor_gives_the_observed_frequencies(motor):
    tariff = rw.Tariff.from_models(fit_frequency("area", motor))
    observed = motor.group_by("area").agg(pl.sum("claims") / pl.sum("exposure")).sort("area")["claims"]
    assert tariff.base_rate == pytest.approx(observed[2])
    np.testing.assert_allclose(tariff.tables["area"]["relativity"], observed / observed[2])


def test_an_interaction_is_one_along_its_bases_and_fixed_values_stay(motor):
    tables = rw.Tariff.from_models(fit_frequency('age * gender + fixed(fuel, {"petrol": 1.1})', motor)).tables
    assert tables["fuel"]["relativity"].to_list() == pytest.approx([1.1, 1, 1])
    base = tables["age"].filter(pl.col("relativity") == 1)["age"].item()
    along = tables["age:gender"].filter((pl.col("age") == base) | (pl.col("gender") == "M"))
    np.testing.assert_allclose(along["relativity"], 1)


def test_a_lognormal_tariff_gives_the_mean(motor):
    claims = motor.filter(pl.col("claims") == 1)
    logs = np.log(claims["cost"].to_numpy())
    with pytest.warns(rw.FitWarning, match="of the actual total"):  # These claims are gamma.
        tariff = rw.Tariff.from_models(rw.glm("cost ~ 1", claims, family="lognormal"))
    assert tariff.base_rate == pytest.approx(np.exp(logs.mean() + logs.var() / 2))


def test_perils_add(motor):
    pair = fit_frequency("area", motor), fit_severity("body", motor)
    tweedie = rw.glm("I(cost / exposure) ~ area + age", motor, family=rw.Tweedie(1.5), weights="exposure")
    tariff = rw.Tariff.from_perils({"damage": pair, "theft": tweedie})
    assert list(tariff.tables) == ["damage/area", "damage/body", "theft/area", "theft/age"]
    expected = pair[0].predict(motor, "rate") * pair[1].predict(motor) + tweedie.predict(motor)
    np.testing.assert_allclose(tariff.rate(motor), expected, rtol=1e-12)


def test_fused_bands_merge(motor):
    model = fit_frequency("fuse(vehicle_age, strength=0.0005)", motor)
    table = rw.Tariff.from_models(model).tables["vehicle_age"]
    assert 1 < len(table) == len(np.unique(model.predict(kind="rate").round(12))) < 20


def test_beyond_the_range_is_flat_or_an_error(motor):
    model = fit_frequency("age", motor)
    ends = model.predict({"age": [18, 90]}, "rate")
    np.testing.assert_allclose(rw.Tariff.from_models(model, beyond="flat").rate({"age": [5, 120]}), ends)
    with pytest.raises(rw.DataError, match=r"no price for '120', in 1 row \(row 2\)"):
        rw.Tariff.from_models(model, beyond="error").rate({"age": [90, 120]})


def test_saved_models_make_a_tariff_with_or_without_rows(motor, tmp_path):
    model = fit_frequency("log(value) + area", motor)
    model.save(tmp_path / "model.json")
    for data, name in [(None, "log(value)"), (motor, "value")]:
        tariff = rw.Tariff.from_models(rw.load(tmp_path / "model.json"), data=data)
        assert list(tariff.tables) == [name, "area"]
        assert measure_max_error(tariff, motor, model) <= 0.001


def test_an_empty_cell_and_a_new_credibility_level_have_no_price(motor):
    data = motor.filter((pl.col("area") != "C") | (pl.col("fuel") != "diesel"))
    with pytest.warns(rw.FitWarning):
        model = fit_frequency("area * fuel", data)
    tariff = rw.Tariff.from_models(model)
    assert measure_max_error(tariff, data, model) < 1e-11
    with pytest.raises(rw.DataError, match="'C':'diesel'"):
        tariff.rate(motor)
    with pytest.raises(rw.DataError, match="'Z'"):
        rw.Tariff.from_models(fit_frequency("credibility(area, strength=5)", motor)).rate({"area": "Z"})


def test_blanks_are_priced_only_where_they_are_a_level(motor):
    data = motor.with_columns(pl.when(pl.col("policy_id") % 9 > 0).then(pl.col("value")))
    model = fit_frequency('band(log(value), [9.5], missing="unknown") + age', data)
    tariff = rw.Tariff.from_models(model)
    assert measure_max_error(tariff, data, model) < 1e-11
    for quote in [{"value": -1, "age": 30}, {"value": 1e4, "age": None}, {"value": 1e4, "age": np.inf}]:
        with pytest.raises(rw.DataError, match="no price"):
            tariff.rate(quote)


def test_what_tables_cannot_hold_is_refused_with_a_remedy(motor):
    without_claims = motor.with_columns(claims=pl.col("claims") * (pl.col("area") != "F"))
    with pytest.warns(rw.FitWarning):
        separated = fit_frequency("area", without_claims)
    unequal_levels = fit_frequency("area", motor), fit_severity("area", without_claims)
    for models, message in [
        ([separated], r"zero or infinity at area = F.*group\(\)"),
        (unequal_levels, r"(?s)no price for 'F'.*credibility\(\)"),
        ([fit_frequency("area", motor, offset="price_change")], r"offset price_change.*fixed\("),
        ([fit_frequency("area + offset(log(bonus + 1))", motor)], "exposure="),
        ([rw.glm("lapsed ~ age", motor, family="binomial")], 'link="log"'),
        ([unequal_levels[0], unequal_levels[0]], "from_perils"),
        ([], "fitted models"),
    ]:
        with pytest.raises(rw.RatewrightError, match=message):
            rw.Tariff.from_models(*models, claims_without_cost="nil")


def test_a_curve_is_read_at_the_levels_of_the_same_column(motor):
    models = fit_frequency("C(bonus)", motor), fit_severity("bonus + band(bonus, [4])", motor)
    tariff = rw.Tariff.from_models(*models)
    assert tariff.tables["bonus"]["bonus"].to_list() == list("0123456789")
    assert measure_max_error(tariff, motor, *models) < 1e-11


def test_overlapping_terms_are_refused_only_if_they_leave_prices_undetermined(motor):
    with pytest.warns(rw.FitWarning):
        determined = fit_frequency("area:gender", motor)
    assert measure_max_error(rw.Tariff.from_models(determined), motor, determined) < 1e-11
    with pytest.warns(rw.FitWarning):
        model = fit_frequency("area + zone", motor.with_columns(zone=pl.col("area").is_in(["A", "B"])))
    with pytest.raises(rw.DataError, match="cannot tell zone"):
        rw.Tariff.from_models(model)
