"""Without an optional package, the error names the extra that installs it."""

import sys
from importlib import import_module

import pytest

from ratewright.cli import main


def test_the_estimators_ask_for_scikit_learn(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    monkeypatch.delitem(sys.modules, "ratewright.sklearn", raising=False)
    monkeypatch.delitem(sys.modules, "ratewright.sklearn.estimators", raising=False)
    with pytest.raises(ImportError, match=r"ratewright\[sklearn\]"):
        import_module("ratewright.sklearn")


def test_a_scheduler_asks_for_dask(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "distributed", None)
    path = tmp_path / "policies.csv"
    path.write_text("y\n1\n2\n")
    with pytest.raises(SystemExit):
        main(["fit", str(path), "--formula", "y ~ 1", "--family", "poisson", "--scheduler", "inproc://none"])
    assert '"dask" extra' in capsys.readouterr().err
