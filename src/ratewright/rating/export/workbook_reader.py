"""Reading a workbook back, with the edits that the user has made in it."""

import json
import math
from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import fastexcel
import numpy as np

from ratewright.core.errors import DataError
from ratewright.core.phrases import format_list, format_shortest_number
from ratewright.io.atomic_writes import PathLike
from ratewright.io.serialization import check_file
from ratewright.rating.adjustment_log import CellChange
from ratewright.rating.axes import MISSING_LABEL, Axis, Bands, Curve
from ratewright.rating.export.workbook_layout import (
    DEFINITION,
    HEADER_ROW,
    SUMMARY,
    VALUE_HEADERS,
    Cell,
    assign_sheet_names,
    get_missing_key,
    list_axis_headers,
    list_axis_keys,
    list_table_headers,
)
from ratewright.rating.plan import MAX_CELLS, RateTable, RatingPlan
from ratewright.rating.schema import VERSION, decode_plan

MAX_BYTES = 200 << 20
_MAX_LOGGED_CELLS = 50
_ROUNDING_TOLERANCE = 2e-14  # Spreadsheets keep 15 significant digits.
_CORRUPT_FILE_ERRORS = (
    fastexcel.FastExcelError,
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    RecursionError,
)


def read_workbook(path: PathLike) -> RatingPlan:
    """Return the plan in the workbook's hidden definition, with its sheets' edits applied and logged."""
    check_file(path, MAX_BYTES)
    try:
        workbook = fastexcel.read_excel(Path(path).expanduser())
        content = json.loads("".join(str(row[0])[1:-1] for row in _read_rows(workbook, DEFINITION, [False])))
        if content["version"] > VERSION:
            raise DataError("it comes from a later release. Upgrade ratewright.")
        return _apply_edits(decode_plan(content["tariff"], content["version"]), workbook)
    except DataError as error:
        raise DataError(f"Cannot read {path}: {error}") from error
    except _CORRUPT_FILE_ERRORS as error:
        detail = str(error).partition("\n")[0][:200]
        raise DataError(
            f"{path} is not a complete workbook from to_excel: {detail}. "
            "Export it again, and keep its sheets and their names."
        ) from error


def was_edited(path: PathLike) -> bool:
    """Return whether the workbook holds edits that overwriting it would lose."""
    try:
        return read_workbook(path).has_workbook_edits
    except DataError:
        return True


def _read_rows(workbook: Any, sheet: str, is_numeric_column: Sequence[bool]) -> list[tuple[Cell, ...]]:
    """Return a sheet's first columns as text, except for the numbers in numeric columns."""
    read_options = {"header_row": None, "skip_rows": 0, "n_rows": 2 * MAX_CELLS}
    texts, numbers = (
        workbook.load_sheet(
            sheet, **read_options, dtypes=kind, use_columns=list(range(len(is_numeric_column)))
        ).to_polars()
        for kind in ("string", "float")
    )
    columns = [
        [text if number is None else number for text, number in zip(text_column, number_column, strict=True)]
        if is_numeric
        else text_column
        for text_column, number_column, is_numeric in zip(texts, numbers, is_numeric_column, strict=True)
    ]
    return list(zip(*columns, strict=True))


def _apply_edits(plan: RatingPlan, workbook: Any) -> RatingPlan:
    amounts = {row[0]: row[1] for row in reversed(_read_rows(workbook, SUMMARY, [False, True]))}
    log_entries = []
    sheet_names = assign_sheet_names(plan)

    def read_amount(label: str, before: float) -> float:
        if not isinstance(value := amounts.get(label), float):
            raise DataError(f"the sheet {SUMMARY} has no number beside {label!r}. Put one back.")
        if math.isclose(value, before, rel_tol=_ROUNDING_TOLERANCE):
            return before
        log_entries.append(f"Set {label} from {before:.6g} to {value:.6g} in the workbook")
        return value

    def read_edited_table(old: RateTable) -> RateTable:
        new = _read_table(old, workbook, sheet_names[old.name])
        if new.axes != old.axes:
            log_entries.append(f"Changed the rows of {old.name} in the workbook")
            return new
        before = old.relativities
        after = new.relativities
        labels = old.labels
        is_unchanged = np.isclose(after, before, rtol=_ROUNDING_TOLERANCE, atol=0, equal_nan=True)
        if is_unchanged.all():
            return old
        cells = [
            CellChange(labels[index], before[index], after[index]).format_text()
            for index in np.flatnonzero(~is_unchanged)
        ]
        log_entries.append(f"Set {old.name} in the workbook: {format_list(cells, _MAX_LOGGED_CELLS)}")
        return replace(old, relativities=np.where(is_unchanged, before, after), is_fixed=True)

    perils = tuple(
        peril.with_base_rate(read_amount(plan.format_base_label(peril), peril.base_rate))
        for peril in plan.perils
    )
    plan = replace(plan, perils=perils, fee=read_amount("fee", plan.fee))
    plan = plan.with_tables({name: read_edited_table(old) for name, old in plan.tables.items()})
    return replace(plan, has_workbook_edits=True).with_log_entries(*log_entries) if log_entries else plan


