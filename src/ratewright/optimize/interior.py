"""Newton's method in the interior of the feasible region, restarted when the rows or the basis change."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import ConvergenceError
from ratewright.families.links import IDENTITY, PowerLink
from ratewright.linalg.cholesky import factorize
from ratewright.matrix.design_chunk import DesignChunk
from ratewright.optimize.barrier import Barrier
from ratewright.optimize.newton import NewtonProblem, NewtonState, get_hessian_kind, iterate_newton
from ratewright.optimize.objective import Evaluation
from ratewright.optimize.rank import ColumnBasis, select_independent_columns
from ratewright.optimize.separation import remove_separated_rows
from ratewright.optimize.state import SolverState

# With a barrier term, the scale of the convergence test shrinks with the barrier parameter, to this limit.
MIN_BARRIER_SCALE_FACTOR = 1e-4
# While some means are inaccurate, that scale shrinks by this factor, to this limit.
SCALE_REDUCTION = 1e-8
MIN_SCALE_FACTOR = 1e-20
# The largest relative error in a row's linear predictor at which its mean counts as accurate.
MAX_RELATIVE_ERROR = 1e-3
# The basis is checked at this interval of iterations, and replaced if a relative squared pivot is this small.
BASIS_CHECK_INTERVAL = 25
BASIS_PIVOT_TOLERANCE = 1e-9
MAX_BASIS_CHANGES = 5


def find_interior_optimum(
    state: SolverState,
    evaluation: Evaluation | None = None,
    barrier: Barrier | None = None,
    max_infeasible_steps: float = np.inf,
) -> SolverState:
    """Run Newton's method to a local optimum, which may be at infinity for some rows."""
    control = state.problem.control
    scale_factor = max(barrier.parameter, MIN_BARRIER_SCALE_FACTOR) if barrier else 1.0
    basis_change_count = 0
    while True:
        problem = NewtonProblem(
            objective=replace(state.objective, barrier=barrier),
            penalty=state.basis_penalty,
            control=control,
            loss_scale=scale_factor * state.problem.null_model.mean_deviance,
            column_weights=state.basis.initial_evaluation.get_hessian().diagonal(),
            max_infeasible_steps=max_infeasible_steps,
        )
        start = evaluation or problem.objective.evaluate(state.basis_coefficients, get_hessian_kind(control))
        iterate, reduced_state, new_basis = _iterate_until_restart(state, problem, start, basis_change_count)
        iteration_count = state.iteration_count + iterate.iteration
        beta = iterate.evaluation.beta
        evaluation = None
        if reduced_state:  # Restart without the separated rows.
            state = replace(reduced_state, iteration_count=iteration_count)
        elif new_basis:  # Restart with better-conditioned columns.
            evaluation = new_basis.initial_evaluation
            state = replace(
                state, basis=new_basis, basis_coefficients=evaluation.beta, iteration_count=iteration_count
            )
            basis_change_count += 1
        elif barrier:  # The caller lowers the barrier parameter.
            return replace(state, basis_coefficients=beta, iteration_count=iteration_count)
        elif has_accurate_means(state, iterate):
            return replace(state, basis_coefficients=beta + iterate.step, iteration_count=iteration_count)
        elif scale_factor > MIN_SCALE_FACTOR:  # Restart with a stricter convergence test.
            scale_factor *= SCALE_REDUCTION
            state = replace(state, basis_coefficients=beta, iteration_count=iteration_count)
        else:
            raise ConvergenceError(
                f"The means span too many orders of magnitude for the {problem.objective.link} link, so the "
                f"fit cannot reach the optimum. Use the {problem.objective.family.default_link} link."
            )


def _iterate_until_restart(
    state: SolverState, problem: NewtonProblem, start: Evaluation, basis_change_count: int
) -> tuple[NewtonState, SolverState | None, ColumnBasis | None]:
    """Return the last iterate, with the state without separated rows or the new basis that ended the run."""
    can_change_basis = not problem.objective.barrier and basis_change_count < MAX_BASIS_CHANGES
    for iterate in iterate_newton(problem, start):
        is_test_due = iterate.may_be_separated or (iterate.is_converged and basis_change_count)
        if is_test_due and (reduced_state := remove_separated_rows(state, iterate)):
            return iterate, reduced_state, None
        if can_change_basis and (new_basis := _reselect_basis(state, iterate)):
            return iterate, None, new_basis
    return iterate, None, None


def _reselect_basis(state: SolverState, iterate: NewtonState) -> ColumnBasis | None:
    """Return a new basis of the same rank, if the current weights make the old one nearly dependent."""
    is_due = iterate.iteration % BASIS_CHECK_INTERVAL == 0 or (
        iterate.is_converged and iterate.had_stall_or_fallback
    )
    penalty = state.problem.penalty
    if not is_due or penalty.has_penalized_columns or factorize(iterate.hessian, BASIS_PIVOT_TOLERANCE):
        return None
    objective = state.design_objective
    start = objective.evaluate(state.basis.convert_to_design(iterate.evaluation.beta), "expected")
    with suppress(ConvergenceError):  # The old basis remains usable, and its run still has to converge.
        if start.is_valid:
            basis = select_independent_columns(objective, start, ~penalty.is_penalized)
            if basis.initial_evaluation.is_valid and len(basis.aliased) == len(state.basis.aliased):
                return replace(basis, column_norms=state.basis.column_norms)
    return None


def has_accurate_means(state: SolverState, iterate: NewtonState) -> bool:
    """Return False if the last step, or rounding, materially changes a mean under a power link.

    The Newton decrement is a sum over rows, so it cannot show an error in rows whose weight is far below
    that of the others. Other links, and the identity link where a mean may be negative, need no such pass.
    """
    objective = state.design_objective
    link = objective.link
    if not isinstance(link, PowerLink) or (link == IDENTITY and objective.family.bounds[0] < 0):
        return True
    beta = state.basis.convert_to_design(iterate.evaluation.beta)
    last_step = state.basis.convert_to_design(iterate.step)

    def count_inaccurate(chunk: DesignChunk) -> int:
        error = np.abs(chunk.matrix.matvec(last_step)) + estimate_rounding_errors(chunk, beta)
        return int(
            np.count_nonzero(error > MAX_RELATIVE_ERROR * np.abs(chunk.compute_linear_predictor(beta)))
        )

    return not objective.chunks.sum_chunks(count_inaccurate)


def estimate_rounding_errors(chunk: DesignChunk, beta: FloatArray) -> FloatArray:
    """Return the error in each row's linear predictor that the rounding of `beta` can cause."""
    return np.finfo(float).eps * chunk.matrix.to_absolute().matvec(np.abs(beta))
