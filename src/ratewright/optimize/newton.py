"""Damped Newton's method, which is proximal Newton under a non-smooth penalty.

See Boyd and Vandenberghe (2004), Convex Optimization, section 9.5, for the Newton decrement and the
backtracking line search, and Lee, Sun and Saunders (2014), "Proximal Newton-type methods for minimizing
composite functions".
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import ConvergenceError
from ratewright.core.phrases import format_count
from ratewright.linalg.cholesky import factorize
from ratewright.optimize.control import Control
from ratewright.optimize.objective import Evaluation, HessianKind, Objective
from ratewright.optimize.penalty import Penalty
from ratewright.optimize.proximal import StepSolver, build_step_solver

# Armijo's condition: a step must achieve this fraction of the decrease that the gradient predicts. The
# usual 1e-4 would accept a long step into a region where the gradient is near 0.
ARMIJO_FRACTION = 0.1
# The line search halves the step this many times, and then quarters it.
HALVING_COUNT = 3
MAX_LINE_SEARCH_TRIALS = 120

# These are fractions of `NewtonState.rounding_scale`. The first is the rounding error of the loss.
LOSS_ROUNDING_TOLERANCE = 1e-14
# A step whose squared norm is below this is rounding error.
NORM_ROUNDING_TOLERANCE = 1e-28
# So is a squared decrement below this.
DECREMENT_ROUNDING_TOLERANCE = 1e-22
# The same under a penalty, whose subproblem is solved less exactly than a linear system.
PROXIMAL_ROUNDING_TOLERANCE = 1e-18
# After more consecutive decrements than this at the level of rounding, no step can improve the fit.
MAX_NEGLIGIBLE_STEPS = 3

# The iteration is near the optimum once the decrement is below this multiple of `loss_scale`.
NEAR_OPTIMUM_DECREMENT = 10
# There, a ratio of successive decrements above this is linear convergence, the sign of separation.
STALLING_RATIO = 0.1
# The Hessian is reused while that ratio is below this.
REUSE_RATIO = 1e-3
# The same for a model of over WIDE_COLUMN_COUNT columns, whose Hessian costs as much as many passes.
WIDE_REUSE_RATIO = 0.08
WIDE_COLUMN_COUNT = 1_000


@dataclass(frozen=True)
class NewtonProblem:
    """The fixed data of one run, which minimises `objective` plus `penalty`.

    `loss_scale` is the unit of the convergence test, usually the null deviance per observation.
    `column_weights` weigh the squared change of each coefficient, in the units of the loss.
    The run fails if more than `max_infeasible_steps` steps had to be shortened to keep the means valid.
    """

    objective: Objective
    penalty: Penalty
    control: Control
    loss_scale: float
    column_weights: FloatArray
    max_infeasible_steps: float = np.inf


class QuadraticModel(NamedTuple):
    """A local model of the loss. `is_fallback` means that the requested Hessian was not positive definite."""

    hessian: FloatArray
    solve_step: StepSolver
    is_fallback: bool


@dataclass(frozen=True)
class NewtonState:
    """One iteration: `step` is about to be taken from `evaluation`.

    `squared_decrement` is g' H^-1 g. `squared_norm` is the larger of that and the step's squared norm under
    `column_weights`, which shows a long step in a column whose weight has vanished. `rounding_scale` is the
    magnitude of the loss's summands, with which rounding errors scale. `had_stall_or_fallback` is
    whether any iteration so far has stalled, used a fallback Hessian, or ended a run of negligible steps.
    """

    iteration: int
    evaluation: Evaluation
    hessian: FloatArray
    step: FloatArray
    squared_decrement: float
    squared_norm: float
    rounding_scale: float
    previous_squared_decrement: float
    previous_squared_norm: float
    negligible_step_count: int
    is_stalling: bool
    had_stall_or_fallback: bool
    is_converged: bool = False

    @property
    def may_be_separated(self) -> bool:
        """Whether convergence is, or in the end was, slow enough to justify a test for separation."""
        return self.had_stall_or_fallback if self.is_converged else self.is_stalling


def iterate_newton(problem: NewtonProblem, evaluation: Evaluation) -> Iterator[NewtonState]:
    """Yield each iteration from `evaluation`, which must have a Hessian. The last one `is_converged`."""
    state = None
    infeasible_step_count = 0
    for iteration in range(1, problem.control.max_iterations + 1):
        if problem.objective.report_progress:
            problem.objective.report_progress(f"iteration {iteration}")
        if evaluation.hessian is not None:  # It is None where the previous Hessian is reused.
            model = build_quadratic_model(problem, evaluation)
        state = compute_newton_step(problem, model, evaluation, state)
        if check_convergence(problem, state):
            yield replace(state, is_converged=True)
            return
        yield state
        hessian_kind = None if can_reuse_hessian(problem, state) else get_hessian_kind(problem.control)
        evaluation, was_infeasible = run_line_search(problem, state, hessian_kind)
        infeasible_step_count += was_infeasible
        if infeasible_step_count > problem.max_infeasible_steps:
            raise ConvergenceError(f"More than {problem.max_infeasible_steps} steps gave invalid means.")
    raise _build_error(f"did not converge in {format_count(problem.control.max_iterations, 'iteration')}")


def get_hessian_kind(control: Control) -> HessianKind:
    """Return the information that `control.method` uses as the Hessian."""
    return "expected" if control.method == "fisher" else "observed"


def build_quadratic_model(problem: NewtonProblem, evaluation: Evaluation) -> QuadraticModel:
    """Use the evaluation's Hessian if it is positive definite, and otherwise the expected information."""
    penalty = problem.penalty
    hessian = evaluation.get_hessian()
    if not penalty.has_penalized_columns and (
        factorization := evaluation.factorization or factorize(hessian)
    ):
        return QuadraticModel(hessian, lambda gradient, _: -factorization.solve(gradient), False)
    if penalty.has_penalized_columns and (solve_step := build_step_solver(penalty, hessian, damp=False)):
        return QuadraticModel(hessian, solve_step, False)
    expected = problem.objective.evaluate(evaluation.beta, "expected").get_hessian()
    # Fisher scoring can oscillate for ever, so keep the observed information of the non-zero coefficients.
    is_zero = penalty.is_nonsmooth & (evaluation.beta == 0)
    if is_zero.any():
        mixed = np.where(np.outer(is_zero, is_zero), expected, np.outer(~is_zero, ~is_zero) * hessian)
        if solve_step := build_step_solver(penalty, mixed, damp=False):
            return QuadraticModel(mixed, solve_step, True)
    if solve_step := build_step_solver(penalty, expected, damp=True):
        return QuadraticModel(expected, solve_step, True)
    raise _build_error("reached means at which the expected information is not positive definite")


