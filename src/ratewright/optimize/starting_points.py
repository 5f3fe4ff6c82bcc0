"""Starting points near the other local optima of a non-convex loss.

Local optima arise where the loss of an outlier flattens, so that each optimum fits a different subset of
the rows. A start is therefore the fit under random, heavy-tailed row weights, which favour a random subset
or one outlier. It is always a valid model, and does not depend on the scale of the columns.
"""

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.linalg.cholesky import factorize_damped
from ratewright.optimize.null_model import NullModel
from ratewright.optimize.penalty import Penalty
from ratewright.optimize.sampled_objective import (
    MAX_DIMENSION,
    SampledObjective,
    build_sampled_objective,
    sample_rows,
)
from ratewright.optimize.state import SolverState

# Starts times rows in one round, so that a round has a fixed cost, and the limits on its starts.
ROUND_SIZE = 6_000
MIN_START_COUNT = 8
MAX_START_COUNT = 64
# Rounds continue while they find new optima, up to this count.
MAX_ROUND_COUNT = 8
# The range of the standard deviation of the log of the random weights.
LOG_WEIGHT_DEVIATIONS = (1.0, 6.0)
# A dominant outlier has this many times the weight of all rows, so that the fit passes through it.
OUTLIER_WEIGHT_RATIO = 1e3
REWEIGHTED_ITERATIONS = 20
MAX_ITERATIONS = 60
# In units of the null deviance per row: the Newton decrement that ends a start, and the difference in loss
# between two optima that are counted as distinct.
DECREMENT_TOLERANCE = 1e-6
LOSS_RESOLUTION = 1e-4
MAX_CANDIDATE_COUNT = 3


def propose_starts(state: SolverState, is_optimum: bool) -> list[FloatArray]:
    """Return basis coefficients from which the solver may reach a lower loss, best first.

    The state's coefficients are the reference point. Unless it `is_optimum`, the optimum that the sample
    reaches from it is itself a candidate.
    """
    objective = state.objective
    penalty = state.basis_penalty
    null_model = state.problem.null_model
    reference_beta = state.basis_coefficients
    hessian = state.basis.initial_evaluation.get_hessian()
    column_norms = np.sqrt(hessian.diagonal() / state.basis.initial_evaluation.total_information)
    column_norms[column_norms == 0] = 1
    penalty_hessian = _approximate_penalty(penalty, reference_beta, hessian.diagonal() / null_model.deviance)
    factorization = factorize_damped(hessian + penalty_hessian)
    if factorization is None or not len(reference_beta):
        return []
    sample = sample_rows(objective, reference_beta, column_norms, null_model.mean_deviance)
    sampled = build_sampled_objective(objective, sample, reference_beta, factorization, penalty_hessian)
    optima = reference_beta + _find_local_optima(sampled, null_model) @ sampled.basis.T
    if not is_optimum:
        optima = np.vstack([reference_beta, optima])
    if len(optima) == 1:
        return []
    optima[optima * penalty.sign < 0] = 0
    reference_loss, sampled_reference_loss, *losses = (
        objective.evaluate(beta).loss + penalty.evaluate(beta) for beta in (reference_beta, *optima)
    )
    order = np.argsort(losses)
    if penalty.is_nonsmooth.any():  # The approximate penalty cannot rank the optima.
        return [optima[1 + index] for index in order if np.isfinite(losses[index])]
    starts = [optima[1 + index] for index in order if losses[index] < reference_loss]
    if starts or len(reference_beta) > MAX_DIMENSION:
        return starts
    # Sampling displaces every optimum, so also try the best if its loss is below sampled_reference_loss.
    # A wide model has too few sampled rows per coefficient for that comparison.
    return [optima[1 + index] for index in order[:1] if losses[index] < sampled_reference_loss]


def _approximate_penalty(penalty: Penalty, reference_beta: FloatArray, precision: FloatArray) -> FloatArray:
    """Return the penalty's Hessian, with each absolute value replaced by a quadratic that is as steep."""
    magnitude = np.abs(reference_beta) + 1 / np.sqrt(precision)
    hessian = np.diag(penalty.ridge + penalty.l1_weights / magnitude)
    for quadratic in penalty.quadratics:
        hessian[quadratic.matrix_indices] += quadratic.matrix
    return hessian


