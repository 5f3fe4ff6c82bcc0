import json
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from numpy.testing import assert_allclose

import ratewright as rw
from ratewright.cli import main

FIT = ["policies.csv", "--formula", "claims ~ area + age", "--family", "poisson", "--exposure", "exposure"]


@pytest.fixture(autouse=True)
def policies(motor, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    motor.head(4_000).write_csv("policies.csv")
    return motor.head(4_000)


@pytest.fixture
def run_command(capsys):
    def run_main(*arguments):
        main(arguments)
        return capsys.readouterr().out

    return run_main


@pytest.fixture
def model(policies):
    return rw.glm(FIT[2], policies, family="poisson", exposure="exposure")


def test_fit_prints_the_python_attributes(run_command, model):
    printed = json.loads(run_command("fit", *FIT, "--json"))
    for name in ("aic", "loglik", "deviance", "null_deviance", "n_obs", "rank", "n_params", "dispersion"):
        assert printed[name] == pytest.approx(getattr(model, name))
    assert [row["name"] for row in printed["coefficients"]] == model.coefficients["name"].to_list()
    assert f"{model.aic:,.2f}" in run_command("fit", *FIT)


def test_predict_keeps_the_input_columns_as_written(run_command, model, tmp_path):
    run_command("fit", *FIT, "--out", "model.json")
    area = model.relativities()["level"][0]
    (tmp_path / "quotes.csv").write_text(f"ref;AREA;age;exposure;start\n1.50;{area};30;0,5;01/02/2024\n")
    row = run_command("predict", "model.json", "quotes.csv", "--decimal", ",").splitlines()[1].split(";")
    assert row[:5] == ["1.50", area, "30", "0,5", "01/02/2024"]
    assert float(row[5].replace(",", ".")) == pytest.approx(
        model.predict({"area": area, "age": 30, "exposure": 0.5})[0]
    )
    printed = json.loads(
        run_command("predict", "model.json", "policies.csv", "--kind", "rate", "--interval", "--json")
    )
    assert_allclose(printed["prediction_lower"], model.predict_interval(kind="rate")["lower"])


@pytest.mark.parametrize(("separator", "comma"), [(";", True), (";", False), ("\t", True), (",", False)])
def test_predict_writes_one_decimal_mark_throughout(run_command, model, motor, separator, comma):
    model.save("model.json")
    quotes = motor.select("area", "age", "exposure", other=pl.lit(1.25)).head(50)
    quotes.write_csv("quotes.csv", separator=separator, decimal_comma=comma)
    run_command("predict", "model.json", "quotes.csv", "--out", "scored.csv")
    scored = pl.read_csv("scored.csv", separator=separator.replace("\t", ";"), decimal_comma=comma)
    assert scored["other"][0] == 1.25
    assert_allclose(scored["prediction"], model.predict(quotes))


def test_predict_keeps_a_workbooks_numbers_as_numbers(run_command, model, motor):
    model.save("model.json")
    motor.select("area", "age", "exposure", other=1.234, code=pl.lit("007")).head(5).write_excel("in.xlsx")
    run_command("predict", "model.json", "in.xlsx", "--out", "scored.parquet")
    assert pl.read_parquet("scored.parquet").select("other", "code").row(0) == (1.234, "007")


def test_predict_rates_with_a_tariff(run_command, model):
    rw.Tariff.from_models(model).save("tariff.json")
    run_command("predict", "tariff.json", "policies.csv", "--out", "rated.parquet")
    assert_allclose(pl.read_parquet("rated.parquet")["rate"], model.predict(kind="rate"), rtol=1e-3)


def test_compare_and_step(run_command, model):
    run_command("fit", *FIT, "--out", "poisson.json")
    run_command("fit", *FIT[:4], "negative_binomial", *FIT[5:], "--theta", "1.5", "--out", "nb.json")
    printed = json.loads(run_command("compare", "poisson.json", "nb.json", "--json"))
    expected = rw.compare({"poisson": model, "nb": model.update(family=rw.NegativeBinomial(1.5))})
    assert (printed["best"], printed["table"][1]["delta"]) == (
        expected.best,
        pytest.approx(expected.table["delta"][1]),
    )
    printed = json.loads(
        run_command("step", *FIT, "--upper", "bonus + colour", "--json", "--out", "final.json")
    )
    assert (
        printed["model"]["terms"]
        == rw.load("final.json").terms
        == rw.step(model, upper="bonus + colour").model.terms
    )


def test_penalties_are_reachable(run_command, model):
    printed = json.loads(
        run_command("fit", *FIT, "--penalty", "elastic_net", "--l1-ratio", "0.3", "--select", "aic", "--json")
    )
    assert printed["edf"] == pytest.approx(
        model.update(penalty=rw.ElasticNet(l1_ratio=0.3, select="aic")).edf
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fit", "absent.csv", *FIT[1:]], "absent.csv"),
        (["fit", *FIT[:2], "claims ~ aera", *FIT[3:]], "Did you mean 'area'"),
        (["fit", *FIT[:4], "poison"], "Did you mean 'poisson'"),
        (["fit", *FIT, "--exposur", "x"], "--exposur"),
        (["fit", *FIT, "--theta", "2"], "negative_binomial"),
        (["fit", *FIT, "--strength", "2"], "needs --penalty"),
        (["fit", *FIT, "--out", "./policies.csv"], "is an input"),
        (["fit", *FIT, "--out", "absent/model.json"], "Cannot write"),
        (["predict", "policies.csv", "policies.csv"], "saved ratewright model"),
        (["auto", *FIT, "--increasing", "age", "--decreasing", "age"], "cannot be both"),
        (["fitt"], "fit"),
        (["compare", "one.json"], "at least two"),
    ],
)
def test_an_invalid_command_gives_one_message_and_fails(capsys, policies, arguments, message):
    with pytest.raises(SystemExit) as error:
        main(arguments)
    printed = capsys.readouterr()
    assert error.value.code != 0 and not printed.out and message in printed.err
    assert len(pl.read_csv("policies.csv")) == len(policies)


