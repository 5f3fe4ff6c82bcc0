"""The memory budget, and chunks that are spilled to disk."""

import os
import tempfile

import polars as pl
import pytest

import ratewright as rw


@pytest.fixture
def spilled_frame(monkeypatch):
    """Return a LazyFrame whose chunks all spill."""
    monkeypatch.setenv("RATEWRIGHT_MEMORY_MB", "0")
    return pl.LazyFrame({"y": [1, 2, 3, 6] * 2_500, "area": ["a", "b"] * 5_000})


def test_the_memory_budget_must_be_a_number(spilled_frame, monkeypatch):
    monkeypatch.setenv("RATEWRIGHT_MEMORY_MB", "2GB")
    with pytest.raises(rw.OptionError, match="RATEWRIGHT_MEMORY_MB must be a number of megabytes, not '2GB'"):
        rw.glm("y ~ area", spilled_frame, family="poisson")


def test_an_unusable_temporary_directory_is_named(spilled_frame, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(rw.DataError, match="temporary file in .*absent.*set TMPDIR"):
        rw.glm("y ~ area", spilled_frame, family="poisson")


def test_rows_are_read_back_without_preadv_as_on_windows(spilled_frame, monkeypatch):
    monkeypatch.delattr(os, "preadv", raising=False)
    model = rw.glm("y ~ area", spilled_frame, family="poisson")
    assert model.predict({"area": ["a", "b"]}) == pytest.approx([2, 4])
