"""Rows written beside their predictions."""

import os
import sys

import openpyxl
import polars as pl
import pytest

import ratewright as rw


@pytest.fixture(scope="module")
def model():
    return rw.glm("y ~ 1", {"y": [1, 3]}, family="poisson")


def read_first_row(path):
    return [cell.value for cell in openpyxl.load_workbook(path).active[2]]


def test_a_text_files_numbers_are_numbers_in_a_workbook_and_its_codes_are_text(model, tmp_path):
    cells = ["30", "1.250,5", "00123", "1234567890123456", "01/02/2024", "=1+1", ""]
    (tmp_path / "in.csv").write_text(f"a;b;c;d;e;f;g\n{';'.join(cells)}\n")
    model.write_predictions(tmp_path / "out.xlsx", tmp_path / "in.csv")
    assert read_first_row(tmp_path / "out.xlsx") == [30, 1250.5, *cells[2:6], None, pytest.approx(2)]


def test_an_identifier_too_long_for_excel_keeps_its_digits(model, tmp_path):
    model.write_predictions(tmp_path / "out.xlsx", {"id": [2**60 + 1], "text": ["12"]})
    assert read_first_row(tmp_path / "out.xlsx")[:2] == ["1152921504606846977", "12"]


@pytest.mark.parametrize(("name", "cell"), [("a.xlsx", [1]), ("a.csv", [1]), ("a.xlsx", b"1")])
def test_what_a_cell_cannot_hold_is_refused_by_name(model, tmp_path, name, cell):
    with pytest.raises(rw.DataError, match="odd holds"):
        model.write_predictions(tmp_path / name, pl.DataFrame({"odd": [cell]}))
    assert not list(tmp_path.iterdir())


def test_text_that_excel_would_truncate_is_refused(model, tmp_path):
    with pytest.raises(rw.DataError, match="note has over 32,767 characters"):
        model.write_predictions(tmp_path / "a.xlsx", {"note": ["a" * 40_000]})


@pytest.mark.skipif(sys.platform != "win32", reason="other systems replace a file that is open")
@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet"])
def test_an_output_that_is_open_is_kept_and_the_cause_is_named(model, tmp_path, name):
    (path := tmp_path / name).write_text("earlier")
    with path.open(), pytest.raises(rw.DataError, match="no other program has it open"):
        model.write_predictions(path, {"x": [1]})
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


def test_a_read_only_output_leaves_no_temporary_file_under_windows_rules(model, tmp_path, monkeypatch):
    def reject_read_only(action):
        def call_checked(*paths):
            if not os.stat(paths[-1]).st_mode & 0o200:
                raise PermissionError(13, "Access is denied")
            action(*paths)

        return call_checked

    (path := tmp_path / "a.csv").write_text("earlier")
    path.chmod(0o444)
    for name in ("replace", "unlink"):
        monkeypatch.setattr(type(path), name, reject_read_only(getattr(os, name)))
    with pytest.raises(rw.DataError, match="read-only"):
        model.write_predictions(path, {"x": [1]})
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "earlier"


@pytest.mark.parametrize(
    "name", ["a" * 300 + ".csv", "con"] if sys.platform == "win32" else ["a" * 300 + ".csv"], ids=len
)
def test_a_name_that_no_file_can_have_is_refused(model, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rw.DataError, match="Cannot write"):
        model.save(name)
