"""The rating plan: the one structure from which a tariff is priced, saved and exported."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import polars as pl

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.core.columns import ColumnKind
from ratewright.core.errors import DataError
from ratewright.core.options import ClaimsWithoutCost
from ratewright.rating.adjustment_log import LogEntry
from ratewright.rating.axes import (
    MAX_MAGNITUDE,
    MISSING_LABEL,
    Axis,
    AxisValues,
    Curve,
    Levels,
    ValuesByAxis,
    enumerate_cells,
    get_input_columns,
)

MAX_CELLS = 250_000
MAX_TABLES = 2_000
MAX_AXES = 8
# The columns of a table that follow its axes, whose names an axis must not repeat.
VALUE_COLUMNS = ("exposure", "indicated", "relativity")


@dataclass(frozen=True, eq=False)
class RateTable:
    """A relativity for each cell of some axes, with the last axis varying fastest.

    Attributes
    ----------
    relativities, indicated : array
        The selected values, and those that the models gave. NaN is a cell with no price.
    exposure, policy_counts : array
        The portfolio's exposure and policies in each cell. Version 1 files have no policy counts.
    is_fixed : bool
        Whether the user has set the table, so that a refit keeps it.
    """

    name: str
    axes: tuple[Axis, ...]
    relativities: FloatArray
    indicated: FloatArray
    exposure: FloatArray
    is_fixed: bool = False
    policy_counts: FloatArray | None = None

    def __post_init__(self) -> None:
        if problem := self._find_invalid_part():
            raise DataError(f"The table {self.name} {problem}.")

    def _find_invalid_part(self) -> str | None:
        cell_count = math.prod(self.shape)
        if not 0 < len(self.axes) <= MAX_AXES or not 0 < cell_count <= MAX_CELLS:
            return f"must have 1 to {MAX_AXES} axes and 1 to {MAX_CELLS:,} cells. Merge levels or bands"
        names = [*(axis.name for axis in self.axes), *VALUE_COLUMNS]
        if len(set(names)) < len(names):
            return "has two columns of one name. Rename any variable called exposure, indicated or relativity"
        if invalid_axes := [axis.name for axis in self.axes if not axis.is_valid]:
            return f"needs distinct levels, increasing edges, or two or more points, for {invalid_axes[0]}"
        columns = [self.relativities, self.indicated, self.exposure, self.policy_counts]
        if any(values is not None and values.shape != (cell_count,) for values in columns):
            return "does not have one value for each cell. Save it again"
        for values in (self.relativities, self.indicated):
            if (is_invalid := (values <= 0) | (values >= MAX_MAGNITUDE)).any():
                index = int(np.argmax(is_invalid))
                return (
                    f"has {values[index]:g} at {self.labels[index]}. Make each relativity a positive number"
                )
        has_no_price = np.isnan(self.relativities).reshape(self.shape)
        if not has_no_price.any():
            return None
        curve_dimensions = tuple(index for index, axis in enumerate(self.axes) if isinstance(axis, Curve))
        if (
            has_no_price.any(curve_dimensions) != has_no_price.all(curve_dimensions)
        ).any() or has_no_price.all():
            return "is empty, or has a curve with a gap. Give a relativity at every point"
        return None

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """The number of cells along each axis."""
        return tuple(len(axis.labels) for axis in self.axes)

    @property
    def labels(self) -> list[str]:
        """Each cell's labels, joined with colons."""
        by_axis = [[MISSING_LABEL if label is None else label for label in axis.labels] for axis in self.axes]
        return list(map(":".join, product(*by_axis)))

    @cached_property
    def _padded_values(self) -> list[FloatArray]:
        """The selected and indicated values, with a NaN cell first on each axis for unseen values."""
        return [
            np.pad(value.reshape(self.shape), (1, 0), constant_values=np.nan).ravel()
            for value in (self.relativities, self.indicated)
        ]

    def look_up(self, values_by_axis: ValuesByAxis, indicated: bool = False) -> FloatArray:
        """Return each row's relativity, or NaN if it has none."""
        name = self.axes[0].name
        if len(self.axes) == 1 and (axis_values := values_by_axis[name]).codes is not None:
            return axis_values.expand_to_rows(
                self.look_up({name: AxisValues(axis_values.values, axis_values.kind)}, indicated)
            )
        values = self._padded_values[indicated]
        parts = [
            values[cells] if weights is None else values[cells] * weights
            for cells, weights in self._find_corners(values_by_axis)
        ]
        return sum(parts[1:], parts[0])

    @np.errstate(all="ignore")
    def evaluate_on_cells(self, other: "RateTable | None", indicated: bool = False) -> FloatArray:
        """Return the relativities of `other` at this table's cells, or NaN if it needs other inputs."""
        values_by_input = dict(
            zip((axis.input for axis in self.axes), enumerate_cells(self.axes).values(), strict=True)
        )
        cells = {
            axis.name: values_by_input[axis.input]
            for axis in (other.axes if other else ())
            if axis.input in values_by_input
            and (isinstance(axis, Levels) or values_by_input[axis.input].kind == "number")
        }
        if other is None or len(cells) < len(other.axes):
            return np.full(len(self.relativities), np.nan)
        return other.look_up(cells, indicated)

    def sum_by_cell(self, values_by_axis: ValuesByAxis, row_weights: FloatArray) -> FloatArray:
        """Return `row_weights` summed by cell. A row between a curve's points is split between them."""
        shape = [count + 1 for count in self.shape]
        total = np.zeros(math.prod(shape))
        for cells, weights in self._find_corners(values_by_axis):
            total += np.bincount(
                cells, np.nan_to_num(row_weights if weights is None else row_weights * weights), len(total)
            )
        return total.reshape(shape)[(slice(1, None),) * len(shape)].ravel()

    def _find_corners(self, values_by_axis: ValuesByAxis) -> list[tuple[IntArray, FloatArray | None]]:
        """Return the padded cells and the weights of a multilinear interpolation. None is a weight of 1."""
        lower_cells: Any = None
        curve_steps = []
        stride = 1
        for axis, cell_count in zip(self.axes[::-1], self.shape[::-1], strict=True):
            axis_values = values_by_axis[axis.name]
            cells, fractions = axis.locate_values(axis_values.values, axis_values.kind)
            offsets = axis_values.expand_to_rows((cells + 1) * stride)
            lower_cells = offsets if lower_cells is None else lower_cells + offsets
            if fractions is not None:
                curve_steps.append((stride, axis_values.expand_to_rows(fractions)))
            stride *= cell_count + 1
        corners: list[tuple[IntArray, FloatArray | None]] = [(lower_cells, None)]
        for stride, fractions in curve_steps:
            corners = [
                (cells + step, factor if weights is None else weights * factor)
                for cells, weights in corners
                for step, factor in ((0, 1 - fractions), (stride, fractions))
            ]
        return corners

    def to_frame(self) -> pl.DataFrame:
        """Return one row for each cell. A level or band is text or null, and a curve's point is a number."""
        grid = np.indices(self.shape).reshape(len(self.axes), -1)
        keys = [
            pl.Series(axis.values if isinstance(axis, Curve) else axis.labels).gather(index).alias(axis.name)
            for axis, index in zip(self.axes, grid, strict=True)
        ]
        values = {"exposure": self.exposure, "indicated": self.indicated, "relativity": self.relativities}
        return pl.DataFrame(
            [*keys, *(pl.Series(name, column.copy(), nan_to_null=True) for name, column in values.items())]
        )


