"""Profile-likelihood confidence intervals for coefficients: where the likelihood-ratio test just rejects."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from operator import attrgetter

import numpy as np
import scipy

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import ConvergenceError
from ratewright.design.matrix_encoder import encode_chunks
from ratewright.model.fit_result import FitResult
from ratewright.model.fitting import FitContext
from ratewright.optimize.feasibility import find_feasible_start
from ratewright.optimize.null_model import build_null_objective, initialize_null_model
from ratewright.optimize.objective import Objective
from ratewright.optimize.penalty import Penalty
from ratewright.optimize.solution import Solution, build_solution
from ratewright.optimize.solver import find_optimum, initialize_solver

# Enough trials to double from a standard error that is rounding error, and then to bisect.
MAX_TRIAL_COUNT = 200
# In Wald half-widths: the precision of a limit, and the narrowest bracket around a refit that fails.
LIMIT_TOLERANCE = 1e-7
BRACKET_TOLERANCE = 1e-5
# A profile is extrapolated to infinity only beyond this many half-widths, and only if each doubling adds
# at most this fraction of what the previous one added.
ASYMPTOTE_DISTANCE = 30
ASYMPTOTE_RATIO = 0.75
# As fractions of the critical value: changes in a profile that can be the refits' own error.
DISTANCE_NOISE = 1e-6
MAX_IMPROVEMENT = 1e-2
# The solver's tolerance in a refit. The limits need fewer digits than the estimates.
REFIT_TOLERANCE = 1e-6
# A lasso weight that holds a coefficient at zero whatever its gradient.
CONSTRAINT_WEIGHT = 1e200
# A first trial aims this far past the root that a linear profile would have, within a limit on its growth.
OVERSHOOT = 1.02
MAX_GROWTH = 4


class InfeasibleValueError(ConvergenceError):
    """No model with this value of the parameter gives every row a valid mean."""


def compute_profile_limits(
    context: FitContext, result: FitResult, columns: Iterable[int], deviance_rise: float
) -> FloatArray:
    """Return, for each column, the two values of its coefficient that add `deviance_rise` to the deviance."""
    estimates = result.solution.estimates
    width = result.design.column_count
    link = context.spec.link
    chunks = encode_chunks(result.design, context.summary).persist_chunks()
    null_model, _ = initialize_null_model(
        build_null_objective(chunks.map(attrgetter("response")), result.family, link)
    )
    control = replace(context.spec.control, tolerance=REFIT_TOLERANCE)
    undetermined = [
        vector
        for vector in (*estimates.separation_directions, estimates.unseparated_null_vector)
        if vector is not None
    ]

    def find_limits(column: int) -> list[float]:
        covariances = estimates.covariance.multiply(np.eye(1, len(estimates.beta), column)[0])
        half_width = np.sqrt(covariances[column] * deviance_rise)
        if (
            column in estimates.aliased
            or any(vector[column] for vector in undetermined)
            or np.isnan(half_width)
        ):
            return [np.nan, np.nan]
        if half_width == 0:
            return [estimates.beta[column]] * 2
        # The profiled column's contribution moves into the offset, and a penalty holds its coefficient at 0.
        is_fixed = np.isin(np.arange(width), [column, *estimates.aliased])
        constraint = Penalty(
            np.where(is_fixed, CONSTRAINT_WEIGHT, 0.0), np.zeros(width), np.arange(width), np.zeros(width)
        )
        has_intercept = result.design.has_intercept and column > 0
        solutions = {0.0: estimates.beta}

        def solve_constrained(objective: Objective, start: FloatArray) -> Solution:
            state = initialize_solver(objective, null_model, control, constraint, has_intercept, start)
            return build_solution(find_optimum(state, state.basis.initial_evaluation))

        def compute_distance(half_widths: float) -> float:
            nearest = min(solutions, key=lambda solved: abs(solved - half_widths))
            beta = solutions[nearest] + covariances * (
                (half_widths - nearest) * half_width / covariances[column]
            )
            fixed_beta = np.where(is_fixed, beta, 0.0)
            offset_chunks = chunks.map(
                lambda chunk: chunk.with_offset(chunk.compute_linear_predictor(fixed_beta))
            )
            objective = Objective(
                offset_chunks.persist_chunks(), width, np.arange(width), result.family, link
            )
            try:
                solution = solve_constrained(objective, beta - fixed_beta)
            except ConvergenceError as error:
                start = find_feasible_start(
                    objective, null_model, np.where(is_fixed, 0.0, solutions[nearest]), ~is_fixed
                )
                if start is None:
                    raise InfeasibleValueError(str(error)) from error
                solution = solve_constrained(objective, start)
            solutions[half_widths] = np.where(is_fixed, beta, solution.estimates.beta)
            return compute_profile_distance((solution.deviance - result.solution.deviance) / deviance_rise)

        name = result.design.column_names[column]
        return [
            estimates.beta[column] + half_width * find_profile_limit(compute_distance, side, name)
            for side in (-1, 1)
        ]

    return np.array([find_limits(column) for column in columns]).reshape(-1, 2)


def compute_profile_distance(relative_rise: float) -> float:
    """Return sqrt(relative_rise) - 1, for a likelihood-ratio statistic divided by its critical value."""
    if not np.isfinite(relative_rise):
        raise ConvergenceError("A refit has no finite likelihood.")
    if relative_rise < -MAX_IMPROVEMENT:
        raise ConvergenceError("A refit has a higher likelihood than the model, which is at a local maximum.")
    return float(np.sqrt(max(relative_rise, 0)) - 1)


def find_profile_limit(
    compute_distance: Callable[[float], float], side: int, name: str, bound: float = np.inf
) -> float:
    """Return the root, on one `side` of zero, of a function that is -1 at zero and nearly |x| - 1.

    Without a root, the result is the end of the parameter's range: `bound` (a magnitude), the last value that
    does not raise InfeasibleValueError, or infinity. Any other failure that prevents the root from being
    bracketed is a ConvergenceError about the parameter `name`.
    """
    distances = {0.0: -1.0}

    def evaluate(x: float) -> float:
        if x not in distances:
            distances[x] = compute_distance(side * x)
        return 0.0 if abs(distances[x]) < LIMIT_TOLERANCE else distances[x]

    try:
        inner, outer = _bracket_root(evaluate, bound)
        if inner == outer:
            return side * outer
        root, status = scipy.optimize.brentq(
            evaluate, inner, outer, xtol=LIMIT_TOLERANCE, full_output=True, disp=False
        )
        if not status.converged:
            raise ConvergenceError("The root search did not converge.")
    except ConvergenceError as error:
        raise ConvergenceError(
            f"A profile limit of {name} was not found. {error} A Wald interval needs no refits."
        ) from error
    return side * float(root)


def _bracket_root(evaluate: Callable[[float], float], bound: float) -> tuple[float, float]:
    """Return two values around the positive root of `evaluate`, or the end of its range twice."""
    inner = 0.0
    outer = min(1.0, bound)
    infeasible = np.inf
    distances = [-1.0]
    for _ in range(MAX_TRIAL_COUNT):
        resolution = BRACKET_TOLERANCE * max(inner, 1)
        if inner >= bound or infeasible - inner < resolution:
            return inner, inner
        try:
            distance = evaluate(outer)
        except ConvergenceError as error:
            if isinstance(error, InfeasibleValueError):
                infeasible = outer
            elif outer - inner < resolution:
                raise
            outer = (inner + outer) / 2  # A nearer value has a better start, and may be past the root too.
            distances = distances[-1:]
            continue
        if distance >= 0:
            return inner, outer
        distances = [*distances, distance] if outer == 2 * inner else [distance]
        if (
            np.isinf(min(bound, infeasible))
            and outer > ASYMPTOTE_DISTANCE
            and _has_negative_asymptote(distances)
        ):
            return np.inf, np.inf
        inner = outer
        growth = OVERSHOOT / max(distance + 1, OVERSHOOT / MAX_GROWTH) if outer < 2 else 2
        outer = min(outer * growth, bound, (inner + infeasible) / 2)
    raise ConvergenceError(f"It was not bracketed in {MAX_TRIAL_COUNT} refits.")


def _has_negative_asymptote(distances: list[float]) -> bool:
    """Return True if `distances`, at doubling step sizes, converge geometrically to a value below zero."""
    if len(distances) < 3 or distances[-1] + 1 < MAX_IMPROVEMENT:
        return False
    previous, last = np.abs(np.diff(distances[-3:]))
    remainder = last * ASYMPTOTE_RATIO / (1 - ASYMPTOTE_RATIO)
    return bool(last <= ASYMPTOTE_RATIO * previous + DISTANCE_NOISE and distances[-1] + remainder < 0)
