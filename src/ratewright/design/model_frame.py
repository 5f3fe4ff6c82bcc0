"""Building a model frame: the validated inputs, response, weights and offset of one batch of rows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ratewright.core.arrays import BoolArray, FloatArray
from ratewright.core.columns import (
    MAX_FREQUENCY_WEIGHT,
    MISSING_BOOLEAN_CODE,
    Column,
    ColumnBatch,
    DictionaryColumn,
    convert_to_floats,
    is_missing,
)
from ratewright.core.errors import DataError
from ratewright.core.phrases import ROWS_PLACEHOLDER
from ratewright.core.row_errors import NO_ROW_ERRORS, RowErrors
from ratewright.design.column_types import ColumnType
from ratewright.design.comparisons import resolve_comparisons
from ratewright.execution.coding import factorize_values
from ratewright.families.base import Family
from ratewright.formula.conversions import parse_conversion
from ratewright.formula.evaluation import evaluate_expression, require_numbers
from ratewright.formula.syntax import Name, Node, list_column_names, unparse, walk_nodes
from ratewright.matrix.design_chunk import Response

MAX_DISTINCT_LABELS = 250_000
# The square of a larger number is close to overflow.
MAX_MAGNITUDE = 1e150
# From here on, float64 cannot represent every integer.
MAX_EXACT_INTEGER = 2**53


@dataclass(frozen=True)
class Input:
    """An expression that variables read. Adding two combines their requirements.

    A number with at most `max_distinct` distinct values is dictionary-encoded.
    """

    node: Node
    max_distinct: int = 0
    may_be_missing: bool = False
    must_be_numeric: bool = False

    def __add__(self, other: "Input") -> "Input":
        return Input(
            self.node,
            max(self.max_distinct, other.max_distinct),
            self.may_be_missing and other.may_be_missing,
            self.must_be_numeric or other.must_be_numeric,
        )


@dataclass(frozen=True)
class ModelFrame:
    """One chunk, ready to be encoded. `inputs` and `ranges` are keyed by the expressions' text.

    `incomplete_count` is the number of rows that were dropped for missing values.
    """

    inputs: ColumnBatch
    response: Response
    exposure: FloatArray | None
    ranges: dict[str, tuple[float, float]]
    errors: RowErrors
    row_warnings: RowErrors
    incomplete_count: int
    passthrough: ColumnBatch

    @property
    def effective_exposure(self) -> FloatArray:
        """Each row's exposure, else its weight, else one, times its frequency weight."""
        if self.exposure is None:
            return self.response.fill_weights(self.response.combined_weights)
        counts = self.response.frequency_weights
        return self.exposure if counts is None else self.exposure * counts


