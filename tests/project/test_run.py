import json
import sys

import numpy as np
import openpyxl
import polars as pl
import pytest

import ratewright as rw
from ratewright.cli import main

PROJECT = """
[data]
path = "policies.csv"
where = "year > 2021"

[models.frequency]
formula = "claims ~ area + colour"
family = "poisson"
exposure = "exposure"
candidates.bonus = { formula = "~ . + bonus" }
step = { lower = "area", criterion = "bic" }

[models.severity]
where = "claims > 0"
formula = "I(cost / claims) ~ fuel"
family = "gamma"
weights = "claims"

[tariff]
models = ["frequency", "severity"]
rebalance = { total = 1e6 }

[output]
reports = false
"""


@pytest.fixture
def project(motor, tmp_path):
    motor.write_csv(tmp_path / "policies.csv")

    def write_project(old="", new=""):
        assert old in PROJECT
        (tmp_path / "pricing.toml").write_text(PROJECT.replace(old, new, 1))
        return tmp_path / "pricing.toml"

    return write_project


def test_a_project_equals_the_same_steps_in_python(project, motor, tmp_path):
    study = rw.run(project())
    rows = motor.filter(pl.col("year") > 2021)
    frequency = rw.glm("claims ~ area + bonus", rows, family="poisson", exposure="exposure")
    by_fuel = rows.select(pl.sum("cost").over("fuel") / pl.sum("claims").over("fuel"))["cost"].to_numpy()
    expected = frequency.predict(kind="rate") * by_fuel
    expected *= 1e6 / (expected @ rows["exposure"].to_numpy())
    assert study.choices["frequency"].comparison.best == "bonus"
    for name in ["tariff.json", "tariff.xlsx"]:
        np.testing.assert_allclose(
            rw.Tariff.read(tmp_path / "results" / name).rate(rows), expected, rtol=1e-8
        )


def test_a_split_cross_validation_and_penalties(project):
    options = 'criterion = "cross_validation"\nfolds = 2\n'
    options += 'candidates.flat.penalty = { kind = "ridge", strength = 99 }'
    path = project('step = { lower = "area", criterion = "bic" }', options + "\n[split]\ntime = 'year'")
    choice = rw.run(path).choices["frequency"]
    assert choice.comparison.table["model"][0] == "bonus"
    assert choice.candidates["flat"].edf < 1.1
    assert 0.2 < choice.validation.n_obs / (choice.validation.n_obs + choice.model.n_obs) < 0.3


def test_auto_finds_the_model_that_the_candidates_change(project, motor):
    path = project('step = { lower = "area", criterion = "bic" }', 'auto = { forbid = ["colour"], seed = 1 }')
    rows = motor.filter(pl.col("year") > 2021)
    options = {"family": "poisson", "exposure": "exposure"}
    expected = rw.auto("claims ~ area + colour", rows, forbid=["colour"], seed=1, **options)
    candidates = rw.run(path).choices["frequency"].candidates
    assert candidates["baseline"].formula == expected.formula
    assert candidates["bonus"].terms == [*expected.terms, "bonus"]


