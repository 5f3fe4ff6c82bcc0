"""Maximum-likelihood estimation of a shape parameter: the negative binomial's theta or the Tweedie power.

The shape and the coefficients are optimised alternately. They are orthogonal in expectation, so a few rounds
suffice. The search is over a coordinate, `family.transform_shape`, in which the likelihood is near quadratic.

scipy.optimize is not used. Brent's method on the profile likelihood needs a full fit for each of a dozen
or more evaluations, and gives no curvature for the interval. Here one pass evaluates three shapes at once.
"""

from dataclasses import dataclass

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import ConvergenceError
from ratewright.families.base import ShapedFamily
from ratewright.matrix.design_chunk import DesignChunk
from ratewright.optimize.likelihood import SaturatedLikelihood
from ratewright.optimize.multistart import run_multistart
from ratewright.optimize.objective import DIVISION_EPSILON
from ratewright.optimize.solver import find_optimum
from ratewright.optimize.state import SolverState

MAX_ITERATIONS = 100
# In the coordinate: the spacing of the central differences, and the longest Newton step.
DIFFERENCE_STEP = 1e-3
MAX_STEP = 1.5
# With the means fixed, the search ends at a step below this, or below this fraction of the round's change.
STEP_TOLERANCE = 1e-4
RELATIVE_STEP_TOLERANCE = 0.1
# The alternation has converged when a round's change is below this, plus this many standard errors.
ABSOLUTE_TOLERANCE = 1e-6
STANDARD_ERROR_TOLERANCE = 1e-5
# The alternation converges linearly. Once a change is below MAX_SECANT_CHANGE and the next is below
# MAX_SECANT_RATIO times it, the secant method extrapolates, by a factor of at most MAX_EXTRAPOLATION.
MAX_SECANT_CHANGE = 0.5
MAX_SECANT_RATIO = 0.7
MAX_EXTRAPOLATION = 3
# A multimodal density gives a small sample further maxima in the shape, which a grid of this spacing in the
# coordinate finds. With more non-zero responses than this they average out.
SCAN_SPACING = 0.4
MAX_SCAN_ROWS = 300
NORMAL_QUANTILE_975 = 1.959964


@dataclass(frozen=True)
class ShapeEstimate:
    """A 95% Wald interval, formed on the coordinate. `is_at_limit` refers to the search range."""

    lower: float
    upper: float
    is_at_limit: bool


class ShapeLikelihood:
    """The log-likelihood in the shape's coordinate, with the means fixed and the dispersion maximised.

    `dispersion` is the latest maximiser, from which the next evaluation starts.
    """

    def __init__(self, family: ShapedFamily, state: SolverState, saturated: SaturatedLikelihood) -> None:
        self.family = family
        self.saturated = saturated
        self.typical_response = state.problem.null_model.typical_response
        self.dispersion = state.problem.null_model.mean_deviance
        limits = family.get_shape_search_range(self.typical_response)[1:]
        self.limits = {family.transform_shape(limit, self.typical_response): limit for limit in limits}
        self.lower, self.upper = sorted(self.limits)

    def clip(self, coordinate: float) -> float:
        """Return the nearest coordinate within the search range."""
        return float(min(max(coordinate, self.lower), self.upper))

    def build_family(self, coordinate: float) -> ShapedFamily:
        """Return the family at `coordinate`. At a limit of the range, its shape is exactly that limit."""
        shape = self.limits.get(coordinate) or self.family.inverse_transform_shape(
            coordinate, self.typical_response
        )
        return self.family.with_shape(shape, True)

    def evaluate(self, state: SolverState, coordinates: list[float]) -> list[float]:
        """Return the log-likelihood at each of `coordinates`, with the means of `state`."""
        families = [self.build_family(coordinate) for coordinate in coordinates]
        coefficients = state.design_coefficients
        link = state.problem.objective.link

        def sum_deviances(chunk: DesignChunk) -> FloatArray:
            response = chunk.response
            working = families[0].to_working_scale(link, chunk.compute_linear_predictor(coefficients))
            return np.array(
                [
                    response.sum_weighted(family.compute_working_deviance(response.y, working))
                    for family in families
                ]
            )

        deviances = state.design_objective.chunks.sum_chunks(sum_deviances)
        values = []
        for family, deviance in zip(families, deviances.tolist(), strict=True):
            likelihood = self.saturated.maximize_over_dispersion(family, deviance, self.dispersion)
            values.append(likelihood.value)
            self.dispersion = likelihood.dispersion
        return values

    def maximize(self, state: SolverState, start: float) -> tuple[float, float]:
        """Return the maximiser and the second derivative, by Newton's method safeguarded by bisection."""
        coordinate = start
        lower = -np.inf
        upper = np.inf
        for _ in range(MAX_ITERATIONS):
            center = min(max(coordinate, self.lower + DIFFERENCE_STEP), self.upper - DIFFERENCE_STEP)
            left, middle, right = self.evaluate(
                state, [center - DIFFERENCE_STEP, center, center + DIFFERENCE_STEP]
            )
            curvature = (left - 2 * middle + right) / DIFFERENCE_STEP**2
            slope = (right - left) / (2 * DIFFERENCE_STEP) + curvature * (coordinate - center)
            lower, upper = (coordinate, upper) if slope > 0 else (lower, coordinate)
            previous = coordinate
            coordinate += np.clip(
                -slope / curvature if curvature < 0 else np.sign(slope), -MAX_STEP, MAX_STEP
            )
            coordinate = self.clip(coordinate if lower <= coordinate <= upper else (lower + upper) / 2)
            if abs(coordinate - previous) < max(
                STEP_TOLERANCE, RELATIVE_STEP_TOLERANCE * abs(coordinate - start)
            ):
                return coordinate, curvature
        raise _build_error(self.family)

    def compute_interval(self, coordinate: float, curvature: float) -> ShapeEstimate:
        """Return the Wald interval from the profile log-likelihood's second derivative, `curvature`."""
        radius = NORMAL_QUANTILE_975 / np.sqrt(-curvature) if curvature < 0 else np.inf
        families = (
            self.build_family(self.clip(limit)) for limit in (coordinate - radius, coordinate + radius)
        )
        lower, upper = sorted(float(family.shape.value or 0) for family in families)
        return ShapeEstimate(lower, upper, coordinate in self.limits)


