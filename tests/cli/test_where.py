import json

import pytest

import ratewright as rw
from ratewright.cli import main


def test_a_severity_model_and_its_report_take_the_rows_with_claims(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    policies = rw.datasets.motor(3_000)
    policies.write_csv("policies.csv")
    where = ["--where", "claims > 0"]
    model = ["--formula", "I(cost / claims) ~ 1", "--family", "gamma"]
    main(["fit", "policies.csv", *where, *model, "--weights", "claims", "--out", "model.json", "--json"])
    assert json.loads(capsys.readouterr().out)["n_obs"] == (policies["claims"] > 0).sum()
    mean = policies["cost"].sum() / policies["claims"].sum()
    assert rw.load("model.json").predict(policies.head(1)) == pytest.approx(mean)
    main(["report", "model.json", "--data", "policies.csv", *where, "--out", "report.html"])
    assert (tmp_path / "report.html").exists()
    with pytest.raises(SystemExit):
        main(["fit", "policies.csv", *where, *model, "--out", "policies.csv"])
