import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import ratewright as rw
from ratewright import datasets
from ratewright.families import FAMILIES

POISSON = {"family": "poisson", "exposure": "exposure"}
COLUMNS = "claims ~ age + gender + area + bonus + value + colour"


def list_effects(model):
    return [{model.design.variables[name].key for name in block.variables} for block in model.design.terms]


@pytest.fixture(scope="module")
def policies():
    return rw.datasets.motor(150_000, seed=5)


@pytest.fixture(scope="module")
def model(policies):
    return rw.auto(COLUMNS, policies, **POISSON)


def test_it_finds_the_planted_structure(model):
    # Value has no effect of its own, but is the formula's only proxy for vehicle age.
    assert list_effects(model) == [{"age"}, {"area"}, {"bonus"}, {"value"}, {"age", "gender"}]
    assert f"band(age, [{datasets.YOUNG_AGE}])" in model.terms[-1]
    profile = {"age": 45, "gender": "F", "area": "C", "bonus": 0, "value": 15_000}

    def predict_ratio(**changes):
        return (model.predict(profile | changes, "rate") / model.predict(profile, "rate")).item()

    assert {area: predict_ratio(area=area) for area in "ABCDEF"} == pytest.approx(
        datasets.AREA_FREQUENCY, rel=0.08
    )
    assert predict_ratio(bonus=9) == pytest.approx(datasets.BONUS_FREQUENCY**9, rel=0.08)
    assert predict_ratio(gender="M") == pytest.approx(1, abs=0.04)
    young_male_ratio = predict_ratio(age=22, gender="M") / predict_ratio(age=22)
    # Few drivers are young, and credibility shrinks their table.
    assert young_male_ratio == pytest.approx(datasets.YOUNG_MALE_FREQUENCY, rel=0.15)


def test_the_result_is_an_ordinary_model(model, policies, tmp_path):
    assert_allclose(rw.glm(model.formula, policies, **POISSON).predict(), model.predict(), rtol=1e-9)
    model.save(tmp_path / "auto.json")
    loaded = rw.load(tmp_path / "auto.json")
    assert loaded.frontier.equals(model.frontier)
    assert_allclose(rw.Tariff.from_models(loaded).rate(policies), model.predict(kind="rate"), rtol=1e-9)
    assert len(model.relativities()) == model.frontier.filter("chosen")["relativities"].item()
    rw.report(model, tmp_path / "report.html")
    assert "do not allow for that search" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_any_point_of_the_frontier_can_be_taken_and_a_seed_repeats(model, policies):
    frontier = model.frontier
    assert (
        frontier["relativities"][0] == 0
        and frontier["deviance"][0] > frontier.filter("chosen")["deviance"][0]
    )
    assert len(model.update(frontier["formula"][2]).relativities()) == frontier["relativities"][2]
    again = rw.auto(COLUMNS, policies, control=rw.Control(threads=1), **POISSON)
    assert again.frontier.equals(frontier)


@pytest.mark.parametrize("seed", range(4))
def test_pure_noise_gives_the_intercept_alone(policies, seed):
    noise = policies.head(30_000).with_columns(claims=np.random.default_rng(seed).poisson(0.2, 30_000))
    assert rw.auto(COLUMNS + " + postcode", noise, family="poisson").terms == []


def test_the_constraints_are_satisfied(policies):
    result = rw.auto(
        COLUMNS,
        policies.head(60_000),
        force=["colour", "area:gender"],
        forbid=["age:gender", "value"],
        monotone={"age": "decreasing"},
        min_exposure=2_000,
        **POISSON,
    )
    assert {"colour"} in list_effects(result) and {"area", "gender"} in list_effects(result)
    assert "value" not in result.formula and [
        effect for effect in list_effects(result) if "age" in effect
    ] == [{"age"}]
    ages = result.relativities().filter(pl.col("term").str.starts_with("band(age"))
    assert len(ages) > 2 and ages["relativity"].diff().max() <= 0
    assert min(min(variable.exposure) for variable in result.design.variables.values()) >= 2_000
    assert 0 < len(rw.auto(COLUMNS, policies, max_relativities=6, **POISSON).relativities()) <= 6
    with pytest.raises(rw.OptionError, match="Did you mean 'colour'"):
        rw.auto(COLUMNS, policies, force=["color"], **POISSON)


