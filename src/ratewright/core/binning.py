"""Binning numbers: choosing edges, finding each value's bin, and labelling the bins.

A band is a bin that users see. Bins are closed on the left, and the outer two are unbounded.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.core.phrases import format_shortest_number
from ratewright.core.rounding import find_round_number

# Below this many values, the fixed cost of the vectorised search exceeds its gain.
_MIN_VECTORIZED_VALUES = 2_000
# Significant digits of a range label: the fewest shown, and enough to distinguish any two floats.
_LABEL_DIGITS = range(3, 18)


def find_bin_indices(edges: Sequence[float] | FloatArray, values: FloatArray) -> IntArray:
    """Count the increasing `edges` that are at or below each value. NaN is above them all.

    This is a branchless binary search in which all values take each step together. `np.searchsorted`
    mispredicts a branch at every step, and on many values takes five times as long.
    """
    if len(values) < _MIN_VECTORIZED_VALUES:
        return np.searchsorted(edges, values, "right")
    step_count = len(edges).bit_length()
    padded_edges = np.full(1 << step_count, np.inf)
    padded_edges[: len(edges)] = edges
    indices = np.zeros(len(values), np.intp)
    for step in (1 << power for power in reversed(range(step_count))):
        is_below = values < padded_edges[step - 1 :: 2 * step].take(indices, mode="wrap")
        indices += indices
        indices += ~is_below
    return np.minimum(indices, len(edges), out=indices)


def compute_round_edges(gaps: Iterable[tuple[float, float]]) -> tuple[float, ...]:
    """Return `find_round_number` of each interval (low, high], sorted and without duplicates."""
    return tuple(sorted({find_round_number(low, high) for low, high in gaps}))


def compute_midranks(weights: FloatArray) -> FloatArray:
    """Return the total weight before each sorted value, plus half of its own."""
    return np.cumsum(weights) - weights / 2


def find_quantile_bin_starts(weights: FloatArray, bin_count: int) -> IntArray:
    """Return the first index of each bin of nearly equal weight, given the sorted distinct values' weights.

    If there are at most `bin_count` values, each is a bin.
    """
    if len(weights) <= bin_count:
        return np.arange(len(weights))
    starts = np.searchsorted(compute_midranks(weights), weights.sum() * np.arange(bin_count) / bin_count)
    return np.unique(starts[starts < len(weights)])


def format_band_label(low: float, high: float) -> str:
    """Format a band in interval notation, such as '[25, 35)'."""
    return f"{'(' if low == -np.inf else '['}{format_shortest_number(low)}, {format_shortest_number(high)})"


def list_band_bounds(edges: Iterable[float]) -> list[tuple[float, float]]:
    """Return the lower and upper bound of each band."""
    return list(pairwise([-np.inf, *edges, np.inf]))


def format_band_labels(edges: Iterable[float]) -> list[str]:
    """Format each of the bands that `edges` delimit."""
    return [format_band_label(low, high) for low, high in list_band_bounds(edges)]


def format_range_labels(ranges: Sequence[tuple[float, float]]) -> list[str]:
    """Format bins by their minimum and maximum, as '18 to 25', with the fewest digits that are distinct."""
    labels = [""] * len(ranges)
    ambiguous = list(range(len(ranges)))
    for digits in _LABEL_DIGITS:
        for index in ambiguous:
            labels[index] = " to ".join(dict.fromkeys(_format_bound(end, digits) for end in ranges[index]))
        counts = Counter(labels)
        ambiguous = [index for index, label in enumerate(labels) if counts[label] > 1]
    return labels


def _format_bound(value: float, digits: int) -> str:
    if 10**digits - 0.5 <= abs(value) < 1e15:  # Years and codes read better with no separator.
        return format(value, ",.0f" if abs(value) >= 1e4 else ".0f")
    return f"{value:.{digits}g}"
