"""An invalid command gives one message, and writes no file."""

import json
import sys
from pathlib import Path

import polars as pl
import pytest

import ratewright as rw
from ratewright.cli import main

PREDICT = "predict model.json policies.csv"


@pytest.fixture(autouse=True)
def write_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("policies.csv").write_text("y,area\n1,a\n2,b\n3,a\n6,b\n")
    model = rw.glm("y ~ area", "policies.csv", family="poisson")
    model.save("model.json")
    rw.Tariff.from_models(model).save("tariff.json")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("demo --policies 100", "--policies must be at least 5,000"),
        ("tariff model.json --out policies.csv/tables", "Cannot make the directory"),
        ("predict tariff.json policies.csv --interval", "Leave out --kind and --interval"),
        (f"{PREDICT} --out scored.pdf", "scored.pdf should be. End it in .csv"),
        (f"{PREDICT} --out scored.csv --column area", "already has a column 'area'"),
        ("tariff model.json --out new.json --loss-ratio 0.6", "--loss-ratio needs the portfolio. Add --data"),
        ("tariff model.json --fixed-expense 0", "needs the portfolio. Add --data"),
        ("fit policies.csv --formula y~1 --family poisson --folds 5", "needs --penalty"),
        (
            "fit policies.csv --formula y~1 --family poisson --penalty ridge --l1-ratio 1",
            "is for the penalty elastic_net",
        ),
        ("run absent.toml", "absent.toml"),
    ],
)
def test_an_invalid_command_gives_one_message(command, message, capsys, tmp_path):
    before = set(tmp_path.iterdir())
    with pytest.raises(SystemExit, match="1"):
        main(command.split())
    assert message in " ".join(capsys.readouterr().err.split())
    assert set(tmp_path.iterdir()) == before


def test_a_terminal_gets_the_predictions_without_control_characters(capsys, monkeypatch):
    Path("quotes.csv").write_text("area,note\nb,\x1b[31mred\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    main(["predict", "model.json", "quotes.csv"])
    header, row = capsys.readouterr().out.splitlines()
    assert header == "area,note,prediction"
    assert "\x1b" not in row
    assert float(row.split(",")[-1]) == pytest.approx(4)


def test_a_report_tells_programs_where_it_is(capsys):
    main(["report", "model.json", "--out", "model.html", "--json", "--min-cell-policies", "0"])
    assert json.loads(capsys.readouterr().out) == {"path": "model.html"}
    assert Path("model.html").exists()


def test_more_rows_than_a_worksheet_holds_are_rejected(capsys):
    pl.select(area=pl.repeat("a", 2**20)).write_parquet("book.parquet")
    with pytest.raises(SystemExit):
        main(["predict", "tariff.json", "book.parquet", "--out", "scored.xlsx"])
    assert "at most 1,048,575 rows" in capsys.readouterr().err
    assert not Path("scored.xlsx").exists()