def test_from_the_current_tariff_it_finds_only_what_is_wrong(policies):
    today = policies.with_columns(
        rate=pl.col("true_frequency") * pl.when(pl.col("bonus") > pl.median("bonus")).then(0.7).otherwise(1)
    )
    model = rw.auto(COLUMNS, today, current="rate", **POISSON)
    assert model.terms == [f"band(bonus, [{int(policies['bonus'].median()) + 1}])"]
    assert np.exp(np.ptp(model.relativities()["relativity"].log().to_numpy())) == pytest.approx(
        1 / 0.7, rel=0.05
    )


@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_finds_a_step_a_group_and_a_three_way_cell(name):
    rng = np.random.default_rng(1)
    n = 12_000
    x = rng.uniform(0, 1000, n)
    level = rng.choice(list("pqrs"), n)
    (a, b, c) = rng.random((3, n)) < 0.5
    eta = 0.8 * (x >= 400) + 0.7 * np.isin(level, ["p", "s"]) + 1.5 * (a & b & c) - 1
    truth = {"tweedie": rw.Tweedie(1.5), "negative_binomial": rw.NegativeBinomial(3)}.get(
        name, FAMILIES[name.removeprefix("quasi")]
    )
    mu = {"logit": 1 / (1 + np.exp(-eta)), "identity": eta}.get(truth.default_link, np.exp(eta))
    data = {"y": truth.sample(rng, mu, np.ones(n), 0.4), "x": x, "level": level, "a": a, "b": b, "c": c}
    result = rw.auto("y ~ .", data, family=name)
    assert result.terms[:2] == ["band(x, [400])", 'group(level, {"p+s": ["p", "s"], "q+r": ["q", "r"]})']
    # The other terms are the three-way table and its margins.
    assert list_effects(result)[-1] == {"a", "b", "c"}
    assert all(effect < {"a", "b", "c"} for effect in list_effects(result)[2:-1])
    assert np.sqrt(np.mean((result.predict(kind="link") - eta) ** 2)) < 0.12


def test_starting_from_a_tariff_gives_a_tariff(policies):
    today = rw.Tariff.from_models(
        rw.glm("claims ~ area + band(age, [22, 26, 32]) + vehicle_age", policies, **POISSON)
    )
    result = rw.auto("claims ~ area + bonus", policies, current=today, **POISSON)
    tariff = rw.Tariff.from_models(result)
    assert list_effects(result) == [{"bonus"}]
    assert_allclose(tariff.tables["area"]["relativity"], today.tables["area"]["relativity"])
    assert_allclose(tariff.rate(policies), result.predict(kind="rate"), rtol=1e-9)


def test_a_stretch_without_claims_does_not_become_a_rate_of_zero():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 40, 20_000)
    result = rw.auto("y ~ x", {"x": x, "y": rng.poisson(0.3 * (x < 36))}, family="poisson")
    # The last band reaches back to a value that has claims.
    assert result.terms == ["band(x, [35])"]
    assert result.predict({"x": [0, 39]}) == pytest.approx([0.3, 0.3 / 5], rel=0.2)


def test_no_band_or_group_has_less_than_min_exposure(policies):
    min_exposure = 0.3 * policies["exposure"].sum()
    model = rw.auto(
        "claims ~ age + area + bonus", policies, **POISSON, min_exposure=min_exposure, max_order=1
    )
    assert model.relativities()["exposure"].min() >= min_exposure