def _find_local_optima(sampled: SampledObjective, null_model: NullModel) -> FloatArray:
    """Return the coordinates of the optimum reached from the reference point, then of the best others."""
    row_count, dimension = sampled.design.shape
    start_count = int(np.clip(ROUND_SIZE // row_count, MIN_START_COUNT, MAX_START_COUNT))
    tolerance = DECREMENT_TOLERANCE * null_model.mean_deviance
    weights = np.tile(sampled.weights, (start_count, 1))
    constant = _fit_constant(sampled, null_model.intercept)
    generator = np.random.default_rng(0)
    optima = np.zeros((0, dimension))
    losses = np.zeros(0)
    unproductive_count = 0
    for round_index in range(MAX_ROUND_COUNT):
        random_weights = _draw_weights(sampled, generator, start_count, round_index)
        starts = np.tile(constant, (start_count, 1))
        starts[::2] = optima[np.argmin(losses)] if round_index else 0
        starts, _ = sampled.minimize_loss(starts, random_weights, tolerance, REWEIGHTED_ITERATIONS)
        if not round_index:
            starts[0] = 0
            starts[1] = constant
        known_count = max(len(losses), 1)
        for coordinates, loss in zip(
            *sampled.minimize_loss(starts, weights, tolerance, MAX_ITERATIONS), strict=True
        ):
            is_distinct = (
                np.isfinite(loss)
                and (np.abs(losses - loss) > LOSS_RESOLUTION * null_model.mean_deviance).all()
            )
            if is_distinct or not len(losses):
                optima = np.vstack([optima, coordinates])
                losses = np.append(losses, loss)
        # Once there are several optima, one round without a new one is weak evidence that all are known.
        unproductive_count = unproductive_count + 1 if len(losses) == known_count else 0
        if unproductive_count >= min(len(losses), 2):
            break
    return np.vstack([optima[:1], optima[1:][np.argsort(losses[1:])[:MAX_CANDIDATE_COUNT]]])


def _draw_weights(
    sampled: SampledObjective, generator: np.random.Generator, start_count: int, round_index: int
) -> FloatArray:
    """Return row weights for each start. In the last third of the starts, one outlier each dominates."""
    row_count = len(sampled.weights)
    total_weight = sampled.weights.sum()
    outlier_count = start_count // 3
    deviations = np.r_[
        np.geomspace(*LOG_WEIGHT_DEVIATIONS, start_count - outlier_count),
        np.full(outlier_count, LOG_WEIGHT_DEVIATIONS[0] * min(round_index, 2)),
    ]
    weights = sampled.weights * generator.lognormal(0, deviations[:, None], (start_count, row_count))
    ranks = (round_index * outlier_count + np.arange(outlier_count)) % row_count
    starts = np.arange(start_count - outlier_count, start_count)
    weights[starts, sampled.ranked_rows[ranks]] = OUTLIER_WEIGHT_RATIO * weights[starts].sum(axis=1)
    return np.asarray(weights * (total_weight / weights.sum(axis=1, keepdims=True)))


def _fit_constant(sampled: SampledObjective, intercept: float) -> FloatArray:
    """Return the coordinates nearest to the intercept-only model, or zeros if those are invalid."""
    residual = intercept + sampled.offset - sampled.eta
    weights = (
        sampled.weights
        * sampled.family.compute_linked_loss(
            sampled.link, sampled.y, intercept + sampled.offset
        ).expected_information
    )
    weighted = sampled.design.T * np.nan_to_num(weights, posinf=0)
    normal_matrix = weighted @ sampled.design + sampled.penalty_hessian
    coordinates = np.linalg.lstsq(normal_matrix, weighted @ residual - sampled.penalty_gradient)[0]
    is_valid = np.isfinite(sampled.evaluate_loss(coordinates[None], sampled.weights[None])[0][0])
    return coordinates if is_valid else np.zeros_like(coordinates)
