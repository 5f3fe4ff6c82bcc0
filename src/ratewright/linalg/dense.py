"""Operations on dense matrices whose results do not depend on the thread count."""

from functools import reduce

import numpy as np

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.execution.threads import map_blocks


def multiply_matrices(*matrices: FloatArray) -> FloatArray:
    """Return the product of `matrices`, computed in row blocks on the thread pool."""
    product = np.empty((len(matrices[0]), matrices[-1].shape[1]))

    def multiply_rows(rows: slice) -> None:
        product[rows] = reduce(np.matmul, matrices[1:], matrices[0][rows])

    map_blocks(multiply_rows, len(product))
    return product


def select_submatrix(matrix: FloatArray, indices: IntArray) -> FloatArray:
    """Return the rows and columns at `indices`, or `matrix` itself if they are as many as it has."""
    return matrix if len(indices) == len(matrix) else matrix[np.ix_(indices, indices)]
