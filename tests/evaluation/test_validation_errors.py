"""Checks that cannot be made, and checks that find nothing."""

import numpy as np
import pytest

import ratewright as rw

DATA = {"y": [1, 0, 1, 1, 0, 0, 1, 0], "x": [1.0, 2, 3, 4, 5, 6, 7, 8]}


@pytest.fixture(scope="module")
def model():
    return rw.glm("y ~ x", DATA, family="binomial")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda model: rw.validate(model).double_lift({"a": 1}),
            "A challenger is a model, a tariff, a column's name",
        ),
        (lambda model: rw.validate(model).lift(0), "bins must be a whole number.*not 0"),
        (lambda model: rw.classify(model).cost_curve(), "either costs or profits"),
        (lambda model: rw.classify(model).cost_curve({"fp": 1}, profits={"tp": 1}), "either costs or"),
        (lambda model: rw.classify(model).cost_curve({"fp": np.inf}), "fp must be a finite number, not inf"),
    ],
)
def test_a_bad_option_says_what_is_allowed(model, call, message):
    with pytest.raises(rw.OptionError, match=message):
        call(model)


def test_an_exact_fit_leaves_nothing_to_check():
    exact = rw.glm("y ~ x", {"y": [1, 3], "x": [0, 1]}, family="poisson")
    with pytest.raises(rw.OptionError, match="as many coefficients as rows"):
        rw.dispersion_test(exact)
    with pytest.warns(rw.FitWarning, match="as many coefficients as rows"):
        exact = exact.update(family="gaussian")
    with pytest.raises(rw.DataError, match="fits every row exactly.*Use fewer terms"):
        rw.plot.qq(exact)


def test_counts_whose_variance_is_their_mean_pass_the_dispersion_test():
    model = rw.glm("y ~ 1", {"y": [0, 0, 0, 1, 1, 1, 1, 3] * 20}, family="poisson")
    assert rw.dispersion_test(model).verdict == "The counts vary as a Poisson allows."


@pytest.mark.parametrize(("step", "reported"), [(1.01, False), (1.2, True)])
def test_a_pattern_is_reported_only_if_it_is_large_enough_to_price(step, reported):
    x = np.arange(6_000) % 6
    y = np.random.default_rng(0).gamma(1e4, 1e-4 * step ** (x % 2))
    model = rw.glm("y ~ x", {"y": y, "x": x}, family="gamma")
    assert ("A pattern is left in x" in str(rw.diagnose(model))) == reported


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_an_outcome_that_the_model_rules_out_has_infinite_deviance(family):
    with pytest.warns(rw.FitWarning):
        model = rw.glm("y ~ area", {"y": [0, 0, 1, 0], "area": list("aabb")}, family=family)
    assert rw.validate(model, {"y": [1, 0, 1, 0], "area": list("aabb")}).deviance == np.inf
