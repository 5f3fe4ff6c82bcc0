"""Escaping CSV text that a spreadsheet would evaluate as a formula."""

import polars as pl

from ratewright.core.errors import emit_warning

_FORMULA_PREFIX = r"^(?:\s*[=+@]|\s*-\s*\S|[\t\r])"
# A text file's numbers pass through as text, and a negative one must remain a number.
_NEGATIVE_NUMBER = r"^\s*-[$£€¥₹]?[\d.,][\d.,'’\s]*(?:[eE][-+]?\d+)?[%$£€¥₹]?\s*$"


def _is_formula(text: pl.Expr) -> pl.Expr:
    text = text.cast(pl.String)
    return text.str.contains(_FORMULA_PREFIX) & ~text.str.contains(_NEGATIVE_NUMBER)


def _escape_text(text: pl.Expr) -> pl.Expr:
    return pl.when(_is_formula(text)).then("'" + text.cast(pl.String)).otherwise(text.cast(pl.String))


def _list_text_columns(frame: pl.DataFrame) -> list[int]:
    return [
        index for index, dtype in enumerate(frame.dtypes) if dtype in (pl.String, pl.Categorical, pl.Enum)
    ]


def escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Prefix an apostrophe to each cell and column name that a spreadsheet would evaluate."""
    escaped = frame.with_columns(
        _escape_text(pl.nth(index)).alias(frame.columns[index]) for index in _list_text_columns(frame)
    )
    names = pl.DataFrame({"name": frame.columns}).select(_escape_text(pl.first()))
    escaped.columns = names.to_series().to_list()
    return escaped


def warn_about_formulas(frame: pl.DataFrame, destination: str) -> bool:
    """Warn if `escape_formulas` would change `frame`, and return whether it would."""
    in_names = pl.DataFrame({"name": frame.columns}).filter(_is_formula(pl.first())).to_series().to_list()
    flags = frame.select(
        _is_formula(pl.nth(index)).any().alias(str(index)) for index in _list_text_columns(frame)
    )
    names = [*in_names, *(frame.columns[int(flag.name)] for flag in flags if flag.item())]
    if names:
        emit_warning(
            f"Column {names[0]!r} of {destination} holds text that a spreadsheet would run as a formula. "
            "To open it in one, pass for_spreadsheet=True (--for-spreadsheet) or write xlsx."
        )
    return bool(names)
