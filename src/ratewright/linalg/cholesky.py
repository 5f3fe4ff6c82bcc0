"""The Cholesky back ends of `Factorization`, and the choice between them.

Every pivot is compared with its column's diagonal entry, so no result depends on the scale of the columns.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg

from ratewright.core.arrays import BoolArray, FloatArray, IntArray
from ratewright.execution.jit import compile_kernel
from ratewright.execution.threads import map_blocks
from ratewright.linalg.covariance import DenseCovariance
from ratewright.linalg.factorization import Factorization

lapack: Any = linalg.lapack  # Its annotations require array shapes, which FloatArray does not state.

# A larger matrix is processed in panels of columns, because Ctrl-C cannot interrupt a LAPACK call.
MAX_SINGLE_CALL_SIZE = 2_000
PANEL_WIDTH = 256
# Eliminating a diagonal block first saves time only in a matrix and for a block of at least these sizes.
MIN_SCHUR_MATRIX_SIZE = 129
MIN_SCHUR_BLOCK_SIZE = 64
# A squared pivot below this fraction of its diagonal entry is rounding error.
PIVOT_TOLERANCE = 1e-14
# The fractions of the diagonal that are added in turn to a singular matrix, and what a zero entry gets.
RELATIVE_DAMPINGS = (1e-12, 1e-8, 1e-3)
ABSOLUTE_DAMPING = 1e-280


@dataclass(frozen=True)
class DenseCholesky(Factorization):
    """A = L L', where L is `lower`."""

    lower: FloatArray

    def solve(self, right_side: FloatArray) -> FloatArray:
        """Solve by forward and back substitution."""
        if not right_side.size:
            return right_side
        return np.asarray(lapack.dpotrs(self.lower, right_side, lower=True)[0])

    def compute_log_determinant(self) -> float:
        """Return 2 log det L."""
        return float(2 * np.log(self.lower.diagonal()).sum())

    def compute_inverse(self) -> DenseCovariance:
        """Return the inverse, whose factor is the upper triangular L'^-1."""
        size = len(self.lower)
        if 0 < size <= MAX_SINGLE_CALL_SIZE:
            return DenseCovariance(lapack.dtrtri(self.lower, lower=True)[0].T)
        factor = np.eye(size)
        for start in range(0, size, 2 * PANEL_WIDTH):
            rows = factor[start : start + 2 * PANEL_WIDTH, start:]
            rows[:] = lapack.dtrtrs(self.lower[start:, start:], rows.T, lower=True)[0].T
        return DenseCovariance(factor)

    def decompose_inverse(self) -> tuple[FloatArray, FloatArray]:
        """Return a zero diagonal and L'^-1."""
        return np.zeros(len(self.lower)), self.compute_inverse().factor


@dataclass(frozen=True)
class SchurCholesky(Factorization):
    """A = [[D, B], [B', C]] with D diagonal, as the levels of a large factor make it.

    D is `diagonal`, at the indices `block`, and C is at `dense_indices`. `multipliers` is D^-1 B, and
    `complement` factorises the Schur complement C - B' D^-1 B.
    """

    block: slice
    dense_indices: IntArray
    diagonal: FloatArray
    multipliers: FloatArray
    complement: DenseCholesky

    def solve(self, right_side: FloatArray) -> FloatArray:
        """Solve by block elimination."""
        block_side = right_side[self.block]
        dense_part = self.complement.solve(right_side[self.dense_indices] - self.multipliers.T @ block_side)
        solution = np.empty(right_side.shape)
        solution[self.dense_indices] = dense_part
        solution[self.block] = (block_side.T / self.diagonal).T - self.multipliers @ dense_part
        return solution

    def compute_log_determinant(self) -> float:
        """Return the sum of the log-determinants of D and of its Schur complement."""
        return self.complement.compute_log_determinant() + float(np.log(self.diagonal).sum())

    def compute_inverse(self) -> DenseCovariance:
        """Return the inverse, whose factor's first columns have one entry each, for the block."""
        block_size = len(self.diagonal)
        factor = np.zeros((block_size + len(self.dense_indices),) * 2)
        self._fill_dense_columns(factor[:, block_size:])
        np.fill_diagonal(factor[self.block, :block_size], self.diagonal**-0.5)
        return DenseCovariance(factor)

    def decompose_inverse(self) -> tuple[FloatArray, FloatArray]:
        """Return D^-1 padded with zeros, and a factor with a column for each of `dense_indices`."""
        diagonal = np.zeros(len(self.diagonal) + len(self.dense_indices))
        diagonal[self.block] = 1 / self.diagonal
        return diagonal, self._fill_dense_columns(np.empty((len(diagonal), len(self.dense_indices))))

    def _fill_dense_columns(self, out: FloatArray) -> FloatArray:
        """Write [[-D^-1 B R], [R]] to `out`, where R R' is the inverse of the Schur complement."""
        upper = self.complement.compute_inverse().factor
        out[self.dense_indices] = upper

        def fill_panel(panel: slice) -> None:
            out[self.block, panel] = self.multipliers[:, : panel.stop] @ -upper[: panel.stop, panel]

        map_blocks(fill_panel, len(upper))
        return out


