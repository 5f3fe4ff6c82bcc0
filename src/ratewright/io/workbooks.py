"""Locating the table on one sheet of an xlsx file."""

import re
import zipfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import polars as pl

from ratewright.core.errors import DataError, emit_warning
from ratewright.core.phrases import format_list, format_suggestion
from ratewright.io.text_table import (
    HEAD_ROWS,
    MAX_BYTES,
    Materializer,
    TextRows,
    TextTable,
    drop_blank_rows,
    find_header_row,
)
from ratewright.io.worksheet_xml import find_column_errors, parse_column_letters

MAX_CELLS = 50_000_000


def open_workbook(path: Path, sheet: str | int | None, decimal: str) -> TextTable:
    """Choose the sheet and find its header. Numeric cells become text with the decimal mark `decimal`."""
    fastexcel = import_module("fastexcel")  # It imports pyarrow where that is installed, which is slow.
    _check_size(path)
    try:
        book = fastexcel.read_excel(path)
        name = _choose_sheet(path, book, sheet)
        # skip_rows=0 keeps the empty rows at the top, so that the header's row number is known.
        frames = [
            book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype).to_polars()
            for dtype in ("string", "float", "boolean")
        ]
    except fastexcel.FastExcelError as error:
        raise zipfile.BadZipFile(error) from error
    columns = (_format_cells(text, number, flag, decimal) for text, number, flag in zip(*frames, strict=True))
    table = pl.DataFrame({str(index): column for index, column in enumerate(columns)})
    first_row = min((column.is_not_null().arg_max() or 0 for column in table if column.count()), default=0)
    rows = table.slice(first_row, HEAD_ROWS).fill_null("").rows()
    header_index = find_header_row(path, rows)
    header = rows[header_index]
    body = table[first_row + header_index + 1 :]
    try:
        column_errors = find_column_errors(path, name, first_row + header_index)
    except (ParseError, KeyError, ValueError) as error:
        raise zipfile.BadZipFile(error) from error
    for column_error in column_errors.values():
        if column_error.is_in_header:
            raise DataError(f"The header of {path} is in a column that {column_error.message}.")
    first_column = next(index for index, name in enumerate(header) if name)

    def load_rows(keys: Sequence[str], _: Materializer) -> TextRows:
        for index in map(int, keys):
            if column_error := column_errors.get(index - first_column):
                raise DataError(f"Column {header[index]!r} of {path} {column_error.message}.")
        return drop_blank_rows(body.lazy(), body.lazy().select(keys), len(body))

    return TextTable(header, rows[header_index + 1 :], load_rows)


def _choose_sheet(path: Path, book: Any, sheet: str | int | None) -> str:
    names: list[str] = book.sheet_names
    if sheet is not None:
        positions = {str(position): name for position, name in enumerate(names, 1)}
        if (name := sheet if sheet in names else positions.get(str(sheet))) is None:
            hint = format_suggestion(str(sheet), names)
            raise DataError(f"{path} has no sheet {sheet!r}.{hint} Its sheets are {format_list(names)}.")
        return str(name)
    if len(names) == 1:  # Inspecting a sheet would parse it an extra time.
        return names[0]
    candidates = (book.load_sheet(name, header_row=None, dtypes="string") for name in names)
    widths: dict[str, int] = {
        candidate.name: candidate.width
        for candidate in candidates
        if candidate.visible == "visible" and candidate.height > 1
    }
    # A sheet with a single column is more likely to hold notes.
    chosen = next(iter([name for name in widths if widths[name] > 1] or widths or names))
    if len(widths) > 1:
        emit_warning(
            f"{path} has sheets {format_list([*widths])}. Read {chosen!r}; choose with sheet (--sheet)."
        )
    return chosen


def _format_cells(text: pl.Series, number: pl.Series, flag: pl.Series, decimal: str) -> pl.Series:
    """Return cells as text. Numbers keep the digits that fastexcel rounds, and 1.234 becomes 1.2340."""
    is_numeric = flag.is_not_null() & text.cast(pl.Float64, strict=False).is_not_null()
    exact = number.cast(pl.String).str.strip_suffix(".0").str.replace(r"^(-?[1-9]\d{0,2}\.\d{3})$", "${1}0")
    return exact.str.replace(".", decimal, literal=True).zip_with(is_numeric, text)


def _check_size(path: Path) -> None:
    """Raise a DataError for a huge sheet. fastexcel holds a dense array, so one distant cell suffices."""
    remedy = "Delete any cells far from the table, or save the sheet as CSV."
    with zipfile.ZipFile(path) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
            raise DataError(f"{path} unpacks to more than the limit of {MAX_BYTES:,} bytes. {remedy}")
        for member in archive.namelist():
            xml = archive.read(member) if "worksheets/" in member else b""
            column_names = set(re.findall(rb'<c r="([A-Z]{1,3})\d+"[^>/]*>', xml))
            width = max((parse_column_letters(name.decode()) for name in column_names), default=0)
            height = max(map(int, re.findall(rb'<row r="(\d{1,12})"[^>/]*>', xml)), default=0)
            if width * height > MAX_CELLS:
                raise DataError(
                    f"A sheet of {path} spans more than the limit of {MAX_CELLS:,} cells. {remedy}"
                )
