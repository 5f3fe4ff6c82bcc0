"""Reading one CSV, TSV, gzip, xlsx or Parquet file."""

import codecs
import csv
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from zipfile import BadZipFile

import polars as pl

from ratewright.core.errors import DataError, OptionError, emit_warning
from ratewright.core.option_checks import check_choice
from ratewright.core.phrases import format_list, format_suggestion
from ratewright.io.atomic_writes import PathLike
from ratewright.io.cell_parsers import DATE_ORDERS, ParseOptions, infer_decimal_mark
from ratewright.io.delimited import open_delimited
from ratewright.io.notation import Notation
from ratewright.io.text_table import Materializer, TextTable, materialize_query
from ratewright.io.total_rows import check_no_totals
from ratewright.io.type_inference import infer_types
from ratewright.io.workbooks import open_workbook

MAX_IN_MEMORY_BYTES = 2**28  # `read` streams a larger file once for each pass, to save memory.
_READ_ERRORS = (
    OSError,
    EOFError,
    UnicodeError,
    BadZipFile,
    csv.Error,
    zlib.error,
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
)


@dataclass(frozen=True, repr=False)
class FileReader:
    """A file whose column names are known, and whose rows are read when columns are selected."""

    path: Path
    column_names: tuple[str, ...]
    column_keys: tuple[str, ...]
    text_columns: frozenset[str]  # in lower case
    parse_options: ParseOptions
    text_table: TextTable | None  # None for Parquet, which stores its types
    separator: str | None  # None unless this is a delimited file

    def select_columns(
        self, columns: Sequence[str], in_memory: bool
    ) -> tuple[pl.LazyFrame, dict[str, Notation]]:
        """Return the typed `columns` and their notations. Unless `in_memory`, they stream if possible."""
        names = {self._get_column_key(name): name for name in columns}
        typed_names = {key: name for key, name in names.items() if name.casefold() not in self.text_columns}
        with translate_read_errors(self.path):
            if self.text_table is None:
                query = scan_parquet(self.path).select(
                    (pl.nth(int(key)) if key in typed_names else pl.nth(int(key)).cast(pl.String)).alias(name)
                    for key, name in names.items()
                )
                return query, {}
            is_streamed = self.text_table.is_streamable and not in_memory
            materialize: Materializer = pl.LazyFrame.lazy if is_streamed else materialize_query
            rows = self.text_table.load_rows(list(names), materialize)
            check_no_totals(self.path, self.text_table, rows, self.parse_options.likely_decimal or ".")
            query, warnings, notations = infer_types(
                rows.selected_columns, self.parse_options, typed_names, self.path, materialize
            )
            for warning in warnings:
                emit_warning(warning)
            return materialize(query).select(
                pl.col(key).alias(name) for key, name in names.items()
            ), notations

    def _get_column_key(self, name: str) -> str:
        if name not in self.column_names:
            hint = format_suggestion(str(name), self.column_names)
            raise DataError(
                f"{self.path} has no column {name!r}.{hint} It has {format_list(self.column_names)}."
            )
        if self.column_names.count(name) > 1:
            raise DataError(f"{self.path} has more than one column named {name!r}. Rename or remove one.")
        return self.column_keys[self.column_names.index(name)]


def read(
    path: PathLike,
    *,
    sheet: str | int | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    earliest_year: int | None = None,
    text: Sequence[str] = (),
    columns: Sequence[str] | None = None,
) -> pl.DataFrame:
    r"""Read a CSV, TSV, gzip, xlsx or Parquet file.

    Title rows and empty rows are skipped. Each column's type (integer, float, boolean, date or text) is
    inferred from all of its rows, and codes with a leading zero stay text. Parquet keeps its stored types.

    Parameters
    ----------
    path : str or path-like
        The file. Its format is detected from its content.
    sheet : str or int, optional
        The name of a worksheet, or its position from 1. The default is the first visible sheet with a table.
    encoding : str, default "utf-8"
        The encoding of a text file, which is never guessed. Excel often writes "cp1252" or "utf-16".
    separator : str, optional
        One character, or "tab". By default a comma, semicolon, tab or ``|`` is detected.
    decimal : {".", ","}, optional
        The decimal mark. It is needed only if no number in the file determines it.
    date_order : {"dmy", "mdy", "ymd"}, optional
        The order of a date's parts. It is needed only if no date in the column determines it.
    earliest_year : int, optional
        The first of the 100 years that two-digit years stand for. By default it is 1970, and a year more
        than five years ahead is an error.
    text : sequence of str, optional
        The columns to keep as text, matched in any letter case.
    columns : sequence of str, optional
        The columns to read. The default is all of them.

    Returns
    -------
    polars.DataFrame
        The data rows, with null for missing values.

    Raises
    ------
    DataError
        If the file is missing, damaged or too large; has no header, a row longer than its header, or total
        rows; lacks `sheet` or one of `columns`; or has an ambiguous number or date in a selected column.
    OptionError
        If an option is invalid, or `sheet` is given for a file that is not a workbook.

    Warns
    -----
    FitWarning
        If a few stray words keep a column of numbers or dates as text, or if several sheets hold data and
        `sheet` is not given.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "policies.csv")
    ...     _ = path.write_text("Motor book\n\npostcode;value\n00501;1.250,50\n")
    ...     read(path).to_dicts()
    [{'postcode': '00501', 'value': 1250.5}]
    """
    reader = open_file(path, sheet, encoding, separator, decimal, date_order, earliest_year, text)
    names = reader.column_names if columns is None else list_names(columns)
    if not names:
        return pl.DataFrame()
    with translate_read_errors(path):
        query, _ = reader.select_columns(names, reader.path.stat().st_size <= MAX_IN_MEMORY_BYTES)
        return query.collect()


