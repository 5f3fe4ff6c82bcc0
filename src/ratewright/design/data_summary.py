"""Exact statistics of a model's inputs over all chunks: distinct values, totals, ranges and quantiles.

A totals array has two columns: the row count, which includes frequency weights, and the exposure.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ratewright.core.arrays import BoolArray, FloatArray
from ratewright.core.binning import find_bin_indices
from ratewright.core.columns import ColumnKind, DictionaryColumn, convert_to_floats, find_missing_values
from ratewright.core.errors import DataError
from ratewright.core.row_errors import RowErrors
from ratewright.design.model_frame import ModelFrame
from ratewright.execution.coding import sum_by_code
from ratewright.execution.datasets import ChunkedDataset

T = TypeVar("T")

MAX_DISTINCT_NUMBERS = 50_000
# The selection histogram's edges: how many values each chunk contributes, and how many are used.
_EDGES_PER_CHUNK = 512
_HISTOGRAM_EDGE_COUNT = 1_024
# A fractional rank this close to an integer differs from it only by rounding error.
_RANK_TOLERANCE = 1e-9
_UNBOUNDED = (-np.inf, np.inf)


@dataclass(frozen=True)
class ValueCounts:
    """A column's distinct values and their totals. `values` is None where there are too many."""

    values: NDArray[Any] | None
    totals: FloatArray
    kind: ColumnKind
    name: str = ""

    def _cast_if_all_missing(self, kind: ColumnKind) -> "ValueCounts":
        """Adopt `kind` if every value is missing, because such a chunk has no type."""
        if self.values is None or self.totals[~find_missing_values(self.values)].any():
            return self
        values = np.array([np.nan]) if kind == "number" else np.array([None], object)
        return ValueCounts(values, self.totals.sum(axis=0, keepdims=True), kind, self.name)

    def __add__(self, other: "ValueCounts") -> "ValueCounts":
        if self.kind != other.kind:
            self = self._cast_if_all_missing(other.kind)
            other = other._cast_if_all_missing(self.kind)
        if (self.kind == "number") != (other.kind == "number"):
            raise DataError(
                f"{self.name or other.name or 'A column'} holds numbers in one part of the data and text in "
                "another. Make it one type."
            )
        if self.values is None or other.values is None:
            return _TOO_MANY_VALUES
        if self.values is other.values:
            return ValueCounts(self.values, self.totals + other.totals, self.kind, self.name)
        values, totals = sum_by_value(
            np.concatenate([self.values, other.values]), np.vstack([self.totals, other.totals])
        )
        if self.kind == "number" and len(values) > MAX_DISTINCT_NUMBERS:
            return _TOO_MANY_VALUES
        return ValueCounts(values, totals, self.kind, self.name)


_TOO_MANY_VALUES = ValueCounts(None, np.ones((1, 2)), "number")


@dataclass(frozen=True)
class ValueRange:
    """A numeric input's minimum and maximum."""

    low: float
    high: float

    def __add__(self, other: "ValueRange") -> "ValueRange":
        return ValueRange(min(self.low, other.low), max(self.high, other.high))


@dataclass(frozen=True)
class DataSummary:
    """The result of `summarize_frames`. `value_counts` and `ranges` are keyed by the inputs' expressions.

    The statistics describe `frames`, a view of `persisted_frames`. `histograms` memoises the first two passes
    of `compute_quantiles`.
    """

    persisted_frames: ChunkedDataset[ModelFrame]
    frames: ChunkedDataset[ModelFrame]
    row_count: int
    incomplete_count: int
    value_counts: dict[str, ValueCounts]
    ranges: dict[str, ValueRange]
    warning_messages: list[str]
    extra_totals: Any
    histograms: dict[tuple[str, tuple[float, float]], tuple[FloatArray, FloatArray]] = field(
        default_factory=dict, repr=False, compare=False
    )


