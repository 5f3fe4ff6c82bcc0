"""A directory of CSV tables always holds one whole tariff."""

import gc
from pathlib import Path

import pytest

import ratewright as rw


@pytest.fixture(scope="module")
def tariffs():
    policies = rw.datasets.motor(2_000)
    formulas = ["claims ~ area + body", "claims ~ area + colour"]
    return [rw.Tariff.from_models(rw.glm(formula, policies, family="poisson")) for formula in formulas]


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(("method", "call_count"), [("write_bytes", 3), ("replace", 6)])
def test_a_failure_at_any_step_changes_no_file(tariffs, tmp_path, monkeypatch, method, call_count):
    tariffs[0].to_csv(tmp_path)
    expected = read_directory(tmp_path)
    original = getattr(Path, method)
    for failing_index in range(call_count):
        failures = iter([False] * failing_index + [True])

        def fail_once(*arguments, failures=failures):
            if next(failures, False):
                raise OSError(28, "No space left on device")
            return original(*arguments)

        monkeypatch.setattr(Path, method, fail_once)
        with pytest.raises(rw.DataError, match="No space left"):
            tariffs[1].to_csv(tmp_path)
        assert read_directory(tmp_path) == expected


@pytest.mark.parametrize("for_spreadsheet", [False, True])
def test_only_tables_of_the_previous_index_are_deleted(tariffs, tmp_path, for_spreadsheet):
    directory = tmp_path / "tables"
    index = tariffs[0].to_csv(directory, for_spreadsheet=for_spreadsheet)[0]
    header, rest = index.read_bytes().split(b"\n", 1)
    index.write_bytes(header + b'\n,"outside",,"../outside.csv"\n' + rest + b',"note",,"own.csv"\n')
    for path in (tmp_path / "outside.csv", directory / "own.csv"):
        path.write_text("x\n1\n")
    tariffs[1].to_csv(directory)
    assert set(read_directory(directory)) == {"index.csv", "area.csv", "colour.csv", "own.csv"}
    assert (tmp_path / "outside.csv").exists()


def test_a_failed_workbook_leaves_no_buffer_view_in_its_traceback(tariffs, tmp_path, monkeypatch):
    """Python 3.12 segfaults when it collects a view of a BytesIO together with the BytesIO."""
    argument_types = []

    def fail_write(_, content):
        argument_types.append(type(content))
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fail_write)
    with pytest.raises(rw.DataError, match="No space left"):
        tariffs[0].to_excel(tmp_path / "tariff.xlsx")
    gc.collect()
    assert argument_types == [bytes]
