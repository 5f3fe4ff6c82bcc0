"""Properties that hold for every registered family and link."""

import mpmath
import numpy as np
import pytest
from scipy import integrate, stats

import ratewright as rw
from ratewright.families import FAMILIES
from ratewright.families.links import LINKS

SHAPED_FAMILIES = [rw.NegativeBinomial(0.4), rw.NegativeBinomial(30), rw.Tweedie(1.2), rw.Tweedie(1.8)]
ALL_FAMILIES = [family for family in FAMILIES.values() if family.shape is None] + SHAPED_FAMILIES
FAMILIES_WITH_LIKELIHOOD = [
    family for family in ALL_FAMILIES if type(family).saturated is not rw.Family.saturated
]
MU = np.array([0.03, 0.3, 0.62, 0.9])


def differentiate(function, x):
    step = 1e-6 * np.maximum(np.abs(x), 0.1)
    return (function(x + step) - function(x - step)) / (2 * step)


@pytest.mark.parametrize("link", LINKS.values(), ids=str)
def test_link_inverts_and_has_the_derivatives_of_its_mean(link):
    eta = link.link(MU)
    assert link.mean(eta) == pytest.approx(MU, rel=1e-13)
    assert link.slope(eta) == pytest.approx(differentiate(link.mean, eta), rel=1e-7)
    assert link.curvature(eta) == pytest.approx(differentiate(link.slope, eta), rel=1e-6, abs=1e-9)


@pytest.mark.parametrize("link", LINKS.values(), ids=str)
@pytest.mark.parametrize("family", [*ALL_FAMILIES, rw.Tweedie(2.5)], ids=str)
def test_loss_has_the_derivatives_of_half_the_deviance(family, link):
    y = np.array([0.0 if family.reaches_bounds else 0.2, 0.8, 0.1, 0.5])
    eta = link.link(MU)
    loss = family.compute_linked_loss(link, y, eta)
    slope = differentiate(lambda eta: family.deviance(y, link.mean(eta)) / 2, eta)
    assert loss.gradient == pytest.approx(slope, rel=1e-6)
    assert differentiate(lambda eta: family.compute_linked_loss(link, y, eta).value, eta) == pytest.approx(
        slope, 1e-6
    )
    curvature = differentiate(lambda eta: family.compute_linked_loss(link, y, eta).gradient, eta)
    assert loss.observed_information == pytest.approx(curvature, rel=1e-6, abs=1e-7)
    assert loss.expected_information == pytest.approx(link.slope(eta) ** 2 / family.variance(MU), rel=1e-10)
    assert family.deviance(MU, MU) == pytest.approx(0, abs=1e-14)


@pytest.mark.parametrize(
    ("link", "tail"), [("logit", stats.logistic), ("probit", stats.norm), ("cloglog", stats.gumbel_l)]
)
def test_binomial_loss_is_accurate_in_the_far_tails(link, tail):
    eta = np.array([-35.0, -9, 3, 5])
    for y, expected in [(1.0, tail.logcdf(eta)), (0.0, tail.logsf(eta))]:
        loss = FAMILIES["binomial"].compute_linked_loss(LINKS[link], np.full(4, y), eta)
        assert -loss.value == pytest.approx(expected, rel=1e-11, abs=0)


def call_at_mean(method, y, w, phi):
    y = np.atleast_1d(np.asarray(y, float))
    return method(y, np.full(len(y), 0.4), np.full(len(y), float(w)), phi)


def compute_expectation(family, w, phi, function, upper=np.inf):
    """Return the sum or integral of function(y) under the density, over y below `upper`."""

    def compute_term(y):
        return function(y) * np.exp(call_at_mean(family.compute_log_density, y, w, phi))

    if family.is_discrete:
        y = np.arange(w + 1 if family.takes_trials else 600) / w
        return compute_term(y)[y < upper].sum()
    atom = compute_term(0.0)[0] if family.reaches_bounds else 0.0
    if family.name == "gaussian":
        return integrate.quad(lambda y: compute_term(y)[0], -20, min(upper, 20))[0]
    y = np.linspace(-130, np.log(min(upper, 2e3)), 40_001)
    return atom + integrate.simpson(compute_term(np.exp(y)) * np.exp(y), x=y)


