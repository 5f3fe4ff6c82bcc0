"""The estimates at the optimum, with their covariance and degrees of freedom."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import ConvergenceError
from ratewright.execution.datasets import ChunkedDataset
from ratewright.families.base import Family
from ratewright.families.links import Link
from ratewright.linalg.covariance import Covariance
from ratewright.linalg.dense import select_submatrix
from ratewright.matrix.design_chunk import DesignChunk, Response
from ratewright.optimize.barrier import PredictorBound, snap_to_bounds
from ratewright.optimize.control import Control
from ratewright.optimize.fit_statistics import ScoreDispersion, compute_fit_statistics
from ratewright.optimize.null_model import NullModel, build_null_objective, initialize_null_model
from ratewright.optimize.penalty import Penalty
from ratewright.optimize.separation import SEPARATION_TOLERANCE
from ratewright.optimize.solver import find_optimum, initialize_solver
from ratewright.optimize.state import SolverState

# A row is estimable if its product with a normalised null vector is below this.
ESTIMABILITY_TOLERANCE = 1e-9
# The error in a deviance is the square of the error in the estimates, so a loose tolerance is enough.
NULL_MODEL_CONTROL = Control(tolerance=1e-6)


@dataclass(frozen=True)
class Estimates:
    """The coefficients `beta`, and the rows x whose linear predictor is not x'beta.

    The first case that applies to a row x decides:

    1. If its product with `null_vector` is not zero, it is not estimable.
    2. If its product with one of `separation_directions` is not zero, its linear predictor is infinite, with
       the sign of the first such product.
    3. If its product with `unseparated_null_vector`, a null vector of the rows that are not separated, is not
       zero, it is not estimable.

    `covariance` is at unit dispersion. `active_bounds` is empty unless the optimum is on the boundary.
    """

    beta: FloatArray
    covariance: Covariance
    aliased: tuple[int, ...] = ()
    null_vector: FloatArray | None = None
    separation_directions: tuple[FloatArray, ...] = ()
    unseparated_null_vector: FloatArray | None = None
    active_bounds: tuple[PredictorBound, ...] = ()

    def compute_linear_predictor(
        self, matvec: Callable[[FloatArray], FloatArray], strict: bool = True
    ) -> FloatArray:
        """Return X beta, where `matvec(v)` is X v. If `strict`, a row that is not estimable gets NaN."""
        eta = matvec(self.beta)
        if strict and self.unseparated_null_vector is not None:
            eta[np.abs(matvec(self.unseparated_null_vector)) > ESTIMABILITY_TOLERANCE] = np.nan
        for direction in reversed(self.separation_directions):
            changes = matvec(direction)
            eta = np.where(np.abs(changes) > SEPARATION_TOLERANCE, np.copysign(np.inf, changes), eta)
        if strict and self.null_vector is not None:
            eta[np.abs(matvec(self.null_vector)) > ESTIMABILITY_TOLERANCE] = np.nan
        return eta


@dataclass(frozen=True)
class Solution:
    """The estimates and sums at the optimum. `column_edf` is 1 if unpenalised, 0 if aliased, else between."""

    estimates: Estimates
    column_edf: FloatArray
    deviance: float
    pearson: float
    score_dispersion: ScoreDispersion | None = None


def build_solution(state: SolverState) -> Solution:
    """Return the solution at the optimum `state`, from one more pass over the rows."""
    basis = state.basis
    initial_basis = state.problem.initial_basis
    penalty = state.basis_penalty
    factorization = None
    if statistics := compute_fit_statistics(state):
        support, factorization = penalty.factorize_hessian(
            statistics.information_matrix, state.basis_coefficients
        )
    if statistics is None or factorization is None:
        raise ConvergenceError(
            "The loss or the information is invalid at the fitted means. Try the family's default link."
        )
    pad_support = replace(
        basis.objective, active_columns=basis.objective.active_columns[support]
    ).pad_coefficients
    covariance = factorization.compute_inverse().transform(
        lambda matrix: basis.convert_padded_to_design(pad_support(matrix))
    )
    column_edf = np.zeros(state.problem.objective.column_count)
    column_edf[initial_basis.design_columns] = 1
    if penalty.has_penalized_columns:
        column_edf[basis.design_columns] = 0
        information = select_submatrix(statistics.information_matrix, support)
        column_edf[basis.design_columns[support]] = factorization.compute_column_edf(information)
    estimates = Estimates(
        state.design_coefficients,
        covariance,
        tuple(sorted(initial_basis.aliased.tolist())),
        initial_basis.draw_null_vector() if len(initial_basis.aliased) else None,
        tuple(separation.direction for separation in state.separations),
        basis.draw_null_vector() if state.separations else None,
        state.active_bounds,
    )
    deviance = _compute_boundary_deviance(state) if state.active_bounds else statistics.deviance
    return Solution(
        estimates,
        column_edf,
        max(deviance + state.separated_deviance, 0.0),
        statistics.pearson + state.separated_deviance,
        statistics.score_dispersion,
    )


def _compute_boundary_deviance(state: SolverState) -> float:
    """Return the deviance with rows snapped to their bounds.

    The barrier keeps them just inside, where a Tweedie deviance is still far from its limit.
    """
    coefficients = state.design_coefficients
    bounds = state.active_bounds
    family = state.problem.objective.family
    link = state.problem.objective.link

    def sum_snapped_deviance(chunk: DesignChunk) -> float:
        eta = chunk.compute_linear_predictor(coefficients)
        snapped = family.deviance(chunk.response.y, link.mean(snap_to_bounds(eta, bounds)))
        interior = family.deviance(chunk.response.y, link.mean(eta))
        return chunk.response.sum_weighted(np.where(np.isfinite(snapped), snapped, interior))

    return state.design_objective.chunks.sum_chunks(sum_snapped_deviance)


def compute_null_deviance(
    responses: ChunkedDataset[Response],
    family: Family,
    link: Link,
    has_intercept: bool,
    null_model: NullModel | None,
) -> float:
    """Return the deviance of the model with only the offset and, if `has_intercept`, an intercept.

    It is NaN if that model has no fit, as when its means are invalid or tend to infinity under a power link.
    That is no error, because the user's model has a fit, and none of its estimates depends on this one.
    """
    objective = build_null_objective(responses, family, link)
    if not has_intercept:
        evaluation = objective.evaluate(np.zeros(1), with_statistics=True)
        return evaluation.deviance if np.isfinite(evaluation.loss) else np.nan
    null_model = null_model or initialize_null_model(objective)[0]
    if null_model.is_optimum:
        return null_model.deviance
    try:
        state = initialize_solver(objective, null_model, NULL_MODEL_CONTROL, Penalty.create_zero(1), True)
        return build_solution(find_optimum(state, state.basis.initial_evaluation)).deviance
    except ConvergenceError:
        return np.nan