@dataclass(frozen=True)
class Reconciliation:
    """A peril against the experience that its models were fitted on. NaN is unknown.

    Attributes
    ----------
    tariff_total, actual_total : float
        The sum of exposure times the indicated rate, and the actual claims or cost before any cap.
    claim_count, costed_claim_count : float
        The claims in the frequency and in the severity, where they differ.
    claims_without_cost : {"nil", "average"} or None
        How the user chose to price that difference.
    costed_share : float
        The factor that this choice put into the indicated base rate.
    excess_loading : float
        Uncapped over capped amounts, where a response has `clip()`.
    bias : str or None
        The reason why the indicated rates, so loaded, do not estimate all losses.
    amount_expression : str or None
        The formula for a row's actual amount, with which a portfolio's losses are compared with the rates.
    max_amount : float
        A round number above the largest amount that the models were fitted on.
    """

    tariff_total: float = math.nan
    actual_total: float = math.nan
    claim_count: float = math.nan
    costed_claim_count: float = math.nan
    claims_without_cost: ClaimsWithoutCost | None = None
    costed_share: float = 1.0
    excess_loading: float = 1.0
    bias: str | None = None
    amount_expression: str | None = None
    max_amount: float = math.inf

    def describe(self) -> dict[str, str]:
        """Return a sentence for each figure that is known, by its label."""
        notes = {}
        if self.tariff_total > 0 and self.actual_total > 0:
            notes["total"] = (
                f"{self.tariff_total:,.2f} on the fitted rows before adjustments, against an actual "
                f"{self.actual_total:,.2f} ({self.tariff_total / self.actual_total:.1%})"
            )
        if self.claims_without_cost and not math.isnan(self.claim_count + self.costed_claim_count):
            treatment = (
                "the others cost nothing" if self.claims_without_cost == "nil" else "all cost the average"
            )
            notes["claims"] = (
                f"{self.claim_count:,.0f} in the frequency and {self.costed_claim_count:,.0f} in the "
                f"severity; {treatment}"
            )
        if abs(self.excess_loading - 1) > 0:
            notes["excess"] = (
                f"uncapped amounts are {self.excess_loading:.4f} times the capped; rebalance() adds that"
            )
        return notes


