"""Cell suppression: which cells of a table may not show their experience, because they hold few policies."""

from numbers import Integral

import numpy as np

from ratewright.core.arrays import BoolArray, FloatArray
from ratewright.core.errors import OptionError

# Counts that were shared pro rata between bins are sums of fractions.
_COUNT_TOLERANCE = 1e-6


def check_min_cell_policies(min_cell_policies: int) -> None:
    """Raise an OptionError unless `min_cell_policies` is a non-negative integer."""
    is_integer = isinstance(min_cell_policies, Integral) and not isinstance(min_cell_policies, bool)
    if not (is_integer and min_cell_policies >= 0):
        raise OptionError(
            f"min_cell_policies must be an integer, 0 or more, not {min_cell_policies!r}. 0 shows every cell."
        )


def find_suppressed_cells(
    policy_counts: FloatArray, min_cell_policies: int, is_reference: BoolArray | None = None
) -> BoolArray:
    """Return the cells with under `min_cell_policies` policies, and those needed to prevent subtraction.

    This is primary and complementary suppression. Along every axis, the suppressed cells of a line are at
    least two and together hold `min_cell_policies`, or are the entire line. A complementary cell is the
    smallest of its line, and is one of `is_reference` only if there is no other. Empty cells are never
    suppressed.
    """
    is_occupied = policy_counts > 0
    is_suppressed = is_occupied & (policy_counts < min_cell_policies)
    costs = policy_counts if is_reference is None else policy_counts + is_reference * policy_counts.sum()
    previous_count = 0
    while previous_count < is_suppressed.sum():
        previous_count = int(is_suppressed.sum())
        for axis in range(policy_counts.ndim):
            cell_counts = is_suppressed.sum(axis, keepdims=True)
            totals = (policy_counts * is_suppressed).sum(axis, keepdims=True)
            is_exposed = (cell_counts == 1) | ((cell_counts > 1) & (totals < min_cell_policies))
            is_candidate = is_occupied & ~is_suppressed
            cheapest = np.where(is_candidate, costs, np.inf).argmin(axis, keepdims=True)
            is_cheapest = np.indices(policy_counts.shape, sparse=True)[axis] == cheapest
            is_suppressed = is_suppressed | (is_exposed & is_candidate & is_cheapest)
    return is_suppressed


def merge_small_bins(totals: FloatArray, policy_counts: FloatArray, min_cell_policies: int) -> FloatArray:
    """Add adjacent columns of `totals` together until each holds `min_cell_policies` policies."""
    if not min_cell_policies:
        return totals
    ends = [0]
    pending_count = 0.0
    for end, count in enumerate(policy_counts.tolist(), 1):
        pending_count += count
        if pending_count >= min_cell_policies - _COUNT_TOLERANCE:
            ends.append(end)
            pending_count = 0.0
    # Any remainder joins the last bin.
    return np.add.reduceat(totals, ends[:-1] or [0], axis=1)
