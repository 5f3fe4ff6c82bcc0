"""The REML criterion of a quadratic model of the loss, and its derivatives. It needs no pass over the rows.

Up to a constant, minus the log restricted likelihood is

    (deviance(beta) + beta' S beta) / (2 dispersion) + (log det(H + S) - log det S) / 2,

where beta is the penalised optimum and det S is taken over the range of S.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.core.errors import ConvergenceError
from ratewright.linalg.cholesky import factorize_damped, factorize_rank_revealing
from ratewright.linalg.dense import multiply_matrices
from ratewright.linalg.factorization import Factorization
from ratewright.optimize.objective import Evaluation
from ratewright.optimize.penalty import Penalty, QuadraticPenalty

CONVERGENCE_REMEDY = "Lower k, or give each s() and credibility() term a strength."
# A pivot below this fraction of its diagonal entry lies in the null space of a penalty.
RANK_TOLERANCE = 1e-11


@dataclass(frozen=True)
class RemlPenalties:
    """The quadratic `unit_penalties` whose strengths are estimated, and the `fixed` remainder."""

    unit_penalties: list[QuadraticPenalty]
    fixed: Penalty

    def scale_penalties(self, log_strengths: FloatArray) -> list[QuadraticPenalty]:
        """Return each S_j."""
        return list(map(QuadraticPenalty.scale_by, self.unit_penalties, np.exp(log_strengths)))

    def build_penalty(self, log_strengths: FloatArray) -> Penalty:
        """Return S."""
        return replace(self.fixed, quadratics=(*self.scale_penalties(log_strengths), *self.fixed.quadratics))

    def select_columns(self, columns: IntArray) -> "RemlPenalties":
        """Return the penalties on a design that has only the sorted `columns`."""
        unit_penalties = [unit_penalty.select_columns(columns) for unit_penalty in self.unit_penalties]
        return RemlPenalties(unit_penalties, self.fixed.select_columns(columns))

    @cached_property
    def groups(self) -> list[list[int]]:
        """The penalties' indices, grouped by their columns. The margins of a surface form one group."""
        groups = defaultdict(list)
        for index, unit_penalty in enumerate(self.unit_penalties):
            groups[unit_penalty.columns.tobytes()].append(index)
        return list(groups.values())

    @cached_property
    def diagonal_ranks(self) -> FloatArray:
        """The rank of each diagonal penalty, whose log determinant is rank times log strength, or else 0."""
        matrices = (penalty.matrix for penalty in self.unit_penalties)
        return np.array([np.count_nonzero(matrix) if matrix.ndim == 1 else 0 for matrix in matrices], float)

    @cached_property
    def dense_groups(self) -> list[tuple[list[int], FloatArray]]:
        """Each group of non-diagonal penalties, with its matrices restricted to their joint range."""
        groups = []
        for indices in self.groups:
            matrices = np.array([self.unit_penalties[index].matrix for index in indices])
            if matrices.ndim == 3:
                total = np.sum([matrix / np.trace(matrix) for matrix in matrices], axis=0)
                is_kept = factorize_rank_revealing(total, RANK_TOLERANCE * total.diagonal())[0]
                groups.append((indices, matrices[:, is_kept][:, :, is_kept]))
        return groups

    def compute_log_determinant(self, log_strengths: FloatArray) -> float:
        """Return log det S over the range of S, less a constant."""
        totals = (
            np.tensordot(np.exp(log_strengths[indices]), unit_penalties, 1)
            for indices, unit_penalties in self.dense_groups
        )
        dense_part = sum(_factorize_or_raise(total).compute_log_determinant() for total in totals)
        return float(self.diagonal_ranks @ log_strengths + dense_part)

    def count_null_dimensions(self) -> float:
        """Return the number of unpenalised columns plus the dimension of the null space of each group."""
        column_count = sum(len(self.unit_penalties[indices[0]].columns) for indices in self.groups)
        rank = self.diagonal_ranks.sum() + sum(matrices.shape[1] for _, matrices in self.dense_groups)
        is_penalized = self.build_penalty(np.zeros(len(self.unit_penalties))).is_penalized
        return float(np.count_nonzero(~is_penalized) + column_count - rank)


@dataclass(frozen=True)
class RemlPoint:
    """The criterion's `value` at `log_strengths`, with the optimum `beta` and the factorisation of H + S.

    `log_determinant_ratio` is log det(H + S) - log det S.
    """

    log_strengths: FloatArray
    value: float
    beta: FloatArray
    factorization: Factorization
    log_determinant_ratio: float


