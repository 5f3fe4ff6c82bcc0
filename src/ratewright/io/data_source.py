"""Data sources: named columns that can be read in batches, wherever the rows are stored."""

import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import polars as pl

from ratewright.core.arrays import BoolArray
from ratewright.core.columns import Column, ColumnBatch
from ratewright.core.errors import DataError, RatewrightError
from ratewright.core.phrases import format_list, format_suggestion
from ratewright.execution.datasets import CHUNK_ROWS, ChunkedDataset, LocalDataset
from ratewright.execution.threads import map_parallel
from ratewright.io.conversion import convert_series

# The partition count doubles at each of these row counts, and then grows in proportion: enough to keep
# threads busy, and few enough that merging their sums costs little.
_PARTITION_DOUBLING_ROWS = (40_000, 200_000, 1_000_000)
_PARTITION_GROWTH_ROWS = 5_000_000
_DETACHED_MESSAGE = "This result was unpickled, and a pickle holds no rows. Compute it again from the data."


class DataSource(ABC):
    """An immutable table. A subclass supplies `column_names` and `_read_batches`."""

    @property
    @abstractmethod
    def column_names(self) -> list[str]:
        """The exact names of the columns."""

    @abstractmethod
    def _read_batches(self, names: dict[str, str]) -> ChunkedDataset[ColumnBatch]:
        """Return batches that hold, under each key of `names`, the column whose exact name is its value."""

    @property
    def paths(self) -> tuple[Path, ...]:
        """The source's files, which no output may replace."""
        return ()

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the rows and their paths from a pickle, whichever result refers to this source."""
        return DetachedSource, ()

    def __copy__(self) -> Self:
        """Share the source, so that a copy keeps the rows that a pickle omits."""
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def read_batches(self, columns: Sequence[str]) -> ChunkedDataset[ColumnBatch]:
        """Return batches of `columns`, which are matched as in `resolve_column`."""
        return self._read_batches({column: self.resolve_column(column) for column in columns})

    def read_first_batch(self, columns: Sequence[str]) -> ColumnBatch:
        """Return `columns` of the first rows, without converting the others."""
        return next(iter(self.read_batches(columns)))

    def resolve_column(self, name: str, error: type[RatewrightError] = DataError) -> str:
        """Return the column called `name`, or else the only one that differs in case or outer spaces."""
        if (key := self.get_column_key(name)) in self.column_names:
            return key
        hint = (
            format_suggestion(str(name), self.column_names)
            or f" Its columns are {format_list(self.column_names, 20) or 'none'}."
        )
        raise error(f"The data has no column {name!r}.{hint}")

    def find_optional_column(self, name: str | None) -> str | None:
        """Return `name` if a column matches it, and otherwise None."""
        return name if name and self._match_column_names(name) else None

    def get_column_key(self, name: str) -> str:
        """Return the same text for every spelling of one column, and `name` if it identifies no column."""
        matches = [] if name in self.column_names else self._match_column_names(name)
        return matches[0] if len(matches) == 1 else name

    def _match_column_names(self, name: str) -> list[str]:
        return [
            other for other in self.column_names if other.strip().casefold() == str(name).strip().casefold()
        ]

    def filter_rows(
        self, predicate: Callable[[ColumnBatch], BoolArray], columns: Sequence[str] = ()
    ) -> "DataSource":
        """Return the rows for which `predicate` holds, given `columns` and the row indices."""
        return _DerivedSource(self, lambda batch: batch[predicate(batch)], tuple(columns))

    def add_column(
        self, name: str, compute: Callable[[ColumnBatch], Column], columns: Sequence[str]
    ) -> "DataSource":
        """Return the source with column `name`, which is computed from `columns` as the rows are read."""
        return _DerivedSource(
            self,
            lambda batch: ColumnBatch(batch.columns | {name: compute(batch)}, batch.row_indices),
            tuple(columns),
            (name,),
        )


class DetachedSource(DataSource):
    """What a data source becomes in a pickle. Any use raises a DataError."""

    @property
    def column_names(self) -> list[str]:
        """Unavailable."""
        raise DataError(_DETACHED_MESSAGE)

    def _read_batches(self, names: dict[str, str]) -> ChunkedDataset[ColumnBatch]:
        raise DataError(_DETACHED_MESSAGE)


def check_unique_columns(column_names: list[str], selected_names: Iterable[str]) -> None:
    """Raise a DataError if one of `selected_names` occurs twice in `column_names`, as pandas allows."""
    for name in selected_names:
        if column_names.count(name) > 1:
            raise DataError(f"The data has two columns named {name!r}. Rename or remove one.")


def split_batch(batch: ColumnBatch, partition_count: int = 1) -> list[ColumnBatch]:
    """Split `batch` into equal chunks of up to `CHUNK_ROWS` rows, in a multiple of `partition_count`."""
    count = partition_count * max(1, math.ceil(len(batch) / (partition_count * CHUNK_ROWS)))
    edges = [len(batch) * index // count for index in range(count + 1)]
    return [batch[start:stop] for start, stop in pairwise(edges)]


@dataclass(frozen=True)
class InMemorySource(DataSource):
    """A polars or pandas frame. If it is part of a stream, `first_row` is its offset in the stream."""

    frame: Any
    first_row: int = field(default=0, kw_only=True)

    @cached_property
    def column_names(self) -> list[str]:
        """The frame's column names, as text."""
        return [str(name) for name in self.frame.columns]

    def read_first_batch(self, columns: Sequence[str]) -> ColumnBatch:
        """Slice the frame first, because `read_batches` converts every row."""
        return next(iter(replace(self, frame=self.frame.head(CHUNK_ROWS)).read_batches(columns)))

    def _partition_columns(
        self, names: dict[str, str], convert: Callable[[str], Column]
    ) -> LocalDataset[ColumnBatch]:
        row_count = len(self.frame)
        columns = (map_parallel if row_count > CHUNK_ROWS else map)(convert, names.values())
        batch = ColumnBatch(
            dict(zip(names, columns, strict=True)), range(self.first_row, self.first_row + row_count)
        )
        count = 2 ** bisect_right(_PARTITION_DOUBLING_ROWS, row_count) * (
            1 + row_count // _PARTITION_GROWTH_ROWS
        )
        chunks = split_batch(batch, count)
        step = len(chunks) // count
        return LocalDataset([chunks[start : start + step] for start in range(0, len(chunks), step)].__iter__)