def compute_newton_step(
    problem: NewtonProblem, model: QuadraticModel, evaluation: Evaluation, previous: NewtonState | None
) -> NewtonState:
    """Minimise `model` from `evaluation`, and measure the step against the `previous` one."""
    penalty = problem.penalty
    step = model.solve_step(evaluation.gradient, evaluation.beta)
    if penalty.has_penalized_columns:
        squared_decrement = penalty.compute_quadratic_form(model.hessian, step)
    else:
        squared_decrement = -float(evaluation.gradient @ step)
    beta_norm = float((model.hessian.diagonal() + penalty.diagonal) @ evaluation.beta**2)
    rounding_scale = problem.loss_scale + abs(evaluation.loss) + beta_norm
    rounding_tolerance = (
        PROXIMAL_ROUNDING_TOLERANCE if penalty.has_penalized_columns else DECREMENT_ROUNDING_TOLERANCE
    )
    negligible_step_count = 0
    if squared_decrement < rounding_tolerance * rounding_scale:
        negligible_step_count = previous.negligible_step_count + 1 if previous else 1
    previous_squared_decrement = previous.squared_decrement if previous else np.inf
    is_stalling = (
        STALLING_RATIO * previous_squared_decrement
        < squared_decrement
        < NEAR_OPTIMUM_DECREMENT * problem.loss_scale
    )
    has_stall_or_fallback = is_stalling or model.is_fallback or negligible_step_count > MAX_NEGLIGIBLE_STEPS
    return NewtonState(
        iteration=previous.iteration + 1 if previous else 1,
        evaluation=evaluation,
        hessian=model.hessian,
        step=step,
        squared_decrement=squared_decrement,
        squared_norm=max(squared_decrement, float(problem.column_weights @ step**2)),
        rounding_scale=rounding_scale,
        previous_squared_decrement=previous_squared_decrement,
        previous_squared_norm=previous.squared_norm if previous else np.inf,
        negligible_step_count=negligible_step_count,
        is_stalling=is_stalling,
        had_stall_or_fallback=has_stall_or_fallback
        or (previous is not None and previous.had_stall_or_fallback),
    )


