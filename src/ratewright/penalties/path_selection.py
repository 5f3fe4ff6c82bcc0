"""Choosing the strength of `penalty=` from a regularisation path, by cross-validation, AIC or BIC."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.criteria import compute_criterion
from ratewright.core.errors import NoLikelihoodError
from ratewright.design.data_summary import DataSummary
from ratewright.design.design_info import DesignInfo
from ratewright.design.matrix_encoder import plan_encoding
from ratewright.optimize.likelihood import SaturatedLikelihood
from ratewright.optimize.state import SolverState
from ratewright.penalties.cross_validation import cross_validate_path
from ratewright.penalties.global_penalty import GlobalPenalty
from ratewright.penalties.regularization_path import (
    MIN_STRENGTH_RATIO,
    PathPoint,
    find_path_start,
    iterate_path,
)

# No finite ridge sets coefficients to zero. As in glmnet, its path starts as if it had this l1_ratio.
MIN_L1_RATIO = 1e-3
# That start is so large that a ridge needs a longer path than a lasso.
MIN_RIDGE_STRENGTH_RATIO = 1e-7
# A ridge halves the coefficients at a strength equal to the loss's curvature, whose units need not be those
# of the gradient that sets the start of a path. The path covers at least these multiples of that strength.
RIDGE_PATH_START = 10
RIDGE_PATH_END = 1e-3


def select_global_strength(
    state: SolverState,
    penalty: GlobalPenalty,
    design: DesignInfo,
    summary: DataSummary,
    get_saturated: Callable[[], SaturatedLikelihood],
    strength_df: float,
) -> tuple[PathPoint, dict[str, list[float]], list[list[float]]]:
    """Return the selected point, the columns of `Model.path`, and the coefficients along the path.

    `state` has every other penalty. `strength_df` is what all the chosen strengths add to the k of AIC.
    """
    spec = penalty.spec
    unit_penalty = penalty.unit_penalty.scale_by(state.problem.null_model.total_weight)
    start, strengths = _plan_path(state, penalty)
    points = list(iterate_path(start, unit_penalty, strengths, "the path"))
    path = {
        "strength": strengths,
        "edf": [point.edf for point in points],
        "deviance": [point.deviance for point in points],
    }
    score_tolerance = 0.0
    if spec.select in ("aic", "bic"):
        scores = _compute_information_criteria(points, spec.select, get_saturated(), strength_df)
        path[spec.select] = scores.tolist()
    else:
        encoder = plan_encoding(design, summary)
        scores, errors = cross_validate_path(state, unit_penalty, strengths, summary.frames, encoder, spec)
        path |= {"cv_deviance": scores.tolist(), "cv_std_error": errors.tolist()}
        score_tolerance = errors[np.argmin(scores)] if spec.select == "1se" else 0.0
    best = points[np.argmax(scores <= scores.min() + score_tolerance)]  # The first is the strongest.
    return best, path, [point.state.design_coefficients.tolist() for point in points]


def _plan_path(state: SolverState, penalty: GlobalPenalty) -> tuple[SolverState, list[float]]:
    """Return the state from which the path starts, and its strengths in decreasing geometric order."""
    spec = penalty.spec
    total_weight = state.problem.null_model.total_weight
    mean_information = state.problem.initial_basis.initial_evaluation.total_information / total_weight
    halving_strength = mean_information / (1 - spec.l1_ratio) if spec.l1_ratio < 1 else np.inf
    if spec.l1_ratio < MIN_L1_RATIO:
        l1_weights = MIN_L1_RATIO * total_weight * penalty.column_std
        start, max_strength = find_path_start(state, replace(penalty.unit_penalty, l1_weights=l1_weights))
        first = max(max_strength, RIDGE_PATH_START * halving_strength)
        last = MIN_RIDGE_STRENGTH_RATIO * max_strength
    else:
        start, first = find_path_start(state, penalty.unit_penalty.scale_by(total_weight))
        last = MIN_STRENGTH_RATIO * first
    last = min(last, RIDGE_PATH_END * halving_strength)
    return start, np.geomspace(first, last, spec.path_length).tolist()


def _compute_information_criteria(
    points: list[PathPoint], name: str, saturated: SaturatedLikelihood, strength_df: float
) -> FloatArray:
    """Return AIC or BIC with the k of the fitted model, or the quasi versions if there is no likelihood."""
    problem = points[0].state.problem
    family = problem.objective.family
    n = problem.null_model.observation_count
    try:
        logliks = [
            saturated.maximize_over_dispersion(family, point.deviance, point.deviance / n).value
            for point in points
        ]
    except NoLikelihoodError:
        dispersion = points[-1].estimate_dispersion() or 1.0  # That of an exact fit is 0.
        logliks = [-point.deviance / dispersion / 2 for point in points]
    extra_parameter_count = (
        strength_df + family.estimates_dispersion + bool(family.shape and family.shape.estimated)
    )
    return np.array(
        [
            np.nan
            if np.isnan(point.edf)
            else compute_criterion(name, loglik, point.edf + extra_parameter_count, n)
            for loglik, point in zip(logliks, points, strict=True)
        ]
    )
