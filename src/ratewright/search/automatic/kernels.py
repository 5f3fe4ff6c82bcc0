"""Compiled loops of the search: scores by cell, and agglomerative clustering along one axis."""

import math

import numpy as np

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.execution.jit import compile_kernel


@compile_kernel
def cross_tabulate(
    codes: IntArray,
    axes: IntArray,
    strides: IntArray,
    gradient: FloatArray,
    information: FloatArray,
    out: FloatArray,
) -> None:
    """Add each row's score and information to its cell. There are three axes; an unused one has stride 0."""
    codes_0 = codes[axes[0]]
    codes_1 = codes[axes[1]]
    codes_2 = codes[axes[2]]
    stride_0, stride_1, stride_2 = strides
    for i in range(len(gradient)):
        cell = np.uint64(codes_0[i] * stride_0 + codes_1[i] * stride_1 + codes_2[i] * stride_2)
        out[cell, 0] -= gradient[i]
        out[cell, 1] += information[i]


@compile_kernel
def add_cell_effects(
    codes: IntArray, axes: IntArray, strides: IntArray, values: FloatArray, eta: FloatArray, out: FloatArray
) -> None:
    """Write `eta` plus the value of each row's cell to `out`. Cells are indexed as in `cross_tabulate`."""
    codes_0 = codes[axes[0]]
    codes_1 = codes[axes[1]]
    codes_2 = codes[axes[2]]
    stride_0, stride_1, stride_2 = strides
    for i in range(len(eta)):
        out[i] = (
            eta[i] + values[np.uint64(codes_0[i] * stride_0 + codes_1[i] * stride_1 + codes_2[i] * stride_2)]
        )


@compile_kernel
def _compute_evidence(sums: FloatArray, i: int, j: int, precision: float) -> float:
    """Return twice the log Bayes factor of row i's cells, merged with row j's unless that is the same row."""
    total = 0.0
    j_weight = 0.0 if i == j else 1.0
    for cell in range(sums.shape[1]):
        score = sums[i, cell, 0] + j_weight * sums[j, cell, 0]
        information = sums[i, cell, 1] + j_weight * sums[j, cell, 1]
        if information > 0:
            total += score * score / (information + precision) - math.log(1 + information / precision)
    return total


@compile_kernel
def compute_merge_path(
    sums: FloatArray,
    support: FloatArray,
    precision: float,
    is_ordered: bool,
    monotone: int,
    merges: IntArray,
    evidence: FloatArray,
) -> None:
    """Merge the rows of `sums` greedily in pairs, writing `merges` and the `evidence` of each group count.

    Only adjacent groups merge if `is_ordered`. A merge is required while a group has a `support` ratio below
    1, or two groups break the `monotone` order. Required merges come first, and until they are done the
    evidence is -inf. `sums` and `support` are overwritten.
    """
    count = len(sums)
    group_evidence = np.empty(count)
    pair_evidence = np.full((count, count), np.nan)
    is_active = np.ones(count, np.bool_)
    lacks_support = np.empty(count, np.bool_)
    for i in range(count):
        group_evidence[i] = _compute_evidence(sums, i, i, precision)
        lacks_support[i] = support[i].min() < 1
    for step in range(count):
        best_gain = -np.inf
        best_pair = (0, 0)
        has_required = False
        total = 0.0
        for i in range(count):
            if not is_active[i]:
                continue
            total += group_evidence[i]
            for j in range(i + 1, count):
                if not is_active[j]:
                    continue
                is_required = lacks_support[i] or lacks_support[j]
                is_required |= monotone * (sums[j, 0, 0] * sums[i, 0, 1] - sums[i, 0, 0] * sums[j, 0, 1]) < 0
                if is_required or not has_required:
                    if np.isnan(pair_evidence[i, j]):
                        pair_evidence[i, j] = _compute_evidence(sums, i, j, precision)
                    gain = pair_evidence[i, j] - group_evidence[i] - group_evidence[j]
                    if gain > best_gain or (is_required and not has_required):
                        best_gain = gain
                        best_pair = (i, j)
                        has_required = is_required
                if is_ordered:
                    break
        evidence[count - 1 - step] = -np.inf if has_required else total
        if step == count - 1:
            break
        first, second = best_pair
        merges[step, 0], merges[step, 1] = best_pair
        group_evidence[first] = pair_evidence[first, second]
        is_active[second] = False
        for column in range(support.shape[1]):
            support[first, column] += support[second, column]
        lacks_support[first] = support[first].min() < 1
        for quantity in range(2):
            for cell in range(sums.shape[1]):
                sums[first, cell, quantity] += sums[second, cell, quantity]
        for other in range(count):
            pair_evidence[first, other] = pair_evidence[other, first] = np.nan
