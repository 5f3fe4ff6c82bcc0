"""Ill-conditioning, aliasing, separation and extreme scales, against closed forms or equivalent fits."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import ratewright as rw


@pytest.fixture
def policies():
    rng = np.random.default_rng(3)
    n = 300
    t = rng.integers(-8, 9, n).astype(float)
    x = rng.normal(size=n)
    mu = np.exp(0.3 * x + 0.001 * t**3)
    return {
        "t": t,
        "x": x,
        "z": rng.normal(size=n),
        "year": t + 2016,
        "area": rng.choice(list("abcd"), n),
        "use": rng.choice(["private", "trade"], n),
        "years": rng.uniform(0.1, 1, n),
        "claims": rng.poisson(mu),
        "cost": rng.gamma(2, mu * 500),
    }


FAMILIES = [("claims", "poisson"), ("cost", "gamma"), ("cost", "gaussian"), ("I(claims > 0)", "binomial")]


@pytest.mark.parametrize(("response", "family"), FAMILIES)
@pytest.mark.parametrize(
    ("ill_conditioned", "well_conditioned"),
    [
        ("poly(year, 4, raw=TRUE)", "poly(t, 4)"),
        ("I(year^3) + I(year^2) + year", "poly(t, 3)"),
        ("area*(year + I(year^2) + I(year^3))", "area*poly(t, 3)"),
        ("0 + use + year + I(year^2) + I(year^3)", "use + poly(t, 3)"),
        ("I(1.7e9 + t) + I(1e-40 * x) + I(1e40 * z)", "t + x + z"),
        ("I(1.7e12 + t)", "t"),
        ("I(5e4 + x) + I(5e4 + x + 1e-4 * z)", "x + z"),
        ("x + I(x + 1e-9 * z)", "x + z"),
        ("I(year + 1e4)*I(x + 1e3)", "t*x"),
    ],
)
def test_an_ill_conditioned_basis_equals_a_well_conditioned_one(
    policies, response, family, ill_conditioned, well_conditioned
):
    actual, expected = (
        rw.glm(f"{response} ~ {right}", policies, family=family)
        for right in (ill_conditioned, well_conditioned)
    )
    assert actual.rank == expected.rank
    assert actual.deviance == pytest.approx(expected.deviance, rel=1e-7)
    np.testing.assert_allclose(actual.predict_interval(policies), expected.predict_interval(), rtol=2e-4)


@pytest.mark.parametrize(
    ("independent", "redundant"),
    [
        ("year + x", "I(0.1 * year - x/3)"),
        ("I(1e9 + t) + I(1e9 + 3 * t^2)", "I(t - 3 * t^2)"),
        ("poly(year, 3, raw=TRUE)", "I(t^3)"),
        ("C(year)", "I(year^2)"),
        ("log(years) + log(cost)", "log(cost/years)"),
        ("area", 'group(area, {"ab": ["a", "b"]})'),
        ("x", "I(0 * x)"),
        ("x", "I(0 * x + 7.1)"),
    ],
)
def test_a_redundant_term_is_named_and_not_counted(policies, independent, redundant):
    expected = rw.glm(f"claims ~ {independent}", policies, family="poisson")
    with pytest.warns(rw.FitWarning) as caught:
        actual = expected.update(f"~ . + {redundant}")
    assert [str(warning.message)[: len(redundant)] for warning in caught] == [redundant]
    assert actual.aic == pytest.approx(expected.aic, rel=1e-9)
    assert actual.predict(policies) == pytest.approx(expected.predict(), rel=1e-6)


def test_a_row_that_breaks_an_alias_gets_no_price(policies):
    policies["total"] = policies["x"] + policies["z"]
    with pytest.warns(rw.FitWarning, match="total is aliased with x and z"):
        model = rw.glm("claims ~ x + z + total", policies, family="poisson")
    assert model.predict({"x": 0.1, "z": 0.2, "total": 0.3}) > 0
    with pytest.raises(rw.DataError, match="cannot determine"):
        model.predict({"x": 0.1, "z": 0.2, "total": 0.31})


def test_a_column_rounded_to_cents_is_not_an_alias(policies):
    policies["gross"] = np.round(policies["cost"] * 1.19, 2)
    assert rw.glm("claims ~ cost + gross", policies, family="poisson").rank == 3


def compute_cell_means(policies, response):
    cells = np.unique(np.char.add(policies["area"], policies["use"]), return_inverse=True)[1]
    return (np.bincount(cells, policies[response]) / np.bincount(cells))[cells]


@pytest.mark.parametrize("family", ["poisson", "quasipoisson", "negative_binomial", "tweedie"])
@pytest.mark.parametrize("base_level", ["first", "largest"])
@pytest.mark.parametrize(("area", "use"), [("a", "private"), ("c", "trade"), ("a", "trade")])
def test_a_cell_without_claims_is_named_alone(policies, family, base_level, area, use):
    policies["y"] = policies["claims"] ** 2 * (policies["cost"] if family == "tweedie" else 1)
    policies["y"][(policies["area"] == area) & (policies["use"] == use)] = 0
    with pytest.warns(rw.FitWarning, match=rf"no claims in area:use \({area}:{use}\), so"):
        model = rw.glm("y ~ area*use", policies, family=family, base_level=base_level)
    assert model.predict() == pytest.approx(compute_cell_means(policies, "y"), rel=1e-8)
    assert model.rank == 8
    assert np.isfinite(model.residuals("pearson")).all()


def test_levels_without_claims_leave_the_fit_of_the_other_rows(policies):
    is_separated = np.isin(policies["area"], ["a", "d"])
    policies["claims"][is_separated] = 0
    policies["years"][policies["area"] == "d"] *= 1e-9
    formula = "claims ~ area*x + use"
    options = {"family": "poisson", "exposure": "years"}
    with pytest.warns(rw.FitWarning, match=r"no claims in area \(a and d\), so"):
        model = rw.glm(formula, policies, base_level="first", **options)
    others = rw.glm(formula, {name: column[~is_separated] for name, column in policies.items()}, **options)
    assert model.loglik == pytest.approx(others.loglik, rel=1e-12)
    assert model.predict()[~is_separated] == pytest.approx(others.predict(), rel=1e-8)
    assert not model.predict()[is_separated].any()


def test_hundreds_of_small_levels_without_claims():
    rng = np.random.default_rng(0)
    zone = rng.integers(0, 400, 2_000)
    claims = rng.poisson(0.15, 2_000)
    with pytest.warns(rw.FitWarning, match="no claims in C.zone. .*more"):
        model = rw.glm("claims ~ C(zone)", {"zone": zone, "claims": claims}, family="poisson")
    assert model.predict() == pytest.approx(np.bincount(zone, claims)[zone] / np.bincount(zone)[zone])


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
class TestSeparation:
    def test_by_a_narrow_gap_far_from_zero(self, link):
        x = 1e6 + np.r_[-300.0, -20, -1, -1e-3, 1e-3, 2, 50, 4_000]
        with pytest.warns(rw.FitWarning, match="Separation: x can fit 8 rows"):
            model = rw.glm("y ~ x", {"x": x, "y": x > 1e6}, family="binomial", link=link)
        assert model.predict().tolist() == [0] * 4 + [1] * 4
        assert model.deviance == 0

    def test_with_ties_on_the_dividing_line(self, link):
        data = {"x": [1, 2, 3, 3, 3, 4, 9], "y": [0, 0, 0, 1, 1, 1, 1]}
        with pytest.warns(rw.FitWarning, match="Separation: x can fit 4 rows"):
            model = rw.glm("y ~ x", data, family="binomial", link=link)
        assert model.predict() == pytest.approx([0, 0, 2 / 3, 2 / 3, 2 / 3, 1, 1])

    def test_is_not_claimed_when_one_pair_overlaps(self, link):
        x = np.r_[np.linspace(-50, -1, 30), 0.01, -0.01, np.linspace(1, 50, 30)]
        model = rw.glm("y ~ x", {"x": x, "y": np.arange(62) > 30}, family="binomial", link=link)
        assert model.deviance == pytest.approx(4 * np.log(2), rel=0.06)


@pytest.mark.parametrize(
    ("family", "link", "y"),
    [
        ("poisson", "identity", [0, 0, 1, 3, 2, 2]),
        ("poisson", "sqrt", [0, 0, 1, 3, 2, 2]),
        ("binomial", "log", [1, 1, 0, 1, 0, 1]),
        ("binomial", "identity", [0, 0, 1, 1, 0, 1]),
    ],
)
def test_a_level_on_the_boundary_gets_its_own_mean(family, link, y):
    with pytest.warns(rw.FitWarning, match="boundary"):
        model = rw.glm("y ~ area", {"area": list("aabbcc"), "y": y}, family=family, link=link)
    assert model.predict() == pytest.approx(np.reshape(y, (3, 2)).mean(axis=1).repeat(2), abs=1e-8)
    assert np.isfinite(model.residuals()).all()


@pytest.mark.parametrize("unit", [1e-30, 1e30])
@pytest.mark.parametrize("link", ["log", "identity", "inverse", "inverse_squared"])
@pytest.mark.parametrize("family", ["gaussian", "gamma", "inverse_gaussian", "lognormal", rw.Tweedie(1.4)])
def test_units_change_nothing_but_the_scale(policies, family, link, unit):
    policies["scaled"] = policies["cost"] * unit
    policies["w"] = policies["years"] / (1 if family == "lognormal" else unit)
    unscaled = rw.glm("cost ~ z + area", policies, family=family, link=link, weights="years")
    scaled = unscaled.update("scaled ~ .", weights="w")
    assert scaled.predict() / unit == pytest.approx(unscaled.predict(), rel=1e-7)
    assert scaled.loglik + 300 * np.log(unit) == pytest.approx(unscaled.loglik, rel=1e-8)


@pytest.mark.parametrize("family", ["gamma", "inverse_gaussian", "gaussian", "quasipoisson"])
def test_levels_whose_means_are_orders_of_magnitude_apart(policies, family):
    policies["cost"] *= np.select([policies["area"] == "a", policies["area"] == "b"], [1e-2, 1e4], 1)
    model = rw.glm("cost ~ area*use", policies, family=family, link="log")
    assert model.predict() == pytest.approx(compute_cell_means(policies, "cost"), rel=1e-6)


@pytest.mark.parametrize("noise", [1e-7, 1e-3, 6])
def test_gamma_likelihood_at_extreme_dispersions(policies, noise):
    y = 900 * np.exp(noise * policies["z"])
    w = policies["years"] * 50
    model = rw.glm("y ~ 1", {"y": y, "w": w}, family="gamma", weights="w")
    ratio = y / np.average(y, weights=w)
    half_deviance = w @ (np.expm1(np.log(ratio)) - np.log(ratio))

    def score(u):
        shape = w / np.exp(u)
        return w @ np.where(shape > 1e6, 0.5 / shape, np.log(shape) - special.digamma(shape)) - half_deviance

    assert model.dispersion_ml == pytest.approx(np.exp(optimize.brentq(score, -40, 40)), rel=1e-5, abs=0)


def test_huge_counts_keep_their_likelihood():
    y = np.array([4e9, 4e9 + 6e4, 7e11, 7e11 - 9e5])
    model = rw.glm("y ~ area", {"y": y, "area": list("aabb")}, family="poisson")
    mu = y.reshape(2, 2).mean(axis=1).repeat(2)
    assert model.loglik == pytest.approx(stats.norm.logpdf(y, mu, np.sqrt(mu)).sum(), abs=1e-4)


def test_rows_without_weight_may_hold_anything_and_do_not_affect_the_fit(policies):
    policies["w"] = 1.0 * (np.arange(300) >= 10)
    policies["cost"][:3] = [0, -5, np.nan]
    policies["x"][3] = 1e3
    formula = "cost ~ ns(x, df=3) + area"
    model = rw.glm(formula, policies, family="gamma", weights="w")
    others = rw.glm(formula, {name: column[10:] for name, column in policies.items()}, family="gamma")
    assert (model.n_obs, model.bic) == pytest.approx((290, others.bic))
    assert model.predict() == pytest.approx(others.predict(policies))


@pytest.mark.filterwarnings("ignore:w is 0")
@pytest.mark.parametrize("role", ["weights", "frequency_weights", "exposure"])
def test_values_that_only_empty_rows_hold_do_not_stop_the_fitted_values(policies, role):
    policies["w"] = 1.0 * (np.arange(300) >= 2)
    policies["area"][0] = "z"
    policies["t"][1] = 8.5
    policies["claims"][:2] = 0
    model = rw.glm("claims ~ area*use + ns(t, df=2)", policies, family="poisson", **{role: "w"})
    others = model.update(data={name: column[2:] for name, column in policies.items()})
    expected = others.predict({name: column[1:] for name, column in policies.items()})
    np.testing.assert_allclose(model.predict(), np.r_[0 if role == "exposure" else np.nan, expected])
    np.testing.assert_allclose(model.residuals()[2:], others.residuals())
    with pytest.raises(rw.DataError, match="area has 'z'"):
        model.predict(policies, kind="rate")


@pytest.mark.parametrize("family", ["gamma", "gaussian", "inverse_gaussian", "lognormal"])
def test_a_perfect_fit_has_no_likelihood(family):
    for y in ([3.0, 3, 3, 3], [0.1, 0.1, 0.7, 0.7]):
        model = rw.glm("y ~ area", {"area": list("aabb"), "y": y}, family=family)
        assert model.predict() == pytest.approx(y)
        with pytest.raises(rw.NoLikelihoodError, match="exactly"):
            _ = model.aic


def test_an_offset_alone_is_a_model(policies):
    model = rw.glm("claims ~ 0", policies, family="poisson", exposure="years")
    assert model.loglik == pytest.approx(stats.poisson.logpmf(policies["claims"], policies["years"]).sum())
    assert "Deviance" in str(model.summary())


def test_a_large_offset_moves_only_the_intercept(policies):
    policies["far"] = policies["z"] + 900
    near, far = (rw.glm("claims ~ x", policies, family="poisson", offset=name) for name in ("z", "far"))
    assert (far.deviance, far.null_deviance) == pytest.approx((near.deviance, near.null_deviance))


def test_zero_exposure_written_as_an_offset_adds_nothing():
    data = {"claims": [1, 0, 5], "years": [1, 0, 2]}
    with pytest.warns(rw.FitWarning, match="years is 0 in 1 row"):
        model = rw.glm("claims ~ offset(log(years))", data, family="poisson")
    assert model.predict() == pytest.approx([2, 0, 4])


@pytest.mark.parametrize("shift", [0, 1e-13, -0.2])
def test_gaussian_log_link_when_the_responses_cancel(shift):
    x = np.arange(6.0)
    y = np.array([-4, -3, 0.5, 1, 2, 3.5]) + shift
    best = optimize.least_squares(lambda b: y - np.exp(b[0] + b[1] * x), [-3, 1], ftol=1e-14)
    model = rw.glm("y ~ x", {"x": x, "y": y}, family="gaussian", link="log")
    assert model.deviance == pytest.approx(2 * best.cost, rel=1e-8)
