"""The covariance of a model's coefficients, as the operations that inference needs of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from ratewright.core.arrays import BoolArray, FloatArray, IntArray
from ratewright.linalg.dense import multiply_matrices

if TYPE_CHECKING:
    from ratewright.matrix.coded_matrix import CodedMatrix

Indices = IntArray | Sequence[int]

# Sparse rows are multiplied by a dense factor this many at a time, which bounds the memory of the product.
ROW_BATCH_SIZE = 512


class Covariance(ABC):
    """A positive semi-definite p × p matrix V, which need not be stored as one."""

    @property
    @abstractmethod
    def size(self) -> int:
        """The number of coefficients, p."""

    @abstractmethod
    def multiply(self, values: FloatArray) -> FloatArray:
        """Return V `values`, for a vector or a matrix."""

    @abstractmethod
    def compute_variances(self) -> FloatArray:
        """Return the diagonal of V."""

    @abstractmethod
    def compute_submatrix(self, indices: Indices | slice) -> FloatArray:
        """Return the entries of V in the rows and columns at `indices`."""

    @abstractmethod
    def compute_quadratic_form(self, vector: FloatArray) -> float:
        """Return v' V v."""

    @abstractmethod
    def compute_row_variances(self, matrix: "CodedMatrix") -> FloatArray:
        """Return x' V x for each row x of `matrix`."""

    @abstractmethod
    def compute_sparse_row_variances(self, columns: IntArray, values: FloatArray) -> FloatArray:
        """Return x' V x for each sparse row x, where row i has `values[i]` at `columns[i]`."""

    @abstractmethod
    def find_fixed_coefficients(self) -> BoolArray:
        """Return a mask of the rows of V that are exactly zero, as opposed to small enough to underflow."""

    @abstractmethod
    def condition_on_zero(self, mean: FloatArray, indices: Indices) -> FloatArray:
        """Return the conditional mean of a normal vector b with covariance V, given that b[indices] is 0."""

    @abstractmethod
    def compute_canonical_correlations(self, pairs: Sequence[tuple[range, range]]) -> list[float]:
        """Return the largest canonical correlation of each pair of index ranges. It is 0 if one is fixed."""

    @abstractmethod
    def transform(self, multiply: Callable[[FloatArray], FloatArray]) -> "Covariance":
        """Return T V T', where `multiply(M)` is T M."""

    @abstractmethod
    def to_dense_factor(self) -> FloatArray:
        """Return R with R R' = V. Use it only where the result is p × p anyway, as a sandwich is."""


@dataclass(frozen=True)
class DenseCovariance(Covariance):
    """V = R R' for a dense `factor` R, which keeps twice the digits of V where columns are collinear."""

    factor: FloatArray

    @property
    def size(self) -> int:
        """The number of rows of R."""
        return len(self.factor)

    def multiply(self, values: FloatArray) -> FloatArray:
        """Return R (R' `values`)."""
        return self.factor @ (self.factor.T @ values)

    def compute_variances(self) -> FloatArray:
        """Return the squared norm of each row of R."""
        return np.asarray(np.einsum("ij,ij->i", self.factor, self.factor))

    def compute_submatrix(self, indices: Indices | slice) -> FloatArray:
        """Return the Gram matrix of the rows of R at `indices`."""
        rows = self.factor[indices]
        return multiply_matrices(rows, rows.T)

    def compute_quadratic_form(self, vector: FloatArray) -> float:
        """Return the squared norm of R' v."""
        return float(np.sum((vector @ self.factor) ** 2))

    def compute_row_variances(self, matrix: "CodedMatrix") -> FloatArray:
        """Return the squared norm of each row of X R."""
        return matrix.compute_squared_row_norms(self.factor)

    def compute_sparse_row_variances(self, columns: IntArray, values: FloatArray) -> FloatArray:
        """Return the squared norm of each row of X R."""
        variances = np.empty(len(values))
        for start in range(0, len(values), ROW_BATCH_SIZE):
            rows = slice(start, start + ROW_BATCH_SIZE)
            product = np.zeros((len(values[rows]), self.factor.shape[1]))
            for indices, weights in zip(columns[rows].T, values[rows].T, strict=True):
                product += self.factor[indices] * weights[:, None]
            variances[rows] = (product * product).sum(axis=1)
        return variances

    def find_fixed_coefficients(self) -> BoolArray:
        """Return a mask of the zero rows of R."""
        return np.asarray(~self.factor.any(axis=1))

    def condition_on_zero(self, mean: FloatArray, indices: Indices) -> FloatArray:
        """Return `mean` - R z for the shortest z that gives 0 at `indices`."""
        return np.asarray(mean - self.factor @ np.linalg.lstsq(self.factor[indices], mean[indices])[0])

    def compute_canonical_correlations(self, pairs: Sequence[tuple[range, range]]) -> list[float]:
        """Return the cosine of the smallest principal angle between each pair of row spaces of R."""
        get_basis = cache(lambda indices: linalg.orth(self.factor[indices].T))
        products = (get_basis(first).T @ get_basis(second) for first, second in pairs)
        return [float(np.linalg.norm(product, 2)) if product.size else 0.0 for product in products]

    def transform(self, multiply: Callable[[FloatArray], FloatArray]) -> "DenseCovariance":
        """Return the covariance whose factor is T R."""
        return DenseCovariance(multiply(self.factor))

    def to_dense_factor(self) -> FloatArray:
        """Return R, without a copy."""
        return self.factor
