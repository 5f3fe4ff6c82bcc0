"""Saved models: exact round trips, files from earlier releases, and damaged files."""

import json
import os
from pathlib import Path

import numpy as np
import pytest

import ratewright as rw

pytestmark = pytest.mark.filterwarnings("ignore::ratewright.core.errors.FitWarning")
SAVED = Path(__file__).with_name("saved") / "version_1.json"


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("claims ~ area*gender + ns(age, df=3) + poly(value, 2)", {"family": "negative_binomial"}),
        ("cost ~ band(age, quantiles=4) + bs(value):gender", {"family": "tweedie", "weights": "exposure"}),
        ('claims ~ fixed(fuel, {"diesel": 1.1}) + lump(body, 0.1) + offset(age/99)', {"family": "poisson"}),
        ("claims ~ postcode + age + I(2 * age)", {"family": "quasipoisson", "exposure": "exposure"}),
        ("claims ~ C(bonus) + body*area", {"family": "poisson", "link": "identity"}),
        ('I(claims > 0) ~ group(area, {"né": ["A", "B"]}) - 1', {"family": "binomial", "link": "cloglog"}),
        ("I(claims > 0) ~ I(bonus > 2)", {"family": "negative_binomial"}),
        ("value ~ age", {"family": "lognormal"}),
        ("claims ~ 0", {"family": "poisson"}),
    ],
)
def test_a_loaded_model_is_the_same_model(motor, tmp_path, formula, options):
    data = motor[:1_000]
    model = rw.glm(formula, data, **options)
    model.save(tmp_path / "model.json")
    loaded = rw.load(tmp_path / "model.json")
    assert str(loaded.summary()) == str(model.summary())
    assert loaded.relativities().equals(model.relativities())
    assert loaded.predict_interval(data).equals(model.predict_interval())
    assert loaded.update(data=data).deviance == model.deviance


def test_a_version_1_file_still_opens():
    """Its data: claims 1, 3, 6, 10 and 0 in areas a, a, b, b and c, with exposures 1, 1, 2, 2 and 1."""
    model = rw.load(SAVED)
    assert model.predict({"area": list("abc"), "years": [1, 1, 1]}) == pytest.approx([2, 4, 0])
    assert model.deviance == pytest.approx(2 * np.dot([1, 3, 6, 10], np.log([1 / 2, 3 / 2, 6 / 8, 10 / 8])))
    assert model.predict_interval({"area": "a"}, kind="rate")["std_error"][0] == pytest.approx(1)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("version", 99, "Upgrade"),
        ("format", "ratewright tariff", "but a ratewright tariff"),
        ("specification.formula", "claims ~ exec('1')", "formula"),
        ("specification.formula", "claims ~ area + offset()", "lacks x"),
        ("fit.design.variables.area.base", 3, "levels"),
        ("fit.solution.estimates.beta", [1.0], "coefficients"),
        ("fit.solution.estimates.root", {"columns": 20_000, "row_ends": [[]] * 20_000}, "limit"),
        ("specification.exposure", "", "name of a column"),
        ("fit.likelihood.dispersion", 0, "dispersion"),
        ("fit.observed.n", "many", r"Expected `int`.*observed\.n"),
        ("fit.family.name", "os.system", "os.system"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, path, value, message):
    content = parent = json.loads(SAVED.read_text())
    *outer, last = path.split(".")
    for key in outer:
        parent = parent[key]
    parent[last] = value
    (tmp_path / "model.json").write_text(json.dumps(content))
    with pytest.raises(rw.DataError, match=message):
        rw.load(tmp_path / "model.json")


@pytest.mark.parametrize("content", [b"", b"\x80\x04pickle", b"[" * 100_000, b"[]"], ids=len)
def test_another_kind_of_file_is_refused(tmp_path, content):
    (tmp_path / "other.json").write_bytes(content)
    with pytest.raises(rw.DataError, match=r"other\.json"):
        rw.load(tmp_path / "other.json")


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [(OSError(28, "No space left"), rw.DataError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failed_write_leaves_the_earlier_file_unchanged(tmp_path, monkeypatch, error, expected_type):
    def fail(_):
        raise error

    (tmp_path / "model.json").write_text("earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(expected_type):
        rw.load(SAVED).save(tmp_path / "model.json")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_saving_refuses_a_missing_directory_a_directory_and_the_training_file(tmp_path):
    (tmp_path / "data.csv").write_text("y\n1\n2\n")
    model = rw.glm("y ~ 1", tmp_path / "data.csv", family="poisson")
    for name, message in [
        ("no/model.json", "directory exists"),
        (".", "ordinary file"),
        ("data.csv", "an input"),
    ]:
        with pytest.raises(rw.DataError, match=message):
            model.save(tmp_path / name)
