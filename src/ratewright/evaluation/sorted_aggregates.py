"""Totals by distinct key, in increasing order. Lift, Gini, AUC and quantiles all come from these.

This is a sample sort. Each chunk is sorted where it is, the sorted runs are cut at common keys into ranges of
about one chunk, and the ranges are merged in parallel. It takes the CPU time of a single `numpy.argsort`,
which cannot use more than one thread.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np

from ratewright.core.arrays import BoolArray, FloatArray, IntArray
from ratewright.core.binning import find_quantile_bin_starts
from ratewright.core.errors import DataError, OptionError
from ratewright.core.options import MIN_CELL_POLICIES
from ratewright.core.suppression import merge_small_bins
from ratewright.execution.coding import factorize_values
from ratewright.execution.datasets import CHUNK_ROWS, ChunkedDataset, LocalDataset
from ratewright.execution.threads import map_parallel

T = TypeVar("T")
U = TypeVar("U")

# Up to this many rows, every distinct key is kept. With more, the nearest merge into MAX_DISTINCT_KEYS bins.
MAX_EXACT_ROWS = 12_000_000
# Rows are streamed or on a cluster because memory is short, so fewer of those are held.
MAX_EXACT_STREAMED_ROWS = 2_000_000
MAX_DISTINCT_KEYS = 500_000
# Stands for an infinite key, and leaves room for the tie tolerance.
MAX_KEY = 1e300
# Beyond the exact size, runs are merged once they hold this multiple of MAX_DISTINCT_KEYS.
_PENDING_KEY_MULTIPLE = 3
# Rating variables and tariffs repeat. Up to this many keys in a chunk are hashed, and only they are sorted.
_MAX_HASHED_KEYS = 8_192
# Policies with one rate and different exposures have rates that differ in the last digits.
_TIE_TOLERANCE = 1e-13
# One key in this many is sampled to choose the ranges.
_SAMPLE_STRIDE = 64
# Moves a range's edge off its sampled key by far more than the tie tolerance, so that no tie is divided.
_EDGE_OFFSET = 1e-9


@dataclass(frozen=True)
class SortedAggregates:
    """Increasing `keys`, and a row of `totals` for each quantity. The first row is each key's weight.

    `truncated_bits` is the number of mantissa bits that the keys lost, which is 0 when they are exact.
    """

    keys: FloatArray
    totals: FloatArray
    truncated_bits: int = 0

    def sum_equal_bins(self, bins: int) -> FloatArray:
        """Return the totals in bins of exactly equal weight. A key across an edge is shared pro rata."""
        _check_bins(bins)
        weights = self.totals[0]
        cumulative_weights = np.cumsum(weights)
        edges = cumulative_weights[-1] * np.arange(bins) / bins
        edge_keys = np.searchsorted(cumulative_weights, edges)
        starts, start_indices = np.unique(edge_keys, return_inverse=True)
        below = np.cumsum(np.pad(np.add.reduceat(self.totals, starts, axis=1), [(0, 0), (1, 0)]), axis=1)
        fractions = 1 - (cumulative_weights[edge_keys] - edges) / weights[edge_keys]
        at_edges: FloatArray = below[:, start_indices] + fractions * self.totals[:, edge_keys]
        return np.diff(at_edges, append=below[:, -1:])

    def find_band_starts(self, bins: int) -> IntArray:
        """Return the first key index of bands of nearly equal weight. Up to `bins` keys get a band each."""
        _check_bins(bins)
        return find_quantile_bin_starts(self.totals[0], bins)


class PolicyAggregates(SortedAggregates):
    """Outcomes by prediction, as a result keeps them. The last row of `totals` counts policies.

    A distinct prediction can be one policy's. So a pickle holds only bins of MIN_CELL_POLICIES or more, each
    under its lowest key.
    """

    @classmethod
    def from_aggregates(cls, aggregates: SortedAggregates) -> Self:
        """Return the same totals under the rule for pickles. Raise DataError if there are none."""
        if not len(aggregates.keys):
            raise DataError("There are no rows to check: the data is empty, or no row has any weight.")
        return cls(aggregates.keys, aggregates.totals, aggregates.truncated_bits)

    def __reduce__(self) -> tuple[Any, ...]:
        key_counts = merge_small_bins(np.ones((1, len(self.keys))), self.totals[-1], MIN_CELL_POLICIES)[0]
        starts = (np.cumsum(key_counts) - key_counts).astype(np.intp)
        return type(self), (
            self.keys[starts],
            np.add.reduceat(self.totals, starts, axis=1),
            self.truncated_bits,
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self  # It is immutable, and a copy keeps the detail that a pickle omits.


def aggregate_by_key(
    chunks: ChunkedDataset[T], compute_columns: Callable[[T], Sequence[FloatArray]]
) -> SortedAggregates:
    """Group rows by the first array that `compute_columns` returns, and sum the others."""
    return aggregate_by_key_and_sum(chunks, lambda chunk: (compute_columns(chunk), None))[0]


def aggregate_by_key_and_sum(
    chunks: ChunkedDataset[T], compute_columns: Callable[[T], tuple[Sequence[FloatArray], U]]
) -> tuple[SortedAggregates, U]:
    """Do as `aggregate_by_key`, and in the same pass sum a second value that `compute_columns` returns."""
    is_in_memory = isinstance(chunks, LocalDataset) and chunks.is_in_memory
    max_exact_rows = MAX_EXACT_ROWS if is_in_memory else MAX_EXACT_STREAMED_ROWS

    def sort_chunk(chunk: T) -> tuple[_SortedRuns, U]:
        (keys, *values), summand = compute_columns(chunk)
        return _SortedRuns([_aggregate_chunk(keys, values)], len(keys), max_exact_rows), summand

    runs, total = chunks.sum_chunks(sort_chunk)
    return runs.merge_runs(), total


def _aggregate_chunk(keys: FloatArray, values: Sequence[FloatArray] | FloatArray) -> SortedAggregates:
    codes, distinct_keys = factorize_values(np.asarray(keys, np.float64), _MAX_HASHED_KEYS) or (
        slice(None),
        keys,
    )
    order = np.argsort(distinct_keys)
    sorted_keys = distinct_keys[order]
    is_start = _find_group_starts(sorted_keys)
    ranks = np.empty(len(order), np.intp)
    ranks[order] = np.cumsum(is_start) - 1
    ranks = ranks[codes]
    return SortedAggregates(
        sorted_keys[is_start], np.array([np.bincount(ranks, row) for row in values], np.float64)
    )


@dataclass(frozen=True)
class _SortedRuns:
    """Sorted runs from `row_count` rows. Merging is deferred, since one merge is cheaper than many."""

    runs: list[SortedAggregates]
    row_count: int
    max_exact_rows: int

    def __add__(self, other: "_SortedRuns") -> "_SortedRuns":
        combined = _SortedRuns(self.runs + other.runs, self.row_count + other.row_count, self.max_exact_rows)
        key_count = sum(len(run.keys) for run in combined.runs)
        if combined.row_count > self.max_exact_rows and key_count > _PENDING_KEY_MULTIPLE * MAX_DISTINCT_KEYS:
            return _SortedRuns([combined.merge_runs()], combined.row_count, self.max_exact_rows)
        return combined

    def merge_runs(self) -> SortedAggregates:
        """Return the runs as one, with truncated keys if there are too many rows."""
        merged = self.runs[0] if len(self.runs) == 1 else _merge_sorted_runs(self.runs)
        if self.row_count <= self.max_exact_rows:
            return merged
        # Truncations nest, so the bins do not depend on the order in which runs were merged.
        bits = max(run.truncated_bits for run in self.runs)
        while (
            is_start := _find_group_starts(_truncate_mantissa(merged.keys, bits))
        ).sum() > MAX_DISTINCT_KEYS:
            bits += 2
        totals = np.add.reduceat(merged.totals, np.flatnonzero(is_start), axis=1)
        return SortedAggregates(_truncate_mantissa(merged.keys[is_start], bits), totals, bits)


def _merge_sorted_runs(runs: list[SortedAggregates]) -> SortedAggregates:
    sample = np.sort(np.concatenate([run.keys[::_SAMPLE_STRIDE] for run in runs]))
    step = CHUNK_ROWS // _SAMPLE_STRIDE
    edges = sample[step::step] * (1 - _EDGE_OFFSET)
    bounds = [np.r_[0, np.searchsorted(run.keys, edges), len(run.keys)] for run in runs]

    def merge_range(index: int) -> SortedAggregates:
        parts = [(run, slice(*ends[index : index + 2])) for run, ends in zip(runs, bounds, strict=True)]
        keys = np.concatenate([run.keys[part] for run, part in parts])
        return _aggregate_chunk(keys, np.hstack([run.totals[:, part] for run, part in parts]))

    # Each range is copied as it arrives, so that they are never all held twice.
    table = np.empty((1 + len(runs[0].totals), sum(len(run.keys) for run in runs)))
    count = 0
    for merged in map_parallel(merge_range, range(len(edges) + 1)):
        table[0, count : count + len(merged.keys)] = merged.keys
        table[1:, count : count + len(merged.keys)] = merged.totals
        count += len(merged.keys)
    return SortedAggregates(table[0, :count], table[1:, :count])


def _truncate_mantissa(keys: FloatArray, bits: int) -> FloatArray:
    return (keys.view(np.int64) >> bits << bits).view(np.float64)


def _find_group_starts(keys: FloatArray) -> BoolArray:
    is_start = np.ones(len(keys), bool)
    is_start[1:] = keys[1:] > keys[:-1] + _TIE_TOLERANCE * np.abs(keys[:-1])
    return is_start


def _check_bins(bins: int) -> None:
    if not (isinstance(bins, int | np.integer) and 1 <= bins <= 1_000_000):
        raise OptionError(f"bins must be a whole number from 1 to 1,000,000, not {bins!r}.")
