"""The statistics of a fit at its optimum, from one pass over the rows."""

from dataclasses import dataclass

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.families.base import Loss
from ratewright.matrix.design_chunk import DesignChunk
from ratewright.optimize.objective import compute_squared_residuals, sum_deviance
from ratewright.optimize.state import SolverState

# In the score dispersion, no row weighs more than this multiple of the mean information per row.
# Otherwise a few very large rows, whose residuals the fit absorbs, would decide it.
MAX_RELATIVE_INFORMATION = 3.0


@dataclass(frozen=True)
class ScoreDispersion:
    """The mean squared Pearson residual, weighted by each row's information.

    This is the variance of the scores over their expected variance, which is the factor by which a noise
    term's deviance drop exceeds its degrees of freedom. A row with a tiny exposure has a tiny weight, so
    unlike Pearson's statistic it is neither inflated nor diluted by such rows. `effective_row_count` is
    Kish's effective sample size of the weights.
    """

    value: float
    effective_row_count: float


@dataclass(frozen=True)
class FitStatistics:
    """Sums at the optimum. `information_matrix` is the expected information, at unit dispersion."""

    information_matrix: FloatArray
    deviance: float
    pearson: float
    score_dispersion: ScoreDispersion | None


def compute_fit_statistics(state: SolverState) -> FitStatistics | None:
    """Return the statistics at the state's coefficients, or None if a mean is invalid there."""
    problem = state.problem
    family = problem.objective.family
    link = problem.objective.link
    total_information = problem.initial_basis.initial_evaluation.total_information
    max_information = MAX_RELATIVE_INFORMATION * total_information / problem.null_model.observation_count

    def accumulate_sums(chunk: DesignChunk, eta: FloatArray, loss: Loss, sums: FloatArray) -> None:
        response = chunk.response
        squared_residuals = compute_squared_residuals(loss)
        row_information = loss.expected_information
        if response.prior_weights is not None:
            row_information = row_information * response.prior_weights
        weights = np.minimum(row_information / max_information, 1.0)
        repeated_weights = (
            weights if response.frequency_weights is None else weights * response.frequency_weights
        )
        sums += (
            loss.gradient.sum(),
            sum_deviance(family, link, response, eta),
            response.sum_weighted(squared_residuals),
            response.sum_weighted(squared_residuals * weights),
            repeated_weights.sum(),
            (repeated_weights * weights).sum(),
        )

    loss, _, information_matrix, sums = state.objective.compute_loss_and_sums(
        state.basis_coefficients, "expected", accumulate_sums, 6
    )
    gradient_sum, deviance, pearson, weighted_pearson, weight_sum, squared_weight_sum = sums.tolist()
    if information_matrix is None or not np.isfinite(loss + gradient_sum):
        return None
    score_dispersion = None
    if squared_weight_sum > 0 and np.isfinite(weighted_pearson):
        score_dispersion = ScoreDispersion(weighted_pearson / weight_sum, weight_sum**2 / squared_weight_sum)
    return FitStatistics(information_matrix, deviance, pearson, score_dispersion)