def test_a_monotone_column_that_only_goes_the_other_way_is_dropped():
    x = np.repeat(np.arange(8), 200)
    data = {"x": x, "y": np.random.default_rng(0).poisson(np.exp(3 - 0.3 * x))}
    assert rw.auto("y ~ x", data, family="poisson", monotone={"x": "increasing"}).terms == []
    with pytest.raises(rw.RatewrightError, match="x cannot be forced"):
        rw.auto("y ~ x", data, family="poisson", monotone={"x": "increasing"}, force=["x"])


def test_a_force_that_breaks_another_limit_is_reported(policies):
    few = policies.head(10_000)
    formula = "claims ~ gender + area"
    with pytest.raises(rw.RatewrightError, match="gender cannot be forced"):
        rw.auto(formula, few, **POISSON, force=["gender"], min_exposure=0.6 * few["exposure"].sum())
    with pytest.warns(rw.FitWarning, match="above max_relativities"):
        rw.auto(formula, few, **POISSON, force=["gender:area"], max_relativities=3)


def test_a_forced_interaction_can_quote_a_name_with_a_colon(policies):
    few = policies.head(10_000).rename({"area": "area:2"})
    model = rw.auto("claims ~ gender + `area:2`", few, **POISSON, force=["gender:`area:2`"])
    assert list_effects(model)[-1] == {"gender", "`area:2`"}


def test_forbidding_a_column_forbids_what_is_made_from_it(motor):
    formula = "claims ~ age + log(age) + bonus"
    assert "age" not in rw.auto(formula, motor, forbid="age", **POISSON).formula
    assert "band(age" in rw.auto(formula, motor, forbid="log(age)", **POISSON).formula
    with pytest.warns(rw.FitWarning, match=r"still has offset\(log\(age\)\)"):
        rw.auto("claims ~ bonus + offset(log(age))", motor, forbid="age", **POISSON)


def test_a_number_in_c_has_its_levels_merged_in_any_order():
    zone = np.arange(4_000) % 4
    model = rw.auto("y ~ C(zone)", {"zone": zone, "y": 1 + 4 * (zone % 2)}, family="poisson")
    assert model.rank == 2
    assert model.predict({"zone": [0, 1, 2, 3]}) == pytest.approx([1, 5, 1, 5])


def test_a_merged_level_does_not_take_the_name_of_another():
    data = {"cover": ["a", "b", "a+b"] * 1_000, "y": [1, 1, 5] * 1_000}
    model = rw.auto("y ~ cover", data, family="poisson")
    assert model.rank == 2
    assert model.predict({"cover": ["a", "b", "a+b"]}) == pytest.approx([1, 1, 5])


def test_the_rare_levels_of_a_large_factor_are_lumped_to_fit_the_budget():
    zone = np.r_[np.arange(4_000) % 40, 40 + np.arange(400)]
    data = {"zone": [f"z{index}" for index in zone], "y": 1 + 4 * (zone % 2)}
    model = rw.auto("y ~ zone", data, family="poisson", max_relativities=100)
    assert "lump(zone" in model.formula
    assert model.relativities().height <= 100


def test_auto_starts_from_the_curves_of_the_current_tariff(motor):
    current = rw.Tariff.from_models(rw.glm("claims ~ log(value) + ns(age, df=3)", motor, **POISSON))
    result = rw.auto("claims ~ colour", motor, current=current, max_relativities=1, **POISSON)
    assert result.predict(kind="rate") == pytest.approx(current.rate(motor), rel=0.002)


def test_grouped_folds_reject_a_factor_that_only_identifies_the_group():
    generator = np.random.default_rng(0)
    client = np.repeat(np.arange(60), 50)
    data = {"client": client, "y": generator.poisson(generator.gamma(2, size=60)[client])}
    assert list_effects(rw.auto("y ~ C(client)", data, family="poisson")) == [{"client"}]
    assert rw.auto("y ~ C(client)", data, family="poisson", groups="client").terms == []
