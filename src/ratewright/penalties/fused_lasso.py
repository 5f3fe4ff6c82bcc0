"""Choosing the steps of a fused term: a lasso path proposes them, and Wald tests prune them.

A step is the difference between the coefficients of adjacent bands. The lasso alone would compensate for its
shrinkage of each true step with small steps beside it. The steps that remain are therefore refitted almost
without shrinkage, as in the relaxed lasso (Meinshausen, 2007).
"""

from dataclasses import replace

import numpy as np

from ratewright.core.arrays import BoolArray, FloatArray
from ratewright.optimize.penalty import Penalty
from ratewright.optimize.solution import build_solution
from ratewright.optimize.solver import find_optimum
from ratewright.optimize.state import SolverState
from ratewright.penalties.regularization_path import MIN_STRENGTH_RATIO, find_path_start, iterate_path

PATH_LENGTH = 25
# These multiply the penalty on a step, to leave it almost free or to fix it at zero.
KEPT_STEP_FACTOR = 1e-3
MERGED_STEP_FACTOR = 1e9


def select_fused_steps(state: SolverState, unit_penalty: Penalty) -> tuple[float, Penalty, SolverState]:
    """Return the strength, a penalty that keeps only the selected steps, and a state near the optimum.

    The point of the path with the lowest AIC proposes the steps. One remains if its Wald statistic exceeds
    log(n m): BIC's log n, plus the log of the number m of candidates from which it was selected.
    """
    columns = np.flatnonzero(unit_penalty.l1_weights)
    start, max_strength = find_path_start(state, unit_penalty)
    strengths = max_strength * np.geomspace(1, MIN_STRENGTH_RATIO, PATH_LENGTH)
    points = list(iterate_path(start, unit_penalty, strengths.tolist(), "the path"))
    dispersion = points[-1].estimate_dispersion()
    best = min(points, key=lambda point: point.deviance / dispersion + 2 * point.edf)
    relaxed = _relax_penalty(unit_penalty, best.state.design_coefficients[columns] != 0).scale_by(
        best.strength
    )
    refit = find_optimum(best.state.with_penalty(state.problem.penalty + relaxed))
    covariance = dispersion * build_solution(refit).estimates.covariance.compute_submatrix(columns)
    threshold = np.log(state.problem.null_model.observation_count * len(columns))
    is_kept = _run_backward_elimination(refit.design_coefficients[columns], covariance, threshold)
    return best.strength, _relax_penalty(unit_penalty, is_kept), refit


def _relax_penalty(unit_penalty: Penalty, is_kept: BoolArray) -> Penalty:
    """Reweight the lasso to free the steps for which `is_kept` is True, and to fix the others at zero."""
    l1_weights = unit_penalty.l1_weights.copy()
    l1_weights[l1_weights != 0] *= np.where(is_kept, KEPT_STEP_FACTOR, MERGED_STEP_FACTOR)
    return replace(unit_penalty, l1_weights=l1_weights)


def _run_backward_elimination(beta: FloatArray, covariance: FloatArray, threshold: float) -> BoolArray:
    """Remove the coefficient with the smallest Wald statistic until all exceed `threshold`.

    After each removal, the others are conditioned on its being zero. Return a mask of those that remain.
    """
    is_kept: BoolArray = beta != 0
    while is_kept.any():
        statistics = np.where(is_kept, beta**2 / covariance.diagonal(), np.inf)
        index = int(np.argmin(statistics))
        if statistics[index] > threshold:
            break
        is_kept[index] = False
        slopes = covariance[index] / covariance[index, index]
        beta = beta - slopes * beta[index]
        covariance = covariance - np.outer(slopes, covariance[index])
    return is_kept