def _read_table(old: RateTable, workbook: Any, sheet: str) -> RateTable:
    """Return the table that a sheet now holds. Its rows may have been sorted, added or removed."""
    column_axes = [axis for axis in old.axes for _ in list_axis_headers(axis)]
    expected = list_table_headers(old)
    rows = _read_rows(
        workbook, sheet, [axis.kind == "number" for axis in column_axes] + [True] * len(VALUE_HEADERS)
    )
    if rows[HEADER_ROW : HEADER_ROW + 1] != [tuple(expected)]:
        raise DataError(
            f"row {HEADER_ROW + 1} of the sheet {sheet} must be {format_list(expected, 20)}. Put it back."
        )
    body = {
        row_index: row
        for row_index, row in enumerate(rows, 1)
        if row_index > HEADER_ROW + 1 and any(cell is not None for cell in row)
    }
    axes, axis_indices = zip(
        *(_read_axis(axis, column_axes.index(axis), body, sheet) for axis in old.axes), strict=True
    )
    shape = [len(axis.labels) for axis in axes]
    if not body or math.prod(shape) > MAX_CELLS:
        raise DataError(f"the sheet {sheet} must have 1 to {MAX_CELLS:,} cells. Put its rows back.")
    values = np.full((3, math.prod(shape)), np.nan)
    row_by_cell: dict[int, int] = {}
    for (row_number, row), cell in zip(
        body.items(), np.ravel_multi_index(axis_indices, shape).tolist(), strict=True
    ):
        if row_by_cell.setdefault(cell, row_number) != row_number:
            raise DataError(
                f"rows {row_by_cell[cell]} and {row_number} of the sheet {sheet} are one cell. Remove one."
            )
        if isinstance(row[-1], str):
            raise DataError(
                f"the relativity in row {row_number} of the sheet {sheet} is {row[-1]!r}. Make it a number."
            )
        values[:, cell] = [value if isinstance(value, float) else np.nan for value in row[-3:]]
    return RateTable(old.name, axes, values[2], values[1], values[0], is_fixed=True)


def _read_axis(
    old: Axis, column: int, body: dict[int, tuple[Cell, ...]], sheet: str
) -> tuple[Axis, list[int]]:
    """Return the axis whose keys start at `column`, and the index on it of each row."""
    end = column + len(list_axis_headers(old))
    known_numbers = _collect_numbers(list_axis_keys(old))
    key_by_row = {}
    for row_number, row in body.items():
        if (key := _parse_key(old, row[column:end], known_numbers)) is None:
            raise DataError(
                f"row {row_number} of the sheet {sheet} has no valid {old.name}. Correct or remove it."
            )
        key_by_row[row_number] = key
    axis = _rebuild_axis(old, list(dict.fromkeys(key_by_row.values())))
    index_by_key = {key: index for index, key in enumerate(list_axis_keys(axis))}
    if overlapping_row := next(
        (row_number for row_number, key in key_by_row.items() if key not in index_by_key), None
    ):
        raise DataError(
            f"the band in row {overlapping_row} of the sheet {sheet} overlaps another. Correct its ends."
        )
    return axis, [index_by_key[key] for key in key_by_row.values()]


def _collect_numbers(keys: Sequence[tuple[Cell, ...]]) -> tuple[float, ...]:
    return tuple(sorted({cell for key in keys for cell in key if isinstance(cell, float)}))


def _parse_key(
    axis: Axis, cells: tuple[Cell, ...], known_numbers: Sequence[float]
) -> tuple[Cell, ...] | None:
    """Return a row's key as `list_axis_keys` would give it, or None if it is invalid."""
    if cells[0] == MISSING_LABEL and not isinstance(axis, Curve):
        return get_missing_key(axis)
    if axis.kind != "number" and cells[0] is not None:
        return (str(cells[0]).upper(),) if axis.kind == "boolean" else cells
    if any(isinstance(cell, str) or (cell is None and not isinstance(axis, Bands)) for cell in cells):
        return None
    return tuple(cell if cell is None else _restore_digits(float(cell), known_numbers) for cell in cells)


def _restore_digits(number: float, known_numbers: Sequence[float]) -> float:
    """Return the known number that a spreadsheet rounded to `number`, or else `number`."""
    index = bisect(known_numbers, number)
    matches = [
        known
        for known in known_numbers[max(index - 1, 0) : index + 1]
        if math.isclose(known, number, rel_tol=_ROUNDING_TOLERANCE)
    ]
    return min(matches, key=lambda known: abs(known - number), default=number)


def _rebuild_axis(old: Axis, keys: list[tuple[Cell, ...]]) -> Axis:
    if set(keys) == set(list_axis_keys(old)):
        return old
    has_missing_cell = any(key[0] == MISSING_LABEL for key in keys)
    known_numbers = _collect_numbers(keys)
    if isinstance(old, Curve):
        return replace(old, points=known_numbers)
    if isinstance(old, Bands):
        return replace(old, edges=known_numbers, has_missing_cell=has_missing_cell)
    if old.kind == "number":
        return replace(
            old, levels=tuple(map(format_shortest_number, known_numbers)), has_missing_cell=has_missing_cell
        )
    labels = {str(key[0]): str(key[0]) for key in keys} | (
        {MISSING_LABEL: ""} if has_missing_cell and "" in old.levels else {}
    )
    is_level = MISSING_LABEL in old.levels or "" in old.levels
    levels = tuple(level for key, level in labels.items() if key != MISSING_LABEL or is_level)
    return replace(old, levels=levels, has_missing_cell=has_missing_cell and not is_level)
