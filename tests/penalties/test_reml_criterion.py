"""The REML criterion, its derivatives and the edf agree with their dense definitions."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ratewright.optimize.objective import Evaluation
from ratewright.optimize.penalty import Penalty, QuadraticPenalty
from ratewright.penalties.reml.criterion import RemlCriterion, RemlPenalties

DISPERSION = 0.8
LOG_STRENGTHS = np.array([1.0, 2.5, 0.5])


def simulate_regression(level_count):
    """Return X, y and three penalties, for an intercept, a surface of six columns and a factor."""
    rng = np.random.default_rng(0)
    row_count = 5 * level_count
    surface = rng.normal(size=(row_count, 6))
    indicators = np.eye(level_count)[rng.integers(0, level_count, row_count)]
    units = [QuadraticPenalty(np.arange(1, 7), root @ root.T) for root in rng.normal(size=(2, 6, 4))]
    units.append(QuadraticPenalty(np.arange(7, 7 + level_count), np.ones(level_count)))
    return np.hstack([np.ones((row_count, 1)), surface, indicators]), rng.normal(size=row_count), units


def build_dense_penalty(units, log_strengths, width):
    total = np.zeros((width, width))
    for unit, strength in zip(units, np.exp(log_strengths), strict=True):
        matrix = np.diag(unit.matrix) if unit.matrix.ndim == 1 else unit.matrix
        total[np.ix_(unit.columns, unit.columns)] += strength * matrix
    return total


def differentiate(function, point):
    return np.array([(function(point + step) - function(point - step)) / 2e-3 for step in 1e-3 * np.eye(3)])


@pytest.mark.parametrize("level_count", [10, 200])
def test_the_derivatives_are_those_of_the_restricted_likelihood(level_count):
    x, y, units = simulate_regression(level_count)
    width = x.shape[1]
    gram = x.T @ x

    def compute_dense_criterion(log_strengths):
        penalty = build_dense_penalty(units, log_strengths, width)
        deviance = -y @ x @ np.linalg.solve(gram + penalty, x.T @ y) / DISPERSION
        return (deviance + np.linalg.slogdet(gram + penalty)[1] - np.linalg.slogdet(penalty[1:, 1:])[1]) / 2

    def compute_dense_gradient(log_strengths):
        return differentiate(compute_dense_criterion, log_strengths)

    evaluation = Evaluation(np.zeros(width), 0, -x.T @ y, gram.copy(), np.nan, np.nan, np.nan)
    criterion = RemlCriterion(evaluation, RemlPenalties(units, Penalty.create_zero(width)), DISPERSION)
    point = criterion.evaluate(LOG_STRENGTHS)
    gradient, hessian = criterion.compute_derivatives(point)
    assert point.value == pytest.approx(compute_dense_criterion(LOG_STRENGTHS))
    assert_allclose(gradient, compute_dense_gradient(LOG_STRENGTHS), atol=1e-5)
    assert_allclose(hessian, differentiate(compute_dense_gradient, LOG_STRENGTHS), atol=1e-4)


@pytest.mark.parametrize("level_count", [10, 200])
def test_the_edf_is_the_trace_and_the_hessian_is_restored(level_count):
    x, _, units = simulate_regression(level_count)
    width = x.shape[1]
    hessian = x.T @ x
    penalty = replace(Penalty.create_zero(width), quadratics=tuple(units))
    expected = np.trace(np.linalg.solve(hessian + build_dense_penalty(units, np.zeros(3), width), hessian))
    assert penalty.compute_edf(hessian, np.ones(width)) == pytest.approx(expected)
    assert np.array_equal(hessian, x.T @ x)
