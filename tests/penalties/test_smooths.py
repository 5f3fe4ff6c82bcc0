"""Terms with a penalty or a constraint: smooths, monotone terms, fused bands and credibility."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from references import PROCEDURES
from scipy import optimize

import ratewright as rw


def simulate_counts(rng, log_rate, **columns):
    return pl.DataFrame(columns | {"y": rng.poisson(np.exp(log_rate)), "truth": np.exp(log_rate)})


def compute_log_error(model, data):
    return np.sqrt(np.mean(np.log(model.predict(data) / data["truth"].to_numpy()) ** 2))


def test_smooths_agree_with_mgcv(public):
    case = PROCEDURES["smooth"]
    formula = "nclaims ~ s(ageph) + s(power) + bm + coverage"
    model = rw.glm(formula, public("beMTPL97"), family="poisson", exposure="expo")
    new = pl.DataFrame(case["predictions"])
    assert_allclose(model.predict(new, "rate"), new["rate"], rtol=0.02)
    assert model.edf == pytest.approx(case["edf_total"], abs=1.5)


def test_a_smooth_follows_a_curve_and_its_intervals_cover_it():
    rng = np.random.default_rng(0)
    coverages = []
    for _ in range(30):
        x = rng.uniform(0, 6, 2_000)
        data = simulate_counts(rng, 0.5 * np.sin(x), x=x)
        model = rw.glm("y ~ s(x, k=15)", data, family="poisson")
        interval = model.predict_interval()
        coverages.append(((interval["lower"] < data["truth"]) & (data["truth"] < interval["upper"])).mean())
        assert 4 < model.edf < 11
    assert 0.92 < np.mean(coverages) < 0.995


def test_each_level_gets_a_separate_strength():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 6, 20_000)
    f = rng.choice(["curved", "straight"], 20_000)
    data = simulate_counts(rng, np.where(f == "curved", 0.5 * np.sin(1.5 * x), 0.1 * x), x=x, f=f)
    model = rw.glm("y ~ f + s(x, by=f)", data, family="poisson")
    assert model.strengths["s(x, by = f) for straight"] > 100 * model.strengths["s(x, by = f) for curved"]
    assert compute_log_error(model, data) < 0.03


@pytest.mark.parametrize("location_count", [300, None])
def test_a_surface_fits_a_local_peak(location_count):
    rng = np.random.default_rng(2)
    long = rng.uniform(3, 6, location_count or 20_000)
    lat = rng.uniform(49, 51, location_count or 20_000)
    if location_count:
        long, lat = np.array([long, lat])[:, rng.integers(0, location_count, 20_000)]
    data = simulate_counts(rng, np.exp(-2 * ((long - 4) ** 2 + (lat - 50) ** 2)), long=long, lat=lat)
    surface = rw.glm("y ~ s(long, lat)", data, family="poisson")
    assert (
        compute_log_error(surface, data)
        < 0.05
        < 0.1
        < compute_log_error(surface.update("~ s(long) + s(lat)"), data)
    )


@pytest.mark.parametrize(("direction", "sign"), [("increasing", 1), ("decreasing", -1)])
def test_monotone_bands_are_the_isotonic_regression(direction, sign):
    rng = np.random.default_rng(3)
    x = rng.integers(0, 12, 3_000)
    data = simulate_counts(rng, sign * (0.05 * x + 0.2 * np.sin(x)), x=x)
    model = rw.glm(f'y ~ band(x, {list(range(1, 12))}, monotone="{direction}")', data, family="poisson")
    means = data.group_by("x").agg(pl.mean("y"), pl.len()).sort("x")
    expected = optimize.isotonic_regression(means["y"], weights=means["len"], increasing=sign > 0).x
    assert_allclose(model.predict(means), expected, rtol=1e-7)
    assert model.edf == pytest.approx(len(set(expected)), abs=1e-3)
    smooth = model.update(f'~ s(x, monotone="{direction}")')
    assert (sign * np.diff(smooth.predict({"x": np.linspace(-3, 15, 500)})) >= -1e-12).all()
    assert (sign * np.diff(model.update("~ s(x)").predict({"x": np.linspace(0, 11, 500)})) < 0).any()


@pytest.mark.parametrize("seed", range(3))
def test_fuse_finds_the_true_steps(seed):
    rng = np.random.default_rng(seed)
    age = rng.integers(18, 80, 60_000)
    noise = rng.uniform(size=60_000)
    data = simulate_counts(rng, -1 + 0.5 * (age < 25) + 0.3 * (age >= 60), age=age, noise=noise)
    table = rw.glm("y ~ fuse(age) + fuse(noise)", data, family="poisson").relativities()
    assert table["level"].to_list() == ["(-inf, 25)", "[25, 60)", "[60, inf)", "(-inf, inf)"]
    assert_allclose(table["estimate"][:3] - table["estimate"][1], [0.5, 0, 0.3], atol=0.05)


def test_credibility_has_lower_test_deviance_than_the_full_factor_or_none():
    rng = np.random.default_rng(4)
    effects = rng.normal(0, 0.25, 300)
    code = rng.integers(0, 300, 24_000)
    train, test = rw.split(simulate_counts(rng, -0.5 + effects[code], code=code), 0.5)
    shrunk = rw.glm("y ~ credibility(code)", train, family="poisson")

    def compute_test_deviance(model):
        return model.family.deviance(test["y"].to_numpy() * 1.0, model.predict(test)).sum()

    assert (
        compute_test_deviance(shrunk)
        < min(compute_test_deviance(shrunk.update("~ C(code)")), compute_test_deviance(shrunk.update("~ 1")))
        - 50
    )
    assert (shrunk.strengths["credibility(code)"] * len(train)) ** -0.5 == pytest.approx(0.25, rel=0.15)
    with pytest.warns(rw.FitWarning, match="code has 1 level in 1 row"):
        assert shrunk.predict({"code": 999})[0] == pytest.approx(np.exp(shrunk.coefficients["estimate"][0]))


@pytest.mark.parametrize("levels", [40, 400])
def test_gaussian_credibility_is_the_balanced_random_effects_estimate(levels):
    rng = np.random.default_rng(5)
    codes = np.arange(levels)
    y = rng.normal(0, 1, (levels, 1)) + rng.normal(0, 2, (levels, 10))
    model = rw.glm("y ~ credibility(g)", {"y": y.ravel(), "g": np.repeat(codes, 10)}, family="gaussian")
    share = 1 - y.var(axis=1, ddof=1).mean() / (10 * y.mean(axis=1).var(ddof=1))
    assert_allclose(model.predict({"g": codes}), y.mean() + share * (y.mean(axis=1) - y.mean()), atol=5e-3)


def test_a_smooth_whose_linear_part_separates_the_rows_gives_the_limit():
    x = np.repeat(np.arange(6.0), 4)
    with pytest.warns(rw.FitWarning, match="Separation"):
        model = rw.glm("y ~ s(x)", {"x": x, "y": np.r_[np.zeros(20), 1, 2, 3, 2]}, family="poisson")
    assert_allclose(model.predict(), 2.0 * (x == 5), atol=1e-7)


@pytest.mark.filterwarnings("ignore::ratewright.FitWarning")
@pytest.mark.parametrize("seed", range(3))
def test_a_path_can_start_after_a_fit_whose_terms_offset_each_other(seed):
    rng = np.random.default_rng(seed)
    data = {"x": rng.normal(size=25), "a": rng.choice(list("abc"), 25), "b": rng.choice(list("xyz"), 25)}
    data |= {"y": rng.random(25) < 0.4, "k": rng.integers(0, 8, 25)}
    penalty = rw.GroupLasso(path_length=8, select="bic")
    model = rw.glm("y ~ a * b + fuse(x) + fuse(k)", data, family="binomial", penalty=penalty)
    assert model.predict().sum() == pytest.approx(data["y"].sum())


def test_penalized_terms_save_and_mix_with_a_penalty_and_an_estimated_theta(motor, tmp_path):
    formula = "claims ~ s(age) + fuse(vehicle_age) + credibility(postcode) + colour + area"
    model = rw.glm(formula, motor, family="negative_binomial", exposure="exposure", penalty=rw.Lasso(1e-3))
    model.save(tmp_path / "model.json")
    assert_allclose(rw.load(tmp_path / "model.json").predict(motor), model.predict(), rtol=1e-12)
    assert set(model.strengths) == {"s(age)", "fuse(vehicle_age)", "credibility(postcode)", "penalty"}
    assert np.corrcoef(model.predict(kind="rate"), motor["true_frequency"])[0, 1] > 0.6


@pytest.mark.parametrize("terms", ["ns(age, df=3) * gender", "gender + s(age, by=gender)"])
def test_a_factor_with_curves_is_shown_at_their_median(motor, terms):
    model = rw.glm(f"claims ~ {terms}", motor, family="poisson", base_level="first")
    rates = model.predict({"gender": ["F", "M"], "age": [motor["age"].median()] * 2})
    assert_allclose(model.relativities().filter(pl.col("term") == "gender")["relativity"], rates / rates[0])


@pytest.mark.parametrize(
    "terms", ["age + s(age)", "s(age, value, k=4) + s(age)", "credibility(postcode):body"]
)
def test_overlapping_and_sparse_penalized_terms_fit(motor, terms):
    model = rw.glm(f"claims ~ {terms}", motor.head(3_000), family="poisson")
    assert model.predict().sum() == pytest.approx(motor["claims"].head(3_000).sum())
    assert model.relativities()["relativity"].is_finite().all(ignore_nulls=False)


@pytest.mark.parametrize(
    "term",
    [
        "s(age):credibility(area, strength=5)",
        "credibility(area, strength=5):s(age)",
        "s(age, by=credibility(area, strength=5))",
        "credibility(body):credibility(area, strength=5)",
    ],
)
def test_any_variable_of_an_interaction_gives_its_strength(motor, term):
    model = rw.glm(f"claims ~ {term}", motor, family="poisson")
    assert list(model.strengths.values()) == [5]


def test_an_interaction_rejects_two_strengths(motor):
    with pytest.raises(rw.FormulaError, match="one term with two strengths"):
        rw.glm("claims ~ s(age, strength=1):credibility(area, strength=5)", motor, family="poisson")


def test_a_weight_that_the_global_penalty_would_ignore_is_rejected(motor):
    with pytest.raises(rw.OptionError, match=r"penalty= does not apply to s\(age\)"):
        rw.glm("claims ~ s(age) + area", motor, family="poisson", penalty=rw.Ridge(1, weights={"s(age)": 9}))
