"""The degrees of freedom spent on estimating penalty strengths by REML.

Wood, Pya and Säfken (2016), "Smoothing parameter and model selection for general smooth models", widen the
coefficients' covariance V for the uncertainty of the log strengths, and count trace(V H) with that V.
The prior variance and the upper bound are those of mgcv's `edf2`.

V is written D + R R', where D is diagonal, and is non-zero only where H + S has a diagonal block. V is never
formed, so the cost is linear in the levels of a large factor, apart from one product with H.
"""

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.linalg.dense import multiply_matrices
from ratewright.linalg.factorization import Factorization
from ratewright.optimize.penalty import Penalty, QuadraticPenalty
from ratewright.penalties.reml.criterion import (
    RemlCriterion,
    RemlPoint,
    compute_penalty_gradients,
    project_penalties,
)

# REML is flat in the log strength of a term that is shrunk to nothing. This prior precision keeps the
# variance finite in the second-order term, which would otherwise not vanish with the term.
LOG_STRENGTH_PRIOR_PRECISION = 0.1
# A smaller eigenvalue of the REML Hessian is rounding error: the data do not identify that direction.
MIN_REML_CURVATURE = 1e-8


def compute_edf_correction(criterion: RemlCriterion, optimum: RemlPoint, dispersion_df: float) -> float:
    """Return the corrected effective degrees of freedom minus the conditional ones, trace(V H).

    The first-order term is for the dependence of `beta` on the log strengths, and the second-order term
    for that of a square root of V. The root's derivative is taken as -V S_j root / 2. Unlike the derivative
    of a Cholesky factor, which mgcv uses, this does not depend on the basis or the order of the columns.

    `dispersion_df` is the degrees of freedom of the estimated dispersion, or infinity if it is known.
    """
    estimated = criterion.penalties.scale_penalties(optimum.log_strengths)
    penalty_gradients = compute_penalty_gradients(estimated, optimum.beta)
    # The log dispersion has curvature dispersion_df / 2. Profiling it out leaves a Schur complement.
    cross_derivatives = penalty_gradients @ optimum.beta / (2 * criterion.dispersion)
    reml_hessian = criterion.compute_derivatives(optimum)[1]
    reml_hessian -= 2 * np.outer(cross_derivatives, cross_derivatives) / dispersion_df
    if not np.isfinite(reml_hessian).all():  # An exact fit has no dispersion, and so no uncertainty.
        return 0.0

    curvatures, axes = np.linalg.eigh(reml_hessian)
    is_identified = curvatures > MIN_REML_CURVATURE
    covariance = axes[:, is_identified] / curvatures[is_identified] @ axes[:, is_identified].T
    jacobian = -optimum.factorization.solve(penalty_gradients.T)
    information = criterion.evaluation.get_hessian()
    first_order = np.sum(covariance * (jacobian.T @ information @ jacobian)) / criterion.dispersion

    precisions = np.where(is_identified, curvatures, 0) + LOG_STRENGTH_PRIOR_PRECISION
    penalty = criterion.penalties.build_penalty(optimum.log_strengths)
    traces, upper_bound = compute_correction_traces(estimated, penalty, optimum.factorization)
    second_order = np.sum(axes / precisions @ axes.T * traces) / 4
    return max(float(min(first_order + second_order, upper_bound)), 0.0)


def compute_correction_traces(
    estimated: list[QuadraticPenalty], penalty: Penalty, factorization: Factorization
) -> tuple[FloatArray, float]:
    """Return the matrix of trace(V S_j V S_k V H), and trace(F - F F) for F = V H.

    With V H = I - V S, the first is trace(V S_j V S_k) - trace(V S_j V S_k V S). Each V is expanded as
    D + R R', and the terms are grouped by how many factors D they have.
    """
    diagonal, root = factorization.decompose_inverse()
    block_shrinkage = diagonal * penalty.diagonal  # The diagonal of D S.
    penalty_root = penalty.multiply(root)  # S R
    penalty_gram = multiply_matrices(root.T, penalty_root)  # R' S R
    gram_complement = np.eye(len(penalty_gram)) - penalty_gram
    upper_bound = (
        block_shrinkage @ (1 - block_shrinkage)
        + np.sum(penalty_gram * gram_complement)
        - 2 * np.einsum("i,ij,ij->", diagonal, penalty_root, penalty_root)
    )

    term_roots, grams = project_penalties(estimated, root)
    traces = np.zeros((len(estimated), len(estimated)))
    for j, quadratic in enumerate(estimated):
        in_block = diagonal[quadratic.columns] > 0
        columns = quadratic.columns[in_block]
        scaled_root = diagonal[columns, None] * term_roots[j][in_block]  # D S_j R
        coupling = multiply_matrices(scaled_root.T, penalty_root[columns])  # R' S_j D S R
        traces[j] = np.tensordot(grams, multiply_matrices(grams[j], gram_complement) - 2 * coupling, 2)

        term_shrinkage = diagonal[columns] * quadratic.diagonal[in_block]  # The diagonal of D S_j.
        block_complement = 1 - block_shrinkage[columns]
        row_weights = (
            multiply_matrices(scaled_root, gram_complement) + block_complement[:, None] * scaled_root
        )
        row_weights -= 2 * (term_shrinkage * diagonal[columns])[:, None] * penalty_root[columns]
        for k, other in enumerate(estimated):
            if np.array_equal(other.columns, quadratic.columns):  # Other penalties share no column with it.
                other_shrinkage = diagonal[columns] * other.diagonal[in_block]
                traces[j, k] += np.sum(row_weights * term_roots[k][in_block])
                traces[j, k] += (term_shrinkage * other_shrinkage) @ block_complement
    return (traces + traces.T) / 2, float(upper_bound)
