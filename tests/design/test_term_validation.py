"""Terms that the data cannot support, and designs that are too large."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import ratewright as rw

DATA = {
    "y": [1, 2, 1, 3, 2, 1, 4, 2],
    "x": [-4.0, -3, -2, -1, 1, 2, 3, 4],
    "area": list("abababab"),
    "flag": [0, 1] * 4,
    "same": [7] * 8,
    "incomplete": [1, 2, None, 1, 2, None, 1, 2],
    "start": [date(2024, month, 1) for month in range(1, 9)],
}


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("ns(same, df=2)", "same has the one value 7.*Remove the term"),
        ("poly(flag, 2)", r"flag has too few distinct values.*degree below 2, or C\(flag\)"),
        ("s(flag)", "flag has too few distinct values.*Use it as a linear term"),
        ("bs(flag, df=12)", "flag has too few distinct values.*Lower df"),
        ("poly(x * 1e-60, 3)", "too large or small.*Rescale"),
        ("log(start)", r"start must be numbers, but holds dates \('2024-01-01' in row 1\). Derive"),
        ("ns(x, df=3, boundary_knots=[10, 20])", "x has no values between 10 and 20.*boundary_knots"),
        ("I(area > 1)", "area > 1 compares text with a number"),
    ],
)
def test_a_term_that_does_not_suit_its_column_raises(term, message):
    with pytest.raises(rw.DataError, match=message):
        rw.glm(f"y ~ {term}", DATA, family="poisson")


def test_missing_values_cannot_be_monotone():
    with pytest.raises(rw.FormulaError, match="missing values have no position in a monotone order"):
        rw.glm('y ~ band(incomplete, [2], missing="unknown", monotone="increasing")', DATA, family="poisson")


def test_a_text_response_is_shown_how_to_name_its_event():
    with pytest.raises(rw.DataError, match=r'area holds text.*I\(area == "b"\)'):
        rw.glm("area ~ x", DATA, family="binomial")
    assert_allclose(rw.glm('I(area == "b") ~ 1', DATA, family="binomial").predict(), 0.5)


@pytest.mark.parametrize(
    ("rows", "terms", "message"),
    [
        (1_200, "C(id)", r"C\(id\) has 1,200 levels, nearly one for each row.*remove it"),
        (900, "C(a):C(b)", "more than 65,535 cells.*lump"),
        (
            900,
            "ns(a, df=40):ns(b, df=40)",
            "1,600 products of basis functions; the limit is 1,000. Lower the df",
        ),
        (21_000, "C(pair)", r"10,500 coefficients, 10,499 of them for C\(pair\); the limit is 10,000"),
        (50_001, "C(id)", "id has more than 50,000 distinct values.*band"),
        (250_001, "name", "name has 250,001 distinct values.*remove it"),
    ],
)
def test_a_design_that_is_too_large_names_the_term(rows, terms, message):
    row = np.arange(rows)
    data = pl.DataFrame({"y": row % 3, "id": row, "a": row % 300, "b": row // 3, "pair": row // 2})
    with pytest.raises(rw.DataError, match=message):
        rw.glm(f"y ~ {terms}", data.with_columns(name=pl.format("P{}", "id")), family="poisson")


def test_a_number_picks_its_band_as_the_base():
    model = rw.glm("y ~ band(x, [-2.5, +2.5], base=-3)", DATA, family="poisson")
    assert_allclose(np.exp(model.coefficients["estimate"]), [1.5, 1.75 / 1.5, 3 / 1.5], rtol=1e-6)


def test_a_misspelt_level_in_a_group_gets_a_suggestion():
    data = {"y": [1, 2, 3, 4], "area": ["north", "south", "east", "west"]}
    with pytest.warns(rw.FitWarning, match="names 'nort', which no row has.*north"):
        rw.glm('y ~ group(area, {"cold": ["nort", "east"]})', data, family="poisson")


def test_a_band_without_training_rows_is_named_in_new_data():
    model = rw.glm("y ~ band(x, [-0.5, 0.5])", DATA, family="poisson")
    with pytest.raises(rw.DataError, match=r"x has '\[-0.5, 0.5\)' in 1 row.*row 2"):
        model.predict({"x": [1.0, 0.0]})


def test_a_column_of_missing_values_compares_as_missing():
    model = rw.glm(
        'y ~ C(area == "a", missing="no")', DATA | {"area": [*"ababab", None, None]}, family="poisson"
    )
    assert_allclose(model.predict({"area": [np.nan]}), [3], rtol=1e-6)


def test_too_many_products_of_numbers_raise():
    x = np.linspace(0, 1, 250_000)
    data = pl.DataFrame({"y": x} | {f"x{j}": x + j for j in range(46)})
    with pytest.raises(rw.DataError, match="need 1,035 separate products.*Use fewer interactions"):
        rw.glm("y ~ .^2", data, family="gaussian")


@pytest.mark.parametrize(
    "formula",
    ["y ~ log(band(x, [0]))", "y ~ ns(C(x), df=2)", "I(2 * C(y)) ~ x", "y ~ x + offset(ns(x, df=1))"],
)
def test_a_term_function_inside_an_expression_raises(formula):
    with pytest.raises(rw.FormulaError, match="defines a term, so it cannot be used in arithmetic"):
        rw.glm(formula, DATA, family="poisson")
