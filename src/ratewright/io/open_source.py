"""Opening a `data` argument as a data source, and reading a data source back as frames."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import polars as pl

from ratewright.core.errors import DataError
from ratewright.execution.allocator import configure_allocator
from ratewright.io.conversion import build_series, convert_mapping, convert_series
from ratewright.io.dask_source import DaskFileSource, DaskFrameSource, connect_scheduler
from ratewright.io.data_source import (
    DataSource,
    InMemorySource,
    PandasSource,
    PolarsSource,
    check_unique_columns,
)
from ratewright.io.file_dataset import open_files
from ratewright.io.file_reader import list_names
from ratewright.io.streaming_source import LazyFrameSource, StreamingSource

# A polars, pandas, pyarrow or Dask frame, a LazyFrame, a dict of columns, or a path or glob.
Data = Any


def open_data_source(
    data: Data,
    text: Sequence[str] = (),
    scheduler: str | None = None,
    extra_text: Sequence[str] = (),
    **file_options: Any,
) -> DataSource:
    """Return the data source for `data`.

    The other parameters apply to files. The columns in `text` (a model's list) and `extra_text` (the user's)
    are read as text. The Dask cluster at `scheduler` reads the files. `file_options` are those of `read`.
    """
    if isinstance(data, DataSource):
        return data
    configure_allocator()
    if isinstance(data, pl.DataFrame):
        return PolarsSource(data.clone())
    if isinstance(data, pl.LazyFrame):
        return LazyFrameSource(data)
    if isinstance(data, str | os.PathLike):
        source = open_files(data, [*list_names(text), *extra_text], **file_options)
        if scheduler is None:
            return source
        return DaskFileSource(source.readers, source.partition_values, connect_scheduler(scheduler))
    if isinstance(data, Mapping):
        return PolarsSource(convert_mapping(data))
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        # From pandas 3, copy-on-write isolates a shallow copy from the caller's later edits.
        return PandasSource(data.copy(deep=False), int(pandas.__version__.split(".")[0]) >= 3)
    if pandas and isinstance(data, pandas.Series):  # One row of a frame.
        return open_data_source(data.to_dict())
    if isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return open_data_source({name: [row.get(name) for row in data] for name in names})
    if (dask := sys.modules.get("dask.dataframe")) and isinstance(data, dask.DataFrame):
        return DaskFrameSource(data)
    if hasattr(data, "__arrow_c_stream__") and hasattr(data, "schema"):
        return PolarsSource(pl.DataFrame(data))
    raise DataError(
        f"data cannot be a {type(data).__name__}. Give a polars, pandas, pyarrow or Dask frame, "
        "a dict of columns, or the path of a file."
    )


def iterate_frames(source: DataSource) -> Iterator[pl.DataFrame]:
    """Yield every column of `source`, as one or more polars frames."""
    if not isinstance(source, StreamingSource | InMemorySource):
        raise DataError("These rows are part of a table. Pass the data itself.")
    frames = (
        source.read_frames(source.column_names) if isinstance(source, StreamingSource) else [source.frame]
    )
    for frame in frames:
        if not isinstance(frame, pl.DataFrame):
            check_unique_columns(source.column_names, source.column_names)
            frame = pl.DataFrame(
                [build_series(str(name), convert_series(column)) for name, column in frame.items()]
            )
        yield frame


def collect_frame(source: DataSource) -> pl.DataFrame:
    """Return every row and column of `source` as one polars frame."""
    return pl.concat(iterate_frames(source), how="vertical_relaxed")
