"""For random models, weights and adjustments, the total meets its target and every export equals `rate`."""

from functools import cache

import numpy as np
import polars as pl
import pytest

import ratewright as rw

TERMS = [
    ["area", 'group(area, {"low": ["A", "B"]})', "credibility(area, strength=0.05)", "area * gender"],
    ["band(age, [25, 60])", "ns(age, df=3)", "age", "I(age < 25)"],
    ["log(value)", "band(value, quantiles=3)", "price_change", "1"],
    ["bonus", 'fixed(fuel, {"diesel": 1.1})', "hinge(vehicle_age, 5)", "1"],
]
SEEDS = range(12)


def fit_random_models(generator, policies, weights):
    def draw_terms(count):
        return " + ".join(generator.choice(choices) for choices in TERMS[:count])

    if generator.random() < 0.3:
        formula = f"I(cost / exposure) ~ {draw_terms(4)}"
        return [rw.glm(formula, policies, family=rw.Tweedie(1.5), weights="exposure", **weights)]
    response, role = [("claims", "exposure"), ("I(claims / exposure)", "weights")][generator.integers(2)]
    frequency = rw.glm(
        f"{response} ~ {draw_terms(4)}", policies, family="poisson", **{role: "exposure"}, **weights
    )
    response = generator.choice(["I(cost / claims)", "clip(cost / claims, high=4000)"])
    claimed = policies.filter(pl.col("claims") > 0)
    return [
        frequency,
        rw.glm(f"{response} ~ {draw_terms(2)}", claimed, family="gamma", weights="claims", **weights),
    ]


@cache
def build_case(seed):
    """Return a randomly adjusted tariff, and its portfolio with and without frequency weights."""
    generator = np.random.default_rng(seed)
    policies = rw.datasets.motor(6_000, seed=seed).with_columns(pl.col(pl.Enum).cast(pl.String))
    copies = generator.integers(1, 4, len(policies)) if seed % 2 else np.ones(len(policies), int)
    policies = policies.with_columns(copies=copies)
    weights = {"frequency_weights": "copies"} if seed % 2 else {}
    perils = {
        name: fit_random_models(generator, policies, weights) for name in ["damage", "theft"][: 1 + seed // 8]
    }
    tariff = rw.Tariff.from_perils(perils, beyond=str(generator.choice(["margin", "flat", "error"])))
    area_table = next(name for name in tariff.tables if name.endswith("area"))
    adjustments = [
        lambda item: item.with_relativities({area_table: {"F": generator.uniform(1, 2)}}).refit(),
        lambda item: item.cap(0.8, 1.4, tables=area_table),
        lambda item: item.round(3),
        lambda item: item.rebalance(policies, total=1e6, fixed_expense=3),
    ]
    for index in generator.permutation(4)[: generator.integers(1, 5)]:
        tariff = adjustments[index](tariff)
    return tariff, policies, policies[np.repeat(np.arange(len(policies)), copies)]


def draw_quotes(seed):
    """Return quotes of which some are fractional, negative or far outside the data."""
    generator = np.random.default_rng(seed)
    numbers = ["age", "value", "bonus", "vehicle_age", "price_change"]
    factors = generator.choice([1, 1.25, 40, -1], (len(numbers), 24), p=[0.85, 0.09, 0.03, 0.03])
    scaled = [pl.col(name) * factor for name, factor in zip(numbers, factors, strict=True)]
    return build_case(seed)[1].head(24).select("area", "gender", "fuel", *scaled)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_total_equals_the_target(seed):
    tariff, policies, expanded = build_case(seed)
    exposure = expanded["exposure"].to_numpy()
    losses = expanded["cost"].sum()
    for target, expected in [
        ({"total": 2e6, "fixed_expense": 10}, 2e6),
        ({"loss_ratio": 0.6, "losses": "cost", "variable_expense": 0.2}, losses / 0.6),
        (
            {"losses": "cost", "fixed_expense": 9, "variable_expense": 0.1},
            (losses + 9 * exposure.sum()) / 0.9,
        ),
    ]:
        balanced = tariff.rebalance(policies, **target)
        assert balanced.rate(expanded) @ exposure == pytest.approx(expected, rel=1e-10)
        impact = balanced.impact("premium", policies)
        assert (impact.proposed, impact.distribution["policies"].sum()) == pytest.approx(
            (expected, len(expanded))
        )
    # Each peril models the same cost. A gamma or Tweedie model balances it closely, and not exactly.
    on_expected_losses = tariff.rebalance(policies, loss_ratio=0.6).rate(expanded) @ exposure
    assert on_expected_losses == pytest.approx(len(tariff.base_rates) * losses / 0.6, rel=0.01)


@pytest.mark.parametrize("seed", SEEDS[1::2])
def test_each_export_equals_rate(seed, check_export):
    rates = check_export(build_case(seed)[0], draw_quotes(seed))
    assert np.isfinite(rates).sum() > 5


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", ["tariff.json", "tariff.xlsx"])
def test_a_saved_tariff_equals_rate(seed, name, tmp_path):
    tariff, policies, _ = build_case(seed)
    tariff.export(tmp_path / name)
    np.testing.assert_allclose(
        rw.Tariff.read(tmp_path / name).rate(policies), tariff.rate(policies), rtol=1e-12
    )
