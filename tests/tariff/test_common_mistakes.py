"""Mistakes that would otherwise give a plausible but wrong price."""

import numpy as np
import polars as pl
import pytest

import ratewright as rw

POLICIES = rw.datasets.motor(8_000)
FREQUENCY = rw.glm("claims ~ area + age", POLICIES, family="poisson", exposure="exposure")


def test_a_lognormal_whose_logs_are_not_normal_is_found_out_of_balance():
    generator = np.random.default_rng(0)
    rows = {"cost": generator.gamma(0.8, 1_000, 4_000), "kind": generator.choice(["a", "b", "c"], 4_000)}
    lognormal = rw.glm("cost ~ kind", rows, family="lognormal")
    with pytest.warns(rw.FitWarning, match=f"predicts {lognormal.predict().sum() / rows['cost'].sum():.0%}"):
        rw.Tariff.from_models(lognormal)
    assert [item.check for item in rw.diagnose(lognormal)] == ["balance"]
    assert not rw.diagnose(lognormal.update(family="gamma"))


def test_two_rates_do_not_multiply_however_their_exposure_is_given():
    premium = rw.glm("I(cost / exposure) ~ area", POLICIES, family=rw.Tweedie(1.5), weights="exposure")
    weighted = rw.glm("I(claims / exposure) ~ area", POLICIES, family="poisson", weights="exposure")
    for frequency in (FREQUENCY, weighted):
        with pytest.raises(rw.OptionError, match="product is not a rate"):
            rw.Tariff.from_models(frequency, premium)


def test_a_loss_ratio_in_percent_is_refused():
    with pytest.raises(rw.OptionError, match=r"Did you mean 0\.65"):
        rw.Tariff.from_models(FREQUENCY).rebalance(POLICIES, loss_ratio=65)


def test_exposure_as_an_offset_without_its_log_warns():
    for formula, options in [("claims ~ offset(exposure)", {}), ("claims ~ 1", {"offset": "exposure"})]:
        with pytest.warns(rw.FitWarning, match="no log"):
            rw.glm(formula, POLICIES, family="poisson", **options)


def test_a_cap_warns_of_a_second_table_on_the_same_column():
    tariff = rw.Tariff.from_models(FREQUENCY.update("~ . + band(age, [25])"))
    with pytest.warns(rw.FitWarning, match="together they may pass the cap"):
        tariff.cap(high=1.01, tables="age")


def test_quotes_may_be_rows():
    tariff = rw.Tariff.from_models(FREQUENCY)
    quotes = POLICIES.select("area", "age").head(3)
    assert np.array_equal(tariff.rate(quotes.to_dicts()), tariff.rate(quotes))
    assert tariff.rate(quotes.to_pandas().iloc[2]) == tariff.rate(quotes)[2]


def test_a_tariff_can_be_the_challenger():
    flat = rw.validate(FREQUENCY.update("~ 1"))
    deviance = flat.versus(rw.Tariff.from_models(FREQUENCY))["deviance"][1]
    assert deviance == pytest.approx(FREQUENCY.deviance, rel=1e-9)


@pytest.mark.parametrize(
    ("call", "pointer"),
    [
        (lambda: rw.diagnose(FREQUENCY, POLICIES), "rw.validate"),
        (lambda: rw.diagnose(FREQUENCY, POLICIES.to_pandas()), "rw.validate"),
        (lambda: FREQUENCY.relativities("area"), "filter"),
        (lambda: FREQUENCY.predict(POLICIES.drop("exposure")), 'kind="rate"'),
        (
            lambda: rw.glm(
                "y ~ 1",
                {"y": pl.Series(["no", "yes"], dtype=pl.Enum(["no", "yes", "zero"]))},
                family="binomial",
            ),
            '"yes"',
        ),
    ],
)
def test_natural_guesses_get_a_pointer(call, pointer):
    with pytest.raises(rw.RatewrightError, match=pointer):
        call()


@pytest.mark.parametrize(("response", "role"), [("I(cost / claims)", "weights"), ("cost", "exposure")])
def test_claim_counts_are_never_the_exposure_of_a_tariff(response, role):
    cells = POLICIES.group_by("area", "gender").agg(pl.sum("claims", "cost", "exposure"))
    frequency = rw.glm("I(claims / exposure) ~ area", cells, family="poisson", weights="exposure")
    severity = rw.glm(f"{response} ~ gender", cells, family="quasipoisson", **{role: "claims"})
    for models in [(frequency, severity), (severity, frequency)]:
        rates = rw.Tariff.from_models(*models).rebalance(cells, losses="cost").rate(cells)
        assert rates @ cells["exposure"].to_numpy() == pytest.approx(cells["cost"].sum())


def test_a_propensity_may_share_the_weights_of_the_frequency():
    share = rw.glm("lapsed ~ 1", POLICIES, family="quasibinomial", link="log", weights="exposure")
    expected = FREQUENCY.predict(kind="rate") * np.average(POLICIES["lapsed"], weights=POLICIES["exposure"])
    assert rw.Tariff.from_models(FREQUENCY, share).rate(POLICIES) == pytest.approx(expected)
