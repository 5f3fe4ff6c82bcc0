"""Errors in a worksheet that fastexcel does not report: uncalculated formulas and mixed currency formats."""

import re
from collections import defaultdict
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from zipfile import ZipFile

from ratewright.core.phrases import format_count, format_list
from ratewright.io.notation import CURRENCY_SYMBOLS

# The end of a formula that is not followed by a value other than 0. Without one, no parse is needed.
_SUSPECT_FORMULA = re.compile(rb"<(?:/(?:\w+:)?f>|(?:\w+:)?f\b[^>]*/>)(?!\s*<(?:\w+:)?v>(?!0?<))")


class _Cell(NamedTuple):
    row: int
    column: int
    reference: str
    has_formula: bool
    value: str | None  # None if no value is stored
    currency: str | None


class ColumnError(NamedTuple):
    """Why a column cannot be read, and whether its header cell is affected."""

    message: str
    is_in_header: bool


def find_column_errors(path: Path, sheet: str, header_index: int) -> dict[int, ColumnError]:
    """Return the error of each column, at or below row `header_index` (0 for row 1).

    Column indices count from the header's first name, since fastexcel omits empty columns at the left.
    """
    with ZipFile(path) as archive:
        book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
        xml = archive.read(_find_sheet_member(archive, book, sheet))
        currencies = _read_style_currencies(archive)
    if len(set(currencies.values())) < 2 and not _SUSPECT_FORMULA.search(xml):
        return {}
    formulas = []
    header_columns = []
    first_cells: dict[int, dict[str, str]] = defaultdict(dict)
    for cell in _iterate_cells(xml, currencies):
        if cell.row == header_index and cell.value:
            header_columns.append(cell.column)
        if cell.has_formula:
            formulas.append(cell)
        if cell.currency and cell.value and cell.row > header_index:
            first_cells[cell.column].setdefault(cell.currency, cell.reference)
    errors = {}
    for column, references in first_cells.items():
        if len(references) > 1:
            examples = format_list(
                [f"{symbol} in cell {reference}" for symbol, reference in references.items()]
            )
            message = f"mixes currency formats: {examples}. Convert the amounts to one currency and format"
            errors[column] = ColumnError(message, False)
    # xlsxwriter stores 0 for every formula, and asks the spreadsheet to calculate them on opening.
    is_pending = any(node.get("fullCalcOnLoad") in ("1", "true") for node in book.findall("{*}calcPr"))
    has_placeholders = is_pending and all(cell.value in (None, "0") for cell in formulas)
    uncalculated = defaultdict(list)
    for cell in formulas:
        if cell.row >= header_index and (has_placeholders or cell.value is None):
            uncalculated[cell.column].append(cell)
    for column, cells in uncalculated.items():
        message = (
            f"has {format_count(len(cells), 'formula')} with no stored value "
            f"(first: cell {cells[0].reference}). Recalculate and save the workbook in Excel or LibreOffice, "
            "or replace the formulas with values"
        )
        errors[column] = ColumnError(message, cells[0].row == header_index)
    first_column = min(header_columns, default=0)
    return {column - first_column: error for column, error in errors.items()}


def parse_column_letters(letters: str) -> int:
    """Return the position, from 1, of a column such as 'AB'."""
    return sum((ord(letter) - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _find_sheet_member(archive: ZipFile, book: ElementTree.Element, sheet: str) -> str:
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {node.get("Id"): node.get("Target", "") for node in relationships}
    attributes = {node.get("name"): node.attrib for node in book.iterfind("{*}sheets/{*}sheet")}[sheet]
    target = next(targets[value] for key, value in attributes.items() if key.endswith("}id"))
    return target[1:] if target.startswith("/") else f"xl/{target.removeprefix('xl/')}"


def _read_style_currencies(archive: ZipFile) -> dict[str, str]:
    """Return the currency symbol of each cell style that has one, by the style's index."""
    if "xl/styles.xml" not in archive.namelist():
        return {}
    styles = ElementTree.fromstring(archive.read("xl/styles.xml"))
    symbols = {}
    for node in styles.iterfind("{*}numFmts/{*}numFmt"):
        code = node.get("formatCode", "").replace("[$", "[")  # [$€-407] is a euro, and [$-407] only a locale.
        if symbol := re.search(f"[{CURRENCY_SYMBOLS}]", code):
            symbols[node.get("numFmtId")] = symbol[0]
    formats = [node.get("numFmtId") for node in styles.iterfind("{*}cellXfs/{*}xf")]
    return {str(index): symbols[key] for index, key in enumerate(formats) if key in symbols}


def _iterate_cells(xml: bytes, currencies: dict[str, str]) -> Iterator[_Cell]:
    row = -1
    for _, element in ElementTree.iterparse(BytesIO(xml)):
        if element.tag.rpartition("}")[2] != "row":
            continue
        namespace = element.tag.removesuffix("row")
        row = int(element.get("r", row + 2)) - 1
        column = -1
        for cell in element.iterfind(f"{namespace}c"):
            reference = cell.get("r", "")
            column = parse_column_letters(reference.rstrip("0123456789")) - 1 if reference else column + 1
            value = cell.findtext(f"{namespace}v")
            if cell.get("t") == "inlineStr":
                value = "".join(cell.itertext()).strip()
            elif value == "" and cell.get("t") != "str":  # Only a text formula can evaluate to "".
                value = None
            has_formula = cell.find(f"{namespace}f") is not None
            currency = None if cell.get("t", "n") != "n" else currencies.get(cell.get("s", "0"))
            yield _Cell(row, column, reference or f"R{row + 1}C{column + 1}", has_formula, value, currency)
        element.clear()
