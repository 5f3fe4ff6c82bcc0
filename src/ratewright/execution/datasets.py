"""Map-reduce over chunks of rows: the one interface to memory, a stream and a cluster.

A chunk is small enough for its arrays to stay in cache. A partition is a sequence of chunks that one task
processes. Both depend only on the data, and results are added in order, so no result depends on the number
of threads.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import chain
from typing import Any, Generic, TypeVar

from ratewright.execution.spill import SpillStore
from ratewright.execution.threads import map_parallel

T = TypeVar("T")
U = TypeVar("U")

CHUNK_ROWS = 65_536  # 512 KiB for a float64 column


class ChunkedDataset(ABC, Generic[T]):
    """An ordered, non-empty sequence of chunks, grouped into partitions. A chunk may have no rows."""

    @abstractmethod
    def map(self, function: Callable[[T], U]) -> "ChunkedDataset[U]":
        """Apply `function` to each chunk lazily: it runs on every pass until the chunks are persisted."""

    @abstractmethod
    def persist_chunks(self) -> "ChunkedDataset[T]":
        """Compute the chunks once, and store them where they were computed."""

    @abstractmethod
    def map_partitions(self, function: Callable[[Iterable[T]], U]) -> Iterator[U]:
        """Apply `function` to the partitions in parallel, and yield the results in order."""

    def sum_partitions(self, function: Callable[[Iterable[T]], U]) -> U:
        """Sum `function` over partitions, for results that are best accumulated in place."""
        return reduce(merge_aggregates, self.map_partitions(function))

    def coalesce_chunks(self) -> "ChunkedDataset[T]":
        """Use as few partitions as possible, for aggregates so large that merging them dominates."""
        return self

    def sum_chunks(self, function: Callable[[T], U]) -> U:
        """Sum `function` over chunks."""
        return self.sum_partitions(lambda chunks: reduce(merge_aggregates, map(function, chunks)))

    def persist_and_sum(self, function: Callable[[T], U]) -> tuple["ChunkedDataset[T]", U]:
        """Return the persisted dataset, and the sum of `function` over its chunks."""
        persisted = self.persist_chunks()
        return persisted, persisted.sum_chunks(function)

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable(self.map_partitions(list))


def merge_aggregates(first: Any, second: Any) -> Any:
    """Add plain tuples by position, dicts by key and anything else with +. None is the identity."""
    if first is None or second is None:
        return second if first is None else first
    if type(first) is tuple:
        return tuple(map(merge_aggregates, first, second))
    if type(first) is dict:
        return {key: merge_aggregates(first.get(key), second.get(key)) for key in first | second}
    return first + second


@dataclass(frozen=True)
class LocalDataset(ChunkedDataset[T]):
    """Chunks that this process's threads compute.

    Unless `is_in_memory`, they are a stream, and may be spilled to disk when they are persisted.
    """

    iterate_partitions: Callable[[], Iterable[Iterable[T]]]
    is_in_memory: bool = True

    def map(self, function: Callable[[T], U]) -> "LocalDataset[U]":
        """Apply `function` to each chunk lazily."""
        return LocalDataset(
            lambda: (map(function, partition) for partition in self.iterate_partitions()), self.is_in_memory
        )

    def coalesce_chunks(self) -> "LocalDataset[T]":
        """Put all the chunks in one partition."""
        return LocalDataset(lambda: [chain.from_iterable(self.iterate_partitions())], self.is_in_memory)

    def persist_chunks(self) -> "LocalDataset[T]":
        """Compute the chunks once, and put them in a new store."""
        return self.persist_and_sum(lambda _: None)[0]

    def persist_and_sum(self, function: Callable[[T], U]) -> tuple["LocalDataset[T]", U]:
        """Persist and sum in one pass, while each chunk is in cache and has not been spilled."""
        store_partition = list if self.is_in_memory else SpillStore()

        def persist_partition(chunks: Iterable[T]) -> tuple[list[Iterable[T]], U]:
            aggregates: list[U] = []

            def aggregate_chunk(chunk: T) -> T:
                aggregates.append(function(chunk))
                return chunk

            return [store_partition(map(aggregate_chunk, chunks))], reduce(merge_aggregates, aggregates)

        partitions, total = self.sum_partitions(persist_partition)
        return LocalDataset(partitions.__iter__, self.is_in_memory), total

    def map_partitions(self, function: Callable[[Iterable[T]], U]) -> Iterator[U]:
        """Apply `function` to the partitions on the thread pool, and yield the results in order."""
        return map_parallel(function, self.iterate_partitions())
