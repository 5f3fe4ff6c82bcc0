"""Estimates of theta and the Tweedie power agree with a direct search of the likelihood."""

import warnings

import numpy as np
import pytest
from scipy import optimize, special, stats

import ratewright as rw


def fit_without_warnings(*arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", rw.FitWarning)
        return rw.glm(*arguments, **options)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("theta", "mean"), [(0.05, 1), (1, 0.2), (2, 4), (40, 3), (1e5, 2), (20, 3e4)])
def test_theta_equals_that_of_a_direct_search(theta, mean, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=80)
    y = rng.poisson(rng.gamma(theta, mean * np.exp(0.4 * x) / theta))
    model = fit_without_warnings("y ~ x", {"x": x, "y": y}, family="negative_binomial")

    def compute_negative_loglik(b):
        size = np.exp(min(b[2], 13))
        mu = np.exp(b[0] + b[1] * x)
        return -stats.nbinom.logpmf(y, size, size / (size + mu)).sum()

    start = [np.log(y.mean()), 0.4, np.log(min(theta, 10))]
    optimum = optimize.minimize(compute_negative_loglik, start, method="Nelder-Mead", options={"fatol": 1e-9})
    assert model.loglik == pytest.approx(-optimum.fun, abs=1e-4)
    assert (model.family.theta == np.inf) == (optimum.x[2] > 11) == bool(model.warnings)


def sum_tweedie_loglik(y, mu, phi, p):
    rate = mu ** (2 - p) / (phi * (2 - p))
    shape = (2 - p) / (p - 1)
    claims = np.arange(1, 900)[:, None]
    terms = stats.gamma.logpdf(y[y > 0], claims * shape, scale=mu / (rate * shape))
    return special.logsumexp(terms + stats.poisson.logpmf(claims, rate), axis=0).sum() - rate * (y == 0).sum()


@pytest.mark.parametrize("power", [1.15, 1.5, 1.85])
@pytest.mark.parametrize("unit", [1, 1e6])
def test_power_equals_that_of_a_direct_search(power, unit):
    rng = np.random.default_rng(2)
    y = unit * rng.gamma(rng.poisson(1.2, 60) * (2 - power) / (power - 1))
    model = rw.glm("y ~ 1", {"y": y}, family="tweedie")
    optimum = optimize.minimize(
        lambda b: -sum_tweedie_loglik(y / unit, y.mean() / unit, np.exp(b[0]), b[1]),
        [0.5, power],
        method="Nelder-Mead",
        bounds=[(-3, 5), (1.05, 1.95)],
    )
    assert model.family.power == pytest.approx(optimum.x[1], abs=1e-3)
    assert model.loglik == pytest.approx(-optimum.fun - (y > 0).sum() * np.log(unit), abs=1e-4)


def test_dispersion_is_the_global_maximum_for_a_power_near_one():
    y = np.r_[np.zeros(60), 980, 1000, 1010, 2030]
    grid = [sum_tweedie_loglik(y, y.mean(), phi, 1.01) for phi in np.geomspace(200, 3_000, 300)]
    assert rw.glm("y ~ 1", {"y": y}, family=rw.Tweedie(1.01)).loglik == pytest.approx(max(grid), abs=0.01)


def test_power_at_a_limit_of_its_range_warns():
    rng = np.random.default_rng(0)
    with pytest.warns(rw.FitWarning, match="1.99.*gamma"):
        rw.glm("y ~ 1", {"y": rng.lognormal(size=200)}, family="tweedie")
    with pytest.warns(rw.FitWarning, match="1.01.*poisson"):
        rw.glm("y ~ 1", {"y": 250.0 * rng.poisson(0.7, 200)}, family="tweedie")
