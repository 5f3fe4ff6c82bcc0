"""Column types: numeric arrays, dictionary-encoded columns, and batches of both."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ratewright.core.arrays import BoolArray, FloatArray, IntArray
from ratewright.core.phrases import format_shortest_number
from ratewright.core.row_errors import RowErrors

ColumnKind = Literal["number", "text", "category", "ordered", "boolean", "date"]
BOOLEAN_LABELS = np.array(["FALSE", "TRUE", None], object)
MISSING_BOOLEAN_CODE = BOOLEAN_LABELS.tolist().index(None)
# Frequency weights are summed as floats, and their sums must stay exact.
MAX_FREQUENCY_WEIGHT = 1e13


@dataclass(frozen=True)
class DictionaryColumn:
    """Row i holds `values[codes[i]]`: a float (NaN if missing) or a label (None if missing).

    Some values may be unused. The kind "ordered" means that the labels' order was declared.
    `is_ordered` means that the order also ranks them, which an unordered pandas Categorical's does not.
    """

    codes: IntArray
    values: NDArray[Any]
    kind: ColumnKind
    is_ordered: bool = False
    time_zone: str | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | BoolArray | IntArray) -> "DictionaryColumn":
        return DictionaryColumn(self.codes[rows], self.values, self.kind, self.is_ordered, self.time_zone)


Column = NDArray[Any] | DictionaryColumn


@dataclass(frozen=True)
class ColumnBatch:
    """Named columns for a set of rows. `row_indices` are the rows' indices in the user's data."""

    columns: dict[str, Column]
    row_indices: range | IntArray

    def __len__(self) -> int:
        return len(self.row_indices)

    def __getitem__(self, rows: slice | BoolArray) -> "ColumnBatch":
        row_indices = self.row_indices[rows] if isinstance(rows, slice) else self.row_index_array[rows]
        return ColumnBatch({name: column[rows] for name, column in self.columns.items()}, row_indices)

    @property
    def row_index_array(self) -> IntArray:
        """`row_indices` as an array."""
        indices = self.row_indices
        return np.arange(indices.start, indices.stop) if isinstance(indices, range) else indices

    def find_row_errors(self, message: str, is_invalid: BoolArray) -> RowErrors:
        """Record `message`, which may contain `ROWS_PLACEHOLDER`, for the rows where `is_invalid`."""
        count = int(np.count_nonzero(is_invalid))
        return RowErrors(
            {message: (count, int(self.row_indices[int(np.argmax(is_invalid))]))} if count else {}
        )


def is_missing(column: Column) -> BoolArray:
    """Return whether each row of `column` is missing."""
    if not isinstance(column, DictionaryColumn):
        return np.isnan(column)
    is_missing_value = find_missing_values(column.values)
    return is_missing_value[column.codes] if is_missing_value.any() else np.zeros(len(column), bool)


def find_missing_values(values: NDArray[Any]) -> BoolArray:
    """Return whether each of `values` is None or NaN."""
    return np.asarray(np.equal(values, np.array(None)) if values.dtype == object else np.isnan(values))


def convert_to_floats(column: Column) -> FloatArray | None:
    """Return `column` as float64, or None if it holds text. TRUE is 1."""
    if not isinstance(column, DictionaryColumn):
        return np.ascontiguousarray(column, np.float64)
    if column.kind in ("number", "boolean"):
        values = column.values if column.kind == "number" else np.array([0.0, 1.0, np.nan])
        return np.asarray(values[column.codes])
    return np.full(len(column), np.nan) if is_missing(column).all() else None


def format_label(value: object) -> str:
    """Return the label of a level. 1 and 1.0 are both '1'; True is 'TRUE'."""
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    return format_shortest_number(float(value)) if isinstance(value, float | np.floating) else str(value)


def is_number(label: str) -> bool:
    """Return whether `label` parses as a finite number."""
    try:
        return math.isfinite(float(label))
    except ValueError:
        return False
