"""Writing a data source's rows, with new columns appended, one frame at a time."""

import gzip
import io
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import polars as pl

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import DataError, OptionError
from ratewright.io.atomic_writes import PathLike, write_atomically
from ratewright.io.data_source import DataSource, PolarsSource
from ratewright.io.escaping import escape_formulas, warn_about_formulas
from ratewright.io.file_dataset import FileSource
from ratewright.io.file_reader import FileReader, scan_parquet
from ratewright.io.open_source import Data, iterate_frames, open_data_source
from ratewright.io.streaming_source import enumerate_frames
from ratewright.io.text_table import materialize_query
from ratewright.io.type_inference import infer_types

MAX_EXCEL_ROWS = 1_048_575  # below the header
MAX_EXCEL_COLUMNS = 16_384
MAX_EXCEL_CHARACTERS = 32_767
MAX_EXCEL_DIGITS = 15
_COLUMN_WIDTH = 12  # Excel's default is too narrow for a date.
_GZIP_LEVEL = 4  # Higher levels are much slower, and save little.

NewColumns = Callable[[DataSource], Mapping[str, FloatArray]]


def open_passthrough_source(
    data: Data, numbers: Sequence[str], text: Sequence[str], **file_options: Any
) -> DataSource:
    """Open `data` so that a text file's columns, other than `numbers`, are copied exactly to the output.

    A workbook's columns, other than `text`, keep their numbers and dates.
    """
    parsed_names = {name.strip().casefold() for name in numbers}
    file_options["scheduler"] = None  # This process writes the output, so it also reads the rows.
    if not (isinstance(data, str | Path) and Path(data).suffix.lower() == ".xlsx"):
        names = open_data_source(data, **file_options).column_names
        text = [name for name in names if name.casefold() not in parsed_names]
    return open_data_source(data, text, **file_options)


def append_columns(source: DataSource, compute: NewColumns) -> Iterator[pl.DataFrame]:
    """Yield the frames of `source`, each with the columns that `compute` returns for its rows."""
    for first_row, frame in enumerate_frames(iterate_frames(source), "Scoring"):
        columns = compute(PolarsSource(frame, first_row=first_row))
        if duplicates := [name for name in columns if name in frame.columns]:
            raise DataError(
                f"The data already has a column {duplicates[0]!r}. Rename it, or choose another with column=."
            )
        yield frame.hstack([pl.Series(name, values, nan_to_null=True) for name, values in columns.items()])


def write_frames(
    frames: Iterable[pl.DataFrame],
    path: PathLike,
    inputs: Iterable[PathLike],
    input_source: DataSource | None = None,
    *,
    for_spreadsheet: bool = False,
) -> None:
    """Write CSV, TSV (either perhaps gzipped), Parquet or xlsx, according to the suffix of `path`.

    CSV takes the semicolons and decimal commas of the file of `input_source`. A failure changes no file.
    `for_spreadsheet` escapes formulas in CSV and TSV. The other formats store text as text.
    """
    name = Path(path).name.lower()
    suffix = name.removesuffix(".gz").rpartition(".")[2]
    if suffix not in ("csv", "tsv", "txt") and not name.endswith((".parquet", ".xlsx")):
        raise OptionError(
            f"Cannot tell what kind of file {path} should be. End it in .csv, .tsv, .parquet or .xlsx."
        )
    with write_atomically(path, inputs) as temporary_path:
        try:
            if suffix == "parquet":
                _write_parquet(iter(frames), temporary_path)
            elif suffix == "xlsx":
                _write_workbook(frames, temporary_path, _get_text_reader(input_source))
            else:
                with (
                    gzip.open(temporary_path, "wb", _GZIP_LEVEL)
                    if name.endswith(".gz")
                    else temporary_path.open("wb") as file
                ):
                    write_delimited(
                        frames,
                        file,
                        input_source,
                        "\t" if suffix == "tsv" else None,
                        for_spreadsheet=for_spreadsheet,
                    )
        except pl.exceptions.PolarsError as error:
            raise OSError(str(error).partition("\n")[0]) from error


def write_delimited(
    frames: Iterable[pl.DataFrame],
    file: IO[bytes] | gzip.GzipFile,
    input_source: DataSource | None,
    separator: str | None = None,
    *,
    for_spreadsheet: bool = False,
) -> None:
    """Write `frames` to an open `file`. The other parameters are as in `write_frames`."""
    reader = _get_text_reader(input_source)
    input_separator = reader.separator if reader else ","
    has_decimal_comma = bool(reader and reader.parse_options.likely_decimal == "," and input_separator != ",")
    separator = separator or (";" if has_decimal_comma or input_separator == ";" else ",")
    has_warned = False
    for index, frame in enumerate(frames):
        _check_flat_columns(frame)
        if for_spreadsheet:
            frame = escape_formulas(frame)
        elif not has_warned:
            has_warned = warn_about_formulas(frame, "the output")
        # Given the file itself, polars would write to its descriptor, bypassing compression.
        frame.write_csv(
            text := io.BytesIO(),
            separator=separator,
            decimal_comma=has_decimal_comma,
            include_header=index == 0,
            include_bom=for_spreadsheet and index == 0,
        )
        file.write(text.getvalue())


