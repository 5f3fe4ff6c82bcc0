"""Estimating the strengths by performance iteration.

Each pass over the rows gives a quadratic model of the loss. The strengths are optimised on that model, which
needs no rows, in turn with the coefficients. If that does not converge, `nested_iteration` takes over.
"""

from dataclasses import dataclass, replace

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.optimize.objective import Evaluation
from ratewright.optimize.penalty import ABSOLUTE_DAMPING, Penalty, QuadraticPenalty
from ratewright.optimize.solver import find_optimum
from ratewright.optimize.state import SolverState
from ratewright.penalties.reml.criterion import RemlCriterion, RemlPenalties
from ratewright.penalties.reml.edf_correction import compute_edf_correction
from ratewright.penalties.reml.nested_iteration import run_nested_iteration
from ratewright.penalties.reml.newton import minimize_criterion

# The largest absolute change from the initial log strength, which `_initialize_penalties` gives.
MAX_LOG_STRENGTH_SHIFT = 16.0
# The convergence threshold on the decrease of the REML criterion, in units of log-likelihood.
REML_TOLERANCE = 1e-4
# The solver's tolerance while the strengths are still changing.
INNER_TOLERANCE = 1e-2
# The quadratic model is trusted if the decrease that it predicts is right within this fraction.
MODEL_TOLERANCE = 0.05
# Lasso penalties and signs are replaced by a ridge of this fraction of the information, for identifiability.
NONSMOOTH_RIDGE = 1e-7
# Below this fraction of the null deviance, the dispersion and so the criterion are mostly rounding error.
EXACT_FIT_TOLERANCE = 1e-10
# Replaces the zero dispersion of an exact fit, by which the criterion divides.
MIN_DISPERSION = 1e-300
# Performance iteration usually converges in under 10 iterations, and seldom at all after this many.
MAX_PERFORMANCE_ITERATIONS = 25


@dataclass(frozen=True)
class RemlEstimate:
    """The estimated `strengths`, with a `state` near the optimum and the last `evaluation` of its objective.

    `edf_correction` is the degrees of freedom spent on estimating the strengths.
    """

    state: SolverState
    evaluation: Evaluation
    strengths: FloatArray
    edf_correction: float


def optimize_reml(
    state: SolverState, unit_penalties: list[QuadraticPenalty], evaluation: Evaluation | None
) -> RemlEstimate:
    """Estimate the strength with which each of `unit_penalties` is added to the state's penalty.

    `evaluation` saves a pass over the rows, if the objective has been evaluated at the state's coefficients.
    """
    problem = state.problem
    has_dispersion = problem.objective.family.estimates_dispersion
    penalties, log_strengths = _initialize_penalties(state, unit_penalties)
    bounds = np.array([log_strengths - MAX_LOG_STRENGTH_SHIFT, log_strengths + MAX_LOG_STRENGTH_SHIFT])
    state = state.with_control(replace(problem.control, tolerance=INNER_TOLERANCE))
    state = find_optimum(state.with_penalty(penalties.build_penalty(log_strengths)), evaluation)
    evaluation = state.objective.evaluate(state.basis_coefficients, "expected", has_dispersion)
    edf = 0.0
    for _ in range(MAX_PERFORMANCE_ITERATIONS):
        residual_df = max(problem.null_model.observation_count - edf, 1)
        dispersion = (evaluation.pearson / residual_df or MIN_DISPERSION) if has_dispersion else 1.0
        criterion = RemlCriterion(
            evaluation, penalties.select_columns(state.basis.design_columns), dispersion
        )
        start = criterion.evaluate(log_strengths)
        best = minimize_criterion(criterion, start, bounds)
        log_strengths = best.log_strengths
        is_exact = has_dispersion and evaluation.deviance <= EXACT_FIT_TOLERANCE * problem.null_model.deviance
        if start.value - best.value < REML_TOLERANCE or is_exact:
            break
        if has_dispersion:
            edf = float(best.factorization.compute_column_edf(evaluation.get_hessian()).sum())
        state = state.with_penalty(penalties.build_penalty(log_strengths))
        state, evaluation = _update_coefficients(state, evaluation, best.beta)
    else:
        state = state.with_control(problem.control)
        _, state, criterion, best = run_nested_iteration(state, penalties, log_strengths, bounds, dispersion)
    correction = compute_edf_correction(criterion, best, residual_df if has_dispersion else np.inf)
    # The caller restores the sign constraints, so the coefficients must satisfy them.
    beta = np.where(
        state.basis_coefficients * problem.penalty.sign[state.basis.design_columns] < 0,
        0.0,
        state.basis_coefficients,
    )
    state = replace(state.with_control(problem.control), basis_coefficients=beta)
    return RemlEstimate(state, criterion.evaluation, np.exp(best.log_strengths), correction)


def _initialize_penalties(
    state: SolverState, unit_penalties: list[QuadraticPenalty]
) -> tuple[RemlPenalties, FloatArray]:
    """Return the smooth penalties, and the log strengths at which each has the trace of its information."""
    penalty = state.problem.penalty
    information_diagonal = np.zeros(len(penalty.ridge))
    information_diagonal[state.basis.design_columns] = state.basis.initial_evaluation.get_hessian().diagonal()
    ridge = penalty.ridge + np.where(
        penalty.is_nonsmooth, NONSMOOTH_RIDGE * information_diagonal + ABSOLUTE_DAMPING, 0
    )
    fixed = replace(Penalty.create_zero(len(ridge)), ridge=ridge, quadratics=penalty.quadratics)
    log_strengths = np.log(
        [
            information_diagonal[unit_penalty.columns].sum() / unit_penalty.diagonal.sum()
            for unit_penalty in unit_penalties
        ]
    )
    return RemlPenalties(unit_penalties, fixed), log_strengths


def _update_coefficients(
    state: SolverState, evaluation: Evaluation, beta: FloatArray
) -> tuple[SolverState, Evaluation]:
    """Move to the quadratic model's optimum `beta`, and run the solver unless the model proves accurate."""
    penalty = state.basis_penalty
    has_dispersion = state.problem.objective.family.estimates_dispersion
    if not state.boundary_row_count:
        trial = state.objective.evaluate(beta, "expected", has_dispersion)
        decrease = evaluation.loss + penalty.evaluate(evaluation.beta) - trial.loss - penalty.evaluate(beta)
        if trial.is_valid and decrease > 0:
            predicted = penalty.compute_quadratic_form(evaluation.get_hessian(), beta - evaluation.beta) / 2
            state = replace(state, basis_coefficients=beta)
            if abs(decrease - predicted) < MODEL_TOLERANCE * predicted:
                return state, trial
            evaluation = trial
    state = find_optimum(state, evaluation)
    return state, state.objective.evaluate(state.basis_coefficients, "expected", has_dispersion)
