"""The interface of a factorised Hessian."""

from abc import ABC, abstractmethod

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.linalg.covariance import Covariance
from ratewright.linalg.dense import multiply_matrices


class Factorization(ABC):
    """A factorised symmetric positive definite matrix A. `cholesky.factorize` chooses the back end."""

    @abstractmethod
    def solve(self, right_side: FloatArray) -> FloatArray:
        """Return A^-1 `right_side`, for a vector or a matrix."""

    @abstractmethod
    def compute_log_determinant(self) -> float:
        """Return log det A."""

    @abstractmethod
    def compute_inverse(self) -> Covariance:
        """Return A^-1."""

    @abstractmethod
    def decompose_inverse(self) -> tuple[FloatArray, FloatArray]:
        """Return d and R with A^-1 = diag(d) + R R'. R has no columns for a diagonal block of A."""

    def compute_column_edf(self, hessian: FloatArray) -> FloatArray:
        """Return the diagonal of A^-1 H: each column's effective degrees of freedom, if A is H penalised."""
        diagonal, factor = self.decompose_inverse()
        dense_part = np.einsum("ij,ij->i", multiply_matrices(hessian, factor), factor)
        return np.asarray(diagonal * hessian.diagonal() + dense_part)
