"""The full log-likelihood, maximised over the dispersion.

In every family it is A(phi) - deviance / (2 phi), where A is the log-likelihood of the saturated model.
A does not depend on the model, and rows on a bound (those without claims) add nothing to it.
"""

import math
from dataclasses import dataclass
from operator import attrgetter

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import ConvergenceError, NoLikelihoodError
from ratewright.execution.datasets import ChunkedDataset
from ratewright.families.base import Family
from ratewright.matrix.design_chunk import Response

# A multimodal likelihood is tabulated in log phi, within this distance of the start. Few rows have narrow
# maxima, and a fine grid is cheap: its size is this many row evaluations, within the two limits. The
# highest maxima are then refined.
GRID_RADIUS = 3
GRID_EVALUATIONS = 20_000
MIN_GRID_SIZE = 41
MAX_GRID_SIZE = 161
REFINED_MAXIMA = 3
# The longest step in log phi, and the longest from a grid point, which must stay with its own maximum.
MAX_STEP = 5.0
MAX_REFINEMENT_STEP = 0.1
# After a Newton step in log phi of this size, the error is about its square: the width of a closed bracket.
STEP_TOLERANCE = 3e-5
BRACKET_TOLERANCE = 1e-9
MAX_ITERATIONS = 200


@dataclass(frozen=True)
class Likelihood:
    """A log-likelihood `value`, and the `dispersion` that maximises it."""

    value: float
    dispersion: float


@dataclass(frozen=True)
class SaturatedLikelihood:
    """A(phi), from `row_count` rows in `chunks` of responses, prior weights and frequency weights."""

    chunks: ChunkedDataset[tuple[FloatArray, FloatArray, FloatArray]]
    row_count: int

    @staticmethod
    def from_responses(responses: ChunkedDataset[Response], family: Family) -> "SaturatedLikelihood":
        """Collect the rows on which A depends, in one pass."""

        def select_rows(response: Response) -> tuple[FloatArray, FloatArray, FloatArray]:
            if family.reaches_bounds:
                response = response[np.flatnonzero(~family.is_on_bound(response.y))]
            return family.compute_sufficient_statistics(
                response.y,
                response.fill_weights(response.prior_weights),
                response.fill_weights(response.frequency_weights),
            )

        return SaturatedLikelihood(*responses.map(select_rows).persist_and_sum(lambda chunk: len(chunk[0])))

    def maximize_over_dispersion(self, family: Family, deviance: float, start: float) -> Likelihood:
        """Return the log-likelihood of a fit with `deviance`, searching from the dispersion `start`."""
        if not family.estimates_dispersion:
            value = self.chunks.sum_chunks(lambda chunk: np.sum(chunk[2] * family.saturated(*chunk[:2], 1.0)))
            return Likelihood(float(value) - deviance / 2, 1.0)
        if not deviance > 0:
            raise NoLikelihoodError(
                "The model fits every row exactly, so its likelihood is unbounded. Use fewer terms."
            )
        if not family.is_multimodal:
            return self._maximize_locally(family, deviance, math.log(start), MAX_STEP)
        grid_size = int(np.clip(GRID_EVALUATIONS // max(self.row_count, 1), MIN_GRID_SIZE, MAX_GRID_SIZE))
        grid = math.log(start) + np.linspace(-GRID_RADIUS, GRID_RADIUS, grid_size)
        values = np.array([self._evaluate(family, phi)[0] - deviance / (2 * phi) for phi in np.exp(grid)])
        padded = np.r_[-np.inf, values, -np.inf]
        maxima = np.flatnonzero(~((values < padded[:-2]) | (values < padded[2:])))
        starts = grid[maxima[np.argsort(-values[maxima])[:REFINED_MAXIMA]]]
        refined = (
            self._maximize_locally(family, deviance, log_phi, MAX_REFINEMENT_STEP) for log_phi in starts
        )
        return max(refined, key=attrgetter("value"))

    def _maximize_locally(
        self, family: Family, deviance: float, log_phi: float, max_step: float
    ) -> Likelihood:
        """Return the local maximum that Newton's method, safeguarded by bisection, reaches from `log_phi`.

        Each evaluation is a pass over the rows. This takes two or three, where Brent's method in
        scipy.optimize takes over ten, and importing that would take longer than a small fit.
        """
        lower = -math.inf
        upper = math.inf
        for _ in range(MAX_ITERATIONS):
            phi = math.exp(log_phi)
            value, first_derivative, second_derivative = self._evaluate(family, phi)
            deviance_term = deviance / (2 * phi)
            slope = first_derivative + deviance_term
            lower, upper = (log_phi, upper) if slope > 0 else (lower, log_phi)
            # Solve log(-A') = log(deviance_term), whose two sides are nearly linear in log phi.
            if first_derivative < 0 and 1 + second_derivative / first_derivative > 0:
                step = math.log(deviance_term / -first_derivative) / (
                    1 + second_derivative / first_derivative
                )
            else:
                step = math.copysign(1, slope)
            if abs(step) < STEP_TOLERANCE:
                return Likelihood(value - deviance_term + slope * step / 2, phi * math.exp(step))
            if upper - lower < BRACKET_TOLERANCE:
                return Likelihood(value - deviance_term, phi)
            log_phi += math.copysign(min(abs(step), max_step), step)
            log_phi = log_phi if lower < log_phi < upper else (lower + upper) / 2
        raise ConvergenceError(
            "The dispersion's likelihood has no maximum. Check the response for extreme values."
        )

    def _evaluate(self, family: Family, phi: float) -> list[float]:
        """Return A, and its first two derivatives in log phi."""
        return list(
            map(float, self.chunks.sum_chunks(lambda chunk: family.sum_saturated_derivatives(*chunk, phi)))
        )
