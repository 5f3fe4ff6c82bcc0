"""Inference of each text column's type from all of its cells."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import polars as pl

from ratewright.core.errors import DataError
from ratewright.core.phrases import format_list, format_rows
from ratewright.io.cell_parsers import (
    DATE_ORDERS,
    ParseOptions,
    Parsers,
    build_cast_parsers,
    build_pattern_parsers,
    is_present,
    normalize_date,
    strip_text,
)
from ratewright.io.notation import Notation, could_be_codes, extract_code, extract_unit, find_conflict
from ratewright.io.stray_words import find_stray_words
from ratewright.io.text_table import Materializer

_SAMPLE_ROWS = 1000
_STRAY_SAMPLE_ROWS = 10_000  # Bounds the memory that a warning about stray words takes.
_NARROW_PARSERS = ("boolean", "integer.", "integer,")


def infer_types(
    rows: pl.LazyFrame, options: ParseOptions, names: Mapping[str, str], path: Path, materialize: Materializer
) -> tuple[pl.LazyFrame, Iterator[str], dict[str, Notation]]:
    """Give each column in `names`, a map from keys to the user's names, the type that suits all its cells.

    Returns
    -------
    polars.LazyFrame
        The rows. A column that is not in `names`, or that no parser suits, is stripped text.
    iterator of str
        Lazily computed warnings about columns that a few cells keep from being numbers or dates.
    dict
        The notation of each column of numbers or dates, by the user's name.
    """
    labels = {key: f"Column {name!r} of {path}" for key, name in names.items()}
    notations: dict[str, Notation] = {}
    sample = rows.head(_SAMPLE_ROWS).collect(engine="streaming")
    typed_columns: dict[str, pl.Expr] = {}
    for build_parsers in (build_cast_parsers, build_pattern_parsers):
        candidates = {key: build_parsers(sample[key], options) for key in names if key not in typed_columns}
        # The sample only rules parsers out, so that the full pass has few left to try.
        sample_failures, _ = _count_parse_failures(sample.lazy(), candidates, {})
        parsers = _filter_valid_parsers(candidates, sample_failures)
        rows = materialize(
            rows.with_columns(
                parsers[key][name].alias(key + name) for key in parsers for name in parsers[key]
            )
        )
        parsed = {key: {name: pl.col(key + name) for name in parsers[key]} for key in parsers}
        properties = {key: _list_properties(sample[key], parsed[key], options) for key in parsed}
        failures, property_values = _count_parse_failures(rows, parsed, properties)
        for key, valid_parsers in _filter_valid_parsers(parsed, failures).items():
            typed_columns[key] = _choose_parser(rows, key, labels[key], valid_parsers, options)
            if "boolean" in valid_parsers:
                continue
            notations[names[key]] = property_values[key]
            if conflict := find_conflict(names[key], property_values[key], options.decimal):
                examples = _find_examples(rows, key, properties[key][conflict.property_name], conflict.values)
                raise DataError(f"{labels[key]} has {examples}, which is ambiguous: {conflict.cause}.")

    def generate_warnings() -> Iterator[str]:
        for key, counts in sample_failures.items():
            if counts and key not in typed_columns:
                best = min((name for name in counts if name not in _NARROW_PARSERS), key=counts.__getitem__)
                if counts[best] < max(1, sample.select(is_present(pl.col(key)).sum()).item()):
                    yield from _describe_stray_words(
                        rows, key, labels[key], candidates[key][best], best in DATE_ORDERS
                    )

    table = rows.select(typed_columns.get(key, strip_text(key)).alias(key) for key in sample.columns)
    return table, generate_warnings(), notations


def _list_properties(sample: pl.Series, parsers: Parsers, options: ParseOptions) -> dict[str, pl.Expr]:
    """Return the properties of a column's `Notation`, omitting those that `sample` or `parsers` rule out."""
    text = strip_text(sample.name)
    properties = {}
    if numbers := [parser for name, parser in parsers.items() if name.startswith("number")]:
        properties["unit"] = extract_unit(text, pl.coalesce(numbers))
    if "cast" in parsers and sample.str.contains(".", literal=True).any():
        numbers = [parsers["cast"]]
    if numbers and options.likely_decimal != "," and could_be_codes(sample):
        properties["code"] = extract_code(text, pl.coalesce(numbers))
    dates = [parsers[order] for order in DATE_ORDERS if order in parsers]
    if dates and options.earliest_year is None:
        has_short_year = ~normalize_date(text.str.to_lowercase()).str.contains(r"\d{4}")
        properties["year"] = pl.when(has_short_year).then(pl.coalesce(dates).dt.year().cast(pl.String))
    return properties


