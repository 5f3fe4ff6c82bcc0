import pytest

from ratewright.io import file_reader


@pytest.fixture(params=["in memory", "streamed"])
def write_csv(request, tmp_path, monkeypatch):
    """Return a function that writes lines to a file, which is then read in memory or streamed."""
    if request.param == "streamed":
        monkeypatch.setattr(file_reader, "MAX_IN_MEMORY_BYTES", 0)
        monkeypatch.setenv("RATEWRIGHT_MEMORY_MB", "0")

    def write_lines(*lines, name="policies.csv"):
        path = tmp_path / name
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
        return path

    return write_lines
