"""The design matrix and the response of one chunk of rows: all that a fit needs of the data."""

from dataclasses import dataclass, replace

import numpy as np

from ratewright.core.arrays import BoolArray, FloatArray, IntArray
from ratewright.matrix.coded_matrix import CodedMatrix


@dataclass(frozen=True)
class Response:
    """The response `y` with its weights and offset. None stands for weights of 1, or an offset of 0."""

    y: FloatArray
    prior_weights: FloatArray | None = None
    frequency_weights: FloatArray | None = None
    offset: FloatArray | None = None

    def __getitem__(self, rows: BoolArray | IntArray | slice) -> "Response":
        optional = (self.prior_weights, self.frequency_weights, self.offset)
        return Response(self.y[rows], *(None if values is None else values[rows] for values in optional))

    @property
    def combined_weights(self) -> FloatArray | None:
        """The product of the prior and frequency weights, which weights each row's deviance."""
        if self.prior_weights is None or self.frequency_weights is None:
            return self.frequency_weights if self.prior_weights is None else self.prior_weights
        return self.prior_weights * self.frequency_weights

    def apply_weights(self, values: FloatArray) -> FloatArray:
        """Return `values` times the combined weights, with no copy if there are none."""
        weights = self.combined_weights
        return values if weights is None else values * weights

    def sum_weighted(self, values: FloatArray) -> float:
        """Return the sum of `values` times the combined weights."""
        return float(self.apply_weights(values).sum())

    def fill_weights(self, weights: FloatArray | None) -> FloatArray:
        """Return `weights`, or an array of ones for None."""
        return np.ones(len(self.y)) if weights is None else weights


@dataclass(frozen=True)
class DesignChunk:
    """The design matrix and the response of the same rows."""

    matrix: CodedMatrix
    response: Response

    def __getitem__(self, rows: BoolArray | IntArray | slice) -> "DesignChunk":
        return DesignChunk(self.matrix[rows], self.response[rows])

    def compute_linear_predictor(self, beta: FloatArray) -> FloatArray:
        """Return X beta + offset."""
        return self.matrix.matvec(beta, self.response.offset)

    def with_offset(self, offset: FloatArray) -> "DesignChunk":
        """Return the same rows with another offset."""
        return DesignChunk(self.matrix, replace(self.response, offset=offset))
