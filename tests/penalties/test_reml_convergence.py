"""REML converges on small, skewed samples, and reaching an iteration limit is an error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ratewright as rw
from ratewright.optimize import proximal
from ratewright.penalties.reml import estimation, nested_iteration, newton

FORMULAS = ["y ~ s(x)", "y ~ s(x) + credibility(g)", "y ~ s(x) + s(z) + credibility(g)", "y ~ credibility(g)"]


def simulate_small_sample(seed):
    generator = np.random.default_rng(seed)
    row_count = generator.choice([12, 20, 30, 60])
    x, z = generator.normal(size=(2, row_count))
    g = generator.integers(0, 8, row_count)
    mean = np.exp(generator.choice([0.3, 1, 2]) * np.sin(2 * x) + 0.3 * generator.normal(size=8)[g])
    return {"x": x, "z": z, "g": g, "y": generator.wald(mean, generator.choice([0.2, 0.5, 1, 3]))}


def simulate_regression():
    generator = np.random.default_rng(0)
    x = generator.uniform(0, 6, 120)
    g = generator.integers(0, 10, 120)
    return {
        "x": x,
        "g": g,
        "y": 5 + np.sin(x) + generator.normal(0, 0.5, 10)[g] + generator.normal(0, 0.5, 120),
    }


@pytest.mark.filterwarnings("ignore::ratewright.FitWarning")
@pytest.mark.parametrize("seed", [71, 75, 139, 335])  # Performance iteration cycles on these samples.
def test_estimate_does_not_depend_on_the_phase_of_a_cycle(seed, monkeypatch):
    log_predictions = []
    for iteration_limit in (25, 26):
        monkeypatch.setattr(estimation, "MAX_PERFORMANCE_ITERATIONS", iteration_limit)
        model = rw.glm(
            FORMULAS[seed // 2 % 4], simulate_small_sample(seed), family="inverse_gaussian", link="log"
        )
        log_predictions.append(np.log(model.predict()))
    assert_allclose(*log_predictions, atol=0.01)


def test_nested_iteration_finds_the_exact_gaussian_reml_estimate(monkeypatch):
    expected = rw.glm(FORMULAS[1], simulate_regression(), family="gaussian")
    monkeypatch.setattr(estimation, "MAX_PERFORMANCE_ITERATIONS", 1)
    actual = rw.glm(FORMULAS[1], simulate_regression(), family="gaussian")
    assert actual.strengths == pytest.approx(expected.strengths, rel=0.01)
    assert actual.n_params == pytest.approx(expected.n_params, abs=0.02)


@pytest.mark.parametrize(
    ("module", "limit"), [(nested_iteration, "MAX_FITS_PER_STRENGTH"), (newton, "MAX_NEWTON_ITERATIONS")]
)
def test_reaching_a_reml_iteration_limit_is_an_error(module, limit, monkeypatch):
    monkeypatch.setattr(estimation, "MAX_PERFORMANCE_ITERATIONS", 1)
    monkeypatch.setattr(module, limit, 2)
    with pytest.raises(rw.ConvergenceError, match="REML"):
        rw.glm(FORMULAS[1], simulate_regression(), family="gaussian")


def test_reaching_the_active_set_iteration_limit_is_an_error(monkeypatch):
    monkeypatch.setattr(proximal, "MAX_ACTIVE_SET_ITERATIONS", 1)
    with pytest.raises(rw.ConvergenceError, match="non-zero coefficients"):
        rw.glm("y ~ x + C(g)", simulate_regression(), family="gaussian", penalty=rw.Lasso(0.01))


@pytest.mark.filterwarnings("ignore::ratewright.FitWarning")
def test_a_response_without_noise_is_fitted():
    for seed in range(30):
        x = np.random.default_rng(seed).normal(size=15)
        model = rw.glm("y ~ s(x)", {"x": x, "y": 2 * x + 1}, family="gaussian")
        assert_allclose(model.predict(), 2 * x + 1, atol=1e-4)