@dataclass(frozen=True)
class ModelFrameBuilder:
    """Converts batches to model frames. Without a `response` it reads only what a prediction needs."""

    inputs: dict[str, Input]
    offsets: tuple[Node, ...] = ()
    exposure: str | None = None
    response: Node | None = None
    family: Family | None = None
    weights: str | None = None
    frequency_weights: str | None = None
    trials: str | None = None
    drop_missing: bool = False
    # Further columns that must not be missing, and columns to copy to the frame unchecked.
    complete_columns: tuple[str, ...] = ()
    passthrough_columns: tuple[str, ...] = ()
    # Rows with no weight or exposure add nothing to a fit, but can be predicted.
    keep_zero_weight_rows: bool = False
    # Whether to leave exposure out of the offset, which gives rates.
    per_exposure: bool = False
    # Columns whose log is an offset. Their zeros are treated as the exposure's are.
    logged_columns: tuple[str, ...] = ()
    column_types: dict[str, ColumnType] = field(default_factory=dict)

    @cached_property
    def required_columns(self) -> list[str]:
        """The columns that must have no missing values."""
        inputs = [item.node for item in self.inputs.values() if not item.may_be_missing]
        nodes = filter(None, [self.response, *inputs, *self.offsets])
        names = [name for node in nodes for name in list_column_names(node)]
        names += filter(None, [self.exposure, self.weights, self.trials, self.frequency_weights])
        return list(dict.fromkeys([*names, *self.logged_columns, *self.complete_columns]))

    @property
    def columns(self) -> list[str]:
        """All the columns to read."""
        names = [name for item in self.inputs.values() for name in list_column_names(item.node)]
        return list(dict.fromkeys([*self.required_columns, *names, *self.passthrough_columns]))

    def __call__(self, batch: ColumnBatch) -> ModelFrame:
        """Build one frame. Invalid rows are recorded in its `errors`, so that all chunks can be counted."""
        reader = self._handle_missing_values(batch)
        incomplete_count = len(batch) - len(reader.batch)
        exposure_columns = filter(None, [self.exposure, *self.logged_columns])
        exposures = {name: reader.read_non_negative_column(name) for name in exposure_columns}
        response, has_zero_weight = self._read_response(reader, exposures)
        row_warnings = reader.row_warnings
        if has_zero_weight is not None and not self.keep_zero_weight_rows and not reader.errors.occurrences:
            reader = _BatchReader(reader.batch[~has_zero_weight], self.column_types)
            response = response[~has_zero_weight]
            exposures = {name: values[~has_zero_weight] for name, values in exposures.items()}
        exposure = exposures.get(self.exposure or "")
        offset = None if exposure is None or self.per_exposure else np.log(exposure)
        logs = [np.log(exposures[name]) for name in self.logged_columns]
        for addend in [*logs, *map(reader.read_finite, self.offsets)]:
            offset = addend + (0.0 if offset is None else offset)
        inputs = {key: reader.read_input(key, item) for key, item in self.inputs.items()}
        passthrough = {name: reader.batch.columns[name] for name in self.passthrough_columns}
        return ModelFrame(
            ColumnBatch(inputs, reader.batch.row_indices),
            replace(response, offset=offset),
            exposure,
            reader.ranges,
            reader.errors,
            row_warnings,
            incomplete_count,
            ColumnBatch(passthrough, reader.batch.row_indices),
        )

    def _handle_missing_values(self, batch: ColumnBatch) -> "_BatchReader":
        """Return a reader of the batch without its incomplete rows, or with errors for them."""
        reader = _BatchReader(batch, self.column_types)
        masks = {
            name: is_missing(batch.columns[name])
            for name in self.required_columns
            if reader.may_be_missing(name)
        }
        if masks and self.response and self.weights:  # The average of no claims is missing, and is not used.
            has_weight = require_numbers(self.weights, batch.columns[self.weights], batch) != 0
            masks |= {
                name: masks[name] & has_weight for name in list_column_names(self.response) if name in masks
            }
        if self.drop_missing and any(mask.any() for mask in masks.values()):
            return _BatchReader(batch[~np.logical_or.reduce(list(masks.values()))], self.column_types)
        for name, mask in masks.items():
            remedy = ', or pass missing="drop"' if self.response else ", or leave those rows out"
            if self.response and isinstance(batch.columns[name], DictionaryColumn):
                remedy = f', make them a level with C({unparse(Name(name))}, missing="unknown"){remedy}'
            reader.add_error(f"{name} is missing in {ROWS_PLACEHOLDER}. Fill them in{remedy}.", mask)
        return reader

    def _read_response(
        self, reader: "_BatchReader", exposures: dict[str, FloatArray]
    ) -> tuple[Response, BoolArray | None]:
        """Return the response with its weights, and which rows have no weight or exposure, if any."""
        if self.response is None or self.family is None:
            return Response(np.broadcast_to(0.0, len(reader.batch))), None
        weight_columns = filter(None, [self.weights, self.trials, self.frequency_weights])
        weights = {name: reader.read_non_negative_column(name) for name in weight_columns}
        prior_weights = weights.get(self.weights or "")
        counts = weights.get(self.frequency_weights or "")
        if counts is not None:
            reader.add_error(
                f"{self.frequency_weights} is not an integer in {ROWS_PLACEHOLDER}. Frequency weights "
                "count rows; use weights= otherwise.",
                np.floor(counts) < counts,
            )
            reader.add_error(
                f"{self.frequency_weights} is too large a count in {ROWS_PLACEHOLDER}. Correct it.",
                counts > MAX_FREQUENCY_WEIGHT,
            )
        y = reader.read_response(self.response, self.family)
        if self.trials:
            y = y / weights[self.trials]
            prior_weights = (
                weights[self.trials] if prior_weights is None else weights[self.trials] * prior_weights
            )
        has_zero_weight = reader.find_zero_weight_rows(y, weights, exposures)
        reader.check_response(self.response, y, self.family, self.trials, has_zero_weight)
        return Response(y, prior_weights, counts), has_zero_weight


