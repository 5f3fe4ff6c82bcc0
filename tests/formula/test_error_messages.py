"""The error for an invalid formula names the term and gives its correct syntax."""

import pytest

import ratewright as rw

DATA = {"y": [1, 2, 1, 3, 2, 1, 4, 2], "x": [1.0, 2, 3, 4, 5, 6, 7, 8], "area": list("abababab")}


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ vehicle age", "expected an operator.*`backticks`"),
        ("y ~ (x + area", r"expected \)"),
        ("y ~ I(x * 1e999)", "this number is too large"),
        ("y ~ band(x, [2 4])", "expected a comma or ]"),
        (["y", "x"], 'text such as "claims ~ age", not a list'),
    ],
)
def test_a_syntax_error_names_the_expected_token(formula, message):
    with pytest.raises(rw.FormulaError, match=message):
        rw.glm(formula, DATA, family="poisson")


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("log(x, 10)", r"log\(x, 10\) has too many arguments. It is written log\(x\)"),
        ("poly(x, 2, degree=3)", "gives degree twice. It is written poly"),
        ('fixed(area, {"a": 1.1, "a": 1.2})', "has a key twice"),
        ('fixed(area, {"a": -1.1})', "each relativity must be a positive number"),
        ('ns(x, df="3")', "ns.*df must be an integer"),
        ("ns(x, df=2.5)", "ns.*df must be an integer from 1 to 200"),
        ("ns(x, boundary_knots=[1, 4, 8])", "boundary_knots must be two numbers"),
        ("ns(x, knots=[9])", "knots that lie between 1 and 8"),
        ("ns(x, df=2, knots=[4])", "either df, or knots"),
        ("credibility(area, strength=0)", "strength must be a positive number"),
        ('s(x, monotone="up")', 'monotone must be "increasing" or "decreasing"'),
        ('s(x, sqrt(x), monotone="increasing")', "two variables cannot be monotone"),
        ("lump(area, min_share=5)", "min_share must be from 0 to below 1"),
        ("band(x)", "either a list of edges or a number of quantiles"),
        ("band(x, [4], quantiles=2)", "either a list of edges or a number of quantiles"),
        ('group(area, {"p": ["a"], "q": ["a", "b"]})', "'a' is in two groups"),
        ("I(2 < x < 5)", r"2 < x < 5 chains comparisons. Write it as \(a < x\) & \(x < b\)"),
        ("clip(x, 5, 2)", r"clip\(x, 5, 2\), low is above high"),
        ("I([1, 2])", r"\[1, 2\] is not a value"),
        ("area * fuse(x)", "cannot be part of an interaction. Use band"),
    ],
)
def test_an_invalid_call_is_named_with_its_remedy(term, message):
    with pytest.raises(rw.FormulaError, match=message):
        rw.glm(f"y ~ {term}", DATA, family="poisson")
