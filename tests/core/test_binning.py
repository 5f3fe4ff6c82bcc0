import numpy as np
import pytest

from ratewright.core.binning import find_bin_indices


@pytest.mark.parametrize("count", [0, 1, 2, 7, 8, 300])
def test_bands_are_closed_on_the_left(count):
    edges = np.unique(np.random.default_rng(count).normal(size=count))
    values = np.tile(np.r_[edges, np.nextafter(edges, -np.inf), -np.inf, 0.0, np.inf, np.nan], 1_000)
    assert np.array_equal(find_bin_indices(edges, values), (~(values[:, None] < edges)).sum(axis=1))