@pytest.mark.parametrize("w", [1, 5])
@pytest.mark.parametrize("family", FAMILIES_WITH_LIKELIHOOD, ids=str)
class TestDistribution:
    @pytest.fixture
    def phi(self, family):
        return 0.7 if family.estimates_dispersion else 1.0

    def test_density_has_unit_mass_and_the_stated_moments(self, family, w, phi):
        assert compute_expectation(family, w, phi, lambda y: 1) == pytest.approx(1, rel=1e-8)
        mean = 0.4 * family.compute_retransformation_factor(phi / w)
        assert compute_expectation(family, w, phi, lambda y: y) == pytest.approx(mean, rel=1e-8)
        variance = phi * family.variance(np.array(0.4)) / w
        variance = mean**2 * np.expm1(phi / w) if family.name == "lognormal" else variance
        assert compute_expectation(family, w, phi, lambda y: (y - mean) ** 2) == pytest.approx(
            variance, rel=1e-7
        )

    def test_tails_integrate_the_density(self, family, w, phi):
        responses = {1.0, min(2 / w, 1.0)} | ({0.0} if family.reaches_bounds else set())
        for y in responses:
            below, mass, above = call_at_mean(family.tails, y, w, phi)
            assert below == pytest.approx(
                compute_expectation(family, w, phi, lambda y: 1, y) if y else 0, abs=1e-8
            )
            assert below + mass + above == pytest.approx(1, abs=1e-10)

    def test_draws_follow_the_tails(self, family, w, phi):
        rng = np.random.default_rng(1)
        draws = family.sample(rng, np.full(4_000, 0.4), np.full(4_000, float(w)), phi)
        below, mass, _ = call_at_mean(family.tails, draws, w, phi)
        assert stats.kstest(below + mass * rng.random(4_000), "uniform").pvalue > 1e-3


def compute_precise_log_density(y, mu, phi, power):
    """Return the log of the Poisson mixture of gamma densities, in 60 digits."""
    with mpmath.workdps(60):
        y, mu, phi, p = map(mpmath.mpf, (y, mu, phi, power))
        rate = mu ** (2 - p) / (phi * (2 - p))
        shape = (2 - p) / (p - 1)
        scale = mu / (rate * shape)

        def compute_term(j):
            poisson = j * mpmath.log(rate) - rate - mpmath.loggamma(j + 1)
            return poisson + j * shape * mpmath.log(y / scale) - y / scale - mpmath.loggamma(j * shape)

        center = y ** (2 - p) / (phi * (2 - p))
        std = mpmath.sqrt(center / (1 + shape))
        if std > 30:  # The sum of so wide a Gaussian equals its integral.
            peak = compute_term(center)
            points = [center + std * k for k in (-14, -4, 0, 4, 14)]
            with mpmath.workdps(35):
                area = mpmath.quad(
                    lambda j: mpmath.exp(compute_term(j) - peak), points, method="gauss-legendre"
                )
            return float(peak + mpmath.log(area / y))
        counts = range(max(1, int(center - 12 * std) - 40), int(center + 12 * std) + 40)
        return float(mpmath.log(mpmath.fsum(mpmath.exp(compute_term(j)) for j in counts) / y))


@pytest.mark.parametrize("power", [1.01, 1.1, 1.5, 1.9, 1.99])
@pytest.mark.parametrize("w", [1e-8, 0.01, 1, 150, 1e5, 1e10])
def test_tweedie_density_matches_high_precision(power, w):
    for y, mu in [(1e-3, 2.0), (3.0, 3.0), (5e3, 5.001e3)]:
        log_density = rw.Tweedie(power).compute_log_density(
            np.array([y]), np.array([mu]), np.array([float(w)]), 2.0
        )
        assert log_density[0] == pytest.approx(
            compute_precise_log_density(y, mu, 2 / w, power), rel=1e-10, abs=1e-9
        )
