"""A table whose cells are text, from a delimited file or a workbook: its header and its non-empty rows.

A column's key in a frame is its index as text: '0', '1' and so on.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from ratewright.core.errors import DataError
from ratewright.core.phrases import format_list
from ratewright.io.total_labels import TOTAL_FRAGMENT_PATTERN

HEAD_ROWS = 200
MAX_BYTES = 2**30  # of a file that has to be decompressed or decoded in memory
MAX_COLUMNS = 20_000

# `materialize_query`, or the identity for a file that is too large to hold in memory.
Materializer = Callable[[pl.LazyFrame], pl.LazyFrame]
_UNIT_SEPARATOR = "\x1f"
_NUMERIC = re.compile(r"\s*[-+]?\d[\d.,/: -]*")


def materialize_query(query: pl.LazyFrame) -> pl.LazyFrame:
    """Compute `query` once, and return a query over the result in memory."""
    return query.collect(engine="streaming").lazy()


@dataclass(frozen=True)
class TextRows:
    """The non-empty data rows. `suspects` is a sample of the rows that could be totals."""

    all_columns: pl.LazyFrame
    selected_columns: pl.LazyFrame
    height: int
    suspects: pl.DataFrame


@dataclass(frozen=True)
class TextTable:
    """A header, the first rows below it, and a function that loads the columns with given keys."""

    header: Sequence[str]
    head: Sequence[Sequence[str]]
    load_rows: Callable[[Sequence[str], Materializer], TextRows]
    separator: str | None = None
    is_streamable: bool = False  # whether polars can scan the file without conversion


def find_header_row(path: Path, rows: Sequence[Sequence[str]]) -> int:
    """Return the index of the first row that is not a title. A title ends before the table's last column."""
    # The indices of the non-empty cells of each non-empty row.
    filled = {
        index: columns
        for index, row in enumerate(rows)
        if (columns := [column for column, cell in enumerate(row) if cell.strip()])
    }
    if not filled:
        raise DataError(f"{path} is empty. It needs a row of column names and then the data.")
    if max(map(len, rows)) > MAX_COLUMNS:
        raise DataError(f"{path} has more than the limit of {MAX_COLUMNS:,} columns. Save those you need.")
    text_rows = [index for index in filled if not any(map(_NUMERIC.fullmatch, rows[index]))]
    full_row = sorted(filled.values(), key=len)[-2:][0]  # the second fullest, since one row may be ragged
    # Text rows above the first full row that has numbers cannot be data.
    body_start = next((i for i in filled if i not in text_rows and len(filled[i]) >= len(full_row)), 0)

    def is_title(index: int) -> bool:
        columns = filled[index]
        is_sparse = 2 * len(columns) < len(full_row) or (
            len(columns) == 1 and any(other > index for other in text_rows)
        )
        # A later row is a better header if it extends further right, or starts a block after an empty row.
        has_better_header = any(
            filled[other][-1] > columns[-1] or (other - 1 not in filled and other + 1 in filled)
            for other in text_rows
            if index < other < body_start and len(columns) <= len(filled[other]) <= len(full_row)
        )
        return has_better_header or (is_sparse and columns[-1] < full_row[-1])

    header_index = next(index for index in filled if not is_title(index))
    numbers = [cell for cell in rows[header_index] if _NUMERIC.fullmatch(cell)]
    if len(numbers) == len(filled[header_index]) or any(re.fullmatch(r"0[.,]\d+", cell) for cell in numbers):
        raise DataError(
            f"{path} has no header: its table starts with {format_list(rows[header_index], 4)}. "
            "Add a row of column names."
        )
    return header_index


def build_text_frame(rows: Sequence[Sequence[str]], width: int) -> pl.DataFrame:
    """Return `rows`, padded or truncated to `width`, as a frame with keys for names."""
    padded = [[*row, *[""] * (width - len(row))][:width] for row in rows]
    return pl.DataFrame(padded, dict.fromkeys(map(str, range(width)), pl.String), orient="row")


def sample_suspect_lines(
    lines: pl.LazyFrame, separator: str, is_required: pl.Expr, flag: pl.Expr
) -> pl.DataFrame:
    """In one pass, keep the first and last line of each total label, count of empty cells and `flag` value.

    `lines` has the columns "row" and "line", and the result has "flag" and "line". A line with neither a
    label nor an empty cell is skipped unless it meets `is_required`.
    """
    line = pl.col("line")
    # Two searches take half the time of one pattern that includes the two-character literal.
    has_label = line.str.contains(TOTAL_FRAGMENT_PATTERN)
    has_inner_gap = line.str.contains(2 * separator, literal=True)
    has_outer_gap = line.str.starts_with(separator) | line.str.ends_with(separator)
    # The letters after a fragment distinguish "Total" from "Total loss".
    label = line.str.extract_all(f"(?:{TOTAL_FRAGMENT_PATTERN})[ A-Za-z]{{0,3}}").list.join("")
    gap_count = line.str.count_matches(2 * separator, literal=True) + has_outer_gap
    groups = (
        lines.filter(has_label | has_inner_gap | has_outer_gap | is_required)
        .with_columns(flag=flag, label=label, gap_count=gap_count)
        .group_by("flag", "label", "gap_count")
        .agg(line.first(), last_line=line.last())
        .collect(engine="streaming")
    )
    return pl.concat([groups.select("flag", "line"), groups.select("flag", line="last_line")])


def drop_blank_rows(all_columns: pl.LazyFrame, selected_columns: pl.LazyFrame, height: int) -> TextRows:
    """Read every column once, and drop blank rows by index, so that later passes read only a selection."""
    line = pl.concat_str(pl.all().fill_null(""), separator=_UNIT_SEPARATOR)
    is_blank = pl.col("line").str.contains(rf"^[\s{_UNIT_SEPARATOR}]*$")
    lines = all_columns.select(line=line).with_row_index("row")
    sample = sample_suspect_lines(lines, _UNIT_SEPARATOR, is_blank, pl.when(is_blank).then("row"))
    blank_rows = sample["flag"].drop_nulls().unique()
    if len(blank_rows):
        all_columns, selected_columns = (
            query.with_row_index("row").remove(pl.col("row").is_in(blank_rows.implode())).drop("row")
            for query in (all_columns, selected_columns)
        )
    suspect_rows = sample.filter(pl.col("flag").is_null())["line"].str.split(_UNIT_SEPARATOR).to_list()
    suspects = build_text_frame(suspect_rows, len(all_columns.collect_schema()))
    return TextRows(all_columns, selected_columns, height - len(blank_rows), suspects)
