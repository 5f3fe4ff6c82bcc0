"""The best grouping of one, two or three binned variables, from their cross-tabulated scores.

Each cell's value has a normal prior with a common precision. The evidence for an effect, twice its log Bayes
factor, is the sum over cells of score² / (information + precision) - log(1 + information / precision). Its
penalized score is the evidence less a penalty for the choice of groups.

In an array of `sums`, the last axis holds the score and the information.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.search.automatic.bins import BinnedVariable
from ratewright.search.automatic.kernels import compute_merge_path

# The cost of one more cell in a tariff, in the units of a log count of partitions.
CELL_PENALTY = 0.25
# The prior precisions that are tried, as fractions of the total information.
PRECISION_FRACTIONS = 0.5 ** np.arange(26)[:, None]
# Keeps a precision positive where there is no information.
MIN_PRECISION = 1e-300


@dataclass(frozen=True)
class BinnedEffect:
    """The `values` of a table's cells. `groups` gives each bin's index along each axis."""

    groups: tuple[IntArray, ...]
    values: FloatArray
    precision: float
    penalized_score: float

    @property
    def bin_values(self) -> FloatArray:
        """The value for each combination of bins."""
        values = self.values
        for axis, groups in reversed(list(enumerate(self.groups))):
            values = values.take(groups, axis)
        return values


@dataclass(frozen=True)
class GroupingOptions:
    """The penalty on an effect's groups, and their constraints."""

    complexity_penalty: float
    min_information: float
    # For each axis, each bin's exposure and events as fractions of the minimum for a group.
    support_ratios: list[FloatArray]
    is_forced: bool


def sum_by_group(sums: FloatArray, groups: Sequence[IntArray | None]) -> FloatArray:
    """Sum bins into groups, along each axis whose `groups` are not None."""
    for axis, axis_groups in enumerate(groups):
        if axis_groups is not None:
            membership = (np.arange(axis_groups.max() + 1)[:, None] == axis_groups).astype(float)
            trailing_shape = sums.shape[axis + 1 :]
            products = membership @ sums.reshape(-1, len(axis_groups), math.prod(trailing_shape))
            sums = products.reshape(*sums.shape[:axis], -1, *trailing_shape)
    return sums


def estimate_effect(
    cell_sums: FloatArray,
    variables: Sequence[BinnedVariable],
    groups: Sequence[IntArray],
    options: GroupingOptions,
) -> BinnedEffect:
    """Return the cells' posterior means, at the precision with the most evidence (empirical Bayes)."""
    score, information = cell_sums.reshape(-1, 2).T
    precisions = information.sum() * PRECISION_FRACTIONS + MIN_PRECISION
    evidence = (score**2 / (information + precisions) - np.log1p(information / precisions)).sum(axis=1)
    precision = float(precisions[np.argmax(evidence), 0])
    log_partition_count = sum(
        variable.log_partition_counts[axis_groups.max()]
        for variable, axis_groups in zip(variables, groups, strict=True)
        if not variable.is_large
    )
    penalty = options.complexity_penalty * (log_partition_count + CELL_PENALTY * (len(score) - 1))
    values = cell_sums[..., 0] / (cell_sums[..., 1] + precision)
    return BinnedEffect(tuple(groups), values, precision, float(evidence.max() - penalty))


def optimize_axis_groups(
    sums: FloatArray,
    variables: Sequence[BinnedVariable],
    axis: int,
    precision: float,
    options: GroupingOptions,
) -> IntArray:
    """Return the best groups along `axis`, from `sums` that are already grouped along the other axes."""
    variable = variables[axis]
    bin_count = variable.bin_count
    rows = np.array(np.moveaxis(sums, axis, 0).reshape(bin_count, -1, 2), order="C")
    support = np.column_stack(
        [rows[..., 1].sum(axis=1) / options.min_information, options.support_ratios[axis]]
    )
    merges = np.empty((bin_count, 2), np.intp)
    evidence = np.empty(bin_count)
    compute_merge_path(rows, support, precision, variable.is_ordered, variable.monotone, merges, evidence)
    cell_penalties = CELL_PENALTY * rows.shape[1] * np.arange(bin_count)
    scores = evidence - options.complexity_penalty * (variable.log_partition_counts + cell_penalties)
    # An axis of an interaction keeps two groups, so that the other axes can still be optimized against it.
    min_count = 2 if (options.is_forced or len(variables) > 1) and np.isfinite(scores[1:]).any() else 1
    group_count = min_count + int(np.argmax(scores[min_count - 1 :]))
    roots = np.arange(bin_count)
    for first, second in merges[: bin_count - group_count][::-1].tolist():
        roots[second] = roots[first]
    return np.unique(roots, return_inverse=True)[1]


def optimize_groups(
    sums: FloatArray,
    variables: Sequence[BinnedVariable],
    initial_groups: Sequence[IntArray],
    axes: Sequence[int],
    options: GroupingOptions,
) -> BinnedEffect:
    """Regroup each of `axes` in turn (coordinate ascent), and return the best effect that is feasible."""
    effect = estimate_effect(sum_by_group(sums, initial_groups), variables, initial_groups, options)
    if not axes or variables[0].is_large:
        return effect
    # The initial groups can break constraints that a regrouped axis always satisfies.
    best = effect if _satisfies_constraints(effect, variables, options) else None
    for axis in axes:
        groups = list(effect.groups)
        axis_sums = sum_by_group(sums, [*groups[:axis], None, *groups[axis + 1 :]])
        groups[axis] = optimize_axis_groups(axis_sums, variables, axis, effect.precision, options)
        if not np.array_equal(groups[axis], effect.groups[axis]):
            cell_sums = sum_by_group(axis_sums, [*[None] * axis, groups[axis]])
            effect = estimate_effect(cell_sums, variables, groups, options)
        is_better = best is None or effect.penalized_score > best.penalized_score
        if is_better and _satisfies_constraints(effect, variables, options):
            best = effect
    return best or effect


def _satisfies_constraints(
    effect: BinnedEffect, variables: Sequence[BinnedVariable], options: GroupingOptions
) -> bool:
    """Return whether each group has its exposure and events, and a monotone effect its order."""
    if variables[0].monotone and (variables[0].monotone * np.diff(effect.values) < 0).any():
        return False
    return all(
        sum_by_group(ratios, [groups]).min() >= 1
        for ratios, groups in zip(options.support_ratios, effect.groups, strict=True)
    )
