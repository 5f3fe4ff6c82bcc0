"""The traces of the edf correction, against dense algebra."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ratewright.linalg.cholesky import SchurCholesky, factorize
from ratewright.optimize.penalty import Penalty, QuadraticPenalty
from ratewright.penalties.reml.edf_correction import compute_correction_traces


def build_dense_matrix(quadratic, width):
    matrix = np.zeros((width, width))
    matrix[quadratic.matrix_indices] = quadratic.matrix
    return matrix


@pytest.mark.parametrize("level_count", [10, 200])
def test_traces_equal_their_dense_definitions(level_count):
    generator = np.random.default_rng(0)
    row_count = 5 * level_count
    indicators = [np.eye(count)[generator.integers(0, count, row_count)] for count in (5, level_count)]
    design = np.hstack([np.ones((row_count, 1)), generator.normal(size=(row_count, 6)), *indicators])
    width = design.shape[1]
    information = design.T @ design
    estimated = [
        QuadraticPenalty(np.arange(1, 7), 9 * root @ root.T) for root in generator.normal(size=(2, 6, 4))
    ]
    estimated.append(QuadraticPenalty(np.arange(7, 12), np.full(5, 20.0)))
    estimated += [
        QuadraticPenalty(np.arange(12, width), row) for row in generator.uniform(1, 4, (2, level_count))
    ]
    penalty = replace(
        Penalty.create_zero(width), ridge=generator.uniform(size=width), quadratics=tuple(estimated)
    )
    matrices = [build_dense_matrix(quadratic, width) for quadratic in estimated]
    penalised_information = information + sum(matrices) + np.diag(penalty.ridge)
    factor = factorize(penalised_information)
    assert isinstance(factor, SchurCholesky) == (level_count == 200)

    traces, upper_bound = compute_correction_traces(estimated, penalty, factor)

    covariance = np.linalg.inv(penalised_information)
    influence = covariance @ information
    shrinkages = [covariance @ matrix for matrix in matrices]
    expected = [[np.trace(left @ right @ influence) for right in shrinkages] for left in shrinkages]
    assert_allclose(traces, expected, rtol=1e-8, atol=1e-12)
    assert upper_bound == pytest.approx(np.trace(influence - influence @ influence))
