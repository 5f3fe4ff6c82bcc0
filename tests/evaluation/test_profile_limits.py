"""A profile limit is a root of the likelihood ratio or an end of the valid range, never a failed fit."""

import numpy as np
import pytest
from scipy import optimize, stats

import ratewright as rw
from ratewright.model import profile_intervals
from ratewright.model.profile_intervals import find_profile_limit

CRITICAL_VALUE = stats.chi2.ppf(0.95, 1)


def get_limits(model, row):
    return model.confidence_intervals("profile").select("lower", "upper").row(row)


def test_a_failed_refit_inside_the_interval_is_an_error(monkeypatch):
    model = rw.glm("claims ~ age", rw.datasets.motor(2_000), family="poisson")

    def fail_to_converge(*_):
        raise rw.ConvergenceError("The fit did not converge.")

    monkeypatch.setattr(profile_intervals, "find_optimum", fail_to_converge)
    with pytest.raises(rw.ConvergenceError, match=r"profile limit of \(Intercept\) was not found"):
        model.confidence_intervals("profile")


@pytest.mark.parametrize("side", [-1, 1])
def test_a_failure_beyond_the_root_does_not_move_it(side):
    def compute_distance(x):
        if abs(x) > 0.7:
            raise rw.ConvergenceError("The fit did not converge.")
        return abs(x) / 0.6 - 1

    assert find_profile_limit(compute_distance, side, "x") == pytest.approx(side * 0.6)


def test_a_distant_root_is_not_reported_as_infinite():
    assert find_profile_limit(lambda x: np.sqrt(x / 1e6) - 1, 1, "x") == pytest.approx(1e6)


@pytest.mark.filterwarnings("ignore:The best fit lies on the boundary")
def test_a_mean_on_the_boundary_has_limits_of_zero_and_the_closed_form():
    data = {"y": [0] * 12 + [1, 3, 2, 4], "a": ["a"] * 12 + ["b"] * 4}
    model = rw.glm("y ~ a - 1", data, family="poisson", link="identity")
    assert get_limits(model, 0) == pytest.approx((0, CRITICAL_VALUE / (2 * 12)), abs=1e-6)


def test_limits_whose_linear_start_is_invalid_equal_a_direct_minimisation():
    x = np.arange(8.0)
    y = np.array([1, 0, 1, 0, 2, 5, 3, 9])
    model = rw.glm("y ~ x", {"x": x, "y": y}, family="poisson", link="identity")
    for slope in get_limits(model, 1):
        result = optimize.minimize_scalar(
            lambda intercept, slope=slope: -stats.poisson.logpmf(y, intercept + slope * x).sum(),
            bounds=(1e-9, 10),
            options={"xatol": 1e-10},
        )
        assert 2 * (model.loglik + result.fun) == pytest.approx(CRITICAL_VALUE, rel=1e-5)


def test_a_bounded_deviance_has_an_infinite_limit():
    y = np.array([0.1, 0.2, 0.15, 30.0])
    model = rw.glm("y ~ 1", {"y": y}, family="inverse_gaussian", link="identity")
    # The deviance rises by n * mean * (1 / mu - 1 / mean)^2, which is at most n / mean as mu grows.
    rise = model.dispersion * CRITICAL_VALUE
    assert len(y) / y.mean() < rise
    expected_lower = 1 / (1 / y.mean() + np.sqrt(rise / y.sum()))
    assert get_limits(model, 0) == pytest.approx((expected_lower, np.inf), rel=1e-5)
    assert np.exp(get_limits(model.update(link="log"), 0)) == pytest.approx(
        [expected_lower, np.inf], rel=1e-5
    )