@dataclass(frozen=True)
class RemlCriterion:
    """The criterion as a function of the log strengths, for the quadratic model at `evaluation`."""

    evaluation: Evaluation
    penalties: RemlPenalties
    dispersion: float

    def evaluate(self, log_strengths: FloatArray) -> RemlPoint:
        """Minimise the penalised quadratic model, and return the criterion there."""
        evaluation = self.evaluation
        hessian = evaluation.get_hessian()
        penalty = self.penalties.build_penalty(log_strengths)
        with penalty.add_to_hessian(hessian) as penalized_hessian:
            factorization = _factorize_or_raise(penalized_hessian)
        step = -factorization.solve(evaluation.gradient + penalty.multiply(evaluation.beta))
        beta = evaluation.beta + step
        penalized_deviance_change = step @ (
            2 * evaluation.gradient + hessian @ step
        ) + beta @ penalty.multiply(beta)
        ratio = factorization.compute_log_determinant() - self.penalties.compute_log_determinant(
            log_strengths
        )
        return RemlPoint(
            log_strengths,
            float(penalized_deviance_change / self.dispersion + ratio) / 2,
            beta,
            factorization,
            ratio,
        )

    def compute_derivatives(self, point: RemlPoint) -> tuple[FloatArray, FloatArray]:
        """Return the gradient and Hessian in the log strengths.

        With P for the pseudo-inverse of S, twice the gradient and twice the Hessian are

            g_j = beta' S_j beta / dispersion + trace(V S_j) - trace(P S_j),
            [j = k] g_j - 2 beta' S_j V S_k beta / dispersion - trace(V S_j V S_k) + trace(P S_j P S_k).
        """
        quadratics = self.penalties.scale_penalties(point.log_strengths)
        ranks = self.penalties.diagonal_ranks
        gradients = compute_penalty_gradients(quadratics, point.beta)
        traces, product_traces = self._compute_traces(quadratics, point.factorization)
        gradient = gradients @ point.beta / self.dispersion + traces - ranks
        beta_part = 2 * gradients @ point.factorization.solve(gradients.T) / self.dispersion
        hessian = np.diag(ranks) - product_traces - beta_part
        for indices, unit_penalties in self.penalties.dense_groups:
            matrices = np.exp(point.log_strengths)[indices, None, None] * unit_penalties
            ratios = np.array(list(map(_factorize_or_raise(matrices.sum(axis=0)).solve, matrices)))  # P S_j
            gradient[indices] -= np.einsum("jaa->j", ratios)
            hessian[np.ix_(indices, indices)] += np.einsum("jab,kba->jk", ratios, ratios)
        return gradient / 2, (hessian + np.diag(gradient)) / 2

    def _compute_traces(
        self, quadratics: list[QuadraticPenalty], factorization: Factorization
    ) -> tuple[FloatArray, FloatArray]:
        """Return trace(V S_j) and trace(V S_j V S_k), without forming V = diag(diagonal) + root root'."""
        diagonal, root = factorization.decompose_inverse()
        penalty_root_products, projected_penalties = project_penalties(quadratics, root)
        diagonal_traces = [diagonal[quadratic.columns] @ quadratic.diagonal for quadratic in quadratics]
        product_traces = np.tensordot(projected_penalties, projected_penalties, ((1, 2), (1, 2)))
        for indices in self.penalties.groups:  # The terms with `diagonal` vanish unless columns are shared.
            for j, k in product(indices, repeat=2):
                columns = quadratics[j].columns
                hadamard = QuadraticPenalty(columns, quadratics[j].matrix * quadratics[k].matrix)
                row_products = np.einsum("ab,ab->a", penalty_root_products[j], penalty_root_products[k])
                product_traces[j, k] += diagonal[columns] @ (2 * row_products + hadamard.multiply(diagonal))
        return np.einsum("jaa->j", projected_penalties) + diagonal_traces, product_traces


def compute_penalty_gradients(quadratics: Sequence[QuadraticPenalty], beta: FloatArray) -> FloatArray:
    """Return a row S_j beta for each penalty."""
    gradients = np.zeros((len(quadratics), len(beta)))
    for gradient, quadratic in zip(gradients, quadratics, strict=True):
        gradient[quadratic.columns] = quadratic.multiply(beta)
    return gradients


def project_penalties(
    quadratics: Sequence[QuadraticPenalty], root: FloatArray
) -> tuple[list[FloatArray], FloatArray]:
    """Return each S_j root, in the rows of S_j's columns, and the stack of root' S_j root."""
    penalty_root_products = [quadratic.multiply(root) for quadratic in quadratics]
    pairs = zip(quadratics, penalty_root_products, strict=True)
    return penalty_root_products, np.array(
        [multiply_matrices(root[term.columns].T, rows) for term, rows in pairs]
    )


def _factorize_or_raise(matrix: FloatArray) -> Factorization:
    if (factorization := factorize_damped(matrix)) is None:
        raise ConvergenceError("The smoothness could not be estimated. Lower k, or give the term a strength.")
    return factorization
