"""A tariff agrees with its models at any value, or gives no price."""

import numpy as np
import polars as pl
import pytest

import ratewright as rw

POISSON = {"family": "poisson", "exposure": "exposure"}
CURVES = [
    "log(value) + age",
    "ns(age, df=5) + bs(value, df=5)",
    "poly(age, 4) + log(vehicle_age + 1) + price_change",
    "s(age, strength=0.01) * gender + hinge(bonus, 3)",
    "log(value) * age",
]


def rate_or_nan(tariff, quote):
    try:
        return tariff.rate(quote)[0]
    except rw.DataError:
        return np.nan


@pytest.mark.parametrize("right", CURVES)
def test_any_price_is_within_tolerance_of_the_model(motor, right):
    model = rw.glm(f"claims ~ {right}", motor, **POISSON)
    tariff = rw.Tariff.from_models(model)
    generator = np.random.default_rng(0)
    quotes = motor.select(tariff.columns).head(400)
    for name in quotes.select(pl.selectors.numeric()).columns:
        scale = np.where(generator.random(400) < 0.3, generator.lognormal(0, 1, 400), 1)
        scaled = quotes[name] * scale
        quotes = quotes.with_columns(scaled.zip_with(pl.Series(generator.random(400) < 0.5), scaled.round()))
    rates = np.array([rate_or_nan(tariff, quote) for quote in quotes.to_dicts()])
    is_priced = np.isfinite(rates)
    assert 100 < is_priced.sum() < 400
    expected = model.predict(quotes.filter(is_priced), kind="rate")
    np.testing.assert_allclose(rates[is_priced], expected, rtol=tariff.tolerance)


@pytest.mark.parametrize("seed", range(8))
def test_the_margin_covers_an_ordinary_holdout(seed):
    training, holdout = rw.split(rw.datasets.motor(4_000, seed=seed), 0.3)
    model = rw.glm("claims ~ ns(age, df=3) + log(value) + vehicle_age + price_change", training, **POISSON)
    rates = rw.Tariff.from_models(model).rate(holdout)
    np.testing.assert_allclose(rates, model.predict(holdout, kind="rate"), rtol=0.001)


@pytest.mark.parametrize("value", [2e6, 0, -5])
def test_a_value_past_the_margin_has_no_price_also_after_a_refit(motor, value):
    tariff = rw.Tariff.from_models(rw.glm("claims ~ area + log(value)", motor, **POISSON))
    refitted = tariff.with_relativities(area={"F": 1.2}).refit()
    assert refitted.rate({"area": "A", "value": 1.2 * motor["value"].max()}) > 0
    for item in (tariff, refitted):
        with pytest.raises(rw.DataError, match=r"value .*from \d+ to \d+\) has no price"):
            item.rate({"area": "A", "value": value})


def test_a_fraction_has_a_price_only_where_the_line_is_within_tolerance():
    x = np.tile(np.arange(1.0, 8.0), 2)
    for slope, expected in [(0.02, np.exp(0.02 * 2.5)), (0.5, np.nan)]:
        model = rw.glm("y ~ x", {"x": x, "y": np.exp(slope * x)}, family="quasipoisson")
        rate = rate_or_nan(rw.Tariff.from_models(model), {"x": 2.5})
        assert rate == pytest.approx(expected, rel=0.001, nan_ok=True)


def test_a_trend_over_two_years_prices_the_next():
    model = rw.glm("claims ~ year", {"year": [2020, 2021], "claims": [100, 110]}, family="poisson")
    assert rw.Tariff.from_models(model).rate({"year": 2022}) == pytest.approx(121)