def test_warnings_go_to_standard_error_and_text_stays_text(capsys):
    pl.DataFrame({"y": [0, 0, 1, 2, 1], "f": ["[red]\x1b[2Ja"] * 2 + ["b"] * 3}).write_parquet("odd.parquet")
    main(["fit", "odd.parquet", "--formula", "y ~ f", "--family", "poisson"])
    printed = capsys.readouterr()
    assert printed.err.startswith("Warning:") and "[red]\\x1b[2Ja" in printed.out
    assert "\x1b" not in printed.out + printed.err


def test_rating_from_a_tariff_loads_no_fitting_code(tmp_path):
    directory = Path(__file__).parents[1] / "compatibility" / "version_1"
    quotes = tmp_path / "quotes.parquet"
    pl.read_parquet(directory / "policies.parquet").head(5).write_parquet(quotes)
    script = "import sys, ratewright.cli as c; c.main(sys.argv[1:]); print('numba' in sys.modules)"
    command = [sys.executable, "-c", script, "predict", directory / "tariffs" / "product.json", quotes]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert lines[0].endswith(",rate") and lines[-1] == "False"


def test_help_loads_no_numerical_library():
    script = "import sys, ratewright.cli as c; c.main(['--help'])"
    script += "; print({'numpy', 'polars', 'numba'} & {*sys.modules})"
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert "predict" in printed and printed.endswith("set()\n")


def test_fit_loads_nothing_that_only_other_work_needs(policies):
    policies.write_parquet("policies.parquet")
    script = f"import sys, ratewright.cli as c; c.main({['fit', 'policies.parquet', *FIT[1:]]})"
    script += "; print({'fastexcel', 'xlsxwriter', 'rich', 'altair', 'ratewright.cli.demo'} & {*sys.modules})"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert printed.stdout.endswith("set()\n")


def test_an_input_named_from_the_home_directory_is_not_overwritten(capsys, model, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    model.save("model.txt")
    with pytest.raises(SystemExit):
        main(["predict", "~/model.txt", "policies.csv", "--out", "~/model.txt"])
    assert "is an input" in capsys.readouterr().err


def test_an_accent_finds_its_level_however_it_is_encoded():
    model = rw.glm(
        "y ~ town", {"y": [1.0, 3, 6, 8], "town": ["Li\u00e8ge"] * 2 + ["Gent"] * 2}, family="gamma"
    )
    quote = {"town": "Lie\u0300ge"}
    assert [model.predict(quote)[0], rw.Tariff.from_models(model).rate(quote)[0]] == pytest.approx([2, 2])


def test_patterns_that_the_shell_did_not_expand_find_model_files(run_command, model, tmp_path):
    (tmp_path / "fits [1]").mkdir()
    model.save("fits [1]/a.json")
    model.update("~ area").save("fits [1]/b.json")
    assert run_command("compare", "fits [1]/*.json") == run_command(
        "compare", "fits [1]/a.json", "fits [1]/b.json"
    )
    assert run_command("tariff", "fits [1]/a.*") == run_command("tariff", "fits [1]/a.json")


def test_a_reader_that_stops_early_causes_no_message(model):
    model.save("model.json")
    command = [sys.executable, "-m", "ratewright", "predict", "model.json", "policies.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert b"Error" not in process.stderr.read() and process.wait() == 141
