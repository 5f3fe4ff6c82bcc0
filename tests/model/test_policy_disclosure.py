"""Pickles hold no rows, and saving warns of coefficients that rest on one row."""

import copy
import pickle

import numpy as np
import polars as pl
import pytest

import ratewright as rw
from ratewright.families import FAMILIES
from ratewright.families.counts import Poisson
from ratewright.families.links import LINKS

POISSON = {"family": "poisson", "exposure": "exposure"}
POLICIES = rw.datasets.motor(2_000).with_columns(holder=pl.format("SECRET-{}", pl.int_range(2_000)))


class CustomPoisson(Poisson):
    name = "custom_poisson"


@pytest.fixture(scope="module")
def model():
    return rw.glm("claims ~ area + s(age)", POLICIES, **POISSON)


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.lazy, pl.DataFrame.to_pandas])
def test_pickle_holds_exactly_the_saved_file(convert, tmp_path):
    fitted = rw.glm("claims ~ area + ns(age, df=3)", convert(POLICIES), **POISSON)
    content = pickle.dumps(fitted)
    assert b"SECRET" not in content
    assert len(content) < 8 * len(POLICIES)  # Less than one float64 column.
    restored = pickle.loads(content)
    fitted.save(tmp_path / "original.json")
    restored.save(tmp_path / "restored.json")
    assert (tmp_path / "restored.json").read_text() == (tmp_path / "original.json").read_text()
    assert np.array_equal(restored.predict(POLICIES), fitted.predict())
    with pytest.raises(rw.DataError, match="pickled model holds no rows"):
        restored.residuals()


@pytest.mark.parametrize("copy_object", [copy.copy, copy.deepcopy])
def test_copies_keep_the_rows(model, copy_object):
    assert np.array_equal(copy_object(model).residuals(), model.residuals())
    validation = rw.validate(model, POLICIES)
    assert copy_object(validation).by("fuel").equals(validation.by("fuel"))


@pytest.mark.parametrize("component", [*FAMILIES.values(), *LINKS.values()], ids=str)
def test_built_in_families_and_links_can_be_pickled(component):
    assert pickle.loads(pickle.dumps(component)) == component


def test_custom_family_survives_a_pickle():
    fitted = rw.glm("claims ~ area", POLICIES, family=CustomPoisson())
    restored = pickle.loads(pickle.dumps(fitted))
    assert type(restored.family) is CustomPoisson
    assert np.array_equal(restored.predict(POLICIES), fitted.predict())


def test_estimator_pickle_holds_no_rows():
    estimators = pytest.importorskip("ratewright.sklearn")
    estimator = estimators.GLMRegressor("area", **POISSON).fit(POLICIES, POLICIES["claims"])
    content = pickle.dumps(estimator)
    assert b"SECRET" not in content
    assert np.array_equal(pickle.loads(content).predict(POLICIES), estimator.predict(POLICIES))


@pytest.mark.parametrize(
    "compute_result",
    [
        rw.step,
        rw.diagnose,
        lambda model: rw.compare({"full": model, "flat": model.update("~ 1")}),
        lambda model: rw.Tariff.from_models(model).impact("premium", POLICIES),
    ],
)
def test_results_pickle_without_their_table(model, compute_result):
    result = compute_result(model)
    content = pickle.dumps(result)
    assert b"SECRET" not in content
    assert repr(pickle.loads(content)) == repr(result)


def test_unpickled_result_says_that_it_has_no_rows(model):
    with pytest.raises(rw.DataError, match="a pickle holds no rows"):
        pickle.loads(pickle.dumps(rw.validate(model, POLICIES))).by("fuel")


def make_claims():
    """Zone C has one row. So do the band from 90 and the cell B:van, whose margins have many."""
    rng = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "zone": ["A"] * 20 + ["B"] * 20 + ["C"],
            "region": ["A"] * 20 + ["B"] * 21,
            "body": ["car", "van"] * 10 + ["car"] * 20 + ["van"],
            "age": [*range(20, 60), 95],
            "weight": rng.uniform(0.5, 2, 41),
            "cost": rng.gamma(5, 100, 41),
            "copies": [1] * 40 + [6],
        }
    )


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("zone", "zone (C)"),
        ("credibility(zone, strength=0.1)", "(C)"),
        ("band(age, [40, 90])", "([90, "),
        ("region * body", "region:body (B:van)"),
        ("I(age > 90)", "(TRUE)"),
    ],
)
def test_saving_warns_of_a_level_with_one_row(terms, expected, tmp_path):
    fitted = rw.glm(f"cost ~ {terms}", make_claims(), family="gamma", weights="weight")
    with pytest.warns(rw.FitWarning, match="discloses") as caught:
        fitted.save(tmp_path / "model.json")
    assert len(caught) == 1
    assert expected in str(caught[0].message)
    assert rw.load(tmp_path / "model.json").deviance == fitted.deviance


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("region + body", {}),
        ("zone", {"frequency_weights": "copies"}),
        ("region * body", {"frequency_weights": "copies"}),
        ('group(zone, {"BC": ["B", "C"]})', {}),
        ('fixed(zone, {"C": 2})', {}),
        ("fuse(age, [40, 90], strength=100)", {}),
        ("zone", {"penalty": rw.Lasso(strength=100)}),
    ],
)
def test_saving_is_silent_when_no_coefficient_rests_on_one_row(terms, options, tmp_path, recwarn):
    rw.glm(f"cost ~ {terms}", make_claims(), family="gamma", **options).save(tmp_path / "model.json")
    assert not recwarn.list


def test_model_is_saved_after_its_source_is_deleted(tmp_path):
    make_claims().write_parquet(source := tmp_path / "claims.parquet")
    fitted = rw.glm("cost ~ region * body", pl.scan_parquet(source), family="gamma")
    source.unlink()
    fitted.save(tmp_path / "model.json")
    assert rw.load(tmp_path / "model.json").deviance == fitted.deviance
