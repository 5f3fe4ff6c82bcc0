"""Pricing rows with a rating plan. It needs only numpy, so a saved tariff starts without compiling."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import TypeVar

import numpy as np
import polars as pl

from ratewright.core.arrays import FloatArray
from ratewright.core.columns import (
    BOOLEAN_LABELS,
    Column,
    ColumnBatch,
    DictionaryColumn,
    format_label,
)
from ratewright.core.errors import DataError
from ratewright.core.phrases import ROWS_PLACEHOLDER, format_list
from ratewright.core.row_errors import MAX_MESSAGES, NO_ROW_ERRORS, RowErrors
from ratewright.execution.datasets import merge_aggregates
from ratewright.execution.threads import ignore_float_errors
from ratewright.formula.syntax import Name
from ratewright.io.open_source import Data, open_data_source
from ratewright.rating.axes import MISSING_LABEL, Axis, Curve, ValuesByAxis, evaluate_axes
from ratewright.rating.plan import RateTable, RatingPlan

MAX_EXPLAINED_ROWS = 10_000
# An error quotes this many distinct values for each table, from this many of its unpriced rows in each chunk.
_QUOTED_VALUE_COUNT = 5
_QUOTED_ROW_COUNT = 1_000

T = TypeVar("T")


@dataclass(frozen=True)
class UnpricedRows:
    """The rows that have no price, and some of their values, by table. They add over chunks."""

    errors: RowErrors = NO_ROW_ERRORS
    example_values: dict[str, list[str]] = field(default_factory=dict)

    def __add__(self, other: "UnpricedRows") -> "UnpricedRows":
        return UnpricedRows(
            self.errors + other.errors, merge_aggregates(self.example_values, other.example_values)
        )

    def raise_errors(
        self, remedy: str = "Correct those rows, or give the tariff a relativity for them."
    ) -> None:
        """Raise a DataError that names each table, its values and its rows, if there are any."""
        messages = {}
        for table, rows in self.errors.occurrences.items():
            values = format_list(list(dict.fromkeys(self.example_values[table]))[:_QUOTED_VALUE_COUNT])
            messages[f"The table {table} has no price for {values}, in {ROWS_PLACEHOLDER}."] = rows
        if messages:
            raise DataError("\n".join([*RowErrors(messages).format_messages()[:MAX_MESSAGES], remedy]))


def compute_rates(plan: RatingPlan, batch: ColumnBatch) -> FloatArray:
    """Return each row's rate, or NaN if it has none."""
    peril_rates = []
    for peril in plan.perils:
        peril_rates.append(np.full(len(batch), peril.base_rate))
        for table in peril.tables:
            peril_rates[-1] *= table.look_up(evaluate_axes(table.axes, batch))
    total = sum(peril_rates[1:], peril_rates[0])
    return total + plan.fee if plan.fee else total


def price_batch(plan: RatingPlan, batch: ColumnBatch) -> tuple[FloatArray, UnpricedRows]:
    """Return each row's rate, and the causes for the rows that have none."""
    rates = compute_rates(plan, batch)
    if not np.isnan(rates.sum()):
        return rates, UnpricedRows()
    return rates, sum((_find_unpriced_rows(table, batch) for table in plan.tables.values()), UnpricedRows())


def _find_unpriced_rows(table: RateTable, batch: ColumnBatch) -> UnpricedRows:
    is_unpriced = np.isnan(table.look_up(evaluate_axes(table.axes, batch)))
    cells = dict.fromkeys(
        _format_row_values(evaluate_axes(table.axes, batch[is_unpriced][:_QUOTED_ROW_COUNT]))
    )
    is_expression = not all(isinstance(axis.input, Name) for axis in table.axes)
    missing = "a blank or a value at which it is undefined" if is_expression else "a blank"
    examples = [missing if cell == (MISSING_LABEL,) else ":".join(map(repr, cell)) for cell in cells]
    curve_limits = "; ".join(filter(None, map(_describe_limits, table.axes)))
    subject = f"{table.name} ({curve_limits})" if curve_limits else table.name
    return UnpricedRows(
        batch.find_row_errors(subject, is_unpriced), {subject: examples[:_QUOTED_VALUE_COUNT]}
    )


