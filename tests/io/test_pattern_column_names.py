"""Columns whose names polars would interpret as a regex or a wildcard."""

import pandas as pd
import polars as pl
import pytest

import ratewright as rw


@pytest.mark.parametrize("name", ["^x$", "*"])
@pytest.mark.parametrize("kind", ["dict", "polars", "lazy", "pandas", "csv", "parquet", "xlsx"])
def test_the_column_is_fitted_and_written(tmp_path, name, kind):
    columns = {name: ["a", "b", "a", "b"], "x": ["c"] * 4, "^n$": [1, None, 3, 4], "y": [1, 4, 3, 6]}
    frame = pl.DataFrame(columns)
    data = {"dict": columns, "polars": frame, "lazy": frame.lazy(), "pandas": pd.DataFrame(columns)}.get(kind)
    if data is None:
        data = tmp_path / f"input.{kind}"
        getattr(pd.DataFrame(columns), f"to_{kind.replace('xlsx', 'excel')}")(data, index=False)
    model = rw.glm(f"y ~ `{name}`", data, family="poisson")
    for suffix in ("csv", "parquet", "xlsx"):
        model.write_predictions(path := tmp_path / f"output.{suffix}", data)
        written = rw.read(path)
        assert written.columns == [*columns, "prediction"]
        assert written.get_column(name).to_list() == columns[name]
        assert written["prediction"].to_list() == pytest.approx([2, 5, 2, 5])
