import os
from functools import cache
from pathlib import Path

import polars as pl
import pytest

import ratewright as rw


@pytest.fixture(scope="session")
def public():
    """Return a function that reads a public data set by name from the directory in RATEWRIGHT_DATA.

    A missing data set skips the test, or fails it if RATEWRIGHT_REQUIRE_DATA is set.
    """

    @cache
    def read_public_data(name):
        path = Path(os.environ.get("RATEWRIGHT_DATA", "")) / f"{name}.parquet"
        if "RATEWRIGHT_DATA" not in os.environ or not path.exists():
            end_test = pytest.fail if os.environ.get("RATEWRIGHT_REQUIRE_DATA") else pytest.skip
            end_test(f"set RATEWRIGHT_DATA to a directory that holds {name}.parquet")
        return pl.read_parquet(path)

    return read_public_data


@pytest.fixture(scope="session")
def motor():
    return rw.datasets.motor(20_000, seed=1)