def open_file(
    path: PathLike,
    sheet: str | int | None = None,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    earliest_year: int | None = None,
    text: Sequence[str] = (),
) -> FileReader:
    """Locate the table in a file, to read some of its columns later. The options are those of `read`."""
    separator = "\t" if separator in ("tab", r"\t") else separator
    _check_options(encoding, separator, decimal, date_order, earliest_year)
    file = Path(path).expanduser().absolute()
    with translate_read_errors(path):
        if file.exists() and not file.is_file():
            raise DataError(f"Cannot read {path}: it is a directory or a pipe. Give the name of a file.")
        with file.open("rb") as stream:
            magic = stream.read(4)
        if magic == b"\xd0\xcf\x11\xe0":
            raise DataError(f"{path} is an xls workbook or has a password. Save it as plain xlsx or CSV.")
        if magic == b"PK\3\4":
            table = open_workbook(file, sheet, decimal or ".")
        elif sheet is not None:
            raise OptionError(f"{path} is not an xlsx workbook, so it has no sheets. Leave out sheet.")
        elif magic == b"PAR1" or is_parquet(file):
            table = None
        else:
            encoding = codecs.lookup(encoding).name.removesuffix("-sig")
            table = open_delimited(file, magic.startswith(b"\x1f\x8b"), encoding, separator)
        header = table.header if table else scan_parquet(file).collect_schema().names()
    head = table.head if table else []
    separator = table.separator if table else None
    filled_columns = {index for row in head for index, cell in enumerate(row) if cell.strip()}
    names = {
        str(index): " ".join(name.split()) or f"column_{index + 1}"
        for index, name in enumerate(header)
        if name.strip() or index in filled_columns
    }
    likely_decimal = decimal or infer_decimal_mark([cell for row in head for cell in row], separator)
    text_columns = frozenset(name.strip().casefold() for name in list_names(text))
    options = ParseOptions(decimal, date_order, likely_decimal, earliest_year)
    return FileReader(file, tuple(names.values()), tuple(names), text_columns, options, table, separator)


def list_names(names: Sequence[str]) -> list[str]:
    """Return `names` as a list. A single str is one name, and not a sequence of characters."""
    return [names] if isinstance(names, str) else list(names)


def is_parquet(path: Path) -> bool:
    """Return whether `path` has a Parquet suffix."""
    return path.suffix.lower() in (".parquet", ".pq")


def scan_parquet(path: Path) -> pl.LazyFrame:
    """Scan exactly this file, even if its name looks like a glob or its directory's like a partition."""
    return pl.scan_parquet(path, glob=False, hive_partitioning=False)


@contextmanager
def translate_read_errors(path: PathLike) -> Iterator[None]:
    """Turn a failure to read a file into a DataError that names it.

    Examples
    --------
    >>> with translate_read_errors("old.csv"):
    ...     open("old.csv")
    Traceback (most recent call last):
    ratewright.core.errors.DataError: Cannot read old.csv: there is no such file. Check the path.
    """
    try:
        yield
    except FileNotFoundError as error:
        raise DataError(f"Cannot read {path}: there is no such file. Check the path.") from error
    except _READ_ERRORS as error:
        cause = str(getattr(error, "strerror", None) or error).partition("\n")[0][:200]
        if isinstance(error, UnicodeError) or re.search("(?i)utf-?8", cause):
            remedy = "Save it as UTF-8, or set encoding (--encoding), for example to cp1252 or utf-16."
        elif isinstance(error, PermissionError):
            remedy = "Check that you may read it, and close it in any other program, such as Excel."
        else:
            remedy = "Check that it is a complete, readable CSV, xlsx or Parquet file, or save it again."
        raise DataError(f"Cannot read {path}: {cause}. {remedy}") from error


def _check_options(
    encoding: str, separator: str | None, decimal: str | None, date_order: str | None, earliest_year: object
) -> None:
    is_one_byte = isinstance(separator, str) and len(separator.encode()) == 1
    if separator is not None and (not is_one_byte or separator in '"\r\n'):
        raise OptionError(f"separator must be one character, such as ';', or 'tab', not {separator!r}.")
    if decimal not in (None, ".", ","):
        raise OptionError(f"decimal must be '.' or ',', not {decimal!r}.")
    if date_order is not None:
        check_choice("date_order", date_order, DATE_ORDERS)
    is_year = isinstance(earliest_year, Integral) and 1000 <= int(earliest_year) <= 9900
    if earliest_year is not None and not is_year:
        raise OptionError(f"earliest_year must be a four-digit year, such as 1930, not {earliest_year!r}.")
    try:
        "a".encode(encoding)
    except (LookupError, TypeError, UnicodeError):
        raise OptionError(f"encoding cannot be {encoding!r}. Try utf-8, cp1252 or utf-16.") from None