def _find_examples(rows: pl.LazyFrame, key: str, property_value: pl.Expr, values: Sequence[str]) -> str:
    """Describe the first cell of column `key` in which `property_value` equals each of `values`."""
    cells = rows.select(text=strip_text(key), value=property_value).with_row_index("row", 1)
    first_cells = cells.filter(pl.col("value").is_in(values)).group_by("value").first().sort("row")
    examples = first_cells.collect(engine="streaming").rows()
    return format_list([f"{text!r} in row {row}" for _, row, text in examples], 3)


def _count_parse_failures(
    rows: pl.LazyFrame, parsers: Mapping[str, Parsers], properties: Mapping[str, Mapping[str, pl.Expr]]
) -> tuple[dict[str, dict[str, int]], dict[str, Notation]]:
    """In one pass, count the cells that each parser rejects, and collect each property's distinct values."""
    counts = [
        is_present(pl.col(key).filter(parser.is_null())).sum().alias(key + name)
        for key in parsers
        for name, parser in parsers[key].items()
    ]
    distinct_values = [
        values.drop_nulls().unique().implode().alias(key + name)
        for key in properties
        for name, values in properties[key].items()
    ]
    query = rows.select(*counts, *distinct_values)
    result = query.collect(engine="streaming").row(0, named=True) if counts else {}
    return (
        {key: {name: result[key + name] for name in parsers[key]} for key in parsers},
        {key: {name: frozenset(result[key + name]) for name in properties[key]} for key in properties},
    )


def _filter_valid_parsers(
    parsers: Mapping[str, Parsers], failures: Mapping[str, Mapping[str, int]]
) -> dict[str, Parsers]:
    """Return the parsers with no failures, for the columns that have any such parser."""
    return {
        key: valid_parsers
        for key in parsers
        if (
            valid_parsers := {
                name: parser for name, parser in parsers[key].items() if not failures[key][name]
            }
        )
    }


def _choose_parser(
    rows: pl.LazyFrame, key: str, label: str, parsers: Parsers, options: ParseOptions
) -> pl.Expr:
    """Choose among the valid `parsers` of a column, or raise a DataError if two of them disagree."""
    if "boolean" in parsers and len(parsers) > 1:
        return strip_text(key)  # Every parser suits a column that holds only missing values.
    numbers = {
        mark: parsers.get(f"integer{mark}", parsers[f"number{mark}"])
        for mark in ".,"
        if f"number{mark}" in parsers
    }
    if options.likely_decimal in numbers:
        return numbers[options.likely_decimal]
    first, *others = (numbers or parsers).values()
    if not others:
        return first
    conflicts = rows.with_row_index("row", 1).filter(first != others[0]).select("row", strip_text(key))
    for row, cell in conflicts.head(1).collect(engine="streaming").rows():
        remedy = (
            "its mark may be a decimal or separate thousands. Set decimal (--decimal) to '.' or ','"
            if numbers
            else "the day or the month may come first. Set date_order (--date-order) to 'dmy' or 'mdy'"
        )
        raise DataError(f"{label} has {cell!r} in row {row}, which is ambiguous: {remedy}.")
    return first


def _describe_stray_words(
    rows: pl.LazyFrame, key: str, label: str, parser: pl.Expr, is_date: bool
) -> Iterator[str]:
    """Yield a warning if `parser` rejects few cells, judging by the first rows and the first rejections."""
    cells = (
        rows.select(text=strip_text(key), is_rejected=parser.is_null())
        .with_row_index("row")
        .filter(is_present(pl.col("text")))
    )
    sample = pl.concat(
        query.head(_STRAY_SAMPLE_ROWS).collect(engine="streaming")
        for query in (cells, cells.filter("is_rejected"))
    ).unique("row", maintain_order=True)
    counts = sample.group_by("text", "is_rejected", maintain_order=True).len()
    are_few = 2 * sample["is_rejected"].sum() <= len(sample)
    words = counts.filter("is_rejected")["text"].to_list() if are_few else []
    if not is_date:
        # A number with the other decimal mark, as 2,5 among 1.5 and 3.5, also keeps a column as text.
        other_numbers = [word for word in words if re.fullmatch(r"[-+]?(?:0|[1-9]\d*)[.,][\d.,]+", word)]
        words = find_stray_words(counts["text"].to_list(), counts["len"].to_list()) or other_numbers
    if words:
        stray_rows = rows.with_row_index("row").filter(strip_text(key).is_in(words))
        count, first_index = stray_rows.select(pl.len(), pl.min("row")).collect(engine="streaming").row(0)
        yield (
            f"{label} looks like {'dates' if is_date else 'numbers'} but has "
            f"{format_list([repr(word[:40]) for word in words], 3)} in {format_rows(count, first_index)}, so "
            "it is read as text. Correct or empty those cells, or list the column in text to keep it so."
        )