def factorize(matrix: FloatArray, tolerance: float = PIVOT_TOLERANCE) -> Factorization | None:
    """Factorise `matrix`. Return None if a squared pivot is at most `tolerance` of its diagonal entry."""
    min_pivots = tolerance * np.abs(matrix.diagonal())
    if len(matrix) >= MIN_SCHUR_MATRIX_SIZE:
        start, stop = _find_diagonal_block(np.ascontiguousarray(matrix))
        if stop - start >= MIN_SCHUR_BLOCK_SIZE:
            return _factorize_schur(matrix, slice(start, stop), min_pivots)
    is_independent, factorization = factorize_rank_revealing(matrix, min_pivots)
    return factorization if is_independent.all() else None


def factorize_damped(matrix: FloatArray) -> Factorization | None:
    """Factorise a positive semi-definite `matrix`, with the smallest damping that makes it definite."""
    factorization = factorize(matrix)
    for damping in RELATIVE_DAMPINGS:
        factorization = factorization or factorize(
            matrix + np.diag(damping * matrix.diagonal() + ABSOLUTE_DAMPING)
        )
    return factorization


def factorize_rank_revealing(matrix: FloatArray, min_pivots: FloatArray) -> tuple[BoolArray, DenseCholesky]:
    """Return a mask of the columns whose squared pivot exceeds `min_pivots`, and their factorisation.

    This is a left-looking blocked Cholesky factorisation that skips dependent columns. It does not reorder
    them, so of two dependent columns the later is dropped.
    """
    size = len(matrix)
    if 0 < size <= MAX_SINGLE_CALL_SIZE and (lower := _factorize_full_rank(matrix, min_pivots)) is not None:
        return np.ones(size, bool), DenseCholesky(lower)
    lower = np.zeros((size, size), order="F")
    is_independent = np.zeros(size, bool)
    for start in range(0, size, PANEL_WIDTH):
        stop = min(start + PANEL_WIDTH, size)
        panel = np.asfortranarray(
            matrix[start:, start:stop] - lower[start:, :start] @ lower[start:stop, :start].T
        )
        if (top := _factorize_full_rank(panel[: stop - start], min_pivots[start:stop])) is not None:
            lower[start:, start:stop] = np.tril(lapack.dtrtrs(top, panel.T, lower=True)[0].T)
            is_independent[start:stop] = True
            continue
        for j in range(start, stop):
            column = panel[j - start :, j - start] - lower[j:, start:j] @ lower[j, start:j]
            if column[0] > min_pivots[j]:
                lower[j:, j] = column / np.sqrt(column[0])
                is_independent[j] = True
    if not is_independent.all():
        lower = np.asfortranarray(lower[np.ix_(is_independent, is_independent)])
    return is_independent, DenseCholesky(lower)


def _factorize_full_rank(matrix: FloatArray, min_pivots: FloatArray) -> FloatArray | None:
    lower, status = lapack.dpotrf(matrix.T, lower=True, clean=True)
    return lower if status == 0 and (lower.diagonal() ** 2 > min_pivots).all() else None


def _factorize_schur(matrix: FloatArray, block: slice, min_pivots: FloatArray) -> SchurCholesky | None:
    outside = [slice(block.start), slice(block.stop, None)]
    diagonal = matrix.diagonal()[block].copy()
    complement = np.block([[matrix[rows, columns] for columns in outside] for rows in outside])
    border = np.delete(matrix[block], block, axis=1)
    border /= np.sqrt(diagonal)[:, None]  # D^-1/2 B, so that the update is symmetric.

    def eliminate_panel(panel: slice) -> None:
        complement[panel, : panel.stop] -= border[:, panel].T @ border[:, : panel.stop]
        complement[: panel.start, panel] = complement[panel, : panel.start].T

    map_blocks(eliminate_panel, len(complement))
    dense_indices = np.delete(np.arange(len(matrix)), block)
    is_independent, factorization = factorize_rank_revealing(complement, min_pivots[dense_indices])
    border /= np.sqrt(diagonal)[:, None]
    return (
        SchurCholesky(block, dense_indices, diagonal, border, factorization) if is_independent.all() else None
    )


@compile_kernel
def _find_diagonal_block(matrix: FloatArray) -> tuple[int, int]:
    """Return the start and stop of the longest run of columns that form a positive diagonal block."""
    start = 0
    longest = (0, 0)
    for j in range(len(matrix)):
        nonzero_count = 0
        for k in range(start, j):
            nonzero_count += matrix[j, k] != 0
        if not matrix[j, j] > 0:
            start = j + 1
        elif nonzero_count:
            start = j
        if j + 1 - start > longest[1] - longest[0]:
            longest = (start, j + 1)
    return longest
