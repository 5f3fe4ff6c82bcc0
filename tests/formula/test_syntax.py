"""Parsing, printing, expanding and updating formulas."""

import pytest

import ratewright as rw
from ratewright.formula.syntax import parse_formula, unparse
from ratewright.formula.terms import expand_formula, update_formula

DATA = {"y": [1, 2, 4, 3, 5, 9], "age": [1.0, 2, 3, 4, 5, 7], "area": list("ababab"), "w": [1.0] * 6}


@pytest.mark.parametrize(
    "text",
    ["`a b` + `2nd`:`\\``", 'group(a, {"x\\"y": ["é", -1]})', "I(-x^-2 * (a - b))", "I(!a == 1e+20 | b)"],
)
def test_parsing_and_printing_round_trip(text):
    assert unparse(parse_formula(text)[1]) == text


@pytest.mark.parametrize(
    ("change", "result"),
    [("~ . - a:b", "y ~ a + b + offset(w)"), ("log(.) ~ . - 1 - a*b + c", "log(y) ~ 0 + c + offset(w)")],
)
def test_a_dot_in_an_update_is_the_old_side(change, result):
    assert str(update_formula(expand_formula(*parse_formula("y ~ a*b + offset(w)")), change)) == result


@pytest.mark.parametrize(
    ("right", "terms"),
    [
        ("area:age + age", ["age", "area:age"]),
        ("age*area - age", ["area", "age:area"]),
        ("area:age + . - w", ["age", "area", "area:age"]),
    ],
)
def test_an_interaction_is_named_in_order_of_first_mention_and_is_saved_so(right, terms, tmp_path):
    model = rw.glm(f"y ~ {right}", DATA, family="poisson")
    model.save(tmp_path / "model.json")
    loaded = rw.load(tmp_path / "model.json", DATA)
    assert model.terms == loaded.terms == loaded.update().terms == terms
    assert loaded.spec.formula == model.spec.formula


def test_a_dot_is_every_column_without_another_role():
    assert rw.glm("y ~ .", DATA, family="poisson", exposure="w").terms == ["age", "area"]


def test_a_syntax_error_points_at_its_position():
    with pytest.raises(rw.FormulaError, match="position 11") as error:
        parse_formula("y ~ age + * area")
    assert str(error.value).splitlines()[1:] == ["  y ~ age + * area", "            ^"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ aera", "Did you mean 'area'"),
        ("y ~ lg(age)", "Did you mean 'log'"),
        ("y ~ ns(age, dff=2)", "Did you mean 'df'"),
        ("cbind(y, w) ~ age", "trials="),
        ("y ~ `age", "never closed"),
        ("~ age", "no response"),
        ("y ~ y", "both sides"),
        ("y ~ age/2", "inside I"),
        ("y ~ C(area, base=age)", "in quotes"),
        ('y ~ C(area, base="z")', "The levels are a and b"),
        ("y ~ band(age, [3, 2])", "increasing"),
        ("y ~ area:offset(w)", "as a separate term"),
        ("y ~ log(ns(age))", "defines a term"),
        ("y ~ __import__('os')", "not a formula function"),
        ("y ~ age.__class__()", "not a formula function"),
        pytest.param("y ~ " + "(" * 5_000 + "age" + ")" * 5_000, "nests more than 30", id="deep"),
        pytest.param("y ~ " + "age + " * 50_000 + "age", "the limit is 200,000", id="long"),
    ],
)
def test_an_invalid_formula_raises_an_error_with_its_cause(formula, message):
    with pytest.raises(rw.FormulaError, match=message):
        rw.glm(formula, DATA, family="poisson")


@pytest.mark.parametrize("join_names", ["*".join, lambda names: f"({'+'.join(names)})^9"])
def test_expansion_stops_at_its_limit(join_names):
    with pytest.raises(rw.FormulaError, match="limit of 2,000 terms"):
        expand_formula(*parse_formula(join_names([f"x{k}" for k in range(60)])))