def summarize_frames(
    frames: ChunkedDataset[ModelFrame],
    compute_extra: Callable[[ModelFrame], Any],
    view: Callable[[ModelFrame], ModelFrame] = lambda frame: frame,
) -> DataSummary:
    """Persist `frames` and summarise their `view` in one pass. Raise a DataError if any row is invalid.

    The same pass sums `compute_extra` over the valid chunks into `extra_totals`.
    """

    def summarize_chunk(frame: ModelFrame) -> tuple[Any, Any]:
        return _summarize_frame(view(frame)), None if frame.errors.occurrences else compute_extra(frame)

    persisted_frames, (statistics, extra_totals) = frames.persist_and_sum(summarize_chunk)
    errors, row_warnings, incomplete_count, row_count, value_counts, ranges = statistics
    errors.raise_errors()
    return DataSummary(
        persisted_frames,
        persisted_frames.map(view),
        row_count,
        incomplete_count,
        {key: _drop_unused_values(counts) for key, counts in value_counts.items()},
        ranges,
        row_warnings.format_messages(),
        extra_totals,
    )


def _summarize_frame(frame: ModelFrame) -> tuple[Any, ...]:
    exposure = frame.effective_exposure

    def count_values(key: str, column: DictionaryColumn) -> ValueCounts:
        totals = sum_rows_by_code(column.codes, frame, exposure, len(column.values))
        return ValueCounts(column.values, totals, column.kind, key)

    value_counts = {
        key: count_values(key, column) if isinstance(column, DictionaryColumn) else _TOO_MANY_VALUES
        for key, column in frame.inputs.columns.items()
        if len(column)
    }
    ranges = {key: ValueRange(*bounds) for key, bounds in frame.ranges.items()}
    return frame.errors, frame.row_warnings, frame.incomplete_count, len(frame.inputs), value_counts, ranges


def _drop_unused_values(counts: ValueCounts) -> ValueCounts:
    if counts.values is None:
        return counts
    is_used = counts.totals[:, 0] > 0
    if counts.kind == "number":
        return ValueCounts(*sum_by_value(counts.values[is_used], counts.totals[is_used]), counts.kind)
    return ValueCounts(counts.values[is_used], counts.totals[is_used], counts.kind)


def sum_by_value(values: NDArray[Any], totals: FloatArray) -> tuple[NDArray[Any], FloatArray]:
    """Sum the totals of equal values. Numbers are returned sorted, and labels in order of appearance."""
    if values.dtype == object:
        indices: dict[object, int] = {}
        codes = np.array([indices.setdefault(value, len(indices)) for value in values], np.intp)
        distinct = np.array(list(indices), object)
    else:
        distinct, codes = np.unique(values, return_inverse=True)
    return distinct, np.column_stack([np.bincount(codes, column, len(distinct)) for column in totals.T])


def sum_rows_by_code(
    codes: NDArray[Any], frame: ModelFrame, exposure: FloatArray, code_count: int
) -> FloatArray:
    """Return the row count and exposure of each code."""
    totals = sum_by_code(codes, exposure, code_count)
    if frame.response.frequency_weights is not None:
        totals[:, 0] = sum_by_code(codes, frame.response.frequency_weights, code_count)[:, 1]
    return totals


def sum_over_values(
    summary: DataSummary, key: str, function: Callable[[FloatArray, FloatArray, FloatArray], T]
) -> T:
    """Sum function(values, row_counts, exposure) over an input: by distinct value if few, else by row."""
    counts = summary.value_counts[key]
    if counts.values is not None:
        return function(counts.values, *counts.totals.T)

    def sum_chunk(frame: ModelFrame) -> T:
        values = convert_to_floats(frame.inputs.columns[key])
        assert values is not None
        row_counts = frame.response.fill_weights(frame.response.frequency_weights)
        return function(values, row_counts, frame.effective_exposure)

    return summary.frames.sum_chunks(sum_chunk)


