"""Adjustments to relativities and base rates. Each returns a new plan, with an entry added to its log."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np

from ratewright.core.columns import format_label
from ratewright.core.errors import OptionError, emit_warning
from ratewright.core.levels import UNSEEN, parse_label
from ratewright.core.option_checks import check_choice
from ratewright.core.phrases import format_count, format_list, format_suggestion
from ratewright.rating.adjustment_log import CellChange, LogEntry
from ratewright.rating.axes import Axis, Bands, Levels, get_input_columns
from ratewright.rating.plan import RateTable, RatingPlan

# An upper bound above this that no relativity reaches is taken for a premium or a percentage.
MAX_INACTIVE_BOUND = 25
_MAX_LOGGED_TABLES = 50
# A double holds this many decimal digits.
_MAX_DECIMALS = 15
# Two units in the last place, so that a half rounds up even where the nearest float lies just below it.
_HALF_ROUNDING_MARGIN = 4e-16


def check_number(option: str, value: Any, *, allows_zero: bool = False, below: float = math.inf) -> float:
    """Return `value` as a float, or raise OptionError unless it is a positive number under `below`."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and 0 <= value < below and (allows_zero or value)):
        limit = f", and below {below:g}" if below < math.inf else ""
        raise OptionError(
            f"{option} must be a number {'from' if allows_zero else 'above'} 0{limit}, not {value!r}."
        )
    return float(value)


def set_relativities(plan: RatingPlan, name: str, relativities: Mapping[Any, float]) -> RatingPlan:
    """Return the plan with cells of the table `name` set by their keys, and that table fixed."""
    check_choice("table", name, plan.tables)
    if not isinstance(relativities, Mapping):
        raise OptionError(f'Give the relativities of {name} by level, as in {{"{name}": {{"A": 1.1}}}}.')
    table = plan.tables[name]
    labels = table.labels
    label_counts = Counter(labels)
    cell_by_label = {label: cell for cell, label in enumerate(labels) if label_counts[label] == 1}
    values = table.relativities.copy()
    key_by_cell: dict[int, Any] = {}
    for key, value in relativities.items():
        cell = cell_by_label[key] if key in cell_by_label else _find_cell(table, key)
        relativity = check_number(f"The relativity of {name} at {labels[cell]}", value)
        if key_by_cell.setdefault(cell, key) != key and values[cell] != relativity:
            raise OptionError(
                f"{key_by_cell[cell]!r} and {key!r} are both in the cell {labels[cell]} of {name}, but are "
                f"given {values[cell]:g} and {relativity:g}. Give one value, or refit with more bands."
            )
        values[cell] = relativity
    changes = tuple(
        CellChange(labels[cell], table.relativities[cell], values[cell])
        for cell in key_by_cell
        if values[cell] != table.relativities[cell]
    )
    entry = LogEntry(f"Set {name}" if changes else f"Set {name}: held as it is", name, changes)
    return plan.with_tables({name: replace(table, relativities=values, is_fixed=True)}).with_log_entries(
        entry
    )


def _find_cell(table: RateTable, key: Any) -> int:
    """Return the index of the cell that `key` names, by a level, band, number or point for each axis."""
    keys = key if isinstance(key, tuple) else (key,)
    indices = [_find_axis_index(axis, item) for axis, item in zip(table.axes, keys, strict=False)]
    if len(keys) != len(table.axes) or UNSEEN in indices:
        labels = table.labels
        hint = format_suggestion(":".join(map(str, keys)), labels)
        raise OptionError(f"The table {table.name} has no cell {key!r}.{hint} It has {format_list(labels)}.")
    return int(np.ravel_multi_index(indices, table.shape))


def _find_axis_index(axis: Axis, key: Any) -> int:
    label = None if key is None else format_label(key)
    if label in axis.labels:
        return axis.labels.index(label)
    if isinstance(axis, Levels):
        return int(
            axis.locate_values(np.array([label], object), "text" if isinstance(key, str) else "number")[0][0]
        )
    if isinstance(axis, Bands) and isinstance(number := parse_label(str(key)), Decimal):
        return int(axis.locate_values(np.array([float(number)]), "number")[0][0])
    return UNSEEN


