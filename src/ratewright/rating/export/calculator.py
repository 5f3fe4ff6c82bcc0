"""The calculator sheet: a column of live formulas for each policy.

A relativity is the sum over its table's rows of the row's weight for the policy times its value. That
does not depend on the order of the rows, so a table can be sorted or given new ones.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import numpy as np
from xlsxwriter.utility import xl_col_to_name

from ratewright.core.columns import ColumnBatch, DictionaryColumn
from ratewright.core.errors import DataError
from ratewright.core.phrases import format_shortest_number
from ratewright.formula.conversions import parse_conversion
from ratewright.formula.dates import count_microseconds
from ratewright.formula.syntax import COMPARISONS, Constant, Name, list_column_names, walk_nodes
from ratewright.io.data_source import DataSource
from ratewright.io.open_source import open_data_source
from ratewright.rating.axes import MISSING_LABEL, Axis, Bands, Curve, evaluate_axes, find_missing_rows
from ratewright.rating.export.expressions import ExpressionEmitter, TimeType
from ratewright.rating.export.workbook_layout import (
    HEADER_ROW,
    SUMMARY,
    assign_sheet_names,
    list_axis_headers,
    list_table_headers,
)
from ratewright.rating.plan import RateTable, RatingPlan
from ratewright.rating.pricing import compute_rates

MAX_QUOTES = 1_000
# Formulas read this far below a table, so that rows added there count.
SPARE_ROWS = 50
# Stands for the policy's own column in a formula. No name or level that a sheet can hold contains it.
POLICY_COLUMN = "\uffff"
# The number of the first row under a sheet's header.
_FIRST_ROW = HEADER_ROW + 2

_TEMPLATES = {operator: f"({{0}}{operator}{{1}})" for operator in "+-*/^"} | {
    **{
        operator: f"IF({{0}}{operator}{{1}},1,0)".replace("==", "=").replace("!=", "<>")
        for operator in COMPARISONS
    },
    "same": "IF(EXACT({0},{1}),1,0)",
    "if": "IF({0},{1},{2})",
    "log": "LN({0})",
    **{name: name.upper() + "({0})" for name in ("exp", "sqrt", "abs")},
    **{name: name.upper() + "({0},{1})" for name in ("min", "max")},
}
# Parts of a cell {0} that holds a date's serial number or ISO 8601 text. Times are in milliseconds.
_PARSED_DATE = "DATE(VALUE(LEFT({0},4)),VALUE(MID({0},6,2)),VALUE(MID({0},9,2)))"
_SERIAL_DATE = (
    f"IF(ISNUMBER({{0}}),INT({{0}}),IF(MID({{0}},5,1)&MID({{0}},8,1)&MONTH({_PARSED_DATE})="
    f'"--"&VALUE(MID({{0}},6,2)),{_PARSED_DATE},NA()))'
)
_TIME_OF_DAY = (
    "IF(ISNUMBER({0}),ROUND(MOD({0},1)*86400000,0),IF(LEN({0})=10,0,VALUE(MID({0},12,2))*3600000"
    '+VALUE(MID({0},15,2))*60000+IF(MID({0},17,1)=":",VALUE(MID({0},18,2))*1000,0)'
    '+IF(MID({0},20,1)=".",VALUE(LEFT(MID({0},21,3)&"00",3)),0)))'
)
_OFFSET_INDEX = 'FIND("+",SUBSTITUTE({0},"-","+"),11)'
_OFFSET_DIGITS = f'SUBSTITUTE(MID({{0}},{_OFFSET_INDEX}+1,5),":","")&"00"'
_OFFSET = (
    f'IF(RIGHT({{0}},1)="Z",0,IF(MID({{0}},{_OFFSET_INDEX},1)="-",-60000,60000)'
    f"*(VALUE(LEFT({_OFFSET_DIGITS},2))*60+VALUE(MID({_OFFSET_DIGITS},3,2))))"
)
_MIDNIGHT = f"({_SERIAL_DATE}-DATE(1970,1,1))*86400000"
_TIME_TEMPLATES = {
    "date": f"({_MIDNIGHT})",
    "timestamp": f"({_MIDNIGHT}+{_TIME_OF_DAY})",
    "instant": f"({_MIDNIGHT}+{_TIME_OF_DAY}-{_OFFSET})",
}


@dataclass(frozen=True)
class CalculatorRow:
    """A row of the sheet, with its value for each policy. An input has no formula, but may have `choices`."""

    label: str
    style: str
    formula: str | None = None
    values: Any = ()
    choices: str | None = None


def list_column_ranges(sheet: str, table: RateTable) -> list[str]:
    """Return the cell range under each header of a table's sheet. The relativities come last."""
    last = _FIRST_ROW + len(table.relativities) - 1 + SPARE_ROWS
    return [
        f"'{sheet}'!${name}${_FIRST_ROW}:${name}${last}"
        for name in map(xl_col_to_name, range(len(list_table_headers(table))))
    ]