def compute_quantiles(
    summary: DataSummary, key: str, probabilities: FloatArray, bounds: tuple[float, float] = _UNBOUNDED
) -> FloatArray:
    """Return exact quantiles of an input's values within `bounds`, as three rows.

    The rows are the order statistics below and above each quantile, and their linear interpolation, which is
    R's default (type 7 in Hyndman and Fan, 1996). The method is selection by histogram: one pass samples bin
    edges, a second counts the bins, and a third reads only those that contain the required ranks.
    """
    if bounds[0] <= summary.ranges[key].low and summary.ranges[key].high <= bounds[1]:
        bounds = _UNBOUNDED
    if (key, bounds) not in summary.histograms:
        summary.histograms[key, bounds] = _build_histogram(summary, key, bounds)
    edges, counts = summary.histograms[key, bounds]
    if not counts.any():
        raise DataError(
            f"{key} has no values between {bounds[0]:g} and {bounds[1]:g} from which to place knots or "
            "bands. Check the column, and any boundary_knots."
        )
    positions = np.asarray(probabilities) * (counts.sum() - 1)
    ranks = np.array([np.floor(positions + _RANK_TOLERANCE), np.ceil(positions - _RANK_TOLERANCE)])
    is_required = np.zeros(len(counts), bool)
    is_required[np.searchsorted(np.cumsum(counts), ranks, "right")] = True

    def read_bins(x: FloatArray, row_counts: FloatArray, _: FloatArray) -> list[tuple[Any, FloatArray]]:
        selected = np.flatnonzero(is_required[find_bin_indices(edges, x)] & _is_within(x, bounds))
        return [sum_by_value(x[selected], row_counts[selected, None])]

    chunks = sum_over_values(summary, key, read_bins)
    values, row_counts = sum_by_value(*map(np.concatenate, zip(*chunks, strict=True)))
    skipped_counts = np.cumsum(counts * ~is_required)[find_bin_indices(edges, values)]
    low, high = values[np.searchsorted(np.cumsum(row_counts[:, 0]) + skipped_counts, ranks, "right")]
    return np.array([low, high, low + (high - low) * (positions - ranks[0])])


def _build_histogram(
    summary: DataSummary, key: str, bounds: tuple[float, float]
) -> tuple[FloatArray, FloatArray]:
    samples = sum_over_values(summary, key, lambda x, *_: [x[:: len(x) // _EDGES_PER_CHUNK + 1].copy()])
    candidates = np.unique(np.concatenate(samples))
    edges = candidates[_is_within(candidates, bounds)][:: len(candidates) // _HISTOGRAM_EDGE_COUNT + 1]

    def count_bins(x: FloatArray, row_counts: FloatArray, _: FloatArray) -> FloatArray:
        weights = row_counts * _is_within(x, bounds)
        return np.bincount(find_bin_indices(edges, x), weights, len(edges) + 1).astype(float)

    return edges, sum_over_values(summary, key, count_bins)


def _is_within(values: FloatArray, bounds: tuple[float, float]) -> BoolArray:
    return (values >= bounds[0]) & (values <= bounds[1])


def locate_rows(
    summary: DataSummary, key: str, message: str, predicate: Callable[[NDArray[Any]], BoolArray]
) -> RowErrors:
    """Return `message` with the rows in which an input's value satisfies `predicate`."""

    def locate_in_chunk(frame: ModelFrame) -> RowErrors:
        column = frame.inputs.columns[key]
        if isinstance(column, DictionaryColumn):
            return frame.inputs.find_row_errors(message, predicate(column.values)[column.codes])
        return frame.inputs.find_row_errors(message, predicate(column))

    return summary.frames.sum_chunks(locate_in_chunk)


def get_level_totals(summary: DataSummary, key: str) -> tuple[NDArray[Any], FloatArray, FloatArray]:
    """Return an input's distinct values, their totals, and the totals of its missing values."""
    counts = summary.value_counts[key]
    if counts.values is None:
        raise DataError(
            f"{key} has more than {MAX_DISTINCT_NUMBERS:,} distinct values, too many for a factor. "
            "Use it as a number or in band(), or remove it if it identifies policies."
        )
    is_missing = find_missing_values(counts.values)
    return counts.values[~is_missing], counts.totals[~is_missing], counts.totals[is_missing].sum(axis=0)