class _BatchReader:
    """Evaluates expressions on a batch, and accumulates their ranges and the errors in their rows."""

    def __init__(self, batch: ColumnBatch, column_types: dict[str, ColumnType]) -> None:
        self.batch = batch
        self.column_types = column_types
        self.errors = NO_ROW_ERRORS
        self.row_warnings = NO_ROW_ERRORS
        self.ranges: dict[str, tuple[float, float]] = {}

    def evaluate_node(self, node: Node) -> Column:
        return evaluate_expression(resolve_comparisons(node, self.column_types), self.batch)

    def add_error(self, message: str, mask: BoolArray) -> None:
        self.errors += self.batch.find_row_errors(message, mask)

    def compute_range(self, key: str, values: FloatArray) -> tuple[float, float]:
        """Return the cached minimum and maximum, which also show cheaply whether all values are finite."""
        if key not in self.ranges:
            self.ranges[key] = (
                (float(values.min()), float(values.max())) if len(values) else (np.inf, -np.inf)
            )
        return self.ranges[key]

    def compute_minimum(self, name: str, values: FloatArray) -> float:
        return self.compute_range(unparse(Name(name)), values)[0]

    def may_be_missing(self, name: str) -> bool:
        """Return False if a column has no missing values, without building a mask."""
        column = self.batch.columns[name]
        if isinstance(column, DictionaryColumn):
            return None in column.values.tolist()
        return column.dtype.kind == "f" and np.isnan(self.compute_minimum(name, column))

    def report_non_finite(self, node: Node, mask: BoolArray) -> None:
        """Add errors for the rows in `mask`, except those already reported for a missing value."""
        for name in list_column_names(node):
            mask = mask & ~is_missing(self.batch.columns[name])
        if not mask.any():
            return
        for call in walk_nodes(resolve_comparisons(node, self.column_types)):
            if parsed := parse_conversion(call):
                conversion, operand = parsed
                is_invalid = mask & is_missing(evaluate_expression(call, self.batch))
                self.add_error(
                    f"{unparse(node)} needs {unparse(operand)} to be {conversion.describe_domain()}, but it "
                    f"is not in {ROWS_PLACEHOLDER}. Correct or remove them.",
                    is_invalid,
                )
                mask = mask & ~is_invalid
        cause = "is infinite" if isinstance(node, Name) else "is infinite or undefined"
        self.add_error(f"{unparse(node)} {cause} in {ROWS_PLACEHOLDER}. Correct, cap or remove them.", mask)

    def report_invalid_numbers(
        self, node: Node, values: FloatArray, is_used: BoolArray | bool = True
    ) -> None:
        self.report_non_finite(node, ~np.isfinite(values) & is_used)
        self.add_error(
            f"{unparse(node)} is beyond 1e150, too large to compute with, in {ROWS_PLACEHOLDER}. Rescale it.",
            np.isfinite(values) & (np.abs(values) >= MAX_MAGNITUDE),
        )

    def read_finite(self, node: Node, column: Column | None = None) -> FloatArray:
        key = unparse(node)
        values = require_numbers(key, self.evaluate_node(node) if column is None else column, self.batch)
        low, high = self.compute_range(key, values)
        if not (low > -MAX_MAGNITUDE and high < MAX_MAGNITUDE):
            self.report_invalid_numbers(node, values)
        return values

    def read_non_negative_column(self, name: str) -> FloatArray:
        """Read an exposure or a weight, which must be finite and not negative."""
        values = self.read_finite(Name(name))
        if not self.compute_minimum(name, values) >= 0:
            self.add_error(f"{name} is negative in {ROWS_PLACEHOLDER}. Correct or remove them.", values < 0)
        return values

    def read_input(self, key: str, item: Input) -> Column:
        column = self.evaluate_node(item.node)
        if isinstance(column, DictionaryColumn) and not item.must_be_numeric:
            if len(column.values) > MAX_DISTINCT_LABELS:
                raise DataError(
                    f"{key} has {len(column.values):,} distinct values; the limit is "
                    f"{MAX_DISTINCT_LABELS:,}. If it identifies policies, remove it from the formula."
                )
            if column.kind == "boolean":  # A comparison with log(-1) is undefined, not missing.
                self.report_non_finite(item.node, column.codes == MISSING_BOOLEAN_CODE)
            return column
        values = self.read_finite(item.node, column)
        if not item.max_distinct:
            return values
        if not item.must_be_numeric and max(map(abs, self.ranges[key])) >= MAX_EXACT_INTEGER:
            self.add_error(
                f"{key} has more digits than a number can hold exactly in {ROWS_PLACEHOLDER}. To be levels, "
                "make it text.",
                np.isfinite(values) & (np.abs(values) >= MAX_EXACT_INTEGER),
            )
        encoded = factorize_values(values, item.max_distinct)
        return values if encoded is None else DictionaryColumn(*encoded, "number")

    def read_response(self, node: Node, family: Family) -> FloatArray:
        name = unparse(node)
        column = self.evaluate_node(node)
        if family.takes_trials and isinstance(column, DictionaryColumn) and convert_to_floats(column) is None:
            label = max(filter(None, column.values[np.unique(column.codes)]), default=1)
            raise DataError(f'{name} holds text. Say which value is the event, as in I({name} == "{label}").')
        return require_numbers(name, column, self.batch)

    def find_zero_weight_rows(
        self, y: FloatArray, weights: dict[str, FloatArray], exposures: dict[str, FloatArray]
    ) -> BoolArray | None:
        """Return which rows have zero weight or exposure, or None. Such rows must have no claims."""
        message = f"is 0 in {ROWS_PLACEHOLDER} that have claims. Correct or remove them."
        has_zero_weight: Any = np.False_
        for name, values in weights.items():
            if not self.compute_minimum(name, values) > 0:
                is_zero = values == 0
                self.add_error(f"{name} {message}", is_zero & np.isinf(y))  # Successes in no trials.
                has_zero_weight = has_zero_weight | is_zero
        for name, values in exposures.items():
            if not self.compute_minimum(name, values) > 0:
                is_zero = (values == 0) & ~has_zero_weight
                self.add_error(f"{name} {message}", is_zero & (y != 0))
                note = f"{name} is 0 in {ROWS_PLACEHOLDER} with no claims. They add nothing to the fit."
                self.row_warnings += self.batch.find_row_errors(note, is_zero)
                has_zero_weight = has_zero_weight | is_zero
        return has_zero_weight if has_zero_weight.any() else None

    def check_response(
        self, node: Node, y: FloatArray, family: Family, trials: str | None, has_zero_weight: BoolArray | None
    ) -> None:
        """Add errors for the rows with weight whose response is outside the family's range."""
        name = unparse(node)
        is_used = True if has_zero_weight is None else ~has_zero_weight
        extremes = np.array(self.compute_range(f"{name} as the response", y))
        if not (np.abs(extremes) < MAX_MAGNITUDE).all():
            self.report_invalid_numbers(node, y, is_used)
        if not np.isfinite(extremes).all() or family.is_out_of_range(extremes).any():
            low, high = family.bounds
            allowed = f"from {low:g} to {trials or format(high, 'g')}"
            if np.isinf(high):
                allowed = f"{'at least' if family.reaches_bounds else 'above'} {low:g}"
            self.add_error(
                f"{name} must be {allowed} for the {family.name} family, but is not in {ROWS_PLACEHOLDER}. "
                f"{family.range_remedy}",
                family.is_out_of_range(y) & np.isfinite(y) & is_used,
            )
