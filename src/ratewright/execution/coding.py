"""Compiled loops that dictionary-encode a column, and aggregate or translate its codes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.execution.jit import compile_kernel

# 2⁶⁴ divided by the golden ratio, the multiplier of Fibonacci hashing.
HASH_MULTIPLIER = 0x9E3779B97F4A7C15


def as_read_only(values: NDArray[Any]) -> NDArray[Any]:
    """Return a read-only view like those of polars, so that numba compiles a kernel for one array type."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


@compile_kernel
def _fill_codes(keys: IntArray, shift: int, buckets: IntArray, distinct: IntArray, codes: IntArray) -> int:
    """Encode `keys` with a linear-probing hash table. Return the distinct count, or -1 if they overflow.

    A bucket holds its key's code plus 1, or 0 if it is empty.
    """
    count = 0
    for i in range(len(keys)):
        key = keys[i]
        index = np.int64(((key ^ (key >> np.uint64(32))) * np.uint64(HASH_MULTIPLIER)) >> np.uint64(shift))
        while buckets[index] and distinct[buckets[index] - 1] != key:
            index = (index + 1) & (len(buckets) - 1)
        if not buckets[index]:
            if count == len(distinct):
                return -1
            distinct[count] = key
            count += 1
            buckets[index] = count
        codes[i] = buckets[index] - 1
    return count


def factorize_values(values: FloatArray, max_count: int) -> tuple[IntArray, FloatArray] | None:
    """Return uint16 codes and the distinct values, or None if they exceed `max_count` (below 65,536)."""
    distinct = np.empty(min(max_count, len(values)), np.uint64)
    codes = np.empty(len(values), np.uint16)
    bit_count = (4 * len(distinct) + 1).bit_length()  # The load factor stays below a quarter.
    buckets = np.zeros(1 << bit_count, np.uint16)
    count = _fill_codes(as_read_only(values).view(np.uint64), 64 - bit_count, buckets, distinct, codes)
    return None if count < 0 else (codes, distinct[:count].view(np.float64) + 0.0)  # -0.0 becomes 0.0.


@compile_kernel
def _fill_decoded(codes: IntArray, values: FloatArray, out: FloatArray) -> None:
    for row in range(len(codes)):
        out[row] = values[codes[row]]


def decode_values(codes: IntArray, values: FloatArray) -> FloatArray:
    """Return `values[codes]`, without the copy of `codes` as int64 that numpy's indexing makes."""
    out = np.empty(len(codes))
    _fill_decoded(codes, values, out)
    return out


@compile_kernel
def _accumulate_code_totals(codes: IntArray, weights: FloatArray, out: FloatArray) -> None:
    for i in range(len(codes)):  # Four partial sums break the dependency between rows with the same code.
        out[i & 3, codes[i], 0] += 1.0
        out[i & 3, codes[i], 1] += weights[i]


def sum_by_code(codes: IntArray, weights: FloatArray, code_count: int) -> FloatArray:
    """Return the row count and the total weight of each code, with shape (code_count, 2)."""
    out = np.zeros((4, code_count, 2))
    _accumulate_code_totals(as_read_only(codes), as_read_only(weights), out)
    return np.asarray(out.sum(axis=0))


@compile_kernel
def _accumulate_recoded(codes: IntArray, lookup: IntArray, out: IntArray) -> None:
    for i in range(len(codes)):
        out[i] += lookup[codes[i]]


def accumulate_recoded(codes: IntArray, lookup: IntArray, out: IntArray) -> None:
    """Compute out += lookup[codes], in uint16."""
    _accumulate_recoded(as_read_only(codes), lookup.astype(np.uint16), out)
