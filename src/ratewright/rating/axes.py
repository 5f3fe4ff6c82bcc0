"""The three kinds of table axis: levels, bands and curves."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from ratewright.core.arrays import BoolArray, FloatArray, IntArray
from ratewright.core.binning import find_bin_indices, format_band_labels
from ratewright.core.columns import Column, ColumnBatch, ColumnKind, DictionaryColumn, is_missing
from ratewright.core.levels import UNSEEN, LevelMatcher
from ratewright.core.phrases import format_shortest_number
from ratewright.formula.evaluation import evaluate_expression, require_numbers
from ratewright.formula.syntax import Name, Node, list_column_names

MISSING_LABEL = "(blank)"
# Numbers this large have no price. Every export can test for that, where few can test for infinity.
MAX_MAGNITUDE = 1e300
# Looking up each distinct value once pays only with this many rows, and this many for each integer in range.
# Matching a level costs more than locating a number.
_MIN_FACTORIZED_ROWS = 64
_MIN_ROWS_PER_LEVEL = 16
_MIN_ROWS_PER_NUMBER = 2

Beyond = Literal["flat", "error"]
# The cell of each value, or UNSEEN, and on a curve the fraction of the way to the next point.
AxisPosition = tuple[IntArray, FloatArray | None]


@dataclass(frozen=True)
class Levels:
    """A cell for each level and, with `has_missing_cell`, a last one for missing values."""

    name: str
    input: Node
    kind: ColumnKind
    levels: tuple[str, ...]
    has_missing_cell: bool = False

    @property
    def labels(self) -> list[str | None]:
        """The label of each cell. None is the cell for missing values."""
        return [*self.levels, None] if self.has_missing_cell else list(self.levels)

    @property
    def is_valid(self) -> bool:
        """Whether the cells are distinct and well formed."""
        if self.kind == "number" and not all(np.isfinite(float(level)) for level in self.levels):
            return False
        distinct_levels = set(self.levels)
        return len(distinct_levels) == len(self.levels) and (
            self.kind != "boolean" or distinct_levels <= {"TRUE", "FALSE"}
        )

    @cached_property
    def values(self) -> NDArray[Any]:
        """A representative value in each cell."""
        if self.kind != "number":
            return np.array(self.labels, object)
        return np.array([np.nan if label is None else float(label) for label in self.labels])

    @cached_property
    def _matcher(self) -> LevelMatcher:
        indices = {level: index for index, level in enumerate(self.levels)}
        return LevelMatcher(indices, self.kind, len(self.levels) if self.has_missing_cell else UNSEEN)

    def locate_values(self, values: NDArray[Any], kind: ColumnKind) -> AxisPosition:
        """Return the cell of each value, or UNSEEN."""
        return self._matcher.encode(values, kind), None


@dataclass(frozen=True)
class Bands:
    """Cells between edges, closed on the left, and with `has_missing_cell` a last one for missing values."""

    name: str
    input: Node
    edges: tuple[float, ...]
    has_missing_cell: bool = False
    kind: ClassVar[ColumnKind] = "number"

    @property
    def labels(self) -> list[str | None]:
        """The label of each cell. None is the cell for missing values."""
        return [*format_band_labels(self.edges), *([None] if self.has_missing_cell else [])]

    @property
    def is_valid(self) -> bool:
        """Whether the cells are distinct and well formed."""
        return _is_increasing(self.edges)

    @cached_property
    def values(self) -> FloatArray:
        """A representative value in each cell."""
        first = np.nextafter(self.edges[0], -np.inf) if self.edges else 0.0
        return np.array([first, *self.edges, *([np.nan] if self.has_missing_cell else [])])

    def locate_values(self, values: NDArray[Any], kind: ColumnKind) -> AxisPosition:
        """Return the cell of each value, or UNSEEN."""
        cells = find_bin_indices(self.values[1 : len(self.edges) + 1], values)
        if not (is_priced := np.abs(values) < MAX_MAGNITUDE).all():
            cells[~is_priced] = np.where(
                np.isnan(values[~is_priced]) & self.has_missing_cell, len(self.edges) + 1, UNSEEN
            )
        return cells, None


@dataclass(frozen=True)
class Curve:
    """Linear interpolation between points. Outside them it is "flat", or gives an "error" (no price).

    With `integers_only`, a fractional value has no price, because its error would exceed the tolerance.
    """

    name: str
    input: Node
    points: tuple[float, ...]
    beyond: Beyond = "flat"
    integers_only: bool = False
    kind: ClassVar[ColumnKind] = "number"
    has_missing_cell: ClassVar[bool] = False

    @property
    def labels(self) -> list[str | None]:
        """The label of each cell."""
        return list(map(format_shortest_number, self.points))

    @property
    def is_valid(self) -> bool:
        """Whether the cells are distinct and well formed."""
        return len(self.points) > 1 and _is_increasing(self.points)

    @cached_property
    def values(self) -> FloatArray:
        """A representative value in each cell."""
        return np.array(self.points)

    def locate_values(self, values: NDArray[Any], kind: ColumnKind) -> AxisPosition:
        """Return the point below each value, and its fraction of the way to the next. NaN is no price."""
        points = self.values
        clipped = np.minimum(np.maximum(values, points[0]), points[-1])
        cells = find_bin_indices(points[1:-1], clipped)
        lower_points = points[cells]
        fractions = (clipped - lower_points) / (points[cells + 1] - lower_points)
        fractions[~(np.abs(values) < MAX_MAGNITUDE) if self.beyond == "flat" else clipped != values] = np.nan
        if self.integers_only:
            fractions[values != np.floor(values)] = np.nan
        return cells, fractions


Axis = Levels | Bands | Curve


@dataclass(frozen=True)
class AxisValues:
    """An input on some rows: row i has `values[codes[i]]`, or `values[i]` if there are no codes."""

    values: NDArray[Any]
    kind: ColumnKind
    codes: IntArray | None = None

    def expand_to_rows(self, by_value: NDArray[Any]) -> NDArray[Any]:
        """Return one entry of `by_value`, which is aligned with `values`, for each row."""
        return by_value if self.codes is None else by_value.take(self.codes, mode="wrap")

    @property
    def row_values(self) -> NDArray[Any]:
        """The value of each row."""
        return self.expand_to_rows(self.values)


# By the name of the axis.
ValuesByAxis = Mapping[str, AxisValues]


def enumerate_cells(axes: Sequence[Axis]) -> ValuesByAxis:
    """Return one row for each cell of `axes`, with the last axis varying fastest."""
    grid = np.indices([len(axis.values) for axis in axes])
    return {
        axis.name: AxisValues(axis.values, axis.kind, codes.ravel())
        for axis, codes in zip(axes, grid, strict=True)
    }


def evaluate_axes(axes: Iterable[Axis], batch: ColumnBatch) -> ValuesByAxis:
    """Evaluate the input of each axis on `batch`."""
    values_by_axis = {}
    for axis in {axis.name: axis for axis in axes}.values():
        column = evaluate_expression(axis.input, batch)
        if isinstance(column, DictionaryColumn) and not isinstance(axis, Levels):
            column = require_numbers(axis.name, column, batch)
        if axis.has_missing_cell and not isinstance(axis.input, Name):
            column = _mark_undefined_values(column, find_missing_rows([axis], batch))
        values_by_axis[axis.name] = factorize_column(column, sort=isinstance(axis, Levels))
    return values_by_axis


def factorize_column(column: Column, sort: bool) -> AxisValues:
    """Return the column as distinct values and codes where that is cheap, or with `sort` by sorting."""
    if isinstance(column, DictionaryColumn):
        if len(column) < len(column.values):
            return AxisValues(column.values[column.codes], column.kind)
        return AxisValues(column.values, column.kind, column.codes)
    if len(column) > _MIN_FACTORIZED_ROWS and column.dtype.kind in "iu":
        low = int(column.min())
        high = int(column.max())
        if high - low < len(column) // (_MIN_ROWS_PER_LEVEL if sort else _MIN_ROWS_PER_NUMBER):
            codes = np.subtract(column, low, dtype=np.intp, casting="unsafe")
            return AxisValues(np.arange(low, high + 1, dtype=float), "number", codes)
    if len(column) > _MIN_FACTORIZED_ROWS and sort:
        values, codes = np.unique(column, return_inverse=True)
        return AxisValues(values.astype(float), "number", codes)
    return AxisValues(np.asarray(column, float), "number")


def get_input_columns(axes: Iterable[Axis]) -> set[str]:
    """Return the columns that the axes read."""
    return {name for axis in axes for name in list_column_names(axis.input)}


def find_missing_rows(axes: Iterable[Axis], batch: ColumnBatch) -> BoolArray:
    """Return the rows in which any column that the axes read is missing."""
    masks = [is_missing(batch.columns[name]) for name in get_input_columns(axes)]
    return np.asarray(np.any([np.zeros(len(batch), bool), *masks], axis=0))


def _mark_undefined_values(column: Column, is_missing_input: BoolArray) -> Column:
    """Make an undefined result, such as log(-1), unpriced, so that it is not priced as a missing value."""
    undefined = is_missing(column) & ~is_missing_input
    if not isinstance(column, DictionaryColumn):
        return np.where(undefined, np.inf, column)
    codes = np.where(undefined, len(column.values), column.codes.astype(np.intp))
    return DictionaryColumn(codes, np.append(column.values, "undefined"), column.kind)


def _is_increasing(values: Sequence[float]) -> bool:
    return all(low < high for low, high in pairwise([-MAX_MAGNITUDE, *values, MAX_MAGNITUDE]))
