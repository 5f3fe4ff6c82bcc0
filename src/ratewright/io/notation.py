"""Notation that is lost when text becomes a number or a date: units, trailing zeros and centuries."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import date
from itertools import pairwise
from typing import NamedTuple

import polars as pl

from ratewright.core.phrases import format_list

CURRENCY_SYMBOLS = "$£€¥₹"
_MAX_YEARS_AHEAD = 5  # An expiry date can be this far ahead. A later date is as likely to be a century ago.
_BIRTH_COLUMN = re.compile(r"(?i)birth|born|d\W?o\W?b(?![a-z])|geburt|geboorte|naiss|nacim|nasc")
_CODE_COLUMN = re.compile(
    r"(?i)(?:code|(?<![a-z])id|class|group|zone|section|version|clause|category|territory)\W*$"
)
_CODE = r"^[1-9]\d{0,3}(?:\.[1-9]\d{0,2})?$"
_MAX_CODE_STEP = 10  # Parts of codes are counters, as in 1.9, 1.10. Those of amounts jump, as in 1.10, 2.35.
_NO_UNIT = "no unit"

# For each property of a column, such as "unit", the distinct values that its cells have.
Notation = Mapping[str, frozenset[str]]


class Conflict(NamedTuple):
    """An ambiguous property of a column, its conflicting values, and the cause and remedy for a message."""

    property_name: str
    values: list[str]
    cause: str


def extract_unit(text: pl.Expr, number: pl.Expr) -> pl.Expr:
    """Return each number's currency symbol, '%' or 'no unit'. A bare zero suits every unit, so it is null."""
    symbol = text.str.extract(f"[%{CURRENCY_SYMBOLS}]", 0)
    return symbol.fill_null(pl.when(number != 0).then(pl.lit(_NO_UNIT)))


def could_be_codes(sample: pl.Series) -> bool:
    """Return whether every number in `sample` has the form of a dotted code, as 1.05 and -2 do not."""
    cells = sample.str.strip_chars()
    return cells.filter(cells.str.contains(r"\d")).str.contains(_CODE).all()


def extract_code(text: pl.Expr, number: pl.Expr) -> pl.Expr:
    """Return each number's text if it has the form of a dotted code, and otherwise ''."""
    return pl.when(text.str.contains(_CODE)).then(text).when(number.is_not_null()).then(pl.lit(""))


def merge_notations(notations: Iterable[Notation]) -> Notation:
    """Combine the notations of one column in several files."""
    merged: dict[str, frozenset[str]] = defaultdict(frozenset)
    for notation in notations:
        # Plain numbers report no "unit" property.
        for key, values in {"unit": frozenset([_NO_UNIT]), **notation}.items():
            merged[key] |= values
    return merged


def find_conflict(name: str, notation: Notation, decimal: str | None) -> Conflict | None:
    """Return the first property of column `name` that is ambiguous, if any."""
    keep_text = "list the column in text (--text)"
    units = notation.get("unit", frozenset())
    if len(currencies := sorted(units & set(CURRENCY_SYMBOLS))) > 1:
        cause = f"it mixes the currencies {format_list(currencies)}. Convert them to one, or {keep_text}"
        return Conflict("unit", currencies, cause)
    if "%" in units and len(units) > 1:
        cause = f"it mixes percentages with other numbers. Write % in every row or in none, or {keep_text}"
        return Conflict("unit", sorted(units), cause)
    if codes := _find_merged_codes(name, notation.get("code", frozenset()), decimal):
        as_numbers = "write them alike" if _CODE_COLUMN.search(name) else "set decimal (--decimal) to '.'"
        cause = (
            f"these are one number but different codes. If they are codes, {keep_text}. If not, {as_numbers}"
        )
        return Conflict("code", codes, cause)
    latest_year = date.today().year + (0 if _BIRTH_COLUMN.search(name) else _MAX_YEARS_AHEAD)
    if years := sorted(year for year in notation.get("year", ()) if int(year) > latest_year):
        cause = (
            f"the year may be {int(years[-1]) - 100} or {years[-1]}. Write four-digit years, or set "
            "earliest_year (--earliest-year) to the first of the 100 years that two digits stand for, "
            "such as 1930 or 2000"
        )
        return Conflict("year", years[-1:], cause)
    return None


def _find_merged_codes(name: str, cells: frozenset[str], decimal: str | None) -> list[str]:
    """Return cells such as 1.1 and 1.10, unless the column is evidently one of amounts."""
    if "" in cells:
        return []
    if not _CODE_COLUMN.search(name):
        parts = sorted({0, *(int(cell.partition(".")[2] or 0) for cell in cells)})
        if decimal or any(high - low > _MAX_CODE_STEP for low, high in pairwise(parts)):
            return []
    cells_by_value = defaultdict(list)
    for cell in sorted(cells):
        cells_by_value[float(cell)].append(cell)
    return next((group for group in cells_by_value.values() if len(group) > 1), [])
