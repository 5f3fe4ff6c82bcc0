"""polars expressions that parse text as numbers, booleans and dates, in the notations that files use."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from ratewright.io.notation import CURRENCY_SYMBOLS

MISSING_MARKERS = [
    *("NA", "N/A", "n/a", "na", "#N/A", "<NA>"),
    *("NaN", "nan", "None", "none", "NULL", "null", "."),
]
DATE_ORDERS = ("dmy", "mdy", "ymd")
DEFAULT_EARLIEST_YEAR = 1970
_SPACE = r"[ '’\u00a0\u202f]"
_AMBIGUOUS_NUMBER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_TIME = r"(?:[T ]+\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AaPp][Mm]|Z|[-+]\d\d:?\d\d)?)?"
_START_OF_A_VALUE = r"(?i)^\W*(?:\d|[a-z]{3,9}\W+\d|(?:inf|true|false)\W*$)"

# Candidate parsers of one column, each of which gives null for a cell that it cannot parse. The keys are
# "cast", "boolean", the `DATE_ORDERS`, and "integer" and "number" followed by a decimal mark.
Parsers = dict[str, pl.Expr]


@dataclass(frozen=True)
class ParseOptions:
    """The settings that resolve 1.234 and 01/02/2024. `likely_decimal` is `decimal`, or else inferred."""

    decimal: str | None
    date_order: str | None
    likely_decimal: str | None
    earliest_year: int | None


def infer_decimal_mark(cells: Sequence[str], separator: str | None) -> str | None:
    """Return the decimal mark that a file's unambiguous numbers agree on."""
    pattern = re.compile(rf"(?!{_AMBIGUOUS_NUMBER}$)[-+]?(?:\d+|\d{{1,3}}(?:[., ]\d{{3}})+)([.,])\d+")
    matches = (pattern.fullmatch(cell.strip()) for cell in cells)
    if marks := {match[1] for match in matches if match and match[0].count(match[1]) == 1}:
        return marks.pop() if len(marks) == 1 else None
    # Standard CSV has decimal points, but a quoted "1,234" could have come from either convention.
    is_ambiguous = any("," in cell and re.fullmatch(_AMBIGUOUS_NUMBER, cell.strip()) for cell in cells)
    return "." if separator == "," and not is_ambiguous else None


def strip_text(key: str) -> pl.Expr:
    """Return column `key` without outer whitespace, and null where it is empty."""
    return pl.col(key).str.strip_chars().replace("", None)


def is_present(text: pl.Expr) -> pl.Expr:
    """Return whether a cell is neither empty nor one of `MISSING_MARKERS`."""
    return ~text.str.strip_chars().fill_null("").is_in(["", *MISSING_MARKERS])


def is_zero_padded(text: pl.Expr) -> pl.Expr:
    """Return whether a cell starts with a zero and another digit, as a code does."""
    return text.is_between(pl.lit("00"), pl.lit("0:"), closed="left")  # ':' follows '9'


def build_cast_parsers(sample: pl.Series, options: ParseOptions) -> Parsers:
    """Return the fast parser, for numbers as programs write them: a cast, with no regular expression."""
    text = pl.col(sample.name)
    has_mark = sample.str.contains(r"\d[.,]").any()
    if not sample.str.contains(r"\d").any() or (has_mark and options.likely_decimal is None):
        return {}
    digits = text.str.replace_many([",", "."], [".", ","]) if options.likely_decimal == "," else text
    number = digits.cast(pl.Float64, strict=False).fill_nan(None)
    return {
        "cast": pl.when(~is_zero_padded(text)).then(number if has_mark else text.cast(pl.Int64, strict=False))
    }


def build_pattern_parsers(sample: pl.Series, options: ParseOptions) -> Parsers:
    """Return a parser for every notation, or none if `sample` holds words or codes, as a factor does."""
    cells = sample.to_frame().filter(is_present(pl.first())).to_series()
    are_codes = cells.str.contains(r"^0\d+$").any() and cells.str.contains(r"^\w+$").all()
    if are_codes or (len(cells) and not cells.str.contains(_START_OF_A_VALUE).any()):
        return {}
    text = strip_text(sample.name)
    lower = text.str.to_lowercase()
    parsers: Parsers = {"boolean": pl.when(lower.is_in(["true", "false"])).then(lower == "true")}
    for mark in options.decimal or ".,":
        parsers[f"integer{mark}"], parsers[f"number{mark}"] = build_number_parsers(text, mark)
    return parsers | {order: _build_date_parser(lower, order, options) for order in DATE_ORDERS}


