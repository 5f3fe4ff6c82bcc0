"""A tariff's relativities beside those of the current tariff, on one base."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from ratewright.core.arrays import FloatArray
from ratewright.rating.axes import Axis, AxisValues, Levels, ValuesByAxis, enumerate_cells
from ratewright.rating.plan import Peril, RateTable, RatingPlan
from ratewright.tariff.components import list_subsets

# Log relativities that agree to this many decimals are tied as the reference cell.
_DISTANCE_DECIMALS = 9
# Above any log relativity, so that a cell that the other tariff cannot price is the last choice.
_UNPRICED_DISTANCE = 1e3


def tabulate_relativities(plan: RatingPlan, current: RatingPlan | None) -> pl.DataFrame:
    """Return `table, level, exposure, current, indicated, selected` for each base rate and cell."""
    current_perils = {current.format_base_label(peril): peril for peril in current.perils} if current else {}
    rows: list[tuple[Any, ...]] = []
    for peril in plan.perils:
        label = plan.format_base_label(peril)
        base_rate, rebased = (
            rebase_peril(current_perils[label], peril) if label in current_perils else (None, {})
        )
        rows.append((label, None, None, base_rate, peril.indicated_base_rate, peril.base_rate))
        for table in peril.tables:
            current_values = rebased.get(table.name, np.full(len(table.relativities), np.nan))
            columns = table.labels, table.exposure, current_values, table.indicated, table.relativities
            rows += ((table.name, *row) for row in zip(*columns, strict=True))
    number_columns = ["exposure", "current", "indicated", "selected"]
    schema = {"table": str, "level": str} | dict.fromkeys(number_columns, float)
    frame = pl.DataFrame(rows, schema, orient="row").fill_nan(None)
    return frame if current else frame.drop("current")


@np.errstate(all="ignore")
def rebase_peril(current: Peril, selected: Peril) -> tuple[float, dict[str, FloatArray]]:
    """Express the `current` prices as a base rate and values in the cells of the `selected` tables.

    The ratio of the two prices is split into main effects and interactions around a reference policy (an
    anchored ANOVA decomposition), and each part multiplies the selected table that holds its variables. Equal
    prices therefore give equal tables, whatever their bases. A table with no current part is absent.
    """
    axes = {axis.name: axis for table in selected.tables for axis in table.axes}
    reference = _choose_reference(selected.tables, current.tables, {})
    shared = {name: value for name, value in reference.items() if _is_shared(axes[name], current)}
    current_reference = _choose_reference(current.tables, (), shared)
    base_rate = current.base_rate
    log_ratios = {table.name: np.zeros(len(table.relativities)) for table in selected.tables}
    compared_names = set()
    for sign, peril, anchor in [(1, current, current_reference), (-1, selected, reference)]:
        for table in peril.tables:
            base_rate *= float(table.look_up(anchor)[0]) ** sign
            names = tuple(axis.name for axis in table.axes if sign < 0 or axis.name in shared)
            for (target, moved), multiple in _assign_margins(names, selected.tables).items():
                cells = enumerate_cells(target.axes)
                values = table.look_up(
                    _broadcast_reference(anchor, table, target) | {name: cells[name] for name in moved}
                )
                log_ratios[target.name] += sign * multiple * np.log(values)
                if sign > 0:
                    compared_names.add(target.name)
    tables = (table for table in selected.tables if table.name in compared_names)
    return base_rate, {table.name: table.relativities * np.exp(log_ratios[table.name]) for table in tables}


def _is_shared(axis: Axis, current: Peril) -> bool:
    """Return whether the current tariff has an axis of this name, and can read this one's values on it."""
    matching_axes = [other for table in current.tables for other in table.axes if other.name == axis.name]
    return bool(matching_axes) and all(
        other.input == axis.input and (isinstance(other, Levels) or axis.kind == "number")
        for other in matching_axes
    )


def _choose_reference(
    tables: Sequence[RateTable], others: Sequence[RateTable], fixed: ValuesByAxis
) -> dict[str, AxisValues]:
    """Return a value for each axis: the cell nearest to 1, then with most exposure, that `others` price."""
    reference = dict(fixed)
    for table in sorted(tables, key=lambda table: len(table.axes)):
        if all(axis.name in reference for axis in table.axes):
            continue
        distance = np.abs(np.log(table.relativities)).round(_DISTANCE_DECIMALS)
        for other in others:
            if [axis.name for axis in other.axes] == [axis.name for axis in table.axes]:
                distance = distance + _UNPRICED_DISTANCE * np.isnan(table.evaluate_on_cells(other))
        cell = np.lexsort([-np.nan_to_num(table.exposure), distance])[0]
        for axis, index in zip(table.axes, np.unravel_index(cell, table.shape), strict=True):
            reference.setdefault(axis.name, AxisValues(axis.values[[index]], axis.kind))
    return reference


def _assign_margins(
    names: tuple[str, ...], tables: Sequence[RateTable]
) -> Mapping[tuple[RateTable, tuple[str, ...]], int]:
    """Return the inclusion-exclusion multiple of each (table, variables moved from the reference)."""
    smallest_first = sorted(tables, key=lambda table: len(table.axes))
    multiples: Counter[tuple[RateTable, tuple[str, ...]]] = Counter()
    for margin in list_subsets(names)[1:]:
        targets = (table for table in smallest_first if set(margin) <= {axis.name for axis in table.axes})
        if target := next(targets, None):
            for moved in list_subsets(margin):
                multiples[target, moved] += (-1) ** (len(margin) - len(moved))
    return {key: multiple for key, multiple in multiples.items() if multiple}


def _broadcast_reference(
    reference: ValuesByAxis, table: RateTable, target: RateTable
) -> dict[str, AxisValues]:
    """Return the reference values of the axes of `table`, once for each cell of `target`."""
    codes = np.zeros(len(target.relativities), np.intp)
    return {axis.name: replace(reference[axis.name], codes=codes) for axis in table.axes}
