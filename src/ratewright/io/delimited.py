"""Locating the table in a CSV or TSV file. polars reads it, and parses only the selected columns."""

import csv
import gzip
import io
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import polars as pl

from ratewright.core.errors import DataError
from ratewright.io.text_table import (
    HEAD_ROWS,
    MAX_BYTES,
    Materializer,
    TextRows,
    TextTable,
    build_text_frame,
    drop_blank_rows,
    find_header_row,
    sample_suspect_lines,
)

_SAMPLE_CHARACTERS = 2**20
_SAMPLE_LINES = 5 * HEAD_ROWS  # A quoted cell may span lines.
_LINE_END_SAMPLE_BYTES = 2**16
# polars overlooks a long row unless it reads every column, so it is asked for a few past the header's end.
_OVERFLOW_COLUMNS = ("overflow 1", "overflow 2", "overflow 3")
_LONG_ROW = "a row has more values than the header"


def open_delimited(path: Path, is_gzip: bool, encoding: str, separator: str | None) -> TextTable:
    """Find the separator, unless it is given, and the header."""

    def read_text(max_characters: int) -> str:
        with (gzip.open if is_gzip else open)(path, "rt", encoding=encoding) as stream:
            return str(stream.read(max_characters)).removeprefix("\ufeff")

    def read_all_text() -> str:
        if path.stat().st_size < MAX_BYTES and len(text := read_text(MAX_BYTES + 1)) < MAX_BYTES:
            return text
        raise DataError(
            f"{path} holds over {MAX_BYTES:,} bytes, the limit for text that is compressed, "
            "irregular or not UTF-8. Save it as plain UTF-8 CSV or as Parquet."
        )

    if "\0" in (sample := read_text(_SAMPLE_CHARACTERS)):
        raise UnicodeError("it holds zero bytes")
    lines = list(islice(io.StringIO(sample), _SAMPLE_LINES))
    if lines and (declaration := re.fullmatch(r'"?sep=(.)"?\s*', lines[0])):  # Excel's convention
        separator = separator or declaration[1]
        lines[0] = "\n"
    delimiter = separator or max("\t;,|", key=partial(_score_separator, lines))
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    numbered_rows = [(reader.line_num, row) for row in islice(reader, HEAD_ROWS)]
    rows = [row for _, row in numbered_rows]
    header_index = find_header_row(path, rows)
    width = len(rows[header_index])
    title_lines = numbered_rows[header_index - 1][0] if header_index else 0
    with path.open("rb") as stream:
        has_cr_line_ends = re.search(rb"\r[^\n]", stream.read(_LINE_END_SAMPLE_BYTES))
    has_spaced_quotes = any(f'{delimiter} "' in line for line in lines)
    is_streamable = encoding == "utf-8" and not (is_gzip or has_cr_line_ends or has_spaced_quotes)

    def load_rows(keys: Sequence[str], materialize: Materializer) -> TextRows:
        if not has_spaced_quotes:
            with suppress(pl.exceptions.ComputeError, pl.exceptions.SchemaError):
                source = path if is_streamable else read_all_text().encode()
                return _scan_rows(source, delimiter, title_lines, width, keys, materialize)
        source = _standardize_csv(path, read_all_text(), delimiter, title_lines, width)
        return _scan_rows(source, delimiter, 0, width, keys, materialize)

    return TextTable(rows[header_index], rows[header_index + 1 :], load_rows, delimiter, is_streamable)


def _score_separator(lines: Sequence[str], separator: str) -> tuple[int, int]:
    """Return the number of rows that `separator` splits to a header's width, and that width as a tie-break.

    A comma's width is capped, because decimal commas inflate it.
    """
    rows = [row for row in csv.reader(lines[:HEAD_ROWS], delimiter=separator) if len(row) > 1]
    widths = [len(row) for row in rows]
    header_widths = {len(row) for row in rows if any(cell.strip(' "')[:1].isalpha() for cell in row)}
    row_count, width = max(((widths.count(width), width) for width in header_widths), default=(0, 0))
    return row_count, width if separator != "," else min(width, 2)