def check_convergence(problem: NewtonProblem, state: NewtonState) -> bool:
    """Return True when the step is within the tolerance, or is rounding error.

    The step's squared norm must be below tolerance × loss_scale. That of the next step, extrapolated from the
    last two, must be below tolerance² × loss_scale. The ratios have no units, so rescaling the response does
    not change the iteration count.
    """
    tolerance = problem.control.tolerance
    threshold = tolerance * problem.loss_scale
    squared_norm = state.squared_norm
    return (
        (
            squared_norm <= threshold
            and squared_norm * min(1.0, squared_norm / state.previous_squared_norm) <= tolerance * threshold
        )
        or squared_norm <= NORM_ROUNDING_TOLERANCE * state.rounding_scale
        or state.negligible_step_count > MAX_NEGLIGIBLE_STEPS
    )


def can_reuse_hessian(problem: NewtonProblem, state: NewtonState) -> bool:
    """Return True if the decrement is falling so fast that a new Hessian is not worth its cost."""
    if len(state.step) > WIDE_COLUMN_COUNT:
        limit = WIDE_REUSE_RATIO * state.previous_squared_decrement
    else:
        limit = min(
            REUSE_RATIO * state.previous_squared_decrement, NEAR_OPTIMUM_DECREMENT * problem.loss_scale
        )
    return (
        problem.control.method == "auto"
        and 0 < state.squared_decrement < limit
        and state.previous_squared_decrement < np.inf
    )


def run_line_search(
    problem: NewtonProblem, state: NewtonState, hessian_kind: HessianKind
) -> tuple[Evaluation, bool]:
    """Backtrack until Armijo's condition holds. Also return whether any trial had an invalid mean."""
    penalty = problem.penalty
    beta = state.evaluation.beta
    initial_value = state.evaluation.loss + penalty.evaluate(beta)
    length = 1.0
    was_infeasible = False
    for trial_index in range(MAX_LINE_SEARCH_TRIALS):
        trial = problem.objective.evaluate(beta + length * state.step, hessian_kind)
        max_value = (
            initial_value
            - ARMIJO_FRACTION * length * state.squared_decrement
            + LOSS_ROUNDING_TOLERANCE * state.rounding_scale
        )
        if trial.is_valid and trial.loss + penalty.evaluate(trial.beta) <= max_value:
            return trial, was_infeasible
        length /= 2 if trial_index < HALVING_COUNT else 4
        was_infeasible |= bool(np.isnan(trial.loss))
        hessian_kind = hessian_kind or "expected"  # A rejected step shows that the reused Hessian is stale.
    raise _build_error("found no step that lowers the deviance")


def _build_error(reason: str) -> ConvergenceError:
    return ConvergenceError(
        f"The fit {reason}. The link may not suit the data: try the family's default link, merge levels "
        "with little exposure, check for extreme values, or raise max_iterations in rw.Control."
    )
