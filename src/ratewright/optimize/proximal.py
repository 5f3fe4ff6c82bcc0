"""The proximal subproblem: minimising a quadratic model of the loss plus the penalty. It reads no rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.core.errors import ConvergenceError
from ratewright.execution.jit import compile_kernel
from ratewright.linalg.cholesky import factorize, factorize_damped
from ratewright.optimize.penalty import Penalty

# From the loss's gradient and the coefficients to the step that minimises the penalised quadratic model.
StepSolver = Callable[[FloatArray, FloatArray], FloatArray]

MAX_ACTIVE_SET_ITERATIONS = 200
# A relative decrease of the proximal subproblem that is within the rounding error of a singular Hessian.
ACTIVE_SET_TOLERANCE = 1e-8
# A Newton step on the support can drop one coefficient, so one is allowed for each, and this many more.
EXTRA_NEWTON_STEPS = 20
# A Newton decrement below this fraction of the non-smooth penalty is rounding error.
DECREMENT_TOLERANCE = 1e-15
MAX_BACKTRACKING_STEPS = 10
# Coordinate descent only has to find the active set, which a few sweeps do.
SWEEP_COUNT = 3
# A gradient must exceed its threshold by this factor, so that rounding does not activate a coefficient.
THRESHOLD_MARGIN = 1 + 1e-10


def build_step_solver(penalty: Penalty, hessian: FloatArray, damp: bool) -> StepSolver | None:
    """Return the solver for `hessian`, or None if H + S is not positive definite, even with `damp`."""
    with penalty.add_to_hessian(hessian) as penalized_hessian:
        factorization = factorize_damped(penalized_hessian) if damp else factorize(penalized_hessian)
    if factorization is None:
        return None

    def solve_step(gradient: FloatArray, beta: FloatArray) -> FloatArray:
        smooth_gradient = gradient + penalty.multiply(beta)
        if not penalty.is_nonsmooth.any():
            return -factorization.solve(smooth_gradient)
        with penalty.add_to_hessian(hessian) as penalized_hessian:
            subproblem = ProximalSubproblem(penalty, penalized_hessian, smooth_gradient, beta)
            return solve_proximal_subproblem(subproblem) - beta

    return solve_step


@dataclass(frozen=True)
class ProximalSubproblem:
    """d' `gradient` + d' `hessian` d / 2 with d = beta - `start`, plus the non-smooth part of `penalty`."""

    penalty: Penalty
    hessian: FloatArray
    gradient: FloatArray
    start: FloatArray

    def evaluate(self, beta: FloatArray) -> float:
        """Return the value at `beta`."""
        step = beta - self.start
        return float(step @ (self.gradient + self.hessian @ step / 2)) + self.penalty.sum_group_norms(beta)

    def compute_gradient(self, beta: FloatArray) -> FloatArray:
        """Return the gradient of the quadratic part at `beta`."""
        return self.gradient + self.hessian @ (beta - self.start)


def solve_proximal_subproblem(subproblem: ProximalSubproblem) -> FloatArray:
    """Return the minimiser by an active-set method.

    Coordinate descent chooses the non-zero groups, and Newton's method on those converges exactly.
    """
    penalty = subproblem.penalty
    beta = subproblem.start
    is_support_optimum = False
    for _ in range(MAX_ACTIVE_SET_ITERATIONS):
        previous = beta
        beta = previous.copy()
        gradient = subproblem.compute_gradient(beta)
        run_coordinate_descent(
            subproblem.hessian, gradient, penalty.l1_weights, penalty.sign, penalty.group_starts, beta
        )
        if is_support_optimum and np.array_equal(previous != 0, beta != 0):
            return beta
        for _ in range(len(beta) + EXTRA_NEWTON_STEPS):
            result = _take_support_step(subproblem, beta)
            if result is None:
                return beta
            beta, is_support_optimum = result
            if is_support_optimum:
                break
    # A coefficient can enter and leave the active set by rounding alone, with no decrease.
    value = subproblem.evaluate(beta)
    magnitude = abs(value) + penalty.sum_group_norms(beta)
    rounding_error = np.finfo(float).eps * subproblem.hessian.diagonal() @ (1 + beta**2)
    if subproblem.evaluate(previous) - value > ACTIVE_SET_TOLERANCE * magnitude + rounding_error:
        raise ConvergenceError(
            f"The set of non-zero coefficients did not converge in {MAX_ACTIVE_SET_ITERATIONS} "
            "iterations. Raise the penalty's strength, or remove nearly collinear terms."
        )
    return beta


def _take_support_step(subproblem: ProximalSubproblem, beta: FloatArray) -> tuple[FloatArray, bool] | None:
    """Take a projected Newton step on the support of `beta`, or return None if its Hessian is singular.

    Also return whether the result is the optimum on that support.
    """
    penalty = subproblem.penalty
    support, gradient, hessian = penalty.restrict_to_support(subproblem.hessian, beta)
    factorization = factorize_damped(hessian)
    if factorization is None:
        return None
    gradient += subproblem.compute_gradient(beta)[support]
    step = np.zeros(len(beta))
    step[support] = -factorization.solve(gradient)
    # The step length at which each group passes through zero, where it is then held.
    weights = np.where(penalty.l1_weights > 0, penalty.l1_weights**2, penalty.is_nonsmooth)
    breakpoints = -penalty.sum_by_group(weights * beta * beta) / penalty.sum_by_group(weights * beta * step)
    breakpoints = np.where(breakpoints > 0, breakpoints, np.inf)
    first_breakpoint = min(1.0, breakpoints.min())
    if first_breakpoint == 1 and not penalty.has_groups:  # The subproblem is quadratic along the step.
        return np.where(breakpoints <= 1, 0.0, beta + step), True
    initial_value = subproblem.evaluate(beta)
    # Try the full step, and then backtrack from the first breakpoint, which may be the same length.
    for length in dict.fromkeys([1.0, *(first_breakpoint / 4**k for k in range(MAX_BACKTRACKING_STEPS))]):
        trial = np.where(breakpoints <= length, 0.0, beta + length * step)
        if subproblem.evaluate(trial) < initial_value:
            decrement = float(-gradient @ step[support])
            return trial, decrement <= DECREMENT_TOLERANCE * penalty.sum_group_norms(trial)
    return beta, True


@compile_kernel
def run_coordinate_descent(
    hessian: FloatArray,
    gradient: FloatArray,
    l1_weights: FloatArray,
    sign: FloatArray,
    group_starts: IntArray,
    beta: FloatArray,
) -> None:
    """Update `beta` and `gradient` in place by sweeps of block coordinate descent.

    One column is soft-thresholded exactly. A longer group takes a proximal gradient step, with Gershgorin's
    bound on the largest eigenvalue of its scaled Hessian as the Lipschitz constant.
    """
    updated = np.empty(len(beta))
    for _ in range(SWEEP_COUNT):
        for group in range(len(group_starts) - 1):
            start = group_starts[group]
            stop = group_starts[group + 1]
            if stop == start + 1:
                unthresholded = hessian[start, start] * beta[start] - gradient[start]
                soft_thresholded = max(abs(unthresholded) - l1_weights[start] * THRESHOLD_MARGIN, 0.0)
                soft_thresholded = soft_thresholded if unthresholded * sign[start] >= 0 else 0.0
                updated[start] = math.copysign(soft_thresholded, unthresholded) / hessian[start, start]
            else:
                lipschitz = 0.0
                for j in range(start, stop):
                    row_sum = 0.0
                    for k in range(start, stop):
                        row_sum += abs(hessian[j, k]) / (l1_weights[j] * l1_weights[k])
                    lipschitz = max(lipschitz, row_sum)
                squared_norm = 0.0
                for j in range(start, stop):
                    updated[j] = lipschitz * l1_weights[j] * beta[j] - gradient[j] / l1_weights[j]
                    squared_norm += updated[j] ** 2
                shrinkage = max(1 - THRESHOLD_MARGIN / math.sqrt(squared_norm), 0.0)
                for j in range(start, stop):
                    updated[j] *= shrinkage / (lipschitz * l1_weights[j])
            for j in range(start, stop):
                change = updated[j] - beta[j]
                beta[j] = updated[j]
                if change != 0:
                    for k in range(len(beta)):
                        gradient[k] += change * hessian[j, k]
