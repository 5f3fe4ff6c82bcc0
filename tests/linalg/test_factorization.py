"""Each back end of Factorization and Covariance, against numpy's dense algebra."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

from ratewright.linalg import cholesky, covariance
from ratewright.linalg.cholesky import DenseCholesky, SchurCholesky
from ratewright.linalg.covariance import DenseCovariance


@pytest.fixture(autouse=True, scope="module")
def limit_blas_threads():
    with threadpool_limits(1, "blas"):
        yield


def build_gram(level_counts, row_count=2_000):
    """Return X'X for an intercept, factors with `level_counts` levels, and a covariate."""
    generator = np.random.default_rng(0)
    indicators = [
        np.eye(count)[generator.permutation(np.arange(row_count) % count), 1:] for count in level_counts
    ]
    design = np.column_stack([np.ones(row_count), *indicators, generator.normal(size=row_count)])
    return design.T @ design


@pytest.mark.parametrize("max_single_call_size", [2_000, 100])
@pytest.mark.parametrize(
    ("level_counts", "back_end"), [([50] * 11, DenseCholesky), ([280, 330], SchurCholesky)]
)
def test_factorization_agrees_with_the_dense_inverse(
    level_counts, back_end, max_single_call_size, monkeypatch
):
    monkeypatch.setattr(cholesky, "MAX_SINGLE_CALL_SIZE", max_single_call_size)
    gram = build_gram(level_counts)
    inverse = np.linalg.inv(gram)
    vector = np.random.default_rng(1).normal(size=len(gram))

    factorization = cholesky.factorize(gram)

    assert type(factorization) is back_end
    diagonal, factor = factorization.decompose_inverse()
    assert factor.shape[1] == len(gram) - (329 if back_end is SchurCholesky else 0)
    assert_allclose(np.diag(diagonal) + factor @ factor.T, inverse, atol=1e-9)
    assert_allclose(factorization.compute_inverse().compute_submatrix(slice(None)), inverse, atol=1e-9)
    assert_allclose(factorization.solve(np.eye(len(gram))), inverse, atol=1e-9)
    assert_allclose(factorization.solve(vector), inverse @ vector, atol=1e-9)
    assert_allclose(
        factorization.compute_column_edf(gram - np.eye(len(gram))), 1 - inverse.diagonal(), atol=1e-9
    )
    assert factorization.compute_log_determinant() == pytest.approx(np.linalg.slogdet(gram)[1])


def test_a_repeated_column_is_found_in_a_later_panel():
    gram = build_gram([280, 330])
    order = [*range(400), 300, *range(400, len(gram))]
    repeated = gram[np.ix_(order, order)]
    is_independent, factorization = cholesky.factorize_rank_revealing(repeated, 1e-9 * repeated.diagonal())
    assert cholesky.factorize(repeated, 1e-9) is None
    assert np.flatnonzero(~is_independent).tolist() == [400]
    assert_allclose(factorization.lower, np.linalg.cholesky(gram), atol=1e-9)


def test_damping_factorizes_a_singular_matrix_but_not_an_indefinite_one():
    singular = np.ones((2, 2))
    assert cholesky.factorize(singular) is None
    assert_allclose(singular @ cholesky.factorize_damped(singular).solve(np.ones(2)), 1)
    assert cholesky.factorize_damped(np.array([[1.0, 2.0], [2.0, 1.0]])) is None


def test_covariance_operations_agree_with_the_dense_matrix(monkeypatch):
    monkeypatch.setattr(covariance, "ROW_BATCH_SIZE", 2)
    generator = np.random.default_rng(0)
    factor = generator.normal(size=(6, 5))
    factor[5] = 0
    expected = factor @ factor.T
    vector = generator.normal(size=6)
    linear_map = generator.normal(size=(3, 6))
    columns = np.array([[0, 3], [2, 2], [5, 1]])
    values = generator.normal(size=(3, 2))
    rows = np.einsum("ik,ikj->ij", values, np.eye(6)[columns])

    actual = DenseCovariance(factor)

    assert_allclose(actual.multiply(vector), expected @ vector)
    assert_allclose(actual.compute_variances(), expected.diagonal())
    assert_allclose(actual.compute_submatrix(range(1, 4)), expected[1:4, 1:4])
    assert_allclose(actual.compute_quadratic_form(vector), vector @ expected @ vector)
    assert_allclose(actual.compute_sparse_row_variances(columns, values), np.diag(rows @ expected @ rows.T))
    assert np.flatnonzero(actual.find_fixed_coefficients()).tolist() == [5]
    conditional_mean = vector - expected[:, :2] @ np.linalg.solve(expected[:2, :2], vector[:2])
    assert_allclose(actual.condition_on_zero(vector, [0, 1]), conditional_mean, atol=1e-12)
    transformed = actual.transform(lambda matrix: linear_map @ matrix)
    assert_allclose(transformed.compute_submatrix(slice(None)), linear_map @ expected @ linear_map.T)
    explained = expected[0, 1:3] @ np.linalg.solve(expected[1:3, 1:3], expected[1:3, 0]) / expected[0, 0]
    pairs = [(range(1), range(1, 3)), (range(1), range(5, 6))]
    assert_allclose(actual.compute_canonical_correlations(pairs), [np.sqrt(explained), 0])
