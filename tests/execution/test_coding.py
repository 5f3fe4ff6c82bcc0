"""Dictionary encoding and hashing of float columns."""

import numpy as np

from ratewright.execution.coding import factorize_values
from ratewright.execution.hashing import concatenate_hashes, hash_values


def test_codes_reproduce_the_values_up_to_the_maximum_count():
    values = np.random.default_rng(0).integers(-500, 500, 20_000) / 7
    codes, distinct = factorize_values(values, 1_000)
    assert np.array_equal(distinct[codes], values)
    assert factorize_values(values, 999) is None


def test_the_hash_depends_on_order_but_not_on_chunks_or_frequency_weights():
    values = np.array([0.0, 2.5, 0, 7])
    frequencies = np.array([3.0, 1, 6, 2])
    rows = np.repeat(values, frequencies.astype(int))
    ordered, unordered = hash_values(rows, None)
    assert hash_values(values, frequencies) == (ordered, unordered)
    assert concatenate_hashes(hash_values(rows[:5], None)[0], hash_values(rows[5:], None)[0], 7) == ordered
    assert hash_values(rows[::-1], None)[0] != ordered
    assert hash_values(rows[::-1], None)[1] == unordered
