"""The barrier method, for an optimum on the boundary of the valid means.

See Boyd and Vandenberghe (2004), Convex Optimization, section 11.3.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ratewright.core.errors import ConvergenceError
from ratewright.core.phrases import format_count
from ratewright.matrix.design_chunk import DesignChunk
from ratewright.optimize.barrier import Barrier, PredictorBound, find_attainable_bounds, snap_to_bounds
from ratewright.optimize.interior import MAX_RELATIVE_ERROR, estimate_rounding_errors, find_interior_optimum
from ratewright.optimize.objective import Evaluation
from ratewright.optimize.state import SolverState

# After this many steps that left the valid means, the optimum is probably on their boundary.
MAX_INFEASIBLE_STEPS = 12
BARRIER_PARAMETERS = (10.0 ** -np.arange(1, 14)).tolist()
# At or below this barrier parameter, rounding error can set the distance from the bound, and stall Newton.
ROUNDING_BARRIER_PARAMETER = 1e-7


def find_local_optimum(state: SolverState, evaluation: Evaluation | None = None) -> SolverState:
    """Try Newton's method alone, and use the barrier method if that fails or ends on a bound."""
    objective = state.problem.objective
    typical_mean = state.problem.null_model.get_typical_mean(objective.family)
    bounds = find_attainable_bounds(objective.family, objective.link, typical_mean)
    state = replace(state, boundary_row_count=0, active_bounds=())
    if not bounds:
        return find_interior_optimum(state, evaluation)
    with suppress(ConvergenceError):
        optimum = find_interior_optimum(state, evaluation, max_infeasible_steps=MAX_INFEASIBLE_STEPS)
        if not any(_count_boundary_rows(optimum, bounds)):
            return optimum
    return run_barrier_method(state, bounds)


def run_barrier_method(state: SolverState, bounds: tuple[PredictorBound, ...]) -> SolverState:
    """Follow the central path: the optimum behind a barrier, as its parameter tends to 0."""
    problem = state.problem
    family = problem.objective.family
    link = problem.objective.link
    unit_loss = problem.null_model.deviance / problem.null_model.total_weight
    state = state.with_control(replace(problem.control, method="newton"))
    for parameter in BARRIER_PARAMETERS:
        barrier = Barrier(
            family, link, bounds, problem.null_model.get_typical_mean(family), unit_loss, parameter
        )
        try:
            state = find_interior_optimum(state, barrier=barrier)
        except ConvergenceError:
            if parameter > ROUNDING_BARRIER_PARAMETER:
                raise
            break
    state = replace(state, problem=problem)
    row_count, unresolved_count = _count_boundary_rows(state, bounds)
    if unresolved_count:
        bounds = tuple(_narrow_margin(state, bound) for bound in bounds)
        if _count_boundary_rows(state, bounds) != (row_count, 0):
            raise ConvergenceError(
                f"The means span too many orders of magnitude for the {link} link: in "
                f"{format_count(unresolved_count, 'row')} they cannot be distinguished from the bound of "
                f"their range. Use the {family.default_link} link."
            )
    if not row_count:  # The optimum is interior, so it must also be one without the barrier.
        return find_interior_optimum(state)
    if np.isinf(link.mean(np.array([bounds[0].eta]))[0]):
        raise ConvergenceError(
            f"No finite optimum exists: under the {link} link the mean diverges in "
            f"{format_count(row_count, 'row')}. Use the {family.default_link} link."
        )
    return replace(state, boundary_row_count=row_count, active_bounds=bounds)


def _count_boundary_rows(state: SolverState, bounds: tuple[PredictorBound, ...]) -> tuple[int, int]:
    """Count the rows on or beyond a bound, and those within the margin of one that they cannot attain."""
    coefficients = state.design_coefficients
    family = state.problem.objective.family
    link = state.problem.objective.link

    def count_rows(chunk: DesignChunk) -> tuple[int, int]:
        y = chunk.response.y
        eta = chunk.compute_linear_predictor(coefficients)
        snapped = snap_to_bounds(eta, bounds)
        is_on_bound = np.isin(snapped, [bound.eta for bound in bounds])
        is_attainable = np.isfinite(family.deviance(y, link.mean(snapped)))
        is_beyond = np.isnan(family.compute_linked_loss(link, y, eta).value)
        return (
            int(np.count_nonzero((is_on_bound & is_attainable) | is_beyond)),
            int(np.count_nonzero(is_on_bound & ~is_attainable)),
        )

    return state.design_objective.chunks.sum_chunks(count_rows)


def _narrow_margin(state: SolverState, bound: PredictorBound) -> PredictorBound:
    """Return `bound` with a margin that excludes each row that cannot attain it and is resolved from it."""
    coefficients = state.design_coefficients
    family = state.problem.objective.family
    mean = state.problem.objective.link.mean(np.array([bound.eta]))[0]

    def find_min_distance(chunk: DesignChunk) -> list[float]:
        distances = np.abs(chunk.compute_linear_predictor(coefficients) - bound.eta)
        is_resolved = estimate_rounding_errors(chunk, coefficients) < MAX_RELATIVE_ERROR * distances
        is_attainable = np.isfinite(family.deviance(chunk.response.y, np.full(len(distances), mean)))
        return [distances[is_resolved & ~is_attainable].min(initial=np.inf)]

    min_distance = min(state.design_objective.chunks.sum_chunks(find_min_distance))
    return PredictorBound(bound.eta, min(bound.margin, float(min_distance) / 2))
