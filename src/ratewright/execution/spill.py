"""Storage of a stream's chunks: in memory up to a budget, and then in a temporary file.

The file is unlinked, so the system removes it however the process ends. It holds only the bytes of arrays.
The pickle of the objects around them stays in memory.
"""

import io
import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ratewright.core.arrays import FloatArray
from ratewright.core.errors import DataError, OptionError

DEFAULT_BUDGET_MB = 256
_MIN_SPILLED_SIZE = 4_096  # A shorter array is not worth a system call.
_MAX_DICTIONARY_SIZE = 2_048  # A float array with up to this many distinct values is written as codes.

_stores: "weakref.WeakValueDictionary[int, SpillStore]" = weakref.WeakValueDictionary()
# The origin of each live array that was read back, by its id, so that a later store need not write it again.
_origins: dict[int, "_SpilledArray"] = {}


def get_memory_budget() -> float:
    """Return the number of bytes that all stores together may hold in memory."""
    text = os.environ.get("RATEWRIGHT_MEMORY_MB", str(DEFAULT_BUDGET_MB))
    if not text.strip().replace(".", "", 1).isdecimal():
        raise OptionError(f"RATEWRIGHT_MEMORY_MB must be a number of megabytes, not {text!r}.")
    return float(text) * 1e6


class _SpillFile:
    """A temporary file that is created by the first write."""

    def __init__(self) -> None:
        self._file: Any = None
        self._lock = threading.Lock()

    def append_array(self, array: NDArray[Any]) -> int:
        """Write `array` at the end of the file, and return its byte offset."""
        remaining = np.ascontiguousarray(array).data.cast("B")
        try:
            with self._lock:
                if self._file is None:
                    self._file = tempfile.TemporaryFile(buffering=0, prefix="ratewright-")  # noqa: SIM115
                    weakref.finalize(self, self._file.close)
                offset = int(self._file.seek(0, os.SEEK_END))
                while remaining.nbytes:
                    remaining = remaining[self._file.write(remaining) :]
        except OSError as error:
            raise DataError(
                f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}. Free some disk "
                "space, set TMPDIR to another directory, or raise RATEWRIGHT_MEMORY_MB to use more memory."
            ) from error
        return offset

    def read_array(self, offset: int, out: NDArray[Any]) -> NDArray[Any]:
        """Fill `out` with the bytes at `offset`, and return it."""
        if hasattr(os, "preadv"):  # It needs no lock.
            byte_count = os.preadv(self._file.fileno(), [out.data], offset)
        else:
            with self._lock:
                self._file.seek(offset)
                byte_count = self._file.readinto(out)
        if byte_count != out.nbytes:
            raise DataError(f"A temporary file in {tempfile.gettempdir()} was truncated. Check the disk.")
        return out


@dataclass(frozen=True)
class _SpilledArray:
    """An array in a file. If `dictionary` is set, the file holds codes into it."""

    file: _SpillFile
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    dictionary: FloatArray | None

    def load_array(self) -> NDArray[Any]:
        # Imported here because rating, which spills nothing, must not load numba.
        from ratewright.execution.coding import decode_values

        array = self.file.read_array(self.offset, np.empty(self.shape, self.dtype))
        if self.dictionary is not None:
            array = decode_values(array, self.dictionary)
        _origins[id(array)] = self
        weakref.finalize(array, _origins.pop, id(array))
        return array


def _spill_array(array: NDArray[Any], file: _SpillFile) -> _SpilledArray | NDArray[Any]:
    """Write `array` to `file`, unless it is small or holds objects."""
    from ratewright.execution.coding import factorize_values

    if array.dtype == object or array.size < _MIN_SPILLED_SIZE:
        # A small view must not keep its base array alive.
        return array if array.base is None or array.dtype == object else array.copy()
    dictionary = None
    is_float_vector = array.dtype == np.float64 and array.ndim == 1
    if is_float_vector and (encoded := factorize_values(array, _MAX_DICTIONARY_SIZE)):
        codes, dictionary = encoded
        array = codes.astype(np.min_scalar_type(len(dictionary) - 1), copy=False)
    return _SpilledArray(file, file.append_array(array), array.dtype, array.shape, dictionary)


_Arrays = dict[int, _SpilledArray | NDArray[Any]]


class _ChunkPickler(pickle.Pickler):
    """Pickles a chunk without its arrays, which it collects in `arrays` by id."""

    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer, protocol=5)
        self.arrays: dict[int, NDArray[Any]] = {}

    def persistent_id(self, value: Any) -> int | None:
        if type(value) is not np.ndarray:
            return None
        self.arrays[id(value)] = value
        return id(value)


class _ChunkUnpickler(pickle.Unpickler):
    """Restores a chunk, reading each of its spilled arrays once."""

    def __init__(self, content: bytes, arrays: _Arrays) -> None:
        super().__init__(io.BytesIO(content))
        self._arrays = dict(arrays)

    def persistent_load(self, key: int) -> _SpilledArray | NDArray[Any]:
        if isinstance(array := self._arrays[key], _SpilledArray):
            self._arrays[key] = array.load_array()
        return self._arrays[key]


class SpillStore:
    """Persists partitions, on any thread."""

    def __init__(self) -> None:
        self.memory_bytes = 0
        self._budget = get_memory_budget()
        self._file = _SpillFile()
        _stores[id(self)] = self

    def __call__(self, partition: Iterable[Any]) -> Iterable[Any]:
        """Store the chunks of `partition`, and return a reusable iterable of them."""
        return _StoredPartition(self, [self._store_chunk(chunk) for chunk in partition])

    def _store_chunk(self, chunk: Any) -> tuple[Any, _Arrays | None]:
        """Return `chunk` and None if it fits the budget, and otherwise its pickle and its spilled arrays."""
        pickler = _ChunkPickler(buffer := io.BytesIO())
        pickler.dump(chunk)
        chunk_bytes = sum(array.nbytes for array in pickler.arrays.values())
        # `valuerefs` returns a list, so other threads may create stores meanwhile.
        used_bytes = sum(store.memory_bytes for reference in _stores.valuerefs() if (store := reference()))
        if used_bytes + chunk_bytes <= self._budget:
            self.memory_bytes += chunk_bytes
            return chunk, None
        return buffer.getvalue(), {
            key: _origins.get(key) or _spill_array(array, self._file) for key, array in pickler.arrays.items()
        }


@dataclass(frozen=True)
class _StoredPartition:
    store: SpillStore  # Counts against the budget for as long as its chunks are alive.
    chunks: list[tuple[Any, _Arrays | None]]

    def __iter__(self) -> Iterator[Any]:
        return (
            chunk if arrays is None else _ChunkUnpickler(chunk, arrays).load()
            for chunk, arrays in self.chunks
        )