def set_base_rates(plan: RatingPlan, base_rate: float | Mapping[str, float]) -> RatingPlan:
    """Return the plan with the base rate of its only peril, or of each named peril, replaced."""
    if not isinstance(base_rate, Mapping) and len(plan.perils) > 1:
        raise OptionError("This tariff has several perils. Give base_rate as a dict by peril.")
    base_rates = base_rate if isinstance(base_rate, Mapping) else {plan.perils[0].name: base_rate}
    perils = {peril.name: peril for peril in plan.perils}
    for name, value in base_rates.items():
        check_choice("peril", name, perils)
        old = perils[name]
        perils[name] = old.with_base_rate(check_number("base_rate", value))
        plan = plan.with_log_entries(
            f"Set {plan.format_base_label(old)} from {old.base_rate:.6g} to {value:.6g}"
        )
    return replace(plan, perils=tuple(perils.values()))


def _select_tables(plan: RatingPlan, tables: str | Sequence[str] | None) -> list[RateTable]:
    if tables is None:
        return list(plan.tables.values())
    names = [tables] if isinstance(tables, str) else list(tables)
    for name in names:
        check_choice("table", name, plan.tables)
    return [plan.tables[name] for name in names]


def cap_relativities(
    plan: RatingPlan, low: float | None, high: float | None, tables: str | Sequence[str] | None
) -> RatingPlan:
    """Return the plan with the relativities of `tables`, or of all tables, clipped to the bounds."""
    lower_bound = 0.0 if low is None else check_number("low", low, allows_zero=True)
    upper_bound = math.inf if high is None else check_number("high", high)
    if lower_bound > upper_bound or (low is None and high is None):
        raise OptionError("Give low, high or both, with low no more than high.")
    changed = {}
    descriptions = []
    selected = _select_tables(plan, tables)
    _check_bounds(selected, lower_bound, upper_bound)
    for table in selected:
        if count := np.count_nonzero((table.relativities < lower_bound) | (table.relativities > upper_bound)):
            changed[table.name] = replace(
                table, relativities=table.relativities.clip(lower_bound, upper_bound), is_fixed=True
            )
            descriptions.append(f"{format_count(int(count), 'cell')} of {table.name}")
    for peril in plan.perils:
        for capped, other in product((item for item in peril.tables if item.name in changed), peril.tables):
            if capped is not other and get_input_columns(capped.axes) == get_input_columns(other.axes):
                emit_warning(
                    f"{other.name} multiplies the capped {capped.name}, so together they may pass the cap."
                )
    changes = format_list(descriptions, _MAX_LOGGED_TABLES) or "no change"
    return plan.with_tables(changed).with_log_entries(
        f"Capped to [{lower_bound:g}, {upper_bound:g}]: {changes}"
    )


def _check_bounds(tables: Sequence[RateTable], low: float, high: float) -> None:
    """Refuse bounds that are amounts of money or percentages, and not relativities."""
    hint = "cap() bounds relativities, such as low=0.8 or high=1.5, and not premiums or changes in them."
    for table in tables:
        lowest = float(np.nanmin(table.relativities))
        highest = float(np.nanmax(table.relativities))
        if low > max(highest, 1) or high < min(lowest, 1):
            bound = f"low={low:g} is above" if low > highest else f"high={high:g} is below"
            raise OptionError(
                f"{bound} every relativity of {table.name} ({lowest:.4g} to {highest:.4g}). {hint}"
            )
    if MAX_INACTIVE_BOUND < high < math.inf and all(
        np.nanmax(table.relativities) <= high for table in tables
    ):
        raise OptionError(f"high={high:g} is far above every relativity. {hint}")


def round_relativities(plan: RatingPlan, decimals: int, tables: str | Sequence[str] | None) -> RatingPlan:
    """Return the plan with the relativities of `tables`, or of all tables, rounded with halves up."""
    if not (isinstance(decimals, (int, Integral)) and 0 <= decimals <= _MAX_DECIMALS):
        raise OptionError(f"decimals must be a whole number from 0 to {_MAX_DECIMALS}, not {decimals!r}.")
    changed = {}
    for table in _select_tables(plan, tables):
        values = (
            np.floor(table.relativities * 10.0**decimals * (1 + _HALF_ROUNDING_MARGIN) + 0.5) / 10.0**decimals
        )
        if (values == 0).any():
            raise OptionError(
                f"A relativity of {table.name} would round to zero. Keep more decimals, or cap it."
            )
        changed[table.name] = replace(table, relativities=values)
    subject = "all tables" if tables is None else format_list(list(changed), _MAX_LOGGED_TABLES)
    return plan.with_tables(changed).with_log_entries(
        f"Rounded {subject} to {format_count(decimals, 'decimal')}"
    )
