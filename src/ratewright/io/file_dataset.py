"""A table in one file or many: a path, a glob, or a directory with Hive partitions such as year=2024/."""

import glob
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from ratewright.core.columns import ColumnBatch
from ratewright.core.errors import DataError
from ratewright.core.phrases import format_list
from ratewright.execution.datasets import ChunkedDataset
from ratewright.execution.spill import get_memory_budget
from ratewright.io.atomic_writes import PathLike
from ratewright.io.cell_parsers import is_present, is_zero_padded
from ratewright.io.data_source import PolarsSource
from ratewright.io.file_reader import FileReader, is_parquet, open_file, scan_parquet, translate_read_errors
from ratewright.io.notation import Notation, find_conflict, merge_notations
from ratewright.io.streaming_source import FRAME_ROWS, StreamingSource, stream_frames

SLICE_ROWS = 2 * FRAME_ROWS
_SUFFIXES = (".parquet", ".pq", ".csv", ".tsv", ".gz")
_HIVE_MISSING_VALUE = "__HIVE_DEFAULT_PARTITION__"
_PARQUET_BYTES_PER_ROW = 64  # Parquet can expand many times in memory, so its size is estimated by rows.


@dataclass(eq=False, repr=False)
class FileSource(StreamingSource):
    """Files read as one table. Small files' columns are cached once read, and large files are streamed."""

    readers: list[FileReader]
    partition_values: dict[str, pl.Series]  # a value for each file
    _cached_columns: dict[str, pl.Series] = field(default_factory=dict, init=False)
    # Each file's size and modification time when `_cached_columns` was last extended.
    _versions: list[tuple[int, int]] = field(default_factory=list, init=False)
    _cached_queries: dict[tuple[str, ...], list[pl.LazyFrame]] = field(default_factory=dict, init=False)

    @cached_property
    def column_names(self) -> list[str]:
        """The first file's columns, and then the partition keys."""
        return [*self.readers[0].column_names, *self.partition_values]

    @cached_property
    def paths(self) -> tuple[Path, ...]:
        """The files, in row order."""
        return tuple(reader.path for reader in self.readers)

    @cached_property
    def is_small(self) -> bool:
        """Whether the files fit in half of the memory budget."""
        byte_count = 0
        for path in self.paths:
            with translate_read_errors(path):
                byte_count += path.stat().st_size
                if is_parquet(path) and byte_count < get_memory_budget():
                    byte_count += _PARQUET_BYTES_PER_ROW * _count_rows(scan_parquet(path), path)
        return byte_count < get_memory_budget() / 2

    def build_queries(self, columns: Sequence[str]) -> list[pl.LazyFrame]:
        """Return a query for each file, all with the same column types."""
        if tuple(columns) in self._cached_queries:
            return self._cached_queries[tuple(columns)]
        selections = [self._select_columns(index, columns) for index in range(len(self.readers))]
        queries = [query for query, _ in selections]
        if len(queries) > 1:
            self._check_notations([notations for _, notations in selections], columns)
            queries = self._unify_types(queries, columns)
        if not self.is_small:  # A small table's queries hold its rows, which `read_frames` caches.
            self._cached_queries[tuple(columns)] = queries
        return queries

    def _select_columns(self, index: int, columns: Sequence[str]) -> tuple[pl.LazyFrame, dict[str, Notation]]:
        reader = self.readers[index]
        stored = [name for name in columns if name not in self.partition_values] or reader.column_names[:1]
        query, notations = reader.select_columns(stored, self.is_small)
        query = query.with_columns(
            pl.lit(values[index], values.dtype).alias(name) for name, values in self.partition_values.items()
        )
        with translate_read_errors(reader.path):
            names = query.collect_schema().names()
        return query.select(pl.nth(names.index(name)) for name in columns), notations

    def _check_notations(self, file_notations: list[dict[str, Notation]], columns: Sequence[str]) -> None:
        """Raise a DataError if files that are each consistent differ, as in one with £ and one with €."""
        for name in columns:
            by_path = {
                path: merge_notations([notations[name]])
                for path, notations in zip(self.paths, file_notations, strict=True)
                if name in notations
            }
            decimal = self.readers[0].parse_options.decimal
            if conflict := find_conflict(name, merge_notations(by_path.values()), decimal):
                examples = [
                    next(
                        f"{value} in {path}"
                        for path in by_path
                        if value in by_path[path][conflict.property_name]
                    )
                    for value in conflict.values
                ]
                raise DataError(
                    f"Column {name!r} has {format_list(examples)}, which is ambiguous: {conflict.cause}."
                )

    def _unify_types(self, queries: list[pl.LazyFrame], columns: Sequence[str]) -> list[pl.LazyFrame]:
        def has_cell(predicate: Callable[[pl.Expr], pl.Expr], file: int, column: int) -> bool:
            query = queries[file].select(predicate(pl.nth(column).cast(pl.String)).any())
            with translate_read_errors(self.paths[file]):
                return bool(query.collect(engine="streaming").item())

        schemas = [query.collect_schema().dtypes() for query in queries]
        for column, name in enumerate(columns):
            dtypes = {file: schema[column] for file, schema in enumerate(schemas)}
            if len(set(dtypes.values())) == 1:
                continue
            if len(set(map(_describe_dtype, dtypes.values()))) > 1:
                # A file in which every value is missing does not affect the type.
                present = {file: dtypes[file] for file in dtypes if has_cell(is_present, file, column)}
                dtypes = present or {0: dtypes[0]}
            integer_files = [
                file for file in dtypes if dtypes[file].is_integer() and self.readers[file].text_table
            ]
            if integer_files and any(
                dtypes[file] == pl.String and has_cell(is_zero_padded, file, column) for file in dtypes
            ):
                dtypes |= dict.fromkeys(integer_files, pl.String())  # Beside 00501, 10001 is a code.
            common = _find_common_dtype(name, {self.paths[file]: dtype for file, dtype in dtypes.items()})
            queries = [
                query.with_columns(
                    (pl.nth(column) if file in dtypes else pl.lit(None)).cast(common).alias(name)
                )
                for file, query in enumerate(queries)
            ]
        return queries

    def read_frames(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Yield `columns` in row order: as one frame if the files are small, and otherwise streamed."""
        if self.is_small:
            if unread := [name for name in columns if name not in self._cached_columns]:
                self._cache_columns(unread)
            yield pl.DataFrame([self._cached_columns[name] for name in columns])
            return
        for query, path in zip(self.build_queries(columns), self.paths, strict=True):
            if is_parquet(path):
                yield from (collect_query(part, path) for part in slice_query(query, path))
            else:
                yield from stream_frames(query, path)

    def _cache_columns(self, names: list[str]) -> None:
        """Read more columns. If a file was rewritten, first check that they align with the cached ones."""
        versions = []
        for path in self.paths:
            with translate_read_errors(path):
                status = path.stat()
            versions.append((status.st_size, status.st_mtime_ns))
        stale_names = [] if versions == self._versions else list(self._cached_columns)
        frame = pl.concat(map(collect_query, self.build_queries([*names, *stale_names]), self.paths))
        if any(
            len(column) != len(frame) or (name in stale_names and not frame[name].equals(column))
            for name, column in self._cached_columns.items()
        ):
            raise DataError(f"{self.paths[0]} has changed since it was first read. Fit the model again.")
        self._cached_columns.update(frame.to_dict())
        self._versions = versions

    def _read_batches(self, names: dict[str, str]) -> ChunkedDataset[ColumnBatch]:
        if self.is_small:
            return PolarsSource(next(self.read_frames(self.list_required_columns(names))))._read_batches(
                names
            )
        return super()._read_batches(names)


def slice_query(query: pl.LazyFrame, path: Path) -> list[pl.LazyFrame]:
    """Split a Parquet file's query by rows. A slice takes far less memory than polars' read-ahead."""
    row_count = _count_rows(query, path) if is_parquet(path) else 0
    return [query.slice(start, SLICE_ROWS) for start in range(0, row_count, SLICE_ROWS)] or [query]


def collect_query(query: pl.LazyFrame, path: Path) -> pl.DataFrame:
    """Compute `query`, raising a DataError that names `path` if it fails."""
    with translate_read_errors(path):
        return query.collect()


def _count_rows(query: pl.LazyFrame, path: Path) -> int:
    return int(collect_query(query.select(pl.len()), path).item())


def _describe_dtype(dtype: pl.DataType) -> str:
    if dtype.is_numeric():
        return "numbers"
    return "TRUE and FALSE" if dtype == pl.Boolean else "dates" if dtype.is_temporal() else "text"


def _find_common_dtype(name: str, dtypes: dict[Path, pl.DataType]) -> pl.DataType:
    """Return a type for column `name` in all files: integers join floats, and categories join text."""
    (first_path, first_dtype), *others = dtypes.items()
    for path, dtype in others:
        if _describe_dtype(dtype) != _describe_dtype(first_dtype):
            raise DataError(
                f"{name} holds {_describe_dtype(dtype)} in {path}, but {_describe_dtype(first_dtype)} in "
                f"{first_path}. Save it with one type in every file."
            )
    if all(dtype == first_dtype for dtype in dtypes.values()):
        return first_dtype
    if all(dtype.is_integer() for dtype in dtypes.values()):
        return pl.Int64()
    return pl.Float64() if first_dtype.is_numeric() else pl.String()


def open_files(path: PathLike, text: Sequence[str] = (), **options: Any) -> FileSource:
    """Open the files that `path` stands for, in natural order. `options` are those of `read`."""
    root, files = _list_files(Path(path).expanduser())
    if not files:
        raise DataError(f"There are no CSV or Parquet files in {path}. Check the path.")
    files.sort(key=_build_natural_sort_key)
    # Parquet's stored types take precedence over `text`.
    readers = [open_file(file, text=() if is_parquet(file) else text, **options) for file in files]
    # polars parses Hive partitions for Parquet only, and would read postcode=00501 as a number.
    partitions = [
        dict(name.split("=", 1) for name in file.relative_to(root).parts[:-1] if "=" in name)
        for file in files
    ]
    partition_values = {
        key: _parse_partition_values([partition.get(key) for partition in partitions])
        for key in partitions[0]
        if key not in readers[0].column_names
    }
    return FileSource(readers, partition_values)


def _list_files(path: Path) -> tuple[Path, list[Path]]:
    """Return the directory below which partitions are named, and the files of a directory, glob or file."""
    if path.is_dir():
        files = (file for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES and file.is_file())
        return path, [
            file for file in files if all(name[0] not in "._" for name in file.relative_to(path).parts)
        ]
    if path.exists() or not re.search(r"[*?[]", str(path)):
        return path.parent, [path]
    # The name of a directory that exists is literal, even if it is "motor [2024]".
    root = next((parent for parent in path.parents if parent.is_dir()), Path(path.anchor))
    matches = glob.glob(str(path.relative_to(root)), root_dir=root, recursive=True)
    return root, [root / match for match in matches if (root / match).is_file()]


def _build_natural_sort_key(path: Path) -> list[int | str]:
    """Order runs of digits by value, so that part-2 precedes part-10."""
    return [
        int(part) if index % 2 else part for index, part in enumerate(re.split("([0-9]+)", path.as_posix()))
    ]


def _parse_partition_values(names: list[str | None]) -> pl.Series:
    values = [unquote(name) if name and name != _HIVE_MISSING_VALUE else None for name in names]
    column = pl.Series(values, dtype=pl.String)
    present = list(filter(None, values))
    if all(re.fullmatch(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?", value) for value in present):
        return column.cast(pl.Float64 if any("." in value for value in present) else pl.Int64)
    is_boolean = all(value.lower() in ("true", "false") for value in present)
    return column.str.to_lowercase() == "true" if is_boolean else column
