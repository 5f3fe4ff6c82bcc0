"""A kind of term that is one class and one registry entry works throughout the library."""

import json
import re
from dataclasses import dataclass

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import ratewright as rw
from ratewright.design.terms.base import TermPenalty
from ratewright.design.terms.factor import Factor
from ratewright.design.terms.numeric import Curve
from ratewright.design.terms.registry import TERM_KINDS


@dataclass(frozen=True, kw_only=True)
class Periodic(Curve):
    """periodic(x, period): a sine wave with any amplitude and phase."""

    period: float

    parameters = "x period"
    saved_keys = Curve.saved_keys | {"period": "period"}
    basis_size = 2

    @classmethod
    def learn_basis(cls, options, context):
        return {"period": options.get_literal("period", float, "a number")}

    def evaluate_basis(self, x):
        angle = 2 * np.pi * x / self.period
        return [np.sin(angle), np.cos(angle)]


class Ordinal(Factor):
    """ordinal(x, strength=): a factor with a penalty on the differences between adjacent levels."""

    parameters = "x strength?"
    penalty_name = "ordinal"

    def build_penalty(self, coding):
        differences = np.diff(np.eye(len(self.levels)), axis=0)
        if coding == "contrast":
            differences = np.delete(differences, self.base, axis=1)
        return TermPenalty(differences.T @ differences)


@pytest.fixture(autouse=True)
def register_kinds(monkeypatch):
    monkeypatch.setitem(TERM_KINDS, "periodic", Periodic)
    monkeypatch.setitem(TERM_KINDS, "ordinal", Ordinal)


@pytest.fixture(scope="module")
def policies():
    rng = np.random.default_rng(0)
    month = rng.integers(1, 13, 2_000)
    grade = rng.integers(0, 5, 2_000)
    angle = 2 * np.pi * month / 12
    columns = {"month": month, "sine": np.sin(angle), "cosine": np.cos(angle), "grade": grade}
    claims = rng.poisson(np.exp(0.4 * np.sin(angle) + 0.1 * grade))
    return pl.DataFrame(columns | {"claims": claims, "exposure": np.ones(2_000)})


def test_a_new_basis_fits_as_its_columns_do(policies):
    model = rw.glm("claims ~ periodic(month, 12) * grade", policies, family="poisson")
    expected = rw.glm("claims ~ (sine + cosine) * grade", policies, family="poisson")
    assert_allclose(model.coefficients["estimate"], expected.coefficients["estimate"], atol=1e-9)
    assert_allclose(model.predict({"month": [15], "grade": [1]}), model.predict({"month": [3], "grade": [1]}))


def test_a_new_penalty_gives_the_penalised_least_squares_solution(policies):
    model = rw.glm("claims ~ ordinal(grade, strength=0.3)", policies, family="gaussian")
    indicators = np.eye(5)[policies["grade"]]
    differences = np.diff(np.eye(5), axis=0)
    hessian = indicators.T @ indicators + 0.3 * policies.height * differences.T @ differences
    expected = np.linalg.solve(hessian, indicators.T @ policies["claims"].to_numpy())
    assert_allclose(model.predict({"grade": np.arange(5)}), expected, rtol=1e-6)


def test_new_kinds_are_saved_reported_and_tabulated(policies, tmp_path):
    formula = "claims ~ periodic(month, 12) + ordinal(grade)"
    model = rw.glm(formula, policies, family="poisson", exposure="exposure")
    expected = model.predict(policies, kind="rate")

    model.save(tmp_path / "model.json")
    loaded = rw.load(tmp_path / "model.json")
    assert loaded.design == model.design
    assert_allclose(loaded.predict(policies, kind="rate"), expected, rtol=1e-12)

    rw.report(model, tmp_path / "report.html")
    peak = re.search(r"higher for month = ([\d.]+)", (tmp_path / "report.html").read_text(encoding="utf-8"))
    assert float(peak[1]) == pytest.approx(3, abs=0.3)

    assert_allclose(rw.Tariff.from_models(model).rate(policies), expected, rtol=1e-3)


def test_a_file_with_an_unregistered_kind_is_rejected(policies, tmp_path, monkeypatch):
    path = tmp_path / "model.json"
    rw.glm("claims ~ periodic(month, 12)", policies, family="poisson").save(path)
    record = json.loads(path.read_text())["fit"]["design"]["variables"]["periodic(month, 12)"]
    assert (record["function"], record["period"]) == ("periodic", 12)
    monkeypatch.delitem(TERM_KINDS, "periodic")
    with pytest.raises(rw.RatewrightError, match=r"periodic\(\) is not a formula function"):
        rw.load(path)


class SlopeAndRidge(Periodic):
    """A diagonal penalty that leaves the first column free."""

    penalty_name = "ridge"

    def build_penalty(self, coding):
        return TermPenalty(np.array([0.0, 1.0]))


class DenseSlopeAndRidge(SlopeAndRidge):
    def build_penalty(self, coding):
        return TermPenalty(np.diag([0.0, 1.0]))


def test_reml_treats_a_singular_diagonal_penalty_as_its_matrix(policies, monkeypatch):
    monkeypatch.setitem(TERM_KINDS, "diagonal", SlopeAndRidge)
    monkeypatch.setitem(TERM_KINDS, "dense", DenseSlopeAndRidge)
    diagonal, dense = (
        rw.glm(f"claims ~ {name}(month + 1, 12)", policies, family="poisson")
        for name in ("diagonal", "dense")
    )
    assert 2.9 < diagonal.edf < 3
    assert diagonal.aic == pytest.approx(dense.aic, abs=1e-4)


@dataclass(frozen=True, kw_only=True)
class UnsavedField(Periodic):
    phase: float = 0.0


class UnnamedPenalty(SlopeAndRidge):
    penalty_name = None


class MisnamedInput(Periodic):
    parameters = "month period"


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (UnsavedField, r"Add the fields \['phase'\] to UnsavedField.saved_keys"),
        (UnnamedPenalty, "both build_penalty and penalty_name"),
        (MisnamedInput, "must start with x"),
    ],
)
def test_an_incomplete_kind_is_rejected(kind, message, policies, monkeypatch):
    monkeypatch.setitem(TERM_KINDS, "incomplete", kind)
    with pytest.raises(TypeError, match=message):
        rw.glm("claims ~ incomplete(month, 12)", policies, family="poisson")


def test_the_arguments_of_a_new_kind_are_checked(policies):
    with pytest.raises(rw.FormulaError, match=r"lacks period. It is written periodic\(x, period\)"):
        rw.glm("claims ~ periodic(month)", policies, family="poisson")