@dataclass(frozen=True)
class PolarsSource(InMemorySource):
    """A polars DataFrame."""

    frame: pl.DataFrame

    def _read_batches(self, names: dict[str, str]) -> ChunkedDataset[ColumnBatch]:
        return self._partition_columns(names, lambda name: convert_series(self.frame.get_column(name)))


@dataclass(frozen=True)
class PandasSource(InMemorySource):
    """A pandas DataFrame. Without `share_memory`, a column is copied on first use, so later edits miss it."""

    share_memory: bool
    _copies: dict[str, Column] = field(default_factory=dict, init=False, repr=False)

    def _read_batches(self, names: dict[str, str]) -> ChunkedDataset[ColumnBatch]:
        check_unique_columns(self.column_names, names.values())
        # pandas' indexing is not thread-safe, so it precedes the parallel conversion.
        series = {
            name: self.frame[self.frame.columns[self.column_names.index(name)]] for name in names.values()
        }

        def convert_column(name: str) -> Column:
            if self.share_memory:
                return convert_series(series[name])
            if name not in self._copies:
                self._copies[name] = convert_series(series[name], share_memory=False)
            return self._copies[name]

        return self._partition_columns(names, convert_column)


@dataclass(frozen=True)
class BatchSource(DataSource):
    """One batch, so that a second model can be scored in the task that holds the rows."""

    batch: ColumnBatch

    @property
    def column_names(self) -> list[str]:
        """The batch's columns."""
        return list(self.batch.columns)

    def _read_batches(self, names: dict[str, str]) -> ChunkedDataset[ColumnBatch]:
        return LocalDataset([[self.batch]].__iter__)


@dataclass(frozen=True)
class _DerivedSource(DataSource):
    """`transform` may be sent to a cluster, so it must not refer to the source."""

    parent: DataSource
    transform: Callable[[ColumnBatch], ColumnBatch]
    required_columns: tuple[str, ...]
    added_columns: tuple[str, ...] = ()

    @property
    def column_names(self) -> list[str]:
        return [*self.parent.column_names, *self.added_columns]

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.parent.paths

    def _read_batches(self, names: dict[str, str]) -> ChunkedDataset[ColumnBatch]:
        parent_columns = [name for name in names if name not in self.added_columns]
        return self.parent.read_batches([*parent_columns, *self.required_columns]).map(self.transform)
