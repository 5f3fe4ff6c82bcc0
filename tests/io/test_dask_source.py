"""Dask partitions whose column types differ."""

import numpy as np
import pandas as pd
import pytest

import ratewright as rw


def build_dask_frame(first):
    """Return a Dask frame whose area is `first` in one partition, and text in the other."""
    frames = pytest.importorskip("dask.dataframe")
    parts = [{"y": [4, 6], "area": first}, {"y": [1, 3], "area": ["a", "b"]}]
    meta = pd.DataFrame({"y": [1], "area": pd.Series(["a"], dtype=object)}).head(0)
    with pytest.importorskip("dask").config.set({"dataframe.convert-string": False}):
        return frames.from_map(pd.DataFrame, parts, meta=meta, enforce_metadata=False)


def test_a_partition_of_missing_values_takes_the_type_of_the_others():
    data = build_dask_frame([np.nan, np.nan])
    model = rw.glm("y ~ area", data, family="poisson", missing="drop")
    assert model.predict({"area": ["a", "b"]}) == pytest.approx([1, 3])
    by_area = rw.validate(rw.glm("y ~ 1", data, family="poisson")).by("area")
    assert by_area["actual"].to_list() == pytest.approx([1, 3, 5])


def test_partitions_of_numbers_and_of_text_are_refused():
    with pytest.raises(rw.DataError, match="^area holds numbers in one part of the data and text in another"):
        rw.glm("y ~ area", build_dask_frame([1, 2]), family="poisson")


@pytest.mark.parametrize("missing_rows", [slice(0, 2), slice(2, 4)])
def test_a_partition_of_missing_values_can_be_a_level(missing_rows):
    area = np.array(["a", "b", "a", "b"], object)
    area[missing_rows] = None
    frame = pd.DataFrame({"y": [4, 6, 1, 3], "area": area})
    data = pytest.importorskip("dask.dataframe").from_pandas(frame, npartitions=2)
    model = rw.glm('y ~ C(area, missing="unknown")', data, family="poisson")
    assert model.predict() == pytest.approx([4, 6, 2, 2] if missing_rows.start else [5, 5, 1, 3])
