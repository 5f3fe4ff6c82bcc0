"""Minimising a REML criterion over the log strengths, by projected Newton steps."""

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import ConvergenceError
from ratewright.penalties.reml.criterion import CONVERGENCE_REMEDY, RemlCriterion, RemlPoint

# The gradient in a log strength at which its term is at the optimum, or has about 0.002 penalised edf left.
GRADIENT_TOLERANCE = 1e-3
# A predicted decrease of the criterion that is too small to tell from its rounding error.
MIN_PREDICTED_DECREASE = 1e-7
# The criterion is flat for a term with edf near 0. These bound the step along each eigenvector.
MIN_CURVATURE = 1e-9
MAX_STEP = 3
MAX_NEWTON_ITERATIONS = 200


def minimize_criterion(criterion: RemlCriterion, point: RemlPoint, bounds: FloatArray) -> RemlPoint:
    """Return the local minimum that is reached from `point`. `bounds` has a lower and an upper row."""
    lower, upper = bounds
    for _ in range(MAX_NEWTON_ITERATIONS):
        gradient, hessian = criterion.compute_derivatives(point)
        is_unconstrained = np.where(gradient < 0, point.log_strengths < upper, point.log_strengths > lower)
        if not (np.abs(gradient[is_unconstrained]) > GRADIENT_TOLERANCE).any():
            return point
        # Absolute eigenvalues give a descent direction where the criterion is not convex.
        eigenvalues, eigenvectors = np.linalg.eigh(hessian[np.ix_(is_unconstrained, is_unconstrained)])
        components = eigenvectors.T @ gradient[is_unconstrained] / (np.abs(eigenvalues) + MIN_CURVATURE)
        step = np.zeros(len(gradient))
        step[is_unconstrained] = -eigenvectors @ np.clip(components, -MAX_STEP, MAX_STEP)
        while -gradient @ step > MIN_PREDICTED_DECREASE:  # Halve the step until the criterion decreases.
            trial = criterion.evaluate(np.clip(point.log_strengths + step, lower, upper))
            if trial.value < point.value:
                point = trial
                break
            step = step / 2
        else:
            return point
    raise ConvergenceError(
        f"REML did not converge in {MAX_NEWTON_ITERATIONS} Newton iterations. {CONVERGENCE_REMEDY}"
    )
