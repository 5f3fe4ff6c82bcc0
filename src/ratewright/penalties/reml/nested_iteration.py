"""Nested iteration: minimising the Laplace approximation to REML, with a full fit for each trial.

It is the fallback for performance iteration, which has no single objective and can cycle on few rows. It uses
the Nelder-Mead method, because the criterion jumps where the penalised likelihood has several local maxima.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import ConvergenceError
from ratewright.optimize.solver import find_optimum
from ratewright.optimize.state import SolverState
from ratewright.penalties.reml.criterion import CONVERGENCE_REMEDY, RemlCriterion, RemlPenalties, RemlPoint

# The range of the criterion over the simplex at convergence, in log-likelihood.
SIMPLEX_TOLERANCE = 1e-6
MAX_FITS_PER_STRENGTH = 500


class NestedTrial(NamedTuple):
    """The Laplace criterion's `value` for the fit `state`, with the quadratic model there and its `point`."""

    value: float
    state: SolverState
    criterion: RemlCriterion
    point: RemlPoint


def run_nested_iteration(
    state: SolverState, penalties: RemlPenalties, start: FloatArray, bounds: FloatArray, dispersion: float
) -> NestedTrial:
    """Return the best trial, searching from the log strengths `start`. `dispersion` is Pearson's estimate."""
    from scipy import optimize  # It is slow to import, and few fits need it.

    best: NestedTrial | None = None

    def evaluate_criterion(log_strengths: FloatArray) -> float:
        nonlocal best
        try:
            trial = _run_trial(best.state if best else state, penalties, log_strengths.copy(), dispersion)
        except ConvergenceError:
            if best is None:
                raise
            return np.inf  # The simplex contracts away from strengths that give no fit.
        if trial.value < (best.value if best else np.inf):
            best = trial
        return trial.value

    max_fit_count = MAX_FITS_PER_STRENGTH * len(start)
    # Each edge of the first simplex is one unit long, and points away from the nearer bound.
    edges = np.diag(np.where(2 * start > bounds.sum(axis=0), -1.0, 1.0))
    options = {
        "initial_simplex": np.vstack([start, start + edges]),
        "xatol": np.inf,  # The criterion is flat in the strength of a term that is shrunk to nothing.
        "fatol": SIMPLEX_TOLERANCE,
        "maxfev": max_fit_count,
        "adaptive": len(start) > 2,
    }
    result = optimize.minimize(
        evaluate_criterion, start, method="Nelder-Mead", bounds=bounds.T, options=options
    )
    if not result.success or best is None:
        raise ConvergenceError(
            f"The REML estimate of the strengths did not converge in {max_fit_count:,} fits. "
            f"{CONVERGENCE_REMEDY}"
        )
    return best


def _run_trial(
    state: SolverState, penalties: RemlPenalties, log_strengths: FloatArray, dispersion: float
) -> NestedTrial:
    """Fit the model at `log_strengths`, and evaluate the Laplace criterion.

    An estimated dispersion is profiled out. The deviance is a biased estimate of it where responses lie on a
    bound (zero claims), so those families keep `dispersion`.
    """
    state = find_optimum(state.with_penalty(penalties.build_penalty(log_strengths)))
    evaluation = state.objective.evaluate(state.basis_coefficients, "expected", with_statistics=True)
    criterion = RemlCriterion(evaluation, penalties.select_columns(state.basis.design_columns), dispersion)
    point = criterion.evaluate(log_strengths)
    deviance = evaluation.deviance + 2 * state.basis_penalty.evaluate(state.basis_coefficients)
    deviance_part = deviance / dispersion
    family = state.problem.objective.family
    if family.estimates_dispersion and not family.reaches_bounds:
        observation_count = state.problem.null_model.observation_count
        restricted_df = max(observation_count - criterion.penalties.count_null_dimensions(), 1)
        criterion = replace(criterion, dispersion=deviance / restricted_df)
        deviance_part = restricted_df * np.log(deviance)
    return NestedTrial(float(deviance_part + point.log_determinant_ratio) / 2, state, criterion, point)