@dataclass(frozen=True, eq=False)
class Peril:
    """A base rate times tables. `loading` is the factor by which the user has scaled the base rate."""

    name: str
    base_rate: float
    indicated_base_rate: float
    tables: tuple[RateTable, ...]
    models: tuple[str, ...] = ()
    loading: float = 1.0
    reconciliation: Reconciliation = Reconciliation()

    def __post_init__(self) -> None:
        if not all(
            0 < value < MAX_MAGNITUDE for value in (self.base_rate, self.indicated_base_rate, self.loading)
        ):
            raise DataError(f"A base rate must be a positive number, not {self.base_rate:g}.")

    def with_base_rate(self, base_rate: float) -> "Peril":
        """Return a copy with `base_rate`, and with `loading` scaled by the same factor."""
        return replace(self, base_rate=base_rate, loading=self.loading * base_rate / self.base_rate)


@dataclass(frozen=True, eq=False)
class RatingPlan:
    """A tariff as plain data. The rate per unit of exposure is the sum of the perils, plus `fee`.

    Attributes
    ----------
    columns : dict of str to str
        The kind of each column that pricing reads.
    exposure, frequency_weights : str or None
        The columns that weighted the models' rows.
    worst_error : float
        The largest relative difference between the indicated rates and the models over `rows_checked` rows,
        or along the curves if there were no rows.
    has_margin : bool
        Whether the curves extend past the data.
    has_workbook_edits : bool
        Whether any adjustment was made in a workbook.
    """

    perils: tuple[Peril, ...]
    columns: dict[str, ColumnKind]
    exposure: str | None = None
    fee: float = 0.0
    tolerance: float = 0.0
    worst_error: float = 0.0
    rows_checked: int = 0
    log: tuple[LogEntry, ...] = ()
    frequency_weights: str | None = None
    has_margin: bool = False
    has_workbook_edits: bool = False

    def __post_init__(self) -> None:
        table_count = sum(len(peril.tables) for peril in self.perils)
        if not 0 < len({peril.name for peril in self.perils}) == len(self.perils) <= MAX_TABLES:
            raise DataError(f"A tariff needs 1 to {MAX_TABLES:,} perils, each with a name of its own.")
        if not len(self.tables) == table_count <= MAX_TABLES:
            raise DataError(f"A tariff has at most {MAX_TABLES:,} tables, each with a name of its own.")
        if not 0 <= self.fee < MAX_MAGNITUDE:
            raise DataError(f"The fee must be a number, 0 or more, not {self.fee:g}.")
        if get_input_columns(self.list_axes()) != set(self.columns):
            raise DataError("The tariff's list of columns is not that of its tables. Save it again.")

    @cached_property
    def tables(self) -> dict[str, RateTable]:
        """The tables of all perils, by name."""
        return {table.name: table for peril in self.perils for table in peril.tables}

    def list_axes(self) -> Iterator[Axis]:
        """Return the axes of all tables."""
        return (axis for table in self.tables.values() for axis in table.axes)

    @property
    def text_columns(self) -> list[str]:
        """The columns that hold text."""
        return [name for name, kind in self.columns.items() if kind == "text"]

    @property
    def adjustments(self) -> tuple[str, ...]:
        """The text of each log entry."""
        return tuple(entry.format_text() for entry in self.log)

    def with_tables(self, tables: Mapping[str, RateTable]) -> "RatingPlan":
        """Return a copy in which `tables` replace those of the same names."""
        perils = (
            replace(peril, tables=tuple(tables.get(table.name, table) for table in peril.tables))
            for peril in self.perils
        )
        return replace(self, perils=tuple(perils))

    def with_log_entries(self, *entries: str | LogEntry) -> "RatingPlan":
        """Return a copy with `entries` appended to the log."""
        added = (LogEntry(entry) if isinstance(entry, str) else entry for entry in entries)
        return replace(self, log=(*self.log, *added))

    def format_base_label(self, peril: Peril) -> str:
        """Return the label of the peril's base rate, which names the peril if there are several."""
        return f"{peril.name}/base rate" if len(self.perils) > 1 else "base rate"

    def describe_plan(self) -> dict[str, str]:
        """Return the labelled notes that every export includes."""
        extrapolation_rules = {axis.beyond for axis in self.list_axes() if isinstance(axis, Curve)}
        models = [model for peril in self.perils for model in peril.models]
        scope = f"over {self.rows_checked:,} rows" if self.rows_checked else "along the curves"
        notes = {"Rate": f"per unit of {self.exposure or 'exposure'}"}
        notes |= {f"Model {number}": model for number, model in enumerate(models, 1)}
        if models:
            notes["Worst error"] = (
                f"{self.worst_error:.3%} {scope}, before adjustments (tolerance {100 * self.tolerance:g}%)"
            )
        for peril in self.perils:
            for label, text in peril.reconciliation.describe().items():
                notes[f"{peril.name}/{label}" if len(self.perils) > 1 else label.capitalize()] = text
        if extrapolation_rules:
            beyond = "no price" if "error" in extrapolation_rules else "flat"
            margin = ", which extend a margin past the data" if self.has_margin else ""
            notes["Curves"] = f"straight lines between points{margin}, and {beyond} beyond the first and last"
        return notes | {f"Adjustment {number}": text for number, text in enumerate(self.adjustments, 1)}
