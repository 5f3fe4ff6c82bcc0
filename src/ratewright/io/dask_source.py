"""Rows on a Dask cluster. Encoded chunks stay on the workers, and only sums are transferred.

Every step is a Dask task, so the chunks of a lost worker are rebuilt from their source.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import accumulate
from typing import Any, TypeVar
from uuid import uuid4

from ratewright.core.columns import ColumnBatch
from ratewright.core.errors import DataError, OptionError, RatewrightError
from ratewright.core.progress import check_cancelled
from ratewright.execution.allocator import configure_allocator
from ratewright.execution.datasets import ChunkedDataset
from ratewright.execution.threads import ignore_float_errors
from ratewright.io.file_dataset import FileSource, collect_query, slice_query
from ratewright.io.file_reader import translate_read_errors
from ratewright.io.streaming_source import StreamingSource, split_frame

T = TypeVar("T")
U = TypeVar("U")

CONNECT_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class DaskDataset(ChunkedDataset[T]):
    """A future for each partition, and the functions that have yet to be applied to its chunks."""

    client: Any
    futures: list[Any]
    pending: tuple[Callable[[Any], Any], ...] = ()

    def map(self, function: Callable[[T], U]) -> "DaskDataset[U]":
        """Apply `function` to each chunk lazily."""
        return DaskDataset(self.client, self.futures, (*self.pending, function))

    def persist_chunks(self) -> "DaskDataset[T]":
        """Compute the chunks once, and keep them on the workers."""
        return DaskDataset(self.client, self._submit_tasks(list))

    def map_partitions(self, function: Callable[[Iterable[T]], U]) -> Iterator[U]:
        """Apply `function` to the partitions on the workers, and yield the results in order."""
        return iter(_gather_results(self.client, self._submit_tasks(function)))

    def _submit_tasks(self, function: Callable[[Any], Any]) -> list[Any]:
        task = partial(_process_partition, self.pending, function)
        return list(self.client.map(task, self.futures, key=_make_task_key("sums"), pure=False))


def _process_partition(
    chunk_functions: Sequence[Callable[[Any], Any]],
    partition_function: Callable[[Any], Any],
    chunks: Iterable[Any],
) -> Any:
    configure_allocator()
    for function in chunk_functions:
        chunks = map(function, chunks)
    return ignore_float_errors(partition_function, chunks)


def _make_task_key(step: str) -> str:
    return f"ratewright-{step}-{uuid4().hex}"


def _gather_results(client: Any, futures: list[Any]) -> list[Any]:
    check_cancelled()
    try:
        return list(client.gather(futures))
    except RatewrightError:
        raise
    except Exception as error:
        raise DataError(f"The Dask cluster could not finish: {type(error).__name__}: {error}") from error


def _build_dask_dataset(client: Any, frames: list[Any], names: dict[str, str]) -> DaskDataset[ColumnBatch]:
    lengths = _gather_results(client, client.map(len, frames, key=_make_task_key("rows")))
    first_rows = list(accumulate([0, *lengths[:-1]]))
    futures = client.map(partial(_convert_partition, names), frames, first_rows, key=_make_task_key("chunks"))
    return DaskDataset(client, futures)


def _convert_partition(names: dict[str, str], frame: Any, first_row: int) -> list[ColumnBatch]:
    return list(split_frame(frame, names, first_row))


@dataclass(frozen=True, eq=False)
class DaskFrameSource(StreamingSource):
    """A Dask DataFrame: on the current client's cluster or, with no client, streamed through this process."""

    frame: Any

    @property
    def column_names(self) -> list[str]:
        """The frame's column names, as text."""
        return [str(name) for name in self.frame.columns]

    def read_frames(self, columns: Sequence[str]) -> Iterator[Any]:
        """Compute `columns` one partition at a time."""
        for partition in self.frame[list(columns)].to_delayed():
            with translate_read_errors("the Dask DataFrame"):
                yield partition.compute()

    def _read_batches(self, names: dict[str, str]) -> ChunkedDataset[ColumnBatch]:
        try:
            client = sys.modules["distributed"].default_client()
        except (KeyError, ValueError):
            return super()._read_batches(names)
        frames = client.compute(self.frame[self.list_required_columns(names)].to_delayed())
        return _build_dask_dataset(client, frames, names)


@dataclass(eq=False, repr=False)
class DaskFileSource(FileSource):
    """Files that a cluster's workers read: a task for each slice of a Parquet file, or each other file."""

    client: Any

    def _read_batches(self, names: dict[str, str]) -> ChunkedDataset[ColumnBatch]:
        frames = [
            self.client.submit(partial(collect_query, part, path), key=_make_task_key("read"))
            for query, path in zip(
                self.build_queries(self.list_required_columns(names)), self.paths, strict=True
            )
            for part in slice_query(query, path)
        ]
        return _build_dask_dataset(self.client, frames, names)


def connect_scheduler(address: str) -> Any:
    """Return a client of the Dask scheduler at `address`, without making it the default client."""
    try:
        return import_module("distributed").Client(
            address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
        )
    except ImportError as error:
        raise OptionError('A scheduler needs Dask. Install ratewright with its "dask" extra.') from error
    except (OSError, ValueError) as error:
        raise OptionError(
            f"Cannot reach a Dask scheduler at {address}: {error}. Start one with dask scheduler."
        ) from error
