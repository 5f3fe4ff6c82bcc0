"""The null deviance where the null model has an offset, and where it has no fit."""

import numpy as np
import pytest
from scipy import optimize, special

import ratewright as rw


def test_the_intercept_is_optimized_under_an_offset():
    y = np.array([1.0, 4, 2, 7, 3, 9])
    offset = np.array([0.0, 2, 0, 1, 3, 0.5])
    data = {"y": y, "x": np.arange(6.0), "o": offset}
    expected = optimize.minimize_scalar(lambda b: 2 * special.kl_div(y, b + offset).sum(), bounds=(0.1, 10))
    model = rw.glm("y ~ x", data, family="poisson", link="identity", offset="o")
    assert model.null_deviance == pytest.approx(expected.fun)


@pytest.mark.parametrize("row_count", [10, 70_000])
def test_it_is_nan_if_the_offset_alone_gives_an_invalid_mean_in_any_chunk(row_count):
    offset = np.r_[np.ones(row_count - 1), -1.0]
    data = {"y": 4.0 + np.arange(row_count) % 3, "x": np.full(row_count, 2.0), "o": offset}
    model = rw.glm("y ~ x - 1", data, family="poisson", link="identity", offset="o")
    assert np.isfinite(model.deviance)
    assert np.isnan(model.null_deviance)
