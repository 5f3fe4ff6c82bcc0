import polars as pl
import pytest

import ratewright as rw

POLICIES = rw.datasets.motor(5_000)


def test_exposure_written_as_in_r_gives_rates_per_unit_of_it():
    model = rw.glm("claims ~ area + offset(log(exposure))", POLICIES, family="poisson")
    by_area = POLICIES.select((pl.sum("claims") / pl.sum("exposure")).over("area")).to_series().to_numpy()
    unexposed = POLICIES.drop("exposure")
    assert model.predict(unexposed, kind="rate") == pytest.approx(by_area)
    assert rw.Tariff.from_models(model).rate(unexposed) == pytest.approx(by_area)
    assert rw.validate(model).exposure == pytest.approx(POLICIES["exposure"].sum())
    assert model.update("claims ~ 1").predict()[0] == pytest.approx(POLICIES["claims"].mean())


def test_other_logged_offsets_are_not_exposure():
    claims = POLICIES.filter(pl.col("claims") > 0)
    for model in [
        rw.glm("cost ~ offset(log(value))", claims, family="gamma"),
        rw.glm("claims ~ offset(log(premium)) + offset(log(exposure))", POLICIES, family="poisson"),
        rw.auto("claims ~ area", POLICIES, family="poisson", current="premium"),
    ]:
        with pytest.raises(rw.OptionError, match="a table cannot hold"):
            rw.Tariff.from_models(model)


def test_exposure_given_twice_is_refused():
    with pytest.raises(rw.OptionError, match="count twice"):
        rw.glm("claims ~ offset(log(exposure))", POLICIES, family="poisson", exposure="exposure")


def fit_frequency(formula, **options):
    return rw.glm(formula, POLICIES, family="poisson", **options)


def test_exposure_in_another_letter_case_does_not_count_twice():
    with pytest.raises(rw.OptionError, match="count twice"):
        fit_frequency("claims ~ age + offset(log(Exposure))", exposure="exposure")
    with pytest.raises(rw.OptionError, match="count twice"):
        fit_frequency("claims ~ age + offset(log(exposure))").update(exposure="EXPOSURE")


def test_the_response_in_another_letter_case_is_not_a_predictor():
    with pytest.raises(rw.FormulaError, match="on both sides"):
        fit_frequency("claims ~ age + Claims")
    with pytest.raises(rw.FormulaError, match="on both sides"):
        fit_frequency("claims ~ age").update("~ . + CLAIMS")


def test_terms_match_in_any_letter_case():
    model = fit_frequency("claims ~ Age + log(value) + AGE")
    assert model.terms == ["Age", "log(value)"]
    assert fit_frequency("claims ~ age + bonus - Age").terms == ["bonus"]
    assert model.update("~ . - log(Value)").terms == ["Age"]
    assert rw.step(model, upper=". + age", lower="age + log(VALUE)").model.terms == model.terms


def test_columns_that_differ_only_in_letter_case_stay_distinct():
    data = POLICIES.with_columns(Age=pl.col("vehicle_age"))
    assert rw.glm("claims ~ age + Age", data, family="poisson").rank == 3
