"""Writing the workbook: a summary, the calculator, a sheet for each table, and a hidden definition."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import xlsxwriter
from xlsxwriter.utility import xl_col_to_name, xl_rowcol_to_cell

from ratewright.core.errors import DataError
from ratewright.io.atomic_writes import PathLike, write_atomically
from ratewright.io.open_source import open_data_source
from ratewright.io.serialization import convert_to_json_types
from ratewright.rating.axes import MISSING_LABEL, Bands, Curve
from ratewright.rating.disclosure import suppress_small_cells
from ratewright.rating.export import calculator
from ratewright.rating.export.calculator import POLICY_COLUMN, CalculatorRow
from ratewright.rating.export.registry import WriterOptions
from ratewright.rating.export.workbook_layout import (
    CALCULATOR,
    DEFINITION,
    HEADER_ROW,
    SUMMARY,
    VALUE_HEADERS,
    assign_sheet_names,
    list_axis_keys,
    list_table_headers,
)
from ratewright.rating.plan import RateTable, RatingPlan
from ratewright.rating.schema import VERSION, encode_plan

_NAVY = "#1F3A5F"
_GREY = "#6B7280"
_EDITABLE = {"bg_color": "#FFF9E5", "font_color": "#0B3FBF", "border": 1, "border_color": "#E5E0CC"}
_HEADER = {"bold": True, "font_color": "white", "bg_color": _NAVY}
_STYLES: dict[str, dict[str, Any]] = {
    "title": {"bold": True, "font_size": 15, "font_color": _NAVY},
    "help": {"italic": True, "font_color": _GREY},
    "header": _HEADER,
    "right header": _HEADER | {"align": "right"},
    "section": {"bold": True, "font_color": _NAVY, "bottom": 1, "bottom_color": _NAVY},
    "text": {"num_format": "@", "valign": "top"},
    "note": {"text_wrap": True, "valign": "top"},
    "link": {"font_color": "#0B3FBF", "underline": 1},
    "key": {"align": "left"},
    "count": {"num_format": "#,##0"},
    "exposure": {"num_format": "#,##0.0"},
    "money": {"num_format": "#,##0.00##"},
    "relativity": {"num_format": "0.0000"},
    "change": {"num_format": "+0.0%;-0.0%;;", "align": "right"},
    "working": {"font_color": _GREY, "align": "right"},
    "working label": {"font_color": _GREY},
    "result": {"bold": True, "font_size": 13, "bg_color": "#E3EDF9", "num_format": "#,##0.00##"},
    "money input": _EDITABLE | {"num_format": "#,##0.00##"},
    "relativity input": _EDITABLE | {"num_format": "0.0000"},
    "number input": _EDITABLE,
    "text input": _EDITABLE | {"num_format": "@", "align": "right"},
}
_LABEL_STYLES = {"section": "section", "result": "result", "working": "working label"}
# Excel allows 32,767 characters in a cell and 8,192 in a formula.
_CELL_CHARACTERS = 30_000
_MAX_FORMULA_LENGTH = 8_000
_A4_PAPER = 9
_SUMMARY_HELP = (
    "Rate = base rate × relativities + fee. Shaded cells can be edited, and read back by ratewright."
)
_CALCULATOR_HELP = "Type a policy in the shaded cells. #N/A means no price. Copy a column to add a policy."


class _Cell(NamedTuple):
    value: Any
    style: str
    formula: str | None = None


@dataclass
class _Sheet:
    """A worksheet that is written row by row, and never interprets text as a formula, number or link."""

    worksheet: Any
    styles: dict[str, Any]
    last_row: int = -1

    def write_header(self, left: Sequence[str], right: Sequence[str]) -> None:
        """Skip a row, and write left-aligned and then right-aligned headers."""
        self.last_row += 1
        self.write_row(
            *(_Cell(name, "header") for name in left), *(_Cell(name, "right header") for name in right)
        )

    def write_row(self, *cells: _Cell) -> None:
        """Write `cells` in the next row."""
        self.last_row += 1
        for column, (value, style, formula) in enumerate(cells):
            address = (self.last_row, column)
            cell_format = self.styles[style]
            is_missing = value is None or not (isinstance(value, str) or math.isfinite(value))
            if formula is not None:
                if len(formula) > _MAX_FORMULA_LENGTH:
                    raise DataError("An expression is too long for Excel. Compute it as a column, and refit.")
                self.worksheet.write_formula(
                    *address, f"={formula}", cell_format, "#N/A" if is_missing else value
                )
            elif is_missing:
                self.worksheet.write_blank(*address, None, cell_format)
            elif not isinstance(value, str):
                self.worksheet.write_number(*address, value, cell_format)
            elif value.startswith("<r>") and value.endswith("</r>"):  # xlsxwriter's own markup.
                self.worksheet.write_rich_string(*address, value[:1], value[1:2], value[2:], cell_format)
            else:
                self.worksheet.write_string(*address, value, cell_format)


def _add_sheet(workbook: Any, styles: dict[str, Any], name: str, title: str, help_text: str) -> _Sheet:
    worksheet = workbook.add_worksheet(name)
    worksheet.hide_gridlines(2)
    worksheet.fit_to_pages(1, 0)
    worksheet.set_paper(_A4_PAPER)
    worksheet.set_footer("&L&A&R&P of &N")
    worksheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})
    sheet = _Sheet(worksheet, styles)
    sheet.write_row(_Cell(title, "title"))
    sheet.write_row(_Cell(help_text, "help"))
    return sheet


def write_workbook(plan: RatingPlan, path: PathLike, options: WriterOptions) -> None:
    """Write the summary, the calculator, a sheet for each table, and the plan as hidden JSON."""
    plan = suppress_small_cells(plan, options.min_cell_policies)
    for axis in plan.list_axes():
        if len(set(list_axis_keys(axis))) < len(axis.labels):
            raise DataError(
                f"{axis.name} has levels that a sheet would show alike, as {MISSING_LABEL}. Rename one, and "
                "refit."
            )
    quotes = None if options.quotes is None else open_data_source(options.quotes, plan.text_columns)
    calculator_rows = calculator.build_calculator_rows(plan, quotes)
    sheet_names = assign_sheet_names(plan)
    with write_atomically(path, [*options.input_paths, *(quotes.paths if quotes else ())]) as temporary_path:
        workbook = xlsxwriter.Workbook(content := BytesIO(), {"in_memory": True})
        styles = {name: workbook.add_format(style) for name, style in _STYLES.items()}
        add_sheet = partial(_add_sheet, workbook, styles)
        _write_summary(add_sheet(SUMMARY, "Tariff", _SUMMARY_HELP), plan, sheet_names)
        _write_calculator(add_sheet(CALCULATOR, "Calculator", _CALCULATOR_HELP), calculator_rows)
        for name, table in plan.tables.items():
            _write_table(add_sheet(sheet_names[name], name, _describe_table(table)), table)
        _write_definition(workbook.add_worksheet(DEFINITION), plan)
        workbook.close()
        # Not getbuffer(): Python 3.12 segfaults when it collects an exported view held by a traceback.
        temporary_path.write_bytes(content.getvalue())


def _write_definition(worksheet: Any, plan: RatingPlan) -> None:
    # Spreadsheets read _xHHHH_ as an escape, and trim the spaces at either end of a cell.
    text = json.dumps({"version": VERSION, "tariff": convert_to_json_types(encode_plan(plan))}).replace(
        "_x", "\\u005fx"
    )
    for row, start in enumerate(range(0, len(text), _CELL_CHARACTERS)):
        worksheet.write_string(row, 0, f"|{text[start : start + _CELL_CHARACTERS]}|")
    worksheet.hide()


def _compute_column_width(texts: Sequence[Any], min_width: int = 12) -> int:
    return min(max(min_width, *(len(str(text)) + 3 for text in texts)), 50)


def _write_summary(sheet: _Sheet, plan: RatingPlan, sheet_names: dict[str, str]) -> None:
    sheet.write_header(["Amount"], ["Selected", "Indicated", "", ""])
    amounts = {
        plan.format_base_label(peril): (peril.base_rate, peril.indicated_base_rate) for peril in plan.perils
    }
    for label, (selected, indicated) in [*amounts.items(), ("fee", (plan.fee, None))]:
        sheet.write_row(_Cell(label, "text"), _Cell(selected, "money input"), _Cell(indicated, "money"))
    sheet.write_header(["Table"], ["Cells", "Lowest", "Highest", ""])
    for name, table in plan.tables.items():
        values = table.relativities
        cells = calculator.list_column_ranges(sheet_names[name], table)[-1]
        sheet.worksheet.write_url(sheet.last_row + 1, 0, f"internal:'{sheet_names[name]}'!A1")
        sheet.write_row(
            _Cell(name, "link"),
            _Cell(int(np.isfinite(values).sum()), "count", f"COUNT({cells})"),
            _Cell(np.nanmin(values), "relativity", f"MIN({cells})"),
            _Cell(np.nanmax(values), "relativity", f"MAX({cells})"),
        )
    sheet.write_header(["Notes"], [""] * 4)
    for label, text in plan.describe_plan().items():
        sheet.worksheet.merge_range(sheet.last_row + 1, 1, sheet.last_row + 1, 4, "", sheet.styles["note"])
        sheet.write_row(_Cell(label, "text"), _Cell(text[:_CELL_CHARACTERS], "note"))
        sheet.worksheet.set_row(sheet.last_row, min(15 * (len(text) // 72 + 1), 400))
    sheet.worksheet.set_column(0, 0, _compute_column_width([*plan.tables, *amounts], 18))
    sheet.worksheet.set_column(1, 3, 14)
    sheet.worksheet.set_column(4, 4, 34)


def _write_calculator(sheet: _Sheet, rows: list[CalculatorRow]) -> None:
    policy_count = len(rows[0].values)
    sheet.write_header([""], [f"Policy {number + 1}" for number in range(policy_count)])
    for row in rows:
        cells = (
            _Cell(
                value,
                row.style,
                row.formula and row.formula.replace(POLICY_COLUMN, xl_col_to_name(column)),
            )
            for column, value in enumerate(row.values, 1)
        )
        sheet.write_row(_Cell(row.label, _LABEL_STYLES.get(row.style, "text")), *cells)
        if row.choices:
            choices = {"validate": "list", "source": f"={row.choices}", "error_type": "warning"}
            sheet.worksheet.data_validation(sheet.last_row, 1, sheet.last_row, policy_count, choices)
    sheet.worksheet.set_column(0, 0, _compute_column_width([row.label for row in rows], 24))
    sheet.worksheet.set_column(1, max(policy_count, 4), 16)
    sheet.worksheet.set_row(HEADER_ROW + 1, 22)
    sheet.worksheet.freeze_panes(HEADER_ROW + 2, 1)


def _describe_table(table: RateTable) -> str:
    notes = ["A band includes its lower end."] if any(isinstance(axis, Bands) for axis in table.axes) else []
    if curve := next((axis for axis in table.axes if isinstance(axis, Curve)), None):
        beyond = "flat" if curve.beyond == "flat" else "no price"
        notes.append(f"Straight lines join the points; {beyond} beyond them.")
    if any(isinstance(axis, Curve) and axis.integers_only for axis in table.axes):
        notes.append("Only whole numbers have a price.")
    return " ".join(notes) or "Any other level has no price."


def _write_table(sheet: _Sheet, table: RateTable) -> None:
    key_headers = list_table_headers(table)[: -len(VALUE_HEADERS)]
    cells = [
        [cell for key in axis_keys for cell in key] for axis_keys in product(*map(list_axis_keys, table.axes))
    ]
    sheet.write_header(key_headers, [*VALUE_HEADERS, "Change"])
    key_count = len(key_headers)
    columns = (table.exposure, table.indicated, table.relativities)
    for key, exposure, indicated, relativity in zip(cells, *columns, strict=True):
        old_cell, new_cell = (xl_rowcol_to_cell(sheet.last_row + 1, key_count + step) for step in (1, 2))
        change = 0 if math.isnan(ratio := relativity / indicated) else round(ratio - 1, 3)
        sheet.write_row(
            *(_Cell(cell, "text" if isinstance(cell, str) else "key") for cell in key),
            _Cell(exposure, "exposure"),
            _Cell(indicated, "relativity"),
            _Cell(relativity, "relativity input"),
            _Cell(
                change,
                "change",
                f"IF(COUNT({old_cell}:{new_cell})=2,ROUND({new_cell}/{old_cell}-1,3),0)",
            ),
        )
    for column, name in enumerate(key_headers):
        sheet.worksheet.set_column(
            column, column, _compute_column_width([name, *(key[column] for key in cells)])
        )
    sheet.worksheet.set_column(key_count, key_count + 3, 14)
    bars = {"type": "data_bar", "bar_color": "#C9D9EE", "bar_solid": True, "min_type": "num", "min_value": 0}
    sheet.worksheet.conditional_format(HEADER_ROW + 1, key_count, sheet.last_row, key_count, bars)
    sheet.worksheet.freeze_panes(HEADER_ROW + 1, 0)
    sheet.worksheet.repeat_rows(HEADER_ROW)