def _get_text_reader(source: DataSource | None) -> FileReader | None:
    """Return the reader of the first file of `source`, if that is a CSV or TSV file."""
    return source.readers[0] if isinstance(source, FileSource) and source.readers[0].separator else None


def _check_flat_columns(frame: pl.DataFrame) -> None:
    for name, dtype in frame.schema.items():
        if dtype.is_nested() or dtype in (pl.Binary, pl.Object):
            raise DataError(f"{name} holds {dtype}, which does not fit in a cell. Write Parquet, or drop it.")


def _write_parquet(frames: Iterator[pl.DataFrame], path: Path) -> None:
    first_frames = list(islice(frames, 2))
    if len(first_frames) == 1:
        first_frames[0].write_parquet(path)
        return
    # polars cannot append to a Parquet file, so the frames are staged in a directory beside it.
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as directory:
        parts = []
        for index, frame in enumerate(chain(first_frames, frames)):
            frame.write_parquet(part := Path(directory, f"{index}.parquet"), compression="lz4")
            parts.append(scan_parquet(part))
        pl.concat(parts, how="vertical_relaxed", parallel=False).sink_parquet(path)


def _write_workbook(frames: Iterable[pl.DataFrame], path: Path, reader: FileReader | None) -> None:
    parts: list[pl.DataFrame] = []
    for frame in frames:
        _check_flat_columns(frame)
        parts.append(frame)
        if sum(map(len, parts)) > MAX_EXCEL_ROWS or frame.width > MAX_EXCEL_COLUMNS:
            raise DataError(
                f"A worksheet holds at most {MAX_EXCEL_ROWS:,} rows and {MAX_EXCEL_COLUMNS:,} columns. "
                "Write CSV or Parquet."
            )
    table = pl.concat(parts, how="vertical_relaxed")
    columns = {column.name: _convert_for_excel(column, reader) for column in table}
    options = {"nan_inf_to_errors": True, "remove_timezone": True, "default_date_format": "yyyy-mm-dd"}
    content = io.BytesIO()
    with import_module("xlsxwriter").Workbook(content, options | {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for index, (name, column) in enumerate(columns.items()):
            for row, value in enumerate(chain([name], column)):
                if isinstance(value, str):
                    write_text_cell(sheet, row, index, value)
                elif value is not None:
                    sheet.write(row, index, value)
        sheet.set_column(0, len(columns) - 1, _COLUMN_WIDTH)
        sheet.freeze_panes(1, 0)
    path.write_bytes(content.getvalue())


def write_text_cell(sheet: Any, row: int, column: int, text: str) -> None:
    """Write `text` to an xlsxwriter worksheet literally: not as a formula, a link or rich-text markup."""
    if text.startswith("<r>") and text.endswith("</r>"):  # write_string would copy this into the XML.
        sheet.write_rich_string(row, column, text[:1], text[1:2], text[2:])
    else:
        sheet.write_string(row, column, text)


def _convert_for_excel(column: pl.Series, reader: FileReader | None) -> pl.Series:
    """Parse a text file's numbers, and convert to text the identifiers that Excel would round."""
    name = column.name
    column = column.alias("0")  # Series methods would interpret a name such as ^x$ as a regex.
    if reader and column.dtype == pl.String:
        with suppress(DataError):  # An ambiguous column stays as it was written.
            table, *_ = infer_types(
                column.to_frame().lazy(), reader.parse_options, {"0": name}, reader.path, materialize_query
            )
            parsed = table.collect().to_series()
            column = parsed if parsed.dtype.is_numeric() else column
    is_long = column.dtype.is_integer() and (column.cast(pl.Float64).abs() >= 10**MAX_EXCEL_DIGITS).any()
    if is_long or isinstance(column.dtype, pl.Enum | pl.Categorical):
        column = column.cast(pl.String)
    if column.dtype == pl.String and (column.str.len_chars() > MAX_EXCEL_CHARACTERS).any():
        raise DataError(
            f"{name} has over {MAX_EXCEL_CHARACTERS:,} characters in a cell. Write CSV or Parquet."
        )
    return column
