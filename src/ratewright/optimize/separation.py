"""Proving that the optimum is at infinity, as it is for a level without claims.

Rows are separated if the other rows leave some direction of the coefficients undetermined, and that
direction moves each of them towards a limit that fits it better. See Albert and Anderson (1984), "On the
existence of maximum likelihood estimates in logistic regression models".
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy

from ratewright.core.arrays import BoolArray, FloatArray
from ratewright.core.errors import ConvergenceError
from ratewright.families.links import Link
from ratewright.matrix.design_chunk import DesignChunk
from ratewright.optimize.newton import NewtonState
from ratewright.optimize.objective import DIVISION_EPSILON, Objective
from ratewright.optimize.rank import ColumnBasis, select_independent_columns
from ratewright.optimize.state import Separation, SolverState

# A row's product with a direction is zero, or at least 1 for a training row that the direction separates.
SEPARATION_TOLERANCE = 1e-6
# A row is a candidate if one Newton step leaves at most this fraction of its distance from its limit, or
# if its response is its limit and its mean is within LIMIT_TOLERANCE times a typical response from it.
MAX_CONTRACTION_RATIO = 0.85
LIMIT_TOLERANCE = 1e-4
# A product with a direction is zero below this fraction of the largest one, or of the sum of its terms.
DIRECTION_TOLERANCE = 1e-9
PRODUCT_ROUNDING = 1e-13
# The change in the slowest row's linear predictor at which the loss's asymptotic slope is measured.
ASYMPTOTE_DISTANCE = 20


def remove_separated_rows(state: SolverState, iterate: NewtonState) -> SolverState | None:
    """Return the state at `iterate` without the rows that are separated, or None if none provably is.

    The Newton step usually shows the direction. It does not move rows whose weight has underflowed, so
    after the last step a linear programme searches among those.
    """
    objective = state.design_objective
    link = objective.link
    column_norms = state.basis.column_norms
    beta = state.basis.convert_to_design(iterate.evaluation.beta)
    step = state.basis.convert_to_design(iterate.step)
    find_sides = partial(_find_limit_sides, link, beta, state.problem.null_model.typical_response)

    def is_at_limit(chunk: DesignChunk) -> BoolArray:
        return np.asarray(find_sides(chunk) != 0)

    is_candidate = is_at_limit if iterate.is_converged else partial(_is_approaching_limit, link, beta, step)
    candidate_count = objective.chunks.sum_chunks(lambda chunk: int(np.count_nonzero(is_candidate(chunk))))
    if not candidate_count:
        return None
    basis = _select_basis_without(state, is_candidate)
    if len(basis.aliased) <= len(state.basis.aliased):
        return None
    if iterate.is_converged:
        direction = solve_separation_lp(objective, basis.null_space, column_norms, find_sides)
    else:
        direction = basis.null_space @ step[basis.aliased]
    maxima = objective.chunks.sum_chunks(
        lambda chunk: [np.abs(chunk.matrix.matvec(direction)).max(initial=0.0)]
    )
    threshold = max(DIRECTION_TOLERANCE * max(maxima), PRODUCT_ROUNDING * (np.abs(direction) @ column_norms))

    def is_moved(chunk: DesignChunk) -> BoolArray:
        return np.asarray(np.abs(chunk.matrix.matvec(direction)) > threshold)

    separation = _verify_direction(objective, beta, direction, column_norms, is_moved)
    if separation is None:
        return None
    if separation.row_count != candidate_count:
        basis = _select_basis_without(state, is_moved)
    return replace(
        state,
        basis=basis,
        basis_coefficients=_convert_to_basis(basis, beta),
        separations=(*state.separations, separation),
    )


def _convert_to_basis(basis: ColumnBasis, coefficients: FloatArray) -> FloatArray:
    """Return the point of `basis` with the linear predictor of the design's `coefficients`.

    Replaced columns are nearly dependent, so the conversion can lose every digit. The basis's own start is
    returned if it is the better point. Always restarting there could leave the basin of a non-convex loss.
    """
    beta = (coefficients - basis.null_space @ coefficients[basis.aliased])[basis.design_columns]
    if not basis.added_columns.size:
        return beta
    added_indices = basis.objective.active_columns - basis.design_objective.column_count
    is_replaced = added_indices >= 0
    vectors = basis.added_columns[np.ix_(basis.design_columns, added_indices[is_replaced])]
    multipliers = np.linalg.solve(vectors[is_replaced], beta[is_replaced])
    beta -= vectors @ multipliers
    beta[is_replaced] = multipliers
    converted = basis.objective.evaluate(beta)
    return (
        beta
        if converted.is_valid and converted.loss < basis.initial_evaluation.loss
        else basis.initial_evaluation.beta
    )


def _compute_limits(link: Link, changes: FloatArray) -> FloatArray:
    """Return the limit of each mean as its linear predictor tends to infinity with the sign of `changes`."""
    return link.mean(np.copysign(np.inf, changes))


def _is_approaching_limit(link: Link, beta: FloatArray, step: FloatArray, chunk: DesignChunk) -> BoolArray:
    eta = chunk.compute_linear_predictor(beta)
    changes = chunk.matrix.matvec(step)
    limits = _compute_limits(link, changes)
    distances = np.abs(link.mean(eta) - limits)
    is_contracting = np.abs(link.mean(eta + changes) - limits) <= MAX_CONTRACTION_RATIO * distances
    return np.asarray(is_contracting & np.isfinite(distances) & (changes != 0))


def _find_limit_sides(
    link: Link, beta: FloatArray, typical_response: float, chunk: DesignChunk
) -> FloatArray:
    """Return 1 or -1 for a row that has nearly reached its response at that infinity, and otherwise 0."""
    y = chunk.response.y
    lower, upper = _compute_limits(link, np.array([-1.0, 1.0]))
    is_near = (
        np.abs(link.mean(chunk.compute_linear_predictor(beta)) - y) <= LIMIT_TOLERANCE * typical_response
    )
    return np.where(is_near & (y == upper), 1.0, np.where(is_near & (y == lower), -1.0, 0.0))


def _select_basis_without(state: SolverState, is_removed: Callable[[DesignChunk], BoolArray]) -> ColumnBasis:
    """Select the independent columns of the rows that remain."""
    chunks = state.design_objective.chunks.map(lambda chunk: chunk[~is_removed(chunk)]).persist_chunks()
    objective = replace(state.design_objective, chunks=chunks)
    start = objective.evaluate(state.problem.initial_beta, "expected")
    return select_independent_columns(objective, start, ~state.problem.penalty.is_penalized)


def _verify_direction(
    objective: Objective,
    beta: FloatArray,
    direction: FloatArray,
    column_norms: FloatArray,
    is_moved: Callable[[DesignChunk], BoolArray],
) -> Separation | None:
    """Return the separation along `direction`, or None unless the moved rows fit best at their limits."""
    family = objective.family
    link = objective.link
    moved_chunks = objective.chunks.map(lambda chunk: chunk[is_moved(chunk)])

    def sum_at_limits(chunk: DesignChunk) -> tuple[int, float, list[float]]:
        changes = chunk.matrix.matvec(direction)
        deviance = chunk.response.sum_weighted(
            family.deviance(chunk.response.y, _compute_limits(link, changes))
        )
        return len(changes), deviance, [np.abs(changes).min(initial=np.inf)]

    row_count, deviance, minima = moved_chunks.sum_chunks(sum_at_limits)
    min_change = min(minima)

    def compute_asymptotic_slope(chunk: DesignChunk) -> float:
        """Return a positive value if, far along the direction, the rows fit better short of their limits."""
        y = chunk.response.y
        eta = chunk.compute_linear_predictor(beta)
        changes = chunk.matrix.matvec(direction) / min_change
        limits = _compute_limits(link, changes)
        # The inverse link has the same limit at both infinities, but a pole on the way to one.
        crosses_pole = (limits - link.mean(eta)) * link.slope(eta) * changes < 0
        if (crosses_pole | (np.isin(limits, family.bounds) & (y != limits))).any():
            return np.inf
        # Only a Gaussian response can differ from its limit. The slowest rows then decide.
        return chunk.response.sum_weighted(
            (y - limits) * (link.mean(eta + ASYMPTOTE_DISTANCE * changes) - limits)
        )

    if not (row_count and np.isfinite(deviance) and moved_chunks.sum_chunks(compute_asymptotic_slope) <= 0):
        return None
    is_significant = np.abs(direction) * column_norms > DIRECTION_TOLERANCE * (
        np.abs(direction) @ column_norms
    )
    return Separation(np.where(is_significant, direction, 0.0) / min_change, row_count, deviance)


def solve_separation_lp(
    objective: Objective,
    null_space: FloatArray,
    column_norms: FloatArray,
    find_sides: Callable[[DesignChunk], FloatArray],
) -> FloatArray:
    """Return the direction in `null_space` that moves the most rows towards their side, and none away.

    The programme maximises the sum of t, subject to 0 <= t <= 1 and t <= side * (X direction) in each row.
    """
    null_space = null_space / np.maximum(column_norms @ np.abs(null_space), DIVISION_EPSILON)

    def compute_changes(chunk: DesignChunk) -> list[FloatArray]:
        chunk = chunk[find_sides(chunk) != 0]
        changes = np.column_stack([chunk.matrix.matvec(column) for column in null_space.T])
        changes *= find_sides(chunk)[:, None]
        return [np.unique(np.where(np.abs(changes) > PRODUCT_ROUNDING, changes, 0.0), axis=0)]

    changes = np.unique(np.vstack(objective.chunks.sum_chunks(compute_changes)), axis=0)
    scales = np.abs(changes).max(axis=0)
    changes = changes[:, scales > 0] / scales[scales > 0]
    null_space = null_space[:, scales > 0] / scales[scales > 0]
    row_count, width = changes.shape
    constraints: Any = scipy.sparse.hstack(
        [scipy.sparse.csr_array(-changes), scipy.sparse.eye_array(row_count)]
    )
    result: Any = scipy.optimize.linprog(
        np.r_[np.zeros(width), -np.ones(row_count)],
        constraints,
        np.zeros(row_count),
        bounds=[(None, None)] * width + [(0, 1)] * row_count,
    )
    if not result.success:
        raise ConvergenceError(
            f"The linear programme that tests for separation failed: {result.message} Merge levels with few "
            "rows, or use a penalty such as rw.Ridge()."
        )
    moved_row_count = round(-result.fun)
    return np.asarray(null_space @ result.x[:width] if moved_row_count else np.zeros(len(null_space)))
