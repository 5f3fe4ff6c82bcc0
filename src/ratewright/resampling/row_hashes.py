"""Random numbers that depend only on a row's index or key, so that partitioning cannot change them."""

import hashlib

import numpy as np

from ratewright.core.arrays import FloatArray, IntArray
from ratewright.core.columns import ColumnBatch, DictionaryColumn, format_label

# SplitMix64 (Steele, Lea and Flood, 2014): its increment, and the shift and multiplier of each mixing round.
_SPLITMIX_INCREMENT = np.uint64(0x9E3779B97F4A7C15)
_SPLITMIX_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def hash_to_uniform(keys: IntArray, seed: int) -> FloatArray:
    """Return a number strictly between 0 and 1 for each 64-bit key, from the top 52 bits of SplitMix64."""
    state = (keys.astype(np.uint64) + np.uint64(_hash_text(f"seed {seed}"))) * _SPLITMIX_INCREMENT
    for shift, multiplier in _SPLITMIX_ROUNDS:
        state ^= state >> np.uint64(shift)
        state *= np.uint64(multiplier)
    return ((state >> np.uint64(12)).view(np.int64) + 0.5) / 2.0**52


def compute_row_keys(batch: ColumnBatch, groups: str | None) -> IntArray:
    """Return each row's index or, given a column of `groups`, a key that the rows of one group share."""
    if not groups:
        return batch.row_index_array
    column = batch.columns[groups]
    if not isinstance(column, DictionaryColumn):
        # 7 and 7.0 share a key. An integer that a float cannot represent exactly is used as it is.
        bits = (column + 0.0).astype(np.float64).view(np.uint64)
        if column.dtype.kind != "f":
            bits = np.where(abs(column) >= 2**53, column.astype(np.uint64), bits)
        return np.asarray(bits)
    used_codes, codes = np.unique(column.codes, return_inverse=True)
    hashes = [_hash_text(format_label(value)) for value in column.values[used_codes]]
    return np.take(np.array(hashes, np.uint64), codes)


def _hash_text(text: str) -> int:
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())
