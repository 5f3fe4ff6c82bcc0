"""Choosing among the local optima of a non-convex loss."""

from dataclasses import replace

import numpy as np

from ratewright.core.errors import ConvergenceError
from ratewright.families.base import Family
from ratewright.families.links import Link
from ratewright.optimize.boundary import find_local_optimum
from ratewright.optimize.starting_points import LOSS_RESOLUTION, propose_starts
from ratewright.optimize.state import SolverState

# Responses and means at which convexity is tested, as multiples of a typical response.
PROBE_RATIOS = np.array([1e-4, 1e-2, 0.2, 0.6, 0.95, 1.5, 5.0, 1e2, 1e4])
# Negative curvature below this fraction of the expected information is the error of a finite difference.
CURVATURE_TOLERANCE = 1e-3


def run_multistart(optimum: SolverState) -> SolverState:
    """Return the best local optimum reached from other starts, or `optimum` itself if none is better."""
    problem = optimum.problem
    family = problem.objective.family
    link = problem.objective.link
    if not problem.null_model.deviance > 0 or has_convex_loss(
        family, link, problem.null_model.typical_response
    ):
        return optimum
    reference_state = optimum
    if optimum.separations:  # Another optimum need not separate the same rows.
        basis = problem.initial_basis
        reference_state = replace(
            optimum, basis=basis, basis_coefficients=basis.initial_evaluation.beta, separations=()
        )
    starts = propose_starts(reference_state, is_optimum=reference_state is optimum)
    if not starts:
        return optimum
    best = optimum
    best_deviance = _compute_penalized_deviance(best)
    resolution = LOSS_RESOLUTION * problem.null_model.mean_deviance
    failures: list[tuple[float, ConvergenceError]] = []
    for beta in starts:
        start = replace(reference_state, basis_coefficients=beta, iteration_count=best.iteration_count)
        try:
            candidate = find_local_optimum(start)
        except ConvergenceError as error:
            failures.append((_compute_penalized_deviance(start), error))
            continue
        deviance = _compute_penalized_deviance(candidate)
        if deviance < best_deviance - resolution:
            best = candidate
            best_deviance = deviance
    for deviance, cause in failures:
        if deviance < best_deviance - resolution:
            raise ConvergenceError(
                f"The {family.name} likelihood has several local maxima under the {link} link, and the fit "
                f"did not converge at the highest (deviance at most {deviance:.6g}, against "
                f"{best_deviance:.6g}). Check for extreme responses, use fewer terms, or use a model with "
                "one maximum, such as the gamma or tweedie family with the log link."
            ) from cause
    return best


def has_convex_loss(family: Family, link: Link, typical_response: float) -> bool:
    """Return True if a row's loss is convex in its linear predictor, so that the optimum is unique.

    The test is numerical, so it covers a user's family and link. It reads no rows.
    """
    lower, upper = family.bounds
    if np.isfinite(upper - lower):
        means = lower + (upper - lower) * PROBE_RATIOS / (1 + PROBE_RATIOS)
    else:
        means = max(lower, 0) + typical_response * PROBE_RATIOS
    responses = np.append(means, family.bounds) if family.reaches_bounds else means
    responses = responses[np.isfinite(responses)]
    eta = np.tile(link.link(means), len(responses))
    loss = family.compute_linked_loss(link, np.repeat(responses, len(means)), eta)
    return not (loss.observed_information < -CURVATURE_TOLERANCE * loss.expected_information).any()


def _compute_penalized_deviance(state: SolverState) -> float:
    deviance = (
        state.objective.evaluate(state.basis_coefficients, with_statistics=True).deviance
        + state.separated_deviance
    )
    return deviance + 2 * state.basis_penalty.evaluate(state.basis_coefficients)
