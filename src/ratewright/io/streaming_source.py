"""Data sources that are read one frame at a time, so that they need not fit in memory."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import polars as pl

from ratewright.core.columns import ColumnBatch
from ratewright.core.progress import track_progress
from ratewright.execution.datasets import CHUNK_ROWS, ChunkedDataset, LocalDataset
from ratewright.io.conversion import convert_series
from ratewright.io.data_source import DataSource, split_batch
from ratewright.io.file_reader import translate_read_errors

FRAME_ROWS = 4 * CHUNK_ROWS


def split_frame(frame: Any, names: dict[str, str], first_row: int) -> Iterator[ColumnBatch]:
    """Yield the chunks of a polars or pandas frame. The thread that iterates them converts the columns."""
    columns = {key: convert_series(frame[name]) for key, name in names.items()}
    yield from split_batch(ColumnBatch(columns, range(first_row, first_row + len(frame))))


def enumerate_frames(frames: Iterable[Any], task: str) -> Iterator[tuple[int, Any]]:
    """Yield each frame after the index of its first row, and report the row count as progress of `task`."""
    row_count = 0
    with track_progress(task, is_leaf=True) as set_status:
        for frame in frames:
            yield row_count, frame
            row_count += len(frame)
            set_status(f"{row_count:,} rows")


def stream_frames(query: pl.LazyFrame, origin: Any) -> Iterator[pl.DataFrame]:
    """Yield at least one frame, perhaps empty. This is the only use of polars' unstable `collect_batches`."""
    with translate_read_errors(origin):
        frames = iter(query.collect_batches(chunk_size=FRAME_ROWS, lazy=True, engine="streaming"))
        yield next(frames, pl.DataFrame(schema=query.collect_schema()))
        yield from frames


class StreamingSource(DataSource):
    """A data source in which each frame is a partition."""

    @abstractmethod
    def read_frames(self, columns: Sequence[str]) -> Iterator[Any]:
        """Yield `columns` in row order, as one or more polars or pandas frames."""

    def list_required_columns(self, names: dict[str, str]) -> list[str]:
        """Return the distinct values of `names` or, if there are none, one column to count the rows by."""
        return list(dict.fromkeys(names.values())) or self.column_names[:1]

    def _read_batches(self, names: dict[str, str]) -> ChunkedDataset[ColumnBatch]:
        def iterate_partitions() -> Iterator[Iterator[ColumnBatch]]:
            frames = enumerate_frames(self.read_frames(self.list_required_columns(names)), "Reading")
            return (split_frame(frame, names, first_row) for first_row, frame in frames)

        return LocalDataset(iterate_partitions, is_in_memory=False)


@dataclass(frozen=True)
class LazyFrameSource(StreamingSource):
    """A polars LazyFrame."""

    query: pl.LazyFrame

    @cached_property
    def column_names(self) -> list[str]:
        """The names in the query's schema."""
        with translate_read_errors("the LazyFrame"):
            return self.query.collect_schema().names()

    def read_frames(self, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Stream `columns` of the query."""
        selection = self.query.select(pl.nth(self.column_names.index(name)) for name in columns)
        return stream_frames(selection, "the LazyFrame")
