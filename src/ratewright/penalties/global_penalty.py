"""The penalty that `penalty=` puts on the terms of a design, on glmnet's scale."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ratewright.core.arrays import FloatArray
from ratewright.design.design_info import DesignInfo
from ratewright.matrix.design_chunk import DesignChunk
from ratewright.optimize.objective import Objective
from ratewright.optimize.penalty import Penalty
from ratewright.penalties.specs import GroupLasso, PenaltySpec

# Below this fraction of E[x²], the one-pass variance E[x²] - E[x]² has lost too many digits, and a second
# pass measures the column from its mean.
ONE_PASS_VARIANCE_LIMIT = 1e-6
# Below this fraction of E[x²], a variance is the rounding error of a constant column.
ZERO_VARIANCE_LIMIT = 1e-26


@dataclass(frozen=True)
class GlobalPenalty:
    """`spec` as a penalty at unit strength. `column_std` is 0 for the columns that it omits."""

    spec: PenaltySpec
    unit_penalty: Penalty
    column_std: FloatArray


def build_global_penalty(
    design: DesignInfo, objective: Objective, spec: PenaltySpec, labels: list[str]
) -> GlobalPenalty:
    """Apply `spec` to the terms with these `labels`, with their columns scaled to unit variance."""
    column_std = np.where(np.isin(design.column_terms, labels), compute_column_std(objective), 0.0)
    unit_penalty = Penalty.create_zero(design.column_count)
    for term in (term for term in design.terms if term.label in labels):
        columns = design.term_slices[term.label]
        weight = spec.weights.get(term.label, 1)
        l1_weights = weight * spec.l1_ratio * column_std[columns]
        if isinstance(spec, GroupLasso) and l1_weights.any():
            df = math.prod(
                max(variable.count_columns("contrast"), 1) for variable in design.get_variables(term)
            )
            # A constant column needs a positive weight too, because a group is a contiguous run of columns.
            l1_weights = math.sqrt(df) * np.where(l1_weights > 0, l1_weights, l1_weights.max())
            unit_penalty.group[columns] = columns.start
        unit_penalty.l1_weights[columns] = l1_weights
        unit_penalty.ridge[columns] = weight * (1 - spec.l1_ratio) * column_std[columns] ** 2
    return GlobalPenalty(spec, unit_penalty, column_std)


def compute_column_std(objective: Objective) -> FloatArray:
    """Return the weighted standard deviation of each column.

    A constant column gets 0. It is then unpenalised, and the solver finds that it is aliased.
    """
    width = objective.column_count

    def sum_moments(chunks: Iterable[DesignChunk]) -> tuple[float, FloatArray, FloatArray]:
        total_weight = 0.0
        sums = np.zeros(width)
        half_gram = np.zeros((width, width))
        for chunk in chunks:
            weights = chunk.response.fill_weights(chunk.response.combined_weights)
            total_weight += float(weights.sum())
            chunk.matrix.accumulate_rmatvec(weights, sums)
            chunk.matrix.accumulate_half_gram(weights, half_gram)
        return total_weight, sums, 2 * half_gram.diagonal()

    total_weight, sums, square_sums = objective.chunks.sum_partitions(sum_moments)
    mean = sums / total_weight
    mean_square = square_sums / total_weight
    variance = mean_square - mean**2
    for column in np.flatnonzero(variance < ONE_PASS_VARIANCE_LIMIT * mean_square).tolist():
        shift, square_sum = objective.chunks.sum_chunks(partial(_sum_deviations, column, mean[column]))
        variance[column] = square_sum / total_weight - (shift / total_weight) ** 2
    return np.where(variance > ZERO_VARIANCE_LIMIT * mean_square, np.sqrt(variance), 0.0)


def _sum_deviations(column: int, center: float, chunk: DesignChunk) -> tuple[float, float]:
    """Return the weighted sums of a column's deviations from `center`, and of their squares."""
    unit_vector = np.eye(1, chunk.matrix.blocks.column_count, column)[0]
    deviations = chunk.matrix.matvec(unit_vector) - center
    return chunk.response.sum_weighted(deviations), chunk.response.sum_weighted(deviations**2)
