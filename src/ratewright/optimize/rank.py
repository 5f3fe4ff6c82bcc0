"""Selecting well-conditioned, independent columns, in formula order.

The Hessian squares the condition number, so it cannot distinguish a nearly dependent column from a
dependent one. A column with a small pivot is therefore regressed on the earlier ones, with one step of
iterative refinement on the rows. If its residual is zero it is aliased, and otherwise the residual
replaces it.
"""

from dataclasses import dataclass, replace

import numpy as np

from ratewright.core.arrays import BoolArray, FloatArray, IntArray
from ratewright.core.errors import ConvergenceError
from ratewright.linalg.cholesky import DenseCholesky, factorize, factorize_rank_revealing
from ratewright.linalg.dense import select_submatrix
from ratewright.matrix.design_chunk import DesignChunk
from ratewright.optimize.objective import Evaluation, Objective

# A column is a candidate for replacement if its squared pivot is below this fraction of its squared norm.
PIVOT_TOLERANCE = 1e-6
# A penalised column is centred if centring leaves less than this fraction of its squared norm.
CENTERING_TOLERANCE = 1e-3
# A column is an indicator if its weighted sum and its sum of squares agree to this relative tolerance.
INDICATOR_TOLERANCE = 1e-12
# A residual below this fraction of the sum of its terms is rounding error.
RESIDUAL_TOLERANCE = 2e-14
# With more candidates than this, one pass tests a random combination of them all.
MAX_SEPARATE_TESTS = 8
MAX_ROUND_COUNT = 30
# The weight in a random null vector of a column that is zero in every row, and so has no norm.
ZERO_COLUMN_WEIGHT = 1e3


@dataclass(frozen=True)
class ColumnBasis:
    """Independent columns that span a design X.

    Attributes
    ----------
    design_objective
        The objective in the columns of X.
    objective, initial_evaluation
        The objective in the basis, and its evaluation with the expected information at the starting point.
    design_columns
        The column of X that each column of the basis is, or replaces.
    added_columns
        The replacement columns, which are appended to X, are X times this matrix.
    aliased, null_space
        X times each column of `null_space` is zero, and that column is 1 at its index in `aliased`.
    column_norms
        The root mean square of each column of X.
    """

    design_objective: Objective
    objective: Objective
    initial_evaluation: Evaluation
    design_columns: IntArray
    added_columns: FloatArray
    aliased: IntArray
    null_space: FloatArray
    column_norms: FloatArray

    def convert_to_design(self, beta: FloatArray) -> FloatArray:
        """Convert a vector or matrix of coefficients in the basis to coefficients of X."""
        return self.convert_padded_to_design(self.objective.pad_coefficients(beta))

    def convert_padded_to_design(self, padded: FloatArray) -> FloatArray:
        """Convert coefficients of X followed by its added columns to coefficients of X."""
        column_count = len(self.added_columns)
        return (
            padded[:column_count] + self.added_columns @ padded[column_count:]
            if len(padded) > column_count
            else padded
        )

    def draw_null_vector(self) -> FloatArray:
        """Return a random null vector. Its product with a row is non-zero unless that row is estimable."""
        norms = self.column_norms @ np.abs(self.null_space)
        weights = draw_mixing_weights(len(norms))
        return np.asarray(
            self.null_space @ np.where(norms > 0, weights / norms, ZERO_COLUMN_WEIGHT * weights)
        )


def draw_mixing_weights(count: int) -> FloatArray:
    """Return reproducible random weights, under which distinct vectors almost surely do not cancel."""
    return np.random.default_rng(0).uniform(1, 2, count)


def select_independent_columns(
    objective: Objective, start: Evaluation, is_unpenalized: BoolArray
) -> ColumnBasis:
    """Return a basis, by the expected information in `start`. Only unpenalised columns can be aliased."""
    column_count = objective.column_count
    basis = ColumnBasis(
        design_objective=objective,
        objective=objective,
        initial_evaluation=start,
        design_columns=np.arange(column_count),
        added_columns=np.empty((column_count, 0)),
        aliased=np.empty(0, int),
        null_space=np.empty((column_count, 0)),
        column_norms=np.sqrt(start.get_hessian().diagonal() / (start.total_information or 1.0)),
    )
    if is_unpenalized[:1].any() and not is_unpenalized.all():
        basis = _center_penalized_columns(basis, is_unpenalized)
    for _ in range(MAX_ROUND_COUNT):
        hessian = basis.initial_evaluation.get_hessian()
        unpenalized = np.flatnonzero(is_unpenalized[basis.design_columns])
        if (is_zero := hessian.diagonal()[unpenalized] == 0).any():  # Removing these needs no factorisation.
            basis = _replace_columns(
                basis, start.beta, unpenalized[:0], unpenalized[is_zero], hessian[:0, :0]
            )
            continue
        unpenalized_hessian = select_submatrix(hessian, unpenalized)
        if factorization := factorize(unpenalized_hessian, PIVOT_TOLERANCE):
            if unpenalized_hessian is not hessian:
                return basis
            return replace(
                basis, initial_evaluation=replace(basis.initial_evaluation, factorization=factorization)
            )
        is_kept, cholesky = factorize_rank_revealing(
            unpenalized_hessian, PIVOT_TOLERANCE * unpenalized_hessian.diagonal()
        )
        if is_kept.all():
            return basis
        basis = _replace_columns(
            basis, start.beta, unpenalized[is_kept], unpenalized[~is_kept], cholesky.lower
        )
    raise ConvergenceError(
        "The columns are too nearly dependent to fit. Centre or rescale them, or use poly()."
    )