def _describe_limits(axis: Axis) -> str:
    """Return the values that a curve is limited to, or an empty string."""
    if not isinstance(axis, Curve):
        return ""
    integers = " a whole number" if axis.integers_only else ""
    interval = f" from {axis.labels[0]} to {axis.labels[-1]}" if axis.beyond == "error" else ""
    return f"{axis.name}{integers}{interval}" if integers or interval else ""


def _format_row_values(values_by_axis: ValuesByAxis) -> Iterable[tuple[str, ...]]:
    """Return each row's value on each axis, as text."""
    rows = zip(*(axis_values.row_values.tolist() for axis_values in values_by_axis.values()), strict=True)
    return (
        tuple(MISSING_LABEL if value is None or value != value else format_label(value) for value in row)
        for row in rows
    )


def _map_batches(
    function: Callable[[RatingPlan, ColumnBatch], T], plan: RatingPlan, data: Data
) -> Iterable[T]:
    if quote := _convert_single_quote(plan, data):
        return [ignore_float_errors(partial(function, plan), quote)]
    batches = open_data_source(data, plan.text_columns).read_batches(list(plan.columns))
    return batches.map(partial(function, plan))


def _convert_single_quote(plan: RatingPlan, data: Data) -> ColumnBatch | None:
    """Return a dict of scalars as a batch, which is cheaper than making a frame, or None for other data."""
    if not isinstance(data, Mapping):
        return None
    columns: dict[str, Column] = {}
    for name, kind in plan.columns.items():
        value = data.get(name)
        if isinstance(value, str) or (value is None and name in data and kind == "text"):
            columns[name] = DictionaryColumn(np.zeros(1, np.intp), np.array([value], object), "text")
        elif isinstance(value, bool):
            columns[name] = DictionaryColumn(np.array([int(value)]), BOOLEAN_LABELS, "boolean")
        elif isinstance(value, int | float) and abs(value) <= 2**53:
            columns[name] = np.array([value], float)
        else:
            return None
    return ColumnBatch(columns, range(1)) if columns else None


def rate_data(plan: RatingPlan, data: Data) -> FloatArray:
    """Return each row's rate, or raise a DataError for the rows that have none."""
    rates, unpriced = zip(*_map_batches(price_batch, plan, data), strict=True)
    reduce(merge_aggregates, unpriced).raise_errors()
    return np.concatenate(rates)


def explain_rates(plan: RatingPlan, data: Data) -> pl.DataFrame:
    """Return, for each row, each base rate, each relativity with the running rate, and any fee and total."""
    steps = [step for batch_steps in _map_batches(_explain_batch, plan, data) for step in batch_steps]
    schema = {"row": int, "table": str, "value": str, "relativity": float, "rate": float}
    return pl.DataFrame(steps, schema, orient="row").sort("row", maintain_order=True)


def _explain_batch(plan: RatingPlan, batch: ColumnBatch) -> list[tuple[object, ...]]:
    if len(batch) and batch.row_indices[-1] >= MAX_EXPLAINED_ROWS:
        raise DataError(f"explain takes at most {MAX_EXPLAINED_ROWS:,} policies. Use rate() for more.")
    total, unpriced = price_batch(plan, batch)
    unpriced.raise_errors()
    rows = (batch.row_index_array + 1).tolist()
    steps: list[tuple[object, ...]] = []
    for peril in plan.perils:
        running_rates = np.full(len(batch), peril.base_rate)
        steps += [(row, plan.format_base_label(peril), None, None, peril.base_rate) for row in rows]
        for table in peril.tables:
            values_by_axis = evaluate_axes(table.axes, batch)
            relativities = table.look_up(values_by_axis)
            cells = map(":".join, _format_row_values(values_by_axis))
            running_rates = running_rates * relativities
            steps += zip(rows, [table.name] * len(rows), cells, relativities, running_rates, strict=True)
    steps += [(row, "fee", None, None, plan.fee) for row in rows if plan.fee]
    if plan.fee or len(plan.perils) > 1:
        steps += [(row, "total", None, None, rate) for row, rate in zip(rows, total, strict=True)]
    return steps
