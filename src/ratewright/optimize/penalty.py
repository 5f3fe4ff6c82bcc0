"""A penalty on the coefficients, as the solver sees it: its value, its derivatives and its edf."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ratewright.core.arrays import BoolArray, FloatArray, IntArray
from ratewright.linalg.cholesky import factorize_damped
from ratewright.linalg.dense import select_submatrix
from ratewright.linalg.factorization import Factorization

# A lasso keeps every level of a factor, which makes the Hessian singular. Each non-smooth column's diagonal
# gets RELATIVE_DAMPING × diagonal + ABSOLUTE_DAMPING. That damps a step, and does not move the optimum.
RELATIVE_DAMPING = 1e-10
ABSOLUTE_DAMPING = 1e-200
# The least divisor that a group's norm may be. Its square does not underflow.
MIN_GROUP_NORM = 1e-150


@dataclass(frozen=True)
class QuadraticPenalty:
    """b' `matrix` b / 2 over the coefficients b of `columns`. A diagonal matrix is stored as a vector."""

    columns: IntArray
    matrix: FloatArray

    @property
    def matrix_indices(self) -> tuple[IntArray, IntArray]:
        """The indices of `matrix` within a matrix over all columns."""
        return self.columns if self.matrix.ndim == 1 else self.columns[:, None], self.columns

    @property
    def diagonal(self) -> FloatArray:
        """The diagonal of `matrix`."""
        return self.matrix if self.matrix.ndim == 1 else self.matrix.diagonal()

    def multiply(self, values: FloatArray) -> FloatArray:
        """Return `matrix` times the rows of `values` at `columns`."""
        rows = values[self.columns]
        return (rows.T * self.matrix).T if self.matrix.ndim == 1 else self.matrix @ rows

    def scale_by(self, factor: float) -> "QuadraticPenalty":
        """Return the penalty times `factor`."""
        return QuadraticPenalty(self.columns, factor * self.matrix)

    def select_columns(self, columns: IntArray) -> "QuadraticPenalty":
        """Return the penalty on a design that has only the sorted `columns`."""
        is_kept = np.isin(self.columns, columns)
        matrix = self.matrix[is_kept] if self.matrix.ndim == 1 else self.matrix[np.ix_(is_kept, is_kept)]
        return QuadraticPenalty(np.searchsorted(columns, self.columns[is_kept]), matrix)


