"""A small dense approximation of an objective, on which many starting points are optimised at once."""

from dataclasses import dataclass

import numpy as np

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.families.base import Family
from ratewright.families.links import Link
from ratewright.linalg.factorization import Factorization
from ratewright.matrix.design_chunk import DesignChunk
from ratewright.optimize.newton import ARMIJO_FRACTION
from ratewright.optimize.objective import Objective
from ratewright.optimize.rank import draw_mixing_weights

# These two bound the cost of the search, whatever the size of the model. Below them it is exact.
MAX_ROWS = 512
MAX_DIMENSION = 24
# A row's curvature is at least this fraction of its expected information, so every step is a descent step.
MIN_CURVATURE_RATIO = 0.1
# Keeps the Hessian invertible where the weights of some rows underflow.
RELATIVE_DAMPING = 1e-11
# A row's hash ignores these low bits of each float64, so that rounding error seldom changes it.
DISCARDED_BITS = 20
FIBONACCI_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio.
HASH_RANGE = 2.0**62


@dataclass(frozen=True)
class SampledObjective:
    """The loss at the coefficients `reference_beta + basis @ c`, as a function of the coordinates c.

    The linear predictor is `eta + design @ c`, and the penalty is `c' penalty_gradient` plus
    `c' penalty_hessian c / 2`. `weights` include the inverse of each row's sampling probability.
    `ranked_rows` orders the rows by their deviance at `reference_beta`, highest first.
    """

    family: Family
    link: Link
    basis: FloatArray
    design: FloatArray
    y: FloatArray
    eta: FloatArray
    offset: FloatArray
    weights: FloatArray
    ranked_rows: IntArray
    penalty_gradient: FloatArray
    penalty_hessian: FloatArray

    def evaluate_loss(
        self, coordinates: FloatArray, weights: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the loss, gradient and row curvatures for each row of `coordinates` and of `weights`."""
        eta = self.eta + coordinates @ self.design.T
        loss = self.family.compute_linked_loss(self.link, np.tile(self.y, len(eta)), eta.ravel())
        curvature = np.maximum(
            loss.observed_information, MIN_CURVATURE_RATIO * loss.expected_information
        ).reshape(eta.shape)
        quadratic = coordinates @ self.penalty_hessian
        value = (weights * loss.value.reshape(eta.shape)).sum(axis=1)
        value += (coordinates * (self.penalty_gradient + quadratic / 2)).sum(axis=1)
        gradient = (
            (weights * loss.gradient.reshape(eta.shape)) @ self.design + self.penalty_gradient + quadratic
        )
        curvature = curvature * weights
        is_valid = np.isfinite(value + gradient.sum(axis=1) + curvature.sum(axis=1))
        if np.isinf(self.link.mean(np.zeros(1))[0]):  # A fit across the link's pole has infinite predictions.
            is_valid &= ((eta > 0) == (self.eta > 0)).all(axis=1)
        return np.where(is_valid, value, np.inf), gradient, curvature

    def minimize_loss(
        self, starts: FloatArray, weights: FloatArray, tolerance: float, max_iterations: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return the coordinates and loss reached by damped Newton steps from each row of `starts`.

        A start stops when its Newton decrement is below `tolerance`. The results only propose starting
        points to the full solver, which is what checks convergence.
        """
        coordinates = starts.copy()
        value, gradient, curvature = self.evaluate_loss(coordinates, weights)
        step_length = np.ones(len(starts))
        active = np.flatnonzero(np.isfinite(value))
        diagonal = np.arange(starts.shape[1])
        for _ in range(max_iterations):
            hessian = (self.design.T * curvature[active, None, :]) @ self.design + self.penalty_hessian
            hessian[:, diagonal, diagonal] *= 1 + RELATIVE_DAMPING
            hessian[:, diagonal, diagonal] += np.finfo(float).tiny
            direction = -np.linalg.solve(hessian, gradient[active, :, None])[:, :, 0]
            decrement = -(direction * gradient[active]).sum(axis=1)
            is_unfinished = decrement > tolerance
            active = active[is_unfinished]
            if not len(active):
                break
            trial = coordinates[active] + step_length[active, None] * direction[is_unfinished]
            trial_value, trial_gradient, trial_curvature = self.evaluate_loss(trial, weights[active])
            is_accepted = (
                trial_value
                <= value[active] - ARMIJO_FRACTION * step_length[active] * decrement[is_unfinished]
            )
            accepted = active[is_accepted]
            coordinates[accepted] = trial[is_accepted]
            value[accepted] = trial_value[is_accepted]
            gradient[accepted] = trial_gradient[is_accepted]
            curvature[accepted] = trial_curvature[is_accepted]
            step_length[active] = np.minimum(step_length[active] * np.where(is_accepted, 2, 0.25), 1)
        return coordinates, value


@dataclass(frozen=True)
class RowSample:
    """Distinct rows in order of their hash. `indices` locates them in the concatenation of `chunks`."""

    chunks: list[DesignChunk]
    indices: IntArray
    weights: FloatArray
    importance: FloatArray

    def multiply(self, beta: FloatArray) -> FloatArray:
        """Return X beta."""
        return np.concatenate([chunk.matrix.matvec(beta) for chunk in self.chunks])[self.indices]

    def multiply_transposed(self, values: FloatArray, width: int) -> FloatArray:
        """Return X' values."""
        ends = np.cumsum([len(chunk.matrix) for chunk in self.chunks])
        parts = np.split(np.bincount(self.indices, values, ends[-1]).astype(float), ends[:-1])
        product = np.zeros(width)
        for chunk, part in zip(self.chunks, parts, strict=True):
            chunk.matrix.accumulate_rmatvec(part, product)
        return product


def sample_rows(
    objective: Objective, reference_beta: FloatArray, column_norms: FloatArray, row_deviance: float
) -> RowSample:
    """Return at most MAX_ROWS distinct rows by priority sampling (Duffield, Lund and Thorup, 2007).

    It takes one pass. A row's importance is its deviance at `reference_beta` plus the average,
    `row_deviance`, so outliers are always kept. Its uniform variate is a hash of its values, so neither row
    order nor partitioning matters.
    """
    family = objective.family
    link = objective.link
    beta = objective.pad_coefficients(reference_beta)
    projection = objective.pad_coefficients(draw_mixing_weights(len(reference_beta)) / column_norms)

    def select_rows(chunk: DesignChunk) -> list[tuple[DesignChunk, IntArray, FloatArray, FloatArray]]:
        response = chunk.response
        prior_weights = response.fill_weights(response.prior_weights)
        hashes = _hash_rows([chunk.compute_linear_predictor(projection), response.y, prior_weights])
        deviance = family.compute_linked_deviance(link, response.y, chunk.compute_linear_predictor(beta))
        importance = prior_weights * np.fmax(deviance, 0) + row_deviance
        hashes, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        weights = np.bincount(inverse, response.fill_weights(response.combined_weights)).astype(float)
        selected = _select_by_priority(hashes, importance[first], MAX_ROWS + 1)[0]
        rows = first[selected]
        return [
            (
                DesignChunk(chunk.matrix[rows], response[rows]),
                hashes[selected],
                importance[rows],
                weights[selected],
            )
        ]

    chunks, *columns = zip(*objective.chunks.sum_chunks(select_rows), strict=True)
    hashes, importance, weights = map(np.concatenate, columns)
    hashes, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    selected, threshold = _select_by_priority(hashes, importance[first], MAX_ROWS)
    importance = importance[first[selected]]
    weights = np.bincount(inverse, weights)[selected] * np.maximum(1, threshold / importance)
    return RowSample(list(chunks), first[selected], weights, importance)


def _hash_rows(columns: list[FloatArray]) -> IntArray:
    """Return a hash in (0, HASH_RANGE] of each row's values, rounded to 32 bits of precision."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        bits = np.ascontiguousarray(column, np.float64).view(np.uint64)
        hashes += (bits + np.uint64(2 ** (DISCARDED_BITS - 1))) >> np.uint64(DISCARDED_BITS)
        for _ in range(2):
            hashes *= FIBONACCI_MULTIPLIER
            hashes ^= hashes >> np.uint64(32)
    return (hashes >> np.uint64(2)).astype(np.int64) + 1


def _select_by_priority(hashes: IntArray, importance: FloatArray, count: int) -> tuple[IntArray, float]:
    """Return the indices of the `count` highest priorities, and the highest priority that is left out."""
    if len(hashes) <= count:
        return np.arange(len(hashes)), 0.0
    priority = importance / (hashes / HASH_RANGE)
    order = np.argpartition(-priority, count)
    return np.sort(order[:count]), float(priority[order[count]])


def build_sampled_objective(
    objective: Objective,
    sample: RowSample,
    reference_beta: FloatArray,
    factorization: Factorization,
    penalty_hessian: FloatArray,
) -> SampledObjective:
    """Restrict `objective` to `sample`, in coordinates in which the factorised matrix is the identity.

    With more than MAX_DIMENSION coefficients, the coordinates span the directions in which the rows of the
    highest importance move the fit.
    """
    # Single precision, so that rounding does not order rows of equal importance.
    ranked_rows = np.argsort(-sample.importance.astype(np.float32), kind="stable")
    if len(reference_beta) <= MAX_DIMENSION:
        basis = factorization.compute_inverse().to_dense_factor()
    else:
        indicators = np.eye(len(ranked_rows))[ranked_rows[: MAX_DIMENSION - 1]]
        combinations = [sample.weights / sample.weights.sum(), *indicators]
        rows = np.array(
            [sample.multiply_transposed(weights, objective.column_count) for weights in combinations]
        )
        rows = rows[:, objective.active_columns]
        directions = factorization.solve(rows.T)
        eigenvalues, eigenvectors = np.linalg.eigh(rows @ directions)
        is_independent = eigenvalues > RELATIVE_DAMPING * eigenvalues.max()
        basis = directions @ (eigenvectors[:, is_independent] / np.sqrt(eigenvalues[is_independent]))
    responses = [chunk.response for chunk in sample.chunks]
    offsets = [
        np.zeros(len(response.y)) if response.offset is None else response.offset for response in responses
    ]
    offset = np.concatenate(offsets)[sample.indices]
    penalized_basis = basis.T @ penalty_hessian
    return SampledObjective(
        objective.family,
        objective.link,
        basis,
        np.column_stack([sample.multiply(objective.pad_coefficients(column)) for column in basis.T]),
        np.concatenate([response.y for response in responses])[sample.indices],
        sample.multiply(objective.pad_coefficients(reference_beta)) + offset,
        offset,
        sample.weights,
        ranked_rows,
        penalized_basis @ reference_beta,
        penalized_basis @ basis,
    )
