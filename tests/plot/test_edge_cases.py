"""Charts reject unsuitable arguments, and handle degenerate data."""

import numpy as np
import pytest

import ratewright as rw


@pytest.fixture(scope="module")
def model(motor):
    return rw.glm("claims ~ area + age", motor, family="poisson", exposure="exposure")


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda model: rw.plot.curve(model, "area"), "area has levels, not a curve. Use rw.plot.relativ"),
        (lambda model: rw.plot.interaction(model, "area"), "area is not an interaction. Use rw.plot.relativ"),
        (lambda model: rw.plot.relativities(model.update("~ 1")), "no terms to draw"),
        (rw.plot.impact, r"Give the result of tariff.impact\(\)"),
    ],
)
def test_the_wrong_chart_points_to_the_right_one(model, draw, message):
    with pytest.raises(rw.OptionError, match=message):
        draw(model)


def test_a_strength_chosen_by_a_criterion_is_drawn_against_it(model):
    chart = rw.plot.cross_validation(model.update(penalty=rw.Lasso(select="bic", path_length=5)))
    assert chart.data.height == 5
    assert '"BIC"' in chart.to_json()


def test_a_crowded_interaction_says_how_many_lines_it_shows():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=1_250), "a": np.arange(1_250) % 25, "b": np.arange(1_250) // 50}
    chart = rw.plot.interaction(rw.glm("y ~ C(a) * C(b)", data, family="gaussian"), "C(a):C(b)")
    assert chart.data["series"].n_unique() == 20
    assert "the first 20 of 25 lines" in chart.to_json()


def test_the_cost_chart_says_when_no_row_should_be_flagged(motor):
    result = rw.classify(rw.glm("lapsed ~ gender", motor, family="binomial"))
    assert "Flagging no row is best" in rw.plot.cost(result, {"fp": 1_000, "fn": 1}).to_json()


def test_a_column_of_one_level_shows_its_expected_value_as_a_tick():
    model = rw.glm("y ~ 1", {"y": [1, 2, 3], "fleet": ["one"] * 3}, family="poisson")
    assert '"tick"' in rw.plot.one_way(rw.validate(model), "fleet").to_json()


def test_levels_with_no_finite_effect_can_still_be_drawn():
    with pytest.warns(rw.FitWarning, match="Separation"):
        model = rw.glm("y ~ area", {"y": [0, 1] * 4, "area": ["a", "b"] * 4}, family="binomial")
    assert "Infinity" not in rw.plot.relativities(model).to_json()