@dataclass(frozen=True)
class Penalty:
    """b' S b / 2, plus the Euclidean norm of `l1_weights` * b over each group, subject to `sign` * b >= 0.

    S is diag(`ridge`) plus each of `quadratics`. A group is a run of columns with the same `group` number.
    A group of one column is a lasso penalty, and a longer one is a group lasso penalty.
    """

    ridge: FloatArray
    l1_weights: FloatArray
    group: IntArray
    sign: FloatArray
    quadratics: tuple[QuadraticPenalty, ...] = ()

    @staticmethod
    def create_zero(column_count: int) -> "Penalty":
        """Return no penalty on `column_count` columns."""
        return Penalty(
            np.zeros(column_count), np.zeros(column_count), np.arange(column_count), np.zeros(column_count)
        )

    def select_columns(self, columns: IntArray) -> "Penalty":
        """Return the penalty on a design that has only the sorted `columns`."""
        if len(columns) == len(self.ridge):
            return self
        quadratics = tuple(quadratic.select_columns(columns) for quadratic in self.quadratics)
        return Penalty(
            self.ridge[columns], self.l1_weights[columns], self.group[columns], self.sign[columns], quadratics
        )

    def scale_by(self, factor: float) -> "Penalty":
        """Return the penalty times `factor`."""
        quadratics = tuple(quadratic.scale_by(factor) for quadratic in self.quadratics)
        return Penalty(factor * self.ridge, factor * self.l1_weights, self.group, self.sign, quadratics)

    def __add__(self, other: "Penalty") -> "Penalty":
        """Return the sum of two penalties. No column may be non-smooth in both."""
        return Penalty(
            self.ridge + other.ridge,
            self.l1_weights + other.l1_weights,
            np.minimum(self.group, other.group),
            self.sign + other.sign,
            self.quadratics + other.quadratics,
        )

    @cached_property
    def diagonal(self) -> FloatArray:
        """The diagonal of S."""
        diagonal = self.ridge.copy()
        for quadratic in self.quadratics:
            diagonal[quadratic.columns] += quadratic.diagonal
        return diagonal

    @cached_property
    def is_nonsmooth(self) -> BoolArray:
        """A mask of the columns whose estimates can be exactly zero."""
        return np.asarray((self.l1_weights > 0) | (self.sign != 0))

    @cached_property
    def is_penalized(self) -> BoolArray:
        """A mask of the columns that are penalised or constrained."""
        return self.is_nonsmooth | (self.diagonal > 0)

    @cached_property
    def has_penalized_columns(self) -> bool:
        """Whether any column is penalised or constrained."""
        return bool(self.is_penalized.any())

    @cached_property
    def group_starts(self) -> IntArray:
        """The first column of each group, followed by the number of columns."""
        return np.flatnonzero(np.r_[True, np.diff(self.group) != 0, True])

    @property
    def has_groups(self) -> bool:
        """Whether any group has several columns."""
        return len(self.group_starts) <= len(self.group)

    def sum_by_group(self, values: FloatArray) -> FloatArray:
        """Return, for each column, the sum of `values` over its group."""
        starts = self.group_starts
        return np.add.reduceat(values, starts[:-1]).repeat(starts[1:] - starts[:-1])

    def sum_group_norms(self, beta: FloatArray) -> float:
        """Return the non-smooth part of the penalty."""
        return float(np.sqrt(np.add.reduceat((self.l1_weights * beta) ** 2, self.group_starts[:-1])).sum())

    def multiply(self, beta: FloatArray) -> FloatArray:
        """Return S `beta`, for a vector or a matrix."""
        product = (self.ridge * beta.T).T
        for quadratic in self.quadratics:
            product[quadratic.columns] += quadratic.multiply(beta)
        return product

    def evaluate(self, beta: FloatArray) -> float:
        """Return the value of the penalty."""
        return (
            self.sum_group_norms(beta) + float(beta @ self.multiply(beta)) / 2
            if self.has_penalized_columns
            else 0.0
        )

    def compute_quadratic_form(self, hessian: FloatArray, step: FloatArray) -> float:
        """Return step' (H + S) step, which is the squared Newton decrement of a proximal Newton step."""
        return float(step @ (hessian @ step + self.multiply(step)))

    @contextmanager
    def add_to_hessian(self, hessian: FloatArray) -> Iterator[FloatArray]:
        """Yield H + S in H's memory, then restore H. With a large factor, a copy costs more than a solve."""
        damping = RELATIVE_DAMPING * (hessian.diagonal() + self.diagonal) + ABSOLUTE_DAMPING
        ridge = QuadraticPenalty(
            np.arange(len(hessian)), self.ridge + np.where(self.is_nonsmooth, damping, 0)
        )
        quadratics = (ridge, *self.quadratics)
        saved_entries = [hessian[quadratic.matrix_indices] for quadratic in quadratics]
        try:
            for quadratic in quadratics:
                hessian[quadratic.matrix_indices] += quadratic.matrix
            yield hessian
        finally:
            for quadratic, entries in zip(quadratics, saved_entries, strict=True):
                hessian[quadratic.matrix_indices] = entries

    def restrict_to_support(
        self, penalized_hessian: FloatArray, beta: FloatArray
    ) -> tuple[IntArray, FloatArray, FloatArray]:
        """Return the support of `beta`, the group norms' gradient there, and H + S plus their Hessian.

        The support is the columns in which the penalty is differentiable at `beta`.
        """
        norms = np.sqrt(self.sum_by_group((self.l1_weights * beta) ** 2))
        support = np.flatnonzero(~self.is_nonsmooth | (norms > 0) | (beta != 0))
        squared_weights = self.l1_weights[support] ** 2
        norms = np.maximum(norms[support], MIN_GROUP_NORM)
        gradient = squared_weights * beta[support] / norms
        hessian = penalized_hessian[np.ix_(support, support)]
        if self.has_groups:
            group = self.group[support]
            outer = np.where(group[:, None] == group, np.outer(gradient, gradient), 0)
            is_grouped = self.sum_by_group(np.ones(len(beta)))[support] > 1
            hessian += np.where(is_grouped, (np.diag(squared_weights) - outer) / norms, 0)
        return support, gradient, hessian

    def factorize_hessian(
        self, hessian: FloatArray, beta: FloatArray
    ) -> tuple[IntArray, Factorization | None]:
        """Return the support of `beta`, and the factorisation of the penalised Hessian on it."""
        with self.add_to_hessian(hessian) as penalized_hessian:
            if not self.is_nonsmooth.any():
                return np.arange(len(beta)), factorize_damped(penalized_hessian)
            support, _, support_hessian = self.restrict_to_support(penalized_hessian, beta)
        return support, factorize_damped(support_hessian)

    def compute_edf(self, hessian: FloatArray, beta: FloatArray) -> float:
        """Return the effective degrees of freedom, trace((H + S)^-1 H) on the support of `beta`."""
        support, factorization = self.factorize_hessian(hessian, beta)
        if factorization is None:
            return math.nan
        return float(factorization.compute_column_edf(select_submatrix(hessian, support)).sum())
