"""Options for how a file is read, and how predictions are written."""

import csv
import io

import polars as pl
import pytest

import ratewright as rw
from ratewright.cli import main

TEXTS = ["=1+1", "@SUM(A1)", "+A1", "-1e1+A1", "-2", "-1,5", "-", "a=b"]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("has_output", [False, True])
def test_predict_escapes_formulas_on_request_and_otherwise_warns(tmp_path, capsys, suffix, has_output):
    rw.glm("y ~ 1", {"y": [1, 3]}, family="poisson").save(tmp_path / "model.json")
    frame = pl.DataFrame({"=note": pl.Series(TEXTS, dtype=pl.Categorical), "x": 0.5})
    getattr(frame, f"write_{suffix}")(tmp_path / f"input.{suffix}")
    output = tmp_path / "output.csv"

    def run_predict(*options):
        arguments = ["predict", tmp_path / "model.json", tmp_path / f"input.{suffix}", *options]
        main([*map(str, arguments), *(["--out", str(output)] if has_output else [])])
        captured = capsys.readouterr()
        text = output.read_text(encoding="utf-8") if has_output else captured.out
        return [row[0] for row in csv.reader(io.StringIO(text.removeprefix("\ufeff")))], captured.err

    cells, messages = run_predict()
    assert cells == ["=note", *TEXTS]
    assert "--for-spreadsheet" in messages
    cells, messages = run_predict("--for-spreadsheet")
    assert cells == ["'=note", *(f"'{text}" for text in TEXTS[:4]), *TEXTS[4:]]
    assert "Warning" not in messages


def test_text_and_earliest_year_resolve_ambiguous_columns(tmp_path, capsys):
    rows = ["y,trade,born", *["1,1.1,13/02/55", "3,1.10,13/02/55", "2,1.1,14/02/85", "6,1.10,14/02/85"] * 2]
    (tmp_path / "policies.csv").write_text("\n".join(rows))
    arguments = [
        "fit",
        str(tmp_path / "policies.csv"),
        "--formula",
        "y ~ trade + C(born)",
        "--family",
        "poisson",
    ]
    for missing, options in [("--text", []), ("--earliest-year", ["--text", "trade"])]:
        with pytest.raises(SystemExit):
            main([*arguments, *options])
        assert missing in "".join(capsys.readouterr().err.split())
    main([*arguments, "--text", "trade", "--earliest-year", "1930", "--out", str(tmp_path / "model.json")])
    quotes = {"trade": ["1.1", "1.10"], "born": ["1955-02-13"] * 2}
    assert rw.load(tmp_path / "model.json").predict(quotes) == pytest.approx([1, 3])
