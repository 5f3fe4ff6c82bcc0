"""A few rows of a design matrix in ELLPACK form: the same number of stored entries in every row."""

from dataclasses import dataclass

import numpy as np

from ratewright.core.arrays import FloatArray, IntArray


@dataclass(frozen=True)
class SparseRows:
    """Row i has `values[i]` at `columns[i]`. Entries at one column add up, and padding has the value zero."""

    columns: IntArray
    values: FloatArray

    @staticmethod
    def from_dense(values: FloatArray) -> "SparseRows":
        """Store every entry of a matrix."""
        return SparseRows(np.broadcast_to(np.arange(values.shape[1]), values.shape), values)

    @staticmethod
    def sum_rows(*addends: "SparseRows") -> "SparseRows":
        """Return the sum of matrices with the same number of rows."""
        if len(addends) == 1:
            return addends[0]
        return SparseRows(
            np.hstack([addend.columns for addend in addends]),
            np.hstack([addend.values for addend in addends]),
        )

    def compute_row_kronecker(self, other: "SparseRows") -> "SparseRows":
        """Multiply each row's entries pairwise, and add their column indices."""
        shape = (len(self.values), self.values.shape[1] * other.values.shape[1])
        columns = self.columns[:, None, :] + other.columns[:, :, None]
        values = self.values[:, None, :] * other.values[:, :, None]
        return SparseRows(columns.reshape(shape), values.reshape(shape))

    def matvec(self, beta: FloatArray) -> FloatArray:
        """Multiply the rows by a vector, or by each column of a matrix."""
        result = np.zeros((len(self.values), *beta.shape[1:]))
        for columns, values in zip(self.columns.T, self.values.T, strict=True):
            result += (beta[columns].T * values).T
        return result
