"""Several files read as one table."""

import polars as pl
import pytest

import ratewright as rw
from ratewright.io.open_source import collect_frame, open_data_source


@pytest.fixture(params=["1000", "0"], ids=["in memory", "streamed"])
def read_files(request, tmp_path, monkeypatch):
    monkeypatch.setenv("RATEWRIGHT_MEMORY_MB", request.param)
    (directory := tmp_path / "motor [2024]").mkdir()

    def read_cells(*cells):
        for number, cell in enumerate(cells):
            (directory / f"{number}.csv").write_text(f"id,x\na,{cell}\n")
        return collect_frame(open_data_source(directory / "*.csv"))["x"].to_list()

    return read_cells


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "", "2.5"], [1.0, None, 2.5]),
        (["NA", "1"], [None, 1]),
        (["", "TRUE"], [None, True]),
        (["10001", "00501"], ["10001", "00501"]),
    ],
)
def test_a_column_has_the_type_that_it_would_have_in_one_file(read_files, cells, expected):
    assert read_files(*cells) == expected


def test_words_in_one_file_and_numbers_in_another_are_refused(read_files):
    with pytest.raises(rw.DataError, match=r"x holds text in .*1\.csv, but numbers in .*0\.csv"):
        read_files("1", "tbc")


def test_a_pattern_on_a_missing_drive_finds_no_files():
    with pytest.raises(rw.DataError, match="no CSV or Parquet files"):
        open_data_source("B:/absent/*.csv")


def test_an_empty_directory_is_named(tmp_path):
    with pytest.raises(rw.DataError, match="no CSV or Parquet files in .*Check the path"):
        rw.glm("y ~ 1", tmp_path, family="poisson")


def test_numbered_directories_and_integers_of_two_widths_are_numbers(tmp_path):
    for year, y, dtype in [(1, [1, 3], pl.Int8), (3, [200, 200], pl.Int32)]:
        (directory := tmp_path / f"year={year}").mkdir()
        pl.Series("y", y, dtype).to_frame().write_parquet(directory / "part.parquet")
    model = rw.glm("y ~ year", tmp_path, family="poisson")
    assert model.predict({"year": [2]}) == pytest.approx([20])


def test_a_file_that_grows_after_the_fit_is_an_error(tmp_path):
    (path := tmp_path / "policies.csv").write_text("y,area\n1,a\n2,b\n")
    model = rw.glm("y ~ 1", path, family="poisson")
    path.write_text("y,area\n1,a\n2,b\n3,a\n")
    with pytest.raises(rw.DataError, match="policies.csv has changed.*Fit the model again"):
        model.update("~ area")


@pytest.mark.parametrize(("value", "expected"), [("2024", 2024), ("true", True), ("north", "north")])
@pytest.mark.parametrize("missing", ["", "__HIVE_DEFAULT_PARTITION__"])
def test_a_partition_with_no_value_is_missing(tmp_path, missing, value, expected):
    for row, name in enumerate([missing, value]):
        (directory := tmp_path / f"key={name}").mkdir()
        (directory / "part.csv").write_text(f"row\n{row}\n")
    assert collect_frame(open_data_source(tmp_path)).sort("row")["key"].to_list() == [None, expected]
