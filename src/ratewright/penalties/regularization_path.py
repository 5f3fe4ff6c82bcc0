"""The regularisation path: the optimum at each of a decreasing sequence of strengths, with warm starts.

See Friedman, Hastie and Tibshirani (2010), "Regularization paths for generalized linear models via coordinate
descent".
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from ratewright.core.errors import ConvergenceError
from ratewright.optimize.newton import NewtonProblem, iterate_newton
from ratewright.optimize.objective import Evaluation
from ratewright.optimize.penalty import Penalty
from ratewright.optimize.proximal import build_step_solver
from ratewright.optimize.solver import find_optimum
from ratewright.optimize.state import SolverState

# The last strength of a lasso path as a fraction of the first, as in glmnet.
MIN_STRENGTH_RATIO = 1e-4
# A lasso weight that holds a coefficient at zero, and whose square does not overflow.
EXCLUDING_L1_WEIGHT = 1e100
# The solver's tolerance along a path. Its points need only be accurate enough to choose between them.
PATH_TOLERANCE = 0.5
# A link whose means are valid at these linear predictors is taken to be valid at every one.
_EXTREME_PREDICTORS = np.array([-30.0, 30.0])


@dataclass(frozen=True)
class PathPoint:
    """The optimum `state` at one `strength`, with its deviance and effective degrees of freedom."""

    strength: float
    state: SolverState
    deviance: float
    edf: float

    def estimate_dispersion(self) -> float:
        """Return Pearson's estimate, which takes a pass over the rows, or 1 if the family fixes it."""
        problem = self.state.problem
        if not problem.objective.family.estimates_dispersion:
            return 1.0
        pearson = self.state.objective.evaluate(self.state.basis_coefficients, with_statistics=True).pearson
        return pearson / max(problem.null_model.observation_count - self.edf, 1)


def find_path_start(state: SolverState, unit_penalty: Penalty) -> tuple[SolverState, float]:
    """Return the optimum with the lasso's coefficients at 0, and the smallest strength at which they are.

    That strength, glmnet's lambda max, is the largest group norm of gradient / l1_weights.
    """
    penalty = state.problem.penalty
    is_excluded = unit_penalty.l1_weights > 0
    beta = np.where(is_excluded[state.basis.design_columns], 0.0, state.basis_coefficients)
    # If columns offset each other, setting some to zero can leave a far worse fit than the null model.
    if (
        not state.objective.evaluate(beta).loss + state.basis_penalty.evaluate(beta)
        <= state.basis.initial_evaluation.loss
    ):
        beta = state.basis.initial_evaluation.beta
    exclusion = replace(penalty, l1_weights=np.where(is_excluded, EXCLUDING_L1_WEIGHT, penalty.l1_weights))
    state = find_optimum(replace(state.with_penalty(exclusion), basis_coefficients=beta))
    gradient = np.zeros(len(is_excluded))
    gradient[state.basis.design_columns] = state.objective.evaluate(state.basis_coefficients).gradient
    can_enter = is_excluded & (gradient * penalty.sign <= 0)
    scaled_gradient = np.where(can_enter, gradient / unit_penalty.l1_weights, 0.0)
    return state.with_penalty(penalty), float(
        np.sqrt(unit_penalty.sum_by_group(scaled_gradient**2).max())
    ) or 1.0


def iterate_path(
    state: SolverState,
    unit_penalty: Penalty,
    strengths: Iterable[float],
    progress_label: str,
    with_edf: bool = True,
) -> Iterator[PathPoint]:
    """Yield the optimum with each multiple of `unit_penalty` added to the state's penalty.

    The quadratic model of the loss at the last evaluation predicts the next optimum, and gives its deviance.
    A short step therefore needs no pass over the rows, and a longer one seldom needs more than one. If the
    link can give invalid means, the full solver runs at every strength.
    """
    objective = state.problem.objective
    lower, upper = objective.family.bounds
    extreme_means = objective.link.mean(_EXTREME_PREDICTORS)
    is_always_valid = lower <= extreme_means.min() and extreme_means.max() <= upper
    other_penalty = state.problem.penalty
    evaluation = None
    for number, strength in enumerate(strengths, 1):
        if objective.report_progress:
            objective.report_progress(f"{progress_label}, strength {number}")
        state = state.with_penalty(other_penalty + unit_penalty.scale_by(strength))
        if evaluation and is_always_valid and (prediction := _predict_optimum(state, evaluation)):
            state, evaluation = prediction
        else:
            state = find_optimum(state)
            evaluation = state.objective.evaluate(state.basis_coefficients, "expected", with_statistics=True)
            deviance_constant = evaluation.deviance + state.separated_deviance - 2 * evaluation.loss
        hessian = evaluation.get_hessian()
        step = state.basis_coefficients - evaluation.beta
        deviance = deviance_constant + 2 * evaluation.loss + step @ (2 * evaluation.gradient + hessian @ step)
        edf = state.basis_penalty.compute_edf(hessian, state.basis_coefficients) if with_edf else np.nan
        yield PathPoint(strength, state, float(deviance), edf)


def _predict_optimum(state: SolverState, evaluation: Evaluation) -> tuple[SolverState, Evaluation] | None:
    """Return the approximate optimum and the last evaluation, or None if the full solver is needed."""
    penalty = state.basis_penalty
    hessian = evaluation.get_hessian()
    loss_scale = state.problem.null_model.mean_deviance
    if not (solve_step := build_step_solver(penalty, hessian, damp=True)):
        return None
    step = solve_step(evaluation.gradient, evaluation.beta)
    if step @ hessian @ step < loss_scale:  # It is within about one standard error.
        return replace(state, basis_coefficients=evaluation.beta + step), evaluation
    objective = replace(state.objective, report_progress=None)
    trial = objective.evaluate(evaluation.beta + step, "observed")
    if not trial.is_valid:
        return None
    control = replace(state.problem.control, tolerance=PATH_TOLERANCE, method="newton")
    problem = NewtonProblem(objective, penalty, control, loss_scale, np.zeros(len(step)))
    try:
        *_, last = iterate_newton(problem, trial)
    except ConvergenceError:
        return None
    optimum = replace(state, basis_coefficients=last.evaluation.beta + last.step)
    return optimum, replace(last.evaluation, hessian=last.hessian)