def estimate_shape(state: SolverState, saturated: SaturatedLikelihood) -> tuple[SolverState, ShapeEstimate]:
    """Return the joint optimum of the shape and the coefficients, from the optimum `state` at one shape."""
    family = state.problem.objective.family
    assert isinstance(family, ShapedFamily) and family.shape.value is not None
    likelihood = ShapeLikelihood(family, state, saturated)
    coordinate = likelihood.clip(family.transform_shape(family.shape.value, likelihood.typical_response))
    unscanned = []
    if saturated.row_count <= MAX_SCAN_ROWS:
        grid = np.arange(likelihood.lower, likelihood.upper, SCAN_SPACING).tolist()
        unscanned = [point for point in grid if likelihood.build_family(point).is_multimodal]
    previous_start = coordinate
    previous_change = np.inf
    extrapolation = 1.0
    for _ in range(MAX_ITERATIONS):
        start = coordinate
        coordinate, curvature = likelihood.maximize(state, start)
        change = coordinate - start
        if coordinate not in likelihood.limits:
            if abs(previous_change) < MAX_SECANT_CHANGE and abs(change) < MAX_SECANT_RATIO * abs(
                previous_change
            ):
                secant = (start - previous_start) / (previous_change - change)
                extrapolation = float(np.clip(secant, 1, MAX_EXTRAPOLATION))
            coordinate = likelihood.clip(start + extrapolation * change)
        previous_start = start
        previous_change = change
        state = find_optimum(state.with_family(likelihood.build_family(coordinate)))
        tolerance = ABSOLUTE_TOLERANCE + STANDARD_ERROR_TOLERANCE / np.sqrt(abs(curvature) + DIVISION_EPSILON)
        if not abs(coordinate - start) < tolerance:
            continue
        # This is a local maximum. Look for a higher one in the shape, and then in the coefficients.
        previous_change = np.inf
        candidates = [coordinate, *unscanned]
        best_index = int(np.argmax(likelihood.evaluate(state, candidates))) if unscanned else 0
        unscanned = []
        if best_index:
            coordinate = candidates[best_index]
            state = find_optimum(state.with_family(likelihood.build_family(coordinate)))
            extrapolation = 1.0
        elif (restarted := run_multistart(state)) is not state:
            state = restarted
        else:  # Refitting the coefficients flattens the profile by the factor `extrapolation`.
            return state, likelihood.compute_interval(coordinate, curvature / extrapolation)
    raise _build_error(family)


def _build_error(family: ShapedFamily) -> ConvergenceError:
    return ConvergenceError(
        f"The estimate of {family.shape.name} did not converge. Give it a fixed value, which rw.profile can "
        "help to choose."
    )
