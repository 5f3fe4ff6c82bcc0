"""Rejection of total and subtotal rows, reading as little of a file as possible."""

from dataclasses import replace
from itertools import accumulate, pairwise
from pathlib import Path

import polars as pl

from ratewright.core.errors import DataError
from ratewright.core.phrases import format_list
from ratewright.io.cell_parsers import build_number_parsers
from ratewright.io.text_table import TextRows, TextTable, build_text_frame
from ratewright.io.total_evidence import AmountColumn, CellMatrix, find_total_rows
from ratewright.io.total_labels import TOTAL_PATTERN, LabelKind, classify_label

# These bound the cells or rows that are held in memory for the test.
_PREFIX_CELLS = 40_000
_MAX_FULLY_TESTED_CELLS = 500_000
_MAX_OUTLIERS = 5_000


def check_no_totals(path: Path, table: TextTable, rows: TextRows, decimal: str) -> None:
    """Raise a DataError if some rows hold the sums of other rows, in any column."""
    matrix = _load_matrix(table, rows, decimal)
    if totals := find_total_rows(matrix):
        numbers = format_list([str(matrix.row_indices[row] + 1) for row in totals], 5)
        subject = f"row {numbers} holds" if len(totals) == 1 else f"rows {numbers} hold"
        cells = format_list([repr(column[totals[0]][:40]) for column in matrix.text if column[totals[0]]], 4)
        raise DataError(
            f"In {path}, {subject} totals ({cells}), which would count other rows twice. Delete every total "
            "and subtotal row or, if these rows are data, pass the table as a data frame or as Parquet."
        )


def _load_matrix(table: TextTable, rows: TextRows, decimal: str) -> CellMatrix:
    """Load the rows to test. Only a suspect that is unlike the first rows costs a pass over a large file."""
    width = len(table.header)
    head = build_text_frame([row for row in table.head if "".join(row).strip()], width)
    matrix = _build_matrix(head, rows.height, decimal)
    if matrix.is_complete or rows.suspects.is_empty():
        return matrix
    is_outlier = _build_outlier_filter(matrix, decimal)
    has_label = pl.any_horizontal(pl.all().str.contains(TOTAL_PATTERN))
    has_outliers, has_labels = rows.suspects.select(outlier=is_outlier.any(), label=has_label.any()).row(0)
    is_fully_tested = rows.height * width <= _MAX_FULLY_TESTED_CELLS and (has_outliers or has_labels)
    row_count = rows.height if is_fully_tested else max(_PREFIX_CELLS // width, len(head))
    matrix = _build_matrix(rows.all_columns.head(row_count).collect(engine="streaming"), rows.height, decimal)
    if matrix.is_complete or not has_outliers or find_total_rows(matrix):
        return matrix
    return _aggregate_between_outliers(rows.all_columns, is_outlier, decimal)


def _get_text(key: int | str) -> pl.Expr:
    return pl.col(str(key)).str.strip_chars().fill_null("")


def _parse_amount(text: pl.Expr, decimal: str) -> pl.Expr:
    _, number = build_number_parsers(text, decimal)
    return pl.when(number.is_finite()).then(number).otherwise(0.0)


def _build_amount_column(*columns: pl.Series) -> AmountColumn:
    """Accumulate the values, absolute values and non-zero counts of a column's rows."""
    return AmountColumn(columns[0].to_list(), *([0, *accumulate(column.to_list())] for column in columns))


def _build_matrix(frame: pl.DataFrame, table_height: int, decimal: str) -> CellMatrix:
    # The columns are stacked, so that each pattern is compiled once.
    stacked = pl.concat(column.alias("text") for column in frame).to_frame().lazy().select(_get_text("text"))
    text = pl.col("text")
    cells = stacked.with_columns(kind=classify_label(text), value=_parse_amount(text, decimal)).collect()
    labels = [
        (index % frame.height, index // frame.height, LabelKind(kind))
        for index, kind in cells.with_row_index().select("index", "kind").drop_nulls().rows()
    ]
    numbers = cells.select("value", magnitude=pl.col("value").abs(), count=pl.col("value") != 0)
    starts = [index * frame.height for index in range(frame.width)]
    return CellMatrix(
        range(frame.height),
        [cells["text"].slice(start, frame.height).to_list() for start in starts],
        sorted(labels),
        [_build_amount_column(*numbers.slice(start, frame.height)) for start in starts],
        frame.height >= table_height,
    )


def _build_outlier_filter(head: CellMatrix, decimal: str) -> pl.Expr:
    """Select rows with two of: a total label, an empty cell where `head` has none, a very large number."""
    has_label = [_get_text(index).str.contains(TOTAL_PATTERN) for index in range(len(head.text))]
    has_gap = [_get_text(index) == "" for index, cells in enumerate(head.text) if all(cells)]
    is_large = []
    for index, (cells, (values, *_)) in enumerate(zip(head.text, head.amounts, strict=True)):
        is_identifier = all(previous < value for previous, value in pairwise(values))  # It exceeds any limit.
        is_text = all(cells) and not any(values) and any(cell[0].isalpha() for cell in cells)
        if not is_identifier and not is_text:
            is_large.append(_parse_amount(_get_text(index), decimal).abs() > 2 * max(map(abs, values)))
    signs = [pl.any_horizontal(tests).cast(pl.Int8) for tests in (has_label, has_gap, is_large) if tests]
    return pl.sum_horizontal(signs) >= 2


def _aggregate_between_outliers(table: pl.LazyFrame, is_outlier: pl.Expr, decimal: str) -> CellMatrix:
    """Stream the table into a matrix that keeps each outlier, and sums each run of other rows."""
    keys = table.collect_schema().names()
    outlier = pl.col("is_outlier")
    values = pl.col([f"value {key}" for key in keys])
    segments = (
        table.with_row_index("row")
        .with_columns(
            *(_parse_amount(_get_text(key), decimal).alias(f"value {key}") for key in keys),
            is_outlier=is_outlier,
        )
        # Outliers have odd segment numbers, and the runs between them even ones.
        .with_columns(segment=(2 * outlier.cum_sum() - outlier).clip(upper_bound=2 * _MAX_OUTLIERS))
        .group_by("segment")
        .agg(
            pl.col("row", *keys).first(),
            values.sum(),
            values.abs().sum().name.prefix("absolute "),
            (values != 0).sum().name.prefix("nonzero "),
        )
        .sort("segment")
        .collect(engine="streaming")
    )
    is_outlier_segment = pl.col("segment") % 2 == 1
    text = segments.select(pl.when(is_outlier_segment).then(key).otherwise(pl.lit("-")) for key in keys)
    amounts = [
        _build_amount_column(
            *segments.select(f"value {key}", f"absolute value {key}", f"nonzero value {key}")
        )
        for key in keys
    ]
    return replace(_build_matrix(text, 0, decimal), row_indices=segments["row"].to_list(), amounts=amounts)