def _center_penalized_columns(basis: ColumnBasis, is_unpenalized: BoolArray) -> ColumnBasis:
    """Project the first column, which is unpenalised, out of penalised ones that are nearly parallel to it.

    Dates are an example. Their coefficients, and so their penalty, stay the same.
    """
    hessian = basis.initial_evaluation.get_hessian()
    is_parallel = hessian[0] ** 2 > (1 - CENTERING_TOLERANCE) * hessian[0, 0] * hessian.diagonal()
    # A level may have every row, and its indicator must not then be dropped as aliased.
    is_indicator = np.isclose(hessian[0], hessian.diagonal(), rtol=INDICATOR_TOLERANCE, atol=0)
    columns = np.flatnonzero(~is_unpenalized & is_parallel & ~is_indicator)
    if not len(columns):
        return basis
    return _replace_columns(
        basis, basis.initial_evaluation.beta, np.zeros(1, int), columns, np.sqrt(hessian[:1, :1])
    )


def _replace_columns(
    basis: ColumnBasis, beta: FloatArray, kept: IntArray, candidates: IntArray, lower: FloatArray
) -> ColumnBasis:
    """Replace each of `candidates` by its residual on the earlier `kept` columns, or drop it if that is zero.

    `beta` is the starting point in the design's columns, and `lower` is the Cholesky factor of `kept`.
    """
    objective = basis.objective
    vectors, is_aliased = _compute_residual_vectors(basis, beta, kept, candidates, lower)
    replaced = candidates[~is_aliased]
    added = objective.pad_coefficients(vectors[:, ~is_aliased])
    active_columns = objective.active_columns.copy()
    active_columns[replaced] = objective.column_count + np.arange(len(replaced))
    retained = np.delete(np.arange(len(active_columns)), candidates[is_aliased])
    objective = replace(
        objective,
        column_count=objective.column_count + len(replaced),
        active_columns=active_columns[retained],
    )
    # The same linear predictor, with zero for each aliased column.
    start = basis.initial_evaluation
    new_beta = start.beta - vectors @ start.beta[candidates]
    new_beta[replaced] = start.beta[replaced]
    if len(replaced):
        chunks = objective.chunks.map(
            lambda chunk: DesignChunk(chunk.matrix.append_combinations(added), chunk.response)
        )
        objective = replace(objective, chunks=chunks.persist_chunks())
        start = objective.evaluate(new_beta[retained], "expected")
    else:
        hessian = select_submatrix(start.get_hessian(), retained)
        start = replace(start, beta=new_beta[retained], gradient=start.gradient[retained], hessian=hessian)
    return replace(
        basis,
        objective=objective,
        initial_evaluation=start,
        design_columns=basis.design_columns[retained],
        added_columns=np.hstack([basis.added_columns, basis.convert_padded_to_design(added)]),
        aliased=np.r_[basis.aliased, basis.design_columns[candidates[is_aliased]]],
        null_space=np.hstack([basis.null_space, basis.convert_to_design(vectors[:, is_aliased])]),
    )


def _compute_residual_vectors(
    basis: ColumnBasis, beta: FloatArray, kept: IntArray, candidates: IntArray, lower: FloatArray
) -> tuple[FloatArray, BoolArray]:
    """Return the combination of columns that is each candidate's residual, and whether that is zero."""
    objective = basis.objective
    family = objective.family
    link = objective.link
    hessian = basis.initial_evaluation.get_hessian()
    padded_beta = np.r_[beta, np.zeros(basis.added_columns.shape[1])]

    def solve_normal_equations(products: FloatArray, stop: int) -> FloatArray:
        """Solve the normal equations of the kept columns before `stop`."""
        count = int(np.searchsorted(kept, stop))
        coefficients = np.zeros(len(hessian))
        coefficients[kept[:count]] = DenseCholesky(lower[:count, :count]).solve(products[kept[:count]])
        return coefficients

    def refine_residual(vector: FloatArray, stop: int) -> tuple[FloatArray, bool]:
        """Return `vector` refined on the rows, and whether X times it is zero to within rounding."""
        padded = objective.pad_coefficients(vector)

        def sum_products(chunk: DesignChunk) -> tuple[float, FloatArray]:
            residuals = chunk.matrix.matvec(padded)
            loss = family.compute_linked_loss(
                link, chunk.response.y, chunk.compute_linear_predictor(padded_beta)
            )
            weighted = chunk.response.apply_weights(loss.expected_information * residuals)
            products = chunk.matrix.accumulate_rmatvec(weighted, np.zeros(len(padded)))
            return float((weighted * residuals).sum()), products

        squared_norm, products = objective.chunks.sum_chunks(sum_products)
        correction = solve_normal_equations(products[objective.active_columns], stop)
        squared_norm -= float(correction @ products[objective.active_columns])
        rounding = RESIDUAL_TOLERANCE * (basis.column_norms @ np.abs(basis.convert_to_design(vector)))
        return vector - correction, bool(
            squared_norm <= rounding**2 * basis.initial_evaluation.total_information
        )

    vectors = np.zeros((len(hessian), len(candidates)))
    for index, column in enumerate(candidates):
        vectors[:, index] = (
            -solve_normal_equations(hessian[column], column) if hessian[column, column] else 0.0
        )
        vectors[column, index] = 1
    is_zero = hessian.diagonal()[candidates] == 0
    # Nested factors give many aliased columns.
    norms = np.sqrt(hessian.diagonal()[candidates[~is_zero]])
    mixture = vectors[:, ~is_zero] @ (draw_mixing_weights(len(norms)) / norms)
    if len(norms) > MAX_SEPARATE_TESTS and refine_residual(mixture, len(hessian))[1]:
        is_zero[:] = True
    for index in np.flatnonzero(~is_zero).tolist():
        vectors[:, index], is_zero[index] = refine_residual(vectors[:, index], candidates[index])
    return vectors, is_zero
