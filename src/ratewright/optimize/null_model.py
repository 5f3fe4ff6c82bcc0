"""The model with no terms, which gives the first iterate and the scale of every tolerance."""

from dataclasses import dataclass

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import ConvergenceError, DataError
from ratewright.execution.datasets import ChunkedDataset
from ratewright.families.base import Family
from ratewright.families.links import IDENTITY, Link
from ratewright.matrix.coded_matrix import CodedMatrix
from ratewright.matrix.design_chunk import DesignChunk, Response
from ratewright.optimize.objective import Evaluation, Objective

# A mean below this fraction of the mean absolute response is a poor start: most links are flat there.
CANCELLATION_RATIO = 0.05
# The last mean that is tried as a start. It is valid for every built-in family and link.
FALLBACK_MEAN = 0.5
# The start is the optimum if its squared Newton decrement is below this fraction of its deviance.
OPTIMUM_TOLERANCE = 1e-14
# A deviance below this fraction of the sum of y^2 / V(y) is the rounding error of a constant response.
DEVIANCE_ROUNDING = 1e-27


@dataclass(frozen=True)
class NullModel:
    """An `intercept` that gives valid means with every offset, its `deviance`, and moments of the response.

    `typical_response` is the size of a non-zero response, sum(w y^2) / sum(w |y|). `is_optimum` is whether
    `intercept` is the maximum-likelihood one, which with an offset it need not be.
    """

    observation_count: float
    total_weight: float
    mean: float
    typical_response: float
    intercept: float
    deviance: float
    is_optimum: bool

    @property
    def mean_deviance(self) -> float:
        """The deviance per observation."""
        return self.deviance / self.observation_count

    def get_typical_mean(self, family: Family) -> float:
        """Return a mean that is well inside the bounds of `family`."""
        return self.mean if family.reaches_bounds else self.typical_response


def build_null_objective(responses: ChunkedDataset[Response], family: Family, link: Link) -> Objective:
    """Return the objective whose only column is the intercept."""
    chunks = responses.map(lambda response: DesignChunk(CodedMatrix.ones(len(response.y)), response))
    return Objective(chunks, 1, np.arange(1), family, link)


def initialize_null_model(objective: Objective) -> tuple[NullModel, Evaluation]:
    """Return the null model and the evaluation of `objective` there. Its first column is the intercept.

    No iteration runs, so with an offset the intercept need not be the optimum.
    """
    family = objective.family
    link = objective.link
    moments, offsets = objective.chunks.sum_chunks(_sum_moments)
    observation_count, total_weight, response_total, absolute_total, square_total, exposure = moments.tolist()
    mean = response_total / total_weight
    if mean in family.bounds:
        raise DataError(
            f"The response is {mean:g} in every row, so there is nothing to model. Check the column."
        )
    # A link that cannot reach the mean response, or an offset, may need another start.
    means = [absolute_total / total_weight, FALLBACK_MEAN]
    if link == IDENTITY or not abs(response_total) < CANCELLATION_RATIO * absolute_total:
        means.insert(0, mean)
    shifts = [0.0, min(offsets), max(offsets)]
    if link.takes_exposure:
        shifts.insert(0, np.log(exposure / total_weight))
    for intercept in (float(link.link(np.array([value]))[0]) - shift for value in means for shift in shifts):
        start = objective.evaluate(
            np.r_[intercept, np.zeros(objective.column_count - 1)], "expected", with_statistics=True
        )
        if np.isfinite([intercept, start.loss, start.gradient[0], start.deviance]).all():
            is_optimum = (
                start.gradient[0] ** 2 <= OPTIMUM_TOLERANCE * start.get_hessian()[0, 0] * start.deviance
            )
            typical = square_total / absolute_total if absolute_total else 1.0
            rounding = (
                DEVIANCE_ROUNDING * total_weight * float(typical**2 / family.variance(np.array([typical]))[0])
            )
            deviance = 0.0 if start.deviance <= rounding < np.inf else start.deviance
            return NullModel(
                observation_count, total_weight, mean, typical, intercept, deviance, is_optimum
            ), start
    raise ConvergenceError(
        f"No intercept gives valid {family.name} means under the {link.name} link. Check that the offset is "
        "on the link scale (a log, for the log link) and that the link suits the response."
    )


def _sum_moments(chunk: DesignChunk) -> tuple[FloatArray, list[float]]:
    """Return the count, the weighted sums of 1, y, |y|, y^2 and exp(offset), and the offset's extremes."""
    response = chunk.response
    y = response.y
    offset = response.offset
    weights = response.combined_weights
    count = len(y) if response.frequency_weights is None else response.frequency_weights.sum()
    weight = count if weights is None else weights.sum()
    weighted = response.apply_weights(y)
    exposure = weight if offset is None else response.sum_weighted(np.exp(offset))
    moments = [
        count,
        weight,
        weighted.sum(),
        response.sum_weighted(np.abs(y)),
        (weighted * y).sum(),
        exposure,
    ]
    extremes = [0.0] if offset is None or not len(y) else [float(offset.min()), float(offset.max())]
    return np.array(moments, float), extremes