def test_an_empty_section_asks_for_its_defaults(project):
    study = rw.run(project("rebalance = { total = 1e6 }", "rebalance = {}\n[split]"))
    assert "to cover expected losses" in study.tariff.adjustments[0]
    assert study.choices["severity"].validation.data is not None


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("family", "famly", r"no key models\.frequency\.famly\. Did you mean 'family'"),
        ("[output]", "[outputs]", "no key outputs"),
        ("total = 1e6", "totl = 1", r"no key tariff\.rebalance\.totl"),
        ("total = 1e6", 'total = "much"', "total must be a number"),
        ('path = "policies.csv"', "", r"data\.path is missing"),
        ('"severity"]', '"severty"]', "Did you mean 'severity'"),
        ("~ fuel", "~ feul", r"In models\.severity of .*feul"),
        ('"claims > 0"', '"claims"', "not a condition"),
        ("[data]", "[data", "TOML"),
        ("reports = false", "reports = 0", r"output\.reports must be true or false, not '0'"),
        ("rebalance = { total = 1e6 }", "round = true", r"tariff\.round must be a whole number"),
        ("rebalance = { total = 1e6 }", "cap = { high = 2 }", r"tariff\.cap must be a list"),
        (
            "rebalance = { total = 1e6 }",
            "cap = [{ hihg = 2 }]",
            r"no key tariff\.cap\.hihg\. Did you mean 'high'",
        ),
        (
            "rebalance = { total = 1e6 }",
            "relativities.area.A = 'x'",
            r"tariff\.relativities\.area\.A must be a number",
        ),
        ("rebalance = { total = 1e6 }", "rebalance = 1", r"tariff\.rebalance must be a table"),
        ('weights = "claims"', "theta = 2", "theta is for"),
        ('family = "gamma"', "", r"models\.severity\.family is missing"),
        ('weights = "claims"', "auto.forse = []", "Did you mean 'force'"),
        ("reports = false", 'tariff = ["pdf"]', r"output\.tariff cannot be 'pdf'"),
    ],
)
def test_an_error_names_its_key_and_nothing_is_written(project, tmp_path, old, new, message):
    with pytest.raises(rw.RatewrightError, match=message):
        rw.run(project(old, new))
    assert not (tmp_path / "results").exists()


def test_a_second_run_repeats_itself_but_does_not_overwrite_inputs_or_edits(project, tmp_path):
    first = [file.read_bytes() for file in rw.run(project()).files if file.suffix == ".json"]
    assert first == [file.read_bytes() for file in rw.run(project()).files if file.suffix == ".json"]
    with pytest.raises(rw.DataError, match="is an input"):
        rw.run(project("[output]", 'impact.tariff = "results/tariff.json"\n[output]'))
    with pytest.warns(UserWarning):
        workbook = openpyxl.load_workbook(path := tmp_path / "results" / "tariff.xlsx")
    workbook["area"]["D5"] = 0.5
    workbook.save(path)
    with pytest.raises(rw.DataError, match="has been edited"):
        rw.run(project())


def test_the_tariff_command_builds_and_converts(project, motor, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main(["run", str(project()), "--out", "."])
    capsys.readouterr()
    command = "tariff frequency.json severity.json --data policies.csv --total 5e6 --current premium --json"
    main([*command.split(), "--out", "new.xlsx"])
    impact = json.loads(capsys.readouterr().out)["impact"]
    assert (impact["proposed"], impact["current"]) == pytest.approx(
        (5e6, motor["premium"].dot(motor["exposure"]))
    )
    main(["tariff", "new.xlsx", "--out", "new.sql", "--dialect", "spark"])
    assert "FROM `policies`" in (tmp_path / "new.sql").read_text()
    with pytest.raises(SystemExit):
        main(["tariff", "frequency.json", "--out", "frequency.json"])
    assert "is an input" in capsys.readouterr().err


def test_the_demo_writes_everything_and_keeps_an_earlier_one(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ratewright-demo").mkdir()
    (mine := tmp_path / "ratewright-demo" / "pricing.toml").write_text("# mine")
    main(["demo", "--policies", "8000"])
    written = {file.name for file in (tmp_path / "ratewright-demo-2" / "results").iterdir()}
    assert {"study.html", "frequency.html", "tariff.xlsx", "tariff.sql", "tariff.pmml", "tables"} <= written
    assert "ratewright-demo-2" in capsys.readouterr().out
    assert mine.read_text() == "# mine"


def test_files_named_with_a_tilde_are_not_overwritten(project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (home := tmp_path / "home").mkdir()
    for name in ["HOME", "USERPROFILE"]:
        monkeypatch.setenv(name, str(home))
    for name in ["tariff.xlsx", "pricing.toml"]:
        (home / name).write_text("mine")
    with pytest.raises(rw.DataError, match="has been edited"):
        rw.run(project("reports = false", 'folder = "~"').name)
    monkeypatch.setattr(rw, "run", lambda path: sys.exit())
    with pytest.raises(SystemExit):
        main(["demo", "~", "--policies", "5000"])
    assert [file.read_text() for file in home.iterdir()] == ["mine", "mine"]