def build_number_parsers(text: pl.Expr, mark: str) -> tuple[pl.Expr, pl.Expr]:
    """Parse stripped `text`, whose decimal mark is `mark`, as Int64 and as Float64."""
    group = rf"(?:[{',' if mark == '.' else '.'}]|{_SPACE})"
    indian_groups = "(?:,[0-9]{2})*" if mark == "." else ""  # as in 12,34,567
    integer_part = rf"(?:0|[1-9][0-9]{{0,2}}{indian_groups}(?:{group}[0-9]{{3}})+|[1-9][0-9]*)"
    mantissa = rf"(?:{integer_part}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
    # Remove the currency symbol, and write −12, (12) and 12- as -12.
    signed = text.str.replace(
        rf"^([-+−(]?)[{CURRENCY_SYMBOLS}]\s*|\s*[{CURRENCY_SYMBOLS}]$", "${1}"
    ).str.replace(r"^−|^\((.*)\)$|^(.*\d)-$", "-${1}${2}")
    digits = signed.str.replace_all(rf"{group}|%", "").str.replace(mark, ".", literal=True)
    is_integer = signed.str.contains(rf"^[-+]?{integer_part}$")
    is_number = signed.str.contains(rf"^[-+]?(?:{mantissa}(?:[eE][-+]?[0-9]+|\s?%)?|[Ii]nf)$")
    integer = pl.when(is_integer).then(digits.cast(pl.Int64, strict=False))
    number = digits.cast(pl.Float64, strict=False)
    number = pl.when(signed.str.ends_with("%")).then(number / 100).otherwise(number)
    # An integer too long for 64 bits is an identifier, which a float would round.
    return integer, pl.when(is_number & (~is_integer | integer.is_not_null())).then(number)


def normalize_date(lower: pl.Expr) -> pl.Expr:
    """Drop the time of day from lower-case text, join the parts with '-', and put a named month second."""
    return (
        lower.str.replace(f"(?i){_TIME}$", "")
        .str.replace(r"(\d)(?:st|nd|rd|th)\b", "${1}")
        .str.replace(r"^(\d\d)([a-z]{3})(\d+)$", "${1}-${2}-${3}")
        .str.replace_all(r"[-/., ]+", "-")
        .str.replace(r"^([a-z]+)-(\d\d?)-", "${2}-${1}-")
        .str.replace("-sept-", "-sep-", literal=True)
    )


def _expand_year(text: pl.Expr, pattern: str, earliest_year: int) -> pl.Expr:
    """Add the century to a two-digit year. `pattern` captures the text before it and the year."""
    century, pivot = divmod(earliest_year, 100)
    return (
        pl.when(text.str.extract(pattern, 2) >= f"{pivot:02}")
        .then(text.str.replace(pattern, f"${{1}}{century}${{2}}"))
        .otherwise(text.str.replace(pattern, f"${{1}}{century + 1}${{2}}"))
    )


def _build_date_parser(lower: pl.Expr, order: str, options: ParseOptions) -> pl.Expr:
    """Parse dates in `order`. A leading four-digit year or a named month parses the same in every order."""
    text = normalize_date(lower)
    formats = {r"\d{4}-\d\d?-\d\d?": "%Y-%m-%d", r"\d\d?-[a-z]+-\d{4}": "%d-%B-%Y"}
    short_year_formats = {r"\d\d?-[a-z]+-\d\d": "%d-%B-%Y"}
    if order == options.date_order == "ymd":
        short_year_formats[r"\d\d-\d\d?-\d\d?"] = "%Y-%m-%d"
    elif order != "ymd" and options.date_order in (None, order):
        formats[r"\d\d?-\d\d?-\d{4}"] = f"%{order[0]}-%{order[1]}-%Y"
        short_year_formats[r"\d\d?-\d\d?-\d\d"] = f"%{order[0]}-%{order[1]}-%Y"
    dates = []
    for pattern, date_format in (formats | short_year_formats).items():
        matching: pl.Expr = pl.when(text.str.contains(f"^{pattern}$")).then(text)
        if pattern in short_year_formats:
            year_pattern = r"^()(\d\d)" if date_format.startswith("%Y") else r"(-)(\d\d)$"
            matching = _expand_year(matching, year_pattern, options.earliest_year or DEFAULT_EARLIEST_YEAR)
        dates.append(matching.str.to_date(date_format, strict=False))
    return pl.coalesce(dates)
