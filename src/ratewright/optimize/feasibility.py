"""Coefficients that give every row a valid mean, found or ruled out by linear programming."""

from typing import Any

import numpy as np
import scipy

from ratewright.core.arrays import BoolArray, FloatArray
from ratewright.core.errors import ConvergenceError
from ratewright.matrix.design_chunk import DesignChunk
from ratewright.optimize.null_model import NullModel
from ratewright.optimize.objective import Objective

# The cutting-plane method adds this many of each chunk's most violated rows in a round.
CUTS_PER_ROUND = 32
MAX_ROUND_COUNT = 100


def find_feasible_start(
    objective: Objective, null_model: NullModel, beta: FloatArray, is_free: BoolArray
) -> FloatArray | None:
    """Return `beta` with its free coefficients moved so that every mean is valid, or None if none can be.

    The linear programme maximises the smallest margin between a row's linear predictor and a bound. Its
    constraints are added as they are violated, so the design matrix is never formed.
    """
    bounds, scales = _find_predictor_bounds(objective, null_model)
    cuts = np.empty((0, np.count_nonzero(is_free)))
    limits = np.empty(0)
    current = beta
    margin = 0.0
    for _ in range(MAX_ROUND_COUNT):
        violations = _find_violations(objective, current, bounds, scales, margin / 2)
        if not violations:
            return current
        gradients, margins = map(np.array, zip(*violations, strict=True))
        cuts = np.vstack([cuts, gradients[:, is_free]])
        limits = np.r_[limits, margins + gradients @ (beta - current)]
        column_scales = np.abs(cuts).max(axis=0)
        column_scales[column_scales == 0] = 1
        result: Any = scipy.optimize.linprog(
            np.r_[np.zeros(len(column_scales)), -1.0],
            np.column_stack([-cuts / column_scales, np.ones(len(cuts))]),
            limits,
            bounds=[(None, None)] * len(column_scales) + [(None, 1)],
        )
        if not result.success:
            break
        margin = float(result.x[-1])
        if margin <= 0:
            return None
        current = beta.copy()
        current[is_free] += result.x[:-1] / column_scales
    raise ConvergenceError(
        f"The search for valid starting values under the {objective.link} link did not converge. "
        f"Use the {objective.family.default_link} link."
    )


def _find_predictor_bounds(objective: Objective, null_model: NullModel) -> tuple[FloatArray, FloatArray]:
    """Return the finite bounds of the linear predictor, and a typical row's signed distance from each."""
    family = objective.family
    link = objective.link
    typical = link.link(np.array([null_model.get_typical_mean(family)]))
    bounds = np.unique(link.link(np.array([*family.bounds, 0.0])))
    bounds = bounds[np.isfinite(bounds)]
    means_beyond = link.mean(bounds - (typical - bounds) / 2)
    bounds = bounds[np.isnan(means_beyond) | family.is_out_of_range(means_beyond)]
    return bounds, typical - bounds


def _find_violations(
    objective: Objective, beta: FloatArray, bounds: FloatArray, scales: FloatArray, min_margin: float
) -> list[tuple[FloatArray, float]]:
    """Return the gradient and value of the smallest margins, among those of at most `min_margin`."""

    def find_in_chunk(chunk: DesignChunk) -> list[tuple[FloatArray, float]]:
        violations = []
        for bound, scale in zip(bounds, scales, strict=True):
            margins, rows = np.unique(
                (chunk.compute_linear_predictor(beta) - bound) / scale, return_index=True
            )
            for margin, row in zip(margins[margins <= min_margin], rows[:CUTS_PER_ROUND], strict=False):
                gradient = chunk.matrix[row : row + 1].accumulate_rmatvec(
                    np.array([1 / scale]), np.zeros(len(beta))
                )
                violations.append((gradient, float(margin)))
        return violations

    return objective.chunks.sum_chunks(find_in_chunk)