def build_calculator_rows(plan: RatingPlan, quotes: DataSource | None) -> list[CalculatorRow]:
    """Return the rows under the header: the rate, the inputs, the factors and the workings."""
    batches = (quotes or open_data_source(_build_typical_quote(plan) or {"policy": 1})).read_batches(
        list(plan.columns)
    )
    if not 0 < batches.sum_chunks(len) <= MAX_QUOTES:
        raise DataError(f"The calculator takes 1 to {MAX_QUOTES:,} quotes. Pass a few, and rate() the rest.")
    parts = zip(*batches.map(lambda batch: _build_batch_rows(plan, batch)), strict=True)
    return [
        replace(batch_rows[0], values=[value for row in batch_rows for value in row.values])
        for batch_rows in parts
    ]


def _build_typical_quote(plan: RatingPlan) -> dict[str, Any]:
    """Return a policy that has, in each column, the value of the cell with most exposure."""
    quote = {name: {"number": 1.0, "boolean": True}.get(kind, "?") for name, kind in plan.columns.items()}
    for node in (node for axis in plan.list_axes() for node in walk_nodes(axis.input)):
        if parsed := parse_conversion(node):
            conversion, operand = parsed
            example = "2024-01-01" if conversion.is_temporal else next(iter(conversion.levels), "1")
            quote |= dict.fromkeys(list_column_names(operand), example)
    for table in sorted(plan.tables.values(), key=lambda table: len(table.axes), reverse=True):
        priority = np.nan_to_num(table.exposure) - np.abs(np.log(table.relativities)) * 1e-9
        for axis, cell_index in zip(
            table.axes, np.unravel_index(np.nanargmax(priority), table.shape), strict=True
        ):
            value = axis.values[cell_index]
            if isinstance(axis, Bands) and axis.edges and cell_index == 0:
                value = axis.edges[0] - 1
            if isinstance(axis.input, Name):
                quote[axis.input.name] = value == "TRUE" if axis.kind == "boolean" else value
    return quote


def _build_batch_rows(plan: RatingPlan, batch: ColumnBatch) -> list[CalculatorRow]:
    first_factor_row = _FIRST_ROW + 3 + len(plan.columns)
    first_working_row = first_factor_row + len(plan.tables) + len(plan.perils) + 2
    sheet_names = assign_sheet_names(plan)
    products = []
    factors: list[CalculatorRow] = []
    workings: list[CalculatorRow] = []
    choices: dict[str, str] = {}

    def build_amount_row(label: str, index: int, value: float) -> CalculatorRow:
        return CalculatorRow(label, "money", f"{SUMMARY}!$B${_FIRST_ROW + index}", [value] * len(batch))

    for index, peril in enumerate(plan.perils):
        start = first_factor_row + len(factors)
        factors.append(build_amount_row(plan.format_base_label(peril), index, peril.base_rate))
        for table in peril.tables:
            cells = list_column_ranges(sheet_names[table.name], table)
            weights = []
            keys = iter(cells)
            for axis in table.axes:
                axis_ranges = list(islice(keys, len(list_axis_headers(axis))))
                row_number = first_working_row + len(workings)
                for label, formula, values in _build_working_rows(
                    axis, axis_ranges[0], row_number, _ExcelEmitter(plan.columns), batch
                ):
                    label = label if label == table.name else f"{table.name}: {label}"
                    workings.append(CalculatorRow(label, "working", formula, values))
                weights.append(_emit_row_weights(axis, axis_ranges, row_number))
            relativities = table.look_up(evaluate_axes(table.axes, batch))
            factors.append(
                CalculatorRow(table.name, "relativity", _emit_weighted_sum(weights, cells[-1]), relativities)
            )
            if len(table.axes) == 1 and table.axes[0].kind != "number":
                choices.setdefault(table.axes[0].name, cells[0])
        products.append(
            f"PRODUCT({POLICY_COLUMN}{start}:{POLICY_COLUMN}{first_factor_row + len(factors) - 1})"
        )
    total = "+".join([*products, f"{POLICY_COLUMN}{first_factor_row + len(factors)}"])
    input_rows = []
    for name, kind in plan.columns.items():
        column = batch.columns[name]
        values = column.values[column.codes] if isinstance(column, DictionaryColumn) else column.astype(float)
        style = "number input" if kind == "number" else "text input"
        input_rows.append(CalculatorRow(name, style, None, values, choices.get(name)))
    empty_cells = [None] * len(batch)
    return [
        CalculatorRow("Rate", "result", total, compute_rates(plan, batch)),
        CalculatorRow("Policy", "section", None, empty_cells),
        *input_rows,
        CalculatorRow("Factors", "section", None, empty_cells),
        *factors,
        build_amount_row("fee", len(plan.perils), plan.fee),
        CalculatorRow("Workings", "section", None, empty_cells),
        *workings,
    ]