def _scan_rows(
    source: Path | bytes,
    separator: str,
    title_lines: int,
    width: int,
    keys: Sequence[str],
    materialize: Materializer,
) -> TextRows:
    """Scan standard CSV. Anything else raises polars' ComputeError or SchemaError."""
    scan_table = partial(
        pl.scan_csv,
        source,
        separator=separator,
        skip_lines=title_lines,
        has_header=False,
        skip_rows_after_header=1,
        schema=dict.fromkeys([*map(str, range(width)), *_OVERFLOW_COLUMNS], pl.String),
        missing_columns="insert",
        raise_if_empty=False,
        glob=False,
    )
    table = scan_table(truncate_ragged_lines=True)
    is_long = pl.coalesce(_OVERFLOW_COLUMNS).is_not_null()
    selected = materialize(table.select(*keys, is_long=is_long))
    may_be_blank = pl.coalesce(keys).str.strip_chars().fill_null("") == ""
    summary = selected.select(pl.len(), pl.col("is_long").any(), may_be_blank.any())
    height, has_long_rows, may_have_blank_rows = summary.collect(engine="streaming").row(0)
    if has_long_rows:
        raise pl.exceptions.ComputeError(_LONG_ROW)
    # The other columns are parsed only if a row may be blank, or if a quote, perhaps stray, joins lines.
    if not may_have_blank_rows:
        lines = pl.scan_lines(source, glob=False).slice(title_lines + 1).with_row_index("row")
        is_past_end = pl.col("row") >= height
        is_long_line = _is_long_line(pl.col("line"), separator, width)
        flag = pl.when(is_past_end).then(pl.lit("multiline")).when(is_long_line).then(pl.lit("long"))
        sample = sample_suspect_lines(lines, separator, is_past_end, flag)
        if "multiline" not in sample["flag"]:
            if "long" in sample["flag"]:
                raise pl.exceptions.ComputeError(_LONG_ROW)
            suspects = build_text_frame(list(csv.reader(sample["line"], delimiter=separator)), width)
            return TextRows(table.drop(_OVERFLOW_COLUMNS), selected.drop("is_long"), height, suspects)
    # The filter keeps every row. It makes polars read every column, and so reject a row that is longer still.
    strict_table = scan_table(truncate_ragged_lines=False).filter(~is_long)
    return drop_blank_rows(strict_table.drop(_OVERFLOW_COLUMNS), selected.drop("is_long"), height)


def _is_long_line(line: pl.Expr, separator: str, width: int) -> pl.Expr:
    """Return whether a line has a value past `width` cells and the empty cells of `_OVERFLOW_COLUMNS`."""
    candidate = pl.when(line.str.contains(separator * (len(_OVERFLOW_COLUMNS) + 1), literal=True)).then(line)
    unquoted = candidate.str.replace_all('"[^"]+"', "quoted").str.strip_chars_end(f'{separator} \t"')
    return unquoted.str.count_matches(separator, literal=True) >= width


def _standardize_csv(path: Path, text: str, separator: str, title_lines: int, width: int) -> bytes:
    """Convert irregular text, such as `a, "b, c"` or `5" rims`, to standard CSV, or name the invalid line."""
    lines = islice(io.StringIO(text), title_lines, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    writer = csv.writer(output := io.StringIO(), delimiter=separator)
    line_number = title_lines + 1
    try:
        for row in reader:
            if "".join(row[width:]).strip():
                raise DataError(
                    f"Line {line_number} of {path} has {len(row)} values, but the header has {width}. Put "
                    f"quotes around values that hold {separator!r}, or set separator (--separator)."
                )
            writer.writerow(row[:width])
            line_number = title_lines + reader.line_num + 1
    except csv.Error as error:
        raise DataError(
            f"Line {line_number} of {path} has a stray quote ({error}). Close or remove it."
        ) from error
    return output.getvalue().encode()
