"""Hashes of a float column that do not depend on its chunks, or on whether rows are repeated or weighted."""

import numpy as np

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.execution.coding import HASH_MULTIPLIER, as_read_only
from ratewright.execution.jit import compile_kernel


@compile_kernel
def _compute_hashes(bits: IntArray, frequencies: FloatArray) -> tuple[np.uint64, np.uint64]:
    ordered = unordered = np.uint64(0)
    for i in range(len(bits)):
        # Round off the last 16 bits, so that a ratio computed in two ways has one hash. Then mix the bits.
        mixed = (((bits[i] + np.uint64(0x8000)) >> np.uint64(16)) + np.uint64(1)) * np.uint64(HASH_MULTIPLIER)
        mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
        mixed ^= mixed >> np.uint64(32)
        count = np.uint64(frequencies[i]) if len(frequencies) else np.uint64(1)
        unordered += mixed * count
        multiplier = np.uint64(HASH_MULTIPLIER)
        while True:  # Append the value `count` times, by binary exponentiation.
            if count & np.uint64(1):
                ordered = ordered * multiplier + mixed
            count >>= np.uint64(1)
            if not count:
                break
            mixed += mixed * multiplier
            multiplier *= multiplier
    return ordered, unordered


def hash_values(values: FloatArray, frequencies: FloatArray | None) -> tuple[int, int]:
    """Return a polynomial hash of the values in order, and an order-independent hash, modulo 2⁶⁴."""
    bits = (values + 0.0).view(np.uint64)  # -0.0 becomes 0.0.
    ordered, unordered = _compute_hashes(
        bits, as_read_only(np.empty(0) if frequencies is None else frequencies)
    )
    return int(ordered), int(unordered)


def concatenate_hashes(first: int, second: int, second_length: int) -> int:
    """Return the ordered hash of two consecutive sequences, from the ordered hash of each."""
    return (first * pow(HASH_MULTIPLIER, second_length, 2**64) + second) % 2**64