class _ExcelEmitter(ExpressionEmitter):
    """Emits formulas on the input cells of the policy's own column."""

    language = "Excel"
    templates = _TEMPLATES

    def get_input_cell(self, name: str) -> str:
        """Return the address of the cell that holds the column `name`."""
        return f"{POLICY_COLUMN}{_FIRST_ROW + 2 + list(self.column_kinds).index(name)}"

    def emit_column(self, name: str) -> str:
        cell = self.get_input_cell(name)
        if self.column_kinds[name] == "boolean":
            is_true, is_false = (
                f'OR({cell}="{label}",EXACT({cell},{label}()))' for label in ("TRUE", "FALSE")
            )
            return f"IF({is_true},1,IF({is_false},0,NA()))"
        if self.column_kinds[name] == "number":
            return f"IF(ISNUMBER({cell}),{cell},NA())"
        return f'IF({cell}="",NA(),{cell}&"")'

    def emit_number(self, value: float) -> str:
        return format_shortest_number(value).upper()

    def emit_text(self, value: str) -> str:
        return '"' + value.replace('"', '""') + '"'

    def emit_index(self, name: str, keys: list[float | str]) -> str:
        literals = ",".join(self.emit_expression(Constant(key)) for key in keys)
        ranks = ",".join(str(index + 1) for index in range(len(keys)))
        rank = f"SUMPRODUCT(EXACT({self.emit_column(name)},{{{literals}}})*{{{ranks}}})"
        return f"IF({rank}=0,NA(),{rank}-1)"

    def emit_parsed_number(self, name: str) -> str:
        return 'IF(ISNUMBER({0}),{0},IF({0}="",NA(),_xlfn.NUMBERVALUE({0},".")))'.format(
            self.get_input_cell(name)
        )

    def emit_time(self, time_type: TimeType, operand: str | datetime) -> str:
        if isinstance(operand, str):
            return _TIME_TEMPLATES[time_type].format(self.get_input_cell(operand))
        return self.emit_number(count_microseconds(operand, UTC) / 1000)

    def emit_offset_test(self, name: str) -> str:
        return f"AND(ISTEXT({{0}}),ISNUMBER({_OFFSET}))".format(self.get_input_cell(name))


def _build_working_rows(
    axis: Axis, keys: str, row_number: int, emitter: _ExcelEmitter, batch: ColumnBatch
) -> Iterator[tuple[str, str, Any]]:
    """Yield the label, formula and cached values of the value to look up, which is in `row_number`.

    A curve adds rows for the points on either side, and for the fraction between them.
    """
    value = emitter.emit_expression(axis.input)
    row_values = evaluate_axes([axis], batch)[axis.name].row_values
    if not isinstance(axis, Curve):
        value = f'IF({value}=1,"TRUE","FALSE")' if axis.kind == "boolean" else value
        missing_test = ",".join(
            f'{emitter.get_input_cell(name)}=""' for name in list_column_names(axis.input)
        )
        row_values = np.where(find_missing_rows([axis], batch), MISSING_LABEL, row_values.astype(object))
        yield (
            axis.name,
            f'IF(OR({missing_test}),"{MISSING_LABEL}",{value})' if missing_test else value,
            row_values,
        )
        return
    cells, fraction = axis.locate_values(row_values, "number")
    assert fraction is not None
    below, above = np.where(np.isnan(fraction), np.nan, axis.values[[cells, cells + 1]])
    x, low, high = (f"{POLICY_COLUMN}{row_number + step}" for step in range(3))
    clipped = f"MAX(MIN({keys}),MIN(MAX({keys}),{value}))"
    clipped = clipped if axis.beyond == "flat" else f"IF({clipped}={value},{value},NA())"
    clipped = f"IF({value}-INT({value})=0,{clipped},NA())" if axis.integers_only else clipped
    counts = (f"SUMPRODUCT(ISNUMBER({keys})*({keys}{test}))" for test in (f"<={x}", f"<MAX({keys})"))
    rank = f"MIN({','.join(counts)})"
    yield axis.name, clipped, np.clip(row_values, below, above)
    yield "point below", f"SMALL({keys},{rank})", below
    yield "point above", f"SMALL({keys},{rank}+1)", above
    yield "way between", f"({x}-{low})/({high}-{low})", fraction


def _emit_row_weights(axis: Axis, keys: list[str], row_number: int) -> str:
    """Return the weight of each table row for the policy whose workings start in `row_number`."""
    x, low, high, fraction = (f"{POLICY_COLUMN}{row_number + step}" for step in range(4))
    if isinstance(axis, Curve):
        return f"(({keys[0]}={low})*(1-{fraction})+({keys[0]}={high})*{fraction})"
    if not isinstance(axis, Bands):
        return f"({keys[0]}={x})" if axis.kind == "number" else f"EXACT({keys[0]},{x})"
    start, end = keys
    missing_test = f'(({start}="{MISSING_LABEL}")=({x}="{MISSING_LABEL}"))'
    return f"{missing_test}*(1-ISNUMBER({start})*({start}>{x}))*(1-ISNUMBER({end})*({end}<={x}))"


def _emit_weighted_sum(weights: list[str], values: str) -> str:
    """Return the relativity, which is #N/A unless the weights on positive values sum to 1."""
    weight = "*".join(weights)
    has_price = f"ABS(SUMPRODUCT({weight}*ISNUMBER({values})*({values}>0))-1)<1E-9"
    return f"IF({has_price},SUMPRODUCT({weight}*1,{values}),NA())"
